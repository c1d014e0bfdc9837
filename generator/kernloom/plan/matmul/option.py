"""The numbers of one matmul kernel: a scheduler, feeds, a main loop and sinks."""

from dataclasses import dataclass

from kernloom.hardware.mma import Mma
from kernloom.language.tree import Expr, Tensor, accesses
from kernloom.plan.epilogue import Epilogue
from kernloom.plan.feeds.feed import Feed, Issuer, Source
from kernloom.plan.feeds.scales import ScaleFeed
from kernloom.plan.feeds.tile import TileFeed
from kernloom.plan.matmul.match import Matmul, Sum
from kernloom.plan.matmul.scheduler import Scheduler
from kernloom.plan.option import Option, by_name
from kernloom.plan.part import Part
from kernloom.plan.structs import INT, Parameter, Settings


@dataclass(frozen=True)
class Phase:
    """One run of the main loop: a left operand times one or more right operands, side by side."""

    suffix: str  # of its names in C++; empty if it is the only one
    sums: list[Sum]
    mma: Mma
    depth: int  # of a stage
    stage_bytes: int
    a: TileFeed
    b: list[TileFeed]
    scales: ScaleFeed | None
    promotes: bool  # each stage's product is added to the total outside the tensor cores

    @property
    def columns(self) -> int:
        return self.b[0].tile.rows

    @property
    def left_feeds(self) -> list[Feed]:
        return [self.a, *self.a.helpers]

    @property
    def feeds(self) -> list[Feed]:
        return [*self.left_feeds, *self.b, *([self.scales] if self.scales else [])]

    @property
    def thread_feeds(self) -> list[Feed]:
        return [feed for feed in self.feeds if feed.issuer is Issuer.THREAD]

    @property
    def looking_up(self) -> list[TileFeed]:
        """The feeds for which the one thread reads from memory which matrix they take. It does so once a tile."""
        tiles = (feed for feed in (self.a, *self.b) if feed.issuer is Issuer.THREAD)
        return [feed for feed in tiles if accesses(*feed.view.coordinates)]

    @property
    def warp_feeds(self) -> list[Feed]:
        return [feed for feed in self.feeds if feed.issuer is Issuer.WARP]

    @property
    def team_feeds(self) -> list[Feed]:
        return [feed for feed in self.feeds if feed.issuer is Issuer.WARPS]

    @property
    def a_in_registers(self) -> bool:
        return self.a.source is Source.REGISTERS

    @property
    def holds_stage(self) -> bool:
        return self.scales is not None and self.scales.holds_stage


