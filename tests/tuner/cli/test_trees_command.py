import json
import re
from contextlib import suppress
from random import Random
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from algorithms.candidate import Candidate
from algorithms.trees import TreeKey, build_tree
from tests.algorithms.tree_oracle import dump_trees, ragged_placement
from tests.support import tuner
from topology.errors import TunerError
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.model import Link, Network, Node
from topology.placement import Placement
from tuner.cli.trees import command
from tuner.storage.tree_cache import TreeCache
from tuner.trees.dot import tree_dot
from tuner.trees.dumps import read_dumps
from tuner.trees.layout import PlacedTree
from tuner.trees.svg import tree_svg
from tuning_json.table import Rule

COORDS = "# rank: group switch\n0: 68 0 -1\n1: 68 0 -1\n2: 5 0 -1\n3: 68 7 -1\n4: 5 0 -1\n"
AWARE = ("show", "--type", "topology_aware", "--coords", "coords")
PARENT, CHILDREN = [-1, 0, 0, 0, 2], [[2, 3, 1], [], [4], [], []]


@pytest.fixture(autouse=True)
def in_a_folder_with_coordinates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    (tmp_path / "coords").write_text(COORDS)


def trees(*words):
    return CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)


def write_dumps(folder, parent=PARENT, children=CHILDREN):
    for rank, (above, below) in enumerate(zip(parent, children, strict=True)):
        dump = {"rank": rank, "nranks": len(parent), "parent": above, "children": below}
        (folder / f"colltree{rank}.json").write_text(json.dumps(dump))


def test_json_has_the_tree_its_levels_and_arrivals():
    shown = json.loads(trees(*AWARE, "--json").stdout)
    assert (shown["parent"], shown["children"]) == (PARENT, CHILDREN)
    assert shown["edges_per_level"] == {"node": 0, "switch": 2, "group": 1, "global": 1}
    assert shown["predicted_arrival_us"] == pytest.approx([0, 1.4, 5, 2.2, 6])


def test_the_terminal_drawing_keeps_the_files_numbers():
    result = trees(*AWARE)
    assert result.stdout.splitlines()[-6:] == [
        "rank   group  switch  crosses  predicted",
        "0         68       0                   0",
        "|-2        5       0  GROUP      5.00 us",
        "| `-4      5       0             6.00 us",
        "|-3       68       7  switch     2.20 us",
        "`-1       68       0             1.40 us",
    ]
    assert "example network" in result.stderr


def test_coordinates_as_people_save_them_give_the_same_drawing(tmp_path):
    clean = trees(*AWARE).stdout
    saved = COORDS.replace("-1\n", "-1 # rack 9\r\n\r\n  ").replace(" 0 ", "\t0;")
    (tmp_path / "coords").write_text(saved, encoding="utf-8-sig")
    assert trees(*AWARE).stdout == clean


def test_a_waves_fallback_is_announced():
    result = trees("show", "--type", "topology_wave", "--coords", "coords", "--root", 3, "--json")
    assert json.loads(result.stdout)["parent"] == [3, 4, 4, -1, 3]
    assert "alone on its switch" in result.stderr


@pytest.mark.parametrize("tree_type", ["kary", "topology_wave"])
def test_a_large_tree_folds_to_one_line_a_switch(tree_type):
    text = trees("show", "--type", tree_type, "--nodes", 1024).stdout
    assert len(text.partition("\n\n")[2].splitlines()) == 1 + 32
    assert max(map(len, text.splitlines())) <= 80


def test_a_long_chain_fits_the_page():
    text = trees("show", "--type", "kary", "--k", 1, "--nodes", 2000, "--no-fold").stdout
    assert "(1999) 1999" in text
    assert max(map(len, text.splitlines())) <= 80


def test_real_dumps_of_the_leaders_equal_the_tree_for_their_coordinates(library, tmp_path):
    placement = ragged_placement(Random(3), 5, ppn=2)
    key = TreeKey("topology_wave", 1, 3, (5, 90, 30, 10), reorder=False)
    (dumps,) = dump_trees(library, placement, [key], tmp_path)
    flags = "--type topology_wave --k 3 --no-reorder --coords coords --ppn 2 --leaders "
    flags += "--overhead 5 --diff-groups 90 --diff-switches 30 --same-switches 10"
    assert trees("show", *flags.split(), "--root", 1, "--dumps", dumps).exit_code == 0
    assert tuner("trees", "show", *flags.split(), "--dumps", dumps).returncode == 1


def test_another_send_order_is_a_difference(tmp_path):
    write_dumps(tmp_path, children=[[3, 2, 1], *CHILDREN[1:]])
    result = trees(*AWARE, "--dumps", ".", "--json")
    assert (result.exit_code, json.loads(result.stdout)["differing_ranks"]) == (1, [0])
    assert "MPICH has" in result.stderr


def test_dumps_alone_are_drawn(tmp_path):
    write_dumps(tmp_path)
    path = tmp_path / "colltree0.json"
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes() + b"\r\n")
    assert json.loads(trees("show", "--dumps", ".", "--json").stdout)["children"] == CHILDREN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "lacks colltree2.json"),
        ("", "not a tree dump"),
        ("[" * 200_000, "not a tree dump"),
        ('{"rank": 2, "nranks": 5, "children": []}', "parent: Field required"),
        ('{"rank": 2, "nranks": 3, "parent": 0, "children": []}', "rank 2 of 3"),
        ('{"rank": 2, "nranks": 5, "parent": 4, "children": [99]}', "do not form one tree"),
    ],
    ids=["absent", "empty", "nested", "partial", "mixed", "unsound"],
)
def test_bad_dumps_are_named(tmp_path, content, message):
    write_dumps(tmp_path)
    path = tmp_path / "colltree2.json"
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(TunerError, match=message):
        trees("show", "--dumps", ".")


