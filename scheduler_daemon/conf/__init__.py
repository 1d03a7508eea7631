"""Options, and reading them from files."""
