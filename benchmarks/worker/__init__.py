"""The program that every rank runs. It starts often, so it imports little."""

OWN_ALGORITHM = "own algorithm"  # among a request's CVARs: its name, modes, radix and chunk size
