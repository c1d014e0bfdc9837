"""The numbers of one kernel for attention's gradients, on wgmma or on mma.sync."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.mma import Mma, native_mma
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Tensor, accesses, free_indices
from kernloom.plan.attention.mask import MAX_EXTENT
from kernloom.plan.attention_backward.finishing import PANEL, WIDTH, epilogue_of, piece_columns
from kernloom.plan.attention_backward.model import Operand, Product
from kernloom.plan.attention_backward.passes import Pass
from kernloom.plan.epilogue import Epilogue
from kernloom.plan.feeds.feed import Issuer
from kernloom.plan.feeds.table import choose_feed
from kernloom.plan.feeds.tile import TileFeed, TileRequest, layout_of
from kernloom.plan.map import match as map_family
from kernloom.plan.model import Target
from kernloom.plan.option import Option, Step, by_name
from kernloom.plan.part import Part, regions_of
from kernloom.plan.products import stored_operand, stored_read
from kernloom.plan.structs import BARRIER, BYTE, INT, QUERY_TILES, CType, Parameter, Settings, round_up
from kernloom.plan.views import View, view_of
from kernloom.spec.model import Schedule

_WEIGHT_BUFFERS = 2


@dataclass(frozen=True)
class Tiling:
    instruction: str
    lines: int
    steps: int
    stages: int

    @property
    def on_wgmma(self) -> bool:
        return self.instruction == "wgmma"

    def bytes_for(self, of: Pass) -> int:
        """Of shared memory, with some to spare for barriers and padding."""
        rows = {of.line: self.lines, of.step: self.steps * self.stages}
        operands = sum(2 * rows[operand.line] * round_up(operand.size, PANEL) for operand in of.operands)
        values = self.steps * self.stages * sum(variable.dtype.bytes for variable in of.step_values)
        weights = 2 * _WEIGHT_BUFFERS * self.lines * self.steps * bool(of.crossing)
        return operands + values + weights + 8 * self.lines + 256


@dataclass(frozen=True)
class Piece:
    """Of the crossing product: 64 steps by `columns` for each warpgroup. The second one's lies this far on."""

    columns: int
    row_gap: int
    column_gap: int


