"""A topology from a file of any format that we read, told by its content."""

from pathlib import Path

from topology.coordinates_reader import RANK_LINE, parse_coordinates
from topology.files import read_text
from topology.lines import errors_at
from topology.model import Topology
from topology.toml_file import parse_toml


def load_topology(path: Path) -> Topology:
    return parse_topology(read_text(path), str(path))


def parse_topology(text: str, name: str) -> Topology:
    """`name` says in messages where the text came from."""
    with errors_at(name):
        return parse_coordinates(text) if RANK_LINE.search(text) else parse_toml(text)
