"""Offers statements to a family, which takes them as one launch or says why not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from kernloom.language.kinds import Form, Reducer
from kernloom.language.tree import Statement, Tensor, find
from kernloom.plan.attention import menu as attention_menu
from kernloom.plan.attention_backward import menu as backward_menu
from kernloom.plan.convolution import gradient
from kernloom.plan.convolution import menu as convolution_menu
from kernloom.plan.costs import Sizes, Work, code_size, work_of
from kernloom.plan.fusion import fuse
from kernloom.plan.map import match as map_family
from kernloom.plan.map import riders as tile_riders
from kernloom.plan.matmul import menu as matmul_menu
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option
from kernloom.plan.ranges import problem as ranges_family
from kernloom.plan.recurrence import match as recurrence_family
from kernloom.plan.reduce import match as reduce_family
from kernloom.plan.reduce import riders as row_riders
from kernloom.plan.reduce.problem import ReduceProblem
from kernloom.plan.scan import problem as scan_family
from kernloom.plan.sort import problem as sort_family
from kernloom.spec.model import Role, Schedule

HEAVIEST_FIRST = (
    backward_menu.FAMILY,
    "attention",
    "convolution",
    "matmul",
    "sort",
    "recurrence",
    "scan",
    "ranges",
    "reduce",
    "map",
)
# The statements that a family takes beside pointwise ones. The families that are not here take reductions.
_FORMS = {
    "sort": {Form.SORT},
    "recurrence": {Form.RECURRENCE, Form.REDUCE},
    "scan": {Form.SCAN, Form.RECURRENCE},
    "ranges": {Form.LOOP},
}
_TITLES = {
    Form.REDUCE: "a reduction",
    Form.LOOP: "a range from data",
    Form.SCAN: "a scan",
    Form.SORT: "a sort",
    Form.RECURRENCE: "a recurrence",
}
_WITH_OWN_ESTIMATES = (
    convolution_menu.ConvolutionProblem,
    gradient.GradientProblem,
    ReduceProblem,
    backward_menu.BackwardProblem,
)
_LONGER_IF_ROLLED = 8  # a convolution does not unroll what is long


class Problem(Protocol):
    """Statements that a family can run as one launch."""

    @property
    def family(self) -> str: ...

    @property
    def keys(self) -> str:
        """The keys of a schedule that mean something to it."""

    @property
    def stores(self) -> tuple[Statement, ...]: ...

    def races(self, store: Statement, name: str) -> bool: ...

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        """Those that the schedule gives, or the built-in ones."""


_MATCHERS: dict[str, Callable[[list[Statement], Target], Problem]] = {
    "map": map_family.match,
    "ranges": ranges_family.match,
    "scan": scan_family.match,
    "recurrence": recurrence_family.match,
    "sort": sort_family.match,
}
_HOSTS: dict[str, Callable[[list[Statement], Target], Problem]] = {"map": tile_riders.match, "reduce": row_riders.match}


@dataclass(frozen=True)
class Launch:
    run: Sequence[Statement]
    problem: Problem
    not_fused: str | None = None  # why what follows is another launch

    @property
    def has_riders(self) -> bool:
        return any(statement.rides for statement in self.run)

    def work(self, sizes: Sizes) -> Work:
        if isinstance(self.problem, _WITH_OWN_ESTIMATES):
            return self.problem.work(sizes)
        return work_of(self.problem.family, self.problem.stores, sizes)

    @property
    def code_size(self) -> float:
        if isinstance(self.problem, convolution_menu.ConvolutionProblem):
            return code_size(self.problem.layer.results) / _LONGER_IF_ROLLED
        return code_size(self.problem.stores)


def fit(family: str, run: Sequence[Statement], read_later: set[Tensor], target: Target) -> Problem:
    """Raises Misfit unless the run is one launch of the family."""
    if not run:
        raise Misfit("there is no `compute`")
    forms = {statement.value.op for statement in run}
    if family == "scan" and {Form.RECURRENCE, Form.REDUCE} <= forms:  # in order, its state need not be stored
        family = "recurrence"
    if any(statement.rides for statement in run) and family not in _HOSTS:
        raise Misfit(f"a {family} kernel cannot share its reads")
    for form, title in _TITLES.items():
        if form in forms - _FORMS.get(family, {Form.REDUCE}):
            raise Misfit(f"a {family} kernel cannot hold {title}")
    if family != "matmul" and any(statement.folds or find(Form.GROUP, statement.value) for statement in run):
        raise Misfit("only a product's epilogue reduces blocks of columns")
    stores = fuse(run, read_later, target.facts)
    reductions = [statement.value for statement in run if statement.value.op is Form.REDUCE]
    problem: Problem
    if any(statement.rides for statement in run):
        problem = _HOSTS[family](stores, target)
    elif family == "attention":
        taken = {index.name for store in stores for index in store.indices}
        key = next((top.bound[0].name for top in reductions if top.reducer is Reducer.MAX), "key")
        problem = attention_menu.match(stores, target, target.fresh_name(key) if key in taken else key)
    elif family == backward_menu.FAMILY:
        problem = backward_menu.match(run, stores, read_later, target)
    elif any(statement.slices for statement in run):
        problem = gradient.match(run, target)
    elif family == "convolution":
        problem = convolution_menu.match(run, stores, read_later, target)
    elif family == "matmul":
        problem = matmul_menu.match(stores, target)
    elif family == "reduce":
        problem = reduce_family.match(stores, target, [index.name for first in reductions[:1] for index in first.bound])
    else:
        problem = _MATCHERS[family](stores, target)
    for store in problem.stores:
        if store.target.role is Role.UPDATE and problem.races(store, store.target.name):
            raise Misfit(f"other threads read `{store.target.name}` while it is written")
    return problem
