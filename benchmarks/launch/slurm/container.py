"""Running job steps in a container, through the srun flags that pyxis adds."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from benchmarks.launch.commands import run_command
from benchmarks.launch.profile import Profile
from benchmarks.launch.slurm.allocation import Allocation
from topology.errors import TunerError

UNPACK_TIMEOUT_S = 900.0
_IMPORT_TIMEOUT_S = 3600


def require_pyxis(environment: Mapping[str, str]) -> None:
    if "--container-image" not in run_command(["srun", "--help"], environment).output:
        raise TunerError(
            "the profile names a container, but this srun has no --container-image",
            "ask for the pyxis plugin, or remove [container] from the profile",
        )


def container_flags(
    profile: Profile, allocation: Allocation, environment: Mapping[str, str]
) -> tuple[str, ...]:
    """Return srun's flags for the container, after importing its image if that is needed."""
    container = profile.container
    if not container:
        return ()
    require_pyxis(environment)
    image = container.image
    digest = hashlib.sha256(image.encode()).hexdigest()[:12]
    if container.squash_folder and not image.startswith(("/", "./")):
        readable = re.sub(r"[^\w.-]+", "+", image)[-100:]
        squash_file = container.squash_folder / f"{readable}-{digest}.sqsh"
        if not squash_file.exists():
            _import_image(image, squash_file, allocation, environment)
        image = str(squash_file)
    # A named container is unpacked once for the job, not once for every launch.
    flags = [
        f"--container-image={image}",
        f"--container-name=mpi-tuner-{allocation.job_id}-{digest}",
    ]
    if container.mounts:
        flags.append(f"--container-mounts={','.join(container.mounts)}")
    if profile.environment:  # otherwise the image's own values win
        flags.append(f"--container-env={','.join(profile.environment)}")
    return tuple(flags)


def _import_image(
    image: str, squash_file: Path, allocation: Allocation, environment: Mapping[str, str]
) -> None:
    draft = squash_file.with_name(f".{squash_file.name}.{allocation.job_id}")
    one_task = ["srun", "--overlap", "--nodes=1", "--ntasks=1"]
    saving = [f"--container-image={image}", f"--container-save={draft}", "true"]
    try:
        squash_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            if failure := run_command([*one_task, *saving], environment, _IMPORT_TIMEOUT_S).failure:
                raise TunerError(f"cannot import {image} ({failure})", "check container.image")
            draft.replace(squash_file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TunerError(
            f"cannot write {squash_file}: {error.strerror}",
            "set container.squash_folder to a folder that all nodes share",
        ) from error
