"""Plans a kernel for each architecture and variant: the author's schedules first, and then the built-in ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kernloom.faults import Faults, SpecError, refuse
from kernloom.hardware.architectures import HOPPER, Architecture
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.program import Program, check_kernel
from kernloom.language.signature import Signature, read_signature
from kernloom.language.sizes import condition_of
from kernloom.language.tree import Expr, Statement, find
from kernloom.limits import MAX_AXES
from kernloom.plan.aliases import aliases_of
from kernloom.plan.convolution.menu import ConvolutionProblem
from kernloom.plan.convolution.recognition import convolution_of
from kernloom.plan.cuda import plan_body
from kernloom.plan.families import HEAVIEST_FIRST, Launch, Problem, fit
from kernloom.plan.fusion import expressions_of
from kernloom.plan.gradients.programs import programs_for_training
from kernloom.plan.lowering import lower
from kernloom.plan.matmul.menu import MatmulProblem
from kernloom.plan.model import KernelPlan, Misfit, Notice, Target, Unavailable, VariantPlan
from kernloom.plan.notices import notices_for
from kernloom.plan.option import Option, Step
from kernloom.plan.partition import Shortcut, partition
from kernloom.plan.portions import Portions, portions_of
from kernloom.plan.scratch import allocated_by, served_by
from kernloom.plan.sizes import planning_sizes
from kernloom.plan.verifier import flaws_in
from kernloom.spec.model import Kernel, Role, Schedule

_TENSOR_CORE_KEYS = {"mma", "tile", "tensor_maps"}


def plan_kernel(kernel: Kernel, architectures: Sequence[Architecture], built_ins: bool = True) -> KernelPlan:
    if kernel.origin:
        signature, programs = programs_for_training(kernel, kernel.origin)
    else:
        signature = read_signature(kernel)
        programs = check_kernel(kernel, signature)
    notices: list[Notice] = []
    variants = {
        arch: [_plan_variant(kernel, signature, program, arch, notices, built_ins) for program in programs]
        for arch in architectures
    }
    if not any(variant.root.options for plans in variants.values() for variant in plans):
        names = ", ".join(arch.name for arch in architectures)
        raise refuse(
            kernel.name.at,
            f"`{kernel.name}` cannot run on {names}: {notices[0] if notices else 'no `when` ever holds'}",
            "add a `compute` to fall back on",
        )
    return KernelPlan(kernel, signature, programs, variants, tuple(dict.fromkeys(notices)))


def _plan_variant(
    kernel: Kernel, signature: Signature, program: Program, arch: Architecture, notices: list[Notice], built_ins: bool
) -> VariantPlan:
    """A schedule may be meant for a launch that a product would take in. The product then leaves it as it is."""
    refusals = []
    for is_plain in (False, True):
        target, own = _target(kernel, signature, program, arch, is_plain), list[Notice]()
        try:
            plan = _VariantPlanner(kernel, signature, program, target, own, built_ins).plan()
        except SpecError as refusal:
            if not kernel.schedules:
                raise
            refusals.append(refusal)
        else:
            notices += own
            return plan
    raise refusals[0]


def _target(kernel: Kernel, signature: Signature, program: Program, arch: Architecture, is_plain: bool) -> Target:
    statements = program.statements
    indices = find(Form.INDEX, *expressions_of(statements))
    names = {
        *program.tensors,
        *(tensor.name for tensor in program.saved),
        *program.scalars,
        *program.sizes,
        *(s.target.name for s in statements),
        *(i.name for i in indices),
    }
    return Target(
        arch,
        program.facts,
        names,
        planning_sizes(kernel, signature, program),
        wants_tensor_cores=any(map(_is_for_tensor_cores, kernel.schedules)),
        has_workloads=bool(kernel.workloads),
        has_schedules=bool(kernel.schedules),
        is_backward=bool(program.origin),
        is_plain=is_plain,
    )


def _is_for_tensor_cores(schedule: Schedule) -> bool:
    """Whether it could be meant for a product, so that one must stay on them."""
    return (
        schedule.kind == "matmul"
        if schedule.kind
        else schedule.places.keys() - {"when"} <= set(MatmulProblem.keys.split())
    )


class _VariantPlanner:
    def __init__(
        self,
        kernel: Kernel,
        signature: Signature,
        program: Program,
        target: Target,
        notices: list[Notice],
        built_ins: bool,
    ) -> None:
        self.kernel, self.program, self.notices, self.built_ins = kernel, program, notices, built_ins
        self.signature = signature
        self.target = target
        self.schedules = [each for each in kernel.schedules if each.tuned_for in (None, target.arch.name)]
        self.statements = lower(program, self.target)
        for statement in self.statements:
            if statement.target.rank > MAX_AXES:
                raise refuse(
                    kernel.name.at, f"a reduction in `{statement.text}` depends on more than {MAX_AXES} indices"
                )
        cut = partition(self.statements, self.target)
        cut = replace(cut, shortcuts=list(filter(None, map(self.beside_schedules, cut.shortcuts))))
        self.launches, self.shortcuts = cut.launches, cut.shortcuts
        self.verify([launch.problem for launch in self.launches], self.statements)
        notices += notices_for(cut, program, self.target)
        self.steps = self.steps_of(self.launches)
        self.problems: list[Problem | None] = [launch.problem for launch in self.launches]
        self.is_one_launch = len(self.steps) == 1 and not self.shortcuts
        self.root = self.steps[0] if self.is_one_launch else Step("sequence", _texts(program.statements), [])

    def when_of(self, schedule: Schedule) -> Expr:
        return condition_of(schedule.when, self.program.sizes) if schedule.when else make.TRUE

    def beside_schedules(self, shortcut: Shortcut) -> Shortcut | None:
        """Schedules are for the usual launches, so a shortcut takes only the calls that none of them claims."""
        when = shortcut.when
        for schedule in self.schedules:
            when = make.conjunction([when, make.apply(Op.NOT, self.when_of(schedule))])
        return None if when is make.FALSE else replace(shortcut, when=when)

    def steps_of(self, launches: Sequence[Launch]) -> list[Step]:
        steps = list(map(_step_of, launches))
        if self.kernel.is_backward:
            for step, outputs in zip(steps, served_by(launches), strict=True):
                step.only_for = outputs
        return steps

    def verify(self, problems: Sequence[Problem], statements: Sequence[Statement]) -> None:
        name = self.kernel.name
        for flaw in flaws_in([problem.stores for problem in problems], statements):
            message = f"the plan for `{name}` is wrong, through a fault in Kernloom: {flaw}"
            raise refuse(name.at, message, "report it with this spec, and split the kernel until it is mended")

    def plan(self) -> VariantPlan:
        faults = Faults()
        for schedule in self.schedules:
            with faults.gathered():
                self.add(schedule)
        faults.raise_any()
        for step, launch in zip(self.steps, self.launches, strict=True):
            if self.built_ins or not step.options:
                covered = any(option.schedule and not option.schedule.when for option in step.options)
                options = launch.problem.options(None, replace(self.target, only_fallback=covered))
                first = len(step.options) - min(option.rank for option in options) if options else 0
                step.options += [replace(option, rank=first + option.rank) for option in options]
        self.root.options += map(self.sequence_of, self.shortcuts)
        if self.steps and not self.is_one_launch:
            usual = self.sequence(self.steps, self.launches, [self.when_of(each) for each in self.schedules])
            self.root.options.append(replace(usual, rank=len(self.root.options)))
        in_one_launch = self.problems if self.is_one_launch else []
        seen: Counter[str] = Counter()
        aliases = aliases_of(self.program, self.statements, in_one_launch, self.target)
        convolves = any(convolution_of(each.value, self.target.for_a_trial()) for each in self.statements)
        plan = VariantPlan(self.program, self.root, aliases, convolves or self.root.holds("convolution"))
        for number, option in enumerate(self.root.all_options()):
            seen[option.name] += bool(option.name)  # a sequence has none
            option.number, option.name = (
                number,
                option.name + (f"_{seen[option.name]}" if seen[option.name] > 1 else ""),
            )
        return plan

    def sequence_of(self, shortcut: Shortcut) -> Option:
        launches = shortcut.launches
        self.verify([launch.problem for launch in launches], self.statements)
        steps = self.steps_of(launches)
        for step, launch in zip(steps, launches, strict=True):
            step.options = launch.problem.options(None, replace(self.target, only_light=True))
        # A launch with riders has one kernel, so the sequence is only for the calls which that takes.
        strict = [step.options[0] for step, launch in zip(steps, launches, strict=True) if launch.has_riders]
        needs = make.conjunction([shortcut.needs, *(option.needs for option in strict)])
        vectors = {t: width for o in strict for t, width in o.vectors.items() if t.role is not Role.INTERMEDIATE}
        return replace(self.sequence(steps, launches, [needs]), when=shortcut.when, needs=needs, vectors=vectors)

    def sequence(self, steps: list[Step], launches: Sequence[Launch], conditions: Sequence[Expr]) -> Option:
        portions: list[Portions] = []
        if any(launch.problem.family == "convolution" for launch in launches):  # its sums can dwarf the tensors
            stores = [store for launch in launches for store in launch.problem.stores]
            problems = (launch.problem for launch in launches)
            weights = [each.layer.convolution.weight for each in problems if isinstance(each, ConvolutionProblem)]
            portions = [each for each in portions_of(stores, weights, self.program, conditions) if each.scratch]
        return Option(family="sequence", template="", name="", prelude=steps, portions=portions)

    def add(self, schedule: Schedule) -> None:
        when = self.when_of(schedule)
        if when is make.FALSE:
            return
        try:
            planned = self.options_of(schedule)
        except Unavailable as reason:
            if self.target.arch is not HOPPER:  # its faults still count
                on_hopper = _target(self.kernel, self.signature, self.program, HOPPER, self.target.is_plain)
                _VariantPlanner(self.kernel, self.signature, self.program, on_hopper, [], False).add(schedule)
            self.notices.append(Notice(f"a schedule is set aside on {self.target.arch.name}: {reason}"))
            return
        for step, options in planned:
            source = "tuned" if schedule.tuned_for else "own"
            step.options += [
                replace(
                    option,
                    schedule=schedule,
                    rank=len(step.options),
                    when=make.conjunction([when, option.when]),
                    name=f"{source}_{option.name}",
                )
                for option in options
            ]

    def options_of(self, schedule: Schedule) -> list[tuple[Step, list[Option]]]:
        if schedule.kind == "cuda":
            self.problems.append(None)
            return [(self.root, [plan_body(self.kernel, self.program, schedule, self.target)])]
        keys = schedule.places.keys() - {"kind", "when"}
        if schedule.kind:
            targets = [(self.root, self.whole(schedule, schedule.kind))]
        else:
            targets = [(step, launch.problem) for step, launch in zip(self.steps, self.launches, strict=True)]
            targets.sort(key=lambda target: HEAVIEST_FIRST.index(target[1].family))
            targets = [target for target in targets if keys <= set(target[1].keys.split())] or targets[:1]
            if not targets:
                raise schedule.refuse("", "there is no `compute` for this schedule to run")
            targets = [target for target in targets if target[1].family == targets[0][1].family]
            if keys & _TENSOR_CORE_KEYS and targets[0][1].family in ("map", "reduce") and self.notices:
                raise schedule.refuse(
                    "mma tile tensor_maps", f"this schedule is for the tensor cores, but {self.notices[0]}"
                )
        return self.obeying(schedule if keys else None, targets)

    def obeying(
        self, schedule: Schedule | None, targets: list[tuple[Step, Problem]]
    ) -> list[tuple[Step, list[Option]]]:
        """How a kernel is cut into launches is not the author's choice, so it is enough that one of them obeys."""
        planned, refusals = [], []
        for step, problem in targets:
            try:
                planned.append((step, problem.options(schedule, self.target)))
            except SpecError as refusal:
                refusals.append(refusal)
                text = f"a schedule does not apply to `{step.statements[-1]}`: {refusal.faults[0].message}"
                self.notices.append(Notice(text, problem.stores[-1].source))
        if not planned:
            raise refusals[0]
        return planned

    def whole(self, schedule: Schedule, kind: str) -> Problem:
        if len(self.launches) == 1 and self.launches[0].problem.family == kind:
            return self.launches[0].problem
        statements = lower(self.program, self.target, kind)
        try:
            problem = fit(kind, statements, set(), self.target)
        except Misfit as misfit:
            runs_as = " + ".join(launch.problem.family for launch in self.launches)
            raise schedule.refuse(
                "kind",
                f"`compute` is not one launch of kind {kind}: {misfit}",
                f"leave `kind` out; it runs as {runs_as}",
            ) from None
        self.verify([problem], statements)
        self.problems.append(problem)
        return problem


def _step_of(launch: Launch) -> Step:
    return Step(launch.problem.family, _texts(launch.run), [], allocated_by(launch), launch.not_fused)


def _texts(statements: Sequence[Statement]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(statement.text for statement in statements))
