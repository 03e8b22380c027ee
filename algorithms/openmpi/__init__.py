"""Open MPI's catalogue: coll/tuned's algorithms, HAN, their faults and their messages."""
