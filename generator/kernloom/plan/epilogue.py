"""What becomes of a tile of accumulators: the values that it meets, and how its results leave."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from kernloom.hardware.dtypes import F32
from kernloom.language import make
from kernloom.language.builtins import BUILTINS
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, Tensor, accesses, find, replace_nodes, walk
from kernloom.plan.sinks.sink import Sink, SinkRequest
from kernloom.plan.sinks.table import choose_sink
from kernloom.plan.structs import WINDOW, Parameter, Settings, round_up
from kernloom.plan.views import View, view_of


@dataclass(frozen=True)
class GroupPass:
    """One reduction over each group of a row's columns."""

    result: Expr  # its variable
    reducer: Reducer
    term: Expr


@dataclass(frozen=True)
class Groups:
    size: int
    kept: dict[Expr, Expr]  # variables for what several passes need of each element, and is worked out before them
    passes: list[GroupPass]

    @property
    def roots(self) -> list[Expr]:
        return [*self.kept.values(), *(each.term for each in self.passes)]

    def with_roots(self, roots: list[Expr]) -> "Groups":
        terms = roots[len(self.kept) :]
        passes = [replace(each, term=term) for each, term in zip(self.passes, terms, strict=True)]
        return Groups(self.size, dict(zip(self.kept, roots, strict=False)), passes)


NO_GROUPS = Groups(0, {}, [])


