"""Runs `compute` as it was written, with NumPy. A large statement is evaluated in pieces, on all cores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernloom.hardware.dtypes import E8M0, F32, I32, DType
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.program import Program
from kernloom.language.tree import Expr, Statement, accesses, find, substitute
from kernloom.spec.model import Role
from kernloom.tools.evaluation import Deferred, Evaluation, longest_of, positions
from kernloom.tools.inputs import shape_of
from kernloom.tools.numbers import Array, converted, epsilon, exact_type
from kernloom.tools.pieces import Box, Limits, Pieces, on_all_cores
from kernloom.tools.slack import SMALLEST_NORMAL, Value, convert, distance, finite_size, near_overflow
from kernloom.tools.spaces import elements_in, extent_of, spaces_of, swept_indices, whole_indices
from kernloom.tools.summation import Allowances


class Reference:
    """With `attention` and `fast_accumulation`, the slack also covers what those approximate."""

    def __init__(
        self,
        program: Program,
        sizes: Mapping[str, int],
        arguments: Mapping[str, Any],
        attention: bool = False,
        fast_accumulation: bool = False,
        limits: Limits | None = None,
        convolution: bool = False,
    ) -> None:
        self.program, self.sizes, self.limits = program, sizes, limits or Limits()
        self.arguments = [*program.tensors.values(), *program.saved]
        self.sampled: dict[str, float] = {}  # for each tensor that was too much work, the share that was evaluated
        self.tensors: dict[str, Value | Deferred] = {name: Value(np.asarray(v)) for name, v in arguments.items()}
        self.tensors |= {each.name: Value(np.zeros(shape_of(each, sizes))) for each in program.accumulators}
        types = [tensor.dtype for tensor in self.arguments if tensor.role is not Role.INPUT]
        types += [cast.cast_to for s in program.statements for cast in find(Form.CAST, *s.expressions)]
        fast_math = attention or any(dtype.is_float and dtype.bits <= 16 for dtype in types)
        self.allowances = Allowances(fast_math, attention, fast_accumulation, convolution)

    def run(self) -> dict[str, Value]:
        """The outputs and the updated tensors."""
        written = [tensor.name for tensor in self.arguments if tensor.role is not Role.INPUT]
        with np.errstate(all="ignore"):
            for statement in self.program.statements:
                self.tensors[statement.target.name] = self._assign(statement)
        return {name: value for name in written if isinstance(value := self.tensors.get(name), Value)}

    def over(self, indices: Sequence[Expr], *roots: Expr, box: Box | None = None) -> list[Value]:
        """The expressions' values, with one axis for each of the indices."""
        return Evaluation(self.tensors, self.sizes, self.allowances, box or {}).over(indices, *roots)

    def _assign(self, statement: Statement) -> Value | Deferred:
        if statement.spreads:
            statement = self._with_every_term(statement)
        target = statement.target
        is_large = elements_in(statement.indices, self.sizes) > self.limits.largest // 4
        if target.role is Role.INTERMEDIATE and (is_large or self._pieces(statement).are_too_many):
            return Deferred(statement, dict(self.tensors))
        if not statement.scatters and not statement.adds:
            (value,) = self._in_pieces(statement, [statement.value], rounds=target.role is not Role.INTERMEDIATE)
            parts = (value.exact, np.broadcast_to(value.slack, value.exact.shape))
            return Value(*(np.expand_dims(part, statement.unit_axes) for part in parts))
        value, *subscripts = self._in_pieces(statement, statement.expressions, rounds=not statement.adds)
        old = self.tensors[target.name]
        assert isinstance(old, Value)
        return _scattered(old, value, subscripts, statement)

    def _with_every_term(self, statement: Statement) -> Statement:
        """The counter of its loop becomes an index, and what lies past a range's end is written outside."""
        loop, (counter,) = statement.value, statement.value.bound
        (count,) = self.over(statement.indices, loop.count)
        index = make.index(counter.name, make.const(longest_of(count, elements_in(statement.indices, self.sizes))))
        first = make.select(make.apply(Op.LESS, counter, loop.count), statement.subscripts[0], make.const(-1))
        spread = replace(statement, value=loop.body, subscripts=(first, *statement.subscripts[1:]))
        return replace(
            spread.changed(lambda expr: substitute(expr, {counter.name: index})), indices=(*statement.indices, index)
        )

    def _in_pieces(self, statement: Statement, roots: Sequence[Expr], rounds: bool) -> list[Value]:
        """With `rounds`, the first is converted to the target's type."""

        def evaluated(box: Box) -> list[Value]:
            first, *rest = self.over(statement.indices, *roots, box=box)
            return [convert(Value(first.exact, 2 * first.slack), statement.target.dtype) if rounds else first, *rest]

        pieces = self._pieces(statement)
        if len(boxes := pieces.boxes()) == 1:
            return evaluated(boxes[0])
        if pieces.are_too_many:
            self.sampled[statement.target.name] = len(boxes) / math.prod(pieces.counts)
        shape = [extent_of(index, self.sizes) for index in statement.indices]
        types = [statement.target.dtype if rounds else roots[0].dtype, *(root.dtype for root in roots[1:])]
        wholes = [Value(np.zeros(shape, exact_type(dtype)), np.full(shape, np.inf)) for dtype in types]

        def fill(box: Box) -> None:
            place = tuple(slice(box[i].start, box[i].stop) if i in box else slice(None) for i in statement.indices)
            for whole, value in zip(wholes, evaluated(box), strict=True):
                whole.exact[place], whole.slack[place] = value.exact, value.slack

        on_all_cores(fill, boxes)
        return wholes

    def _with_deferred(self, statement: Statement) -> list[Statement]:
        """And the deferred statements that it reads, whose indices usually have the same names."""
        found = [Deferred(statement, self.tensors)]
        for reader in found:
            for access in accesses(*reader.statement.expressions):
                if isinstance(read := reader.tensors[access.tensor.name], Deferred) and read not in found:
                    found.append(read)
        return [each.statement for each in found]

    def _pieces(self, statement: Statement) -> Pieces:
        statements, limits = self._with_deferred(statement), self.limits
        spaces = set().union(*map(spaces_of, statements))
        whole = whole_indices(statement).union(*map(swept_indices, statements))
        if find(Form.RECURRENCE, *(each.value for each in statements)):  # each box takes all steps, one at a time
            limits = replace(limits, wanted=limits.largest, statement=min(limits.statement, 4 * limits.largest))
        extents = {index: extent_of(index, self.sizes) for space in spaces for index in space}
        return Pieces(spaces, extents, [index for index in statement.indices if index not in whole], limits)


