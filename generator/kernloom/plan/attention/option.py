"""What the two attention kernels share."""

from dataclasses import dataclass, replace

from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.mma import Mma
from kernloom.language import make
from kernloom.language.kinds import Op
from kernloom.language.tree import Expr, find, free_indices
from kernloom.plan.attention.match import Attention
from kernloom.plan.feeds.feed import Issuer
from kernloom.plan.feeds.table import choose_feed
from kernloom.plan.feeds.tile import TileFeed, TileRequest
from kernloom.plan.fusion import expressions_of
from kernloom.plan.map import match as map_family
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option, Step
from kernloom.plan.products import stored_operand, stored_read
from kernloom.plan.sinks.sink import Sink
from kernloom.plan.structs import round_up
from kernloom.plan.views import Pages, View, pages_of, view_of
from kernloom.spec.model import Schedule


@dataclass(kw_only=True)
class AttentionOption(Option):
    problem: Attention
    tile: tuple[int, int]
    stages: int
    score_mma: Mma
    value_mma: Mma
    row_sinks: list[Sink]  # for what has one value for each query

    @property
    def sizes(self) -> tuple[int, int]:
        """Of a query and of a value, padded to whole MMAs."""
        return round_up(self.problem.depth.extent.integer, 16), round_up(self.problem.channel.extent.integer, 16)

    @property
    def signs_when_tested(self) -> bool:
        """Whether a score takes the scale's sign as the mask tests it. That must come before it is hidden."""
        return not self.problem.scale_is_positive and self.problem.also_seen is not make.TRUE

    @property
    def signs_afterwards(self) -> bool:
        """Whether scores take the scale's sign in a step of their own."""
        return not self.problem.scale_is_positive and not self.signs_when_tested

    @property
    def common_expressions(self) -> list[Expr]:
        p = self.problem
        bounds = [bound for bound in (p.keys.low, p.keys.high, p.untested_below) if bound]
        return [
            *p.batch,
            p.query,
            p.key,
            p.group,
            p.scale,
            p.score,
            p.also_seen,
            p.seen_if_cut,
            *bounds,
            *expressions_of(p.row_results),
        ]

    @property
    def instructions(self) -> list[Mma]:
        return [self.score_mma, self.value_mma]


def stored_first(problem: Attention, role: str, line: Expr, column: Expr, prelude: list[Step], target: Target) -> Expr:
    """Computes an operand into scratch memory, once for each group of heads."""
    operand: Expr = getattr(problem, role)
    shared = [e for e in find(Op.FLOOR_DIVIDE, operand) if role != "q" and e.args == (problem.head, problem.group)]
    pickers = {e: make.ceil_divide(e.args[0].extent, make.apply(Op.MAX, problem.group, 1)) for e in shared}
    order = [*(index for index in free_indices(operand) if index not in (line, column)), line, column]
    statement, read = stored_operand(operand, problem.dtype, order, pickers, f"{role}_rows", target)
    options = map_family.match([statement], target).options(None, target)
    prelude.append(Step("map", (statement.text,), options, [statement.target], "attention reads it as an operand"))
    return read


def view_in_place(
    problem: Attention, role: str, line: Expr, column: Expr, target: Target
) -> tuple[View, Pages | None] | None:
    if (read := stored_read(getattr(problem, role), problem.dtype)) is None:
        return None
    if view := view_of(read.tensor, read.args, [line], [column], target.facts):
        return view, None
    return pages_of(read, line, column, target.facts) if line is problem.key else None


def view_of_a_copy(
    problem: Attention, role: str, line: Expr, column: Expr, prelude: list[Step], target: Target
) -> View:
    read = stored_first(problem, role, line, column, prelude, target)
    if (view := view_of(read.tensor, read.args, [line], [column], target.facts)) is None:
        raise Misfit("TMA takes a query axis and at most 3 batch axes")
    return view


def tile_feed(
    role: str, view: View, pages: Pages | None, tile: OperandTile, schedule: Schedule, start: int = 0
) -> TileFeed:
    issuers = (Issuer.WARP if pages else Issuer.THREAD,)
    request = TileRequest(name=role, issuers=issuers, view=view, tile=tile, lines=tile.rows, schedule=schedule)
    return choose_feed(TileFeed, replace(request, start=start, pages=pages))


def operands_of(problem: Attention) -> list[tuple[str, Expr, Expr, Expr]]:
    p = problem
    return [("q", p.q, p.query, p.depth), ("k", p.k, p.key, p.depth), ("v", p.v, p.key, p.channel)]


def tile_of(schedule: Schedule, queries: int, keys: int) -> tuple[int, int]:
    if schedule.tile and len(schedule.tile) != 2:
        raise schedule.refuse("tile", "attention's `tile` is [queries, keys]")
    return (schedule.tile[0], schedule.tile[1]) if schedule.tile else (queries, keys)
