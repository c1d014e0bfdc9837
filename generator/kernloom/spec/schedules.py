"""Schedules and the hardware descriptions that they name."""

import re
from typing import Any, TypeVar

from kernloom.faults import refuse, suggest
from kernloom.hardware.dtypes import F32, I32, MMA_TYPES, U8, DType
from kernloom.hardware.mma import Mma
from kernloom.hardware.tensor_map import MAX_BOX, MAX_RANK, Box
from kernloom.spec.document import Node
from kernloom.spec.model import MmaShape, Schedule, TensorMap, Text

_SHAPE = re.compile(r"m([0-9]{1,4})n([0-9]{1,4})k([0-9]{1,4})")
Named = TypeVar("Named")


def _shape(node: Node) -> tuple[int, int, int]:
    if not (match := _SHAPE.fullmatch(node.value)):
        raise refuse(node.at, f"`{node.value}` is not an MMA shape", "write it like m64n256k16")
    return int(match[1]), int(match[2]), int(match[3])


def _mma_type(node: Node | None) -> DType | None:
    if node and node.value not in MMA_TYPES:
        raise refuse(node.at, f"unknown type `{node.value}`", suggest(node.value, MMA_TYPES))
    return MMA_TYPES[node.value] if node else None


def _instruction_of(shape: tuple[int, int, int] | None) -> str:
    return "mma" if shape and shape[0] <= 16 else "wgmma"


def read_mma_shape(node: Node, name: str | None = None) -> MmaShape:
    shape = _shape(node.value["shape"]) if node.get("shape") else None
    instruction = node.plain().get("instruction", _instruction_of(shape))
    a, b, accumulator = (_mma_type(node.get(key)) for key in ("a", "b", "accumulator"))
    if shape and a:
        mma = Mma(instruction, *shape, a, b or a, accumulator or (F32 if a.is_float else I32))
        if rule := mma.broken_rule():
            raise refuse(node.at, rule)
    return MmaShape(name, instruction, shape, a, b, accumulator, node.at)


def read_tensor_map(node: Node) -> TensorMap:
    given = node.plain()
    swizzle, promotion = (
        None if word is None else 0 if word == "none" else int(word[:-1])
        for word in (given.get("swizzle"), given.get("l2_promotion"))
    )
    box = tuple(map(int, given["box"])) if "box" in given else None
    if box and (len(box) > MAX_RANK or max(box) > MAX_BOX):  # the other rules wait for the tensor's type
        raise refuse(node.value["box"].at, str(Box(box, U8).broken_rule()))
    return TensorMap(box, swizzle, 128 if promotion is None else promotion, node.at)


def _look_up(node: Node, section: str, known: dict[str, Named]) -> Named:
    if node.value not in known:
        fix = suggest(node.value, known) or f"define it under `{section}`"
        raise refuse(node.at, f"`{node.value}` is not among the `{section}`", fix)
    return known[node.value]


def _mma(node: Node, known: dict[str, MmaShape]) -> MmaShape:
    if isinstance(node.value, dict):
        return read_mma_shape(node)
    if node.value not in known and _SHAPE.fullmatch(node.value):
        return MmaShape(None, _instruction_of(_shape(node)), _shape(node), None, None, None, node.at)
    return _look_up(node, "mma_shapes", known)


def _expression(node: Node) -> Text:
    return Text(str(node.value), node.at)


def read_schedule(
    node: Node, mma_shapes: dict[str, MmaShape], tensor_maps: dict[str, TensorMap], tuned_for: str | None = None
) -> Schedule:
    settings: dict[str, Any] = {}
    places = dict(node.keys)
    for key, value in node.value.items():
        if key in ("when", "threads", "shared_bytes", "body"):
            settings[key] = _expression(value)
        elif key in ("grid", "cluster"):
            settings[key] = tuple(map(_expression, node.items(key)))
        elif key == "tile":
            settings[key] = tuple(map(int, value.plain()))
        elif key == "mma":
            settings[key] = _mma(value, mma_shapes)
        elif key == "tensor_maps":
            settings[key] = {
                tensor.value: read_tensor_map(entry)
                if isinstance(entry.value, dict)
                else _look_up(entry, key, tensor_maps)
                for tensor, entry in node.entries(key)
            }
        else:  # JSON Schema counts 4.0 as an integer
            settings[key] = int(value.value) if isinstance(value.value, float) else value.value
    if "body" in settings:
        settings.setdefault("kind", "cuda")
    return Schedule(**settings, tuned_for=tuned_for, at=node.at, places=places)
