"""Very many reductions of a few terms each. A thread takes several rows whole, and exchanges nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, accesses, find, replace_nodes
from kernloom.plan.compact import compact
from kernloom.plan.lanes import Lanes, Write
from kernloom.plan.model import Target
from kernloom.plan.option import RowOption
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.reduce.passes import passes_over
from kernloom.plan.structs import LONG, WALK, Parameter, dividers
from kernloom.plan.walks import MOST_WALKED_INDICES, Stream, heaviest, users_of

_LEAST_ROWS, _WALKED_ROWS = 1 << 15, 4


@dataclass(kw_only=True)
class FewOption(RowOption):
    rows: tuple[Expr, ...]
    columns: tuple[Expr, ...]
    width: int  # of a vector along the last row index
    unroll: int  # terms that are loaded together
    passes: list[list[Reduction]]
    row_writes: list[Write]
    element_writes: list[Write]
    walked: Stream | None = None  # without vectors, the read whose strides give the order of the rows
    row_users: list[Stream] = field(default_factory=list)

    @property
    def strokes(self) -> int:
        """The vectors or single rows of a thread."""
        return _WALKED_ROWS if self.walked else 1

    @property
    def reorderable(self) -> dict[Statement, int]:
        """The stores that a call may send through scratch memory, each with a bit for the axes that are rows."""
        names = Counter(store.target.name for store in self.stores)
        names.update(access.tensor.name for access in accesses(*self.expressions))
        return {
            store: sum(1 << axis for axis, index in enumerate(store.subscripts) if index in self.rows)
            for store in self.stores
            if self.walked and len(self.rows) > 1 and names[store.target.name] == 1 and _fills_its_target(store)
        }

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.rows, *self.columns]

    @property
    def own_parameters(self) -> list[Parameter]:
        rows = [Parameter("row_walk", WALK)] if self.walked else dividers(self.rows)
        return [Parameter("chunks", LONG), *rows, *dividers(self.columns)]

    @property
    def headers(self) -> list[str]:
        return ["walk"] * bool(self.walked)

    def described(self) -> Iterator[str]:
        order = "in the order of memory" if self.walked else f"as a vector along {self.rows[-1].name}"
        yield f"a thread takes {self.strokes * self.width} whole rows {order}, {self.unroll} terms at a time"


def _fills_its_target(store: Statement) -> bool:
    is_each_once = set(store.subscripts) == set(store.indices) and len(store.subscripts) == len(store.indices)
    is_whole = is_each_once and store.target.shape == tuple(index.extent for index in store.subscripts)
    return is_whole and not store.adds and not store.target.dtype.is_packed


def _most_terms(width: int, down_columns: bool, writes_elements: bool) -> int:
    """Beyond these, teams were measured to be faster. Along a row, each access of a warp spans many lines."""
    if down_columns:
        return max(16, 4 * width)
    return 5 if writes_elements else 15


def with_few_terms(
    stores: Sequence[Statement],
    rows: tuple[Expr, ...],
    columns: tuple[Expr, ...],
    terms: Mapping[Expr, Expr],
    width: int,
    down_columns: bool,
    target: Target,
) -> list[FewOption]:
    """At a `width` of 1, it takes any layout."""
    facts = target.facts
    count = facts.count(columns)
    lead = heaviest([read for read in find(Form.READ, *terms.values()) if read.uses(*columns)])
    has_terms = make.apply(Op.LESS, 0, count)
    most = _most_terms(width, down_columns, any(len(store.indices) > len(rows) for store in stores))
    limits = ((make.ONE, count), (count, make.const(most)), (make.const(_LEAST_ROWS), facts.count(rows)))
    when = make.conjunction(make.apply(Op.AT_MOST, *pair) for pair in limits)
    if not lead or not lead.uses(*rows) or when is make.FALSE or len(rows) > MOST_WALKED_INDICES:
        return []
    lanes = Lanes(rows[-1], width, facts)
    plain_passes, results = passes_over(terms, columns, rows[-1:], saves_passes=False)
    passes = [[replace(r, term=lanes.spread(r.term)) for r in reductions] for reductions in plain_passes]
    writes = [lanes.write(store.changed(lambda expr: replace_nodes(expr, results))) for store in stores]
    element_writes = [write for write in writes if len(write.store.indices) > len(rows)]
    if not facts.is_multiple(rows[-1].extent, width):
        lanes.needs.append(make.divides(width, rows[-1].extent))
    streams = sum(read.uses(*columns) for read in find(Form.READ, *terms.values())) + len(element_writes)
    option = FewOption(
        family="reduce",
        template="reduce/few",
        name=f"reduce_few_x{width}",
        when=when,
        needs=make.conjunction([has_terms, *lanes.needs]),
        vectors=lanes.vectors,
        stores=tuple(stores),
        threads=128 if width > 1 else 256,
        rows=rows,
        columns=columns,
        width=width,
        unroll=4 if streams <= 3 else 2,
        passes=passes,
        row_writes=[write for write in writes if write not in element_writes],
        element_writes=element_writes,
    )
    if width > 1:
        return [option]
    option.walked, option.row_users = Stream.of(lead), users_of(rows, list(terms.values()), stores, facts)
    return [compact(option, (*rows, *columns), facts, moving=rows)]
