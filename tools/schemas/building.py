"""Turn a type into a JSON Schema that also accepts what `formats/typed.py` reads as that type."""

import re

import msgspec

from scheduler_daemon.formats.nova_objects import DATA, NAME, VERSION

_AS_TEXT = ["string", "number", "boolean"]


class Builder:
    """In a file, which people write, an unknown key is an error and a number may stand for text."""

    def __init__(self, *, is_file=False):
        self.is_file, self.definitions = is_file, {}

    def of(self, kind):
        (schema,), definitions = msgspec.json.schema_components(
            [kind], schema_hook=lambda _: {"type": "object"}, ref_template="#/$defs/{name}"
        )
        for name, definition in definitions.items():
            if name not in self.definitions:
                self.definitions[name] = self._adjusted(definition)
        return self._adjusted(schema)

    def fields(self, kind):
        """Return the definition of a type itself, so that it can be changed."""
        return self.definitions[self.of(kind)["$ref"].rpartition("/")[2]]

    def document(self, title, schema):
        text, used = msgspec.json.encode(schema).decode(), {}
        while new := set(re.findall(r'"#/\$defs/(\w+)"', text)) - used.keys():
            used |= {name: self.definitions[name] for name in new}
            text = msgspec.json.encode(used).decode()
        head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title}
        return {**head, **schema, **head, **({"$defs": dict(sorted(used.items()))} if used else {})}

    def _adjusted(self, schema):
        schema = {key: value for key, value in schema.items() if key not in ("title", "discriminator")}
        if "pattern" in schema:  # as JavaScript writes it
            schema["pattern"] = schema["pattern"].replace(r"\A", "^").replace(r"\Z", "$")
        if "description" in schema:
            schema["description"] = " ".join(schema["description"].split())
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                schema[key] = self._adjusted(schema[key])
        if "propertyNames" in schema:
            schema["propertyNames"] = {
                key: value for key, value in self._adjusted(schema["propertyNames"]).items() if key != "type"
            }
        if "anyOf" in schema:
            schema["anyOf"] = list(map(self._adjusted, schema["anyOf"]))
        if "properties" in schema:
            schema["properties"] = {name: self._adjusted(each) for name, each in schema["properties"].items()}
            schema |= {"additionalProperties": False} if self.is_file else {}
        elif isinstance(value := schema.get("additionalProperties"), dict) and value == {"type": "string"}:
            value["type"] = _AS_TEXT
        if self.is_file and schema.get("default") in ([], {}):
            schema["type"] = [schema["type"], "null"]  # as YAML reads a key with nothing under it
        if self.is_file and schema.get("type") == "string" and "pattern" not in schema:
            schema["type"] = _AS_TEXT
        return schema


def record(required=None, optional=None, **more):
    return {
        "type": "object",
        "properties": (required or {}) | (optional or {}),
        "required": [*(required or {})],
        **more,
    }


def list_of(items):
    return {"type": "array", "items": items}


def any_of(*schemas):
    return {"anyOf": list(schemas)}


def nova_object(name, data=None):
    return record({NAME: {"const": name}, VERSION: {"type": "string"}, DATA: data or {"type": "object"}})
