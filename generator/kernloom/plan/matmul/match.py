"""Matrix products with an elementwise epilogue: their rows, columns, batches and operands."""

from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import F32, I32, DType
from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, accesses, find, free_indices, replace_nodes
from kernloom.plan.conversion import Conversion
from kernloom.plan.fusion import expressions_of, over_indices, races, with_fast_math
from kernloom.plan.model import Misfit, Target
from kernloom.plan.products import GROUP, Product, gathered, is_direct, product_of, stored_read
from kernloom.plan.views import Gather, View, span_of, view_of

GROUP_SIZES = (8, 16, 32, 64, 128, 256)  # of the columns that an epilogue reduces by itself
_MAX_PRODUCTS = 4
_LONGEST_SIDE = I32.highest - 1  # a call refuses more rows, columns, batches or terms


@dataclass(frozen=True)
class Operand:
    view: View  # its rows are the product's rows or columns, and its columns are the summed indices
    dtype: DType
    starts_anywhere: bool = False  # a group's rows may start off 16 bytes, so they cannot be the contiguous axis
    terms_start_anywhere: bool = False  # the same for a sum between limits
    conversion: Conversion | None = None  # the view is then of the narrow data, with the operand's own indices
    gather: Gather | None = None  # the view is then of all the rows that it picks from
    transposes_words: bool = False  # it is only for mma.sync, which can take 32-bit elements one by one

    @property
    def k_major(self) -> bool:
        """Only 16-bit operands can be read transposed; the others are repacked when their k is not contiguous."""
        if self.terms_start_anywhere or self.conversion:
            return not self.terms_start_anywhere
        if self.view.rows and all(span.index.extent is make.ONE for span in self.view.rows):
            return True
        can_transpose = self.dtype.bits == 16 or self.transposes_words
        return self.starts_anywhere or not (can_transpose and self.view.transposed().is_natural)

    @property
    def stored(self) -> View:
        return self.view if self.k_major else self.view.transposed()


@dataclass(frozen=True)
class Sum:
    a: Operand
    b: Operand
    result: Expr  # the variable that stands for it in the epilogue
    block: int  # the terms that one pair of scales covers; 0 if there are no scales
    row_scale: Expr
    column_scale: Expr
    most_terms: int | None = None  # past this many, its i32 accumulator could overflow
    widens: bool = False  # each stage's integer product joins a total of the sum's own type
    reduction: Expr = make.ZERO  # as the stores have it
    slice: Expr | None = None  # an index of the batch, which picks one of as many slices of the terms

    @property
    def depth(self) -> Expr:
        """The terms of one tile."""
        terms = make.product(span.index.extent for span in self.a.view.columns)
        return make.ceil_divide(terms, self.slice.extent) if self.slice else terms


