from typing import NamedTuple


class Role(NamedTuple):
    """These are the daemon's flags --nova and --shadow."""

    nova: bool = False
    shadow: bool = False


PLAIN = Role()
