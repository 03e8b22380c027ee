import pytest

from tests.benchmarks.test_selector_jobs import OFF, ON, counter, exported, work_in

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize(("without", "expected"), [(-1, ON), (3, OFF)], ids=["all", "some"])
def test_under_srun_it_acts_only_if_all_ranks_have_it(
    testbed, library, tmp_path, without, expected
):
    sums = exported(library, tmp_path).sums
    selecting = f'[ "$SLURM_PROCID" = {without} ] || . {tmp_path}/env.sh'
    script = f"LD_PRELOAD={counter()}:$LD_PRELOAD; {selecting}; exec {sums}"
    result = testbed.run(["srun", "--mpi=pmi2", "-N2", "--ntasks-per-node=2", "sh", "-c", script])
    assert work_in(result) == expected, result.stderr
