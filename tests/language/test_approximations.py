"""The fast forms of functions, over every 16-bit input."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special
from support import built, built_folder, kernel_text, on_both_targets, spec_of

EXACT = {
    "exp": np.exp,
    "expm1": np.expm1,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
}
# A result of 16 bits would hide the error, so each kernel gives that: the function less its exact value.
SPEC = [
    kernel_text(
        "x: f32[N]; exact: f32[N]",
        "plain: bf16[N]; excess: bf16[N]",
        f"y[n] = {name}(x[n]); plain[n] = y[n]; excess[n] = (y[n] - exact[n]) * 1048576",
        f"of_{name}",
    )
    for name in EXACT
]


@on_both_targets
@pytest.mark.parametrize("name", EXACT)
def test_a_fast_function_keeps_to_its_stated_error(name, target):
    assert f"fast::{name}(" in (built_folder(spec_of(*SPEC), target) / f"src/of_{name}.cu").read_text()
    codes = np.arange(1 << 16, dtype=np.uint16)
    x = np.concatenate([codes.view(dtype).astype(np.float32) for dtype in (np.float16, ml_dtypes.bfloat16)])
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(float)).astype(np.float32)
    plain, excess = getattr(built(spec_of(*SPEC), target), f"of_{name}")(x, exact)
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(plain[~is_finite].astype(np.float32), exact[~is_finite])
    error, size = np.abs(excess[is_finite].astype(float)) / 2**20, np.abs(exact[is_finite].astype(float))
    is_measured = size < 2.0**100  # beyond that, the scaled excess may overflow
    allowed = size * 2.0**-16 + 2.0**-126 * np.maximum(np.abs(x[is_finite]), 1)
    assert x[is_finite][is_measured & ~(error <= allowed)].tolist() == []


@on_both_targets
@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_the_tanh_of_a_softplus_takes_one_exponential_and_loses_nothing(name, dtype, target):
    spec = spec_of(kernel_text(f"x: {name}[N]", f"y: {name}[N]", "y[n] = tanh(softplus(x[n]))", "gate"))
    assert "softplus(" not in (built_folder(spec, target) / "src/gate.cu").read_text().split("KL_KERNEL")[-1]
    with np.errstate(all="ignore"):
        x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16).astype(dtype)
        exact = np.tanh(np.logaddexp(x.astype(np.longdouble), 0)).astype(dtype)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(built(spec, target).gate(x), exact, rtol=4 * limits.eps, atol=limits.tiny)
