import uuid
from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct, field, structs


def new_request_id() -> str:
    return f"req-{uuid.uuid4()}"


class Context(Struct, frozen=True, kw_only=True):
    """A caller's context has no field for a token, so none can be logged or sent on."""

    request_id: str = field(default_factory=new_request_id)
    global_request_id: str | None = None
    user_id: str | None = None
    user_name: str | None = None
    project_id: str | None = None
    project_name: str | None = None
    domain: str | None = None
    user_domain: str | None = None
    project_domain: str | None = None
    system_scope: str | None = None
    user_identity: str | None = None
    roles: tuple[str, ...] = ()
    is_admin: bool = False
    is_admin_project: bool = True
    read_only: bool = False
    show_deleted: bool = False
    read_deleted: str | None = "no"
    resource_uuid: str | None = None
    remote_address: str | None = None
    quota_class: str | None = None
    timestamp: str | None = None
    # A caller that numbers its calls, as SchedulerClient does, cannot have a later one undone by an earlier.
    sender: str | None = None
    sequence: int = 0

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Keep the known fields. A context only describes, so an odd value is dropped, not refused."""
        values = {"user_id": values.get("user"), "project_id": values.get("project"), **values}
        kept: dict[str, Any] = {}
        for name, kind in _KINDS.items():
            value = values.get(name)
            if type(value) is kind and (kind is bool or (value and value.isprintable())):  # type: ignore[union-attr]
                kept[name] = value
        if isinstance(roles := values.get("roles"), list):
            kept["roles"] = tuple(role for role in roles if isinstance(role, str))
        if type(sequence := values.get("sequence")) is int and 0 < sequence < 10**14:  # exact in Lua
            kept["sequence"] = sequence
        return cls(**kept)

    def to_dict(self) -> dict[str, Any]:
        aliases = {"user": self.user_id, "project": self.project_id, "roles": list(self.roles)}
        values = structs.asdict(self)
        if not self.sender:
            del values["sender"], values["sequence"]
        return {**values, **aliases, "auth_token": None, "service_catalog": []}

    def redacted_copy(self) -> Self:
        """oslo.messaging calls this before it puts a context in a notification."""
        return structs.replace(self, sender=None)


_KINDS = {
    f.name: bool if f.type is bool else str
    for f in structs.fields(Context)
    if f.name not in ("roles", "sequence")
}
