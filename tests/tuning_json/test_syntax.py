import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tuning_json.trees import CALL_KEYS, COMM_KEYS, DOUBLING, RING
from topology.errors import TunerError
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.lint import lint
from tuning_json.mpich.loading import load_tree
from tuning_json.mpich.syntax import MAX_KEYS, parse, to_document

documents = st.recursive(
    st.just({}), lambda inner: st.dictionaries(st.text(), inner, max_size=3), max_leaves=6
)
keys = st.sampled_from([*COMM_KEYS, *CALL_KEYS, *DOUBLING, *RING, "collective=allreduce", "any"])
odd_keys = st.builds(str.__add__, st.sampled_from(["count<=", "algorithm=", "k=", ""]), st.text())
near_files = st.recursive(
    st.sampled_from([{}, 4, "text", [{}], None]),
    lambda inner: st.dictionaries(keys | odd_keys, inner, max_size=4),
    max_leaves=12,
)


@given(documents, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_reads_what_a_json_library_writes(document, indent, escaped):
    text = json.dumps(document, indent=indent, ensure_ascii=escaped)
    assert to_document(parse(text)) == document


@given(near_files, st.integers(0, 300), st.text("{}[]\",:/*'\\\n", max_size=2))
def test_any_damage_gives_findings_and_no_crash(document, place, damage):
    text = json.dumps({"collective=allreduce": document})
    text = text[:place] + damage + text[place:]
    findings = lint(text, (5, 0), Layer.MPIR)
    assert any(finding.is_error for finding in findings)
    assert all(str(finding).isprintable() for finding in findings)
    fatal = any("MPI_Init" in finding.consequence for finding in findings)
    try:
        load_tree(text, Layer.MPIR, (5, 0))
    except TunerError:
        assert fatal
    else:
        assert not fatal


def test_a_syntax_error_names_its_line():
    with pytest.raises(TunerError, match="line 3: expected ',' or '}' but found ';'"):
        parse('{/* one\ntwo */\n"a": {};\n"b": {}}')


@pytest.mark.parametrize(
    "text",
    [
        '{"any":' * 200_000 + "{}" + "}" * 200_000,
        '{"any":' + "[" * 200_000,
        "{" + '"any":{},' * (MAX_KEYS + 1) + "}",
    ],
    ids=["objects", "arrays", "keys"],
)
def test_limits(text):
    with pytest.raises(TunerError, match="past the limit"):
        lint(text, (5, 0))
