"""Running `tuner` in a fork of a process that has imported it, which saves seconds each time."""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

_UNTOUCHED_ENVIRONMENT = dict(os.environ)  # the server must not keep one test's variables
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", "tuner.api", "tuner.cli.results", "tuner.report.page"])


def run_forked(words, environment, cwd, timeout_s):
    """Return what `subprocess.run` would for `python -m tuner` with these words."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = _FORKS.Process(target=_main, args=(words, environment, cwd, outputs))
        with patch.dict(os.environ, _UNTOUCHED_ENVIRONMENT, clear=True):
            process.start()
        process.join(timeout_s)
        if process.is_alive():
            process.terminate()
            raise subprocess.TimeoutExpired(words, timeout_s)
        return subprocess.CompletedProcess(words, process.exitcode, *map(Path.read_text, outputs))


def _main(words, environment, cwd, outputs):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd or ".")
    for descriptor, path in enumerate((os.devnull, *outputs)):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv[1:] = words
    atexit._clear()
    try:
        runpy.run_module("tuner", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # which a fork would skip
