"""Runs inside an allocation: `PROFILE NODES PPN HOST_INDEXES COMMAND...` becomes that launch."""

import os
import sys
from pathlib import Path

from benchmarks.launch.profile import load_profile, profile_environment
from benchmarks.launch.slurm.allocation import current_allocation
from benchmarks.launch.slurm.launchers import choose_launcher
from benchmarks.libraries import load_mpi
from topology.placement import Shape

path, nodes, ppn, indexes, *program = sys.argv[1:]
profile = load_profile(Path(path))
environment = profile_environment(profile, os.environ)
allocation = current_allocation(environment)
launcher = choose_launcher(load_mpi(environment), allocation, profile, environment)
hosts = [allocation.hosts[int(index)] for index in indexes.split(",")]
words = launcher.command(Shape(int(nodes), int(ppn)), hosts)
os.execvpe(words[0], [*words, *program], environment)
