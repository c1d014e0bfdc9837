"""Which launches compute attention's gradients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.tree import Statement, Tensor, accesses, replace_nodes
from kernloom.plan.attention_backward import match as backward_family
from kernloom.plan.attention_backward.finishing import plan_finishing, sums_for
from kernloom.plan.attention_backward.model import Backward, Product, Result
from kernloom.plan.attention_backward.option import Tiling, piece_of, plan_pass
from kernloom.plan.attention_backward.passes import Pass, covers_all_heads, pass_of
from kernloom.plan.costs import Sizes, Work, traffic
from kernloom.plan.fusion import races, tensors_read
from kernloom.plan.map import match as map_family
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option, Step
from kernloom.spec.model import Schedule

FAMILY = "attention backward"
_HELD_REGISTERS = 128
_ACCUMULATORS = {"wgmma": 192, "mma": 160}  # registers of a thread, for the held sums and the dots together


def _tilings(of: Pass, target: Target) -> list[Tiling]:
    """Those that fit, the fastest first."""
    gathers = any(access.uses(of.line) and access.uses(of.step) for access in accesses(*of.terms))
    steps = (64,) if gathers or of.tallies else (128, 64)
    tilings = [Tiling("wgmma", 128, n, stages) for n in steps for stages in (3, 2) if target.arch.hopper]
    tilings += [Tiling("mma", 64, n, 2) for n in (64, 32, 16) if not of.crossing]
    return [
        tiling
        for tiling in tilings
        if of.held_registers + len(of.dots) * tiling.steps // 2 <= _ACCUMULATORS[tiling.instruction]
        and tiling.bytes_for(of) <= target.arch.shared_bytes
        and (not of.crossing or piece_of(of.crossing, tiling.steps))
    ]


def _bundles(products: Sequence[Product]) -> list[list[Product]]:
    """The products whose sums a block can hold together."""
    bundles: list[list[Product]] = []
    for product in products:
        for bundle in bundles:
            is_alike = (bundle[0].operand.line, bundle[0].sharing) == (product.operand.line, product.sharing)
            if is_alike and sum(each.operand.size for each in (*bundle, product)) // 2 <= _HELD_REGISTERS:
                bundle.append(product)
                break
        else:
            bundles.append([product])
    return sorted(bundles, key=len, reverse=True)


def _in_one_pass(backward: Backward, bundles: list[list[Product]], target: Target) -> Pass | None:
    """That works out each score once, at the price of adding one product's sums in memory."""
    if len(bundles) != 2 or len(bundles[1]) != 1:
        return None
    held, (crossing,) = bundles
    if crossing.sharing or crossing.operand.line is held[0].operand.line:
        return None
    whole = pass_of(backward, held, crossing, True, target)
    is_held = whole.crossing and not whole.crossing.operand.value.uses(whole.member)
    return whole if is_held and covers_all_heads(held[0].sharing, target.facts) and _tilings(whole, target) else None


def _passes(backward: Backward, target: Target) -> list[Pass]:
    bundles = _bundles(backward.products)
    if whole := _in_one_pass(backward, bundles, target):
        return [whole]
    host = next((bundle for bundle in bundles if covers_all_heads(bundle[0].sharing, target.facts)), None)
    if backward.tallies and host is None:
        bundles.append(host := [])
    passes = [pass_of(backward, bundle, None, bundle is host, target) for bundle in bundles]
    if not all(_tilings(each, target) for each in passes):
        raise Misfit("its dot products and their operands do not fit on chip together", near_miss=True)
    return passes


def _texts_of(stores: Sequence[Statement]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(store.text for store in stores))


def _finishing(result: Result, sums: Tensor, target: Target) -> Step:
    read = {result.variable: make.read(sums, result.variable.args)}
    stores = [replace(store, value=replace_nodes(store.value, read)) for store in result.stores]
    return Step("map", _texts_of(stores), map_family.match(stores, target).options(None, target))


@dataclass(frozen=True)
class BackwardProblem:
    family = FAMILY
    keys = ""
    stores: tuple[Statement, ...]
    backward: Backward
    passes: list[Pass]

    def races(self, store: Statement, name: str) -> bool:
        """Its stores may be made by different launches."""
        others = tensors_read(other for other in self.stores if other.target != store.target)
        return races(store, name, self.stores) or any(tensor.name == name for tensor in others)

    def work(self, sizes: Sizes) -> Work:
        moved = sum(traffic(self.stores, sizes).values())
        return Work(moved, products=sum(each.operations(sizes) for each in self.passes), launches=len(self.passes))

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        (schedule or Schedule()).allow_only(self.keys, "attention's gradients")
        steps, finishing = [], []
        zeroed = [tally.addition.target for tally in self.backward.tallies if tally.result]
        for each in self.passes:
            tiling, sums, batch = _tilings(each, target)[0], None, self.backward.batch
            if each.crossing:
                zeroed.append(sums := sums_for(each.crossing, batch, each.step, tiling.steps, target))
                option = plan_finishing(each.crossing, batch, each.step, sums, target)
                finishing.append(Step(FAMILY, _texts_of(option.stores), [option]))
            steps.append(Step(FAMILY, _texts_of(self.stores), [plan_pass(each, tiling, sums, target)]))
        steps[0].zeroed = zeroed
        needs = make.conjunction(step.options[0].needs for step in steps)
        steps += finishing
        steps += [_finishing(t.result, t.addition.target, target) for t in self.backward.tallies if t.result]
        return [Option(family="sequence", template="", name="", needs=needs, prelude=steps)]


def match(
    run: Sequence[Statement], stores: list[Statement], read_later: set[Tensor], target: Target
) -> BackwardProblem:
    backward = backward_family.match(run, read_later, target)
    return BackwardProblem(tuple(stores), backward, _passes(backward, target))
