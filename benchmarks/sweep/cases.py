"""Draws the sweep's cases from a seed, and writes each one's spec."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

INDICES = "abcde"
POINTWISE = ("gate", "permute")
REDUCING = ("sum", "max", "argmax", "variance")
NORMALISING = ("softmax", "norm")
_LEAST_ELEMENTS, _MOST_ELEMENTS = 1 << 24, 1 << 26
_SHARE_OF_ODD_EXTENTS, _SHARE_OF_VIEWS = 0.5, 1 / 3


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]  # that are reduced, or that a gate's weight has; for `permute`, those of the result
    order: tuple[int, ...]  # in which the axes of x lie in memory, outermost first

    @property
    def title(self) -> str:
        view = f", in memory {list(self.order)}" if list(self.order) != sorted(self.order) else ""
        return f"{self.kind} {list(self.axes)} of {self.dtype}{list(self.shape)}{view}"

    @property
    def has_weight(self) -> bool:
        return self.kind in ("gate", "norm")

    def spec(self) -> dict[str, Any]:
        every = range(len(self.shape))
        kept = [axis for axis in every if axis not in self.axes]
        result = self.axes if self.kind == "permute" else kept if self.kind in REDUCING else every
        weight = {"w": _declared(self.dtype, self.axes)} if self.has_weight else {}
        return {
            "inputs": {"x": _declared(self.dtype, every), **weight},
            "outputs": {"y": _declared("i64" if self.kind == "argmax" else self.dtype, result)},
            "compute": self._compute(_at("x", every), _at("y", result), _at("s", kept)),
        }

    def _compute(self, x: str, y: str, statistic: str) -> str:
        w = _at("w", self.axes)
        over = " ".join(f"for {INDICES[axis]} in range({INDICES[axis].upper()})" for axis in self.axes)
        shifted = f"exp({x} - {statistic})"
        statements = {
            "gate": f"{y} = silu({x}) * {w}",
            "permute": f"{y} = 2 * {x}",
            "variance": f"{statistic} = mean({x} {over})\n{y} = mean(({x} - {statistic}) ** 2 {over})",
            "softmax": f"{statistic} = logsumexp({x} {over})\n{y} = {shifted}",
            "norm": f"{statistic} = rsqrt(mean({x} ** 2 {over}) + 1e-6)\n{y} = {x} * {statistic} * {w}",
        }
        return statements.get(self.kind, f"{y} = {self.kind}({x} {over})")


def _declared(dtype: str, axes: Iterable[int]) -> str:
    return f"{dtype}[{', '.join(INDICES[axis].upper() for axis in axes)}]"


def _at(tensor: str, axes: Iterable[int]) -> str:
    return f"{tensor}[{', '.join(INDICES[axis] for axis in axes) or '()'}]"


def _shape(rng: random.Random, rank: int, elements: float) -> tuple[int, ...]:
    """The logarithm of the elements is shared out among the axes at random."""
    shares = [rng.uniform(0.1, 1) for _ in range(rank)]
    extents = [max(2, round(elements ** (share / sum(shares)))) for share in shares]
    return tuple(extent | 1 if rng.random() < _SHARE_OF_ODD_EXTENTS else _rounded(extent) for extent in extents)


def _rounded(extent: int) -> int:
    step = min(16, 1 << extent.bit_length() - 1)
    return extent // step * step


def _shuffled(rng: random.Random, axes: Sequence[int]) -> tuple[int, ...]:
    while (order := rng.sample(axes, len(axes))) == list(axes):
        pass
    return tuple(order)


def _axes(rng: random.Random, kind: str, rank: int) -> tuple[int, ...]:
    if kind == "permute":
        return _shuffled(rng, range(rank))
    count = 1 if kind == "argmax" else rng.randint(1, rank - 1)
    return tuple(sorted(rng.sample(range(rank), count)))


def cases_of(seed: int, count: int, scale: float = 1) -> list[Case]:
    """`scale` multiplies the number of elements."""
    rng, kinds, cases = random.Random(seed), (*POINTWISE, *REDUCING, *NORMALISING), []
    for number in range(count):
        kind, rank = kinds[number % len(kinds)], rng.randint(2, len(INDICES))
        elements = scale * 2 ** rng.uniform(math.log2(_LEAST_ELEMENTS), math.log2(_MOST_ELEMENTS))
        dtype, shape, axes = rng.choice(("bf16", "bf16", "f32")), _shape(rng, rank, elements), _axes(rng, kind, rank)
        order = _shuffled(rng, range(rank)) if rng.random() < _SHARE_OF_VIEWS else tuple(range(rank))
        cases.append(Case(f"{kind}_{seed}_{number}", kind, dtype, shape, axes, order))
    return cases
