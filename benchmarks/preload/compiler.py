"""Compiling the C that ships in the package, once, into the user's cache folder."""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from shutil import which

from topology.errors import TunerError

_TIMEOUT_S = 120
_NEXT_STEP = "install a C compiler, or name a working one in CC (for mpicc, in MPICH_CC)"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mpi-tuner").absolute()


def shared_library(
    sources: Sequence[Path], compiler: str | Path | None = None, flags: Sequence[str] = ()
) -> Path:
    """Build a library from these files, named after the first. List headers too, to key the cache.

    A compiler given as text is a command line, as CC is, which is the default. The result is in a
    folder that may hold spaces: see `benchmarks.preload.loader`.
    """
    options = ["-std=gnu11", "-O2", "-shared", "-fPIC"]
    command = [*_find(compiler or os.environ.get("CC", "").strip() or "cc"), *options]
    # Home folders are shared between unlike machines, and a site may upgrade a compiler in place.
    built_by = (command, flags, Path(command[0]).stat().st_mtime_ns)
    built_for = (platform.machine(), platform.libc_ver())
    contents = [source.read_bytes() for source in sources]
    key = hashlib.sha256(repr((built_by, built_for, contents)).encode()).hexdigest()[:16]
    cache = cache_folder()
    library = cache / f"lib{sources[0].stem}-{key}.so"
    try:
        if not library.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as folder:
                draft = Path(folder, library.name)
                units = [str(source.absolute()) for source in sources if source.suffix != ".h"]
                _compile([*command, "-o", str(draft), *units, *flags], sources[0])
                draft.replace(library)
    except OSError as error:
        raise TunerError(
            f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME to a writable folder"
        ) from error
    return library


def _find(compiler: str | Path) -> list[str]:
    try:
        name, *arguments = [str(compiler)] if which(compiler) else shlex.split(str(compiler))
    except ValueError as error:
        raise TunerError(f"cannot read the compiler command {compiler}: {error}") from error
    found = which(name)
    if not found:
        raise TunerError(f"the C compiler '{compiler}' was not found; {_NEXT_STEP}")
    return [found, *arguments]


def _compile(command: Sequence[str], source: Path) -> None:
    failure = f"{command[0]} could not compile {source.name}"
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TunerError(f"{failure} ({error}); {_NEXT_STEP}") from error
    if result.returncode:
        raise TunerError(f"{failure}; {_NEXT_STEP}\n{result.stderr.strip()[-2000:]}")
