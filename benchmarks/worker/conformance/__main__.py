"""`THREAD_LEVEL`: makes the calls that come on standard input, and says which ranks were wrong."""

import sys

import mpi4py

if __name__ == "__main__":
    mpi4py.rc(thread_level=sys.argv[1], errors="fatal")
    from benchmarks.worker.conformance.rank import serve

    serve()
