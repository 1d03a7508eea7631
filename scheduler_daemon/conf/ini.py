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
_ITEMS_OR_COMMENT = re.compile(r"([^#]*?[^\s#])\s+;\s*([^\s;#]+(?:\s*;\s*[^\s;#]+)*)\s*;?\s*(\s#.*)?")
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,;\s][^,;\n]*)""")
# Each line of these gives one item to oslo.config, but people write them as lists too.
_REPEATED_LISTS = {("filter_scheduler", "available_filters"), ("oslo_messaging_notifications", "driver")}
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

    @property
    def is_list(self) -> bool:
        return isinstance(self.option, cfg.ListOpt) or (self.section, self.key) in _REPEATED_LISTS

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
        value = "\n".join(_without_comment(entry, line) for line in value.split("\n")).strip()
    if _UNDECODABLE.search(value):
        raise InvalidInput(f"{entry}: not valid Unicode; save the file as UTF-8")
    if quoted and entry.is_list and not re.search("[,;]", value):
        return value.strip()  # one item, which may hold a space
    return ",".join(list_items(value)) if entry.is_list else value


def list_items(text: str) -> list[str]:
    """Split at commas, semicolons and lines, and at spaces outside quotes and NAME=VALUE pairs."""
    items: list[str] = []
    for double, single, bare in _ITEM.findall(text[1:-1] if text[:1] + text[-1:] == "[]" else text):
        is_several = "=" not in bare or all(re.fullmatch("[^=]+=[^=]+", word) for word in bare.split())
        items += bare.split() if bare and is_several else [(double or single or bare).strip()]
    return [item for item in items if item]


def _without_comment(entry: Entry, line: str) -> str:
    """In a list, a semicolon after a space may start a comment or part two items."""
    doubt = entry.is_list and _ITEMS_OR_COMMENT.fullmatch(line)
    if doubt and not ("," in doubt[1] and re.fullmatch("[A-Z]?[a-z]+", doubt[2])):
        raise InvalidInput(
            f"{entry}: what follows the ; may be an item or a comment;"
            " put a comma before an item, or # before a comment"
        )
    return _END_COMMENT.sub("", line).strip()


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
