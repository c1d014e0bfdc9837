"""Restates a candidate over the indices of its first dot product, whatever its names and the order of its axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from kernloom.hardware.dtypes import BF16, F16, F32, DType
from kernloom.language import make
from kernloom.language.algebra import polynomial
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import (
    Expr,
    Statement,
    Tensor,
    find,
    is_guarded,
    replace_nodes,
    rewrite,
    substitute,
    walk,
)
from kernloom.plan.attention_backward.candidates import Candidate, candidates_in, is_a_head_size
from kernloom.plan.attention_backward.model import Backward, Dot, Operand, Product, Result, Sharing, Tally
from kernloom.plan.costs import points
from kernloom.plan.factors import factors_of, holds_exactly, partition, unwidened
from kernloom.plan.fusion import fuse, tensors_read, with_values
from kernloom.plan.lowering import inlined
from kernloom.plan.model import Misfit, Target
from kernloom.spec.model import Role

_MOST_BATCH_AXES = 3


def _slow(reason: str) -> Misfit:
    return Misfit(reason, near_miss=True)


def match(run: Sequence[Statement], read_later: set[Tensor], target: Target) -> Backward:
    found = next(candidates_in(run, 1), None)
    if found is None:
        raise Misfit("it is not dots, weights, and products of the weights")
    on_chip = {statement.target for statement in (*found.dots, *found.scores)}
    if (tensors_read(found.statements) - on_chip) & {statement.target for statement in run}:
        raise _slow("its weights need a value that must be finished first; take it from the forward pass")
    followers = [statement for statement in run if statement not in found.statements]
    return _Matcher(found, target).backward(followers, read_later)


@dataclass(frozen=True)
class _Point:
    """How one statement's indices give those of a score."""

    joined: dict[Expr, Expr]  # `group * size + member`, with the head that it is
    values: dict[str, Expr]  # of its indices
    sharing: Sharing | None


