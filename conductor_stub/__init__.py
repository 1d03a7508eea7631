"""A small real conductor, built on the public API alone."""
