"""A move must send again the request that its instance was booted with."""

import os
from pathlib import Path

import msgspec

from scheduler_daemon.api import InvalidInput, RequestSpec


def default_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "conductor-stub"


class Records:
    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        if directory:
            try:
                directory.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InvalidInput(f"--state-dir: {directory}: {error.strerror}") from None

    def save(self, uuid: str, spec: RequestSpec) -> None:
        if self._directory:
            (self._directory / f"{uuid}.json").write_bytes(msgspec.json.encode(spec))

    def find(self, uuid: str) -> RequestSpec | None:
        if not self._directory or not (path := self._directory / f"{uuid}.json").exists():
            return None
        try:
            return msgspec.json.decode(path.read_bytes(), type=RequestSpec)
        except msgspec.DecodeError as error:
            raise InvalidInput(f"{path}: {error}; give the instance's request with --request") from None

    def forget(self, uuid: str) -> None:
        if self._directory:
            (self._directory / f"{uuid}.json").unlink(missing_ok=True)