class _Matcher:
    def __init__(self, candidate: Candidate, target: Target) -> None:
        self.candidate, self.target = candidate, target
        self.indices: dict[object, Expr] = {}
        self.results = self._with_scores_inlined()
        first = candidate.dots[0]
        self.space = tuple(self._index(index, index.name, index.extent) for index in first.indices)
        self.axes = {first.target: self.space}  # of each dot
        for _ in candidate.dots:
            for result in self.results:
                self._align_dots(result)
        if len(self.axes) < len(candidate.dots):
            raise _slow("its dot products are not read at the same queries and keys")
        self.variables = {dot: make.variable(f"dot{n}", F32, *self.space) for n, dot in enumerate(self.axes)}
        self.dot_values: dict[Tensor, Expr] = {}  # with the factors that were moved out of them
        self.lines = self._lines()

    def _index(self, key: object, name: str, extent: Expr) -> Expr:
        if key not in self.indices:
            self.indices[key] = make.index(self.target.fresh_name(name), extent)
        return self.indices[key]

    def _column(self, extent: Expr) -> Expr:
        return self._index(extent, "column", extent)

    def _with_scores_inlined(self) -> list[Statement]:
        defined: dict[Tensor, Statement] = {}

        def forward(expr: Expr) -> Expr:
            is_score = expr.op is Form.READ and expr.tensor in defined
            return inlined(defined[expr.tensor], expr.args, self.target.facts) if is_score else expr

        for score in self.candidate.scores:
            defined[score.target] = replace(score, value=rewrite(score.value, forward))
        return [result.changed(lambda expr: rewrite(expr, forward)) for result in self.candidate.results]

    def _dot_reads(self, *roots: Expr) -> list[Expr]:
        dots = {dot.target for dot in self.candidate.dots}
        return [read for read in find(Form.READ, *roots) if read.tensor in dots]

    def _align_dots(self, result: Statement) -> None:
        for known, other in permutations(self._dot_reads(result.value), 2):
            if known.tensor in self.axes and set(known.args) == set(other.args):
                meanings = dict(zip(known.args, self.axes[known.tensor], strict=True))
                self.axes.setdefault(other.tensor, tuple(meanings[at] for at in other.args))

    def _term_of(self, dot: Statement) -> tuple[Expr, Expr]:
        """With its column."""
        (depth,) = dot.value.bound
        column = self._column(depth.extent)
        values = {index.name: axis for index, axis in zip(dot.indices, self.axes[dot.target], strict=True)}
        return self.target.facts.simplify(substitute(dot.value.body, values | {depth.name: column})), column

    def _lines(self) -> tuple[Expr, Expr]:
        """Where heads share their keys, a query has several indices of its own. A mask or the sizes tell them apart."""
        term, column = self._term_of(self.candidate.dots[0])
        sides = [factor for factor in factors_of(term) if factor.uses(column)]
        if len(sides) != 2:
            raise _slow("a dot product must have two factors that change with its terms")
        terms = [substitute(result.value, self._point_of(result).values) for result in self.results[:1]]
        tests = [expr for expr in walk(*terms) if expr.op in (Op.LESS, Op.AT_MOST)]

        def claim(index: Expr) -> tuple[bool, float]:
            return any(test.uses(index) for test in tests), sum(points([index], at) for at in self.target.sizes)

        owned = [[i for i in reversed(self.space) if a.uses(i) and not b.uses(i)] for a, b in permutations(sides)]
        if not all(owned):
            raise _slow("a dot product must be of a query and a key")
        first, second = sorted((max(own, key=claim) for own in owned), key=self.space.index)
        return first, second

    def _dot(self, statement: Statement) -> Dot:
        term, column = self._term_of(statement)
        moving, outer = partition(factors_of(term), lambda factor: factor.uses(column))
        first, second = self.lines
        sides = partition(moving, lambda factor: factor.uses(first))
        a, b = (unwidened(make.product(side, term.dtype)) for side in sides)
        if term.dtype is not F32 or a.uses(second) or not (a.uses(column) and b.uses(column)):
            raise _slow("each dot product must be of a row for the query and a row for the key, summed in f32")
        variable = self.variables[statement.target]
        self.dot_values[statement.target] = make.product([variable, *outer], F32)
        return Dot(variable, (Operand(a, first, column), Operand(b, second, column)))

    def _point_of(self, result: Statement) -> _Point:
        reads = self._dot_reads(result.value)
        pairs = {pair for read in reads for pair in zip(self.axes[read.tensor], read.args, strict=True)}
        is_one_point = len(pairs) == len({at for _, at in pairs}) == len(self.space)
        if not is_one_point or self._dot_reads(*result.subscripts):
            raise _slow("a statement reads the scores of several queries or keys for one term")
        plain = {at.name: axis for axis, at in pairs if at.op is Form.INDEX and at.extent is axis.extent}
        others = [(axis, at) for axis, at in pairs if axis not in plain.values()]
        if not others:
            return _Point({}, plain, None)
        (head, at), *more = others
        for group in result.indices:
            for member in result.value.bound:
                size = member.extent
                is_digits = polynomial(at) == polynomial(group) * polynomial(size) + polynomial(member)
                is_new = not more and plain.keys().isdisjoint((group.name, member.name))
                if is_digits and is_new and self.target.facts.within(at, head.extent):
                    digits = {
                        group.name: make.apply(Op.FLOOR_DIVIDE, head, size),
                        member.name: make.apply(Op.MODULO, head, size),
                    }
                    own = self._index((head, size, group.extent), "group", group.extent)
                    return _Point({at: head}, plain | digits, Sharing(head, size, own))
        raise _slow("the scores must be read at plain indices, or at `group * size + member` for a head")

    def _at(self, point: _Point, expr: Expr) -> Expr:
        marked = replace_nodes(expr, {read: self.dot_values[read.tensor] for read in self._dot_reads(expr)})
        return self.target.facts.simplify(substitute(replace_nodes(marked, point.joined), point.values))

    def _product(self, result: Statement, point: _Point, channel: Expr, dtype: DType) -> tuple[Product, Expr]:
        """With no stores yet; and the statement's value, in terms of the product's variable."""
        column = self._column(channel.extent)
        term = self._at(replace(point, values=point.values | {channel.name: column}), result.value.body)
        condition, term = term.args[:2] if is_guarded(term) and not term.args[0].uses(column) else (make.TRUE, term)
        summed = [point.values[index.name] for index in result.value.bound]
        steps, heads = partition([at for at in summed if at in self.space], self.lines.__contains__)
        if len(steps) != 1 or len(heads) + bool(point.sharing) > 1 or (point.sharing and point.joined.keys() & steps):
            raise _slow("each product must sum over the queries or over the keys, and at most one axis of heads")
        sharing = point.sharing or next((Sharing(head, head.extent, None) for head in heads), None)
        (kept,) = (line for line in self.lines if line is not steps[0])
        own, rest = partition(factors_of(term), lambda factor: factor.uses(column))
        moving, outer = partition(rest, lambda factor: factor.uses(*steps, *([sharing.head] if sharing else ())))
        weight, operand = (unwidened(make.product(factors, term.dtype)) for factors in (moving, own))
        if operand.uses(kept) or find(Form.VARIABLE, operand) or (sharing and sharing.head in self.lines):
            raise _slow("each product must be of one weight for each query and key, and a row of one of them")
        if term.dtype is not F32 or not (holds_exactly(dtype, weight) and holds_exactly(dtype, operand)):
            raise _slow(f"the weights and the rows of each product must be {dtype}; round them, as in `{dtype}(p)`")
        meanings = (point.values.get(index.name, column) for index in result.indices)
        indices = [at if at.op is Form.INDEX or not (sharing and sharing.group) else sharing.group for at in meanings]
        variable = make.variable(f"sum{self.results.index(result)}", F32, *indices)
        guarded = make.select(condition, weight, make.const(0, weight.dtype))
        product = Product(guarded, Operand(operand, steps[0], column), sharing, Result(variable, ()))
        own_names = {index.name: own for index, own in zip(indices, result.indices, strict=True)}
        return product, substitute(make.product([variable, *outer], F32), own_names)

    def _tally(self, result: Statement, point: _Point) -> tuple[Tally, Expr]:
        term = self._at(point, result.value.body if result.value.bound else result.value)
        if term.dtype is not F32 or (result.scatters and not (result.adds and result.target.dtype is F32)):
            raise _slow("what else is made of the scores must be a sum of f32")
        variable = make.variable(f"sum{self.results.index(result)}", F32, *result.indices)
        subscripts = tuple(self._at(point, at) for at in (result.subscripts if result.scatters else result.indices))
        addition = replace(result, indices=self.space, subscripts=subscripts, value=term, adds=True)
        if result.scatters:
            return Tally(addition, None), variable
        name = self.target.fresh_name(f"{result.target.name}_tally")
        sums = Tensor(name, F32, tuple(index.extent for index in result.indices), Role.INTERMEDIATE)
        return Tally(replace(addition, target=sums), Result(variable, ())), variable

    def backward(self, followers: list[Statement], read_later: set[Tensor]) -> Backward:
        dots = list(map(self._dot, self.candidate.dots))
        rows = [operand.value for dot in dots for operand in dot.operands]
        dtype = next((each for each in (BF16, F16) if all(holds_exactly(each, row) for row in rows)), None)
        if dtype is None:
            raise _slow("the operands of its dot products must all be bf16 or all f16; cast them")
        if len(self.space) - 2 > _MOST_BATCH_AXES:
            raise _slow(f"it has more than {_MOST_BATCH_AXES} batch axes")
        products, tallies, stand_ins = [], [], []
        for result in self.results:
            point = self._point_of(result)
            channels = [index for index in (*result.indices, *result.value.bound) if index.name not in point.values]
            if not channels:
                tally, value = self._tally(result, point)
                tallies.append(tally)
            elif result.value.bound and channels[0] in result.indices and len(channels) == 1:
                if not is_a_head_size(channels[0].extent):
                    raise _slow("each head size must be fixed by `variants` at a multiple of 8, up to 256")
                product, value = self._product(result, point, channels[0], dtype)
                products.append(product)
            else:
                raise _slow("each product must have one axis of its own")
            stand_ins += [] if result.scatters else [replace(result, value=value)]
        if not products:
            raise Misfit("none of its sums is a product")
        stores = fuse([*stand_ins, *followers], read_later, self.target.facts)
        results = [self._result_of(store) for store in stores]

        def filled(result: Result) -> Result:
            own = (self._over(result.variable, store) for name, store in results if name == result.variable.name)
            return Result(result.variable, tuple(own))

        return Backward(
            tuple(index for index in self.space if index not in self.lines),
            self.lines,
            dtype,
            dots,
            [replace(product, result=filled(product.result)) for product in products],
            [replace(tally, result=tally.result and filled(tally.result)) for tally in tallies],
        )

    def _result_of(self, store: Statement) -> tuple[str, Statement]:
        """The name of the one sum that it is made of."""
        variables = find(Form.VARIABLE, store.value)
        is_own = len(variables) == 1 and sorted(variables[0].args, key=id) == sorted(store.indices, key=id)
        is_plain = not (store.scatters or store.target.dtype.is_packed or any(e.bound for e in walk(store.value)))
        if not (is_own and is_plain) or store.target.dtype.bits > 64:
            raise Misfit("each of attention's gradients takes only an elementwise epilogue of its own")
        return variables[0].name, store

    def _over(self, variable: Expr, store: Statement) -> Statement:
        (own,) = find(Form.VARIABLE, store.value)
        renamed = dict(zip(own.args, variable.args, strict=True))
        values = {old.name: new for old, new in renamed.items()}
        return with_values(store, values, tuple(renamed[index] for index in store.indices), self.target.facts)
