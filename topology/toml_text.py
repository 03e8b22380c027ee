"""TOML's values, within limits that keep tomllib quick."""

import re
import tomllib
from typing import Any

from topology.errors import TunerError

_MAX_MARKUP_BYTES = 1 << 20
_STRING_OR_COMMENT = re.compile(
    r'#.*|"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?"
)
_DEEP_KEY = re.compile(r"^(?:[^.\n]*+\.){100}", re.MULTILINE)


def toml_values(text: str) -> dict[str, Any]:
    """Parses TOML. Raises RecursionError if nested too deeply, and ValueError if not TOML."""
    # tomllib is slow on markup, and quadratic in the parts of a dotted key.
    markup = _STRING_OR_COMMENT.sub("_", text)
    if len(markup) > _MAX_MARKUP_BYTES:
        raise TunerError("more than the limit of 1 MiB of TOML outside strings")
    if _DEEP_KEY.search(markup):
        raise RecursionError
    return tomllib.loads(text)
