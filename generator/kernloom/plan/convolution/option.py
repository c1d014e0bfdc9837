"""The numbers of one convolution kernel. native/patches.h has its scheme."""

import math
from dataclasses import dataclass

from kernloom.hardware.dtypes import F32
from kernloom.hardware.mma import Mma
from kernloom.language import make
from kernloom.language.kinds import Op
from kernloom.language.tree import Expr, Tensor, accesses
from kernloom.plan.convolution.match import Layer
from kernloom.plan.convolution.passes import Pass, tile_windows
from kernloom.plan.lanes import Write
from kernloom.plan.option import Option, by_name
from kernloom.plan.structs import PASS_SHAPE, PATCHES, Parameter, Settings

CELL_BYTES = 16
PLACE_BYTES = 128  # after a stage's weights, for where its steps read


@dataclass(frozen=True)
class Line:
    """An access that steps along one axis with the column, so that its address is worked out once for a position."""

    name: str
    tensor: Tensor
    subscripts: tuple[Expr, ...]
    axis: int
    is_vector: bool


@dataclass(frozen=True)
class Sweep:
    """How the threads share a pass. Each takes one result's position at a time, and goes through the columns."""

    source: Pass
    along_columns: bool  # neighbouring threads take neighbouring columns, and not neighbouring positions
    column_lanes: int  # threads that share the same positions
    width: int  # columns in one access
    unroll: int  # accesses that a thread takes at a time
    writes: list[Write]
    write_lines: list[Line | None]
    read_lines: dict[Expr, Line]
    column_values: dict[Expr, Expr]  # variables for what all positions share, which waits in shared memory

    @property
    def lines(self) -> list[Line]:
        return [*filter(None, self.write_lines), *self.read_lines.values()]


