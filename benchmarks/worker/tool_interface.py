"""Asking a library for its path, its release and, through MPI_T, its variables."""

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_int64, c_void_p
from functools import cached_property

_TEXT_BYTES = 8192
_FIRST_RELEASE = re.compile(r"(.*?)v?(\d+\.\d[\w.]*)")


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("address", c_void_p))


def library_path(extension_path: str) -> str:
    """Find the libmpi behind mpi4py's extension module."""
    info = _SymbolInfo()
    function = ctypes.CDLL(extension_path).PMPI_T_init_thread
    ctypes.CDLL(None).dladdr(function, byref(info))
    return str(info.file.decode())


class ControlVariables:
    def __init__(self, path: str) -> None:
        self._path = path
        self._handles: dict[str, c_void_p] = {}
        self._originals: dict[str, int] = {}

    @cached_property
    def _mpi(self) -> ctypes.CDLL:
        """The library. MPI_T starts only on first use, since it can load all the plug-ins."""
        mpi = ctypes.CDLL(self._path)
        mpi.MPI_T_init_thread(0, byref(c_int()))
        return mpi

    def descriptions(self) -> dict[str, str]:
        count = c_int()
        self._mpi.MPI_T_cvar_get_num(byref(count))
        found = {}
        for index in range(count.value):
            name, text = (ctypes.create_string_buffer(_TEXT_BYTES) for _ in range(2))
            lengths = [byref(c_int(_TEXT_BYTES)) for _ in range(2)]
            unused = byref(c_void_p())
            arguments = (name, lengths[0], unused, unused, unused, text, lengths[1], unused, unused)
            if not self._mpi.MPI_T_cvar_get_info(index, *arguments):  # else it was withdrawn
                found[name.value.decode()] = text.value.decode(errors="replace")
        return found

    def switch_to(self, settings: Mapping[str, int]) -> None:
        """Apply these settings, and put back whatever an earlier call changed."""
        for name in settings.keys() - self._handles.keys():
            self._open(name)
        for name, value in (self._originals | dict(settings)).items():
            # Wide enough for every integer type, all of which begin with their lowest byte.
            self._call("cvar_write", self._handles[name], byref(c_int64(value)))

    def read(self, name: str) -> int | str:
        """Return the value of a text, or of an integer of at most 32 bits."""
        handle, length = self._handle(name)
        value = ctypes.create_string_buffer(max(length, _TEXT_BYTES))
        self._call("cvar_read", handle, value)
        return os.fsdecode(value.value) if length > 1 else c_int.from_buffer(value).value

    def _open(self, name: str) -> None:
        (handle, _), value = self._handle(name), c_int64()
        self._call("cvar_read", handle, byref(value))
        self._handles[name], self._originals[name] = handle, value.value

    def _handle(self, name: str) -> tuple[c_void_p, int]:
        index, handle, length = c_int(), c_void_p(), c_int()
        self._call("cvar_get_index", name.encode(), byref(index))
        self._call("cvar_handle_alloc", index, None, byref(handle), byref(length))
        return handle, length.value

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._mpi, f"MPI_T_{function}")(*arguments):
            raise RuntimeError(f"MPI_T_{function} failed with code {code}")


class PeerCounters:
    """Performance variables that hold a number for each rank of the world."""

    _SIZE_CLASS = 2

    def __init__(self, path: str, world: int, names: Sequence[str]) -> None:
        """Start counters on the handle `world`, or raise LookupError if the library lacks one."""
        self._mpi, self._session = ctypes.CDLL(path), c_void_p()
        self._mpi.MPI_T_init_thread(0, byref(c_int()))
        self._mpi.MPI_T_pvar_session_create(byref(self._session))
        self._handles = [self._start(name, world) for name in names]

    def read(self) -> list[list[int]]:
        return [self._read(*handle) for handle in self._handles]

    def _start(self, name: str, world: int) -> tuple[c_void_p, int]:
        mpi, index, handle, count = self._mpi, c_int(), c_void_p(), c_int()
        bound = (byref(c_void_p(world)), byref(handle), byref(count))
        if (
            mpi.MPI_T_pvar_get_index(name.encode(), self._SIZE_CLASS, byref(index))
            or mpi.MPI_T_pvar_handle_alloc(self._session, index, *bound)
            or mpi.MPI_T_pvar_start(self._session, handle)
        ):
            raise LookupError(name)
        return handle, count.value

    def _read(self, handle: c_void_p, count: int) -> list[int]:
        values = (ctypes.c_size_t * count)()
        self._mpi.MPI_T_pvar_read(self._session, handle, values)
        return list(values)


def name_and_release(banner: str) -> tuple[str, str]:
    """Split MPI_Get_library_version's banner at its first dotted number, which is the release."""
    found = _FIRST_RELEASE.search(banner)
    before, release = found.groups() if found else (banner.strip().partition("\n")[0], "")
    words = re.sub(
        r"^MPI VERSION|\b(version|library)\b|\(R\)|[:=]", " ", before, flags=re.IGNORECASE
    ).split()
    return " ".join(words) or "MPI", release
