"""Example plugins for scheduler-daemon."""
