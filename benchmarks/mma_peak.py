"""The most that mma.sync gives on this GPU: bf16 products of random registers, with no loads. It needs CuPy."""

import statistics
import time

import cupy
from cupyx.profiler import benchmark

ACCUMULATORS, STEPS, THREADS, BLOCKS_EACH = 16, 1024, 256, 2
SOURCE = """
extern "C" __global__ void multiply(const unsigned* operands, float* results) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned a[4][4], b[4][2];
  for (int i = 0; i < 16; ++i) a[i / 4][i % 4] = operands[24 * thread + i];
  for (int i = 0; i < 8; ++i) b[i / 2][i % 2] = operands[24 * thread + 16 + i];
  float sums[ACCUMULATORS][4] = {};
  for (int step = 0; step < STEPS; ++step) {
    #pragma unroll
    for (int i = 0; i < ACCUMULATORS; ++i) {
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                   "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                   : "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
                   : "r"(a[i / 4][0]), "r"(a[i / 4][1]), "r"(a[i / 4][2]), "r"(a[i / 4][3]),
                     "r"(b[i % 4][0]), "r"(b[i % 4][1]));
    }
  }
  for (int i = 0; i < 4 * ACCUMULATORS; ++i) results[thread] += sums[i / 4][i % 4];
}
"""


def main() -> None:
    blocks = BLOCKS_EACH * cupy.cuda.Device().attributes["MultiProcessorCount"]
    kernel = cupy.RawKernel(SOURCE, "multiply", options=(f"-DACCUMULATORS={ACCUMULATORS}", f"-DSTEPS={STEPS}"))
    numbers = cupy.random.standard_normal(48 * blocks * THREADS, dtype=cupy.float32)
    operands, results = numbers.view(cupy.uint16)[1::2].copy(), cupy.zeros(blocks * THREADS, cupy.float32)
    seconds = []
    for _ in range(10):
        time.sleep(0.02)  # as a race rests the card
        timing = benchmark(kernel, ((blocks,), (THREADS,), (operands, results)), n_repeat=4, n_warmup=1)
        seconds.append(timing.gpu_times.mean())
    operations = 2 * 16 * 8 * 16 * ACCUMULATORS * STEPS * blocks * THREADS // 32
    print(f"{operations / statistics.median(seconds) / 1e12:.0f} TFLOP/s")


if __name__ == "__main__":
    main()
