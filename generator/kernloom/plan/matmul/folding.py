"""Moves the first step of the reductions after a product into its epilogue, so that they never read the product."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import I32, I64
from kernloom.language import make
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, Tensor, accesses, node, replace_nodes, substitute
from kernloom.plan.model import Misfit, Target
from kernloom.plan.sinks.row_fold import FOLDED_COLUMNS
from kernloom.plan.variance import about_the_centre, value_and_centre
from kernloom.spec.model import Role

_KEYS = {Reducer.ARGMAX: Reducer.MAX, Reducer.ARGMIN: Reducer.MIN}


@dataclass(frozen=True)
class Folded:
    folds: list[Statement]  # for the product's launch
    replacements: dict[Tensor, list[Statement]]  # for the statement that writes each


def folded(writer: Statement, readers: Sequence[Statement], target: Target) -> Folded:
    """`readers` are all statements that read the writer's target. If one needs its elements, it is still stored."""
    axes = {axis for reader in readers if (axis := _reduced_axis(reader, writer.target)) is not None}
    if len(axes) != 1 or writer.subscripts != writer.indices:
        raise Misfit("it is not reduced along one axis")
    folder = _Folder(writer, axes.pop(), target)
    are_reductions = {reader.target: _reduced_axis(reader, writer.target) is not None for reader in readers}
    stays_stored = not all(are_reductions[reader.target] or folder.only_picks(reader) for reader in readers)
    replaced = [reader for reader in readers if are_reductions[reader.target] or not stays_stored]
    replacements = {reader.target: folder.replacement(reader) for reader in replaced}
    return Folded(list(folder.folds.values()), replacements)


def _reads_of(tensor: Tensor, statement: Statement) -> list[Expr]:
    return [access for access in accesses(*statement.expressions) if access.tensor == tensor]


def _runs_through(subscripts: Sequence[Expr], shape: Sequence[Expr]) -> bool:
    is_whole = all(at.op is Form.INDEX and at.extent is extent for at, extent in zip(subscripts, shape, strict=True))
    return is_whole and len(set(subscripts)) == len(subscripts)


def _reduced_axis(reader: Statement, tensor: Tensor) -> int | None:
    """If the reader takes each element once, and reduces one axis."""
    total, (read, *others) = reader.value, _reads_of(tensor, reader)
    if total.op is not Form.REDUCE or len(total.bound) > 1 or others or not _runs_through(read.args, tensor.shape):
        return None
    return read.args.index(total.bound[0]) if set(read.args) == {*reader.indices, *total.bound} else None


