"""PyTorch: on the simulator with CPU tensors, and on the GPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from kernloom.build.loading import library_of
from support import SPECS, built, kernel_text, on_both_targets, spec_of

torch = pytest.importorskip("torch")


def small_kernels(target):
    return built(
        spec_of(
            kernel_text("x: f32[N]", "+total: f32[N]; y: f32[N]", "total[n] += x[n]; y[n] = 2 * x[n]", "accumulate"),
            kernel_text(
                "x: f32[N]; factor: f32 = 1; shift: i32 = 0; negate: bool = false",
                "+total: f32[N]; y: f32[N]",
                "total[n] += shift; y[n] = (-factor if negate else factor) * x[n]",
                "scale",
            ),
            kernel_text(
                "x: f32[N]; count: size",
                "y: f32[count]; z: f32[min(count, N) + N % count, N // count]",
                "y[n] = n; z[a, b] = a + b",
                "sized",
            ),
            kernel_text("x: f32[N]; seed: u64; step: i8", "y: u64[N]; z: i8[N]", "y[n] = seed; z[n] = step", "echo"),
        ),
        target,
    )


def sevens(target, *shape):
    return torch.full(shape or (4,), 7.0, device="cuda" if target == "cuda" else "cpu")


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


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
def test_scalars_of_any_kind_skip_the_general_path(target, monkeypatch):
    kernels, x = small_kernels(target), sevens(target)
    for name in ("echo", "scale"):
        monkeypatch.setattr(library_of(kernels).kernels[name], "_call", None)
    y, z = kernels.echo(x, seed=0, step=0)
    for seed, step in ((2**64 - 1, -128), (True, 127), (np.uint64(2**63), np.int8(-1))):
        versions = y._version, z._version
        kernels.echo(x, seed=seed, step=step, y=y, z=z)
        assert (y.tolist()[0], z.tolist()[0]) == (seed, step)
        assert (y._version, z._version) == (versions[0] + 1, versions[1] + 1)
    for factor in (2.0, 2, np.float32(2), np.float64(2)):
        assert kernels.scale(x, sevens(target), factor=factor, negate=True, y=sevens(target)).tolist() == [-14] * 4


@on_both_targets
@pytest.mark.parametrize(
    ("seed", "step", "error"),
    [(-1, 0, ValueError), (2**64, 0, ValueError), (0, 128, ValueError), (0, -(2**70), ValueError), (0, 1.0, TypeError)],
)
def test_a_wrong_scalar_is_refused_with_the_outputs_given(seed, step, error, target):
    kernels, x = small_kernels(target), sevens(target)
    y, z = kernels.echo(x, seed=5, step=5)
    with pytest.raises(error, match=r"echo: (seed|step) must be"):
        kernels.echo(x, seed=seed, step=step, y=y, z=z)
    assert y.tolist() == z.tolist() == [5] * 4


@on_both_targets
def test_a_call_keeps_no_reference_to_its_arguments(target):
    kernels, tensors = small_kernels(target), [sevens(target) for _ in range(3)]
    before = list(map(sys.getrefcount, tensors))
    kernels.accumulate(tensors[0], tensors[1], y=tensors[2])
    assert list(map(sys.getrefcount, tensors)) == before


@on_both_targets
def test_tensors_that_are_not_plain_memory_are_refused(target):
    kernels, (x, _, up) = built(SPECS, target), arguments(target)
    for odd in (torch._neg_view(up), up.to_sparse(), up.to("meta")):
        with pytest.raises(ValueError, match="up must be a plain strided tensor"):
            kernels.silu_mul(x, odd)
    with pytest.raises(TypeError, match="up has dtype complex64"):
        kernels.silu_mul(x, up.to(torch.complex64))


class Quantised(torch.Tensor):
    """Says that it holds floats, and keeps bytes and a scale."""

    @staticmethod
    def __new__(cls, codes):
        return cls._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32, device=codes.device)

    def __init__(self, codes):
        self.codes = codes

    def __repr__(self):
        return f"Quantised({self.codes})"

    def __tensor_flatten__(self):
        return ["codes"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Quantised(inner["codes"])

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return operator(*(arg.codes * 0.5 if isinstance(arg, cls) else arg for arg in args), **kwargs or {})


class Redefined(torch.Tensor):
    """Has memory of its own, which is not what it stands for."""

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return NotImplemented


def freed(tensor):
    whole = torch.cat([tensor, tensor])
    view = whole[len(tensor) :]
    whole.untyped_storage().resize_(0)
    return view


ODD_TENSORS = {
    "wrapper": (lambda t: Quantised(t.to(torch.int8)), "a Quantised"),
    "subclass with memory": (lambda t: torch.Tensor._make_subclass(Redefined, t), "a Redefined"),
    "masked": (lambda t: torch.masked.masked_tensor(t, t > 0), "a MaskedTensor"),
    "fake": (lambda t: torch._subclasses.FakeTensorMode().from_tensor(t), "a FakeTensor"),
    "nested": (lambda t: torch.nested.nested_tensor([t, t]), "a nested tensor"),
    "jagged": (lambda t: torch.nested.nested_tensor([t, t], layout=torch.jagged), "a nested tensor"),
    "zero": (lambda t: torch._efficientzerotensor(4, device=t.device), "a zero tensor"),
    "view of zero": (lambda t: torch._efficientzerotensor(8, device=t.device)[4:], "a zero tensor"),
    "freed": (freed, "a tensor whose storage was freed"),
    "lazy": (lambda t: torch.nn.UninitializedBuffer(device=t.device), "an UninitializedBuffer"),
}
for_each_role = pytest.mark.parametrize("role", ["x", "total", "y"])


def assert_refused(kernel, target, role, odd, kind, **options):
    tensors = {name: sevens(target) for name in ("x", "total", "y")}
    with pytest.raises(ValueError, match=f"accumulate: {role} must be a plain strided tensor, but is {kind}"):
        kernel(**tensors | {role: odd}, **options)
    assert [tensor.tolist() for tensor in tensors.values()] == [[7] * 4] * 3


def assert_refused_when_compiled(kernel, target, role, odd, words):
    """With fullgraph, PyTorch quotes the error in one of its own."""
    tensors = {name: sevens(target) for name in ("x", "total", "y")}
    modes = [(True, RuntimeError)]
    if role == "x":  # it takes seconds for PyTorch to fall back to the eager call
        modes.append((False, ValueError))
    for fullgraph, error in modes:
        torch.compiler.reset()
        with pytest.raises(error, match=f"accumulate: {role} {words}"):
            torch.compile(kernel, fullgraph=fullgraph, backend="aot_eager")(**tensors | {role: odd})
    assert [tensor.tolist() for tensor in tensors.values()] == [[7] * 4] * 3


@on_both_targets
@for_each_role
@pytest.mark.parametrize("name", ODD_TENSORS)
@pytest.mark.filterwarnings("ignore:.*prototype")
def test_a_tensor_that_is_more_than_its_buffer_is_named(name, role, target):
    disguise, kind = ODD_TENSORS[name]
    for stream in (None, 0):  # the direct path, and the general one
        assert_refused(small_kernels(target).accumulate, target, role, disguise(sevens(target)), kind, stream=stream)


@on_both_targets
@for_each_role
@pytest.mark.parametrize(
    ("transform", "kind"),
    [
        (torch.vmap, "a batched tensor of torch.vmap"),
        (torch.func.functionalize, "wrapped by a torch.func transform"),
        (torch.func.grad, "wrapped by a torch.func transform"),
    ],
    ids=["vmap", "functionalize", "grad"],
)
def test_a_tensor_of_a_transform_is_named(transform, kind, role, target):
    kernel, tensors = small_kernels(target).accumulate, {name: sevens(target) for name in ("x", "total", "y")}
    with pytest.raises(ValueError, match=f"{role} must be a plain strided tensor, but is {kind}"):
        transform(lambda odd: kernel(**tensors | {role: odd[1]}))(sevens(target, 2, 4))
    assert [tensor.tolist() for tensor in tensors.values()] == [[7] * 4] * 3


@pytest.fixture
def one_rank():
    """A process group that opens no connection."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@for_each_role
