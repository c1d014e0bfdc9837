"""The numbers of one scan kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from kernloom.hardware.dtypes import DType
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, find
from kernloom.plan.lanes import Write
from kernloom.plan.option import Option
from kernloom.plan.structs import SCAN_TEAMS, Parameter, dividers


@dataclass(frozen=True)
class Running:
    name: str
    state: str  # a template of reduce.cuh or scan.cuh
    term: tuple[Expr, ...]  # the fields of the state's Term
    exclusive: bool

    @property
    def dtype(self) -> DType:
        return self.term[0].dtype

    @property
    def state_words(self) -> int:
        return self.term_words * (2 if self.state == "Softmax" else 1)

    @property
    def term_words(self) -> int:
        return max(1, self.dtype.bytes // 4) * len(self.term)


@dataclass(kw_only=True)
class ScanOption(Option):
    rows: tuple[Expr, ...]
    step: Expr
    reverse: bool
    down_columns: bool  # the vector runs along the last row index, not along the steps
    width: int
    unroll: int
    chaining: Literal["never", "if_rows_are_few", "always"] = "if_rows_are_few"  # whether blocks share a row
    least_blocks: int  # that must fit a multiprocessor together
    scans: list[Running]  # each may use the results of those before it
    writes: list[Write]
    final_writes: list[Write]  # after the last step

    @property
    def lanes(self) -> int:
        """The rows that a thread takes."""
        return self.width if self.down_columns else 1

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.rows, self.step]

    @property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("teams", SCAN_TEAMS), *dividers(self.rows)]

    @property
    def fetched(self) -> list[Expr]:
        """The vectors that differ from tile to tile, and that no data picks."""
        roots = [*(field for scan in self.scans for field in scan.term), *(write.value for write in self.writes)]
        vectors = (vector for vector in find(Form.VECTOR, *roots) if vector.uses(self.step))
        return [vector for vector in vectors if all(at.op is Form.INDEX for at in vector.args)]

    @property
    def loaded_ahead(self) -> list[Expr]:
        """The next tile's vectors are under way while this one is scanned."""
        return self.fetched if self.chaining == "never" else []

    @property
    def board_words(self) -> int:
        """That a tile posts for each of its teams."""
        return self.lanes * sum(scan.state_words for scan in self.scans)

    @property
    def posted(self) -> Iterator[tuple[Running, int]]:
        """Each scan, with the words that those before it post."""
        before = 0
        for scan in self.scans:
            yield scan, before
            before += self.lanes * scan.state_words

    @property
    def settings(self) -> dict[str, int | bool]:
        return {"unroll": self.unroll, "width": self.width, "down": self.down_columns, "reverse": self.reverse}

    def described(self) -> Iterator[str]:
        along = (self.rows[-1] if self.down_columns else self.step).name
        states = ", then ".join(scan.state.lower() for scan in self.scans)
        yield f"running {states} along {self.step.name}, with {self.unroll} vectors of {self.width} along {along}"
        yield f"scratch: if blocks share a row, about {8 * self.board_words} bytes for each team and tile"
