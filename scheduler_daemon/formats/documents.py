import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml

from scheduler_daemon.formats import typed
from scheduler_daemon.formats.typed import MAX_DEPTH, FieldError, Place, Unquoted
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import read_text

T = TypeVar("T")

MAX_ALIASED_BYTES = 64 << 20
_BYTES_FOR_A_VALUE = 8  # besides its text
_LOCATABLE_CHARACTERS = 5_000_000  # finding a line means parsing again, which is slow for more
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Document:
    data: Any
    syntax: str
    path: str
    text: str
    first_line: int = 1

    def parse(self, kind: type[T]) -> T:
        with self.naming_the_place():
            return typed.parse(self.data, kind, source=self.syntax)

    @contextmanager
    def naming_the_place(self) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            line = self._line_of(error.place)
            raise InvalidInput(f"{self.path}{f', line {line}' if line else ''}: {error}") from None

    def _line_of(self, place: Place) -> int | None:
        if (
            not self.text
            or len(self.text) > _LOCATABLE_CHARACTERS
            or self.text.count("[") + self.text.count("{") > 100_000
        ):
            return None
        try:
            node: Any = yaml.compose(self.text.expandtabs(1), yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError):
            return None
        line = node.start_mark.line
        for step in place:
            if isinstance(node, yaml.MappingNode):
                entries = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                entries = {index: (item, item) for index, item in enumerate(node.value)}
            else:
                break
            if step not in entries:
                break
            start, node = entries[step]
            line = start.start_mark.line
        return self.first_line + int(line)


def read_document(path: str | Path) -> Document:
    first, *others = read_documents(path)
    if others:
        raise InvalidInput(f"{path}, line {others[0].first_line}: a second document; expected one")
    return first


def read_documents(path: str | Path) -> list[Document]:
    text = read_text(path)
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    if suffix in (".json", ".jsonl") or text.lstrip().startswith(("{", "[")):
        try:
            documents = list(_json_documents(str(path), text))
        except InvalidInput:
            if suffix in (".json", ".jsonl") or (suffix not in (".yaml", ".yml") and '"' in text[:20]):
                raise
            documents = list(_yaml_documents(str(path), text))
    else:
        documents = list(_yaml_documents(str(path), text))
    if not documents:
        raise InvalidInput(f"{path}: the file is empty")
    for document in documents:
        if isinstance(document.data, dict):
            document.data.pop("$schema", None)  # it is for editors
    return documents


def yaml_text(data: object) -> str:
    """Write data as YAML that this module, and any other reader, reads back as the same."""
    text: str = yaml.dump(data, None, _Dumper, sort_keys=False, default_flow_style=None, width=110)
    return text


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def represent_text(self, text: str) -> Any:
        is_plain = text != "<<" and typed.untyped(Unquoted(text)) == text
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else "'")


_Dumper.add_representer(str, _Dumper.represent_text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} is repeated")
            seen.add(key)
    return mapping


def _json_documents(path: str, text: str) -> Iterator[Document]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, counted, end = 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", counted, start)
        counted = start
        try:
            data, end = decoder.raw_decode(text, start)
            source = text[start:end]
            if re.search(r"\\u[dD][89a-fA-F]|NaN|Infinity", source):
                with Document(data, "json", path, source, line).naming_the_place():
                    typed.untyped(data)
        except json.JSONDecodeError as error:
            raise InvalidInput(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise InvalidInput(f"{path}, line {line}: nested more than {MAX_DEPTH} deep") from None
        except ValueError as error:
            raise InvalidInput(f"{path}, in the document at line {line}: {error}") from None
        yield Document(data, "json", path, source, line)


def _yaml_documents(path: str, text: str) -> Iterator[Document]:
    builder = _YamlBuilder()
    line = start = 0
    try:
        events: Iterator[Any] = yaml.parse(text, _LOADER)
        for event in events:
            mark = event.start_mark
            line = mark.line + 1
            if isinstance(event, yaml.DocumentStartEvent):
                start, first_line = mark.index, line
            elif isinstance(event, yaml.DocumentEndEvent):
                if builder.root != Unquoted(""):
                    yield Document(builder.root, "yaml", path, text[start : mark.index], first_line)
            else:
                builder.take(event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        raise InvalidInput(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InvalidInput(f"{path}: not valid YAML: it holds a control character") from None
    except ValueError as error:
        raise InvalidInput(f"{path}, line {line}: {error}") from None


@dataclass
class _Collection:
    value: Any
    anchor: str | None
    size: int = _BYTES_FOR_A_VALUE
    key: str | None = None
    merges: bool = False  # the key is an unquoted <<
    merged: dict[str, Any] = field(default_factory=dict)


class _YamlBuilder:
    def __init__(self) -> None:
        self.root: Any = None
        self._open: list[_Collection] = []
        self._anchors: dict[str | None, tuple[Any, int]] = {}
        self._aliased = 0

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            quoted = event.style or event.tag == "tag:yaml.org,2002:str"
            size = _BYTES_FOR_A_VALUE + len(event.value.encode())
            self._add(event.value if quoted else Unquoted(event.value), size, event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) >= MAX_DEPTH:
                raise ValueError(f"nested more than {MAX_DEPTH} deep")
            self._open.append(
                _Collection({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor)
            )
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            self._add(done.merged | done.value if done.merged else done.value, done.size, done.anchor)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"no anchor named {event.anchor!r} stands before this alias")
            value, size = self._anchors[event.anchor]
            self._aliased += size
            if self._aliased > MAX_ALIASED_BYTES:
                raise ValueError(f"aliases expand to more than the limit of {MAX_ALIASED_BYTES >> 20} MiB")
            self._add(value, size, None)

    def _add(self, value: Any, size: int, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = (value, size)
        if not self._open:
            self.root = value
            return
        parent = self._open[-1]
        parent.size += size
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.key is None:
            if isinstance(value, dict | list):
                raise ValueError("a key must be text; put a value that starts with { or [ in quotes")
            parent.key = value.text if isinstance(value, Unquoted) else value
            parent.merges = value == Unquoted("<<")
            if parent.key in parent.value and not parent.merges:
                raise ValueError(f"the key {parent.key!r} is repeated")
        else:
            if not parent.merges:
                parent.value[parent.key] = value
            else:
                for mapping in value if isinstance(value, list) else [value]:
                    if not isinstance(mapping, dict):
                        raise ValueError("<< takes a mapping, or a list of mappings")
                    parent.merged = mapping | parent.merged
            parent.key = None
