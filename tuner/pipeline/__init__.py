"""The one flow, for every library: survey, search, confirm, export, verify, deliver."""
