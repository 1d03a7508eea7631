"""The fleet as columns, and one host's view of them."""
