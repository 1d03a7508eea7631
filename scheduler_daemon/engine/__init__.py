"""The engine turns a request and a fleet into a plan, with no I/O."""
