"""Config files are read as people write them.

oslo.config's own parser joins an indented key to the value above it, keeps a comment at the end of a line
as part of the value, and cannot read a byte-order mark. This one gives what the writer meant, with lines.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from oslo_config import cfg

from scheduler_daemon.conf.registration import DEFAULT, known_options
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import read_text

_SECTION = re.compile(r"\[\s*([^\]\[,'\"]+?)\s*\]\s*([#;].*)?")
_ASSIGNMENT = re.compile(r"([^=:]+?)\s*[=:]\s*(.*)")
_END_COMMENT = re.compile(r"(^|\s)[#;].*")
_UNDECODABLE = re.compile("[\udc80-\udcff]")


@dataclass
class Entry:
    section: str
    key: str
    value: str
    origin: str

    @property
    def option(self) -> cfg.Opt | None:
        return known_options().get(self.section, {}).get(self.key)

    def __str__(self) -> str:
        return f"{self.origin}: [{self.section}] {self.key}"


def read_entries(path: str | Path) -> list[Entry]:
    entries: list[Entry] = []
    section, continues = None, False
    # A comment may be in any encoding.
    for number, line in enumerate(read_text(path, errors="surrogateescape").split("\n"), 1):
        origin, text = f"{path}, line {number}", line.strip()
        if not text or text.startswith(("#", ";")):
            continues = continues and bool(text)
        elif continues and line[0].isspace() and _goes_on(entries[-1], text):
            entries[-1].value += f"\n{text}"
        elif header := _SECTION.fullmatch(text):
            section = DEFAULT if header[1].upper() == DEFAULT else header[1].lower()
            continues = False
        elif not (assignment := _ASSIGNMENT.fullmatch(text)):
            if section is None or section in known_options() or text.startswith("["):
                raise InvalidInput(f"{origin}: expected [section] or name = value")
        elif section in known_options() and len(assignment[1].split()) > 1:
            raise InvalidInput(f"{origin}: expected = after {assignment[1].split()[0][:80]}")
        elif section is None:
            raise InvalidInput(f"{origin}: an option stands before the first [section]")
        else:
            entries.append(Entry(section, assignment[1], assignment[2], origin))
            continues = True
    return entries


def _goes_on(above: Entry, text: str) -> bool:
    """Return whether an indented line belongs to the value above it."""
    if _SECTION.fullmatch(text):
        return False
    key = re.match(r"(\w+)\s*=", text)
    if key is None:
        return True
    # Items such as os_distro=2 look like options, but their lists are ours to know.
    takes_pairs = above.key.endswith(("weight_setting", "resources", "default_log_levels"))
    return takes_pairs and key[1] not in known_options().get(above.section, {})


def tidy_value(entry: Entry) -> str:
    option, value = entry.option, entry.value
    if option is None:
        return _unquoted(value)
    if quoted := re.fullmatch(r"""(["'])((?:(?!\1).)*)\1\s*([#;].*)?""", value):
        value = quoted[2]
    elif not entry.key.endswith(("password", "_format_string")):
        value = "\n".join(_END_COMMENT.sub("", line).strip() for line in value.split("\n")).strip()
    if _UNDECODABLE.search(value):
        raise InvalidInput(f"{entry}: not valid Unicode; save the file as UTF-8")
    if isinstance(option, cfg.ListOpt):
        items = re.split(r"[,\n]", value[1:-1] if value[:1] + value[-1:] == "[]" else value)
        return ",".join(_unquoted(item.strip()) for item in items if item.strip())
    return value


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
