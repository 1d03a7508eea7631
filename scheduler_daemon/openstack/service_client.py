import time
from typing import Any, NamedTuple

from oslo_config import cfg

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords

# Keystone may lock a user after a few failures, and Nova shares this one.
_REFUSED_SECONDS = 600


class Answer(NamedTuple):
    status: int
    body: Any

    @property
    def error(self) -> str:
        errors = self.body.get("errors") if isinstance(self.body, dict) else None
        first = errors[0] if isinstance(errors, list) and errors and isinstance(errors[0], dict) else {}
        return " ".join(f"{self.status} {first.get('code', '')} {first.get('detail', '')}".split())[:2000]


class ServiceClient:
    """This calls the OpenStack service that a section of nova.conf describes. Threads may share it."""

    section: str
    service_type: str
    default_seconds: float  # for an answer, unless the section sets `timeout`
    headers: tuple[tuple[str, str], ...] = ()

    def __init__(self, config: Config) -> None:
        try:
            from keystoneauth1 import exceptions, loading
        except ImportError:
            raise InvalidInput(
                '[placement] auth_type needs the extra "openstack": pip install ".[openstack]"'
            ) from None
        self._failures = (exceptions.ClientException, OSError)
        self._unauthorized, self._refused_until = exceptions.Unauthorized, 0.0
        conf, section = config.oslo, self.section
        try:
            options = [
                *loading.get_session_conf_options(),
                *loading.get_adapter_conf_options(include_deprecated=False),
            ]
            conf.register_opts([*options, *loading.get_auth_common_conf_options()], section)
            if conf[section].auth_section:
                loading.register_auth_conf_options(conf, section)
            auth = loading.load_auth_from_conf_options(conf, section)
            own = conf[section]
            if not auth:
                raise InvalidInput(f"[{section}] auth_type is not set")
            self._timeout = own.timeout
            session = loading.load_session_from_conf_options(
                conf, section, auth=auth, timeout=own.timeout or self.default_seconds
            )
            self._adapter = loading.load_adapter_from_conf_options(
                conf,
                section,
                session=session,
                service_type=own.service_type or self.service_type,
                interface=own.valid_interfaces or ["internal", "public"],  # as in Nova
            )
        except exceptions.ClientException as error:
            raise InvalidInput(f"[{section}]: {error}") from None
        except (cfg.Error, ValueError, TypeError) as error:
            raise InvalidInput(
                f"[{section}] has an option that is not valid ({type(error).__name__});"
                " write $$ for a dollar sign"
            ) from None

    def ask(
        self,
        method: str,
        path: str,
        body: object = None,
        request_id: str | None = None,
        seconds: float | None = None,
    ) -> Answer:
        """Make a call, and raise SchedulerUnavailable unless the service itself has judged it."""
        refused = f"Keystone refused the credentials in [{self.section}]; correct them and restart"
        if time.monotonic() < self._refused_until:
            raise SchedulerUnavailable(refused)
        headers, name = {**dict(self.headers), "Accept": "application/json"}, self.section.title()
        try:
            response = self._adapter.request(
                path,
                method,
                json=body,
                headers=headers,
                global_request_id=request_id,
                raise_exc=False,
                log=False,
                timeout=seconds or self._timeout or self.default_seconds,
            )
        except self._unauthorized:
            self._refused_until = time.monotonic() + _REFUSED_SECONDS
            raise SchedulerUnavailable(refused) from None
        except self._failures as error:
            raise SchedulerUnavailable(f"{name} is unavailable: {mask_passwords(str(error))[:300]}") from None
        try:
            answer = Answer(response.status_code, response.json() if response.content else None)
        except ValueError:
            raise SchedulerUnavailable(
                f"{name} is unavailable: status {response.status_code}, with no JSON"
            ) from None
        if answer.status >= 500 or answer.status in (401, 403, 406, 408, 429):
            raise SchedulerUnavailable(f"{name} is unavailable: {answer.error[:300]}")
        return answer
