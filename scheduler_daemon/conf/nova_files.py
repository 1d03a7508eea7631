from oslo_config import cfg

from scheduler_daemon.model.errors import InvalidInput

PROGRAM = "nova-scheduler"


def novas_sources(files: list[str], dirs: list[str]) -> tuple[list[str], list[str]]:
    """Return the files and the folders that nova-scheduler reads. Each kind has defaults of its own."""
    files, dirs = (
        files or cfg.find_config_files("nova", PROGRAM),
        dirs or cfg.find_config_dirs("nova", PROGRAM),
    )
    if not (files or dirs):
        raise InvalidInput("There is no nova.conf in /etc/nova or Nova's other places; give --config-file")
    return files, dirs
