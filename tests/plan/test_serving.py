"""Attention over caches: pages, latents, bytes, trees and ragged batches."""

import sys

import numpy as np
import pytest
from kernloom.language import make
from ml_dtypes import bfloat16
from support import (
    TESTS,
    assert_passes,
    built,
    kernel_names,
    last_schedule,
    launches,
    on_both_targets,
    plans_of,
    root_of,
    run,
)

SPEC = TESTS / "specs/serving.yaml"


@pytest.mark.thorough
@on_both_targets
@pytest.mark.parametrize("name", kernel_names(SPEC))
def test_every_schedule_is_right(name, target):
    assert_passes(SPEC, name, target)


def test_no_cache_is_copied():
    for name, plan in plans_of(SPEC).items():
        assert (launches(plan), plan.notices) == (["attention"], ())
        copying = [option.name for option in root_of(plan).options if option.prelude]
        assert len(copying) == (name == "paged")  # for pages of an odd length


def test_a_mask_is_not_read_where_its_bounds_decide():
    problem = root_of(plans_of(SPEC)["tree"]).options[0].problem
    assert problem.also_seen is make.TRUE
    assert problem.untested_below is not None


class Cache:
    """Its unused slots hold NaN, and the unused entries of its table -1."""

    def __init__(self, lens, page, dtype, *shapes):
        rng, width = np.random.default_rng(0), max(lens) // page + 2
        self.lens = np.int32(lens)
        self.table = rng.permutation(len(lens) * width).astype(np.int32).reshape(-1, width)
        self.rows = [[rng.standard_normal((count, *shape)).astype(dtype) for count in lens] for shape in shapes]
        self.pages = [np.full((self.table.size, page, *shape), np.nan, dtype) for shape in shapes]
        for request, count in enumerate(lens):
            slots = np.arange(count)
            for pages, rows in zip(self.pages, self.rows, strict=True):
                pages[self.table[request, slots // page], slots % page] = rows[request]
            self.table[request, -(-count // page) :] = -1


def causal(q, k, v, scale):
    """The queries are the last tokens. All heads share the keys."""
    scores = np.einsum("ihd,jd->hij", q.astype(float), k.astype(float)) * scale
    weights = np.exp(scores) * np.tri(len(q), len(k), len(k) - len(q))
    return np.einsum("hij,jd->ihd", weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30), v.astype(float))


def normal(dtype, *shape):
    return np.random.default_rng(1).standard_normal(shape).astype(dtype)


@on_both_targets
@pytest.mark.parametrize(("queries", "schedule"), [(2, "mma"), (21, "packed"), (130, "wgmma")])
def test_unused_slots_of_pages_do_not_show(queries, schedule, target):
    kernels, cache = built(SPEC, target), Cache([1031, 0, 141], 16, bfloat16, (1, 64), (1, 64))
    q = normal(bfloat16, 3, queries, 3, 64)
    o, _ = kernels.paged(q, *cache.pages, cache.table, cache.lens, window=2000)
    assert schedule in last_schedule(kernels)
    wanted = [causal(each, k[:, 0], v[:, 0], 1 / 8) for each, k, v in zip(q, *cache.rows, strict=True)]
    np.testing.assert_allclose(o.astype(float), wanted, atol=0.02)


@on_both_targets
@pytest.mark.parametrize(
    ("lens", "tokens"),
    [([300, 17, 0, 70, 129], [100, 1, 0, 70, 1]), ([300, 16_500, 0, *[9] * 70, 9000], [100, 2, 0, *[1] * 70, 1])],
)
def test_chunks_decodes_and_empty_requests_share_a_call(lens, tokens, target):
    kernels, cache = built(SPEC, target), Cache(lens, 16, np.float16, (1, 40), (1, 24))
    ends = np.cumsum(tokens, dtype=np.int32)
    q, (k, v) = normal(np.float16, ends[-1], 3, 40), cache.pages
    o = kernels.ragged(q, k, v.transpose(0, 2, 1, 3).copy(), cache.table, cache.lens, ends)
    assert "ragged" in last_schedule(kernels)
    requests = zip(np.split(q, ends[:-1]), *cache.rows, strict=True)
    wanted = [causal(each, k[:, 0], v[:, 0], 1 / 6) for each, k, v in requests]
    np.testing.assert_allclose(o, np.concatenate(wanted), atol=0.005)


@on_both_targets
def test_a_latent_serves_as_keys_and_values(target):
    cache, q = Cache([531, 0, 33], 32, bfloat16, (320,)), normal(bfloat16, 3, 70, 320)
    o, _ = built(SPEC, target).latent(q, *cache.pages, cache.table, cache.lens)
    wanted = [causal(each[None], rows, rows[:, :256], 0.05)[0] for each, rows in zip(q, *cache.rows, strict=True)]
    np.testing.assert_allclose(o.astype(float), wanted, atol=0.02)


@on_both_targets
@pytest.mark.parametrize("lens", [[4000, 0, 40], [*range(35), 2500, 1, 900]])
def test_a_long_request_among_short_ones_is_split_further(lens, target):
    kernels, cache = built(SPEC, target), Cache(lens, 16, bfloat16, (1, 64), (1, 64))
    q = normal(bfloat16, len(lens), 1, 3, 64)
    o, lse = kernels.paged(q, *cache.pages, cache.table, cache.lens, window=5000)
    wanted = [causal(each, k[:, 0], v[:, 0], 1 / 8) for each, k, v in zip(q, *cache.rows, strict=True)]
    np.testing.assert_allclose(o.astype(float), wanted, atol=0.02)
    assert (np.isneginf(lse[:, 0, 0]) == (cache.lens == 0)).all()


@pytest.mark.thorough
@on_both_targets
def test_the_example_generates_what_pytorch_would(target):
    pytest.importorskip("torch")
    sizes = [
        "--batch",
        "2",
        "--tokens",
        "18",
        "--layers",
        "1",
        "--heads",
        "2",
        "--groups",
        "1",
        "--hidden",
        "128",
        "--words",
        "200",
    ]
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if target == "sim" else {}
    output = run(sys.executable, TESTS.parent / "examples/generation/generate.py", *sizes, **hidden)
    assert float(output.split()[-1]) < 0.02
