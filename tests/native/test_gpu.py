"""What only a GPU can show."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import SPECS, built, built_folder, needs_gpu, run

pytestmark = needs_gpu
torch = pytest.importorskip("torch")


def whole(*shape):
    return torch.randint(-2, 3, shape, device="cuda", dtype=torch.bfloat16)


def test_past_two_to_the_31_elements():
    kernels, x = built(SPECS, "cuda"), whole(80_000, 36_864)
    w, last = whole(16, 36_864), x[-64:].clone()
    assert torch.equal(kernels.silu_mul(x, x)[-64:], kernels.silu_mul(last, last))
    assert torch.equal(kernels.row_softmax(x)[-64:], kernels.row_softmax(last))
    assert torch.equal(kernels.transpose(x)[:, -64:], last.T)
    assert torch.equal(kernels.column_sum(x), x.sum(0, dtype=torch.float32))
    assert torch.equal(kernels.linear(x, w)[-64:], (last.float() @ w.float().T).bfloat16())


def test_a_batch_past_65535():
    kernels, a, q = built(SPECS, "cuda"), whole(70_000, 8, 8), whole(70_000, 1, 1, 64)
    assert torch.equal(kernels.batched_matmul(a, a), a @ a)
    assert torch.equal(kernels.attention(q, q, q)[0], q)


def test_the_first_call_of_a_process_can_be_captured():
    script = """
import torch, kernels
q = torch.randn(2, 2048, 8, 128, device="cuda").bfloat16()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    o, _ = kernels.attention(q, q, q, causal=True)
    y = kernels.linear(o.view(-1, 1024)[:, 1:], q.view(-1, 1024)[:, 1:])
for _ in range(2):
    q.normal_(), graph.replay()
    again, _ = kernels.attention(q, q, q, causal=True)
    print(torch.equal(y, kernels.linear(again.view(-1, 1024)[:, 1:], q.view(-1, 1024)[:, 1:])))
"""
    assert run(sys.executable, "-c", script, cwd=built_folder(SPECS, "cuda") / "python").split() == ["True", "True"]


def test_the_stream_is_read_at_every_call():
    kernels, x, side = built(SPECS, "cuda"), whole(64, 64), torch.cuda.Stream()
    y = kernels.transpose(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        x.fill_(5)
        kernels.transpose(x, y=y)
    z = kernels.transpose(x, stream=side)
    side.synchronize()
    assert bool((y == 5).all() and (z == 5).all())


def test_host_memory_is_refused():
    with pytest.raises(ValueError, match="w is in host memory"):
        built(SPECS, "cuda").linear(whole(8, 8), whole(8, 8).cpu())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_other_devices():
    kernels, x = built(SPECS, "cuda"), whole(8, 8).to(1)
    assert torch.equal(kernels.transpose(x), x.T)
    with pytest.raises(ValueError, match="one device"):
        kernels.linear(x, x.to(0))


def test_cupy_and_jax():
    cupy, jnp = pytest.importorskip("cupy"), pytest.importorskip("jax.numpy")
    kernels, x = built(SPECS, "cuda"), np.random.default_rng(0).standard_normal((33, 40), np.float32)
    wanted = kernels.heat_step(x)
    with cupy.cuda.Stream(non_blocking=True):
        np.testing.assert_array_equal(kernels.heat_step(cupy.asarray(x)).get(), wanted)
    np.testing.assert_array_equal(kernels.heat_step(jnp.asarray(x)), wanted)
    assert kernels.transpose(jnp.ones((2, 3), jnp.bfloat16)).tolist() == [[1, 1]] * 3


def test_many_threads_make_many_calls_without_growing():
    kernels, x, q, tall = built(SPECS, "cuda"), whole(200, 520), whole(2, 1200, 8, 64), whole(40_000, 64)
    host = np.ones((64, 64), np.float32)
    calls = [
        lambda: kernels.linear(x, x),
        lambda: kernels.linear(x[:, 1:], x[:, 1:]),
        lambda: kernels.attention(q, q, q, causal=True)[0],
        lambda: kernels.column_sum(tall),
        lambda: torch.from_numpy(kernels.heat_step(host)),
    ]
    wanted, streams = [call() for call in calls], [torch.cuda.Stream() for _ in range(8)]
    torch.cuda.synchronize()

    def work(stream, count):
        with torch.cuda.stream(stream):
            return all(torch.equal(calls[n % 5](), wanted[n % 5]) for n in range(count))

    def growth(count):
        free = torch.cuda.mem_get_info()[0]
        assert all(pool.map(work, streams, [count] * 8))
        return free - torch.cuda.mem_get_info()[0]

    with ThreadPoolExecutor(8) as pool:
        growth(250)
        # Other processes share the device's memory, but only a leak grows in every round.
        assert any(growth(1250) <= 0 for _ in range(50))
