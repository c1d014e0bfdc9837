"""Integer expressions as polynomials, and proofs about their bounds. A proof may be missed, but is never wrong."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from kernloom.hardware.dtypes import I64
from kernloom.language import make
from kernloom.language.tree import Expr, replace_nodes, rewrite, walk

Monomial = tuple[Expr, ...]
_MAX_TERMS = 32
_MAX_DEGREE = 8


@dataclass(frozen=True)
class Polynomial:
    """Its atoms are whatever is not a sum or a product."""

    terms: dict[Monomial, int]

    @staticmethod
    def of_terms(terms: Iterator[tuple[Monomial, int]]) -> "Polynomial":
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            key = tuple(sorted(monomial, key=lambda atom: atom.order))
            total[key] = total.get(key, 0) + coefficient
        return Polynomial({monomial: coefficient for monomial, coefficient in total.items() if coefficient})

    def __add__(self, other: "Polynomial | int") -> "Polynomial":
        return self.of_terms(iter([*self.terms.items(), *_lift(other).terms.items()]))

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self + _lift(other) * -1

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        return self.of_terms((a + b, x * y) for a, x in self.terms.items() for b, y in _lift(other).terms.items())

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    def split(self, atom: Expr) -> tuple["Polynomial", "Polynomial"]:
        """(c, r), such that this is c * atom + r."""
        inside = ((m[: m.index(atom)] + m[m.index(atom) + 1 :], c) for m, c in self.terms.items() if atom in m)
        return self.of_terms(inside), Polynomial({m: c for m, c in self.terms.items() if atom not in m})

    def expr(self) -> Expr:
        total = make.ZERO
        for monomial, coefficient in sorted(
            self.terms.items(), key=lambda term: (term[1] < 0, not term[0], [atom.order for atom in term[0]])
        ):
            term = make.product([make.const(abs(coefficient)), *monomial])
            total = make.apply("add" if coefficient > 0 else "subtract", total, term)
        return total


def _lift(value: Polynomial | int) -> Polynomial:
    return value if isinstance(value, Polynomial) else Polynomial({(): value} if value else {})


@lru_cache(maxsize=1 << 14)
def polynomial(expr: Expr) -> Polynomial:
    if expr.op == "const":
        return _lift(int(expr.value))
    if expr.dtype is I64 and expr.op in ("add", "subtract", "multiply", "negate"):
        a, b = polynomial(expr.args[0]), polynomial(expr.args[-1])
        result = (
            a + b if expr.op == "add" else a - b if expr.op == "subtract" else a * (-1 if expr.op == "negate" else b)
        )
        small = all(len(m) <= _MAX_DEGREE and abs(c) < 1 << 62 for m, c in result.terms.items())
        if small and len(result.terms) <= _MAX_TERMS:
            return result
    return Polynomial({(expr,): 1})


def is_size(expr: Expr) -> bool:
    """Whether the host can compute it from shapes alone."""
    return not any(e.op in ("index", "read", "segment", "scalar", "variable") or e.dtype.is_float for e in walk(expr))


def evaluate(expr: Expr, sizes: Mapping[str, int]) -> int:
    return int(make.refold(replace_nodes(expr, {make.size(n): make.const(v) for n, v in sizes.items()})).value)


def positive_divisor(expr: Expr) -> int | None:
    """c, if this is `x // c` or `x % c` for a constant c > 0."""
    if expr.op in ("floor_divide", "modulo") and expr.dtype is I64 and expr.args[1].op == "const":
        return int(expr.args[1].value) if expr.args[1].value > 0 else None
    return None


@dataclass
class Facts:
    """What a kernel's `requires` let us assume."""

    non_negative: list[Polynomial] = field(default_factory=list)
    multiples: list[tuple[Expr, Expr]] = field(default_factory=list)  # (value, divisor)

    def assume(self, condition: Expr) -> None:
        for term in make.terms_of("and", condition):
            if term.op in ("less", "at_most", "equal") and term.args[0].dtype is I64:
                gap = polynomial(term.args[1]) - polynomial(term.args[0])
                self.non_negative += [gap, gap * -1] if term.op == "equal" else [gap - (term.op == "less")]
                for remainder, zero in (term.args, reversed(term.args)):
                    if term.op == "equal" and remainder.op == "modulo" and zero is make.ZERO:
                        self.multiples.append((remainder.args[0], remainder.args[1]))

    def is_multiple(self, value: Expr, divisor: int) -> bool:
        def factor(atom: Expr) -> int:
            known = [by.value for of, by in self.multiples if of is atom and by.op == "const" and by.value > 0]
            return int(max(known, default=1))

        if any(of is value and by.op == "const" and by.value and by.value % divisor == 0 for of, by in self.multiples):
            return True
        for monomial, coefficient in polynomial(value).terms.items():
            for atom in monomial:
                coefficient *= factor(atom)
            if coefficient % divisor:
                return False
        return True

    def at_most(self, a: Expr, b: Expr, margin: int = 0) -> bool:
        """Proves a + margin <= b."""
        return self._prove(polynomial(b) - polynomial(a) - margin, [200])

    def equal(self, a: Expr, b: Expr) -> bool:
        return a is b or (self.at_most(a, b) and self.at_most(b, a))

    def within(self, subscript: Expr, extent: Expr) -> bool:
        if subscript.op == "index" and subscript.extent is extent:
            return True
        return self.at_most(make.ZERO, subscript) and self.at_most(subscript, extent, 1)

    def _is_natural(self, atom: Expr, budget: list[int]) -> bool:
        if atom.op in ("size", "index", "segment"):
            return True
        if atom.op == "cast" and atom.dtype is I64:
            source = make.stored_type(atom.args[0])
            return source.kind in ("unsigned", "bool") and source.bits < 64
        if atom.op not in ("floor_divide", "modulo", "min", "max"):
            return False
        first, second = (self._prove(polynomial(arg), budget) for arg in atom.args)
        return second if atom.op == "modulo" else first or second if atom.op == "max" else first and second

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
        if atom.op == "index" and not lower:
            yield polynomial(atom.extent) - 1, 1
        elif atom.op == "floor_divide" and divisor:
            exact = not lower or self.is_multiple(atom.args[0], divisor)
            yield polynomial(atom.args[0]) - (0 if exact else divisor - 1), divisor
        elif atom.op == "modulo" and not lower and self._prove(polynomial(atom.args[1]) - 1, budget):
            yield polynomial(atom.args[1]) - 1, 1
        elif atom.op == ("max" if lower else "min") and atom.dtype is I64:
            yield from ((polynomial(arg), 1) for arg in atom.args)

    def simplify(self, root: Expr) -> Expr:
        """Puts index arithmetic in one form, and resolves such as (128 * g + j) // 128."""

        def rule(expr: Expr) -> Expr:
            if divisor := positive_divisor(expr):
                terms = polynomial(expr.args[0]).terms
                whole = Polynomial({m: c // divisor for m, c in terms.items() if c % divisor == 0})
                rest = Polynomial({m: c for m, c in terms.items() if c % divisor}).expr()
                if self.within(rest, expr.args[1]):
                    return whole.expr() if expr.op == "floor_divide" else rest
            is_sum = expr.dtype is I64 and expr.op in ("add", "subtract", "multiply")
            return polynomial(expr).expr() if is_sum and expr.free else expr

        return rewrite(make.refold(root), rule)
