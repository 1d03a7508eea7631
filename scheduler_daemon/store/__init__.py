"""Redis: the ledger, its change feed and the reporter."""
