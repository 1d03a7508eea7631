"""These stand in for Nova's objects. A plugin that asks for more than they know fails by name."""

from collections.abc import Iterator
from typing import Any, NoReturn

from msgspec import structs

from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import Flavor


class NotKnownHere(Exception):
    """This is no AttributeError, which `getattr` with a default would turn into a wrong answer."""

    def __init__(self, what: str) -> None:
        super().__init__(f"this scheduler cannot give a plugin {what}")


def _refuse(owner: str, name: str) -> NoReturn:
    if name.startswith("_"):  # Python's own protocols, such as copying, probe for these
        raise AttributeError(name)
    raise NotKnownHere(f"{owner} {name}")


class GuestFlavor(str):
    @property
    def name(self) -> str:
        return str(self)

    def __getattr__(self, name: str) -> NoReturn:
        _refuse("a guest's flavor's", name)

    def __contains__(self, text: object) -> bool:
        if text in Flavor.__struct_fields__:
            return text == "name" or _refuse("a guest's flavor's", str(text))
        return super().__contains__(str(text))

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key) if isinstance(key, str) else super().__getitem__(key)


class Guest(Instance, frozen=True):
    @classmethod
    def of(cls, instance: Instance) -> "Guest":
        return cls(*structs.astuple(structs.replace(instance, flavor=GuestFlavor(instance.flavor))))

    # Nova always knows these two, so a plugin would take empty text for their value.
    @property  # type: ignore[misc]
    def project_id(self) -> str:
        return super().project_id or _refuse("this guest's", "project_id")

    @property  # type: ignore[misc]
    def name(self) -> str:
        return super().name or _refuse("this guest's", "name")

    def __getattr__(self, name: str) -> NoReturn:
        _refuse("a guest's", name)


class PciStats:
    def __init__(self, pools: list[dict[str, Any]]) -> None:
        self.pools = pools

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.pools)

    def __getattr__(self, name: str) -> NoReturn:
        _refuse("pci_stats's", name)
