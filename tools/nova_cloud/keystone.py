"""A real Keystone, with a user for each service, so that Placement's journal can tell them apart."""

import grp
import os
import pwd
import secrets

from tests.harness.deployment import write_config
from tools.nova_cloud.http_calls import http, http_with_headers

_DOMAIN = {"id": "default"}


class Keystone:
    def __init__(self, plane):
        self._plane, self._password, self._users = plane, secrets.token_hex(12), {"admin"}
        self.url = f"{plane.url('keystone')}/v3"
        (home := plane.folder / "keystone").mkdir()
        sections = {
            "database": {"connection": plane.database.url("keystone")},
            "identity": {"password_hash_rounds": 4},
            "token": {"expiration": 86400},
            "fernet_tokens": {"key_repository": home / "keys"},
            "fernet_receipts": {"key_repository": home / "keys"},
        }
        manage = [
            plane.program("keystone-manage"),
            "--config-file",
            write_config(home / "keystone.conf", sections),
        ]
        owner = ["--keystone-user", pwd.getpwuid(os.getuid()).pw_name]
        owner += ["--keystone-group", grp.getgrgid(os.getgid()).gr_name]
        bootstrap = ["bootstrap", "--bootstrap-region-id", "RegionOne", "--bootstrap-public-url", self.url]
        for arguments in (
            ["db_sync"],
            ["fernet_setup", *owner],
            [*bootstrap, "--bootstrap-internal-url", self.url],
        ):
            plane.start("keystone-manage", *manage, *arguments, OS_BOOTSTRAP_PASSWORD=self._password)
            plane.finish("keystone-manage")
        server = plane.serve("keystone", "keystone", OS_KEYSTONE_CONFIG_DIR=home)
        server.wait_for_log("Keystone is loaded", seconds=600)
        self.token, self.user_id, self.project_id = self._log_in()
        self._roles = [
            each["id"]
            for each in self._call("GET", "/roles")["roles"]
            if each["name"] in ("admin", "service")
        ]
        service = self._call("POST", "/services", {"service": {"type": "placement"}})["service"]["id"]
        endpoint = {"service_id": service, "interface": "internal", "url": plane.url("placement")}
        self._call("POST", "/endpoints", {"endpoint": {**endpoint, "region_id": "RegionOne"}})

    def credentials(self, user):
        """Return a section of options for this user, who is made on first use."""
        if user not in self._users:
            made = self._call("POST", "/users", {"user": {"name": user, "password": self._password}})["user"]
            for role in self._roles:
                self._call("PUT", f"/projects/{self.project_id}/users/{made['id']}/roles/{role}")
            self._users.add(user)
        names = {"username": user, "user_domain_id": "default", "project_id": self.project_id}
        return {"auth_type": "password", "auth_url": self.url, "password": self._password, **names}

    def middleware_options(self):
        return {**self.credentials("middleware"), "www_authenticate_uri": self.url}

    def _log_in(self):
        user = {"name": "admin", "domain": _DOMAIN, "password": self._password}
        identity = {"methods": ["password"], "password": {"user": user}}
        body = {"auth": {"identity": identity, "scope": {"project": {"name": "admin", "domain": _DOMAIN}}}}
        _, reply, headers = http_with_headers("POST", f"{self.url}/auth/tokens", body, {})
        return headers["X-Subject-Token"], reply["token"]["user"]["id"], reply["token"]["project"]["id"]

    def _call(self, method, path, body=None):
        status, reply = http(method, self.url + path, body, {"X-Auth-Token": self.token})
        if status >= 400:
            raise RuntimeError(f"Keystone refused {method} {path}: {reply}")
        return reply
