"""A reader who types a page's blocks into one shell, in a scratch copy of the clone and of the machine.

A block whose first line is a comment with a file's name is saved under that name. In a `console` block, the
lines after each `$` are what the command must print, where `…` stands for any text or any number of lines.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

from tests.builders import ROOT
from tests.harness.processes import wait_for

PAGES = sorted({*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"), *(ROOT / "docs" / "how-to").glob("*.md")})
_MACHINE_PATHS = re.compile(r"(?<![\w./])/(etc|opt|usr/local)/")
_AS_IN_A_PLUGIN = "import numpy as np\nfrom scheduler_daemon.api import *\n"
_VARYING = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<= )[0-9]+\.[0-9]+(?= ms|$)|─+")


def blocks(page):
    """Each block's language and text."""
    found = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(text)) for _, language, text in found]


def has_commands(page):
    return any(language in ("sh", "console", "python") for language, _ in blocks(page))


class Reader:
    def __init__(self, folder, environment, ports=None):
        self.clone, self.machine, self._ports = folder / "clone", folder / "machine", ports or {}
        self._output = folder / "output"
        for name in ("etc", "docs", "scheduler_daemon", "tests", "tools"):
            shutil.copytree(
                ROOT / name, self.clone / name, ignore=shutil.ignore_patterns("__pycache__", "data")
            )
        for name in ("etc/systemd/system", "usr/local/bin", "opt", "etc/scheduler-daemon"):
            (self.machine / name).mkdir(parents=True)
        self.config_file = self.machine / "etc/scheduler-daemon/scheduler-daemon.conf"
        for each in (self.config_file, self.clone / "scheduler.conf"):
            each.touch()
        self._output.mkdir()
        own = {"ROOT": ROOT, "MACHINE": self.machine, "BIN": Path(sys.executable).parent, "COLUMNS": 80}
        env = {name: str(value) for name, value in (os.environ | own | environment).items()}
        self._shell = subprocess.Popen(["bash"], stdin=subprocess.PIPE, cwd=self.clone, env=env, text=True)
        self.run(f". {Path(__file__).with_name('stand_ins.sh')}")

    def close(self):
        for process in psutil.Process(self._shell.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._shell.communicate()

    def follow(self, page, before=lambda command: None):
        for language, written in blocks(page):
            text = _MACHINE_PATHS.sub(rf"{self.machine}\g<0>", written)
            for usual, actual in self._ports.items():
                text = text.replace(f":{usual}", f":{actual}")
            if name := re.match(r"# ([\w/-]+\.\w+)\n", text):
                (self.clone / name[1]).write_text(text)
            elif language == "python":
                self._run_python(_AS_IN_A_PLUGIN * text.startswith("class ") + text)
            elif language == "diff":
                subprocess.run(["git", "apply"], input=text, cwd=self.clone, text=True, check=True)
            elif language == "sh":
                for command in text.replace("\\\n", "").splitlines():
                    before(command)
                    self.run(command)
            elif language == "console":
                for command, _, shown in (
                    each.partition("\n") for each in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]
                ):
                    _compare(command, self.run(command, may_refuse=bool(shown)), shown)

    def run(self, command, may_refuse=False):
        """Return what the command prints. One that ends in & is waited for until it is ready."""
        printed = self._output / str(len([*self._output.glob("*.status")]))
        status, is_service = printed.with_suffix(".status"), command.endswith("&")
        printed.touch()
        self._shell.stdin.write(f"{{ {command}\n}} </dev/null >{printed} 2>&1; echo $? >{status}\n")
        self._shell.stdin.flush()
        code = wait_for(lambda: status.exists() and status.read_text(), command, seconds=120)
        assert int(code) in (0, int(may_refuse)), f"{command}\n{printed.read_text()}"
        if is_service:
            log = self.clone / named[1] if (named := re.search(r"--log-file (\S+)", command)) else printed
            wait_for(
                lambda: log.exists() and re.search("Ready: ([0-9]+ worker|shadow)", log.read_text()),
                command,
                seconds=120,
            )
        return printed.read_text()

    def _run_python(self, code):
        (script := self._output / "block.py").write_text(code)
        self.run(f"python {script}")


def _compare(command, printed, shown):
    def lines(text):
        return [
            " ".join(_VARYING.sub("#", line.rstrip()).split()) for line in text.splitlines() if line.strip()
        ]

    pattern = "".join(
        r"(.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in lines(shown)
    )
    assert re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed))), f"$ {command}\n{printed}"
