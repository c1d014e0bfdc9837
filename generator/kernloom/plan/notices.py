"""Tells an author where a plan is slower than the spec needs to be, with the cause and the cure."""

from collections.abc import Iterator, Sequence

from kernloom.hardware.dtypes import BF16, F16
from kernloom.language.kinds import Form, Reducer
from kernloom.language.program import Program
from kernloom.language.show import show
from kernloom.language.tree import Expr, Statement, Tensor, find
from kernloom.plan.convolution.spelling import with_joined_sums
from kernloom.plan.costs import Sizes, Work, bytes_of, least_work, scalar_reads
from kernloom.plan.factors import has_two_sides
from kernloom.plan.families import Launch, fit
from kernloom.plan.fusion import expressions_of, tensors_read
from kernloom.plan.model import Misfit, Notice, Target
from kernloom.plan.partition import Partition
from kernloom.plan.products import is_direct, product_of
from kernloom.plan.scratch import allocated_by, stored_by
from kernloom.plan.sinks.row_fold import FOLDED_COLUMNS
from kernloom.plan.staging import require_worth_staging
from kernloom.spec.model import Role

_MOST_SLOWDOWN = 3
_MOST_SCRATCH = 2  # times the kernel's own tensors
_RANGE_FROM_DATA = (
    "its range comes from data, and its term is more than two 16-bit matrices read at that index; write it as"
    " `term if start <= m and m < stop else 0`, over the whole axis"
)


def notices_for(partition: Partition, program: Program, target: Target) -> list[Notice]:
    notices = []
    explained: set[int | None] = set()  # statements
    for run, misfit in partition.slow_attentions:
        notices.append(Notice(f"its attention is slow, and stores its scores: {misfit}", run[0].source))
        explained |= {statement.source for statement in run}
    for sizes in target.sizes:
        notices += _missed_products(partition.launches_at(sizes), target)
    explained |= {notice.source for notice in notices}
    for find_cliff in (_too_much_scratch, _too_slow):
        cliffs = (find_cliff(partition.launches_at(at), program, at) for at in target.sizes if partition.launches)
        cliff = next(filter(None, cliffs), None)
        if cliff and cliff.source not in explained:
            notices.append(cliff)
            explained.add(cliff.source)
    return notices


def _missed_products(launches: Sequence[Launch], target: Target) -> Iterator[Notice]:
    for launch in launches:
        for statement in launch.run if launch.problem.family == "reduce" else ():
            if has_two_sides(statement.value):
                reason = _why_missed(statement, target.for_a_trial())
                yield Notice(f"`{statement.text}` misses the tensor cores: {reason}", statement.source)
        for statement in (each for each in launch.run if each.value.op in (Form.LOOP, Form.RECURRENCE)):
            if any(map(_is_a_dense_product, find(Form.LOOP, statement.value))):
                reason = _RANGE_FROM_DATA if statement.value.op is Form.LOOP else "it reads a state"
                yield Notice(f"`{statement.text}` misses the tensor cores: {reason}", statement.source)


def _is_a_dense_product(loop: Expr) -> bool:
    """Of 16-bit matrices, whose rows share their range."""
    reads = [read for read in find(Form.READ, loop.body) if read.uses(*loop.bound)]
    sides = [read.free - loop.count.free for read in reads if read.tensor.dtype in (BF16, F16)]
    sides += [read.free for read in find(Form.PREVIOUS, loop.body)]
    return loop.reducer is Reducer.SUM and any(a - b and b - a for a in sides for b in sides)


def _why_missed(statement: Statement, target: Target) -> str:
    try:
        product = product_of(statement.value, target)
        if product is None:
            return (
                "its term is not one value for the row times one for the column; move each condition, cast or"
                " function onto the operand that it belongs to, or out of the sum"
            )
        if not all(is_direct(product, side, target) for side in (0, 1)):
            require_worth_staging(statement, product, target)
        fit("matmul", [statement], {statement.target}, target)
    except Misfit as misfit:
        return str(misfit)
    return "it shares a launch with other reductions"


def _at(sizes: Sizes) -> str:
    return "at " + ", ".join(f"{name}={value}" for name, value in sizes.items()) + ", " if sizes else ""