def piece_of(crossing: Product, steps: int) -> Piece | None:
    columns = round_up(crossing.operand.size, PANEL)
    piece = Piece(columns, PANEL, 0) if steps > PANEL else Piece(columns // 2, 0, columns // 2)
    return piece if piece.columns <= PANEL else None


@dataclass(kw_only=True)
class BackwardOption(Option):
    problem: Pass
    tiling: Tiling
    feeds: dict[Operand, TileFeed]
    epilogues: list[tuple[Product, Epilogue]]
    piece_columns: int
    crossing_sums: Tensor | None

    def mma(self, columns: int) -> Mma:
        n = columns if self.tiling.on_wgmma else 8
        return native_mma(self.tiling.instruction, n, self.problem.dtype, self.problem.dtype)

    @property
    def instructions(self) -> list[Mma]:
        sizes = [self.tiling.steps, *(product.operand.size for product in self.problem.held)]
        return list(map(self.mma, [*sizes, self.crossing_piece.columns] if self.crossing_piece else sizes))

    @property
    def crossing_piece(self) -> Piece | None:
        return piece_of(self.problem.crossing, self.tiling.steps) if self.problem.crossing else None

    def feeds_on(self, line: Expr) -> list[TileFeed]:
        return [feed for operand, feed in self.feeds.items() if operand.line is line]

    @property
    def stage_bytes(self) -> int:
        return sum(feed.stage_bytes for feed in self.feeds_on(self.problem.step))

    @property
    def weights_tile(self) -> OperandTile:
        """Of the crossing product, whose terms are the held lines."""
        return OperandTile(self.problem.dtype, self.tiling.steps, self.tiling.lines, False, WIDTH)

    @property
    def feeds_and_sinks(self) -> list[Part]:
        return [*self.feeds.values(), *(sink for _, epilogue in self.epilogues for sink in epilogue.sinks)]

    @property
    def buffer_bytes(self) -> int:
        return max((epilogue.buffer_bytes for _, epilogue in self.epilogues), default=0)

    @property
    def settings(self) -> Settings:
        """A product reads its operand's tile turned, with the rows as its terms."""
        feeds = (self.feeds[product.operand] for product in self.problem.products)
        tiles = {
            f"{feed.config}Turned": replace(feed.tile, rows=feed.tile.depth, depth=feed.tile.rows, k_major=False)
            for feed in feeds
        }
        tiles |= {"Weights": self.weights_tile} if self.problem.crossing else {}
        layouts = {name: layout_of(tile) for name, tile in tiles.items()}
        return {"threads": self.threads, "piece_columns": self.piece_columns, **layouts, **super().settings}

    @property
    def own_parameters(self) -> list[Parameter]:
        fed = [parameter for feed in self.feeds.values() for parameter in feed.parameters]
        leaving = [parameter for _, epilogue in self.epilogues for parameter in epilogue.parameters]
        return [*fed, Parameter("order", QUERY_TILES), *leaving]

    @property
    def expressions(self) -> list[Expr]:
        of = self.problem
        return [
            *of.batch,
            *of.crossing_batch,
            of.member,
            of.line,
            of.step,
            *filter(None, (of.steps.low, of.steps.high)),
            *of.terms,
            *of.line_values.values(),
            *of.step_values.values(),
            *(expr for feed in self.feeds.values() for expr in feed.expressions),
            *(expr for _, epilogue in self.epilogues for expr in epilogue.expressions),
        ]

    @property
    def tensors(self) -> list[Tensor]:
        written = [tensor for part in self.feeds_and_sinks for tensor in part.written]
        added_to = [*(tally.target for tally in self.problem.tallies), *filter(None, [self.crossing_sums])]
        return by_name([*(access.tensor for access in accesses(*self.expressions)), *written, *added_to])

    def described(self) -> Iterator[str]:
        of, tiling = self.problem, self.tiling
        yield f"holds {tiling.lines} lines of the scores, and steps in {tiling.stages} stages of {tiling.steps}"
        if of.steps.low or of.steps.high:
            yield "skips the blocks that the mask hides"
        if of.crossing or of.tallies:
            yield "adds to scratch memory in any order"


def _view_of(operand: Operand, of: Pass, prelude: list[Step], target: Target) -> View:
    """An operand that is no plain matrix is stored first."""
    own = [operand.line], [operand.column]
    read = stored_read(operand.value, of.dtype)
    if read and (view := view_of(read.tensor, read.args, *own, target.facts)):
        return view
    value = operand.value
    order = [index for index in free_indices(value) if index not in (operand.line, operand.column)]
    kept = (operand.line, operand.column)
    statement, read = stored_operand(value, of.dtype, [*order, *kept], {}, "rows", target, kept)
    options = map_family.match([statement], target).options(None, target)
    prelude.append(Step("map", (statement.text,), options, [statement.target], "a product reads it as an operand"))
    view = view_of(statement.target, statement.indices, *own, target.facts)
    assert view
    return view


def _feeds(of: Pass, tiling: Tiling, prelude: list[Step], target: Target) -> dict[Operand, TileFeed]:
    feeds, starts = {}, {of.line: 0, of.step: 0}
    for number, operand in enumerate(of.operands):
        rows = tiling.lines if operand.line is of.line else tiling.steps
        tile = OperandTile(of.dtype, rows, round_up(operand.size, PANEL), True, WIDTH)
        request = TileRequest(
            name=f"operand{number}",
            issuers=(Issuer.THREAD if tiling.on_wgmma else Issuer.BLOCK,),
            view=_view_of(operand, of, prelude, target),
            tile=tile,
            lines=rows,
            schedule=Schedule(),
            start=starts[operand.line],
        )
        feeds[operand] = choose_feed(TileFeed, request)
        starts[operand.line] += tile.bytes
    return feeds


def plan_pass(of: Pass, tiling: Tiling, crossing_sums: Tensor | None, target: Target) -> BackwardOption:
    prelude: list[Step] = []
    piece = piece_columns(of.held)
    staged = piece if tiling.on_wgmma else 0
    epilogues = [(each, epilogue_of(each, of.line, staged, f"held{n}_", target)) for n, each in enumerate(of.held)]
    extents = [*(index.extent for index in (of.step, of.member)), target.facts.count([*of.batch, of.line])]
    extents += [index.extent for index in (*of.batch, of.line)]
    option = BackwardOption(
        family="attention backward",
        template=f"attention_backward/{tiling.instruction}",
        name=f"attention_backward_{tiling.instruction}_{tiling.lines}x{tiling.steps}",
        needs=make.conjunction(make.apply(Op.LESS, e, MAX_EXTENT) for e in extents if e.op is not Form.CONST),
        prelude=prelude,
        stores=tuple(store for product in of.held for store in product.result.stores),
        threads=2 * tiling.lines + 128 * tiling.on_wgmma,
        problem=of,
        tiling=tiling,
        feeds=_feeds(of, tiling, prelude, target),
        epilogues=epilogues,
        piece_columns=piece,
        crossing_sums=crossing_sums,
    )
    shared = option.shared
    shared.add("held", BYTE, sum(feed.stage_bytes for feed in option.feeds_on(of.line)), alignment=1024)
    shared.add("stages", BYTE, tiling.stages, option.stage_bytes, alignment=1024)
    shared.add("weights", BYTE, _WEIGHT_BUFFERS * bool(of.crossing), option.weights_tile.bytes, alignment=1024)
    for variable in of.step_values:
        shared.add(variable.name, CType.of(variable.dtype), tiling.stages, tiling.steps)
    shared.add("ranges", INT, tiling.lines, 2)
    for name, count in {"held": 1, "stage": tiling.stages, "weight": _WEIGHT_BUFFERS}.items():
        shared.add(f"{name}_barriers", BARRIER, 2 * tiling.on_wgmma, count, alignment=8)
    shared.extend(regions_of(option.feeds_and_sinks))
    return option