def test_a_distributed_tensor_is_named(role, one_rank):
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard

    kernel = small_kernels("sim").accumulate
    odd = DTensor.from_local(sevens("sim"), DeviceMesh("cpu", [0]), [Shard(0)])
    assert_refused(kernel, "sim", role, odd, "a DTensor")
    assert_refused_when_compiled(kernel, "sim", role, odd, "must be a plain strided tensor, but is a DTensor")


@on_both_targets
@for_each_role
def test_compile_refuses_wrappers_and_masks(role, target):
    kernel, wrapper = small_kernels(target).accumulate, Quantised(sevens(target).to(torch.int8))
    assert_refused_when_compiled(kernel, target, role, wrapper, "must be a plain strided tensor, but is a Quantised")
    assert_refused_when_compiled(kernel, target, role, np.ma.ones(4, np.float32), "is a masked array")


class Tagged(torch.Tensor):
    pass


@on_both_targets
@pytest.mark.parametrize("compiles", [False, True])
def test_harmless_subclasses(compiles, target):
    kernel = small_kernels(target).accumulate
    if compiles:  # the other back ends of PyTorch 2.13 cannot pass a subclass to a custom operator
        kernel = torch.compile(kernel, fullgraph=True, backend="eager")
    for disguise in (lambda t: torch.nn.Parameter(t, requires_grad=False), lambda t: t.as_subclass(Tagged)):
        x, total, y = (disguise(sevens(target)) for _ in range(3))
        kernel(x, total, y=y)
        assert total.tolist() == y.tolist() == [14] * 4


