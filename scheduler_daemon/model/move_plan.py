from msgspec import Struct
from msgspec.structs import force_setattr

from scheduler_daemon.model.fields import Name, Positive, Uuid


class PlannedMove(Struct, frozen=True, rename={"source": "from", "target": "to"}):
    instance: Uuid
    source: Name
    target: Name
    wave: Positive

    def __post_init__(self) -> None:
        force_setattr(self, "instance", self.instance.lower())
