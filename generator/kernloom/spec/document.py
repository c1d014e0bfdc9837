"""Reads YAML 1.2 into nodes that know their place. Nothing in a file is ever constructed or run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from kernloom.faults import Faults, Place, refuse
from kernloom.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_NODES
from kernloom.spec.model import Text

_WORDS: dict[str, bool | None] = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,40}")
_BASED_INTEGER = re.compile(r"0o[0-7]{1,40}|0x[0-9a-fA-F]{1,40}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_INFINITY = re.compile(r"[-+]?\.(inf|Inf|INF)")


@dataclass(frozen=True)
class Node:
    value: Any  # a scalar, a list of nodes, or a dict from text to nodes
    at: Place
    spelling: str = ""  # of a scalar
    keys: dict[str, Place] = field(default_factory=dict)
    size: int = 1  # with aliases expanded
    depth: int = 0

    @property
    def text(self) -> Text:
        return Text(self.spelling, self.at)

    def get(self, key: str) -> "Node | None":
        found: Node | None = self.value.get(key)
        return found

    def entries(self, key: str) -> list[tuple[Text, "Node"]]:
        """The entries of the mapping under `key`, if there is one."""
        node = self.get(key)
        return [(Text(name, node.keys[name]), value) for name, value in node.value.items()] if node else []

    def items(self, key: str) -> list["Node"]:
        """The items of the list under `key`; a lone value is a list of one."""
        node = self.get(key)
        return [] if node is None else node.value if isinstance(node.value, list) else [node]

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


def read_document(path: Path, shown_as: str) -> Node:
    start = Place(shown_as)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise refuse(start, "the file is over the limit of 1 MiB", "split it into several specs")
        source = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise refuse(start, f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        readable = error.object.decode(errors="replace")
        at = Place(shown_as, readable, readable.index("\ufffd"))
        raise refuse(at, "the file is not UTF-8 text", "save it with the UTF-8 encoding") from None
    return _Reader(shown_as, source).document()


def _scalar(spelling: str) -> bool | int | float | str | None:
    if spelling in _WORDS:
        return _WORDS[spelling]
    if _INTEGER.fullmatch(spelling):
        return int(spelling)
    if _BASED_INTEGER.fullmatch(spelling):
        return int(spelling, 0)
    if _INFINITY.fullmatch(spelling):
        return float(spelling.replace(".", ""))
    return float(spelling) if _FLOAT.fullmatch(spelling) else spelling


class _Reader:
    def __init__(self, path: str, source: str) -> None:
        self.path, self.source = path, source
        self.events: Iterator[Any] = yaml.parse(source, Loader=yaml.SafeLoader)
        self.anchors: dict[str, Node] = {}
        self.faults = Faults()
        self.count = 0

    def place(self, offset: int) -> Place:
        return Place(self.path, self.source, offset)

    def document(self) -> Node:
        try:
            next(self.events)
            if isinstance(next(self.events), yaml.StreamEndEvent):
                raise refuse(self.place(0), "the file is empty", "a spec starts with `version: 1`")
            root = self.node(next(self.events), 0, in_flow=False)
            next(self.events)
            following = next(self.events)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            at = self.place(mark.index if mark else 0)
            raise refuse(at, *self.syntax_advice(at, error)) from None
        except yaml.reader.ReaderError as error:
            message = f"YAML does not allow the control character U+{error.character:04X}"
            raise refuse(self.place(error.position), message, "save the file as UTF-8 text") from None
        except (ValueError, OverflowError):
            raise refuse(self.place(0), "a quoted text holds an escape that is no character") from None
        if not isinstance(following, yaml.StreamEndEvent):
            raise refuse(self.place(following.start_mark.index), "a spec is one YAML document; a second starts here")
        self.faults.raise_any()
        return root

    def syntax_advice(self, at: Place, error: yaml.MarkedYAMLError) -> tuple[str, str | None]:
        character = self.source[at.offset : at.offset + 1]
        if character == "\t":
            return "YAML does not allow a tab here", "indent with spaces"
        if character == "[" and "flow" in (error.context or ""):
            return "inside { } or [ ], a value with brackets must be quoted", 'quote it, as in {x: "bf16[M, K]"}'
        return "invalid YAML: " + ", ".join(filter(None, (error.context, error.problem))), None

    def node(self, event: Any, depth: int, in_flow: bool) -> Node:
        at = self.place(event.start_mark.index)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise refuse(at, f"no anchor `&{event.anchor}` is complete before this alias")
            node = self.anchors[str(event.anchor)]
            self.spend(at, node.size, depth + node.depth)
            return node
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise refuse(at, f"a spec has no use for the YAML tag `{event.tag}`", "remove it, or quote the text")
        before = self.count
        self.spend(at, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            node = self.scalar(event, in_flow)
        else:
            children = []
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                children.append(self.node(child, depth + 1, bool(event.flow_style)))
            node = self.mapping(children, at) if isinstance(event, yaml.MappingStartEvent) else Node(children, at)
            node = replace(node, size=self.count - before, depth=1 + max((c.depth for c in children), default=0))
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def spend(self, at: Place, nodes: int, depth: int) -> None:
        self.count += nodes
        if depth > MAX_DEPTH:
            raise refuse(at, f"nesting is over the limit of {MAX_DEPTH} deep")
        if self.count > MAX_NODES:
            raise refuse(at, f"with its aliases expanded, the file is over the limit of {MAX_NODES:,} nodes")

    def scalar(self, event: Any, in_flow: bool) -> Node:
        start, end = event.start_mark.index, event.end_mark.index
        if event.style in ("|", ">"):
            start = self.source.find("\n", start, end) + 1 or start
            start = end - len(self.source[start:end].lstrip()) if event.value.strip() else event.start_mark.index
        at = self.place(start)
        if re.search("[\0\ud800-\udfff]", event.value):
            raise refuse(at, "this text holds an escape that is no character")
        if in_flow and not event.style and event.value.count("(") > event.value.count(")"):
            message = f"a comma inside [ ] or {{ }} ends the value, which leaves `{event.value}`"
            raise refuse(at, message, "quote the whole expression, or put it on a line of its own")
        return Node(event.value if event.style or event.tag else _scalar(event.value), at, event.value)

    def mapping(self, children: list[Node], at: Place) -> Node:
        own, merged = Node({}, at), Node({}, at)
        for key, value in zip(children[::2], children[1::2], strict=True):
            if isinstance(key.value, (dict, list)):
                raise refuse(key.at, "a key must be a name, not a list or a mapping")
            if key.spelling == "<<":
                for parent in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(parent.value, dict):
                        raise refuse(key.at, "`<<` merges a mapping, or a list of mappings")
                    for name in parent.value:
                        merged.value.setdefault(name, parent.value[name])
                        merged.keys.setdefault(name, parent.keys[name])
                continue
            with self.faults.gathered():
                if key.spelling in own.keys:
                    first = (own.keys[key.spelling], "it first appears here")
                    raise refuse(key.at, f"the key `{key.spelling}` is repeated", "remove or rename one", first)
                own.value[key.spelling], own.keys[key.spelling] = value, key.at
        return Node(merged.value | own.value, at, keys=merged.keys | own.keys)
