from oslo_config import cfg

PROGRAM = "nova-scheduler"


def novas_sources(files: list[str], dirs: list[str]) -> tuple[list[str], list[str]]:
    """Return the files and the folders that nova-scheduler reads. Each kind has defaults of its own."""
    return files or cfg.find_config_files("nova", PROGRAM), dirs or cfg.find_config_dirs("nova", PROGRAM)
