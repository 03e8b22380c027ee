"""Any MPI library whose files we cannot write: the selector alone tunes it."""
