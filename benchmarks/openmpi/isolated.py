"""`LIBRARY COMMAND...`: runs the command with a library preloaded, and no network but loopback.

Open MPI listens on every interface, and its launcher takes loopback only where there is no other.
A user namespace makes that so without root.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

from benchmarks.preload.loader import preloading

_NEW_USERS_AND_NETWORK = 0x10000000 | 0x40000000
_SET_FLAGS, _UP = 0x8914, 1
_TABLE = "MPI_TUNER_EMULATOR_TABLE"


def isolate() -> None:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_USERS_AND_NETWORK):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def main(library: str, *command: str) -> None:
    if _TABLE in os.environ:  # the tuner's own descriptors cannot be reached from inside
        table = os.open(os.environ[_TABLE], os.O_RDWR)
        os.set_inheritable(table, True)
        os.environ[_TABLE] = f"/proc/{os.getpid()}/fd/{table}"
    try:
        isolate()
    except OSError as error:
        sys.exit(error.strerror)
    os.execvpe(command[0], command, os.environ | preloading(Path(library)))


if __name__ == "__main__":
    main(*sys.argv[1:])
