"""Moves reductions over small groups of a product's columns into its epilogue, with all that follows from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.algebra import is_size, polynomial
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import (
    Expr,
    Statement,
    Tensor,
    accesses,
    node,
    replace_nodes,
    rewrite,
    substitute,
    without_dead,
)
from kernloom.plan.graph import reads_of
from kernloom.plan.lowering import JOINS, scratch_statement
from kernloom.plan.matmul.match import GROUP_SIZES
from kernloom.plan.model import Misfit, Target


@dataclass(frozen=True)
class InGroups:
    statements: list[Statement]  # all of the kernel's
    epilogue: set[Tensor]  # what the product's launch must now compute too
    size: Expr  # of a group
    needs: Expr  # for the groups to fill their axis


def in_groups(writer: Statement, statements: Sequence[Statement], target: Target) -> InGroups:
    """Raises Misfit unless the writer's target then need not be stored."""
    readers = [each for each in statements if writer.target in reads_of(each)]
    layout = next(filter(None, (_layout_of(writer, reader, target) for reader in readers)), None)
    if layout is None or writer.subscripts != writer.indices:
        raise Misfit("it is not reduced in small groups")
    mover = _Mover(writer, layout, target)
    moved = without_dead([new for old in statements for new in mover.restated(old)])
    if not mover.groups:
        raise Misfit("its reductions read other groups, or give an index")
    in_registers = {writer.target, *mover.for_each_column.values()}
    if any(not in_registers.isdisjoint(reads_of(each)) for each in moved if each.target not in mover.epilogue):
        raise Misfit("something else reads its elements")
    return InGroups(moved, mover.epilogue & {each.target for each in moved}, layout.size, layout.needs)


@dataclass(frozen=True)
class _Layout:
    axis: int  # of the product
    size: Expr
    count: Expr | None  # of the groups along that axis; None if it is one group
    needs: Expr


def _layout_of(writer: Statement, reader: Statement, target: Target) -> _Layout | None:
    total, facts = reader.value, target.facts
    if total.op is not Form.REDUCE or total.bound[1:]:
        return None
    (member,) = total.bound
    read = next(each for each in accesses(total) if each.tensor == writer.target)
    axes = [axis for axis, subscript in enumerate(read.args) if subscript.uses(member)]
    if len(axes) != 1 or not is_size(size := member.extent):
        return None
    if size.op is Form.CONST and size.integer not in GROUP_SIZES:
        return None
    subscript, extent = read.args[axes[0]], read.tensor.shape[axes[0]]
    if subscript is member:
        # A matrix's rows are seldom this short. Where there is a third axis, one is likely to be.
        is_likely = size is extent and (size.op is Form.CONST or read.tensor.rank > 2)
        return _Layout(axes[0], size, None, make.TRUE) if is_likely else None
    if not (group := _group_in(subscript, member, reader.indices)):
        return None
    filled = make.apply(Op.MULTIPLY, group.extent, size)
    fills = make.TRUE if facts.equal(filled, extent) else make.apply(Op.EQUAL, filled, extent)
    return None if fills is make.FALSE else _Layout(axes[0], size, group.extent, fills)


def _group_in(subscript: Expr, member: Expr, indices: Sequence[Expr]) -> Expr | None:
    start = polynomial(subscript) - polynomial(member)
    return next((index for index in indices if start == polynomial(index) * polynomial(member.extent)), None)


