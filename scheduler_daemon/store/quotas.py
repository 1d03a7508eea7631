import msgspec

from scheduler_daemon.model.sharing import Account
from scheduler_daemon.store.client import Store


def read_quotas(store: Store) -> dict[str, dict[str, int]]:
    """Return the limits by project and by class, both sorted."""
    return {
        project: dict(sorted(msgspec.json.decode(packed, type=dict[str, int], strict=False).items()))
        for project, packed in sorted(store.scan("quotas").items())
    }


def read_accounts(store: Store) -> dict[str, Account]:
    return {
        project: msgspec.json.decode(packed, type=Account, strict=False)
        for project, packed in store.scan("accounts").items()
    }
