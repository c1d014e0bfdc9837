version: 1

kernels:
  group_norm:
    inputs: {x: "bf16[M, K]", w: "bf16[N, K]", bias: "bf16[N]", gain: "f32[N]"}
    locals: {mu: "f32[M, 2]"}
    outputs: {y: "bf16[M, N]"}
    requires: [N % 2 == 0]
    compute: |
      h[m, n] = silu(sum(x[m, k] * w[n, k] for k in range(K)) + bias[n])
      mu[m, g] = mean(h[m, g * (N // 2) + e] for e in range(N // 2))
      var[m, g] = mean((h[m, g * (N // 2) + e] - mu[m, g]) ** 2 for e in range(N // 2))
      y[m, n] = (h[m, n] - mu[m, n // (N // 2)]) * rsqrt(var[m, n // (N // 2)] + 1e-5) * gain[n]

  quantised_result:
    inputs: {x: "bf16[M, K]", w: "bf16[K, 128 * G]", residual: "bf16[M, 128 * G]"}
    outputs: {y: "e4m3[M, 128 * G]", scale: "f32[M, G]"}
    compute: |
      h[m, n] = sum(x[m, k] * w[k, n] for k in range(K)) + residual[m, n]
      scale[m, g] = max(max(abs(h[m, 128 * g + e]) for e in range(128)), 1e-4) / 448
      y[m, n] = h[m, n] / scale[m, n // 128]

  normed_heads:
    inputs: {x: "f16[M, K]", w: "f16[H, 64, K]", gain: "f32[64]"}
    outputs: {q: "f16[M, H, 64]"}
    compute: |
      h[m, a, d] = sum(x[m, k] * w[a, d, k] for k in range(K))
      q[m, a, d] = h[m, a, d] * rsqrt(mean(h[m, a, e] ** 2 for e in range(64)) + 1e-6) * gain[d]

  router:
    inputs: {x: "bf16[M, K]", w: "bf16[16, K]"}
    outputs: {p: "f32[M, 16]"}
    compute: |
      logit[m, e] = sum(x[m, k] * w[e, k] for k in range(K))
      p[m, e] = softmax(logit[m, e], over=e)

  over_heads:
    inputs: {q: "e4m3[S, H, 128]", k: "e4m3[L, 128]", weight: "f32[S, H]", scale: "f32[L]"}
    outputs: {score: "f32[S, L]"}
    compute: |
      dot[i, h, j] = sum(q[i, h, d] * k[j, d] for d in range(128))
      score[i, j] = scale[j] * sum(weight[i, h] * relu(dot[i, h, j]) for h in range(H))

  least_of_the_centred:
    inputs: {x: "bf16[M, K]", w: "bf16[32 * G, K]"}
    locals: {mu: "f32[M, G]"}
    outputs: {least: "f32[M]"}
    compute: |
      h[m, n] = sum(x[m, k] * w[n, k] for k in range(K))
      mu[m, g] = mean(h[m, 32 * g + e] for e in range(32))
      least[m] = min(h[m, n] - mu[m, n // 32] for n in range(32 * G))
