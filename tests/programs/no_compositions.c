// Stands in for the selector's compositions, so that its table can be read without any MPI.
const void *composition_named(void) { return 0; }
