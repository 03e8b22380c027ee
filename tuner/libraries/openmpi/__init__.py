"""Open MPI, tuned through the rules files of coll/tuned and HAN."""
