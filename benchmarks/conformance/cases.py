"""The calls that a conformance pass makes. They are standard MPI, and know no library."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from algorithms import collectives
from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import is_hierarchical
from algorithms.scaling import without_shape
from benchmarks.worker.conformance.data import DATA, ORDERED, PADDED, PLAIN
from topology.units import counted

_LEAST_CASES = 4  # of a range, however large its sizes
_LARGEST_SHARE = 8  # no size is chosen above this share of the bytes, unless the range forces it
_LAST_RANK = -1
_OVERHEAD_BYTES = 64 << 10  # sending these takes about as long as an empty case
# Where an algorithm cuts a message decides whether it gets these right.
_SIZE_MATTERS = (PLAIN, PADDED, ORDERED, "mixed", "strided")


@dataclass(frozen=True)
class Case:
    collective: str
    data: str  # a key of DATA
    count: int
    communicator: str = "world"
    root: int = 0  # modulo the communicator's size
    in_place: bool = False

    @property
    def size_bytes(self) -> int:
        return self.count * DATA[self.data].element.size_bytes

    def buffer_bytes(self, ranks: int) -> int:
        return collectives.collective(self.collective).buffer_bytes(self.size_bytes, ranks)

    @property
    def has_user_operation(self) -> bool:
        return collectives.collective(self.collective).reduces and DATA[self.data].is_users

    @property
    def is_commutative(self) -> bool:
        return not self.has_user_operation or DATA[self.data].operation.commutes

    @property
    def is_contiguous(self) -> bool:
        data = DATA[self.data]
        element = data.on_odd_ranks or data.element
        return element.word is None and not element.lower_bound_bytes

    @property
    def is_padded(self) -> bool:
        element = DATA[self.data].element
        return self.is_contiguous and element.size_bytes < element.extent_bytes

    def __str__(self) -> str:
        if not collectives.collective(self.collective).size_key:
            return f"{self.collective} on the communicator '{self.communicator}'"
        data = DATA[self.data]
        words = [f"{counted(self.count, 'element')} of {_spelled(data.element.name)}"]
        if collectives.collective(self.collective).reduces:
            words.append(f"with {_spelled(data.operation.name)}")
        if data.on_odd_ranks:
            words.append("laid out with gaps on some ranks")
        if self.in_place:
            words.append("in place")
        if self.root and collectives.collective(self.collective).can_skew:
            words.append("with skewed counts")
        elif self.root:
            words.append("at the last root" if self.root == _LAST_RANK else f"at root {self.root}")
        if self.communicator != "world":
            words.append(f"on the communicator '{self.communicator}'")
        return f"{self.collective} of {' '.join(words)}"


def _spelled(name: str) -> str:
    return f"MPI_{name.replace('TWO', '2')}" if name.isupper() else name


def cost(case: Case, ranks: int) -> int:
    """Estimate how long a case takes, as a number of bytes."""
    return _OVERHEAD_BYTES + case.buffer_bytes(ranks)


def essence(case: Case, candidate: Candidate, ranks: int) -> tuple[Case, Candidate]:
    """Return what a candidate's case shares with those that prove the same."""
    # With fewer elements than ranks, a library may run another algorithm.
    of_any_size = replace(case, count=ranks if case.count >= ranks else min(case.count, 1))
    is_simple = case.is_contiguous and not (case.is_padded or case.has_user_operation)
    reduces = collectives.collective(case.collective).reduces
    if is_hierarchical(candidate) and reduces and not is_simple:  # ours leave it to the library
        reason = PADDED if case.is_padded else case.data
        return replace(of_any_size, data=reason), Candidate(case.collective)
    if case.data in _SIZE_MATTERS:
        return case, candidate
    # Who sends to whom has no bearing on whether one more simple datatype or operation works.
    return of_any_size, without_shape(candidate) if is_simple else candidate


def cases_within(
    collective: str, ranks: int, min_bytes: int, max_bytes: int, budget_bytes: int
) -> list[Case]:
    """List each kind of call at a size in this range, as far as `budget_bytes` a rank allow."""
    if not collectives.collective(collective).size_key:
        return [Case(collective, PLAIN, 0, name) for name in ("world", "reversed", "interleaved")]
    budget_bytes //= collectives.collective(collective).buffer_bytes(1, ranks)

    def sized(case: Case, count: int) -> Case:
        size_bytes = DATA[case.data].element.size_bytes
        count = min(count, budget_bytes // _LARGEST_SHARE // size_bytes, max_bytes // size_bytes)
        return replace(case, count=max(count, -(-min_bytes // size_bytes)))

    # Some algorithms want an element for each rank, and go wrong where the shares are uneven.
    cases = [sized(case, 2 * ranks + 3) for case in _kinds(collective)]
    plain, padded = Case(collective, PLAIN, 0), Case(collective, PADDED, 0)
    cases.insert(1, sized(padded, max_bytes))  # most chunks, none of them whole elements
    cases += [sized(plain, 0), sized(padded, 1), sized(plain, max_bytes)]
    chosen: list[Case] = []
    for case in dict.fromkeys(case for case in cases if case.size_bytes <= max_bytes):
        if case.size_bytes <= budget_bytes or len(chosen) < _LEAST_CASES:
            chosen.append(case)
            budget_bytes -= case.size_bytes
    return chosen


def cases_at_the_edges(collective: str, ranks: int) -> list[Case]:
    """List calls that no rule is meant for, but that any might reach by mistake."""
    if not collectives.collective(collective).size_key:
        return [Case(collective, PLAIN, 0, name) for name in ("split", "all but one")]
    cases = [Case(collective, data, count) for data in (PLAIN, PADDED) for count in (0, 1)]
    cases += [
        Case(collective, data, 2 * ranks + 3, communicator)
        for communicator in ("split", "all but one")
        for data in (PADDED, ORDERED)
    ]
    return cases


def _kinds(collective: str) -> Iterator[Case]:
    """Yield each kind of call, with the likeliest to fail first."""
    called = collectives.collective(collective)
    last, second = (_LAST_RANK, 1) if called.is_rooted or called.can_skew else (0, 0)
    in_place = called.has_in_place
    yield Case(collective, PLAIN, 0, "reversed", last, in_place)
    # Where nothing is reduced, only the datatypes differ.
    by_kind = {
        data if called.reduces else (data.element, data.on_odd_ranks): name
        for name, data in DATA.items()
        if data.is_reducible or not called.reduces
    }
    # Untuned MPICH's reduce-scatters overrun their heap on this one, and some later call crashes.
    left_out = "strided" if called.reduces and called.scatters else None
    for index, name in enumerate([name for name in by_kind.values() if name != left_out][1:]):
        yield Case(collective, name, 0, root=(0, second, last)[index % 3])
        if index == 1:
            yield Case(collective, PADDED, 0, "interleaved", second, in_place)
    yield Case(collective, PLAIN, 0)
    if called.reduces:  # which our own algorithms take, unlike the two other interleaved ones
        yield Case(collective, PLAIN, 0, "interleaved", second)
    yield Case(collective, ORDERED, 0, "interleaved", last, in_place)
    yield Case(collective, PLAIN, 0, "split", second)
