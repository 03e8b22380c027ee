"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class TunerError(Exception):
    """Bad input or a bad environment. The message names the cause and the next step."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """The end of a message about a misspelt name: the nearest valid one, or else all of them."""
    names = sorted(valid)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"
