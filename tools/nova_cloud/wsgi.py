"""The applications that gunicorn serves: the real Keystone, Placement and API of Nova."""

import json
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from tools.nova_cloud.http_calls import http


def nova_api():
    del sys.argv[1:]  # or it would take gunicorn's arguments for its own
    try:
        from nova.wsgi.osapi_compute import application
    except ModuleNotFoundError:  # before release 30
        from nova.api.openstack.compute.wsgi import init_application

        return init_application()
    return application


def keystone():
    del sys.argv[1:]
    from keystone.server import wsgi

    application = wsgi.initialize_public_application()
    print("Keystone is loaded", flush=True)
    return application


@cache
def _user_of(token):
    url = f"{os.environ['NOVA_CLOUD_KEYSTONE']}/v3/auth/tokens?nocatalog"
    return http("GET", url, None, {"X-Auth-Token": token, "X-Subject-Token": token})[1]["token"]["user"][
        "name"
    ]


def placement():
    del sys.argv[1:]
    from placement import wsgi

    application = wsgi.init_application()
    print("Placement is loaded", flush=True)
    return application


def watched_placement():
    """Keeps a journal of finished writes.

    A file `trap-before` or `trap-after` is renamed `trapped` by the scheduler's next write, and all of
    Placement then pauses, before or after that write is committed.
    """
    application, folder = placement(), Path(os.environ["NOVA_CLOUD_FOLDER"])

    def spring(trap):
        with suppress(FileNotFoundError):
            (folder / trap).rename(folder / "trapped")
            os.killpg(os.getpgrp(), signal.SIGSTOP)  # gunicorn was started in a group of its own
            return True
        return False

    def watched(environ, start_response):
        if (method := environ["REQUEST_METHOD"]) == "GET":
            return application(environ, start_response)
        author = _user_of(environ["HTTP_X_AUTH_TOKEN"])
        trapped = author == "scheduler" and spring("trap-before")

        def respond(status, *rest):
            caught = trapped or (author == "scheduler" and spring("trap-after"))
            entry = {"author": author, "method": method, "path": environ["PATH_INFO"], "status": status}
            with (folder / "journal").open("a") as journal:
                journal.write(json.dumps({**entry, "trapped": caught}) + "\n")
            return start_response(status, *rest)

        return application(environ, respond)

    return watched
