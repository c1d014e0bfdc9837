"""The programs of the two kernels that `backward` adds."""

from collections.abc import Sequence
from dataclasses import replace

from kernloom.faults import refuse
from kernloom.hardware.architectures import HOPPER
from kernloom.hardware.dtypes import U8
from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.program import Program, check_kernel
from kernloom.language.signature import Signature, read_signature
from kernloom.language.syntax import parse
from kernloom.language.tree import Expr, Statement, Tensor, find, rewrite, with_tensors
from kernloom.plan.costs import Sizes
from kernloom.plan.fusion import expressions_of
from kernloom.plan.gradients.attention import (
    PlainAttention,
    given_result,
    read_of,
    with_plain_attentions,
    with_value,
    without_masked_rows,
)
from kernloom.plan.gradients.reverse import Reverse
from kernloom.plan.gradients.saving import chosen_for_saving, reading_saved, saved_as, saved_bytes, stand_ins
from kernloom.plan.gradients.tape import NoGradient, Tape
from kernloom.plan.lowering import inlined
from kernloom.plan.model import Target
from kernloom.plan.sizes import planning_sizes
from kernloom.spec.model import Kernel, Role
from kernloom.spec.training import SAVED, gradient_name, kernels_for_training

_SAVED = Tensor(SAVED, U8, (make.ZERO,), Role.OUTPUT)  # its length follows once all variants are derived


def programs_for_training(kernel: Kernel, origin: Kernel) -> tuple[Signature, list[Program]]:
    own_signature = read_signature(origin)
    _, backward = kernels_for_training(origin)
    programs = [
        _Derivation(backward, origin, program, planning_sizes(origin, own_signature, program)).program(kernel)
        for program in check_kernel(origin, own_signature)
    ]
    length = saved_bytes(programs, [name for name in own_signature.sizes if name in own_signature.variants])
    signature = read_signature(kernel)
    tensors = tuple(
        replace(each, shape=(length,), declared="u8[saved_bytes]") if each.name == SAVED else each
        for each in signature.tensors
    )
    sized = [replace(p, tensors=p.tensors | {SAVED: replace(p.tensors[SAVED], shape=(length,))}) for p in programs]
    return replace(signature, tensors=tensors), sized


def _tape_for(program: Program) -> Tape:
    indices = find(Form.INDEX, *expressions_of(program.statements))
    own = [*(statement.target.name for statement in program.statements), *(index.name for index in indices)]
    return Tape(program.facts, [*program.tensors, *program.absent, *program.scalars, *program.sizes, *own])


def _retargeted(statement: Statement, tensors: dict[Tensor, Tensor]) -> Statement:
    reading = statement.changed(lambda expr: with_tensors(expr, tensors))
    return replace(reading, target=tensors.get(statement.target, statement.target))


def _without_clashes(program: Program, tape: Tape) -> list[Statement]:
    """An author's intermediate may have the name of an argument that `backward` adds."""
    targets = [statement.target for statement in program.statements if statement.target.role is Role.INTERMEDIATE]
    renamed = {each: replace(each, name=tape.fresh(each.name)) for each in targets if each.name in program.tensors}
    return [_retargeted(statement, renamed) for statement in program.statements]


def _arguments(kernel: Kernel, program: Program) -> dict[str, Tensor]:
    models = program.tensors | program.absent | {SAVED: _SAVED}
    of_gradients = {gradient_name(name): tensor for name, tensor in models.items()}
    arguments = {}
    for entry in kernel.declarations:
        name = entry.name.value
        if name not in program.absent and (model := (of_gradients if entry.is_gradient else models).get(name)):
            arguments[name] = replace(model, name=name, role=entry.role)
    return arguments


