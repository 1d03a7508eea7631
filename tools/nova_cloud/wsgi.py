"""The applications that gunicorn serves: the real Placement and Nova's real API."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path


def nova_api():
    del sys.argv[1:]  # or it would take gunicorn's arguments for its own
    from nova.wsgi.osapi_compute import application

    return application


def placement():
    del sys.argv[1:]
    from placement.wsgi.api import application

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
        author, method = environ.get("HTTP_X_AUTH_TOKEN", "").partition(":")[2], environ["REQUEST_METHOD"]
        if method == "GET":
            return application(environ, start_response)
        trapped = author == "scheduler" and spring("trap-before")

        def respond(status, *rest):
            caught = trapped or (author == "scheduler" and spring("trap-after"))
            entry = {"author": author, "method": method, "path": environ["PATH_INFO"], "status": status}
            with (folder / "journal").open("a") as journal:
                journal.write(json.dumps({**entry, "trapped": caught}) + "\n")
            return start_response(status, *rest)

        return application(environ, respond)

    return watched
