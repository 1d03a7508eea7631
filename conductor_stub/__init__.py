"""This small real conductor is built on the public API alone."""
