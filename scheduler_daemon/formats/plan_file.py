from pathlib import Path
from typing import Any

from scheduler_daemon.formats import typed
from scheduler_daemon.formats.documents import read_document
from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.model.fields import Name, Positive, Uuid
from scheduler_daemon.model.move_plan import PlannedMove

_KINDS = {"instance": Uuid, "from": Name, "to": Name, "wave": Positive}


def read_plan_file(path: str | Path) -> list[PlannedMove]:
    """Return the moves of what `schedctl plan … -f json` has printed. Its other keys only describe."""
    document = read_document(path)
    with document.naming_the_place():
        if not isinstance(document.data, dict) or "moves" not in document.data:
            raise FieldError(("moves",), "is required; `schedctl plan drain HOST -f json` prints a plan")
        moves, seen = [], set()
        listed = typed.parse(
            document.data["moves"], list[dict[str, object]], ("moves",), source=document.syntax
        )
        for index, move in enumerate(listed):
            for key in sorted(_KINDS.keys() - move.keys()):
                raise FieldError(("moves", index, key), "is required")
            values: list[Any] = [
                typed.parse(move[key], kind, ("moves", index, key), source=document.syntax)
                for key, kind in _KINDS.items()
            ]
            moves.append(each := PlannedMove(*values))
            if each.source == each.target or each.instance in seen:
                raise FieldError(("moves", index), "an instance may move only once, and only to another node")
            seen.add(each.instance)
    return moves