@dataclass(kw_only=True)
class ConvolutionOption(Option):
    layer: Layer
    mma: Mma | None  # None if depthwise
    swaps: bool  # the MMA's rows are the output channels
    columns: int  # of a tile
    run: int  # the cells that each phase's MMAs run over
    unit: tuple[int, int]  # the columns and the run of one warpgroup, or of one warp on mma.sync
    stages: int
    stage_steps: int
    patch_cells: int
    blocks_at_once: int
    may_start_outside: bool  # a group's first channel may lie before the tensor's
    sweeps: list[Sweep]

    @property
    def phases(self) -> int:
        return math.prod(self.layer.inner_phases)

    @property
    def on_wgmma(self) -> bool:
        return self.mma is not None and self.mma.instruction == "wgmma"

    @property
    def windows(self) -> tuple[int, ...]:
        return tile_windows(self.layer.passes)

    @property
    def step_bytes(self) -> int:
        """Of weights."""
        return self.columns * (2 * CELL_BYTES if self.mma else F32.bytes)

    @property
    def weight_bytes(self) -> int:
        return self.stage_steps * self.step_bytes

    @property
    def stage_bytes(self) -> int:
        return self.weight_bytes + PLACE_BYTES

    @property
    def phase_pitch(self) -> int:
        """Neighbours in a row lie in different phases, and should lie in different banks."""
        return self.run if self.phases == 1 else self.run + (32 // self.layer.inner_phases[-1] - self.run) % 32

    @property
    def sum_pitch(self) -> int:
        """Spreads an MMA's results over the banks. Threads that read along the channels need it odd."""
        cells = self.phases * self.phase_pitch
        rest = 5 if any(sweep.along_columns for sweep in self.sweeps) else 8 if self.swaps else 4
        return cells + (rest - cells) % 32

    @property
    def sum_bytes(self) -> int:
        """With room for a window that hangs over the last row."""
        return (self.columns * self.sum_pitch + self.windows[-1]) * self.layer.sum_type.bytes

    @property
    def step_clocks(self) -> int:
        """Of a multiprocessor, which is bound by its tensor cores or by reading their operands."""
        if self.mma is None:
            return self.run * self.columns // 56
        if self.mma.instruction == "mma":
            return self.run * max(self.columns, 32) // 80
        return self.run * self.columns // (self.mma.m * self.mma.n) * max(self.mma.n // 2, 16 + self.mma.n // 4)

    @property
    def stored_rows(self) -> int:
        """Of results, that one row of the tile's positions gives."""
        passes = [sweep.source for sweep in self.sweeps if not sweep.along_columns]
        return sum(self.columns // each.column_window // math.prod(each.windows[:-1]) for each in passes)

    @property
    def copies_cells(self) -> bool:
        return self.layer.image.tensor.dtype is self.layer.convolution.types[0]

    @property
    def corner_exists(self) -> Expr:
        """Whether a group's own subscripts lie inside the image, along the axes that nothing else tests."""
        image = self.layer.image
        tested = {image.channel_axis, *(axis.number for axis in image.axes)}
        pairs = [
            pair
            for number, pair in enumerate(zip(image.corner, image.tensor.shape, strict=True))
            if number not in tested
        ]
        return make.conjunction(
            test for at, extent in pairs for test in (make.apply(Op.AT_MOST, 0, at), make.apply(Op.LESS, at, extent))
        )

    @property
    def kernel_suffixes(self) -> list[str]:
        return ["", "_program"]

    @property
    def settings(self) -> Settings:
        layer, slides = self.layer, [axis.slide for axis in self.layer.image.axes]
        has_phases = tuple(slide.phases is not make.ONE for slide in slides)
        # A stride that is known only at the call may be zero, and then every result reads the same place.
        is_strided = tuple(
            s.step is not make.ONE or not isinstance(s.phases.value, int) or s.phases is make.ZERO for s in slides
        )
        return {
            **({"Mma": self.mma} if self.mma else {}),
            "Element": layer.convolution.types[0],
            "Weight": layer.convolution.types[1],
            "Sum": layer.sum_type,
            "rank": len(slides),
            "threads": self.threads,
            "columns": self.columns,
            "run": self.run,
            "phases": self.phases,
            "unit_columns": self.unit[0],
            "unit_run": self.unit[1],
            "stages": self.stages,
            "stage_steps": self.stage_steps,
            "steps_at_once": min(self.stage_steps, 4) if self.on_wgmma else 1,
            "stage_bytes": self.stage_bytes,
            "step_bytes": self.step_bytes,
            "weight_bytes": self.weight_bytes,
            "patch_cells": self.patch_cells,
            "phase_pitch": self.phase_pitch,
            "sum_pitch": self.sum_pitch,
            "is_depthwise": self.mma is None,
            "on_wgmma": self.on_wgmma,
            "swaps": self.swaps,
            "widens": layer.sum_type.bits > 32,
            "may_start_outside": self.may_start_outside,
            "is_strided": is_strided,
            "has_phases": has_phases,
            "inner_phases": layer.inner_phases,
            **{f"Pass{number}": {"window": each.windows} for number, each in enumerate(layer.passes)},
        }

    @property
    def own_parameters(self) -> list[Parameter]:
        shapes = [Parameter(f"shape{number}", PASS_SHAPE) for number in range(len(self.sweeps))]
        return [Parameter("patches", PATCHES), *shapes]

    @property
    def expressions(self) -> list[Expr]:
        layer = self.layer
        spaces = [layer.space, *(each.space for each in layer.passes)]
        indices = [index for space in spaces for index in (*space.groups, space.column, *space.positions)]
        results = [expr for store in layer.results for expr in store.expressions]
        return [layer.convolution.weight, *layer.image.corner, self.corner_exists, *indices, *results]

    @property
    def tensors(self) -> list[Tensor]:
        read = [access.tensor for access in accesses(*self.expressions)]
        return by_name([self.layer.image.tensor, *read, *(store.target for store in self.layer.results)])

    @property
    def instructions(self) -> list[Mma]:
        return [self.mma] if self.mma else []
