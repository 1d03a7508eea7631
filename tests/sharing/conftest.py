from tests.store.conftest import ledger, new_ledger

__all__ = ["ledger", "new_ledger"]
