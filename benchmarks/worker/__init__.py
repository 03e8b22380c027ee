"""The program that every rank runs. It starts often, so it imports little."""
