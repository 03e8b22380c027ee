"""TOML within limits, and tables whose keys ignore case and whose errors name their line."""

import re
import tomllib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from topology.errors import TunerError, suggest

_MAX_MARKUP_BYTES = 1 << 20
_STRING_OR_COMMENT = re.compile(
    r'#.*|"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?"
)
_DEEP_KEY = re.compile(r"^(?:[^.\n]*+\.){100}", re.MULTILINE)

T = TypeVar("T")


def toml_values(text: str) -> dict[str, Any]:
    """Parse TOML. Raise RecursionError if it is nested too deeply, and ValueError if invalid."""
    # tomllib is slow on markup, and quadratic in the parts of a dotted key.
    markup = _STRING_OR_COMMENT.sub("_", text)
    if len(markup) > _MAX_MARKUP_BYTES:
        raise TunerError("more than the limit of 1 MiB of TOML outside strings")
    if _DEEP_KEY.search(markup):
        raise RecursionError
    return tomllib.loads(text)


class Table:
    def __init__(self, values: object, keys: Collection[str], text: str, start: int = 0) -> None:
        self._text = text
        self._start = start
        self._values: dict[str, Any] = {}
        if not isinstance(values, dict):
            raise TunerError(f"{self._line(start)}: expected a table of {', '.join(keys)}")
        for key, value in values.items():
            if key.lower() not in keys:
                raise self.error(key, f"unknown key; {suggest(key[:80], keys)}")
            if key.lower() in self._values:
                raise self.error(key, "given twice; keep one")
            self._values[key.lower()] = value

    @classmethod
    def parse(cls, text: str, keys: Collection[str], version: int) -> "Table":
        try:
            values = toml_values(text)
        except RecursionError as error:
            raise TunerError("nested too deeply to be a topology") from error
        except ValueError as error:
            raise TunerError(
                f'not valid TOML: {error}; text and units go in quotes, as in "1.5 us"'
            ) from error
        # Before the keys are checked, since a later version may have others.
        if any(
            key.lower() == "version" and str(value) != str(version) for key, value in values.items()
        ):
            raise TunerError(f"this release reads only 'version = {version}'; upgrade mpi-tuner")
        return cls(values, keys, text)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def read(self, key: str, convert: Callable[[Any], T]) -> T:
        value = self._required(key)
        try:
            return convert(value)
        except TunerError as error:
            raise self.error(key, str(error)) from error

    def table(self, key: str, keys: Collection[str]) -> "Table":
        return Table(self._required(key), keys, self._text, self._position(key))

    def tables(self, key: str, keys: Collection[str]) -> list["Table"]:
        values = self._values.get(key, [])
        if not isinstance(values, list):
            raise self.error(key, f"expected a list of tables of {', '.join(keys)}")
        start = self._position(key)
        return [Table(value, keys, self._text, start) for value in values]

    def error(self, key: str, problem: str) -> TunerError:
        return TunerError(f"{self._line(self._position(key))}: {key:.80}: {problem}")

    def _required(self, key: str) -> Any:
        if key not in self._values:
            where = f"{self._line(self._start)}: " if self._start else ""
            raise TunerError(f"{where}'{key}' is missing; add it")
        return self._values[key]

    def _position(self, key: str) -> int:
        """Find the key's first use after the table's name, since tomllib keeps no positions."""
        use = re.compile(rf"#.*|\b({re.escape(key[:80])})[\"' \t]*+[=.\]]", re.IGNORECASE)
        starts = (match.start() for match in use.finditer(self._text, self._start) if match[1])
        return next(starts, self._start)

    def _line(self, position: int) -> str:
        return "line " + str(self._text.count("\n", 0, position) + 1)
