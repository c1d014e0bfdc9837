"""Holds a backward kernel's statements to central differences of the forward ones, which share no rule with them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernloom.hardware.dtypes import F64
from kernloom.language.kinds import Form
from kernloom.language.program import Program
from kernloom.language.tree import Expr, Statement, rewrite
from kernloom.spec.model import Role
from kernloom.spec.training import gradient_name
from kernloom.tools.numbers import Array
from kernloom.tools.reference import Reference

_STEP, _TOLERANCE, _MOST_SLACK = 1e-6, 1e-4, 0.05


class NotSmooth(Exception):
    """At these inputs a slope is not finite, or the results jump, so differences say nothing."""


def _unrounded(program: Program) -> Program:
    """The reference computes in f64, so only conversions between floats stand in the way of differences."""

    def rule(expr: Expr) -> Expr:
        is_rounding = expr.op is Form.CAST and expr.dtype.is_float and expr.body.dtype.is_float
        return expr.body if is_rounding else expr

    def widened(statement: Statement) -> Statement:
        target = replace(statement.target, dtype=F64) if statement.target.dtype.is_float else statement.target
        return replace(statement.changed(lambda expr: rewrite(expr, rule)), target=target)

    return replace(program, statements=tuple(map(widened, program.statements)))


def _results(program: Program, sizes: Mapping[str, int], arguments: Mapping[str, Any]) -> dict[str, Array]:
    return {name: value.exact for name, value in Reference(program, sizes, arguments).run().items()}


def wrong_gradient(
    backward: Program, sizes: Mapping[str, int], drawn: Mapping[str, Any], rng: np.random.Generator
) -> str | None:
    """Tries one random direction for each input."""
    assert backward.origin and backward.forward
    forward, derived = _unrounded(backward.origin), _unrounded(backward)
    floats = [name for name, tensor in backward.tensors.items() if tensor.dtype.is_float and tensor.role is Role.INPUT]
    # Narrow floats are often equal, and a maximum has no slope there.
    arguments = {**drawn, **{name: drawn[name] + rng.uniform(0, 0.05, np.shape(drawn[name])) for name in floats}}
    values = Reference(forward, sizes, arguments).run()
    outputs = {name: value.exact for name, value in values.items()}
    weights = {name: arguments[gradient_name(name)] for name in outputs if name in floats}
    for name in weights:  # the maximum of nothing has no slope, and a huge mask swallows the step
        is_sure = np.isfinite(outputs[name]) & (values[name].slack <= _MOST_SLACK * (1 + np.abs(outputs[name])))
        arguments[gradient_name(name)] = weights[name] = np.where(is_sure, weights[name], 0)
    saved = _results(_unrounded(backward.forward), sizes, arguments) if backward.saved else {}
    gradients = _results(derived, sizes, arguments | saved | outputs)

    def difference(name: str, step: Array) -> tuple[float, float]:
        """And the size of the sums that it is the difference of."""
        ahead, behind = (_results(forward, sizes, arguments | {name: arguments[name] + each}) for each in (step, -step))
        change = sum(np.sum(w * (ahead[out] - behind[out]), where=w != 0) for out, w in weights.items())
        return float(change / 2), float(sum(np.sum(np.abs(w * ahead[out]), where=w != 0) for out, w in weights.items()))

    for name in (name for name in floats if gradient_name(name) in gradients):
        step = _STEP * rng.standard_normal(np.shape(arguments[name]))
        with np.errstate(all="ignore"):
            (wanted, size), (twice, _) = difference(name, step), difference(name, 2 * step)
            terms = gradients[gradient_name(name)] * step
        allowed = _TOLERANCE * (np.linalg.norm(terms) + abs(wanted)) + 1e-14 * size
        if not np.isfinite(terms).all() or not abs(twice / 2 - wanted) <= allowed / 4:
            raise NotSmooth
        if not abs(terms.sum() - wanted) <= allowed:
            slopes = f"{terms.sum() / _STEP:.6g}, but differences give {wanted / _STEP:.6g}"
            return f"along a random direction, {gradient_name(name)} gives a slope of {slopes}"
    return None