@dataclass(kw_only=True)
class MatmulOption(Option):
    problem: Matmul
    tile: tuple[int, int, int]
    phases: list[Phase]
    epilogue: Epilogue
    stages: int
    strip: int | None  # if None, the call chooses
    slabs: int  # accumulators of 64 rows in a warpgroup, or of 16 rows in a warp
    warps_across: int = 1
    warpgroups: int = 0
    swap: bool = False
    pingpong: bool = False
    defer: bool = False
    preloads: bool = False  # the tiles that the epilogue reads come into registers under the main loop
    cluster: tuple[int, int] = (1, 1)
    splits: tuple[int, int] = (1, 1)  # the least and the most; the call chooses
    buffers: int = 0  # for staging, in each warp
    registers: tuple[int, int] | None = None  # for the producer and for each consumer

    @property
    def scheduler(self) -> Scheduler:
        ends = self.problem.group.tensor if self.problem.group else None
        across = self.problem.has_grouped_columns
        stubs = ends is not None and self.warpgroups == 2 and not self.pingpong and not across
        added = (store.target for store in self.stores if store.scatters and store.adds)
        scattered = next(added, None) if ends and self.warpgroups and not across else None
        return Scheduler(self.warpgroups > 0, ends, across, stubs, self.cluster, self.splits[1] > 1, scattered)

    @property
    def feeds(self) -> list[Feed]:
        return [feed for phase in self.phases for feed in phase.feeds]

    @property
    def loads_pieces(self) -> bool:
        return self.pingpong and len(self.epilogue.tiles) > 1 and not self.epilogue.groups.passes

    @property
    def holding_phases(self) -> list[Phase]:
        """Those with accumulators of their own. The others add to the first one's."""
        return self.phases[:1] if self.problem.is_chained else self.phases

    @property
    def feeds_and_sinks(self) -> list[Part]:
        return [*self.feeds, *self.epilogue.sinks]

    @property
    def headers(self) -> list[str]:
        return [*super().headers, *["folds"] * bool(self.epilogue.groups.passes)]

    @property
    def form(self) -> str:
        return self.template.replace("/", "_") + "_swapped" * self.swap

    @property
    def stage_bytes(self) -> int:
        return max(phase.stage_bytes for phase in self.phases)

    @property
    def scale_bytes(self) -> int:
        """Of a stage."""
        return max((phase.scales.stage_bytes for phase in self.phases if phase.scales), default=0)

    @property
    def read_operations(self) -> int:
        """What the epilogue's reads cost for each element, as measured in arithmetic operations."""
        return 100 * self.epilogue.stray_reads + (8 if self.preloads or self.loads_pieces else 36) * len(
            self.epilogue.tiles
        )

    @property
    def has_turns(self) -> bool:
        """Whether one spare warp has work at each stage."""
        return any(phase.warp_feeds for phase in self.phases)

    @property
    def has_team(self) -> bool:
        """Whether all of them have."""
        return any(phase.team_feeds for phase in self.phases)

    @property
    def spare_warps(self) -> int:
        """That run feeds. No more than the stages, or one might mistake a barrier's phase."""
        return min(3, self.stages) if self.has_turns or self.has_team else 0

    @property
    def fillers(self) -> int:
        """The arrivals that a full stage waits for. The phases share the ring, so they must agree on them."""
        (own,) = {sum(feed.arrivals for feed in phase.feeds) for phase in self.phases}
        return 1 + 32 * (self.has_turns + self.has_team * self.spare_warps) + own

    @property
    def lanes_read_stages(self) -> bool:
        """Each lane then arrives too, since racecheck orders only the arriving thread's own accesses."""
        return any(phase.scales or phase.a_in_registers for phase in self.phases)

    @property
    def readers(self) -> int:
        """The arrivals that hand back a stage: one from each warp of the cluster, and any from this block's lanes."""
        from_a_warp = self.scheduler.cluster_size + 32 * self.lanes_read_stages
        return 4 * (1 if self.pingpong else self.warpgroups) * from_a_warp

    def share_of(self, phase: Phase) -> int:
        """The terms of a stage whose registers are filled at once."""
        most = 4 if self.warpgroups == 4 else 8  # MMAs, each of which takes 4 registers
        steps = phase.depth // phase.mma.k
        return phase.mma.k * max((n for n in range(1, min(steps // 2, most) + 1) if steps % n == 0), default=1)

    def total_bytes(self, phases: list[Phase]) -> int:
        """Of a warp's accumulators."""
        return sum(16 * self.slabs * phase.columns * phase.sums[0].result.dtype.bytes for phase in phases)

    @property
    def settings(self) -> Settings:
        rows, columns, depth = self.tile
        common = {"rows": rows, "columns": columns, "depth": depth, "slabs": self.slabs}
        ring = {"threads": self.threads, "stages": self.stages, "stage_bytes": self.stage_bytes}
        own = self._warpgroup_settings if self.warpgroups else self._warp_settings
        return {**common, **ring, **own, **self.scheduler.settings, **super().settings}

    @property
    def _warp_settings(self) -> Settings:
        return {
            "warps_across": self.warps_across,
            "warp_columns": self.tile[1] // self.warps_across,
            **{f"Phase{phase.suffix}": {"Mma": phase.mma} for phase in self.phases},
        }

    @property
    def _warpgroup_settings(self) -> Settings:
        producer, consumer = self.registers or (0, 0)
        phases: Settings = {
            f"Phase{phase.suffix}": {
                "Mma": phase.mma,
                "columns": phase.columns,
                **({"share": self.share_of(phase)} if phase.a_in_registers else {}),
                "place_in_inbox": self.total_bytes(self.phases[:number]),
            }
            for number, phase in enumerate(self.phases)
        }
        return {
            "fillers": self.fillers,
            "readers": self.readers,
            "warpgroups": self.warpgroups,
            **({"spare_warps": self.spare_warps, "scale_bytes": self.scale_bytes} if self.spare_warps else {}),
            "producer_registers": producer,
            "consumer_registers": consumer,
            "inbox_bytes": self.total_bytes(self.holding_phases),
            "pieces": self.tile[1] // self.epilogue.piece_columns,
            **self.epilogue.settings(self.buffers),
            "pingpong": self.pingpong,
            "defers": self.defer,
            **({"looks_ahead": self.stages > 2} if any(phase.promotes for phase in self.phases) else {}),
            **phases,
        }

    @property
    def own_parameters(self) -> list[Parameter]:
        parameters = []
        for phase in self.phases:
            parameters += [parameter for feed in phase.feeds for parameter in feed.parameters]
            if not self.problem.limits:
                parameters.append(Parameter(f"steps{phase.suffix}", INT, "stages that one tile takes"))
        return [*parameters, *self.scheduler.parameters, *self.epilogue.parameters]

    @property
    def expressions(self) -> list[Expr]:
        problem = self.problem
        values = [e for total in problem.sums for e in (total.depth, total.row_scale, total.column_scale)]
        values += problem.limits or ()
        values += [expr for feed in self.feeds for expr in feed.expressions]
        return [*problem.batch, *problem.rows, *problem.columns, *values, *self.epilogue.expressions]

    @property
    def consumer_expressions(self) -> list[Expr]:
        """Those that the multiplying warps print."""
        operands = [expr for phase in self.phases if phase.a_in_registers for expr in phase.a.expressions]
        return [*self.epilogue.expressions, *operands]

    @property
    def tensors(self) -> list[Tensor]:
        group = [self.problem.group.tensor] if self.problem.group else []
        written = [tensor for part in self.feeds_and_sinks for tensor in part.written]
        return by_name([*group, *(access.tensor for access in accesses(*self.expressions)), *written])

    @property
    def instructions(self) -> list[Mma]:
        return [phase.mma for phase in self.phases]
