"""A run's append-only record: one JSON object a line, one writer, no database."""

import fcntl
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import orjson
from pydantic import ValidationError

from topology.errors import TunerError
from topology.files import clear_scratch_folders
from tuner.storage.migration import upgraded
from tuner.storage.schema import codec_of

FILE_NAME = "store.jsonl"
FORMAT = "mpi-tuner store"
VERSION = 3
_HEADER = {"format": FORMAT, "version": VERSION}
_HEADER_LINE = orjson.dumps(_HEADER)
_DELETE_THE_LINE = "delete that one line, then run the same search again to redo what it held"

T = TypeVar("T")


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A record's name in the file, and the dataclass that it holds."""

    name: str
    holds: type[T]
    remedy: str = _DELETE_THE_LINE  # for a damaged one


class Store:
    """The records of one run. With no file behind it, a store lives in memory alone."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._records: dict[str, list[tuple[int, Any]]] = defaultdict(list)  # with line numbers
        self._line_count = 0
        self._version = VERSION  # of the last line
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
            _lock(stream.fileno(), folder, fcntl.LOCK_EX)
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

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Keep writers out for a while, unless one has been at work since this store was read."""
        if not self.path or self._descriptor is not None:
            yield
            return
        with self.path.open("rb") as stream:
            _lock(stream.fileno(), self.path.parent, fcntl.LOCK_SH)
            if stream.read().count(b"\n") != self._line_count:
                raise TunerError(f"a search has just added to {self.path}; try again")
            yield

    def add(self, kind: Kind[T], value: T) -> None:
        record = codec_of(kind.holds).encode(value)
        if self.path:
            if self._version != VERSION:  # a second header starts the lines of today's version
                self._append(_HEADER)
                self._version = VERSION
            self._append({kind.name: record})
        self._records[kind.name].append((self._line_count, record))

    def all(self, kind: Kind[T]) -> list[T]:
        decoded = self._decoded[kind.name]
        decoded += [self._decode(kind, *new) for new in self._records[kind.name][len(decoded) :]]
        return list(decoded)

    def last(self, kind: Kind[T]) -> T | None:
        records = self._records[kind.name]
        return self._decode(kind, *records[-1]) if records else None

    def amended(self, kind: Kind[T], value: T) -> "Store":
        """Return the store as if it had a further record. Nothing is written."""
        amended = Store(self.path)
        amended._line_count, amended._records = self._line_count, self._records.copy()
        record = (self._line_count, codec_of(kind.holds).encode(value))
        amended._records[kind.name] = [*self._records[kind.name], record]
        amended._decoded[kind.name] = [*self.all(kind), value]
        return amended

    def versions(self, *kinds: Kind[Any]) -> list["Store"]:
        """Return the store as it was just after each record of these kinds."""
        versions = []
        for last_line in sorted(line for kind in kinds for line, _ in self._records[kind.name]):
            versions.append(version := Store(self.path))
            version._line_count = self._line_count
            for name, records in self._records.items():
                version._records[name] = [record for record in records if record[0] <= last_line]
        return versions

    def check(self, kind: Kind[T], faults_in: Callable[[T], Iterator[str]]) -> None:
        """Refuse the first record of this kind in which `faults_in` finds something wrong."""
        for (line, _), value in zip(self._records[kind.name], self.all(kind), strict=True):
            if fault := next(faults_in(value), None):
                raise self._damaged(kind, line, fault)

    def check_kinds(self, kinds: Iterable[Kind[Any]]) -> None:
        """Refuse a record of any other kind."""
        for name in self._records.keys() - {kind.name for kind in kinds}:
            for line, _ in self._records[name]:
                raise self._damaged(Kind(name, object), line, "no record has that name")

    def _decode(self, kind: Kind[T], line: int, record: Any) -> T:
        try:
            value: T = codec_of(kind.holds).decode(record)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise self._damaged(kind, line, f"{where}: {first['msg']}".lower()) from error
        return value

    def _damaged(self, kind: Kind[T], line: int, fault: str) -> TunerError:
        return TunerError(
            f"{self.path}, line {line}: damaged {kind.name} record ({fault}); {kind.remedy}"
        )

    def _load(self, content: bytes) -> int:
        """Load the whole lines and return their length. A killed writer may leave a torn one."""
        *lines, torn = content.split(b"\n")
        if not lines and not _HEADER_LINE.startswith(torn):
            self._check_header({})
        for number, line in enumerate(lines, start=1):
            try:
                self._load_line(number, dict(orjson.loads(line)))
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                remedy = _DELETE_THE_LINE if number > 1 else "restore that line from a backup"
                raise TunerError(f"{self.path}, line {number}: damaged; {remedy}") from error
        self._line_count = len(lines)
        return len(content) - len(torn)

    def _load_line(self, number: int, line: dict[str, Any]) -> None:
        if number == 1 or "format" in line:
            self._check_header(line)
            self._version = line["version"]
            return
        for stored in line.items():
            for name, record in upgraded(self._version, *stored):
                self._records[name].append((number, record))

    def _check_header(self, header: dict[str, Any]) -> None:
        if header.get("format") != FORMAT:
            raise TunerError(f"{self.path} is not an mpi-tuner store")
        if header.get("version") not in range(1, VERSION + 1):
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
        self._line_count += 1


def _lock(descriptor: int, folder: Path, mode: int) -> None:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise TunerError(
            f"another tuner is writing to {folder}; wait for it or choose another --out"
        ) from error
    except OSError as error:
        raise TunerError(
            f"cannot lock {folder} ({error.strerror}); choose an --out where flock works"
        ) from error
