"""Checks a kernel, and gives the typed statements of each of its variants."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kernloom.faults import Faults, refuse, suggest
from kernloom.hardware.dtypes import BOOL, I64, TENSOR_TYPES, DType
from kernloom.language import make
from kernloom.language.assumptions import distinct_tensors
from kernloom.language.context import Context
from kernloom.language.extents import find_extents
from kernloom.language.facts import Facts
from kernloom.language.functions import check_function
from kernloom.language.kinds import Form
from kernloom.language.signature import Choice, Number, Parameter, Signature, fits
from kernloom.language.sizes import condition_of
from kernloom.language.statements import assigned_names, typed_statements
from kernloom.language.syntax import LEADING, parse
from kernloom.language.tree import Expr, Statement, Tensor, distinct_read, node, replace_nodes
from kernloom.spec.model import Kernel, Role, Text, Workload

SAVED_ALIGNMENT = 256  # as in native/host/call.cpp


@dataclass(frozen=True)
class Program:
    """One variant of a kernel."""

    choices: dict[str, Choice]
    tensors: dict[str, Tensor]  # the arguments, without the optional ones that this variant is not given
    scalars: dict[str, Expr]
    sizes: dict[str, Expr]  # the names that a condition may use
    requires: tuple[tuple[str, Expr], ...]
    facts: Facts
    statements: tuple[Statement, ...]
    absent: dict[str, Tensor]  # the optional ones that it is not given
    saved: tuple[Tensor, ...] = ()  # that lie dense in the argument of that name, each on a multiple of SAVED_ALIGNMENT
    origin: "Program | None" = None  # whose gradients it computes
    forward: "Program | None" = None  # which then gives it what is saved

    @property
    def accumulators(self) -> list[Tensor]:
        """Scratch memory that starts as zeros, and that gradients are scattered into."""
        updates = (statement.target for statement in self.statements if statement.target.role is Role.UPDATE)
        return list(dict.fromkeys(tensor for tensor in updates if tensor.name not in self.tensors))

    @property
    def promises(self) -> list[tuple[Tensor, Expr]]:
        """Each distinct tensor that a write goes through, with the extent that its entries must differ within."""
        axes = (pair for s in self.statements for pair in zip(s.subscripts, s.target.shape, strict=True))
        return list(dict.fromkeys((read.tensor, extent) for at, extent in axes if (read := distinct_read(at))))

    @property
    def title(self) -> str:
        return ", ".join(f"{name} = {str(choice).lower()}" for name, choice in self.choices.items())


def check_kernel(kernel: Kernel, signature: Signature) -> list[Program]:
    faults = Faults()
    for function in kernel.functions.values():
        with faults.gathered():
            check_function(function, kernel.functions)
    for workload in kernel.workloads:
        with faults.gathered():
            check_workload(workload, signature)
    programs = []
    for combination in itertools.product(*signature.variants.values()):
        with faults.gathered():
            programs.append(_program(kernel, signature, dict(zip(signature.variants, combination, strict=True))))
        faults.raise_any()
    return programs


def check_workload(workload: Workload, signature: Signature) -> None:
    scalars = {scalar.name: scalar for scalar in signature.scalars}
    known = [*signature.sizes, *scalars, *signature.variants]
    for name, value in workload.values.items():
        if name not in known:
            raise refuse(
                workload.at, f"`{name}` in this workload is not a size, a scalar or a variant", suggest(name, known)
            )
        if name in signature.variants:
            good = TENSOR_TYPES.get(str(value), value) in signature.variants[name]
        else:
            good = fits(value, I64, is_size=True) if name in signature.sizes else fits(value, scalars[name].dtype)
        if not good:
            fix = "remove the quotes" if isinstance(value, str) and value.isdigit() else None
            raise refuse(workload.at, f"`{name}` cannot be {value!r} in a workload", fix)
    if missing := [
        size
        for size in signature.sizes
        if size not in workload.values
        and size not in signature.variants
        and (size not in scalars or scalars[size].default is None)
    ]:
        raise refuse(workload.at, f"this workload does not give {', '.join(missing)}")


def _program(kernel: Kernel, signature: Signature, choices: dict[str, Choice]) -> Program:
    types = {name: choice for name, choice in choices.items() if isinstance(choice, DType)}
    fixed = {name: choice for name, choice in choices.items() if not isinstance(choice, DType)}
    sizes = {name: make.const(fixed[name]) if name in fixed else make.size(name) for name in signature.sizes}
    fixed_sizes = {make.size(name): value for name, value in sizes.items() if name in fixed}
    hand_written = any(schedule.kind == "cuda" for schedule in kernel.schedules)
    declared, scalars, absent = {}, {}, {}
    for parameter in (*signature.parameters, *signature.locals):
        name, dtype = parameter.name, types[parameter.dtype] if isinstance(parameter.dtype, str) else parameter.dtype
        if dtype.bits > 64 and not hand_written:
            raise refuse(parameter.at, f"{dtype} exists only for `kind: cuda` schedules", "use i64 or u64")
        if parameter.shape is not None:
            declared[name] = _tensor(parameter, dtype, fixed_sizes)
            if parameter.default is not None and not choices[name]:
                absent[name] = _constant(parameter.default, dtype)
        elif name in fixed and not parameter.is_size:
            scalars[name] = _constant(fixed[name], dtype)
        elif not parameter.is_size:
            given = node(Form.SCALAR, dtype.computed, value=name)
            scalars[name] = make.cast(given, dtype) if dtype.is_float else given
    declared |= {name: replace(declared[name], distinct=True) for name in distinct_tensors(kernel.assume, declared)}
    tensors = {name: t for name, t in declared.items() if t.role is not Role.INTERMEDIATE and name not in absent}
    # In a condition, types compare as numbers, so that `T == bf16` works.
    numbers = {dtype: make.const(number) for number, dtype in enumerate(dict.fromkeys(TENSOR_TYPES.values()))}
    visible = {name: numbers[dtype] for name, dtype in (TENSOR_TYPES | types).items() if types} | sizes
    visible |= {name: make.const(v, BOOL if isinstance(v, bool) else I64) for name, v in fixed.items() if v % 1 == 0}
    requires = tuple((" ".join(text.value.split()), condition_of(text, visible)) for text in kernel.requires)
    facts = Facts()
    facts.assume_shapes(tensors.values())
    for _, condition in requires:
        facts.assume(condition)
    for tensor in tensors.values():
        if tensor.dtype.is_packed:
            facts.assume(make.divides(2, tensor.shape[-1]))
    program = Program(
        choices, tensors, scalars, visible, requires, facts, (), {name: declared[name] for name in absent}
    )
    if not kernel.compute:
        if signature.locals or not hand_written:
            fix = "add one, or remove `locals`" if hand_written else "add one, or a `kind: cuda` schedule"
            raise refuse(kernel.name.at, f"`{kernel.name}` has no `compute`", fix)
        return program
    values = {name: value for name, value in (sizes | scalars).items() if name != LEADING}
    source = kernel.compute.value
    context = Context(source, declared, values, types, kernel.functions, visible, {}, facts, set(), absent)
    return replace(program, statements=_compute(kernel.compute, signature, context))


def _constant(number: Number, dtype: DType) -> Expr:
    return make.cast(make.const(number, dtype.computed), dtype)


def _tensor(parameter: Parameter, dtype: DType, fixed_sizes: Mapping[Expr, Expr]) -> Tensor:
    shape = tuple(make.refold(replace_nodes(extent, fixed_sizes)) for extent in parameter.shape or ())
    has_own_last_axis = len(shape) > parameter.has_leading_axes
    if dtype.is_packed and (not has_own_last_axis or (shape[-1].op is Form.CONST and shape[-1].integer % 2)):
        raise refuse(parameter.at, f"{dtype} is packed two to a byte, so its last axis must be even")
    return Tensor(parameter.name, dtype, shape, parameter.role)


def _compute(text: Text, signature: Signature, context: Context) -> tuple[Statement, ...]:
    code, declared = parse(text), dict(context.tensors)
    assigned = assigned_names(code)
    results = [*signature.with_role(Role.OUTPUT), *signature.locals]
    taken = {*context.values, *declared, *assigned}
    context.extents = find_extents(code, declared, context.sizes, taken, context.facts)
    context.unwritten = assigned - {*context.values, *declared} | {result.name for result in results}
    faults = Faults()
    statements = typed_statements(code, context, faults)
    for result in results:
        with faults.gathered():
            if result.name not in assigned:
                alike = suggest(result.name, assigned - declared.keys())
                fix = f"add a statement `{result.name}[…] = …`" + (f"; {alike}" if alike else "")
                sort = "output" if result.role is Role.OUTPUT else "local"
                raise refuse(result.at, f"`compute` never writes the {sort} `{result.name}`", fix)
    faults.raise_any()
    return statements