@dataclass(frozen=True)
class Epilogue:
    sinks: list[Sink]
    tiles: dict[Expr, View]  # variables for tensors that are read a pair of columns at a time
    row_values: dict[Expr, Expr]  # variables for what is the same along a row, and is fetched early
    column_values: dict[Expr, Expr]
    groups: Groups = NO_GROUPS

    @property
    def values(self) -> list[Expr]:
        return [sink.value for sink in self.sinks]

    @property
    def expressions(self) -> list[Expr]:
        early = [*self.row_values.values(), *self.column_values.values()]
        coordinates = [coordinate for view in self.tiles.values() for coordinate in view.coordinates]
        printed = (expr for sink in self.sinks for expr in sink.expressions)
        return [*self.values, *early, *coordinates, *printed, *self.groups.roots]

    @property
    def subscripted(self) -> list[Expr]:
        """The indices of an element that its values, or its sinks, need."""
        printed = [*(expr for sink in self.sinks for expr in sink.expressions), *self.groups.roots]
        return [e for e in walk(*printed, skip=lambda e: e.op is Form.VARIABLE) if e.op is Form.INDEX]

    @property
    def parameters(self) -> list[Parameter]:
        read = [Parameter(f"{v.name}_window", WINDOW, f"on {view.tensor.name}") for v, view in self.tiles.items()]
        return [*(parameter for sink in self.sinks for parameter in sink.parameters), *read]

    def settings(self, buffers: int) -> Settings:
        """For a kernel whose warps each have so many staging buffers."""
        staging = {"buffers": buffers, "buffer_bytes": self.buffer_bytes} if self.buffer_bytes else {}
        groups = {"group_pairs": self.groups.size // 4} if self.groups.size else {}
        return {"piece_columns": self.piece_columns, **staging, **groups}

    @property
    def buffer_bytes(self) -> int:
        """Of one staging buffer, which all sinks take in turn."""
        staged = [sink for sink in self.sinks if sink.staged_bytes]
        alignment = max((sink.staged_alignment for sink in staged), default=1)
        return round_up(max((sink.staged_bytes for sink in staged), default=0), alignment)

    @property
    def early_sinks(self) -> list[Sink]:
        """Those that prepare before the sum ends, the earliest first."""
        return sorted((sink for sink in self.sinks if sink.lead_steps), key=lambda sink: -sink.lead_steps)

    @property
    def stray_reads(self) -> int:
        """Of single elements, which nothing fetches early."""
        return len(find(Form.READ, *self.values, *self.groups.roots))

    @property
    def operations(self) -> int:
        """A rough count for each element."""
        nodes = walk(*self.values, *self.groups.roots)
        arithmetic = sum(3 * BUILTINS[e.op].ulps - 2 for e in nodes if isinstance(e.op, Op))
        return arithmetic + sum(sink.operations for sink in self.sinks)

    @property
    def result_bytes(self) -> int:
        return sum(sink.result_bytes for sink in self.sinks)

    @property
    def piece_columns(self) -> int:
        return min((sink.piece_columns for sink in self.sinks if sink.piece_columns), default=8)


def hoisted(
    values: list[Expr], label: str, own: tuple[Expr, ...], other: tuple[Expr, ...], late: set[Expr]
) -> tuple[list[Expr], dict[Expr, Expr]]:
    """Gives a variable to each largest part that reads memory, and needs no `other` index and nothing `late`."""

    def is_early(expr: Expr) -> bool:
        return (
            expr.dtype.bits <= 64
            and not expr.uses(*other)
            and bool(accesses(expr))
            and late.isdisjoint(find(Form.VARIABLE, expr))
        )

    found = filter(is_early, walk(*values, skip=is_early))
    variables = {expr: make.variable(f"{label}{n}", expr.dtype, *own) for n, expr in enumerate(found)}
    return [replace_nodes(value, variables) for value in values], {v: expr for expr, v in variables.items()}


def _groups_in(values: list[Expr], indices: tuple[Expr, ...], sums: set[Expr]) -> tuple[list[Expr], Groups]:
    """The values, with variables for their reductions over groups."""
    if not (reductions := find(Form.GROUP, *values)):
        return values, NO_GROUPS
    results = {each: make.variable(f"group{n}", each.dtype, *indices) for n, each in enumerate(reductions)}
    terms = [replace_nodes(each.body, results) for each in reductions]
    values = [replace_nodes(value, results) for value in values]

    def needs_no_result(expr: Expr) -> bool:
        return set(results.values()).isdisjoint(walk(expr))

    uses = Counter(
        expr
        for roots in (*([term] for term in terms), values)
        for expr in walk(*roots, skip=needs_no_result)
        if needs_no_result(expr) and expr not in sums and not sums.isdisjoint(walk(expr))
    )
    shared = (expr for expr, count in uses.items() if count > 1)
    kept = {expr: make.variable(f"kept{n}", expr.dtype, *indices) for n, expr in enumerate(shared)}
    passes = [
        GroupPass(results[each], each.reducer, replace_nodes(term, kept))
        for each, term in zip(reductions, terms, strict=True)
    ]
    groups = Groups(reductions[0].args[2].integer, {variable: expr for expr, variable in kept.items()}, passes)
    return [replace_nodes(value, kept) for value in values], groups


def _added_value(store: Statement) -> Expr | None:
    """v, if the store is `x += v` on f32."""
    if store.target.dtype is F32 and store.value.op is Op.ADD and store.value.dtype is F32:
        for old, value in (store.value.args, store.value.args[::-1]):
            if old.op is Form.READ and old.tensor.name == store.target.name and old.args == store.subscripts:
                return None if old in accesses(value) else value
    return None


def plan_epilogue(
    stores: Sequence[Statement],
    rows: tuple[Expr, ...],
    columns: tuple[Expr, ...],
    sums: set[Expr] | None,
    piece_columns: int,
    facts: Facts,
    may_transpose: bool = False,
    is_matrix: bool = True,
    prefix: str = "",
) -> Epilogue:
    """`piece_columns` is the widest piece to stage, or 0 to stage none.

    `sums` are the accumulators' variables; without them, or without staging, nothing is fetched early.
    Unless `is_matrix`, a tile's columns start and end anywhere, so that every element moves by its subscripts.
    A `prefix` keeps the names of several epilogues apart.
    """

    def matrix(tensor: Tensor, subscripts: Sequence[Expr]) -> View | None:
        return view_of(tensor, subscripts, rows, columns, facts) if is_matrix else None

    views = [None if store.scatters else matrix(store.target, store.subscripts) for store in stores]
    added = [_added_value(store) if len(stores) == 1 and views[0] else None for store in stores]
    values = [addend or store.value for store, addend in zip(stores, added, strict=True)]
    tiles: dict[Expr, tuple[Expr, View]] = {}
    for read in find(Form.READ, *values):
        view = matrix(read.tensor, read.args) if read.uses(*rows) else None
        if view and view.is_natural and all(facts.within(s, read.tensor.shape[axis]) for axis, s in view.outer):
            tiles[read] = (make.variable(f"{prefix}tile{len(tiles)}", read.dtype, *rows, *columns), view)
    values = [replace_nodes(value, {read: variable for read, (variable, _) in tiles.items()}) for value in values]
    values, groups = _groups_in(values, (*rows, *columns), sums or set())
    row_values: dict[Expr, Expr] = {}
    column_values: dict[Expr, Expr] = {}
    if sums is not None and piece_columns:
        roots = [*values, *(subscript for store in stores for subscript in store.subscripts), *groups.roots]
        roots, row_values = hoisted(roots, "row", rows, columns, sums)
        roots, column_values = hoisted(roots, "column", columns, rows, sums | set(row_values))
        values, rest = roots[: len(values)], iter(roots[len(values) :])
        stores = [replace(store, subscripts=tuple(islice(rest, len(store.subscripts)))) for store in stores]
        groups = groups.with_roots(list(rest))
    widest = max(store.target.dtype.bytes for store in stores)
    piece = min(piece_columns, 128 // widest)
    sinks = [
        choose_sink(
            SinkRequest(
                name=_sink_name(f"{prefix}out", number, stores),
                store=store,
                value=value,
                adds=addend is not None,
                view=views[number],
                piece_columns=piece,
                may_transpose=may_transpose,
                has_whole_columns=is_matrix,
                rows=rows,
                columns=columns,
            )
        )
        for number, (store, value, addend) in enumerate(zip(stores, values, added, strict=True))
    ]
    return Epilogue(sinks, dict(tiles.values()), row_values, column_values, groups)


def plain_sinks(stem: str, stores: Sequence[Statement]) -> list[Sink]:
    """For values that are no tile of a matrix, and leave one or two at a time."""
    return [
        choose_sink(SinkRequest(name=_sink_name(stem, number, stores), store=store, value=store.value))
        for number, store in enumerate(stores)
    ]


def _sink_name(stem: str, number: int, stores: Sequence[Statement]) -> str:
    return f"{stem}{number}" if len(stores) > 1 else stem
