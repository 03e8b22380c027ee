"""The one error that users are meant to see."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class TunerError(Exception):
    """Bad input or a bad environment. It reads `cause; next step`, with any details below."""

    def __init__(self, cause: str, next_step: str | None = None, details: Sequence[str] = ()):
        super().__init__("\n".join([f"{cause}; {next_step}" if next_step else cause, *details]))
        self.cause, self.next_step, self.details = cause, next_step, details


def suggest(word: str, valid: Iterable[str]) -> str:
    """Return advice on a misspelt name: the nearest valid one, or else all of them."""
    names = sorted(valid)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"
