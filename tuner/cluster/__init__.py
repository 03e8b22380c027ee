"""Examine the machine at hand: its hosts, its network and its scheduler."""
