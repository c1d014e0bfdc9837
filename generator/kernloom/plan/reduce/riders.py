"""Reductions down the columns, in the launch that keeps the rows in registers, as in a norm's backward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.algebra import with_ordered_sums
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, replace_nodes, substitute
from kernloom.plan.costs import MULTIPROCESSORS
from kernloom.plan.fusion import expressions_of, paired, races
from kernloom.plan.lanes import Lanes, vector_width
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option
from kernloom.plan.reduce import match as reduce_family
from kernloom.plan.reduce.option import Reduction, Rider
from kernloom.plan.reduce.passes import passes_over
from kernloom.plan.reduce.problem import ReduceProblem
from kernloom.spec.model import Schedule

_THREADS, _ELEMENTS = 512, 16  # of a multiprocessor, at 128 registers each; and of a row, for each thread
_MOST_REGISTERS = 80  # for the riders' states and the row itself
_LEAST_ROWS = 4  # of a team


@dataclass(frozen=True)
class RowsWithRiders:
    family = "reduce"
    keys = ""
    host: ReduceProblem
    terms: dict[Statement, Expr]  # of each rider, over the host's rows and columns

    @property
    def stores(self) -> tuple[Statement, ...]:
        return (*self.host.stores, *self.terms)

    def races(self, store: Statement, name: str) -> bool:
        own = not self.host.is_per_row(store) and store.target.name not in self.host.scatters
        terms = [*self.host.terms.values(), *self.terms.values()]
        return races(store, name, self.stores, terms if own else None)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        host, elements = self.host, self.host.element_stores
        roots = [*host.terms.values(), *self.terms.values(), *expressions_of(elements)]
        width = vector_width(roots, elements, host.columns[-1], Schedule())
        option = host.option(width, max(1, _ELEMENTS // width), True, Schedule(), target)
        lanes = Lanes(host.columns[-1], width, target.facts)
        _, results = passes_over(host.terms, host.columns, (), saves_passes=False)
        riders = []
        for number, (store, term) in enumerate(self.terms.items()):
            spread = lanes.spread(replace_nodes(term, results))
            riders.append(Rider(store, Reduction(f"rider{number}", str(store.value.reducer), spread, None)))
        columns, rows = target.facts.count(host.columns), target.facts.count(host.rows)
        fits = [make.apply(Op.LESS, 0, columns), make.apply(Op.AT_MOST, columns, _THREADS * _ELEMENTS)]
        needs = make.conjunction([option.needs, *lanes.needs, *fits, make.apply(Op.LESS, 0, rows)])
        return [
            replace(
                option,
                name=f"{option.name}_and_columns",
                stores=self.stores,
                when=make.TRUE,
                needs=needs,
                vectors=option.vectors | lanes.vectors,
                threads=_THREADS,
                max_cluster=1,
                riders=riders,
            )
        ]


def teams_for(host: ReduceProblem, facts: Facts) -> Expr:
    """As many as the GPU holds at once."""
    members = make.ceil_divide(facts.count(host.columns), _ELEMENTS)
    at_once = make.apply(Op.FLOOR_DIVIDE, _THREADS // 32, make.ceil_divide(members, 32))
    for size in (16, 8, 4, 2, 1):
        at_once = make.select(make.apply(Op.AT_MOST, members, size), make.const(_THREADS // size), at_once)
    most = make.apply(Op.MULTIPLY, MULTIPROCESSORS, at_once)
    return make.apply(Op.MAX, make.apply(Op.MIN, most, make.ceil_divide(facts.count(host.rows), _LEAST_ROWS)), 1)


def _term_of(rider: Statement, host: ReduceProblem, facts: Facts) -> tuple[Statement, Expr]:
    if rider.value.op is not Form.REDUCE:
        raise Misfit("only a reduction can share the reads of a row")
    part, *own = rider.indices
    names = paired(rider.value.bound, host.rows, facts) | paired(own, host.columns, facts)
    if tuple(names[index.name] for index in own) != host.columns:
        raise Misfit("its columns lie in another order")
    term = with_ordered_sums(substitute(rider.value.body, names))
    if not set(find(Form.REDUCE, term)) <= host.terms.keys() or part.extent is not teams_for(host, facts):
        raise Misfit("it needs other reductions than the rows have")
    return rider, term


def _registers(host: ReduceProblem, terms: Sequence[Expr]) -> int:
    reads = find(Form.READ, *terms, *host.terms.values(), *expressions_of(host.element_stores))
    kept = sum(read.tensor.dtype.bits for read in reads if read.uses(*host.columns))
    return (kept + sum(max(32, term.dtype.bits) for term in terms)) * _ELEMENTS // 32


def match(stores: list[Statement], target: Target) -> RowsWithRiders:
    hosts = [store for store in stores if not store.rides]
    host = reduce_family.match(hosts, target, [])  # the elements' own indices name the columns
    if host.down_columns or not host.rows or not host.element_stores:
        raise Misfit("it keeps no rows in registers")
    terms = dict(_term_of(store, host, target.facts) for store in stores if store.rides)
    if _registers(host, list(terms.values())) > _MOST_REGISTERS:
        raise Misfit("the registers would not hold the columns' results")
    return RowsWithRiders(host, terms)
