"""Proofs about the bounds of integer expressions. A proof may be missed, but is never wrong."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from kernloom.hardware.dtypes import I64
from kernloom.language import make
from kernloom.language.algebra import Polynomial, ordered_sum, polynomial, positive_divisor
from kernloom.language.kinds import Form, Op
from kernloom.language.ranges import WRAPPING, Ranges
from kernloom.language.tree import Expr, Tensor, rewrite, walk

_LONGEST_AXIS = 1 << 60  # in bytes; a call refuses a longer one
_STEPS_IN_A_PROOF = 200


def _implied(condition: Expr, holds: bool) -> list[tuple[Expr, bool]]:
    """The parts whose truth follows from the condition's."""
    found = [(condition, holds)]
    for term, truth in found:
        if term.op in (Op.NOT, Op.AND if truth else Op.OR):
            parts = [(arg, truth != (term.op is Op.NOT)) for arg in term.args]
            found += [part for part in dict.fromkeys(parts) if part not in found]
    return found


@dataclass
class Facts:
    """What a kernel's shapes and `requires` let us assume."""

    non_negative: list[Polynomial] = field(default_factory=list)
    multiples: list[tuple[Expr, Expr]] = field(default_factory=list)  # (value, divisor)
    ranges: Ranges = field(default_factory=Ranges)
    must_fit: list[Expr] = field(default_factory=list)  # what each call checks for overflow, operands first

    def assume_shapes(self, tensors: Iterable[Tensor]) -> None:
        axes = [(extent, _LONGEST_AXIS * 8 // tensor.dtype.bits) for tensor in tensors for extent in tensor.shape]
        for extent, longest in sorted(axes, key=lambda axis: axis[0].op is not Form.SIZE):
            self.assume_fits(extent)
            self._limit(extent, longest)

    def assume_fits(self, root: Expr) -> None:
        """Sizes are exact: a call is refused if this expression of them would wrap."""
        for expr in walk(root):
            if self.ranges.may_wrap(expr):
                self.must_fit.append(expr)
            if expr.op in WRAPPING:
                self.ranges = Ranges(self.ranges.limits, self.ranges.checked | {expr})

    def assume(self, condition: Expr) -> None:
        self.assume_fits(condition)
        for term in make.terms_of(Op.AND, condition):
            if term.op in (Op.LESS, Op.AT_MOST, Op.EQUAL) and term.args[0].dtype is I64:
                gap = polynomial(term.args[1]) - polynomial(term.args[0])
                self.non_negative += [gap, gap * -1] if term.op is Op.EQUAL else [gap - (term.op is Op.LESS)]
                for one, other in [term.args, term.args[::-1]] if term.op is Op.EQUAL else [term.args]:
                    self._limit(one, self.ranges.of(other)[1])
                    if term.op is Op.EQUAL and one.op is Op.MODULO and other is make.ZERO:
                        self._assume_multiple(*one.args)

    def _assume_multiple(self, value: Expr, divisor: Expr) -> None:
        self.multiples.append((value, divisor))
        if divisor.op is not Form.CONST and min(self.ranges.of(value)[0], self.ranges.of(divisor)[0]) >= 0:
            share = make.apply(Op.FLOOR_DIVIDE, value, divisor)  # so that g * share + i is known to be under the value
            self.non_negative.append(self.exact(value) - self.exact(divisor) * polynomial(share))

    def in_branch(self, condition: Expr, holds: bool) -> "Facts":
        """For the side of an `if` on which the condition holds, or the one on which it does not."""
        gaps: list[Polynomial] = []
        for term, truth in _implied(condition, holds):
            if term.op in (Op.LESS, Op.AT_MOST, Op.EQUAL if truth else Op.UNEQUAL) and term.args[0].dtype is I64:
                gap = self.exact(term.args[1]) - self.exact(term.args[0]) - (term.op is Op.LESS)
                if term.op in (Op.EQUAL, Op.UNEQUAL):
                    gaps += [gap, gap * -1]
                else:
                    gaps.append(gap if truth else gap * -1 - 1)
        return replace(self, non_negative=[*self.non_negative, *gaps])

    def unproved_bounds(self, subscripts: Iterable[Expr], shape: Iterable[Expr]) -> list[tuple[Expr, Expr]]:
        """Each subscript that may lie outside its axis, with the axis' extent."""
        return [(at, extent) for at, extent in zip(subscripts, shape, strict=True) if not self.within(at, extent)]

    def before_checks(self) -> "Facts":
        """What holds while a call still checks its shapes and `requires`."""
        return Facts(ranges=Ranges(checked=self.ranges.checked))

    def with_limit(self, extents: Iterable[Expr], limit: int) -> "Facts":
        """For a kernel that is launched only if none of the extents is over the limit."""
        facts = replace(self)
        for extent in extents:
            facts._limit(extent, limit)
        return facts

    def _limit(self, extent: Expr, limit: int) -> None:
        found, value = {extent: limit}, self.exact(extent)
        terms = {monomial: c for monomial, c in value.terms.items() if monomial}
        if all(c > 0 and all(atom.op is Form.SIZE for atom in monomial) for monomial, c in terms.items()):
            room = limit - value.constant
            found |= {monomial[0]: room // c for monomial, c in terms.items() if len(monomial) == 1}
        limits = self.ranges.limits
        tighter = {expr: min(most, limits.get(expr, most)) for expr, most in found.items() if expr.op is not Form.CONST}
        self.ranges = Ranges(limits | tighter, self.ranges.checked)

    def fits(self, expr: Expr) -> bool:
        """Whether its sums and products come to the same as they would in unbounded integers."""
        return self._fits(expr, [_STEPS_IN_A_PROOF])

    def exact(self, expr: Expr) -> Polynomial:
        """A polynomial that equals the expression. One that may wrap is a single atom."""
        return self._exact(expr, [_STEPS_IN_A_PROOF])

    def _exact(self, expr: Expr, budget: list[int]) -> Polynomial:
        return polynomial(expr) if self._fits(expr, budget) else Polynomial({(expr,): 1})

    def _fits(self, expr: Expr, budget: list[int]) -> bool:
        if not any(map(self.ranges.may_wrap, walk(expr, skip=lambda e: e.op not in WRAPPING))):
            return True
        value = polynomial(expr)
        if expr.dtype is not I64 or (expr,) in value.terms:
            return False
        # An index such as h * D + d stays below a checked size such as H * D.
        ceilings = sorted(self.ranges.checked, key=lambda ceiling: ceiling.order)
        return self._prove(value, budget) and any(self._prove(polynomial(top) - value, budget) for top in ceilings)

    def is_multiple(self, value: Expr, divisor: int) -> bool:
        def factor(atom: Expr) -> int:
            known = [by.integer for of, by in self.multiples if of is atom and by.op is Form.CONST and by.integer > 0]
            return max(known, default=1)

        if any(
            of is value and by.op is Form.CONST and by.integer and by.integer % divisor == 0
            for of, by in self.multiples
        ):
            return True
        survives_wrapping = divisor & divisor - 1 == 0
        for monomial, coefficient in (polynomial(value) if survives_wrapping else self.exact(value)).terms.items():
            for atom in monomial:
                coefficient *= factor(atom)
            if coefficient % divisor:
                return False
        return True

    def divides(self, divisor: Expr, value: Expr) -> bool:
        """Whether it is positive too, since `N % 0 == 0` holds."""
        if divisor.op is Form.CONST:
            return divisor.integer > 0 and self.is_multiple(value, divisor.integer)
        return (value, divisor) in self.multiples and self.at_most(make.ONE, divisor)

    def at_most(self, a: Expr, b: Expr, margin: int = 0) -> bool:
        """Proves a + margin <= b."""
        return self._prove(self.exact(b) - self.exact(a) - margin, [_STEPS_IN_A_PROOF])

    def count(self, indices: Iterable[Expr]) -> Expr:
        """How many values the indices take together. An extent that may be negative counts as zero then."""
        extents = (index.extent for index in indices)
        return make.product(e if self.at_most(make.ZERO, e) else make.apply(Op.MAX, e, 0) for e in extents)

    def equal(self, a: Expr, b: Expr) -> bool:
        return a is b or (self.at_most(a, b) and self.at_most(b, a))

    def within(self, subscript: Expr, extent: Expr) -> bool:
        if subscript.op is Form.INDEX and subscript.extent is extent:
            return True
        value = polynomial(subscript)  # between these two bounds it cannot have wrapped
        return all(self._prove(gap, [_STEPS_IN_A_PROOF]) for gap in (value, self.exact(extent) - value - 1))

    def _is_natural(self, atom: Expr, budget: list[int]) -> bool:
        if self.ranges.of(atom)[0] >= 0:
            return True
        if atom.op not in (Op.FLOOR_DIVIDE, Op.MODULO, Op.MIN, Op.MAX):
            return False
        first, second = (self._prove(self._exact(arg, budget), budget) for arg in atom.args)
        return second if atom.op is Op.MODULO else first or second if atom.op is Op.MAX else first and second

    def _prove(self, gap: Polynomial, budget: list[int], use_facts: int = 2) -> bool:
        """Proves gap >= 0, by replacing one atom at a time with the bound that makes the gap smallest."""
        budget[0] -= 1
        if budget[0] < 0:
            return False
        atoms = sorted({atom for monomial in gap.terms for atom in monomial}, key=lambda a: (-a.depth, a.order))
        if all(c > 0 for c in gap.terms.values()) and all(self._is_natural(atom, budget) for atom in atoms):
            return True
        for atom in sorted(atoms, key=lambda a: not a.free):
            scale, rest = gap.split(atom)
            signs = {c > 0 for c in scale.terms.values()}
            if len(signs) == 1 and all(self._is_natural(a, budget) for monomial in scale.terms for a in monomial):
                for bound, times in self._bounds(atom, lower=signs == {True}, budget=budget):
                    # For integers, gap >= 0 follows from times * gap > -times.
                    if self._prove(scale * bound + rest * times + (times - 1), budget, use_facts):
                        return True
        relevant = (fact for fact in self.non_negative if use_facts and any(m and m in gap.terms for m in fact.terms))
        return any(self._prove(gap - fact, budget, use_facts - 1) for fact in relevant)

    def _bounds(self, atom: Expr, lower: bool, budget: list[int]) -> Iterator[tuple[Polynomial, int]]:
        """Pairs (bound, times), where times * atom is bounded by bound."""
        divisor = positive_divisor(atom)
        if atom.op is Form.INDEX and not lower:
            yield self._exact(atom.extent, budget) - 1, 1
        elif atom.op is Op.FLOOR_DIVIDE and divisor:
            whole = not lower or self.is_multiple(atom.args[0], divisor)
            yield self._exact(atom.args[0], budget) - (0 if whole else divisor - 1), divisor
        elif atom.op is Op.MODULO and not lower:
            largest = self._exact(atom.args[1], budget) - 1
            if self._prove(largest, budget):
                yield largest, 1
        elif atom.op is (Op.MAX if lower else Op.MIN) and atom.dtype is I64:
            yield from ((self._exact(arg, budget), 1) for arg in atom.args)

    def simplify(self, root: Expr) -> Expr:
        """Puts index arithmetic in one form, and resolves such as (128 * g + j) // 128."""

        def rule(expr: Expr) -> Expr:
            if divisor := positive_divisor(expr):
                terms = self.exact(expr.args[0]).terms
                whole = Polynomial({m: c // divisor for m, c in terms.items() if c % divisor == 0})
                rest = Polynomial({m: c for m, c in terms.items() if c % divisor})
                if all(self._prove(gap, [_STEPS_IN_A_PROOF]) for gap in (rest, rest * -1 + (divisor - 1))):
                    return (whole if expr.op is Op.FLOOR_DIVIDE else rest).expr()
            return ordered_sum(expr)

        return rewrite(make.refold(root), rule)
