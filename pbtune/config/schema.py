"""The study file's JSON Schema and its page of the manual, both made from the fields that declare it."""

import json
from collections.abc import Callable
from typing import Any

from pbtune.certification.claims import Claim
from pbtune.config.chosen_on import ChosenOn
from pbtune.config.dimensions import MAX_POINTS
from pbtune.config.keys import Key, keys_of
from pbtune.config.sections import GROUP_KEYS, Heading
from pbtune.config.space import ONE_OF
from pbtune.config.spec import SECTIONS

_SEARCHABLE = ("prior", "posterior")
_DEPENDS_ON_DATA = {
    "prior": ("model", "split", "variance", "lr", "epochs", "batch_size"),
    "posterior": ("lr", "batch_size"),
}


def json_schema() -> dict[str, Any]:
    properties = _properties(Heading, _value)
    for section, fields in SECTIONS.items():
        entries = _properties(fields, _searchable if section in _SEARCHABLE else _value)
        if section in _SEARCHABLE:
            branches = {"type": "array", "minItems": 1, "items": {"$ref": f"#/properties/{section}"}}
            entries[ONE_OF] = {"description": "Branches, each with settings of its own."} | branches
        properties[section] = _object(entries) | {"type": ["object", "null"]}
    properties["data"] |= {"type": "object", "required": ["source"]}
    part = _object({name: {"type": "string"} for name in GROUP_KEYS}) | {"required": ["column"]}
    properties["data"]["properties"]["group"]["anyOf"].append(part)
    properties["loss"] = {"anyOf": [properties["loss"], properties["loss"]["properties"]["name"]]}
    claim = _properties(Claim, _value)
    forms = [_object(claim) | {"required": ["metric"]}, claim["metric"]]
    properties["claims"] = {"type": ["array", "null"], "items": {"anyOf": forms}}
    origin = _properties(ChosenOn, _value)
    properties["chosen_on"] = {"type": ["array", "null"], "items": _object(origin) | {"required": ["sha256"]}}
    for written in ("versions", "standing"):
        properties[written] = {"type": ["object", "null"], "description": "Written by pbtune. Leave it out."}
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A pbtune study file"}
    return heading | _object(properties) | {"required": ["data"]}


def reference_tables() -> str:
    parts = []
    for section, fields in {"": Heading, "claims": Claim, **SECTIONS, "chosen_on": ChosenOn}.items():
        rows = ["| Key | Takes | Default | Meaning |", "| --- | --- | --- | --- |"]
        for name, key in keys_of(fields).items():
            default = "" if key.default in (None, "", (), {}) else f"`{json.dumps(key.default).strip(chr(34))}`"
            default = "by the data" if name in _DEPENDS_ON_DATA.get(section, ()) else default
            rows.append(f"| `{name}` | {key.expectation} | {default} | {key.field.metadata['doc']} |")
        parts.append(f"### {f'`{section}`' if section else 'Top level'}\n\n" + "\n".join(rows))
    return "\n\n".join(parts) + "\n"


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _properties(section: type, form: Callable[[Key], dict[str, Any]]) -> dict[str, Any]:
    return {name: {"description": key.field.metadata["doc"]} | form(key) for name, key in keys_of(section).items()}


def _value(key: Key) -> dict[str, Any]:
    if key.choices:
        listed = {"enum": [*key.choices, *([None] if type(None) in key.types else [])]}
        return {"anyOf": [listed, {"type": "string", "pattern": ".:."}]} if key.takes_code else listed
    schema = key.adapter.json_schema()
    return {"anyOf": [schema, {"type": "string"}]} if tuple in key.types else schema


def _searchable(key: Key) -> dict[str, Any]:
    value = _value(key)
    values = {"type": "array", "items": value, "minItems": 1}
    forms = [
        value,
        values,
        *(_object({name: form}) | {"required": [name]} for name, form in (("values", values), ("value", value))),
    ]
    if {int, float} & set(key.types):
        points = {"type": "integer", "minimum": 2, "maximum": MAX_POINTS}
        span = {
            "min": value,
            "max": value,
            "log": {"type": "boolean"},
            "points": points,
            "step": {"type": "number", "exclusiveMinimum": 0},
            "distribution": {"type": "string"},
        }
        forms.append(_object(span) | {"required": ["min", "max"]})
    return {"anyOf": forms}