@on_both_targets
def test_empty_tensors_have_no_memory_and_are_plain(target):
    x = sevens(target, 0)
    for stream in (None, 0):
        assert small_kernels(target).accumulate(x, sevens(target)[4:], stream=stream).shape == (0,)


@on_both_targets
def test_export_traces_with_fake_tensors(target):
    kernel = small_kernels(target).accumulate

    class Layer(torch.nn.Module):
        def forward(self, x):
            return kernel(x, x.clone())

    program = torch.export.export(Layer(), (sevens(target),), strict=False)
    assert program.module()(sevens(target)).tolist() == [14] * 4


for_each_backend = pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])


@on_both_targets
@for_each_backend
def test_numpy_scalars_compile_once_and_follow_their_values(backend, target):
    kernel, settings, shift = small_kernels(target).scale, SimpleNamespace(), None

    def layer(x, total, factor):
        return kernel(x, total, factor=factor, shift=shift, negate=settings.negate)

    for real, whole in ((np.float32, np.int32), (np.float64, np.int64), (np.float16, np.uint8)):
        compiled = torch.compile(layer, fullgraph=True, backend=backend)
        for step in range(3):
            shift, settings.negate, total = whole(step), np.bool_(step == 1), sevens(target)
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                y = compiled(sevens(target), total, real(step + 0.5))
            assert y.tolist() == [7 * (step + 0.5) * (-1 if step == 1 else 1)] * 4
            assert total.tolist() == [7 + step] * 4


@on_both_targets
@for_each_backend
@pytest.mark.parametrize("whole", [np.int64, np.int32])  # PyTorch knows the value of only the first while it traces
def test_a_numpy_size_shapes_the_outputs(whole, backend, target):
    kernel, x = small_kernels(target).sized, sevens(target, 12)
    compiled = torch.compile(lambda count: kernel(x, count=count), fullgraph=True, backend=backend)
    for count, shape in ((5, (7, 2)), (20, (24, 0)), (0, (0, 0))):
        y, z = compiled(whole(count))
        assert (y.tolist(), z.shape) == (list(range(count)), shape)
        assert torch.equal(z, kernel(x, count=count)[1])


@on_both_targets
@pytest.mark.parametrize("fullgraph", [True, False])
def test_numpy_scalars_mix_with_python_ones(fullgraph, target):
    kernels = small_kernels(target)

    def layer(x, count):
        ramp, _ = kernels.sized(x, count=count)
        return kernels.scale(ramp, ramp.clone(), factor=1 / np.sqrt(np.float32(4)), shift=1, negate=True)

    compiled = torch.compile(layer, fullgraph=fullgraph, backend="aot_eager")
    assert compiled(sevens(target), np.int32(3)).tolist() == [0, -0.5, -1]


@on_both_targets
def test_a_wrong_numpy_scalar_is_refused_when_compiled(target):
    compiled = torch.compile(small_kernels(target).scale, fullgraph=True, backend="aot_eager")
    x, total = sevens(target), sevens(target)
    with pytest.raises(ValueError, match=r"shift must be i32, from .* but is 1099511627776"):
        compiled(x, total, shift=np.int64(2**40))
    with pytest.raises(RuntimeError, match="shift must be i32, an integer"):
        compiled(x, total, shift=np.float32(1))
    with pytest.raises(RuntimeError, match="factor must be a number, but is ndarray"):
        compiled(x, total, factor=np.ones(2))
    assert total.tolist() == [7] * 4


@on_both_targets
def test_an_operator_takes_tensors_and_then_scalars(target):
    operator = getattr(torch.ops, library_of(small_kernels(target)).torch_namespace()).scale
    total = sevens(target)
    assert operator(sevens(target), total, 0.5, 2, True).tolist() == [-3.5] * 4
    assert total.tolist() == [9] * 4
    assert (operator.overloads(), len(operator.default._schema.arguments)) == (["default"], 5)
