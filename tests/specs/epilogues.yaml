version: 1

kernels:
  log_probability:
    inputs: {x: "bf16[M, C]", w: "bf16[V, C]", target: "i64[M]"}
    outputs: {logprob: "f32[M]"}
    workloads: [{M: 4096, C: 512, V: 32000}]
    compute: |
      logit[m, v] = sum(x[m, c] * w[v, c] for c in range(C))
      logprob[m] = logit[m, target[m]] - logsumexp(logit[m, v] for v in range(V))

  nearest:
    inputs: {x: "f16[M, 32]", centre: "f16[N, 32]", norm: "f32[N]"}
    outputs: {index: "i64[M]", distance: "f32[M]", near: "bool[M]"}
    schedule: {tile: [128, 128, 32]}
    compute: |
      gap[m, n] = norm[n] - 2 * sum(x[m, d] * centre[n, d] for d in range(32))
      index[m] = argmin(gap[m, n] for n in range(N))
      distance[m] = min(gap[m, n] for n in range(N))
      near[m] = any(gap[m, n] < -9 for n in range(N))

  over_heads:
    inputs: {q: "e4m3[S, H, 128]", k: "e4m3[L, 128]", weight: "f32[S, H]"}
    outputs: {score: "f32[S, L]"}
    schedule: {tile: [128, 64, 128]}
    compute: |
      dot[i, h, j] = sum(q[i, h, d] * k[j, d] for d in range(128))
      score[i, j] = sum(weight[i, h] * relu(dot[i, h, j]) for h in range(H))

  down_columns:
    inputs: {x: "bf16[M, 64]", w: "bf16[64, N]"}
    outputs: {y: "bf16[M, N]", peak: "f32[N]"}
    schedule: {tile: [64, 128, 64], split_k: 2}
    compute: |
      h[m, n] = sum(x[m, k] * w[k, n] for k in range(64))
      y[m, n] = relu(h[m, n])
      peak[n] = max(abs(h[m, n]) for m in range(M))

  weighted_rows:
    inputs: {h: "bf16[M, F]", w: "bf16[E, C, F]", token: "i32[M]", weight: "f32[M]", ends: "i32[E]"}
    updates: {y: "f32[T, C]"}
    schedule: {tile: [128, 64, 64]}
    compute: |
      y[token[m], c] += weight[m] * sum(h[m, f] * w[segment(ends, m), c, f] for f in range(F))

  into_a_cache:
    inputs: {x: "f16[M, K]", w: "f16[H, D, K]", slot: "i64[M]"}
    updates: {cache: "f16[P, H, D]"}
    assume: [distinct(slot)]
    schedule: {tile: [64, 32, 64]}
    compute: |
      cache[slot[m], h, d] = sum(x[m, k] * w[h, d, k] for k in range(K))

  batch_norm:
    inputs: {x: "bf16[M, K]", w: "bf16[N, K]", bias: "f32[N]"}
    outputs: {y: "bf16[M, N]"}
    workloads: [{M: 16384, K: 512, N: 1024}]
    schedule: {tile: [128, 128, 64]}
    compute: |
      h[m, n] = sum(x[m, k] * w[n, k] for k in range(K)) + bias[n]
      mu[n] = mean(h[m, n] for m in range(M))
      y[m, n] = (h[m, n] - mu[n]) * rsqrt(mean((h[r, n] - mu[n]) ** 2 for r in range(M)) + 1e-5)
