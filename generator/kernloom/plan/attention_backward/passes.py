"""One launch over the scores. A block holds a tile of one line, and steps along the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import DType
from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, replace_nodes, substitute
from kernloom.plan.attention.mask import MAX_EXTENT, KeyRange
from kernloom.plan.attention_backward.model import Backward, Change, Dot, Operand, Product, Sharing
from kernloom.plan.attention_backward.weights import in_base_two, with_scale_folded, without_mask
from kernloom.plan.costs import Sizes, points
from kernloom.plan.epilogue import hoisted
from kernloom.plan.fusion import approximated
from kernloom.plan.model import Misfit, Target


@dataclass(frozen=True)
class Pass:
    batch: tuple[Expr, ...]
    member: Expr  # counts the heads that share the held line, and that a block takes in turn
    line: Expr
    step: Expr
    dtype: DType
    dots: list[Dot]
    held: list[Product]  # whose sums stay in registers
    crossing: Product | None  # which sums along the held line, so that every block has a part of each sum
    crossing_batch: tuple[Expr, ...]  # the batch indices that the scores have
    tallies: list[Statement]
    steps: KeyRange  # that a line sees
    line_values: dict[Expr, Expr]  # variables for what a thread fetches once
    step_values: dict[Expr, Expr]  # and for what comes with each stage
    facts: Facts

    @property
    def products(self) -> list[Product]:
        return [*self.held, *filter(None, [self.crossing])]

    @property
    def weights(self) -> list[Expr]:
        return list(dict.fromkeys(product.weight for product in self.products))

    @property
    def terms(self) -> list[Expr]:
        """What is worked out for each score."""
        return [*self.weights, *(expr for tally in self.tallies for expr in tally.expressions)]

    @property
    def operands(self) -> list[Operand]:
        of_dots = (operand for dot in self.dots for operand in dot.operands)
        return list(dict.fromkeys([*of_dots, *(product.operand for product in self.products)]))

    def operations(self, sizes: Sizes) -> float:
        """On the tensor cores, for every score, masked or not."""
        depths = [*(dot.operands[0].size for dot in self.dots), *(product.operand.size for product in self.products)]
        return 2 * points((*self.batch, self.member, self.line, self.step), sizes) * sum(depths)

    @property
    def held_registers(self) -> int:
        return sum(product.operand.size for product in self.held) // 2

    @property
    def mask_moves(self) -> bool:
        return any(bound and bound.free for bound in (self.steps.low, self.steps.high))

    @property
    def first_lines_see_most(self) -> bool:
        return bool(self.steps.low and self.steps.low.uses(self.line))


def covers_all_heads(sharing: Sharing | None, facts: Facts) -> bool:
    if sharing is None or sharing.group is None:
        return True
    heads, groups = sharing.head.extent, sharing.group.extent
    is_quotient = sharing.size is make.apply(Op.FLOOR_DIVIDE, heads, groups) and (heads, groups) in facts.multiples
    return is_quotient or facts.equal(make.apply(Op.MULTIPLY, groups, sharing.size), heads)


def _by_members(sharing: Sharing | None, member: Expr, facts: Facts) -> Change:
    if sharing is None:
        return lambda expr: expr
    head, size, group = sharing.head, sharing.size, sharing.group or make.ZERO
    digits = {make.apply(Op.FLOOR_DIVIDE, head, size): group, make.apply(Op.MODULO, head, size): member}
    whole = make.apply(Op.ADD, make.apply(Op.MULTIPLY, group, size), member) if sharing.group else member
    return lambda expr: facts.simplify(substitute(replace_nodes(expr, digits), {head.name: whole}))


def _unrounded(weight: Expr, dtype: DType) -> Expr:
    """Packing it rounds it."""
    return weight.body if weight.op is Form.CAST and weight.cast_to is dtype else weight


def pass_of(
    backward: Backward, held: Sequence[Product], crossing: Product | None, has_tallies: bool, target: Target
) -> Pass:
    """Those that are `held` sum over the same line and the same heads."""
    step, sharing = (held[0].operand.line, held[0].sharing) if held else (backward.lines[1], None)
    line = backward.other(step)
    member = make.index(target.fresh_name("member"), sharing.size if sharing else make.ONE)
    renamed = (sharing.group if sharing and index is sharing.head else index for index in backward.batch)
    batch = tuple(filter(None, renamed))
    extents = [index.extent for index in (*backward.batch, *batch, member, line, step)]
    facts = target.facts.with_limit(extents, MAX_EXTENT)
    moved = _by_members(sharing, member, facts)
    products = [product.changed(moved) for product in (*held, *filter(None, [crossing]))]
    tallies = [tally.addition.changed(moved) for tally in backward.tallies if has_tallies]
    terms = [*(product.weight for product in products), *(tally.value for tally in tallies)]
    variables = find(Form.VARIABLE, *terms)
    dots = [dot.changed(moved) for dot in backward.dots if dot.variable.name in {each.name for each in variables}]
    if not dots or any(dot.on(line).value.uses(member) for dot in dots):
        raise Misfit("heads that share a gradient must share both their keys and their values", near_miss=True)
    terms, steps = without_mask(terms, step, member, facts)
    terms = [_unrounded(term, backward.dtype) for term in terms[: len(products)]] + terms[len(products) :]
    terms = approximated([in_base_two(with_scale_folded(term)) for term in terms], [], rough_tanh=True)
    terms, line_values = hoisted(terms, "line_value", (line,), (step, member), set(variables))
    terms, step_values = hoisted(terms, "step_value", (step,), (line,), {*variables, *line_values})
    products = [replace(product, weight=term) for product, term in zip(products, terms, strict=False)]
    return Pass(
        batch=batch,
        member=member,
        line=line,
        step=step,
        dtype=backward.dtype,
        dots=dots,
        held=products[: len(held)],
        crossing=products[-1] if crossing else None,
        crossing_batch=tuple(map(moved, backward.batch)),
        tallies=[replace(tally, value=term) for tally, term in zip(tallies, terms[len(products) :], strict=True)],
        steps=steps,
        line_values=line_values,
        step_values=step_values,
        facts=facts,
    )