class _Folder:
    def __init__(self, writer: Statement, axis: int, target: Target) -> None:
        self.writer, self.axis, self.target = writer, axis, target
        self.column = writer.indices[axis]
        self.rows = self._others(writer.indices)
        self.blocks = make.ceil_divide(self.column.extent, FOLDED_COLUMNS)
        self.folds: dict[tuple[Reducer, Expr], Statement] = {}
        self.maxima: dict[Expr, Expr] = {}  # the term of each, by a read of it

    def _others(self, subscripts: Sequence[Expr]) -> tuple[Expr, ...]:
        return (*subscripts[: self.axis], *subscripts[self.axis + 1 :])

    def replacement(self, reader: Statement) -> list[Statement]:
        if _reduced_axis(reader, self.writer.target) is not None:
            return self._in_two_steps(reader)
        picked = {read: self._picked(read, reader) for read in _reads_of(self.writer.target, reader)}
        reads = {read: make.read(total.target, self._others(read.args)) for read, total in picked.items()}
        return [*picked.values(), reader.changed(lambda expr: replace_nodes(expr, reads))]

    def _fold(self, kind: Reducer, term: Expr, reader: Statement) -> Tensor:
        """The result for each block of columns. That axis comes first, so that a warp's rows lie side by side."""
        if (kind, term) not in self.folds:
            name = self.target.fresh_name(f"{reader.target.name}_blocks")
            shape = (self.blocks, *(row.extent for row in self.rows))
            tensor = Tensor(name, I32 if kind.gives_index else term.dtype, shape, Role.INTERMEDIATE)
            subscripts = (make.apply(Op.FLOOR_DIVIDE, self.column, FOLDED_COLUMNS), *self.rows)
            self.folds[kind, term] = replace(
                reader, target=tensor, indices=self.writer.indices, subscripts=subscripts, value=term, folds=kind
            )
        return self.folds[kind, term].target

    def _new_block(self) -> Expr:
        return make.index(self.target.fresh_name("block"), self.blocks)

    def _in_two_steps(self, reader: Statement) -> list[Statement]:
        total, (read,) = reader.value, _reads_of(self.writer.target, reader)
        as_the_writer = {own.name: index for own, index in zip(read.args, self.writer.indices, strict=True)}
        kind, term, block = total.reducer, substitute(total.body, as_the_writer), self._new_block()
        rows = self._others(read.args)

        def each_block(kind: Reducer, term: Expr, at: Expr = block) -> Expr:
            return make.read(self._fold(kind, term, reader), (at, *rows))

        if kind in _KEYS:
            name = self.target.fresh_name(f"{reader.target.name}_block")
            best = replace(reader, target=replace(reader.target, name=name, dtype=I64))
            best = replace(best, value=total.with_args((each_block(_KEYS[kind], term), block)))
            found = make.read(best.target, best.subscripts)
            start = make.apply(Op.MULTIPLY, found, FOLDED_COLUMNS)
            position = make.apply(Op.ADD, start, make.cast(each_block(kind, term, found), I64))
            return [best, replace(reader, value=make.select(make.apply(Op.LESS, found, 0), found, position))]
        if kind is Reducer.MAX:
            self.maxima[substitute(make.read(reader.target, reader.subscripts), as_the_writer)] = term
        if kind is Reducer.SUM and term.op is Op.EXP_BELOW and self.maxima.get(term.args[1]) is term.args[0]:
            # The row's maximum is not known yet, so each block weighs its terms against its own.
            rescale = make.apply(Op.EXP_BELOW, each_block(Reducer.MAX, term.args[0]), total.body.args[1])
            body = make.apply(Op.MULTIPLY, each_block(Reducer.LOGSUMEXP, term.args[0]), rescale)
        elif kind is Reducer.SUM and (apart := value_and_centre(total.body, lambda expr: expr.uses(*total.bound))):
            value = substitute(apart[0], as_the_writer)
            left = make.apply(Op.SUBTRACT, self.column.extent, make.apply(Op.MULTIPLY, block, FOLDED_COLUMNS))
            count = make.cast(make.apply(Op.MIN, left, FOLDED_COLUMNS), value.dtype)
            body = about_the_centre(each_block(Reducer.MEAN, value), each_block(Reducer.SUM, value), count, apart[1])
        else:
            body = each_block(kind, term)
        return [replace(reader, value=total.with_args((body, block)))]

    def only_picks(self, reader: Statement) -> bool:
        return all(map(self._is_one_of_each_row, _reads_of(self.writer.target, reader)))

    def _is_one_of_each_row(self, read: Expr) -> bool:
        rows, position = self._others(read.args), read.args[self.axis]
        is_one_each = position.free <= {row.name for row in rows if row.op is Form.INDEX}
        picks_from_itself = any(access.tensor == read.tensor for access in accesses(position))
        has_all_rows = _runs_through(rows, self._others(read.tensor.shape))
        return is_one_each and has_all_rows and read.dtype.is_float and not picks_from_itself

    def _picked(self, read: Expr, reader: Statement) -> Statement:
        """One element of each row, such as its target's logit, is the sum of a row that is otherwise zero."""
        rows, position = self._others(read.args), read.args[self.axis]
        position = substitute(position, {own.name: index for own, index in zip(rows, self.rows, strict=True)})
        in_32_bits = make.cast(make.apply(Op.MIN, make.apply(Op.MAX, position, -1), I32.highest), I32)
        is_picked = make.apply(Op.EQUAL, make.cast(self.column, I32), in_32_bits)
        term = make.select(is_picked, make.read(read.tensor, self.writer.indices), make.const(0, read.dtype))
        name, block = self.target.fresh_name(f"{self.writer.target.name}_picked"), self._new_block()
        tensor = Tensor(name, read.dtype, tuple(row.extent for row in self.rows), Role.INTERMEDIATE)
        total = Statement(tensor, self.rows, self.rows, term, text=reader.text, source=reader.source)
        part = make.read(self._fold(Reducer.SUM, term, total), (block, *self.rows))
        return replace(total, value=node(Form.REDUCE, read.dtype, part, block, value=Reducer.SUM))
