"""Open MPI's rules files, those of coll/tuned and of HAN."""
