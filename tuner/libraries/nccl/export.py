"""How NCCL and RCCL are made to read a tuner file, and what else that changes."""

from pathlib import Path

from tuner.plan import Plan
from tuner.storage.records import NcclSetup
from tuning_json.nccl import FILE_NAME, FILE_VARIABLE, PLUGIN_VARIABLE

EXAMPLE_PLUGIN = "libnccl-tuner-example.so"  # as NCCL builds it; found on the loader's path
FORCING_VARIABLES = ("NCCL_ALGO", "NCCL_PROTO", "RCCL_OVERRIDE_ALGO", "RCCL_OVERRIDE_PROTO")


def variables_to_read(nccl: NcclSetup, file: Path) -> dict[str, str]:
    plugin = nccl.plugin or (EXAMPLE_PLUGIN if nccl.flavour == "nccl" else None)
    return ({PLUGIN_VARIABLE: plugin} if plugin else {}) | {FILE_VARIABLE: str(file)}


def variables_of(nccl: NcclSetup, plan: Plan, folder: Path) -> dict[str, str]:
    """With no rule, nothing is loaded: the library is best left alone."""
    return variables_to_read(nccl, folder / FILE_NAME) if plan.rules else {}


def side_effects(nccl: NcclSetup) -> str:
    """What a file with rules changes beyond them."""
    if nccl.flavour == "rccl":
        return "the file takes the place of any tuning file that came with RCCL."
    return (
        "NCCL's plugin cannot leave a call to NCCL without cutting it to one channel, so the file "
        "also fixes the algorithm of every other size, collective and communicator, untimed. "
        "Time your application with and without it."
    )