@dataclass(frozen=True)
class Matmul:
    stores: tuple[Statement, ...]  # as fused, with the sums inside
    results: tuple[Statement, ...]  # the same, with variables for the sums
    batch: tuple[Expr, ...]
    rows: tuple[Expr, ...]
    columns: tuple[Expr, ...]
    sums: tuple[Sum, ...]
    group: Expr | None  # the `segment` that cuts the rows into groups, or the columns once they are swapped
    facts: Facts  # as they stand inside a kernel
    limits: tuple[Expr, Expr] | None = None  # each batch's first term, and the one after its last
    assumes: Expr = make.TRUE  # of the sizes
    is_chained: bool = False  # the results need only the total of the sums, so all run into the first one's registers

    def races(self, store: Statement, name: str) -> bool:
        return races(store, name, self.stores)

    @property
    def needs(self) -> Expr:
        are_short = (make.apply(Op.AT_MOST, s.depth, s.most_terms) for s in self.sums if s.most_terms)
        return make.conjunction([self.assumes, *are_short])

    @property
    def accumulators(self) -> tuple[Sum, ...]:
        return self.sums[:1] if self.is_chained else self.sums

    @property
    def has_grouped_columns(self) -> bool:
        return self.group is not None and self.group.args[0] in self.columns

    @property
    def folds(self) -> bool:
        return any(store.folds for store in self.stores)

    @property
    def reduced_size(self) -> Expr | None:
        """Of the groups of columns that its epilogue reduces."""
        return next((group.args[2] for group in find(Form.GROUP, *expressions_of(self.results))), None)

    def with_reduced_size(self, count: int) -> "Matmul":
        """For the calls in which that size has this value."""
        size, given = self.reduced_size, make.const(count)
        assert size
        indices = {index: index for index in find(Form.INDEX, *expressions_of(self.results))}
        results = (
            each.changed(lambda expr: make.refold(replace_nodes(expr, indices | {size: given})))
            for each in self.results
        )
        return replace(self, results=tuple(results), assumes=make.apply(Op.EQUAL, size, given))

    @property
    def is_converted(self) -> bool:
        return any(total.a.conversion or total.b.conversion for total in self.sums)

    @property
    def usual_depth(self) -> Expr:
        """Of the first accumulator, for estimates. Batches with limits are taken to share its terms out."""
        free = self.limits[0].free | self.limits[1].free if self.limits else frozenset()
        sharers = [index.extent for index in self.batch if index.name in free]
        chain = self.sums if self.is_chained else self.sums[:1]
        depth = make.combine(Op.ADD, (total.depth for total in chain[1:]), chain[0].depth)
        return make.ceil_divide(depth, make.apply(Op.MAX, make.product(sharers), 1)) if sharers else depth

    def swapped(self) -> "Matmul":
        sums = (replace(s, a=s.b, b=s.a, row_scale=s.column_scale, column_scale=s.row_scale) for s in self.sums)
        return replace(self, rows=self.columns, columns=self.rows, sums=tuple(sums))

    @property
    def phases(self) -> list[list[Sum]]:
        """Sums that share their left operand run as one wider product; the others follow each other."""
        phases: dict[object, list[Sum]] = {}
        for total in self.sums:
            is_apart = total.block or self.is_chained
            key = total.result if is_apart else (total.a, total.b.dtype, total.b.k_major, total.result.dtype)
            phases.setdefault(key, []).append(total)
        return list(phases.values())


def _neighbours(candidates: list[Expr], lists: list[tuple[Expr, ...]]) -> tuple[Expr, ...]:
    """The last candidate, and those before it that are its neighbours in every one of the subscript lists."""

    def position(index: Expr, subscripts: tuple[Expr, ...]) -> int:
        return next(axis for axis, subscript in enumerate(subscripts) if subscript.uses(index))

    *earlier, last = sorted(candidates, key=lambda index: position(index, lists[0]))
    folded = [last]
    while earlier and all(position(earlier[-1], each) + 1 == position(folded[0], each) for each in lists):
        folded.insert(0, earlier.pop())
    return tuple(folded)


def _reads(product: Product) -> list[Expr]:
    sides = zip(product.operands, product.types, product.conversions, strict=True)
    reads = [conversion.read if conversion else stored_read(operand, dtype) for operand, dtype, conversion in sides]
    if not all(reads) or find(Form.REDUCE, *product.operands, *product.scales, *product.outer):
        raise Misfit("an operand of the product must be computed first")
    return [read for read in reads if read]


def _plain_indices(product: Product, side: int, target: Target) -> list[Expr]:
    if conversion := product.conversions[side]:
        return [conversion.line]
    if gather := gathered(product, side, target):
        return list(gather.lines)
    read = _reads(product)[side]
    return [index for index in product.own_indices(side) if span_of(read.tensor, read.args, index, target.facts)]


def _oriented(product: Product, flip: bool) -> Product:
    if not flip:
        return product
    conversions = product.conversions[::-1]
    return replace(product, operands=product.operands[::-1], types=product.types[::-1], conversions=conversions)


