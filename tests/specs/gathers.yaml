version: 1

kernels:
  gathered_experts:
    inputs: {x: "bf16[T, K]", w: "bf16[E, 2 * F, K]", token: "i32[M]", ends: "i32[E]"}
    outputs: {y: "bf16[M, F]"}
    compute: |
      gate[m, f] = sum(x[token[m], k] * w[segment(ends, m), f, k] for k in range(K))
      y[m, f] = relu(gate[m, f]) * sum(x[token[m], k] * w[segment(ends, m), F + f, k] for k in range(K))

  both_gathered:
    inputs: {x: "e4m3[B, T, K]", w: "e4m3[V, K]", picks: "i64[B, M]", words: "u8[N]"}
    outputs: {y: "f32[B, M, N]"}
    compute: y[b, m, n] = sum(x[b, picks[b, m] // 2, k] * w[words[n], k] for k in range(K))

  gathered_for_narrow_experts:
    inputs: {x: "bf16[T, K]", w: "i4[E, N, K]", scale: "bf16[E, N]", token: "i32[M]", ends: "i32[E]"}
    outputs: {y: "f32[M, N]"}
    requires: [M <= 512 * E]
    compute: |
      weight[e, n, k] = bf16(w[e, n, k] * scale[e, n])
      y[m, n] = sum(x[token[m], k] * weight[segment(ends, m), n, k] for k in range(K))

  gathered_by_two_indices:
    inputs: {x: "f16[V, K]", w: "f16[K, N]", word: "i32[B, T]"}
    outputs: {y: "f32[B, T, N]"}
    schedule: {tile: [64, 64, 128]}
    compute: y[b, t, n] = sum(x[word[b, t], k] * w[k, n] for k in range(K))
