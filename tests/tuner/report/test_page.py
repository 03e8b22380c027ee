import html
import re
import subprocess
from dataclasses import replace

import matplotlib
import pytest

from algorithms.candidate import Candidate
from algorithms.nccl import setting
from tests.safety.support import pin_plan, selector_plan
from tests.tuner.report.stored import (
    HOSTILE,
    RIVAL,
    SHAPE,
    TREE,
    failure,
    hostile_run,
    nodes_named,
    stored_run,
)
from topology.placement import Shape
from tuner.plan import Plan
from tuner.report import write_report
from tuner.report.page import undo_lines
from tuner.storage.records import EXPLORE
from tuning_json.table import Rule

AWARE = Candidate.of("bcast", "tree", tree_type="topology_aware", k=2, is_non_blocking=1)


def page_of(run):
    return write_report(run).read_text()


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup.split("</head>")[-1])).split())


def test_the_page_opens_with_the_verdict_and_holds_each_part(tmp_path, library):
    extra = [(EXPLORE, failure(RIVAL, "rank 3 ended with signal 11"))]
    page = page_of(stored_run(tmp_path, library, extra=extra))
    text = words(page)
    expected = [
        "1.59x faster than the default measured",
        "Worst tuned size: 8 B, 2.00x.",
        f'eval "$(tuner env {tmp_path})"',
        "unset MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE",
        "1.80x scatter_ring_allgather",
        "1 tree kary k=3",
        "8 nodes on 4 switches in 2 groups",
        "for bcast at 8 B, 1 KiB",
        "off by a factor of 1.20 in the median, and 100% are within",
        "best found so far",
        "crash: rank 3 ended with signal 11",
        "18 samples of 4 candidates in 3 launches",
    ]
    assert [part for part in expected if part not in text] == []
    assert [text.index(part) for part in expected] == sorted(map(text.index, expected))
    assert page.count("<svg") == 5


@pytest.mark.parametrize("source", ["emulated", "predicted", "imported"])
def test_every_plot_and_table_of_figures_names_its_source(tmp_path, library, source):
    page = page_of(stored_run(tmp_path, library, source=source))
    captions = re.findall("<figcaption>(.*?)</figcaption>", page, re.DOTALL)
    assert len(captions) == page.count("<svg") + page.count("<table")
    unnamed = [words(c) for c in captions if not re.search(f">({source}|predicted)<", c)]
    assert unnamed == ["Hosts by switch, as the run placed them"]
    assert "measured" not in words(page)
    assert ("95% range" in page) == (source != "predicted")


def test_a_run_with_no_gain_says_so(tmp_path, library):
    text = words(page_of(stored_run(tmp_path, library, plan=Plan())))
    assert "Nothing beat the default measured" in text
    assert not re.search("faster than the default|noisy", text)


def test_wide_ranges_are_pointed_out(tmp_path, library):
    assert "known only within a factor of 3.0" in words(
        page_of(stored_run(tmp_path, library, noise=3))
    )


def test_only_levels_that_the_layout_has_are_given_figures(tmp_path, library):
    run = stored_run(
        tmp_path, library, nodes=nodes_named(["a"]), shapes=(Shape(1, 2),), plan=Plan()
    )
    assert re.findall("(?:within a|between) [nsg][a-z]+", words(page_of(run))) == ["within a node"]


@pytest.mark.parametrize("sizes", [(0,), (12,), (0, 1 << 34)])
def test_another_library_needs_no_nodes_model_or_catalogue(tmp_path, sizes):
    ring = Candidate.of("bcast", "ring", protocol="ll128", channels=4)
    plan = Plan((Rule(ring, 8, 8, 1, 0, 1024),))
    text = words(page_of(stored_run(tmp_path, source="imported", nodes=(), sizes=sizes, plan=plan)))
    assert "faster than the default imported" in text
    assert "ring ll128 channels=4" in text
    assert not re.search("Topology|Model|MPIR_|selector|fresh launches", text)


def test_the_lines_to_undo_an_nccl_export_come_from_the_store(tmp_path):
    plan = Plan((Rule(setting("bcast", "ring", "ll128"), 8, 8, 1, 0, 1024),))
    text = words(page_of(stored_run(tmp_path, source="imported", plan=plan)))
    assert "unset NCCL_TUNER_PLUGIN unset NCCL_TUNER_CONFIG_FILE" in text


def test_several_layouts_each_have_a_verdict_and_a_row_in_the_map(tmp_path, library):
    plan = Plan((Rule(TREE, 8, 8, 1, 0, 1024),))
    text = words(page_of(stored_run(tmp_path, library, shapes=(Shape(4), SHAPE), plan=plan)))
    assert "1.26x faster than the default" in text
    assert "4x1 default 8x1 1.59x" in text
    assert "4x1\u2013\u2013\u2013 8x112.0x12.0x\u2013" in text


def test_users_text_stays_text(tmp_path, library):
    page = page_of(hostile_run(tmp_path, library))
    assert not re.search("<script|<img|<u>|</svg><b>", page)
    assert [text for text in HOSTILE if text not in words(page)] == []


def test_a_users_plot_settings_change_nothing(tmp_path, library):
    run = stored_run(tmp_path, library)
    page = page_of(run)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert page_of(run) == page


def test_ten_thousand_nodes_make_a_small_page(tmp_path, library):
    nodes = nodes_named((f"n{index}" for index in range(10_240)), per_switch=16)
    page = page_of(stored_run(tmp_path, library, nodes=nodes, shapes=(Shape(10_240),)))
    assert "10,240 nodes on 640 switches in 320 groups" in words(page)
    assert "Circles are switches" in page
    assert len(page) < 600_000


@pytest.mark.parametrize("name", ["run", "it's a $(run) #1"])
@pytest.mark.parametrize("inherited", [{}, {"LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/a:/b"}])
@pytest.mark.parametrize(
    "plan",
    [
        pin_plan(AWARE),
        selector_plan(Rule(AWARE, SHAPE.nodes, SHAPE.nodes, 1, 0, 1024)),
    ],
    ids=["pin", "selector"],
)
def test_the_lines_to_undo_restore_the_shell(tmp_path, library, name, inherited, plan):
    script = stored_run(tmp_path / name, library, plan=plan).export.texts["env.sh"]

    def environment_after(*lines):
        command = ["sh", "-c", "\n".join([*lines, "env"])]
        start = {"PATH": "/usr/bin:/bin"} | inherited
        done = subprocess.run(command, env=start, capture_output=True, text=True, timeout=30)
        return {line for line in done.stdout.splitlines() if not line.endswith("=")}

    assert environment_after(script) != environment_after()
    assert environment_after(script, script, *undo_lines(script)) == environment_after()


def test_dropped_rules_have_a_section_of_their_own_and_leave_the_verdict_room(tmp_path, library):
    run = stored_run(tmp_path, library)
    assert "#dropped" not in page_of(run)
    dropped = [f"dropped, since the rule for <{n}> B showed no gain." for n in range(12)]
    notes = tuple(("bcast", text) for text in [*dropped, "another note."])
    page = page_of(replace(run, result=replace(run.result, notes=notes)))
    opening = page.partition('<section id="sizes">')[0]
    section = page.partition('<section id="dropped">')[2].partition("</section>")[0]
    assert 'href="#dropped"' in opening
    assert "another note." in opening
    assert "dropped, since" not in opening
    assert [text for text in dropped if f"bcast: {text}" not in words(section)] == []