def _lead(product: Product, indices: tuple[Expr, ...], folded: set[Expr]) -> Expr:
    """An index of the rows. They are what is grouped; or else not what is reduced, and the first in the result."""
    if product.group:
        return product.group.args[0]
    sides = [own for side in (0, 1) if (own := product.own_indices(side))]
    lasts = (max(own, key=indices.index) for own in [own for own in sides if folded.isdisjoint(own)] or sides)
    return min(lasts, key=indices.index)


def _folded_columns(folded: set[Expr], products: list[Product], target: Target) -> tuple[Expr, ...]:
    """The other indices of their side become batches."""
    is_plain = all(folded <= set(_plain_indices(product, 1, target)) for product in products)
    if len(folded) > 1 or not is_plain or any(any(product.conversions) for product in products):
        raise Misfit("its epilogue reduces only along one index of the columns")
    return tuple(folded)


def _require_whole_rows(store: Statement, rows: tuple[Expr, ...], columns: tuple[Expr, ...], target: Target) -> None:
    """A warp's writes would otherwise meet each other, or fill no sector."""
    last = store.subscripts[-1] if store.subscripts else make.ZERO
    if target.is_plain or not last.uses(*columns[-1:]) or last.uses(*rows) or accesses(last):
        raise Misfit("a product's epilogue scatters only whole rows")
    if find(Form.REDUCE, *store.subscripts) or (store.adds and not store.target.dtype is store.value.dtype is F32):
        raise Misfit("a product's epilogue adds only to f32, and at places that do not depend on the product")


def _side(side: int, products: list[Product], stores: list[Statement], target: Target) -> tuple[Expr, ...]:
    """The indices of the rows, or of the columns. A vector has none."""
    if not any(product.own_indices(side) for product in products):
        return ()
    plain = [_plain_indices(product, side, target) for product in products]
    if not (common := [index for index in plain[0] if all(index in each for each in plain)]):
        raise Misfit("its products do not share their rows and columns")
    lists = [store.subscripts for store in stores if not store.scatters]
    lists += [_reads(product)[side].args for product in products if not gathered(product, side, target)]
    return _neighbours(common, lists or [stores[0].indices])


def _operand(product: Product, side: int, lines: tuple[Expr, ...], depth: list[Expr], target: Target) -> Operand:
    read, conversion = _reads(product)[side], product.conversions[side]
    gather = (found := gathered(product, side, target)) and replace(found, lines=lines)
    special = conversion or gather
    view = special.view if special else view_of(read.tensor, read.args, lines, depth, target.facts)
    if view is None:
        raise Misfit("TMA takes at most 3 batch axes", near_miss=True)
    is_grouped = side == 0 and bool(product.group)
    return Operand(view, product.types[side], is_grouped, bool(product.limits), conversion, gather)