class _Derivation:
    """Of one variant. Both kernels go through it, and so agree on what is saved."""

    def __init__(self, backward: Kernel, origin: Kernel, program: Program, sizes: Sequence[Sizes]) -> None:
        self.origin, self.original = origin, program
        self.tensors = _arguments(backward, program)
        tape = self.tape = _tape_for(replace(program, tensors=self.tensors))
        self.written = _without_clashes(replace(program, tensors=self.tensors), tape)
        for tape.source in self.written:
            tape.write(
                tape.source.target, tape.source.indices, tape.simplified(tape.source.value), tape.source.subscripts
            )
        saves = all(schedule.kind != "cuda" for schedule in origin.schedules)  # a hand-written body would not
        self.attentions: list[PlainAttention] = []
        if saves:
            self.attentions = with_plain_attentions(tape, Target(HOPPER, program.facts, tape.names, sizes))
        self.simplified = list(tape.statements)
        self.derived = self._derived()
        self.chosen = chosen_for_saving(self.simplified, self.derived, self.attentions, sizes, tape) if saves else {}
        self.names = [tape.fresh(f"saved_{tensor.name}") for tensor in self.chosen]

    def _derived(self) -> list[Statement]:
        tape, tensors = self.tape, self.tensors
        given = {t: tensors[name] for name, t in self.original.tensors.items() if t.role is Role.OUTPUT}
        forward = [_retargeted(statement, given) for statement in self.simplified]
        if self.attentions:
            forward = [statement.changed(without_masked_rows) for statement in forward]
        tape.statements = list(forward)
        tape.values = {statement.target: statement.value for statement in forward}
        tape.known = {with_tensors(value, given): read for value, read in tape.known.items()}
        listed = {tensors[name.value] for name in self.origin.backward if name.value in tensors}
        reverse = Reverse(tape, listed, attentions=self.attentions)
        reverse.activate(forward)
        for output in (each for each in forward if each.target.role is Role.INPUT and each.target.dtype.is_float):
            axes = reverse.axes_of(output.target, output.subscripts)
            reverse.terms[output.target] = [make.read(tensors[gradient_name(output.target.name)], axes)]
        try:
            for statement in reversed(forward):
                reverse.back(statement)
        except NoGradient as reason:
            assert self.origin.compute
            code = parse(self.origin.compute)
            raise refuse(code.place(code.statements[tape.source.source]), f"this has no gradient: {reason}") from None
        for name in self.origin.backward:
            tensor = tensors.get(name.value) or self.original.absent[name.value]
            tape.write(tensors[gradient_name(name)], reverse.axes_of(tensor), reverse.gradient(tensor))
        results = {each.weighted.target: given_result(each.weighted, forward, tape) for each in self.attentions}
        computed = (statement for statement in tape.statements if statement.target.role is not Role.INPUT)
        return [with_value(each, result) if (result := results.get(each.target)) else each for each in computed]

    def _forward(self) -> Program:
        """It keeps the author's statements wherever it can, since the planner knows their spellings."""
        in_one_pass = {each.weighted.target: each.in_one_pass for each in self.attentions}
        restated = {statement.target: in_one_pass.get(statement.target, statement) for statement in self.simplified}
        statements = list(restated.values()) if self.attentions else self.written
        own = {statement.target for statement in statements}

        def spelt_out(expr: Expr) -> Expr:
            is_added = expr.op is Form.READ and expr.tensor in restated and expr.tensor not in own
            return rewrite(inlined(restated[expr.tensor], expr.args, self.tape.facts), spelt_out) if is_added else expr

        saved = saved_as(self.chosen, Role.OUTPUT, self.names)
        stores = {
            target: with_value(replace(restated[source], target=target), rewrite(read_of(restated[source]), spelt_out))
            for source, target in saved.items()
        }
        alike = stand_ins(self.simplified, saved)
        in_order = [stores[alike[each.target]] if each.target in alike else each for each in statements]
        once = {each.target: each for each in (*in_order, *stores.values())}
        return replace(
            self.original,
            tensors=self.original.tensors | {SAVED: _SAVED},
            statements=tuple(reading_saved(list(once.values()), alike)),
            saved=tuple(saved.values()),
        )

    def program(self, kernel: Kernel) -> Program:
        if not kernel.is_backward:
            return self._forward()
        saved = saved_as(self.chosen, Role.INPUT, self.names)
        return replace(
            self.original,
            tensors=self.tensors,
            statements=tuple(reading_saved(self.derived, saved | stand_ins(self.simplified, saved))),
            saved=tuple(saved.values()),
            origin=self.original,
            forward=self._forward(),
        )
