"""Describes Open MPI's coll/tuned algorithms and HAN, with their faults and their messages."""
