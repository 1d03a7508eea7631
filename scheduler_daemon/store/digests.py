import hashlib

from scheduler_daemon.model.fields import canonical_json


def digest_of(*values: object) -> str:
    return hashlib.blake2b(canonical_json(values), digest_size=12).hexdigest()
