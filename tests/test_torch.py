"""PyTorch: on the simulator with CPU tensors, and on the GPU."""

import pytest
from kernloom.build.loading import library_of
from support import SPECS, built, on_both_targets

torch = pytest.importorskip("torch")


def arguments(target, rows=5):
    return [
        torch.randn(shape, device="cuda" if target == "cuda" else "cpu").bfloat16()
        for shape in ((rows, 64), (64,), (rows, 64))
    ]


@on_both_targets
def test_an_update_and_a_new_output(target):
    x, weight, residual = arguments(target)
    total, version = residual + x, residual._version
    y = built(SPECS, target).add_rmsnorm(x, weight, residual, eps=1e-5)
    assert torch.equal(residual, total)
    assert residual._version > version
    torch.testing.assert_close(y, torch.nn.functional.rms_norm(total.float(), [64], weight.float(), 1e-5).bfloat16())


@on_both_targets
def test_a_gradient_is_never_lost_silently(target):
    kernels, (x, _, w) = built(SPECS, target), arguments(target)
    with pytest.raises(ValueError, match="w requires a gradient"):
        kernels.linear(x, w.requires_grad_())
    with pytest.raises(RuntimeError, match="no autograd formula"):
        getattr(torch.ops, library_of(kernels).torch_namespace()).linear(x, w).sum().backward()
    with torch.no_grad():
        assert kernels.linear(x, w).shape == (5, 5)


@on_both_targets
def test_opcheck(target):
    operators = getattr(torch.ops, library_of(built(SPECS, target)).torch_namespace())
    x, weight, residual = arguments(target)
    for operator, given in (
        (operators.add_rmsnorm, (x, weight, residual, 1e-6)),
        (operators.quantize_fp8, (x.repeat(1, 2),)),
    ):
        checks = (
            "test_faketensor",
            "test_aot_dispatch_dynamic",
            *["test_schema"] * (len(given) > 1),
        )  # that one cannot compare fp8
        assert set(torch.library.opcheck(operator.default, given, test_utils=checks).values()) == {"SUCCESS"}


@on_both_targets
def test_compile_traces_the_plain_function(target):
    kernels = built(SPECS, target)

    def layer(x, weight, residual):
        return kernels.linear(kernels.add_rmsnorm(x + 1, weight, residual, eps=1e-5), x) * 2

    compiled = torch.compile(layer, fullgraph=True, backend="inductor" if target == "cuda" else "aot_eager")
    for rows in (5, 9):
        given = arguments(target, rows)
        copies = [each.clone() for each in given]
        assert torch.equal(compiled(*given), layer(*copies))
        assert torch.equal(given[2], copies[2])


@on_both_targets
def test_plain_tensors_skip_the_general_path(target, monkeypatch):
    kernels, (x, _, up) = built(SPECS, target), arguments(target)
    wanted = kernels.silu_mul(x, up, stream=0)
    for name in ("silu_mul", "quantize_fp8"):
        monkeypatch.setattr(library_of(kernels).kernels[name], "_call", None)
    y = torch.empty_like(x.T).T
    assert kernels.silu_mul(torch.nn.Parameter(x, requires_grad=False), up, y=y) is y
    assert torch.equal(y, wanted)
    assert torch.equal(kernels.silu_mul(x[1:, 3:], up[1:, 3:]), wanted[1:, 3:])
    assert kernels.quantize_fp8(x.repeat(1, 2))[0].dtype == torch.float8_e4m3fn
    with pytest.raises(TypeError, match="up must have dtype bf16, but has f64"):
        kernels.silu_mul(x, up.double())


@on_both_targets
def test_tensors_that_are_not_plain_memory_are_refused(target):
    kernels, (x, _, up) = built(SPECS, target), arguments(target)
    for odd in (torch._neg_view(up), up.to_sparse(), up.to("meta")):
        with pytest.raises(ValueError, match="up must be a plain strided tensor"):
            kernels.silu_mul(x, odd)
    with pytest.raises(TypeError, match="up has dtype complex64"):
        kernels.silu_mul(x, up.to(torch.complex64))
