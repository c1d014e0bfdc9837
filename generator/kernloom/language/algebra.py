"""Integer expressions as polynomials. One equals its expression modulo 2^64; `Facts.exact` says if it equals it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from kernloom.hardware.dtypes import I64
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, find, replace_nodes, rewrite, walk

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
            total = make.apply(Op.ADD if coefficient > 0 else Op.SUBTRACT, total, term)
        return total


def _lift(value: Polynomial | int) -> Polynomial:
    return value if isinstance(value, Polynomial) else Polynomial({(): value} if value else {})


@lru_cache(maxsize=1 << 14)
def polynomial(expr: Expr) -> Polynomial:
    if expr.op is Form.CONST:
        return _lift(int(expr.integer))
    if expr.dtype is I64 and expr.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.NEGATE):
        a, b = polynomial(expr.args[0]), polynomial(expr.args[-1])
        result = (
            a + b if expr.op is Op.ADD else a - b if expr.op is Op.SUBTRACT else a * (-1 if expr.op is Op.NEGATE else b)
        )
        small = all(len(m) <= _MAX_DEGREE and abs(c) < 1 << 62 for m, c in result.terms.items())
        if small and len(result.terms) <= _MAX_TERMS:
            return result
    return Polynomial({(expr,): 1})


def ordered_sum(expr: Expr) -> Expr:
    is_sum = expr.dtype is I64 and expr.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY)
    return polynomial(expr).expr() if is_sum and expr.free else expr


def with_ordered_sums(root: Expr) -> Expr:
    """Puts the arithmetic on indices in one form, and leaves their extents as they are."""
    return rewrite(root, ordered_sum)


def is_size(expr: Expr) -> bool:
    """Whether the host can compute it from shapes alone."""
    return not any(
        e.op in (Form.INDEX, Form.READ, Form.SEGMENT, Form.SCALAR, Form.VARIABLE) or e.dtype.is_float
        for e in walk(expr)
    )


def evaluate(expr: Expr, sizes: Mapping[str, int]) -> int:
    """For an expression of sizes."""
    if expr.op in (Form.CONST, Form.SIZE):
        return int(expr.integer if expr.op is Form.CONST else sizes[expr.name])
    return _evaluated(expr, tuple(sizes[size.name] for size in _sizes_in(expr)))


@lru_cache(maxsize=1 << 12)
def _sizes_in(expr: Expr) -> list[Expr]:
    return find(Form.SIZE, expr)


@lru_cache(maxsize=1 << 14)
def _evaluated(expr: Expr, values: tuple[int, ...]) -> int:
    constants = dict(zip(_sizes_in(expr), map(make.const, values), strict=True))
    return int(make.refold(replace_nodes(expr, constants)).integer)


def positive_divisor(expr: Expr) -> int | None:
    """c, if this is `x // c` or `x % c` for a constant c > 0."""
    if expr.op in (Op.FLOOR_DIVIDE, Op.MODULO) and expr.dtype is I64 and expr.args[1].op is Form.CONST:
        return expr.args[1].integer if expr.args[1].integer > 0 else None
    return None
