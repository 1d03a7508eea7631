"""Nova's own functional tests, with this project as their scheduler."""
