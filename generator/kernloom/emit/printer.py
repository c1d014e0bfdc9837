"""Prints expressions as C++, for kernels and launchers alike."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import assert_never

import numpy as np

from kernloom.emit.names import local
from kernloom.hardware.dtypes import BOOL, F32, I32, I64, U32, DType
from kernloom.language.algebra import positive_divisor
from kernloom.language.builtins import BUILTINS
from kernloom.language.facts import Facts
from kernloom.language.kinds import Accuracy, Form, Op
from kernloom.language.make import ZERO
from kernloom.language.ranges import WRAPPING, holds
from kernloom.language.tree import Expr, Tensor, walk
from kernloom.plan.lanes import LANE
from kernloom.plan.option import Compact, Option

_LEAVES = (Form.CONST, Form.SIZE, Form.SCALAR, Form.INDEX, Form.VARIABLE)
_SYMBOLS = {Op.AND: "&&", Op.OR: "||", Op.NOT: "!"}
_OPERATORS = (
    *WRAPPING,
    Op.BIT_NOT,
    Op.BIT_AND,
    Op.BIT_OR,
    Op.BIT_XOR,
    Op.AND,
    Op.OR,
    Op.NOT,
    Op.LESS,
    Op.AT_MOST,
    Op.EQUAL,
    Op.UNEQUAL,
)
_LONGEST_INLINE = 90


@dataclass
class Block:
    before: list[str] = field(default_factory=list)  # statements that are the same for every lane
    lines: list[str] = field(default_factory=list)
    values: list[str] = field(default_factory=list)


def literal(value: bool | int | float, dtype: DType) -> str:
    if dtype is BOOL:
        return str(bool(value)).lower()
    if dtype.is_float:
        if math.isfinite(value):
            return f"{np.float32(value)!s}f" if dtype is F32 else repr(float(value))
        special = '__builtin_nanf("")' if math.isnan(value) else "infinity" if value > 0 else "-infinity"
        return special if dtype is F32 else f"f64({special})"
    if dtype in (I32, I64) and abs(value) <= I32.highest:
        return str(value)
    if dtype.bits > 64:
        return f"{dtype}(u128({int(value) % (1 << 128) >> 64}ull) << 64 | {int(value) % (1 << 64)}ull)"
    return f"{value}u" if dtype is U32 else f"{dtype}({int(value) % (1 << 64):#x}ull)"


class Printer:
    def __init__(self, facts: Facts, width: int = 1, guards_all: bool = False, members: int = 1) -> None:
        """With `guards_all`, indices may lie past their extents. `members` lanes share the terms of an outer loop."""
        self.facts, self.width, self.guards_all, self.members = facts, width, guards_all, members
        self.count = 0
        self.never_branches = False
        self.compact: Compact | None = None
        self.divisors: Mapping[Expr, str] = {}
        self.quotients: Mapping[Expr, str] = {}
        self.segments: Mapping[Expr, str] = {}

    def for_option(self, option: Option) -> "Printer":
        printer = copy.copy(self)
        printer.divisors, printer.quotients = option.divisors, option.quotients
        if option.compact:
            printer.compact, printer.facts = option.compact, option.compact.facts
        return printer

    def with_segment(self, segment: Expr | None, name: str) -> "Printer":
        """For a kernel that has searched already."""
        printer = copy.copy(self)
        printer.segments = {segment: name} if segment else {}
        return printer

    def near(self, tensor: Tensor, subscripts: Sequence[Expr]) -> str | None:
        """The method of tensor.cuh that finds an element in 32 bits, if that is proved safe."""
        fit = all(holds(I32, self.facts.ranges.of(subscript)) for subscript in subscripts)
        if not (self.compact and subscripts and fit) or tensor.dtype.is_packed:
            return None
        flags = (tensor.name in self.compact.windows, not self.is_inside(tensor, subscripts))
        return "near<{}, {}>".format(*(str(flag).lower() for flag in flags))

    def moving(self, subscripts: Sequence[Expr], texts: Sequence[str]) -> list[str]:
        """The subscripts for `near`, which finds what the lanes of a walk share if it is given their steps."""
        walked = self.compact.moving if self.compact else ()
        return [
            f"{local(at.name)}moving" if at in walked else _bare(text)
            for at, text in zip(subscripts, texts, strict=True)
        ]

    def without_branches(self) -> "Printer":
        """Works out both sides of an `if`, so that neighbouring elements share their loads and hide their waits."""
        printer = copy.copy(self)
        printer.never_branches = True
        return printer

    def inline(self, expr: Expr, bind: Mapping[str, str] | None = None) -> str:
        """One C++ expression, for what is small. It keeps its parentheses, so it may stand beside any operator."""
        texts: dict[Expr, str] = {}
        for each in walk(expr, skip=lambda e: e.op in _LEAVES):
            texts[each] = self._text(each, texts, bind or {})
        return texts[expr]

    def block(
        self, roots: Sequence[Expr], bind: Mapping[str, str] | None = None, known: Mapping[Expr, str] | None = None
    ) -> Block:
        """`bind` spells variables by name; `known` spells whole subtrees that the template has at hand."""
        texts = dict(known or {})
        nodes = [e for e in walk(*roots, skip=lambda e: e.op in _LEAVES or e in texts) if e not in texts]
        uses = Counter([*roots, *(arg for e in nodes if e.op not in _LEAVES for arg in e.args)])
        counters = [e.bound[0] for e in nodes if e.op is Form.LOOP]
        order = [e for e in nodes if not e.uses(*counters)]
        # What a loop's terms share is worked out before it.
        uses.update(arg for e in nodes if e.uses(*counters) for arg in e.args)
        lane_operands = {arg for e in order if e.uses(LANE) for arg in e.args}
        block = Block()
        for expr in order:
            texts[expr] = (self._loop if expr.op is Form.LOOP else self._text)(expr, texts, bind or {})
            for_all_lanes = self.width > 1 and not expr.uses(LANE)
            named = uses[expr] > 1 or len(texts[expr]) > _LONGEST_INLINE or (for_all_lanes and expr in lane_operands)
            if (named and expr.op not in _LEAVES) or expr.op is Form.LOOP:
                self.count += 1
                stem = f"{local(expr.tensor.name)}v" if expr.touches_tensor else "t"
                declared = "auto" if expr.op is Form.VECTOR else expr.dtype.name
                line = f"const {declared} {stem}{self.count} = {_bare(texts[expr])};"
                (block.before if for_all_lanes else block.lines).append(line)
                texts[expr] = f"{stem}{self.count}"
        block.values = [_bare(texts[root]) for root in roots]
        return block

    def _loop(self, loop: Expr, texts: Mapping[Expr, str], bind: Mapping[str, str]) -> str:
        members, self.members = self.members, 1
        term = self.block([loop.body], bind, texts)
        self.members = members
        callee = f"reduce_range<{loop.reducer.title()}<{loop.body.dtype}>, {members}>"
        head = f"{callee}({_bare(texts[loop.count])}, [&](i64 {local(loop.bound[0].name)}) KL_LAMBDA {{"
        return "\n".join([head, *term.before, *term.lines, f"return {term.values[0]};", "})"])

    def is_inside(self, tensor: Tensor, subscripts: Sequence[Expr]) -> bool:
        return not self.guards_all and all(map(self.facts.within, subscripts, tensor.shape))

    def _fits_32_bits(self, expr: Expr) -> bool:
        return expr.dtype is I64 and holds(I32, self.facts.ranges.of(expr))

    def _may_overflow(self, expr: Expr) -> bool:
        """In C++ that would be undefined, where the language wraps."""
        if expr.dtype.kind != "signed" or not self.facts.ranges.may_wrap(expr):
            return False
        return not all(map(self.facts.fits, (expr, *expr.args)))

    def _text(self, expr: Expr, texts: Mapping[Expr, str], bind: Mapping[str, str]) -> str:
        args = [] if expr.op in _LEAVES else [texts[arg] for arg in expr.args]
        listed = ", ".join(map(_bare, args))
        match expr.op:
            case Form.CONST:
                text = literal(expr.number, expr.dtype)
                return f"({text})" if text.startswith("-") else text
            case Form.VARIABLE:
                return bind.get(expr.name, expr.name)
            case Form.SIZE | Form.SCALAR | Form.INDEX:
                return "lane" if expr is LANE else local(expr.name)
            case Form.READ if near := self.near(expr.tensor, expr.args):
                return f"{local(expr.tensor.name)}.at_{near}({', '.join(self.moving(expr.args, args))})"
            case Form.READ | Form.VECTOR:
                guard = "" if self.is_inside(expr.tensor, expr.args) else "_or_zero"
                method = f"at{guard}" if expr.op is Form.READ else f"vector{guard}<{self.width}>"
                return f"{local(expr.tensor.name)}.{method}({listed})"
            case Form.LANE:
                vectors, position = ", ".join(args[:-1]), _bare(args[-1])
                return f"{vectors}[{position}]" if len(args) == 2 else f"pick({position}, {vectors})"
            case Form.SEGMENT:
                return self.segments.get(expr) or f"{local(expr.tensor.name)}.segment({listed})"
            case Form.SELECT if self.never_branches and expr.dtype is F32:
                return f"ptx::select({listed})"
            case Form.SELECT:
                return f"{'i64' * (expr.dtype is I64)}({args[0]} ? {args[1]} : {args[2]})"
            case Form.CAST:
                source = expr.args[0].dtype
                operand = f"i32({listed})" if expr.dtype.is_float and self._fits_32_bits(expr.args[0]) else listed
                plain = expr.cast_to is expr.dtype and (expr.dtype.is_float or not source.is_float)
                return f"{expr.dtype}({operand})" if plain else f"cast<{expr.cast_to}>({operand})"
            case Form.BITCAST:
                source, result = expr.bitcast_types
                return f"bitcast<{result}, {source}>({listed})"
            case Op():
                return self.quotients.get(expr) or self._builtin(expr, args, listed)
            case (
                Form.REDUCE
                | Form.SOFTMAX
                | Form.LOOP
                | Form.SCAN
                | Form.SORT
                | Form.RECURRENCE
                | Form.PREVIOUS
                | Form.GROUP
            ):
                raise AssertionError(f"a {expr.op} is a kernel's own loop, and a variable stands for its result")
            case _:
                assert_never(expr.op)

    def _builtin(self, expr: Expr, args: list[str], listed: str) -> str:
        op, dtype = expr.builtin, expr.args[0].dtype
        if expr.value is Accuracy.ROUGH:
            return f"ptx::{op}({listed})"
        if expr.value is Accuracy.FAST:
            return f"fast::reciprocal({_bare(args[1])})" if op is Op.DIVIDE else f"fast::{op}({listed})"
        narrow = all(map(self._fits_32_bits, expr.args))
        if BUILTINS[op].gives is BOOL and narrow:
            args = [
                text if arg.op is Form.CONST else f"i32({_bare(text)})"
                for arg, text in zip(expr.args, args, strict=True)
            ]
        if (op in _OPERATORS and not self._may_overflow(expr) and not _must_cancel(expr)) or op is Op.DIVIDE:
            symbol = _SYMBOLS.get(op, BUILTINS[op].symbol)
            return f"({symbol}{args[0]})" if len(args) == 1 else f"({args[0]} {symbol} {args[1]})"
        if divisor := positive_divisor(expr):
            if divisor & divisor - 1 == 0:
                return (
                    f"({args[0]} >> {divisor.bit_length() - 1})"
                    if op is Op.FLOOR_DIVIDE
                    else f"({args[0]} & {divisor - 1})"
                )
            if self.facts.at_most(ZERO, expr.args[0]):
                sign = "/" if op is Op.FLOOR_DIVIDE else "%"
                return f"i64({'u32' if narrow else 'u64'}({_bare(args[0])}) {sign} {divisor})"
        if dtype.is_float:
            return f"real::{op}({listed})"
        if op in (Op.FLOOR_DIVIDE, Op.MODULO) and (divider := self.divisors.get(expr.args[1])):
            is_small = self._fits_32_bits(expr.args[0]) and self.facts.ranges.of(expr.args[0])[0] >= 0
            return f"prepared::{op}({'u32' if is_small else 'i64'}({_bare(args[0])}), {divider})"
        if op in (Op.FLOOR_DIVIDE, Op.MODULO) and dtype is I64:
            (least, most), (least_divisor, _) = map(self.facts.ranges.of, expr.args)
            if narrow and self._fits_32_bits(expr):
                return f"i64(integer::{op}<i32>({listed}))"
            if min(least, least_divisor) >= 0 and most < I32.highest:  # all larger divisors give the same
                return f"i64(integer::{op}<i32>({_bare(args[0])}, integer::min<i64>({_bare(args[1])}, {I32.highest})))"
        return f"integer::{op}<{dtype}>({listed})"


def _must_cancel(expr: Expr) -> bool:
    """Whether it may be a score less its row's maximum. Fused with a product, that leaves the product's rounding."""
    if expr.op is not Op.SUBTRACT or not expr.dtype.is_float:
        return False
    return expr.args[0].op in (Op.MULTIPLY, Op.NEGATE, Form.SELECT) and expr.args[1].op not in (Form.CONST, Op.MULTIPLY)


def _bare(text: str) -> str:
    """Without parentheses round the whole."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if 0 < position == len(text) - 1 else text
    return text
