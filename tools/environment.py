"""Private virtual environments for the set-up commands, which start with nothing but Python."""

import hashlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def prepare(name, *pip_arguments):
    """The `bin` folder of an environment with these packages, made anew when setup.cfg changes."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Python 3.11 or newer is needed; this is {sys.version.split()[0]}.")
    folder = ROOT / name
    stamp = folder / "prepared-for"
    wanted = hashlib.sha256(
        f"{ROOT}{sys.version}{pip_arguments}".encode() + (ROOT / "setup.cfg").read_bytes()
    ).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Setting up {name}; this is done once.", file=sys.stderr)
        install = [
            folder / "bin" / "python",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
        ]
        for command in ([sys.executable, "-m", "venv", "--clear", folder], [*install, *pip_arguments]):
            if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode:
                sys.exit(f"Could not set up {name}; the cause is above.")
        stamp.write_text(wanted)
    return folder / "bin"