class _Mover:
    """A value of each group becomes one of each column, which is the same throughout the group."""

    def __init__(self, writer: Statement, layout: _Layout, target: Target) -> None:
        self.writer, self.layout, self.target = writer, layout, target
        self.column = writer.indices[layout.axis]
        self.group = layout.count and make.index(target.fresh_name("group"), layout.count)
        self.quotient = make.apply(Op.FLOOR_DIVIDE, self.column, layout.size)
        self.member = make.apply(Op.MODULO, self.column, layout.size) if self.group else self.column
        self.of_a_group = tuple(filter(None, (self.group if i is self.column else i for i in writer.indices)))
        self.elements = {writer.target: writer.indices}  # what the epilogue holds, and at which subscripts
        self.groups: dict[Tensor, tuple[Expr, ...]] = {}
        self.for_each_column: dict[Tensor, Tensor] = {}
        self.epilogue: set[Tensor] = set()

    def restated(self, statement: Statement) -> list[Statement]:
        held = [each for each in accesses(statement.value) if each.tensor in self.elements | self.groups]
        reduces = statement.value.op is Form.REDUCE
        if not held or statement.subscripts != statement.indices or (statement.value.bound and not reduces):
            return [statement]
        names, own = self._names(statement, held), (*statement.indices, *statement.value.bound)
        if not all(index in names for index in own):
            return [statement]
        if (value := self._in_the_epilogue(statement.value.body if reduces else statement.value, names)) is None:
            return [statement]
        indices = tuple(names[index] for index in statement.indices)
        bound = [names[index] for index in statement.value.bound]
        is_one_a_group = Counter(indices) == Counter(self.of_a_group)
        if is_one_a_group and not reduces:
            return self._group(statement, indices, value)
        if is_one_a_group and bound == [self.member] and (kind := statement.value.reducer) in JOINS:
            total = node(Form.GROUP, value.dtype, value, self.column, self.layout.size, value=kind)
            return self._group(statement, indices, total)
        if Counter([*indices, *bound]) != Counter(self.writer.indices):
            return [statement]
        return self._terms(statement, names, value) if reduces else self._element(statement, indices, value)

    def _names(self, statement: Statement, held: list[Expr]) -> dict[Expr, Expr]:
        """What the statement's indices, and its subscript of a column, are in the writer's terms."""
        names: dict[Expr, Expr] = {}
        read = min(held, key=lambda each: each.tensor not in self.elements)
        for subscript, own in zip(read.args, (self.elements | self.groups)[read.tensor], strict=True):
            if subscript.op is Form.INDEX and subscript.extent is own.extent:
                names[subscript] = own
            elif own is self.column and self.group:
                for member in (each for each in statement.value.bound if each.extent is self.layout.size):
                    group = _group_in(subscript, member, statement.indices)
                    if group and group.extent is self.group.extent:
                        names |= {subscript: own, group: self.group, member: self.member}
        return names

    def _in_the_epilogue(self, body: Expr, names: dict[Expr, Expr]) -> Expr | None:
        """None if it reads another element than its own, or another group."""
        value = replace_nodes(body, names)
        if self.group:  # as an index, the group is known to be within its count
            value = self.target.facts.simplify(replace_nodes(value, {self.quotient: self.group}))
        held = self.elements | self.groups
        if any(read.tensor in held and read.args != held[read.tensor] for read in accesses(value)):
            return None

        def rule(expr: Expr) -> Expr:
            if expr.op is Form.READ and expr.tensor in self.groups:
                return make.read(self.for_each_column[expr.tensor], self.writer.indices)
            return expr

        return substitute(rewrite(value, rule), {self.group.name: self.quotient} if self.group else {})

    def _held(self, statement: Statement, suffix: str, value: Expr) -> Statement:
        name = self.target.fresh_name(f"{statement.target.name}_{suffix}")
        held = scratch_statement(name, self.writer.indices, value, statement)
        self.epilogue.add(held.target)
        return held

    def _element(self, statement: Statement, indices: tuple[Expr, ...], value: Expr) -> list[Statement]:
        self.elements[statement.target] = indices
        self.epilogue.add(statement.target)
        return [replace(statement, indices=indices, subscripts=indices, value=value)]

    def _group(self, statement: Statement, indices: tuple[Expr, ...], value: Expr) -> list[Statement]:
        if statement.target.dtype.is_packed:
            return [statement]
        held = self._held(statement, "in_columns", make.cast(value, statement.target.dtype))
        self.groups[statement.target], self.for_each_column[statement.target] = indices, held.target
        self.epilogue.add(statement.target)
        subscripts = tuple(self.quotient if index is self.group else index for index in indices)
        read = make.read(held.target, held.indices)
        return [held, replace(statement, indices=held.indices, subscripts=subscripts, value=read, once_a_group=True)]

    def _terms(self, statement: Statement, names: dict[Expr, Expr], value: Expr) -> list[Statement]:
        """Of some other reduction, which may yet be folded."""
        if value.op is Form.READ and value.tensor in self.elements:
            return [statement]
        terms, own = self._held(statement, "terms", value), {new: old for old, new in names.items()}
        read = make.read(terms.target, [own[index] for index in terms.indices])
        return [terms, replace(statement, value=statement.value.with_args((read, *statement.value.bound)))]