def match(stores: list[Statement], target: Target, widen: bool = False) -> Matmul:
    """With `widen`, integer products that could overflow their accumulators are summed outside the tensor cores."""
    facts, indices = target.facts, stores[0].indices
    stores = [over_indices(store, indices, facts) for store in stores]
    if any(store.target.dtype.is_packed or store.target.dtype.bits > 64 for store in stores):
        raise Misfit("a product's epilogue cannot write 4-bit elements")
    fast = with_fast_math(stores)
    products: dict[Expr, Product] = {}
    for reduction in reversed(find(Form.REDUCE, *expressions_of(fast))):
        if (product := product_of(reduction, target)) is None:
            raise Misfit("it holds a reduction that is not a matrix product")
        if reduction.free != {index.name for index in indices}:
            raise Misfit("a product is used for more elements than it has")
        _reads(product)
        if not all(is_direct(product, side, target) for side in (0, 1)):
            raise Misfit("an operand of the product must be gathered first")
        products = {reduction: product} | products
    if not 0 < len(products) <= _MAX_PRODUCTS:
        raise Misfit(f"it must hold 1 to {_MAX_PRODUCTS} sums of products")
    first = next(iter(products.values()))
    if any(product.group is not first.group for product in products.values()):
        raise Misfit("its products are grouped differently")
    if len({product.limits and (product.limits.start, product.limits.stop) for product in products.values()}) > 1:
        raise Misfit("its products have different limits")
    folded = {index for store in stores if store.folds for index in free_indices(store.subscripts[0])}
    groups = find(Form.GROUP, *expressions_of(stores))
    if len({group.args[2] for group in groups}) > 1:
        raise Misfit("its epilogue reduces groups of only one size")
    reduced = {group.args[1] for group in groups}
    lead = _lead(first, indices, folded | reduced)
    products = {key: _oriented(product, lead not in product.own_indices(0)) for key, product in products.items()}
    rows, columns = (_side(side, list(products.values()), stores, target) for side in (0, 1))
    if folded:
        columns = _folded_columns(folded, list(products.values()), target)
    if reduced and (reduced != set(columns[-1:]) or not target.arch.hopper):
        raise Misfit("its epilogue reduces only groups of neighbouring columns, and only on Hopper")
    for store in (store for store in stores if store.scatters and not (store.folds or store.once_a_group)):
        _require_whole_rows(store, rows, columns, target)
    if all(any(product.conversions[side] for product in products.values()) for side in (0, 1)):
        raise Misfit("its products convert different sides")
    batch = tuple(index for index in indices if index not in rows + columns)
    if first.group and batch:
        raise Misfit("a grouped product cannot also have batch axes", near_miss=True)
    if len(batch) > 3:
        raise Misfit("TMA takes at most 3 batch axes", near_miss=True)
    sums: list[Sum] = []
    replacements = {first.group: GROUP} if first.group else {}
    for reduction, product in products.items():
        reads = _reads(product)
        depth = (
            list(product.depth)
            if product.scales
            else sorted(product.depth, key=lambda index: [s.uses(index) for s in reads[0].args].index(True))
        )
        operands = _operand(product, 0, rows, depth, target), _operand(product, 1, columns, depth, target)
        most_terms = product.most_terms if reduction.dtype is not I32 else None  # an i32 sum may wrap
        if most_terms and facts.ranges.of(make.product(index.extent for index in depth))[1] <= most_terms:
            most_terms = None
        widens = widen and most_terms is not None
        accumulator = F32 if product.scales or product.types[0].is_float else I32
        result = make.variable(f"sum{len(sums)}", reduction.dtype if widens else accumulator)
        by_column = [scale for scale in product.scales if scale.uses(*columns)]
        by_row = [scale for scale in product.scales if not scale.uses(*columns)]
        block = product.block if product.scales else 0
        scales = make.product(by_row, F32), make.product(by_column, F32)
        sums.append(Sum(*operands, result, block, *scales, None if widens else most_terms, widens, reduction))
        total = make.product([make.cast(result, reduction.dtype), *product.outer], reduction.dtype)
        if product.limits and product.outer:  # a sum of no terms is zero, even if a factor is infinite
            total = make.select(product.limits.hold_a_term(depth[0]), total, make.const(0, total.dtype))
        replacements[reduction] = total
    results = tuple(replace(store, value=replace_nodes(store.value, replacements)) for store in fast)
    extents = [*(index.extent for index in indices), *(total.depth for total in sums)]
    inside = facts.with_limit(extents, _LONGEST_SIDE)
    limits = (first.limits.start, first.limits.stop) if first.limits else None
    if limits and (find(Form.REDUCE, *limits) or len({total.depth for total in sums}) > 1):
        raise Misfit("the limits of its sums must be computed first, and lie on one axis")
    return Matmul(tuple(stores), results, batch, rows, columns, tuple(sums), first.group, inside, limits)