@given(st.lists(st.tuples(st.integers(-2, 4), st.lists(st.integers(-2, 4))), max_size=4))
def test_any_dumps_are_read_as_written_or_refused(tmp_path_factory, ranks):
    folder = tmp_path_factory.mktemp("dumps")
    parent, children = [p for p, _ in ranks], [c for _, c in ranks]
    write_dumps(folder, parent, children)
    if ranks:
        assert read_dumps(folder).children == tuple(map(tuple, children))
    with suppress(TunerError):
        assert json.loads(trees("show", "--dumps", folder, "--json").stdout)["parent"] == parent


def test_a_runs_trees_are_listed_and_shown(tmp_path):
    cache, placement = TreeCache(tmp_path / "tuner-out"), Placement(example_dragonfly(16).nodes)
    cache.get(TreeKey("kary"), placement)
    candidate = Candidate.of("bcast", "tree", tree_type="topology_aware", k=2)
    cache.note_rules([Rule(candidate, 16, 16, 1, 0, 4096)], lambda _: placement)
    cache.note_network(Network((Link(1000, 1),) * 4, send_overhead_us=0))
    (cache.folder / "tree-0.json").write_text("{")

    used, unused = json.loads(trees("list", "--json").stdout)["trees"]
    assert (unused["rules"], used["rules"][0]["max_bytes"]) == ([], 4096)
    listed = trees("list", "tuner-out")
    assert listed.stdout.splitlines() == [
        f"{used['id']}  topology_aware root=0 k=2 on 16x1",
        "    depth 3, widest fan-out 4",
        "    edges: 12 within a switch, 2 between switches, 1 between groups",
        "    used by bcast tree, 0 B to 4 KiB",
        "1 tree that no rule uses:",
        f"{unused['id']}  kary root=0 k=2 on 16x1",
    ]
    assert "1 damaged tree" in listed.stderr
    assert "every rank in 3.00 ms" in trees("show", used["id"][:5]).stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("list nowhere", "not a run's folder"),
        ("show", "give --type"),
        ("show abc --k 3", "leave out --k"),
        ("show --type kary --coords coords --nodes 6", "has 5 nodes"),
        ("show --type kary --coords coords --ppn 5", "blocks of 5"),
        ("show --type kary --coords coords --topology coords", "give one"),
        ("show --type kary --json --format svg", "give one"),
        ("show --type kary --nodes 999999999", "limit"),
        ("show --type kary --ppn 999999999", "limit"),
        ("show --type kary --dumps .", "holds no colltree"),
    ],
)
def test_bad_input_is_refused(words, message):
    with pytest.raises(TunerError, match=message):
        trees(*words.split())


def test_host_names_stay_text():
    name = '<b>&"\\'
    placement = Placement((Node(name, 0, 0), Node("b", 0, 0), Node("c", 1, 1)))
    tree = build_tree(TreeKey("kary"), placement)
    svg = ElementTree.fromstring(tree_svg(PlacedTree(tree, placement, EXAMPLE_NETWORK), "</svg>"))
    assert {name, "</svg>", "5.20 us"} <= {text.text for text in svg.findall(".//{*}text")}
    assert (len(svg.findall(".//{*}circle")), len(svg.findall(".//{*}polygon"))) == (3, 2)
    assert not svg.findall(".//*[@id]")
    assert r'"rank 0\n<b>&amp;\"\\"' in tree_dot(PlacedTree(tree, placement).drawing(), "")


@pytest.mark.parametrize("kind", ["kary", "knomial_2", "topology_aware"])
def test_no_arrow_crosses_a_label(kind):
    words = ("--type", kind, "--k", 4, "--nodes", 16, "--format", "svg")
    svg = ElementTree.fromstring(trees("show", *words).stdout)
    labels = [text for text in svg.findall("{*}g/{*}text") if text.get("stroke")]
    arrows = [path.get("d") for path in svg.findall("{*}path") if path.get("fill") == "none"]
    assert (len(labels) >= 15, len(arrows)) == (True, 15)
    for arrow in arrows:
        a, b, c, d = (complex(*map(float, xy.split(","))) for xy in re.split("[ C]", arrow[1:]))
        for t in (step / 100 for step in range(101)):
            at = (1 - t) ** 3 * a + 3 * (1 - t) * t * ((1 - t) * b + t * c) + t**3 * d
            for label in labels:
                offset = at - complex(float(label.get("x")), float(label.get("y")) - 4)
                assert abs(offset.real) > 2.7 * len(label.text) or abs(offset.imag) > 4


def test_dot_and_svg_come_alone_on_standard_output():
    dot = trees(*AWARE, "--format", "dot").stdout
    assert dot.startswith("digraph") and dot.count("subgraph") == 2 + 3
    assert "0 -> 1 [label=3," in dot
    svg = trees("show", "--type", "kary", "--nodes", 1024, "--format", "svg").stdout
    assert len(ElementTree.fromstring(svg).findall(".//{*}circle")) == 32


def test_nodes_named_by_address_keep_distinct_labels(tmp_path):
    nodes = tuple(Node(f"10.1.0.{i}", 0, i // 2) for i in range(4))
    path = tmp_path / "addresses.conf"
    path.write_text(f"SwitchName=s Nodes={','.join(node.name for node in nodes)}")
    words = ["show", "--type", "kary", "--format", "svg", "--topology", str(path)]
    svg = CliRunner().invoke(command, words).stdout
    labels = {e.text for e in ElementTree.fromstring(svg).iter() if e.tag.endswith("text")}
    assert labels >= {node.name for node in nodes}
