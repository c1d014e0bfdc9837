"""What a plan is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.architectures import Architecture
from kernloom.language.facts import Facts
from kernloom.language.program import Program
from kernloom.language.signature import Signature
from kernloom.language.tree import accesses
from kernloom.plan.option import Option, Step
from kernloom.spec.model import Kernel


class Misfit(Exception):
    """Why some statements are not one launch of a family."""

    def __init__(self, reason: str, near_miss: bool = False) -> None:
        super().__init__(reason)
        self.near_miss = near_miss  # they have the family's form, so the author expects its speed


class Unavailable(Exception):
    """Why a schedule does not exist on an architecture."""


def take_name(wanted: str, taken: set[str]) -> str:
    name, count = wanted, 1
    while name in taken:
        count += 1
        name = f"{wanted}{count}"
    taken.add(name)
    return name


@dataclass(frozen=True)
class Target:
    arch: Architecture
    facts: Facts
    names: set[str]  # that are taken; scratch tensors add theirs
    sizes: Sequence[Mapping[str, int]]  # at which choices are weighed
    wants_tensor_cores: bool = False  # a schedule asks for them, whatever the estimates say
    has_workloads: bool = False  # so `sizes` are those of real calls
    only_light: bool = False  # its convolutions have few terms, and so no use for the largest tile
    only_fallback: bool = False  # the author's schedule takes every size, so built-in ones should be few
    has_schedules: bool = False
    is_backward: bool = False  # its statements are derived
    converts: bool = False  # products take narrow operands as they are
    is_plain: bool = False  # products take only stored operands and whole sums, and store all their elements

    def for_a_trial(self) -> "Target":
        """The names that it hands out stay free."""
        return replace(self, names=set(self.names))

    def fresh_name(self, wanted: str) -> str:
        return take_name(wanted, self.names)


@dataclass(frozen=True)
class Notice:
    text: str
    source: int | None = None  # the position in `compute` of the statement that it is about

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Alias:
    output: str
    input: str
    in_place: bool


@dataclass(frozen=True)
class VariantPlan:
    program: Program
    root: Step
    aliases: tuple[Alias, ...]
    convolves: bool  # a sum is spelt as a convolution, whichever family runs it

    @property
    def launched(self) -> list[Option]:
        return [option for option in self.root.all_options() if option.family != "sequence"]

    @property
    def unpadded(self) -> set[str]:
        """Tensors whose rows some kernel takes as one run. In scratch memory they lie dense, unless TMA needs them."""
        run_on = {name for o in self.launched for name, axes in o.merged.items() if axes.includes_the_last}
        tiled = [store for option in self.launched if option.feeds_and_sinks for store in option.stores]
        read = accesses(*(expr for store in tiled for expr in store.expressions))
        return run_on - {*(store.target.name for store in tiled), *(access.tensor.name for access in read)}


@dataclass(frozen=True)
class KernelPlan:
    kernel: Kernel
    signature: Signature
    programs: list[Program]
    variants: dict[Architecture, list[VariantPlan]]
    notices: tuple[Notice, ...]

    @property
    def name(self) -> str:
        return self.kernel.name.value
