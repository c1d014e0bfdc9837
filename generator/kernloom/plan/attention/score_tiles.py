"""Masks and biases with an element for each query and key arrive as tiles, beside the keys."""

from kernloom.hardware.descriptor import OperandTile
from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, find
from kernloom.plan.attention.match import Attention
from kernloom.plan.attention.option import tile_feed
from kernloom.plan.feeds.tile import TileFeed
from kernloom.plan.model import Target
from kernloom.plan.views import View, view_of
from kernloom.spec.model import Schedule

_MOST_BYTES = 4  # for a score, since a thread holds its part of each tile in registers
_WIDEST = 128


def tiled_reads(problem: Attention, target: Target) -> dict[Expr, View]:
    found: dict[Expr, View] = {}
    for read in find(Form.READ, problem.score, problem.also_seen):
        view = view_of(read.tensor, read.args, [problem.query], [problem.key], target.facts)
        fits = sum(each.tensor.dtype.bytes for each in (*found, read)) <= _MOST_BYTES
        if view and view.is_natural and fits:
            found[read] = view
    return found


def bytes_for_a_score(reads: dict[Expr, View]) -> int:
    return sum(read.tensor.dtype.bytes for read in reads)


def score_tiles(
    problem: Attention, reads: dict[Expr, View], queries: int, keys: int, start: int
) -> dict[Expr, TileFeed]:
    """By the variable that stands for each read. They lie from `start` on in the stage of the keys."""
    feeds = {}
    for number, (read, view) in enumerate(reads.items()):
        dtype, name = read.tensor.dtype, f"scored{number}"
        tile = OperandTile(dtype, queries, keys, True, min(_WIDEST, keys * dtype.bytes))
        feeds[make.variable(name, read.dtype, problem.query, problem.key)] = tile_feed(
            name, view, None, tile, Schedule(), start
        )
        start += tile.bytes
    return feeds
