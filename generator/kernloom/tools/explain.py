"""`kernloom explain`: a plan, with every number that was derived for it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from kernloom.build.reports import Usage, usage_of
from kernloom.emit.context import Context
from kernloom.emit.kernel import config_header, kernel_files, source_name
from kernloom.hardware.architectures import Architecture
from kernloom.hardware.descriptor import Descriptor
from kernloom.hardware.dtypes import TF32
from kernloom.hardware.tensor_map import Box
from kernloom.language import make
from kernloom.language.kinds import Op
from kernloom.language.program import Program
from kernloom.language.show import show, show_tensor
from kernloom.plan.attention.mma import RowsAttention
from kernloom.plan.attention.option import AttentionOption
from kernloom.plan.attention.wgmma import WgmmaAttention
from kernloom.plan.convolution.option import ConvolutionOption
from kernloom.plan.cuda import CudaOption
from kernloom.plan.feeds.converted_tile import ConvertedTile
from kernloom.plan.feeds.tile import TileFeed
from kernloom.plan.feeds.tma_tile import TmaTile
from kernloom.plan.feeds.tma_window import TmaWindow
from kernloom.plan.map.option import MapOption
from kernloom.plan.matmul.option import MatmulOption
from kernloom.plan.model import KernelPlan
from kernloom.plan.option import Option, Step
from kernloom.plan.reduce.apart import ApartOption
from kernloom.plan.reduce.option import ReduceOption
from kernloom.plan.sinks.sink import Sink
from kernloom.plan.sinks.tma_store import TmaStore
from kernloom.plan.views import View


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _tensor_map(name: str, dims: list[str], box: list[int], settings: Box, element: str) -> str:
    swizzle, promotion = (f"{size}B" if size else "none" for size in (settings.swizzle, settings.l2_promotion))
    return (
        f"tensor map of {name}, innermost first: {element}, dims [{', '.join(dims)}], box {box}, swizzle {swizzle},"
        f" L2 promotion {promotion}, zero fill; strides come from the call"
    )


def _view_map(view: View, box: Box, element: str) -> str:
    dims = [show(make.product(span.index.extent for span in spans)) for spans in (view.columns, view.rows)]
    dims += [show(view.tensor.shape[axis]) for axis, _ in view.outer]
    return _tensor_map(view.tensor.name, dims, [*box.extents[::-1], *(1 for _ in view.outer)], box, element)


def _descriptor(name: str, descriptor: Descriptor, major: str) -> str:
    return (
        f"descriptor of {name}: {descriptor.bits:#018x} = start address {descriptor.start},"
        f" leading offset {descriptor.leading_offset},"
        f" stride offset {descriptor.stride_offset}, base offset {descriptor.base_offset}, layout {descriptor.layout},"
        f" {major}"
    )


def _operand(feed: TileFeed, stage: int) -> Iterator[str]:
    name, tile = feed.view.tensor.name, feed.tile
    if not isinstance(feed, TmaTile):
        yield f"{name} arrives by {feed.engine}, and is read from {feed.source.value}"
        return
    yield _view_map(feed.view, feed.box, "f32 rounded to tf32" if feed.dtype is TF32 else str(feed.dtype))
    if isinstance(feed, ConvertedTile):
        yield f"{name} is converted to {feed.operand.dtype} in registers, in about {feed.operations} operations each"
        return
    yield _descriptor(name, tile.descriptor(stage + feed.request.start), "K-major" if tile.k_major else "MN-major")
    yield f"  its k-steps start at {[tile.offset(0, k) for k in range(0, tile.depth, 32 // feed.dtype.bytes)]}"
    if not feed.view.is_natural:
        yield (
            f"  `{name}` is repacked into scratch memory,"
            f" unless its strides make axis {feed.view.columns[-1].axis} contiguous"
        )


def _result(sink: Sink) -> str:
    if isinstance(sink, TmaStore):
        return _view_map(sink.view, sink.box, str(sink.box.dtype))
    return f"{sink.target.name} is stored {sink.engine}"


def _matmul(option: MatmulOption) -> Iterator[str]:
    rows, columns = (", ".join(index.name for index in side) for side in (option.problem.rows, option.problem.columns))
    yield (
        f"tile {' x '.join(map(str, option.tile))} over ({rows}) x ({columns}),"
        f" {option.stages} stages of {option.stage_bytes:,} bytes" + f", strips of {option.strip}" * bool(option.strip)
    )
    if option.splits[1] > 1:
        yield f"the sum is split among {' to '.join(map(str, dict.fromkeys(option.splits)))} blocks of a cluster"
    if option.registers:
        yield (
            f"{option.warpgroups} warpgroups multiply, with {option.registers[1]} registers a thread;"
            f" the producer keeps {option.registers[0]}"
        )
    for phase in option.phases:
        yield f"{phase.mma.name}" + f", promoted to f32 every {phase.depth} terms" * phase.promotes
        for feed in (phase.a, *phase.b) if option.warpgroups else ():
            yield from _operand(feed, 0)
    yield from map(_result, option.epilogue.sinks)


def _attention(option: AttentionOption) -> Iterator[str]:
    problem = option.problem
    yield (
        f"tile {option.tile[0]} queries x {option.tile[1]} keys, {option.stages} stages,"
        f" {option.score_mma.name} and {option.value_mma.name}"
    )
    low, high = (
        show(bound, depth=8) if bound else end
        for bound, end in ((problem.keys.low, "0"), (problem.keys.high, show(problem.key.extent)))
    )
    yield f"visits keys from {low} up to {high}" + (
        f", and tests `{show(problem.also_seen)}` on each" if problem.also_seen is not make.TRUE else ""
    )
    if isinstance(option, WgmmaAttention):
        for role, feed in option.feeds.items():
            yield from _operand(feed, option.shared.at(role))
        yield from map(_result, option.epilogue.sinks)
        yield from ["scratch: a tile counter of 4 bytes"] * problem.mask_moves
    elif isinstance(option, RowsAttention) and option.splits != 1:
        yield (
            f"scratch: if the keys are split, {4 * (problem.channel.extent.integer + 2)} bytes for each row and part,"
            " which a second launch merges"
        )


def _convolution(option: ConvolutionOption) -> Iterator[str]:
    space = option.layer.space
    phases = f" of each of {option.phases} phases" * (option.phases > 1)
    yield (
        f"tile of {option.columns} along {space.column.name} by up to {option.run}{phases}"
        f" along ({', '.join(index.name for index in space.positions)}),"
        f" {option.mma.name if option.mma else 'on the ordinary cores'}"
    )
    yield f"`{option.layer.image.tensor.name}` arrives in patches of up to {option.patch_cells:,} cells of 16 bytes"
    yield "scratch: the weights, which a first launch lays out"
    for each in option.layer.passes:
        windows = f", from windows of {len(each.sums)} sums" * (len(each.sums) > 1)
        yield f"a pass over the tile stores {', '.join(store.target.name for store in each.stores)}{windows}"


def _details(option: Option) -> Iterator[str]:
    yield from option.described()
    if isinstance(option, ConvolutionOption):
        yield from _convolution(option)
    elif isinstance(option, MatmulOption):
        yield from _matmul(option)
    elif isinstance(option, AttentionOption):
        yield from _attention(option)
    elif isinstance(option, ReduceOption):
        passes = "; then ".join(", ".join(reduction.kind for reduction in each) for each in option.passes)
        yield (
            f"rows ({', '.join(i.name for i in option.rows)}), columns ({', '.join(i.name for i in option.columns)}):"
            f" {passes}"
        )
        if option.resident:
            yield (
                f"keeps rows of up to {option.threads * option.unroll * option.width * option.max_cluster:,} elements"
                f" in registers, in up to {option.max_cluster} blocks"
            )
        else:
            yield (
                "scratch: if a row is cut into parts,"
                f" {sum(r.state_bytes for r in option.reductions)} bytes for each row and part,"
                " and a launch for each pass"
            )
    elif isinstance(option, MapOption):
        yield f"vectors of {option.width} along {option.indices[-1].name}" + (
            f", in tiles of {option.side} x {option.side}" if option.staged else f", {option.unroll} at a time"
        )
    elif isinstance(option, CudaOption):
        yield (
            f"grid [{', '.join(map(show, option.grid))}], cluster [{', '.join(map(show, option.cluster))}],"
            f" shared_bytes {show(option.shared_bytes)}"
        )
        yield from (
            f"{name} is {mma.name}, with {mma.registers} accumulator registers" for name, mma in option.mmas.items()
        )
        for tensor, box in option.maps.items():
            yield _tensor_map(
                tensor.name,
                [show(extent) for extent in tensor.shape[::-1]],
                list(box.extents[::-1]),
                box,
                str(tensor.dtype),
            )
            if option.mmas and box.row_bytes == (box.swizzle or 16):
                for k_major in (True, False):
                    yield _descriptor(
                        tensor.name, box.operand_tile(k_major).descriptor(), "if K-major" if k_major else "if MN-major"
                    )


def _serves(option: Option) -> str:
    by_im2col = any(isinstance(part, TmaWindow) for part in option.feeds_and_sinks)
    needs = make.TRUE if option.family == "attention" or by_im2col else option.needs
    terms = [show(condition) for condition in (option.when, needs) if condition is not make.TRUE]
    terms += ["the channels fill rows of 128 bytes, and TMA can describe the window"] * by_im2col
    terms += [f"{', '.join(tensor.name for tensor in option.vectors)} aligned for vectors"] * bool(option.vectors)
    terms += [f"the rows of {', '.join(option.merged)} run on into each other"] * bool(option.merged)
    if isinstance(option, ReduceOption) and option.skew:
        terms.append(f"rows of {', '.join(tensor.name for tensor in option.skew.in_phase)} misaligned alike")
    terms += ["the cost model expects it to be the fastest"] * (
        option.family in ("matmul", "convolution") and not option.schedule
    )
    terms += ["the row fits"] * (isinstance(option, ReduceOption) and option.resident)
    return (
        "when " + " and ".join(f"({term})" if " or " in term else term for term in terms)
        if terms
        else "for any sizes that are left"
    )


def _step(step: Step, context: Context, usage: Mapping[str, Usage]) -> Iterator[str]:
    for option in step.options:
        origin = "built in" if not option.schedule else str(option.schedule.at)
        if option.family != "sequence":
            yield f"schedule {option.name} ({origin}), {_serves(option)}"
        elif len(step.options) > 1:
            when = make.conjunction([option.when, option.needs])
            is_apart = isinstance(option, ApartOption)
            reason = "an input lies across the result" if is_apart else "the cost model expects it to be the fastest"
            if_fastest = f" and {reason}" * bool(option.template)
            yield "otherwise:" if when is make.TRUE else f"when {show(when)}{if_fastest}:"
        for number, earlier in enumerate(option.prelude, 1):
            yield from (
                _indented(_launch(earlier, f"launch {number}", context, usage))
                if option.template
                else _launch(earlier, f"launch {number}", context, usage)
            )
        if option.family == "sequence":
            continue
        yield from _indented(_details(option))
        regions = [region for region in option.shared.regions.values() if region.bytes]
        if regions:
            yield f"  shared memory, {option.shared.bytes:,} bytes: " + ", ".join(
                f"{r.name} at {r.offset} ({r.bytes})" for r in regions
            )
        built = usage.get(context.symbol(option))
        yield f"  up to {option.threads} threads" + (
            f"; {built.registers} registers at entry, {built.spilled_bytes} bytes of spills"
            + ", serialised wgmma" * built.serialised
            if built
            else ""
        )


def _launch(step: Step, title: str, context: Context, usage: Mapping[str, Usage]) -> Iterator[str]:
    yield f"{title}: {step.family}"
    yield from (f"  | {statement}" for statement in step.statements)
    yield from (f"  scratch: {tensor.name}, {show_tensor(tensor)}" for tensor in step.scratch)
    yield from _indented(_step(step, context, usage))
    if step.not_fused:
        yield f"  not fused with what follows: {step.not_fused}"


def built_usage(plan: KernelPlan, arch: Architecture, out: Path) -> dict[str, Usage]:
    """Only from a build of this very code."""
    log = out / ".build" / "kernels" / f"{plan.name}.{arch.name}.fatbin.log"
    if not log.is_file():
        return {}
    files = kernel_files(plan, "kernels", simulated=False)

    def says(path: Path, generated: str) -> bool:
        return path.is_file() and path.read_text(encoding="utf-8") == files[generated]

    source, header = f"src/{source_name(plan.name, arch, list(plan.variants))}.cu", config_header(plan.name, arch)
    built = (out / "src" / f"{plan.name}{suffix}.cu" for suffix in ("", f".{arch.name}"))
    is_current = says(out / "include" / header, f"include/{header}") and any(says(path, source) for path in built)
    return usage_of(log.read_text(encoding="utf-8")) if is_current else {}


def _saved(program: Program) -> str:
    if not program.saved:
        return "nothing is saved"
    parts = ", ".join(f"{tensor.name}: {show_tensor(tensor)}" for tensor in program.saved)
    sizes = (make.product([make.const(tensor.dtype.bytes), *tensor.shape]) for tensor in program.saved)
    return f"{show(program.facts.simplify(make.combine(Op.ADD, sizes, make.ZERO)))} bytes are saved ({parts})"


def explain(plan: KernelPlan, out: Path) -> str:
    lines = []
    for arch, variants in plan.variants.items():
        usage = built_usage(plan, arch, out)
        for variant in variants:
            root, context = variant.root, Context(plan, arch, variant, simulated=False)
            count = max(len(option.prelude) for option in root.options) if root.family == "sequence" else 1
            lines.append(
                f"{plan.name}{f' ({variant.program.title})' * bool(variant.program.choices)} on {arch.name}:"
                f" {count} launch{'es' * (count > 1)}"
            )
            if variant.program.origin:
                lines.append(f"  {_saved(variant.program)}, and these statements are derived:")
                lines += [f"    {statement.text}" for statement in variant.program.statements]
            lines += _indented(
                _step(root, context, usage) if root.family == "sequence" else _launch(root, "launch 1", context, usage)
            )
        lines += [f"  registers and spills show once it is built into {out}"] * (not usage)
    return "\n".join([*lines, *(f"  notice: {notice}" for notice in plan.notices), ""])
