"""Extensions on simulated time, for a cluster that `tests/tuner/simulated.py` describes."""

from dataclasses import replace
from unittest.mock import patch

from benchmarks.evaluators.interface import Source
from tests.tuner.simulated import _site_of
from topology.example import example_dragonfly
from topology.model import Topology
from tuner.clock import Clock
from tuner.cluster.site import open_site
from tuner.extend import Order, extend
from tuner.libraries import open_run
from tuner.pipeline.rig import with_compositions
from tuner.request import Machine


def extended(cluster, folder, nodes, ppn=None, budget_s=None, out=None, topology=None):
    """Extend the folder in a job on the topology's first nodes, and return the outcome."""
    kind = type(open_run(folder).library)
    export = kind.export

    def site_for(run, shape, given):
        placed = topology or Topology(example_dragonfly(nodes).nodes, run.network)
        site = open_site(Machine("model"), [shape], placed, library=run.library.mpi.installed)
        setup = replace(run.setup, shapes=(shape,), nodes=site.nodes)
        cluster.predict_us = with_compositions(run.library.predictor(setup))
        facts = {"source": Source.MEASURED, "allocation": cluster.allocation}
        return _site_of(cluster)(**vars(site) | facts | {"hosts": ("a node",)})

    def noting_export(library, plan, where):
        cluster.plans[where] = plan
        return export(library, plan, where)

    cluster.began_s, cluster.launches, cluster.timed = cluster.now_s, [], []
    with patch("tuner.extend.flow.site_for", site_for), patch.object(kind, "export", noting_export):
        return extend(Order(folder, out, budget_s, nodes, ppn), Clock(cluster._read_the_time))
