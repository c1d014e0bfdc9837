"""Draws arguments that suit the way a kernel uses them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernloom.hardware.dtypes import BOOL, DType
from kernloom.language.algebra import evaluate, is_size
from kernloom.language.program import Program
from kernloom.language.signature import Signature
from kernloom.language.tree import Expr, Tensor, walk
from kernloom.tools.numbers import Array, converted


@dataclass(frozen=True)
class Use:
    """How an integer argument is used, and the extent that it is measured against."""

    kind: str  # ends, scatter, gather or bound
    extent: Expr


def _sources(root: Expr, definitions: Mapping[Tensor, Expr]) -> list[str]:
    """The integer arguments that the expression's own arithmetic reads."""
    names = []
    for expr in walk(root, skip=lambda e: isinstance(e.value, Tensor)):
        if expr.op == "read" and expr.tensor in definitions:
            names += (
                _sources(definitions[expr.tensor], {t: e for t, e in definitions.items() if t != expr.tensor})
                if len(definitions) < 16
                else []
            )
        elif expr.op in ("read", "scalar") and expr.dtype.is_integer:
            names.append(expr.tensor.name if expr.op == "read" else expr.name)
    return names


def integer_uses(program: Program) -> dict[str, Use]:
    definitions = {
        s.target: s.value for s in program.statements if s.target.role == "intermediate" and s.target.dtype.is_integer
    }
    found: list[tuple[str, Use]] = []
    for statement in program.statements:
        for subscript, extent in zip(statement.subscripts, statement.target.shape, strict=True):
            found += [
                (name, Use("gather" if statement.adds else "scatter", extent))
                for name in _sources(subscript, definitions)
            ]
        for expr in walk(*statement.expressions):
            indices = (
                [e for e in walk(*expr.args, skip=lambda e: isinstance(e.value, Tensor)) if e.op == "index"]
                if expr.dtype is BOOL or expr.op == "segment"
                else []
            )
            if expr.op == "segment" and indices:
                found.append((expr.tensor.name, Use("ends", indices[0].extent)))
            elif expr.op == "read":
                for subscript, extent in zip(expr.args, expr.tensor.shape, strict=True):
                    found += [(name, Use("gather", extent)) for name in _sources(subscript, definitions)]
            elif expr.op in ("less", "at_most", "equal") and indices:
                found += [(name, Use("bound", indices[-1].extent)) for name in _sources(expr, definitions)]
    found.sort(key=lambda entry: ("bound", "gather", "scatter", "ends").index(entry[1].kind))
    return {name: use for name, use in found if is_size(use.extent)}


def shape_of(tensor: Tensor, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(evaluate(extent, sizes) for extent in tensor.shape)


def draw(
    dtype: DType,
    shape: tuple[int, ...],
    use: Use | None,
    sizes: Mapping[str, int],
    rng: np.random.Generator,
    style: str,
) -> Array:
    """`style` is normal; positive, for logarithms and roots; or typical, with subscripts inside and bounds full."""
    count = int(np.prod(shape))
    if dtype.is_float:
        return converted(
            np.asarray(
                rng.uniform(0.25, 1.5, shape) if style == "positive" else rng.standard_normal(shape, np.float32)
            ),
            dtype,
        )
    if use is None or dtype is BOOL:
        reach = 1 << 62 if dtype.bits > 64 else 128 if dtype.bits > 8 else 256
        low = 1 if style == "positive" and dtype is not BOOL else max(dtype.lowest, -reach)
        values = np.asarray(rng.integers(low, min(dtype.highest, reach), shape, endpoint=True))
        return converted(values.astype(object) * (1 << 64 | 1) if dtype.bits > 64 else values, dtype)
    extent, stray = max(0, evaluate(use.extent, sizes)), int(style != "typical")
    if use.kind == "ends":
        values = (
            np.sort(rng.integers(0, extent, count, endpoint=True))
            if stray
            else np.arange(1, count + 1) * extent // max(count, 1)
        )
    elif use.kind == "bound":
        values = rng.integers(0, extent, count, endpoint=True) if stray else np.full(count, extent)
    elif use.kind == "scatter" or count <= extent:
        values = rng.choice(max(extent + 2 * stray, count), count, replace=False) - stray
    else:
        values = rng.integers(-stray, max(extent, 1) + stray, count)
    return converted(np.clip(values, max(dtype.lowest, -1), min(dtype.highest, 1 << 62)).reshape(shape), dtype)


def draw_scalars(
    signature: Signature,
    program: Program,
    sizes: Mapping[str, int],
    rng: np.random.Generator,
    style: str,
    given: Mapping[str, Any],
) -> dict[str, Any]:
    uses, scalars = integer_uses(program), {}
    for scalar in signature.scalars:
        name, dtype = scalar.name, program.choices[scalar.dtype] if isinstance(scalar.dtype, str) else scalar.dtype
        assert isinstance(dtype, DType)
        drawn = draw(dtype, (), uses.get(name), sizes, rng, style if name in uses else "positive").item()
        keeps_default = scalar.default is not None and (dtype.is_float or style != "normal")
        scalars[name] = {**{name: scalar.default if keeps_default else drawn}, **given, **sizes, **program.choices}[
            name
        ]
    return scalars
