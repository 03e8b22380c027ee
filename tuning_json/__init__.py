"""The decision table, and the libraries' tuning files to and from it."""
