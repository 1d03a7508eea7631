"""Three daemons under load and random faults, with a checker for the four promises."""
