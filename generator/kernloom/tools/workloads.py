"""A kernel's workloads: which variant each one is, and the operations and bytes that the spec asks for."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernloom.faults import refuse
from kernloom.hardware.dtypes import DType
from kernloom.language import make
from kernloom.language.algebra import evaluate
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, accesses, find, free_indices, walk
from kernloom.plan.attention.mask import KeyRange
from kernloom.plan.attention.option import AttentionOption
from kernloom.plan.costs import usual_extent
from kernloom.plan.model import KernelPlan, VariantPlan
from kernloom.plan.sizes import applies_to, sizes_of
from kernloom.spec.model import Role
from kernloom.tools.draws import TYPICAL
from kernloom.tools.inputs import draw, draw_scalars, integer_uses, shape_of
from kernloom.tools.reference import Reference
from kernloom.tools.work import is_legal

_MOST_MASK_ROWS = 1 << 24  # that are evaluated; a larger mask counts as leaving every score


@dataclass(frozen=True)
class Run:
    """One workload of one variant."""

    plan: KernelPlan
    variant: VariantPlan
    sizes: dict[str, int]
    scalars: dict[str, Any]
    given: Mapping[str, Any]

    @property
    def title(self) -> str:
        return " ".join(
            f"{name}={str(value).lower()}" for name, value in {**self.given, **self.variant.program.choices}.items()
        )


@dataclass(frozen=True)
class Cost:
    operations: float
    bytes: float
    multiplies: DType | None  # on the tensor cores


def runs_of(plan: KernelPlan) -> Iterator[Run]:
    for workload in plan.kernel.workloads:
        for variant in next(iter(plan.variants.values())):
            program = variant.program
            if not applies_to(workload, program):
                continue
            sizes = sizes_of(workload, plan.signature, program)
            if not is_legal(program, sizes):
                raise refuse(workload.at, f"this workload breaks what `{plan.name}` requires of its sizes")
            scalars = draw_scalars(plan.signature, program, sizes, np.random.default_rng(0), TYPICAL, workload.values)
            yield Run(plan, variant, sizes, scalars, workload.values)


def visible_share(run: Run, key: Expr, seen: KeyRange) -> float:
    """Of attention's scores, the share that its mask leaves, with integer inputs as `bench` draws them."""
    program = run.variant.program
    if not (keys := evaluate(key.extent, run.sizes)):
        return 1
    bounds = [seen.low or make.ZERO, seen.high or key.extent]
    tensors, uses, rng = (
        {access.tensor for access in accesses(*bounds)},
        integer_uses(program),
        np.random.default_rng(0),
    )
    if any(tensor.role is Role.INTERMEDIATE for tensor in tensors):
        return 1
    indices = tuple(dict.fromkeys(index for bound in bounds for index in free_indices(bound)))
    if not 0 < math.prod(evaluate(index.extent, run.sizes) for index in indices) <= _MOST_MASK_ROWS:
        return 1
    arguments = run.scalars | {
        t.name: draw(t.dtype, shape_of(t, run.sizes), uses.get(t.name), run.sizes, rng, TYPICAL) for t in tensors
    }
    low, high = (
        np.clip(value.exact, 0, keys) for value in Reference(program, run.sizes, arguments).over(indices, *bounds)
    )
    return float(np.mean(np.maximum(high - low, 0))) / keys


def cost_of(run: Run) -> Cost:
    """Where there are matrix products only they count, as is the custom. Each element that is touched moves once."""
    program = run.variant.program

    def space(expr: Expr) -> int:
        return math.prod(
            max(0, evaluate(usual_extent(index), run.sizes)) for index in {*free_indices(expr), *expr.bound}
        )

    values = [statement.value for statement in program.statements]
    multiplies = next((mma.a for option in run.variant.launched for mma in option.instructions), None)
    if multiplies:
        sums = [r for r in find(Form.REDUCE, *values) if r.reducer is Reducer.SUM and r.body.op is Op.MULTIPLY]
        attention = next((option for option in run.variant.launched if isinstance(option, AttentionOption)), None)
        share = visible_share(run, attention.problem.key, attention.problem.keys) if attention else 1
        operations = 2 * sum(map(space, sums)) * share
    else:
        costs: dict[Form | Op, int] = {Form.SOFTMAX: 4, **dict.fromkeys((Form.REDUCE, Form.LOOP, Form.SCAN, *Op), 1)}
        operations = sum(costs.get(expr.op, 0) * space(expr) for expr in walk(*values) if expr.dtype.is_float)
    moved = 0.0
    for tensor in program.tensors.values():
        whole = math.prod(shape_of(tensor, run.sizes))
        reads = [
            space(a) if a.op is Form.READ else whole
            for s in program.statements
            for a in accesses(*s.expressions)
            if a.tensor == tensor
        ]
        writes = [
            (math.prod(evaluate(i.extent, run.sizes) for i in s.indices), s.adds)
            for s in program.statements
            if s.target == tensor
        ]
        reads += [count for count, adds in writes if adds]
        touched = min(whole, sum(reads)) + min(whole, sum(count for count, _ in writes))
        moved += (touched if program.statements else whole * (1 + (tensor.role is Role.UPDATE))) * tensor.dtype.bits / 8
    return Cost(operations, moved, multiplies)
