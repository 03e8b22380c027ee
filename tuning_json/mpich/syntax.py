"""A tuning file's JSON, read as MPICH's lenient parser does, with lines and duplicates kept."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import orjson

from topology.errors import TunerError

MAX_FILE_BYTES = 16 << 20
MAX_KEYS = 100_000
MAX_DEPTH = 100

Document = dict[str, "Document"]

_TOKEN = re.compile(
    r"""(?P<blank>(?:[ \t\r\n]++|//[^\n]*+|/\*.*?\*/)++)
      | (?P<string>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')
      | (?P<scalar>true|false|null|-?[0-9][0-9.eE+-]*+)
      | (?P<mark>.)""",
    re.VERBOSE | re.DOTALL,
)


class NotJsonError(TunerError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}; correct the JSON there")
        self.line = line
        self.cause = cause


@dataclass(frozen=True)
class Entry:
    spelling: str
    line: int
    children: "tuple[Entry, ...] | None"  # None for a value that is not an object

    @property
    def key(self) -> str:
        """The key as MPICH reads it, which is without its spaces."""
        return self.spelling.replace(" ", "")


def parse(text: str) -> tuple[Entry, ...]:
    """Parse JSON with comments, single quotes, trailing commas or text after the last brace."""
    parser = _Parser(text)
    parser.expect("{")
    return parser.members(depth=1)


def kept(entries: tuple[Entry, ...]) -> list[Entry]:
    """Drop duplicate keys as MPICH does: the last one's value takes the first one's place."""
    return list({entry.spelling: entry for entry in entries}.values())


def to_document(entries: tuple[Entry, ...]) -> Document:
    return {entry.spelling: to_document(entry.children or ()) for entry in entries}


def dump(document: Document) -> str:
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()


def _tokens(text: str) -> Iterator[tuple[str, str, int]]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup != "blank":
            yield str(match.lastgroup), match[0], line
        line += match[0].count("\n")
    while True:
        yield "end", "", line


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._values = 0
        self._kind, self._text, self._line = next(self._tokens)

    def expect(self, mark: str) -> None:
        if not self._accept(mark):
            raise self._unexpected(f"'{mark}'")

    def members(self, depth: int) -> tuple[Entry, ...]:
        entries = []
        while not self._accept("}"):
            line, key = self._line, self._key()
            self.expect(":")
            entries.append(Entry(key, line, self._value(depth)))
            self._separator("}")
        return tuple(entries)

    def _value(self, depth: int) -> tuple[Entry, ...] | None:
        self._values += 1
        if self._values > MAX_KEYS or depth > MAX_DEPTH:
            raise TunerError(
                f"line {self._line}: past the limit of {MAX_KEYS:,} keys or {MAX_DEPTH} nested "
                "objects; is this a tuning file?"
            )
        if self._accept("{"):
            return self.members(depth + 1)
        if self._accept("["):
            while not self._accept("]"):
                self._value(depth + 1)
                self._separator("]")
        elif self._kind in ("string", "scalar"):
            self._advance()
        else:
            raise self._unexpected("'{'")
        return None

    def _key(self) -> str:
        if self._kind != "string":
            raise self._unexpected("a quoted key or '}'")
        key = self._text[1:-1]
        if "\\" in key:
            try:
                key = orjson.loads(f'"{key}"')
            except orjson.JSONDecodeError as error:
                raise NotJsonError(self._line, "a key holds an invalid escape") from error
        self._advance()
        return key

    def _separator(self, closing: str) -> None:
        if not self._accept(",") and self._text != closing:
            raise self._unexpected(f"',' or '{closing}'")

    def _accept(self, mark: str) -> bool:
        found = self._text == mark
        if found:
            self._advance()
        return found

    def _advance(self) -> None:
        self._kind, self._text, self._line = next(self._tokens)

    def _unexpected(self, wanted: str) -> NotJsonError:
        found = "the end of the file" if self._kind == "end" else repr(self._text[:40])
        return NotJsonError(self._line, f"expected {wanted} but found {found}")
