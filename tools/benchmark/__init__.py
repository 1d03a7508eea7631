"""Calls a second of the daemon, as a share of what the messaging alone allows."""