def _scattered(old: Value, value: Value, subscripts: list[Value], statement: Statement) -> Value:
    """The tensor after the statement. Only the elements that are touched are worked on."""
    dtype, shape, space = statement.target.dtype, old.exact.shape, value.exact.shape
    flat, inside = positions(shape, [subscript.exact for subscript in subscripts], space)
    touched, places = _distinct(flat[inside], old.exact.size)
    exact = np.array(old.exact, exact_type(dtype)).ravel()
    slack = np.zeros(exact.size) if old.is_certain else np.broadcast_to(old.slack, shape).flatten()
    before = Value(exact[touched], slack[touched])
    new = Value(value.exact[inside], np.broadcast_to(value.slack, space)[inside])
    if not statement.adds:
        after = _overwritten(before, new, places)
    elif dtype.is_float or statement.value.dtype.is_float:
        after = _added_as_floats(before, new, places, dtype)
    else:
        total = before.exact.astype(exact_type(I32 if dtype.kind == "bool" else dtype))
        np.add.at(total, places, new.exact.astype(total.dtype))
        doubt = before.slack + np.bincount(places, new.slack, touched.size)
        after = Value(converted(total, dtype), np.where(doubt > 0, np.inf, 0))  # it may wrap
    exact[touched], slack[touched] = after.exact, after.slack
    for doubtful in (subscript for subscript in subscripts if not subscript.is_certain):
        for end in (doubtful.exact, *doubtful.ends):
            flat, inside = positions(shape, [end if s is doubtful else s.exact for s in subscripts], space)
            slack[... if np.any(doubtful.is_lost) else flat[inside & (doubtful.slack > 0)]] = np.inf
    return Value(exact.reshape(shape), slack.reshape(shape))


def _distinct(flat: Array, size: int) -> tuple[Array, Array]:
    """The positions that occur, and for each entry which of them it is. np.unique would sort, which is slow."""
    numbers = np.zeros(size, np.int64)
    numbers[flat] = 1
    touched = np.flatnonzero(numbers)
    numbers[touched] = np.arange(touched.size)
    return touched, numbers[flat]


def _overwritten(before: Value, new: Value, places: Array) -> Value:
    exact, slack = before.exact.copy(), np.zeros(before.exact.size)
    exact[places] = new.exact
    np.maximum.at(slack, places, new.slack + distance(new.exact, exact[places]))  # any one write may win
    return Value(exact, slack)


def _added_as_floats(before: Value, new: Value, places: Array, dtype: DType) -> Value:
    def summed(terms: Array | None) -> Array:
        return np.bincount(places, terms, before.exact.size)

    old, terms, counts = before.exact.astype(float), new.exact.astype(float), summed(None)
    magnitude = finite_size(old) + summed(finite_size(terms))
    wide = dtype if dtype.is_float and dtype.bits > 32 else F32
    slack = before.slack + summed(new.slack) + 4 * epsilon(wide) * magnitude + SMALLEST_NORMAL * counts
    each_sum = epsilon(dtype) * magnitude + _smallest_step(dtype) if dtype.is_float else 1 + epsilon(F32) * magnitude
    total, saturates = old + summed(terms), dtype.bits < 16 or not dtype.is_float
    # Some order of the terms may overflow or saturate on the way.
    may_leave = (converted(magnitude, dtype) == converted(np.array(np.inf), dtype)) | (magnitude > near_overflow(wide))
    may_leave |= (saturates & ~np.isfinite(total)) | ((dtype.kind == "unsigned") & (summed(terms < 0) > 0))
    may_leave |= dtype is E8M0  # each sum is rounded up, to as much as twice itself
    slack = np.where(counts > 1, np.where(may_leave, np.inf, slack + each_sum * counts), slack)
    return convert(Value(total, 2 * slack), dtype)


def _smallest_step(dtype: DType) -> float:
    """The gap between the smallest numbers of a narrow float."""
    return {"f16": 2.0**-24, "e4m3": 2.0**-9, "e5m2": 2.0**-16, "e2m1": 0.5}.get(dtype.name, 0.0)
