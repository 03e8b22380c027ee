"""A run's append-only record: one JSON object a line, one writer, no database."""

import fcntl
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import orjson
from pydantic import TypeAdapter, ValidationError

from topology.errors import TunerError
from topology.files import clear_scratch_folders

FILE_NAME = "store.jsonl"
FORMAT = "mpi-tuner store"
VERSION = 1
_HEADER = {"format": FORMAT, "version": VERSION}

T = TypeVar("T")


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A record's name in the file, and the dataclass that it holds."""

    name: str
    holds: type[T]

    @cached_property
    def adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self.holds)


class Store:
    """With no file behind it, a store lives in memory alone."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._records: dict[str, list[Any]] = defaultdict(list)
        self._decoded: dict[str, list[Any]] = defaultdict(list)  # the records read so far
        self._descriptor: int | None = None

    @classmethod
    def read(cls, folder: Path) -> "Store":
        store = cls(folder / FILE_NAME)
        try:
            store._load((folder / FILE_NAME).read_bytes())
        except OSError as error:
            raise TunerError(
                f"{folder} is not a run's folder ({FILE_NAME}: {error.strerror}); "
                "give the --out folder of a search"
            ) from error
        return store

    @classmethod
    @contextmanager
    def write(cls, folder: Path) -> Iterator["Store"]:
        """Open or create the folder's store as its only writer."""
        path = folder / FILE_NAME
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stream = path.open("a+b", buffering=0)
        except OSError as error:
            raise TunerError(f"cannot write {path}: {error.strerror}") from error
        with stream:
            _lock(stream.fileno(), folder)
            clear_scratch_folders(folder)
            store = cls(path)
            stream.seek(0)
            whole_bytes = store._load(stream.read())
            stream.truncate(whole_bytes)
            store._descriptor = stream.fileno()
            if not whole_bytes:
                store._append(_HEADER)
            try:
                yield store
            finally:
                store._descriptor = None

    def add(self, kind: Kind[T], value: T) -> None:
        record = kind.adapter.dump_python(value, mode="json")
        if self.path:
            self._append({kind.name: record})
        self._records[kind.name].append(record)

    def all(self, kind: Kind[T]) -> list[T]:
        decoded = self._decoded[kind.name]
        decoded += [self._decode(kind, new) for new in self._records[kind.name][len(decoded) :]]
        return list(decoded)

    def last(self, kind: Kind[T]) -> T | None:
        records = self._records[kind.name]
        return self._decode(kind, records[-1]) if records else None

    def _decode(self, kind: Kind[T], record: Any) -> T:
        try:
            return kind.adapter.validate_python(record)
        except ValidationError as error:
            raise TunerError(f"{self.path} holds a damaged '{kind.name}' record") from error

    def _load(self, content: bytes) -> int:
        """Returns the length of the whole lines: a writer that was killed may leave a torn one."""
        *lines, torn = content.split(b"\n")
        if not lines and not orjson.dumps(_HEADER).startswith(torn):
            self._check_header({})
        for number, line in enumerate(lines, start=1):
            try:
                record = dict(orjson.loads(line))
            except (TypeError, ValueError) as error:
                raise TunerError(f"{self.path}, line {number}: damaged; delete it") from error
            if number == 1:
                self._check_header(record)
                continue
            for name, value in record.items():
                self._records[name].append(value)
        return len(content) - len(torn)

    def _check_header(self, header: dict[str, Any]) -> None:
        if header.get("format") != FORMAT:
            raise TunerError(f"{self.path} is not an mpi-tuner store")
        if header.get("version") != VERSION:
            raise TunerError(
                f"{self.path} has format version {header.get('version')}; upgrade mpi-tuner"
            )

    def _append(self, record: dict[str, Any]) -> None:
        assert self._descriptor is not None, "the store was opened for reading"
        line = orjson.dumps(record) + b"\n"
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError as error:
            raise TunerError(
                f"cannot write {self.path}: {error.strerror}; "
                "make room, then run the same command to resume"
            ) from error


def _lock(descriptor: int, folder: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise TunerError(
            f"another tuner is writing to {folder}; wait for it or choose another --out"
        ) from error
    except OSError as error:
        raise TunerError(
            f"cannot lock {folder} ({error.strerror}); choose an --out where flock works"
        ) from error
