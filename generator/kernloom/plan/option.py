"""A launch, and the kernels that can run it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kernloom.hardware.dtypes import I64
from kernloom.hardware.mma import Mma
from kernloom.language import make
from kernloom.language.algebra import is_size
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.ranges import integer_range
from kernloom.language.tree import Expr, Statement, Tensor, accesses, find, walk
from kernloom.plan.part import Part
from kernloom.plan.portions import Portions
from kernloom.plan.structs import (
    LONG,
    SIZE_DIVIDER,
    Parameter,
    Settings,
    SharedMemory,
    tensor_parameter,
    value_parameter,
)
from kernloom.spec.model import Schedule

RANK_COST = 1e9  # in microseconds, which no estimate reaches


@dataclass(frozen=True)
class MergedAxes:
    """Axes of an argument that a kernel takes as one. They must lie in memory as a dense tensor's do."""

    tensor: Tensor  # as the kernel sees it
    first: int
    count: int

    @property
    def includes_the_last(self) -> bool:
        return self.first == self.tensor.rank - 1


@dataclass(frozen=True)
class Compact:
    """Each tensor spans under 2^31 elements."""

    facts: Facts  # with the limits that the option `needs`
    windows: frozenset[str]  # tensors with a last stride of 1, so that the taps of a window share one address
    moving: tuple[Expr, ...] = ()  # indices that a walk gives, and whose lanes lie a constant step apart


@dataclass(kw_only=True)
class Option:
    """One way to run a step: usually one compiled kernel. Each family adds its own numbers."""

    family: str
    template: str
    name: str
    schedule: Schedule | None = None  # the author's, if it is not built in
    when: Expr = make.TRUE
    needs: Expr = make.TRUE  # on sizes
    vectors: dict[Tensor, int] = field(default_factory=dict)  # tensors that must be aligned for this many elements
    merged: dict[str, MergedAxes] = field(default_factory=dict)  # by the tensor's name
    compact: Compact | None = None
    prelude: list["Step"] = field(default_factory=list)  # steps that run first
    portions: Sequence[Portions] = ()  # in which the prelude may run
    stores: tuple[Statement, ...] = ()
    threads: int = 0
    shared: SharedMemory = field(default_factory=SharedMemory)
    number: int = -1  # within the variant
    rank: int = 0  # an option of a lower rank is taken first, whatever the costs

    @property
    def first_number(self) -> int:
        """The numbers from this one up to its own belong to the option and its prelude."""
        return next(self.prelude[0].all_options()).number if self.prelude else self.number

    @property
    def kernel_suffixes(self) -> list[str]:
        """One for each kernel that it compiles."""
        return [""]

    @property
    def expressions(self) -> list[Expr]:
        """All that the kernel evaluates; its parameters follow from them."""
        return [expr for store in self.stores for expr in (*store.expressions, *store.indices)]

    @property
    def tensors(self) -> list[Tensor]:
        """Those that the kernel subscripts itself."""
        found = by_name([access.tensor for access in accesses(*self.expressions)] + [s.target for s in self.stores])
        return [self.merged[tensor.name].tensor if tensor.name in self.merged else tensor for tensor in found]

    @property
    def values(self) -> list[Expr]:
        """The sizes and scalars that the kernel takes."""
        found = [*find(Form.SIZE, *self.expressions), *find(Form.SCALAR, *self.expressions)]
        return sorted(found, key=lambda value: (value.op is not Form.SIZE, value.name))

    @property
    def own_parameters(self) -> list[Parameter]:
        """What the launcher works out for the kernel."""
        return []

    @property
    def parameters(self) -> list[Parameter]:
        """The fields of `struct Params`."""
        own = [*self.own_parameters, *(Parameter(name, SIZE_DIVIDER) for name in self.divisors.values())]
        own += [Parameter(name, LONG) for name in self.quotients.values()]
        return [*own, *map(tensor_parameter, self.tensors), *map(value_parameter, self.values)]

    @property
    def divisors(self) -> dict[Expr, str]:
        """The sizes for which the launcher prepares a division, with the name of each one's parameter."""
        return {}

    @property
    def quotients(self) -> dict[Expr, str]:
        """The same for the divisions of sizes that it does itself."""
        return {}

    @property
    def feeds_and_sinks(self) -> list[Part]:
        return []

    @property
    def headers(self) -> list[str]:
        """Of native/device/, beyond its family's."""
        return [header for part in self.feeds_and_sinks for header in part.headers]

    @property
    def settings(self) -> Settings:
        """The constants of its `Config`."""
        return {part.config: part.settings for part in self.feeds_and_sinks if part.settings}

    @property
    def form(self) -> str | None:
        """Names the C++ template that it is an instance of, if its code takes the tiling from its `Config`."""
        return None

    @property
    def instructions(self) -> list[Mma]:
        return []

    def described(self) -> Iterator[str]:
        """Lines for `explain`."""
        return iter(())


@dataclass(kw_only=True)
class RowOption(Option):
    """A kernel that memory should bound, and so one that cannot afford a division for each vector."""

    @property
    def divisors(self) -> dict[Expr, str]:
        sizes = dict.fromkeys(e.args[1] for e in self._divisions if e.free and integer_range(e.args[1])[0] >= 0)
        return {size: f"divisor{number}" for number, size in enumerate(sizes)}

    @property
    def quotients(self) -> dict[Expr, str]:
        return {size: f"quotient{number}" for number, size in enumerate(filter(is_size, self._divisions))}

    @property
    def printed(self) -> list[Expr]:
        return [expr for store in self.stores for expr in store.expressions]

    @cached_property
    def _divisions(self) -> list[Expr]:
        divisions = (e for e in walk(*self.printed) if e.op in (Op.FLOOR_DIVIDE, Op.MODULO) and e.dtype is I64)
        return [e for e in divisions if e.args[1].op is not Form.CONST and is_size(e.args[1])]


def by_name(tensors: list[Tensor]) -> list[Tensor]:
    """The versions of an updated tensor share their memory."""
    return list({tensor.name: tensor for tensor in tensors}.values())


@dataclass
class Step:
    """A call takes one of the options."""

    family: str
    statements: tuple[str, ...]  # as the author wrote them
    options: list[Option]
    scratch: list[Tensor] = field(default_factory=list)  # that this step fills
    not_fused: str | None = None  # why the statement after it needs another launch
    zeroed: list[Tensor] = field(default_factory=list)  # scratch memory that it, or a later step, adds to
    only_for: Sequence[str] = ()  # if there are any, it runs only when a call wants one of these outputs

    def holds(self, family: str) -> bool:
        """Whether any of its launches may be of that family."""
        earlier = (step for option in self.options for step in option.prelude)
        own = {self.family, *(option.family for option in self.options)}
        return family in own or any(step.holds(family) for step in earlier)

    def all_options(self) -> Iterator[Option]:
        for option in self.options:
            for step in option.prelude:
                yield from step.all_options()
            yield option
