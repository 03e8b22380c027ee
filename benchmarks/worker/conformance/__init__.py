"""The ranks' side of the conformance pass. It uses standard MPI alone, and imports no numpy.

Only `rank` loads the library, so the driver can read the tables in `data` and `collectives`.
"""
