"""Holds a document to the JSON schema, and words the findings for an author."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator, ValidationError

from kernloom.faults import Fault, SpecError, suggest
from kernloom.spec.document import Node

SCHEMA = Path(__file__).parent.parent / "schema" / "kernloom.schema.json"

_TYPE_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
}
_BOUND_WORDS = {
    "minimum": "be at least {}",
    "maximum": "be at most {}",
    "minItems": "have at least {} items",
    "maxItems": "have at most {} items",
}


@cache
def _validator() -> Draft7Validator:
    return Draft7Validator(json.loads(SCHEMA.read_text(encoding="utf-8")))


def check_structure(root: Node) -> None:
    faults = [fault for error in _validator().iter_errors(root.plain()) for fault in _faults(root, error)]
    if faults:
        raise SpecError(*sorted(faults, key=lambda fault: fault.at.offset))


def _describe(node: Node) -> str:
    if isinstance(node.value, (dict, list)):
        return "a mapping" if isinstance(node.value, dict) else "a list"
    if node.value is None:
        return "empty"
    return f'the text "{node.value[:60]}"' if isinstance(node.value, str) else f"`{node.spelling}`"


def _faults(node: Node, error: ValidationError) -> Iterator[Fault]:
    subject = "a spec"
    for step in error.absolute_path:
        node = node.value[step]
        subject = f"`{step}`" if isinstance(step, str) else f"an item of {subject}"
    rule: Any = error.validator_value
    schema: Any = error.schema
    quoted = isinstance(node.value, str) and (node.value.isdigit() or node.value in ("true", "false"))
    unquote = "remove the quotes" if quoted else None
    if error.validator == "additionalProperties":
        known = schema["properties"]
        for key in node.value:
            if key not in known:
                fix = suggest(key, known) or f"the keys here are {', '.join(known)}"
                yield Fault(node.keys[key], f"unknown key `{key}`", fix)
    elif error.validator == "required":
        for key in rule:
            if key not in node.value:
                yield Fault(
                    node.at, f"{subject} needs the key `{key}`", "add `version: 1`" if key == "version" else None
                )
    elif error.validator == "type":
        expected = " or ".join(_TYPE_WORDS[name] for name in ([rule] if isinstance(rule, str) else rule))
        wrap = f"write [{node.spelling}]" if rule == "array" and node.spelling else None
        yield Fault(node.at, f"{subject} must be {expected}, but is {_describe(node)}", wrap or unquote)
    elif error.validator == "enum":
        choices = [str(choice) for choice in rule]
        advice = (unquote if node.spelling in choices else None) or suggest(node.spelling, choices)
        yield Fault(node.at, f"{subject} must be {' or '.join(choices)}, but is {_describe(node)}", advice)
    else:
        found = len(node.value) if isinstance(node.value, list) else node.value
        yield Fault(node.at, f"{subject} must {_BOUND_WORDS[str(error.validator)].format(rule)}, not {found}")
