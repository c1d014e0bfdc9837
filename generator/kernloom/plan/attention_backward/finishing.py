"""The launch that stores a crossing product, once every block has added its part."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernloom.hardware.dtypes import F32
from kernloom.language import make
from kernloom.language.kinds import Op
from kernloom.language.tree import Expr, Tensor, accesses
from kernloom.plan.attention_backward.model import Product
from kernloom.plan.epilogue import Epilogue, plan_epilogue
from kernloom.plan.fusion import with_fast_math
from kernloom.plan.model import Target
from kernloom.plan.option import Option, by_name
from kernloom.plan.part import Part, regions_of
from kernloom.plan.structs import BYTE, Parameter, Settings, round_up
from kernloom.spec.model import Role

PANEL = 64  # columns of a swizzled panel
WIDTH = 128  # and its bytes
_WARPS, _WARP_LINES, _BUFFERS = 4, 16, 2


def piece_columns(products: Sequence[Product]) -> int:
    """That a warp stores at a time."""
    widest = max((store.target.dtype.bytes for product in products for store in product.result.stores), default=1)
    return math.gcd(WIDTH // widest, PANEL, *(product.operand.size for product in products))


def epilogue_of(product: Product, line: Expr, staged_columns: int, prefix: str, target: Target) -> Epilogue:
    stores, columns = with_fast_math(product.result.stores), (product.operand.column,)
    return plan_epilogue(stores, (line,), columns, None, staged_columns, target.facts, prefix=prefix)


def sums_for(product: Product, batch: Sequence[Expr], line: Expr, steps: int, target: Target) -> Tensor:
    """Each 16 lines lie as a warp holds them, so that it adds and reads whole cache lines."""
    slabs = make.apply(Op.MULTIPLY, make.ceil_divide(line.extent, steps), steps // _WARP_LINES)
    slab = make.const(_WARP_LINES * round_up(product.operand.size, PANEL))
    name = target.fresh_name(f"{product.result.stores[0].target.name}_sums")
    return Tensor(name, F32, (*(index.extent for index in batch), slabs, slab), Role.INTERMEDIATE)


@dataclass(kw_only=True)
class FinishingOption(Option):
    batch: tuple[Expr, ...]
    line: Expr
    sums: Tensor
    product: Product
    epilogue: Epilogue
    piece_columns: int

    @property
    def headers(self) -> list[str]:
        return [*super().headers, "attention_backward"]

    @property
    def feeds_and_sinks(self) -> list[Part]:
        return list(self.epilogue.sinks)

    @property
    def settings(self) -> Settings:
        return {
            "threads": self.threads,
            **self.epilogue.settings(_BUFFERS),
            "piece_columns": self.piece_columns,
            **super().settings,
        }

    @property
    def own_parameters(self) -> list[Parameter]:
        return self.epilogue.parameters

    @property
    def expressions(self) -> list[Expr]:
        return [*self.batch, self.line, *self.epilogue.expressions]

    @property
    def tensors(self) -> list[Tensor]:
        written = [tensor for sink in self.epilogue.sinks for tensor in sink.written]
        return by_name([*(access.tensor for access in accesses(*self.expressions)), *written, self.sums])

    def described(self) -> Iterator[str]:
        yield f"stores what was added up in {self.sums.name}"


def plan_finishing(product: Product, batch: tuple[Expr, ...], line: Expr, sums: Tensor, target: Target) -> Option:
    piece = piece_columns([product])
    option = FinishingOption(
        family="attention backward",
        template="attention_backward/finishing",
        name="attention_backward_finishing",
        stores=product.result.stores,
        threads=32 * _WARPS,
        batch=batch,
        line=line,
        sums=sums,
        product=product,
        epilogue=epilogue_of(product, line, piece, "", target),
        piece_columns=piece,
    )
    option.shared.add("staging", BYTE, _WARPS, _BUFFERS, option.epilogue.buffer_bytes, alignment=1024)
    option.shared.extend(regions_of(option.feeds_and_sinks))
    return option
