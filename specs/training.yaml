version: 1

kernels:
  layer_norm:
    doc: Normalises each row, and keeps the statistics that the backward pass needs.
    inputs:
      x: bf16[M, N]
      weight: bf16[N]
      bias: bf16[N]
      eps: f32 = 1e-5
    outputs:
      y: bf16[M, N]
      mean: f32[M]
      rstd: f32[M]
    compute: |
      mean[m] = mean(x[m, n] for n in range(N))
      rstd[m] = rsqrt(mean((x[m, n] - mean[m]) ** 2 for n in range(N)) + eps)
      y[m, n] = (x[m, n] - mean[m]) * rstd[m] * weight[n] + bias[n]
    workloads:
      - {M: 16384, N: 8192}

  layer_norm_backward:
    doc: dx reduces along rows, and the other gradients down columns. A large call reads its inputs once.
    inputs:
      dy: bf16[M, N]
      x: bf16[M, N]
      weight: bf16[N]
      mean: f32[M]
      rstd: f32[M]
    outputs:
      dx: bf16[M, N]
      dweight: f32[N]
      dbias: f32[N]
    compute: |
      normal[m, n] = (x[m, n] - mean[m]) * rstd[m]
      scaled[m, n] = dy[m, n] * weight[n]
      along[m] = mean(scaled[m, n] * normal[m, n] for n in range(N))
      level[m] = mean(scaled[m, n] for n in range(N))
      dx[m, n] = (scaled[m, n] - normal[m, n] * along[m] - level[m]) * rstd[m]
      dweight[n] = sum(dy[m, n] * normal[m, n] for m in range(M))
      dbias[n] = sum(dy[m, n] for m in range(M))
    workloads:
      - {M: 16384, N: 8192}

  adamw:
    doc: One optimiser step. `step` counts from 1.
    inputs:
      gradient: bf16[N]
      step: i32
      rate: f32 = 1e-3
      beta1: f32 = 0.9
      beta2: f32 = 0.999
      eps: f32 = 1e-8
      decay: f32 = 0.01
    updates:
      parameter: f32[N]
      first: f32[N]
      second: f32[N]
    compute: |
      first[i] = beta1 * first[i] + (1 - beta1) * gradient[i]
      second[i] = beta2 * second[i] + (1 - beta2) * gradient[i] ** 2
      change[i] = first[i] / (1 - beta1 ** step) / (sqrt(second[i] / (1 - beta2 ** step)) + eps)
      parameter[i] = parameter[i] * (1 - rate * decay) - rate * change[i]
    workloads:
      - {N: 67108864, step: 10}

  embedding_gradient:
    doc: Adds each row of dy to the row of the table that it was read from.
    inputs:
      dy: bf16[M, D]
      ids: i64[M]
    updates:
      dtable: f32[V, D]
    compute: |
      dtable[ids[m], d] += dy[m, d]
    workloads:
      - {M: 16384, D: 4096, V: 128256}
