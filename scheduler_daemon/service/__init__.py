"""Workers, and the manager that decides, claims and notifies."""
