"""MPICH's three selection trees, and its built-in ones as read from the user's own library."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from topology.errors import TunerError

PAGE_BYTES = 4096  # larger pages are multiples of this
_EMBEDDED_TREE = re.compile(rb'\{\s*"collective=[^\0]*')
_LEAF_NAME = re.compile(rb"algorithm=(MPIR_[A-Z][a-z_]+_intra_\w+)\0")


class Layer(StrEnum):
    """MPICH's layers, in the order that a call passes them. Each value is a field of `Trees`."""

    CH4 = "ch4"
    POSIX = "posix"
    MPIR = "mpir"

    @property
    def cvar(self) -> str:
        """The CVAR that names this layer's file, without its MPIR_CVAR_ prefix."""
        scope = {Layer.CH4: "CH4_", Layer.POSIX: "CH4_POSIX_", Layer.MPIR: ""}[self]
        return f"{scope}COLL_SELECTION_TUNING_JSON_FILE"


@dataclass(frozen=True)
class Trees:
    """The JSON text of each layer."""

    mpir: str
    ch4: str
    posix: str

    def text(self, layer: Layer) -> str:
        text: str = getattr(self, layer.value)
        return text

    def with_layer(self, layer: Layer, text: str) -> "Trees":
        return replace(self, **{layer.value: _ending_within_a_page(text)})

    def with_file(self, text: str) -> "Trees":
        """Return these trees with a user's file in place of the layer that it belongs to."""
        return self.with_layer(layer_of(text), text)


def layer_of(text: str) -> Layer:
    """Return the layer that most of a file's leaves belong to."""
    leaves = {
        Layer.MPIR: r"algorithm=MPIR_\w{1,40}_(?:intra|inter|allcomm)_",
        Layer.CH4: r"composition=",
        Layer.POSIX: r"algorithm=(?:MPIDI_POSIX_|MPIR_\w{1,40}_impl)",
    }
    squeezed = text.replace(" ", "")
    return max(leaves, key=lambda layer: len(re.findall(leaves[layer], squeezed)))


def read_builtin(library_path: Path) -> Trees:
    """Read the trees compiled into a libmpi, so that they always match the user's build."""
    image = _image(library_path)
    texts = [found.decode(errors="replace") for found in _EMBEDDED_TREE.findall(image)]
    by_layer = {layer_of(text).value: _ending_within_a_page(text) for text in texts}
    if absent := [layer.value for layer in Layer if layer.value not in by_layer]:
        raise TunerError(
            f"{library_path} holds no built-in {' or '.join(absent)} selection tree",
            "use an MPICH built with the ch4 device and its shared-memory module",
        )
    return Trees(**by_layer)


def read_leaf_names(library_path: Path) -> set[str]:
    """Return the intra-communicator algorithms that this library accepts in a tuning file."""
    return {name.decode() for name in _LEAF_NAME.findall(_image(library_path))}


def _image(library_path: Path) -> bytes:
    try:
        return library_path.read_bytes()
    except OSError as error:
        raise TunerError(f"cannot read {library_path}: {error.strerror}") from error


def _ending_within_a_page(text: str) -> str:
    """Add a newline to a text that would end exactly at a page's end.

    MPICH maps a file and reads it as a C string, which only the rest of a page terminates.
    """
    return text if len(text.encode()) % PAGE_BYTES else text + "\n"
