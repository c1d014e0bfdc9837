import ml_dtypes
import numpy as np
import pytest
from kernloom.language import make
from support import SPECS, TESTS, assert_passes, built, kernel_names, launches, on_both_targets, plans_of

FORMS = TESTS / "specs/attentions.yaml"


@on_both_targets
@pytest.mark.parametrize("name", kernel_names(FORMS))
@pytest.mark.thorough
def test_other_forms_are_right(name, target):
    assert_passes(FORMS, name, target, built_ins=False)


def test_other_forms_are_fused_and_the_slow_one_says_why():
    plans = plans_of(FORMS)
    assert "must all be bf16 or all f16" in plans.pop("in_f32").notices[0].text
    assert all(launches(plan) == ["attention"] and not plan.notices for plan in plans.values())


@pytest.mark.parametrize(
    ("path", "name", "has_low"),
    [
        (FORMS, "band", True),
        (FORMS, "prefix", False),
        (SPECS, "packed_attention", True),
        (SPECS, "paged_decode", False),
        (SPECS, "capped_window_attention", True),
    ],
)
def test_a_mask_becomes_a_range_of_keys(path, name, has_low):
    problem = next(iter(plans_of(path)[name].variants.values()))[0].launched[-1].problem
    assert (bool(problem.keys.low), bool(problem.keys.high), problem.also_seen) == (has_low, True, make.TRUE)


@on_both_targets
def test_rows_with_no_key_give_zeros(target):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((1, rows, 1, 64)).astype(ml_dtypes.bfloat16) for rows in (300, 100, 100))
    o, lse = built(SPECS, target).attention(q, k, v, causal=True)
    assert not o[0, :200].any()
    assert np.isneginf(lse[0, 0, :200]).all()
    assert (o[0, 200] == v[0, 0]).all()


@on_both_targets
def test_scores_that_rise_steeply_and_then_level_off(target):
    """Keys are taken from the last to the first, so those of the first three blocks all count."""
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((1, rows, 1, 128)).astype(ml_dtypes.bfloat16) for rows in (130, 1024, 1024))
    q[..., 0], k[0, :, 0, 0] = 16, np.minimum((1023 - np.arange(1024)) // 128, 5) * 64
    o, _ = built(SPECS, target).attention(q, k, v)
    scores = q[0, :, 0].astype(float) @ k[0, :, 0].astype(float).T / np.sqrt(128)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    wanted = weights / weights.sum(1, keepdims=True) @ v[0, :, 0].astype(float)
    np.testing.assert_allclose(o[0, :, 0].astype(float), wanted, atol=0.01)


@on_both_targets
def test_nan_beyond_the_length_of_a_cache_does_not_show(target):
    q, cache = np.ones((1, 4, 128), ml_dtypes.bfloat16), np.ones((2, 16, 1, 128), ml_dtypes.bfloat16)
    cache[0, 3:] = np.nan
    o = built(SPECS, target).paged_decode(q, cache, cache, np.array([[1, 0]], np.int32), np.array([19], np.int32))
    assert (o == 1).all()


@on_both_targets
@pytest.mark.parametrize("lengths", [(300, 520, 0, 7, 256, 100, 417), (100, 260), (1, 384, 257)])
def test_packed_sequences_match_the_same_ones_alone(lengths, target):
    kernels, ends = built(SPECS, target), np.cumsum(lengths, dtype=np.int32)
    q, k, v = np.random.default_rng(0).standard_normal((3, ends[-1], 2, 128)).astype(ml_dtypes.bfloat16)
    packed = kernels.packed_attention(q, k, v, ends[:-1], o=np.full_like(q, np.nan))
    for start, end in zip(ends - lengths, ends, strict=True):
        alone, _ = kernels.attention(*(each[None, start:end] for each in (q, k, v)), causal=True)
        np.testing.assert_allclose(packed[start:end].astype(np.float32), alone[0].astype(np.float32), atol=0.02)
