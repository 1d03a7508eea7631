import tomllib
from pathlib import Path

_WAIVERS = tomllib.loads(Path(__file__).with_name("waivers.toml").read_text()).get("waiver", [])
_KINDS = {
    "spy": "spies on Nova's internals",
    "stock": "fails on Nova's own scheduler too",
    "prevented": "asserts what we prevent",
}


def reason_for(test, failure):
    """Return why a test may fail in this way, or None. A waiver does not cover any other failure."""
    for waiver in _WAIVERS:
        if test in waiver["tests"] and any(each in failure for each in waiver["fails_with"]):
            return f"{_KINDS[waiver['kind']]}: {waiver['reason']}"
    return None
