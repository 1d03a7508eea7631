"""A request's claims go to Placement all or none, and those that got through late are taken back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tenacity

from scheduler_daemon.model.errors import SchedulerBusy, SchedulerError
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.store.unconfirmed_writes import Amounts, UnconfirmedWrite

_MOST_TRIES = 8
_CONFLICT = "placement.concurrent_update"


class Refused(Exception):
    """Placement wrote nothing. Its text names the provider that it objects to."""


class _Conflict(Exception):
    pass


@dataclass(frozen=True)
class Owner:
    project_id: str
    user_id: str
    request_id: str | None


def amounts_of(selection: Selection) -> Amounts:
    return selection.allocations or {selection.node_uuid: dict(selection.resources or {})}


class Write:
    """While `sent` has anything, Placement may hold that with no word to say so."""

    def __init__(
        self,
        placement: PlacementClient,
        owner: Owner,
        chosen: Mapping[str, Selection],
        unconfirmed: Mapping[str, Sequence[UnconfirmedWrite]],
    ) -> None:
        self._placement, self._owner, self._chosen, self._unconfirmed = placement, owner, chosen, unconfirmed
        self._must_read = bool(
            unconfirmed
        )  # most instances hold nothing yet, so the first try takes that on trust
        self._leftover_generations: dict[str, int] = {}
        self.sent: dict[str, Amounts] = {}

    def run(self) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Conflict),
            stop=tenacity.stop_after_attempt(_MOST_TRIES),
            wait=tenacity.wait_random_exponential(multiplier=0.02, max=1),
            reraise=True,
        )
        try:
            retrying(self._try)
        except _Conflict:
            raise SchedulerBusy("Other writers kept changing these allocations in Placement") from None

    def _try(self) -> None:
        entries, added = {}, {}
        for uuid in self._chosen:
            entries[uuid], added[uuid] = self._entry(uuid)
        self.sent = added
        answer = self._placement.ask("POST", "/allocations", entries, self._owner.request_id)
        self.sent = {}
        if _CONFLICT in answer.error:
            self._learn_from(answer.error, entries)
            raise _Conflict
        if answer.status == 409 or (answer.status == 400 and "provider" in answer.error):
            raise Refused(answer.error)
        if answer.status != 204:
            raise SchedulerError(f"Placement did not take the allocation: {answer.error[:500]}")

    def _learn_from(self, conflict: str, entries: Mapping[str, Any]) -> None:
        if "consumer generation" in conflict:
            self._must_read = True
            # The text gives the generation that Placement expected, but not whose; the next try may move on.
            suspects = [uuid for uuid, entry in entries.items() if entry["consumer_generation"] is None]
            self._leftover_generations = dict.fromkeys(suspects if "expected 0 but" in conflict else (), 0)

    def _entry(self, uuid: str) -> tuple[dict[str, Any], Amounts]:
        """An evacuated instance keeps what it holds on its source. A repeat finds its own already there."""
        selection = self._chosen[uuid]
        held = _read(self._placement, uuid) if self._must_read else _Held({}, None)
        before = _without(held.amounts, self._unconfirmed.get(uuid, ()))
        added = {
            provider: amounts for provider, amounts in amounts_of(selection).items() if provider not in before
        }
        entry = _entry(before | added, held.generation, self._owner.project_id, self._owner.user_id)
        if self._must_read and not held.amounts:
            # A claim on a provider that is gone leaves an empty consumer, which GET does not show.
            entry["consumer_generation"] = self._leftover_generations.get(uuid)
        if not before:
            entry["mappings"] = selection.mappings or {"": [selection.node_uuid]}
        return entry, added


@dataclass(frozen=True)
class _Held:
    amounts: Amounts
    generation: int | None
    project_id: str = ""
    user_id: str = ""


def _read(placement: PlacementClient, uuid: str) -> _Held:
    answer = placement.ask("GET", f"/allocations/{uuid}")
    if answer.status != 200:
        raise SchedulerError(f"Placement did not show an instance's allocations: {answer.error[:500]}")
    body = answer.body
    amounts = {provider: each["resources"] for provider, each in body["allocations"].items()}
    return _Held(
        amounts, body.get("consumer_generation"), body.get("project_id", ""), body.get("user_id", "")
    )


def _entry(amounts: Amounts, generation: int | None, project_id: str, user_id: str) -> dict[str, Any]:
    return {
        "allocations": {provider: {"resources": each} for provider, each in amounts.items()},
        "consumer_generation": generation,
        "project_id": project_id,
        "user_id": user_id,
    }


def _without(held: Amounts, writes: Sequence[UnconfirmedWrite]) -> Amounts:
    """Return the amounts less each write that is there whole, exactly as it was sent."""
    for write in writes:
        if all(held.get(provider) == amounts for provider, amounts in write.added.items()):
            held = {provider: amounts for provider, amounts in held.items() if provider not in write.added}
    return held


def take_back(
    placement: PlacementClient, uuid: str, unconfirmed: Callable[[], Sequence[UnconfirmedWrite]]
) -> bool:
    """Return whether anything was removed. A new write clears the unconfirmed ones, so read those last."""
    held = _read(placement, uuid)
    if (kept := _without(held.amounts, unconfirmed())) == held.amounts:
        return False
    entry = _entry(kept, held.generation, held.project_id, held.user_id)
    return placement.ask("PUT", f"/allocations/{uuid}", entry).status == 204