def _why_stored(tensor: Tensor, launch: Launch, launches: Sequence[Launch], program: Program) -> str:
    writer = next(statement for statement in launch.run if statement.target == tensor)
    written = next(statement for statement in program.statements if statement.source == writer.source)
    if writer.value.op is Form.READ and writer.value.tensor.role is Role.UPDATE and writer.text != written.text:
        return (
            f"`{writer.value.tensor.name}` is copied, since other threads read it while it is written;"
            " write the result to an output"
        )
    if writer.folds:
        return (
            f"a product's epilogue leaves one result for each {FOLDED_COLUMNS} columns; work on fewer rows in each call"
        )
    later = launches[launches.index(launch) + 1 :]
    readers = [each for each in later if tensor in tensors_read(each.problem.stores)]
    if writer.text != written.text and any(each.problem.family == "matmul" for each in readers):
        return (
            f"its operand `{writer.text}` is stored first, since the tensor cores read only plain tensors;"
            " pass that operand in as a tensor, or work on a part of it in each call"
        )
    return (
        f"its result is stored for a later launch, since {launch.not_fused};"
        " work on fewer rows in each call, or give what follows the same rows and columns"
    )


def _notice_at(launch: Launch, tensor: Tensor, text: str) -> Notice:
    return Notice(text, next(statement.source for statement in launch.run if statement.target == tensor))


def _too_much_scratch(launches: Sequence[Launch], program: Program, sizes: Sizes) -> Notice | None:
    owners = {tensor: launch for launch in launches for tensor in allocated_by(launch)}
    scratch = sum(bytes_of(tensor, sizes) for tensor in owners)
    own = sum(bytes_of(tensor, sizes) for tensor in program.tensors.values())
    if not scratch > _MOST_SCRATCH * own > 0:
        return None
    largest = max(owners, key=lambda tensor: bytes_of(tensor, sizes))
    cause = _why_stored(largest, owners[largest], launches, program)
    text = f"{_at(sizes)}scratch memory is {scratch / own:,.1f} times its tensors: {cause}"
    return _notice_at(owners[largest], largest, text)


def _too_slow(launches: Sequence[Launch], program: Program, sizes: Sizes) -> Notice | None:
    works = [launch.work(sizes) for launch in launches]
    needed = least_work([each.changed(with_joined_sums) for each in program.statements], sizes).microseconds
    ratio = sum(work.microseconds for work in works) / needed
    if ratio <= _MOST_SLOWDOWN:
        return None
    work, launch = max(zip(works, launches, strict=True), key=lambda pair: pair[0].microseconds)
    tensor, cause = _why_slow(launch, work, needed, launches, program, sizes)
    text = f"{_at(sizes)}it will take about {ratio:,.1f} times as long as its bytes and operations need: {cause}"
    return _notice_at(launch, tensor, text)


def _why_slow(
    slowest: Launch, work: Work, needed: float, launches: Sequence[Launch], program: Program, sizes: Sizes
) -> tuple[Tensor, str]:
    """The value whose statement is to blame, and what to say of it."""
    if work.computing_microseconds > max(work.moving_microseconds, needed):
        if slowest.problem.family == "convolution" and work.products:
            return slowest.run[0].target, (
                "its convolution fills only part of each MMA; it is fastest with a multiple of 16 channels in,"
                " and of 64 out"
            )
        if slowest.problem.family == "recurrence" and find(Form.LOOP, *expressions_of(slowest.run)):
            return slowest.run[-1].target, (
                "each element of a step runs its own loop over the state, so a scan of the state costs its length"
                " squared; keep the state short"
            )
        for statement in slowest.run:
            if reads := scalar_reads(statement):
                return statement.target, (
                    f"`{show(reads[0], depth=4)}` is loaded one element at a time; let its last axis step by one"
                    " with the last index of the result, or with the summed index"
                )
        return slowest.run[-1].target, (
            "it computes some values anew for each element that uses them; declare such a value as an output"
        )
    stored = max(stored_by(slowest), key=lambda tensor: bytes_of(tensor, sizes), default=None)
    if stored and bytes_of(stored, sizes) > work.bytes / 4 and work.microseconds > needed:
        return stored, _why_stored(stored, slowest, launches, program)
    reason = slowest.not_fused or launches[0].not_fused
    return slowest.run[-1].target, (
        f"each of its {len(launches)} launches passes over memory again, since {reason};"
        " statements share a launch when they run over the same rows and columns"
    )
