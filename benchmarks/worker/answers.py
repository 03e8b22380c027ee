"""Rank 0's answers, which share standard output with whatever else the job prints.

Launchers cut a long line anywhere, and put labels or other ranks' output into the cut. So an
answer is spelt wholly in control characters that no text uses, and picked out again byte by byte.
It is compressed JSON, whose checksum shows any damage.
"""

import json
import re
import sys
import zlib
from typing import Any

_START, _END = b"\x02", b"\x03"
_DIGITS = bytes([0x06, *range(0x10, 0x1B), *range(0x1C, 0x20)])  # without escape, for colours
_HEX = b"0123456789abcdef"
_SPELL, _READ = bytes.maketrans(_HEX, _DIGITS), bytes.maketrans(_DIGITS, _HEX)
_OURS = _START + _END + _DIGITS
_TEXT = bytes(byte for byte in range(256) if byte not in _OURS)
_ANSWER = re.compile(b"%b([%b]*)%b" % (_START, _DIGITS, _END))


class DamagedAnswer(ValueError):
    def __str__(self) -> str:
        return "an answer arrived damaged"


def spelt(value: object) -> bytes:
    digits = zlib.compress(json.dumps(value).encode(), level=1).hex().encode()
    return _START + digits.translate(_SPELL) + _END + b"\n"


def answer(value: object) -> None:
    # In one write: Slurm's output stalls on a second small packet.
    sys.stdout.buffer.write(spelt(value))
    sys.stdout.buffer.flush()


def without_answers(output: bytes) -> bytes:
    return output.translate(None, _OURS)


class Answers:
    """Takes a job's output in pieces of any length."""

    def __init__(self, output: bytes = b"") -> None:
        self._unread = bytearray()
        self.feed(output)

    def feed(self, output: bytes) -> None:
        self._unread += output.translate(None, _TEXT)

    @property
    def begun(self) -> int:
        """The number of unread answers that have started, even if they are mixed together."""
        return self._unread.count(_START)

    @property
    def is_ready(self) -> bool:
        return _END in self._unread and bool(_ANSWER.search(self._unread))

    def take(self) -> Any:
        """Return the next answer, or raise `DamagedAnswer` unless it has arrived whole."""
        if not (found := _ANSWER.search(self._unread)):
            raise DamagedAnswer
        digits, self._unread = bytes(found[1]), self._unread[found.end() :]
        try:
            return json.loads(zlib.decompress(bytes.fromhex(digits.translate(_READ).decode())))
        except (ValueError, zlib.error) as error:
            raise DamagedAnswer from error
