"""A transpose whose tiles also give results in the layout of their input, and reductions of all of it."""

from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, substitute
from kernloom.plan.fusion import expressions_of, paired, races, with_fast_math, with_values
from kernloom.plan.lanes import Lanes, vector_width
from kernloom.plan.map import match as map_family
from kernloom.plan.map.option import TILE_SIDE, Sweep
from kernloom.plan.map.problem import MapProblem
from kernloom.plan.map.tiles import crossing_reads, tiled
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.structs import WORD
from kernloom.spec.model import Role, Schedule


@dataclass(frozen=True)
class TilesWithRiders:
    family = "map"
    keys = ""
    host: MapProblem
    direct: tuple[Statement, ...]
    terms: dict[Statement, Expr]  # of each reduction, over the host's indices

    @property
    def stores(self) -> tuple[Statement, ...]:
        return (*self.host.stores, *self.direct, *self.terms)

    def races(self, store: Statement, name: str) -> bool:
        return races(store, name, self.stores)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        host, reads = self.host, crossing_reads(self.host.stores, self.host.indices)
        across = reads[0].args[-1]
        width = vector_width(expressions_of(host.stores), host.stores, host.indices[-1], Schedule())
        option = tiled(host.stores, host.indices, width, reads, Schedule(), target)
        roots = [*self.terms.values(), *expressions_of(self.direct)]
        lanes = Lanes(across, vector_width(roots, self.direct, across, Schedule()), target.facts)
        reductions = {
            store.target: Reduction(f"rider{number}", str(store.value.reducer), lanes.spread(term), None)
            for number, (store, term) in enumerate(self.terms.items())
        }
        sweep = Sweep(lanes.width, [lanes.write(store) for store in self.direct], reductions)
        option.shared.add(
            "slots", WORD, option.threads // 32, max((r.state_bytes // 4 for r in reductions.values()), default=0)
        )
        needs = make.conjunction([option.needs, *lanes.needs, make.divides(lanes.width, across.extent)])
        vectors = {
            t: max(each.get(t, 1) for each in (option.vectors, lanes.vectors)) for t in option.vectors | lanes.vectors
        }
        return [
            replace(
                option, name=f"{option.name}_both_ways", stores=self.stores, needs=needs, vectors=vectors, riders=sweep
            )
        ]


def _sides(host: MapProblem) -> tuple[Expr, Expr]:
    return host.indices[-1], crossing_reads(host.stores, host.indices)[0].args[-1]


def tiles_of(host: MapProblem, facts: Facts) -> Expr:
    counts = (make.ceil_divide(facts.count([i]), TILE_SIDE if i in _sides(host) else 1) for i in host.indices)
    return make.product(counts)


def fills_tiles(host: MapProblem) -> Expr:
    return make.conjunction(make.apply(Op.AT_MOST, TILE_SIDE, index.extent) for index in _sides(host))


def match(stores: list[Statement], target: Target) -> TilesWithRiders:
    if not (hosts := [store for store in stores if not store.rides]):
        raise Misfit("it has no transpose")
    host, facts = map_family.match(hosts, target), target.facts
    if not (reads := crossing_reads(host.stores, host.indices)) or any(
        store.target.role is Role.UPDATE for store in stores
    ):
        raise Misfit("it has no tiles that only read")
    # As the read has them, so that two indices of one extent are not swapped.
    order = (
        *(index for index in host.indices if index not in reads[0].args),
        *filter(host.indices.__contains__, reads[0].args),
    )
    direct, terms = [], {}
    for rider in (store for store in stores if store.rides):
        if rider.value.op is Form.REDUCE and not rider.value.free and rider.indices[0].extent is tiles_of(host, facts):
            terms[rider] = facts.simplify(substitute(rider.value.body, paired(rider.value.bound, order, facts)))
        else:
            names = paired(rider.indices, order, facts)
            direct.append(with_values(rider, names, tuple(names[index.name] for index in rider.indices), facts))
    if find(Form.REDUCE, *terms.values(), *expressions_of(direct)) or any(
        s.indices[-1] is not order[-1] for s in direct
    ):
        raise Misfit("they do not run along the tile's reads")
    return TilesWithRiders(host, with_fast_math(direct), terms)
