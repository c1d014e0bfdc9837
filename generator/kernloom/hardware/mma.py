"""Tensor-core instructions, and which of them exist."""

from dataclasses import dataclass

from kernloom.hardware.dtypes import B1, BF16, E4M3, E5M2, F16, F32, F64, I4, I8, I32, TF32, U4, U8, DType

FP8 = (E4M3, E5M2)


@dataclass(frozen=True)
class _Operands:
    """Types that may be multiplied with each other."""

    types: tuple[DType, ...]
    accumulators: tuple[DType, ...]
    wgmma_k: int | None
    mma_shapes: dict[tuple[int, int, int], int]  # shape -> the first compute capability that has it


_OPERANDS = (
    _Operands((F16,), (F32, F16), 16, {(16, 8, 16): 80, (16, 8, 8): 80, (8, 8, 4): 80}),
    _Operands((BF16,), (F32,), 16, {(16, 8, 16): 80, (16, 8, 8): 80}),
    _Operands((TF32,), (F32,), 8, {(16, 8, 8): 80, (16, 8, 4): 80}),
    _Operands(FP8, (F32, F16), 32, {(16, 8, 32): 89, (16, 8, 16): 89}),
    _Operands((I8, U8), (I32,), 32, {(16, 8, 32): 80, (16, 8, 16): 80, (8, 8, 16): 80}),
    _Operands((I4, U4), (I32,), None, {(16, 8, 64): 80, (16, 8, 32): 80, (8, 8, 32): 80}),
    _Operands((B1,), (I32,), 256, {(16, 8, 256): 80, (16, 8, 128): 80, (8, 8, 128): 80}),
    _Operands((F64,), (F64,), None, {(8, 8, 4): 80, (16, 8, 4): 90, (16, 8, 8): 90, (16, 8, 16): 90}),
)


@dataclass(frozen=True)
class Mma:
    instruction: str  # wgmma or mma
    m: int
    n: int
    k: int
    a: DType
    b: DType
    accumulator: DType

    @property
    def shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def name(self) -> str:
        return f"{self.instruction}_{self.shape}_{self.accumulator}_{self.a}_{self.b}"

    @property
    def threads(self) -> int:
        return 128 if self.instruction == "wgmma" else 32

    @property
    def registers(self) -> int:
        """Accumulator registers in each thread."""
        return self.m * self.n * self.accumulator.bits // (32 * self.threads)

    def broken_rule(self, capability: int = 90, has_wgmma: bool = True, transposed: bool = False) -> str | None:
        """Why the hardware lacks this instruction, or None if it has it."""
        operands = next((row for row in _OPERANDS if self.a in row.types), None)
        if operands is None:
            return f"tensor cores do not multiply {self.a}" + ("; use tf32" if self.a is F32 else "")
        if self.b not in operands.types:
            return f"tensor cores do not multiply {self.a} by {self.b}"
        if self.accumulator not in operands.accumulators:
            allowed = " or ".join(map(str, operands.accumulators))
            return f"{self.a} products accumulate in {allowed}, not {self.accumulator}"
        if self.instruction == "wgmma":
            return self._broken_wgmma_rule(operands, transposed) if has_wgmma else "wgmma exists on sm_90a only"
        first = operands.mma_shapes.get((self.m, self.n, self.k))
        if first is None:
            shapes = ", ".join("m{}n{}k{}".format(*shape) for shape in operands.mma_shapes)
            return f"mma has no {self.shape} for {self.a}; it has {shapes}"
        if transposed:
            return "mma takes both operands K-major"
        return f"mma {self.shape} on {self.a} needs sm_{first} or later" if capability < first else None

    def _broken_wgmma_rule(self, operands: _Operands, transposed: bool) -> str | None:
        if operands.wgmma_k is None:
            return f"wgmma does not multiply {self.a}"
        if self.m != 64:
            return f"wgmma's m is always 64, not {self.m}"
        if self.n % 8 or not 8 <= self.n <= 256:
            return f"wgmma's n is a multiple of 8 from 8 to 256, not {self.n}"
        if self.a.is_integer and self.n > 24 and self.n % 16:
            return f"on integers, wgmma's n is 8, 16, 24 or a multiple of 16, not {self.n}"
        if self.k != operands.wgmma_k:
            return f"wgmma's k is {operands.wgmma_k} for {self.a}, not {self.k}"
        return f"wgmma takes {self.a} operands K-major only" if transposed and self.a.bits != 16 else None


def native_mma(instruction: str, n: int, a: DType, b: DType) -> Mma:
    """The instruction that consumes 32 bytes of K and accumulates in 32 bits."""
    return Mma(instruction, 64 if instruction == "wgmma" else 16, n, 256 // a.bits, a, b, F32 if a.is_float else I32)


def multiplies(a: DType, b: DType) -> bool:
    return native_mma("wgmma", 8, a, b).broken_rule() is None
