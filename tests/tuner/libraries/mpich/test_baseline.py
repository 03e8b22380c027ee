"""A site's own tuning files are the baseline."""

import json

import pytest

from topology.errors import TunerError
from tuner.cluster.site import without_overrides
from tuner.libraries.mpich.survey import base_trees
from tuning_json.mpich.builtin import Layer, read_builtin


def site_files(library, folder):
    """Return the variables for three files that are laid out unlike the built-in trees."""
    builtin, variables = read_builtin(library.path), {}
    for layer in Layer:
        path = folder / f"site-{layer}.json"
        path.write_text(json.dumps(json.loads(builtin.text(layer)), indent=1))
        variables[f"MPIR_CVAR_{layer.cvar}"] = str(path)
    return variables


def base(library, environment, out, given=None):
    builtin = read_builtin(library.path)
    return base_trees(builtin, library.tuning_files_in(environment), given, library.version, out)


def test_each_file_replaces_its_layer_and_a_base_comes_last(library, tmp_path, caplog):
    environment = site_files(library, tmp_path) | {f"MPICH_{Layer.CH4.cvar}": "/outranked"}
    (given := tmp_path / "given.json").write_text(read_builtin(library.path).mpir + " ")
    inherited = base(library, environment, tmp_path / "out")
    for layer in Layer:
        assert inherited.text(layer).strip() == (tmp_path / f"site-{layer}.json").read_text()
    assert base(library, environment, tmp_path / "out", given) == inherited.with_file(
        given.read_text()
    )
    assert (without_overrides(library, environment), "without" in caplog.text) == ({}, False)


def test_a_runs_own_export_is_no_baseline(library, tmp_path):
    assert base(library, site_files(library, tmp_path), tmp_path) == read_builtin(library.path)


@pytest.mark.parametrize(("name", "said"), [("absent", "cannot read"), ("site-ch4.json", "layer")])
def test_a_file_that_mpich_could_not_load_is_refused(library, tmp_path, name, said):
    site_files(library, tmp_path)
    with pytest.raises(TunerError, match=f"MPIR_CVAR_COLL_SELECTION.*{said}"):
        base(library, {f"MPIR_CVAR_{Layer.MPIR.cvar}": str(tmp_path / name)}, tmp_path / "out")
