"""The store knows which flavors are short of room, so that several daemons send one warning."""

from scheduler_daemon.store.client import Store


def note_room(store: Store, flavor: str, *, is_low: bool, counted_at: float) -> bool:
    """Record a count, and return True to the one caller that first finds the flavor short."""
    return store.run("capacity", bool, flavor=flavor, low=is_low, at=round(counted_at * 1000))
