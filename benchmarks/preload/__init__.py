"""The C that is compiled on first use and loaded into the ranks."""
