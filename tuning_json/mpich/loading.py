"""Loads a tuning file's text, if MPICH would."""

from functools import lru_cache

from algorithms.mpich.terms import Version
from topology.errors import TunerError
from tuning_json.findings import ABORTS_AT_START
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.lint_form import form_findings
from tuning_json.mpich.selection_tree import Node, build
from tuning_json.mpich.syntax import parse


@lru_cache(maxsize=24)
def load_tree(text: str, layer: Layer, version: Version) -> Node:
    entries = parse(text)
    for finding in form_findings(entries, layer, version):
        if finding.consequence == ABORTS_AT_START:
            raise TunerError(str(finding))
    return build(entries, version)
