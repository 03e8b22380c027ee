"""Names MPICH's versions, tree types and limits."""

# MPICH's major and minor number, and then the names of any leaves that a vendor's build adds.
Version = tuple[int, int, *tuple[str, ...]]
SUPPORTED_VERSIONS: tuple[Version, ...] = ((4, 3), (5, 0))

THREAD_LEVELS = ("single", "funneled", "serialized", "multiple")
FILE_TREE_TYPES = ("kary", "knomial_1", "knomial_2")  # the only ones that a tuning file can name
WAVE = "topology_wave"
TOPOLOGY_TREE_TYPES = ("topology_aware", "topology_aware_k", WAVE)
TREE_TYPES = FILE_TREE_TYPES + TOPOLOGY_TREE_TYPES
WAVE_DEFAULTS = {
    "topo_overhead": 200,
    "topo_diff_groups": 2800,
    "topo_diff_switches": 1900,
    "topo_same_switches": 1600,
}
# How many ranks the alltoalls' `scattered` serves at once, 0 for all. Only a CVAR can set it.
THROTTLE, DEFAULT_THROTTLE = "throttle", 32
ELEMENT_BYTES = 4  # every size that is timed is a multiple of this
DOUBLE_BYTES = 8
INT_MAX = (1 << 31) - 1  # MPICH keeps thresholds and parameters in C ints


def format_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def element_bytes(size_bytes: int) -> int:
    """Return the size of a timed call's elements: doubles, or else 32-bit integers."""
    return ELEMENT_BYTES if size_bytes % DOUBLE_BYTES else DOUBLE_BYTES


def whole_elements(size_bytes: int) -> int:
    return -(-size_bytes // ELEMENT_BYTES) * ELEMENT_BYTES
