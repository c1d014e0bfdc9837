"""The reference evaluator, against plain NumPy."""

import ml_dtypes
import numpy as np
import pytest
from kernloom.hardware.dtypes import BF16, E4M3, E5M2, F16, I8, I64, U4
from kernloom.tools.numbers import converted
from kernloom.tools.pieces import Limits
from kernloom.tools.reference import Reference
from support import kernel_text, plans_of, spec_of

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((5, 7)), RNG.standard_normal((5, 7))
IDS = np.array([1, -1, 1, 9, 0])


def evaluated(outputs, compute, limits=None, **more):
    program = plans_of(spec_of(kernel_text("x: f64[M, N]; w: f64[M, N]; ids: i64[M]", outputs, compute)))["k"].programs[
        0
    ]
    return Reference(program, {"M": 5, "N": 7}, {"x": X, "w": W, "ids": IDS, **more}, limits=limits).run()["y"]


@pytest.mark.parametrize(
    ("outputs", "compute", "wanted"),
    [
        ("y: f64[M, M]", "y[i, j] = sum(x[i, n] * w[j, n] for n in range(N))", X @ W.T),
        ("y: f64[M, N]", "y[m, n] = softmax(x[m, n], over=n)", np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        ("y: f64[N]", "y[n] = logsumexp(x[m, n] for m in range(M))", np.log(np.exp(X).sum(0))),
        (
            "y: f64[M]",
            "c[m] = mean(x[m, n] for n in range(N)); y[m] = mean((x[m, n] - c[m]) ** 2 for n in range(N))",
            X.var(1),
        ),
        ("y: i64[M]", "y[m] = argmin(x[m, n] for n in range(N))", X.argmin(1)),
        ("y: f64[M, N]", "y[m, n] = x[m, n - 1]", np.pad(X, ((0, 0), (1, 0)))[:, :-1]),
        ("y: f64[M, N]", "y[m, n] = x[ids[m], n]", np.array([X[1], 0 * X[0], X[1], 0 * X[0], X[0]])),
        ("y: f64[M, N]", "y[m, n] = silu(x[m, n]) if w[m, n] > 0 else 2", np.where(W > 0, X / (1 + np.exp(-X)), 2)),
        ("y: i64[M]", "y[m] = ids[m] // 2 + ids[m] % -2 + m // 0", IDS // 2 + IDS % -2),
        ("y: f64[]", "y[()] = prod(x[m, n] for m in range(M) for n in range(N))", X.prod()),
    ],
)
def test_against_numpy(outputs, compute, wanted):
    value = evaluated(outputs, compute)
    np.testing.assert_allclose(value.exact, wanted, rtol=1e-12)
    assert np.all(value.slack < 1e-12)


def test_pieces_give_what_the_whole_does():
    compute = (
        "s[i, j] = sum(x[i, n] * w[j, n] for n in range(N)) if j <= i else -inf;"
        " p[i, j] = softmax(s[i, j], over=j);"
        " y[ids[i], n] += p[i, i - 1];"
        " y[i, n] = sum(p[i, j] * y[j, n] for j in range(M)) + s[ids[i], 0]"
    )
    whole, pieces = (evaluated("+y: f64[M, N]", compute, limits, y=X) for limits in (Limits(), Limits(4, 16)))
    np.testing.assert_allclose(pieces.exact, whole.exact, rtol=1e-12)
    np.testing.assert_allclose(pieces.slack, whole.slack, rtol=0.05)


def test_too_much_work_leaves_the_middle_open():
    value = evaluated("y: f64[M, N]", "y[m, n] = 2 * x[m, n]", Limits(4, 16, 16))
    is_open = np.isinf(value.slack)
    assert is_open.any() and not is_open[0, 0] and not is_open[-1, -1]
    np.testing.assert_array_equal(value.exact[~is_open], 2 * X[~is_open])


def test_an_infinity_that_may_leave_an_inner_sum_is_left_open():
    x = X.copy()
    x[0, 0] = np.inf
    value = evaluated("y: f64[N]", "y[j] = sum(x[m, j] * w[m, n] for m in range(M) for n in range(N))", x=x)
    assert np.isinf(value.slack).tolist() == [True] + [False] * 6


def test_a_logsumexp_near_zero_keeps_the_error_of_its_parts():
    compute = "y[m] = w[m] * logsumexp(x[m, n] for n in range(N))"
    spec = spec_of(kernel_text("x: f32[M, N]; w: f32[M]", "y: f32[M]", compute, backward="[w]"))
    (program,) = plans_of(spec)["k_backward"].programs
    top, total = (tensor.name for tensor in program.saved)
    arguments = {"d_y": np.ones(1), top: np.ones(1), total: np.exp([-1.0])}
    value = Reference(program, {"M": 1, "N": 7}, arguments).run()["d_w"]
    assert abs(value.exact[0]) < 1e-12
    assert 2.0**-24 < value.slack[0] < 1e-5


def test_a_scatter_adds_duplicates_and_drops_strays():
    value = evaluated("+y: f64[M, N]", "y[ids[m], n] += x[m, n]", y=np.zeros((5, 7)))
    np.testing.assert_allclose(value.exact, [X[4], X[0] + X[2], *np.zeros((3, 7))])


@pytest.mark.parametrize("dtype", [BF16, F16, E4M3, E5M2])
def test_rounding_agrees_with_ml_dtypes(dtype):
    values = (RNG.uniform(-1, 1, 10000) * 2.0 ** RNG.integers(-28, 8, 10000)).astype(np.float32)
    wanted = values.astype(getattr(ml_dtypes, dtype.long_name, dtype.long_name)).astype(float)
    np.testing.assert_array_equal(converted(values, dtype), wanted)


def test_conversions_saturate_or_wrap():
    floats = np.array([1000, -np.inf, np.nan, -2.9])
    np.testing.assert_array_equal(converted(floats, E4M3), [448, -448, np.nan, -3])
    assert converted(floats, I8).tolist() == [127, -128, 0, -2]
    assert converted(np.array([1e30]), I64).tolist() == [2**63 - 1]
    assert converted(np.array([17, -1]), U4).tolist() == [1, 15]
