"""Predict the best allreduce algorithms for a topology, and export MPICH's tuning file."""

from pathlib import Path

import tuner

topology = tuner.load_topology(Path(__file__).with_name("dragonfly.toml"))
summary = tuner.run_search(
    "allreduce", nodes=16, sizes=[8, "64k"], topology=topology, backend="model", out="api-run"
)
for result in summary["results"]:
    print(f"{result['collective']}: {result['speedup']:.2f}x ({summary['source']})")
tuner.export_tuning("api-run", "tuning.json")
