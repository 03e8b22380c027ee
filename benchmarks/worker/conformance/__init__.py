"""The ranks' side of the conformance pass. It uses standard MPI alone, and imports no numpy.

`data` loads no MPI, so the driver can read its tables.
"""
