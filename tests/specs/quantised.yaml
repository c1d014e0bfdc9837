version: 1

kernels:
  zero_points:
    inputs: {x: "bf16[M, K]", w: "u4[N, K]", scale: "bf16[N, K // 128]", zero: "u8[N, K // 128]", bias: "f32[N]"}
    outputs: {y: "bf16[M, N]"}
    requires: [K % 128 == 0, M <= 512]
    compute: |
      weight[n, k] = bf16((w[n, k] - zero[n, k // 128]) * scale[n, k // 128])
      y[m, n] = sum(x[m, k] * weight[n, k] for k in range(K)) + bias[n]

  bytes_and_any_depth:
    inputs: {x: "f16[M, K]", w: "i8[N, K]", divisor: "f32[N, (K + 47) // 48]"}
    outputs: {y: "f32[N, M]"}
    requires: [M <= 512]
    compute: |
      y[n, m] = sum(x[m, k] * f16(w[n, k] / divisor[n, k // 48]) for k in range(K))

  transposed_with_a_table:
    inputs: {x: "bf16[B, M, K]", w: "u4[B, K, N]", levels: "f32[16]", gain: "f32[K]"}
    outputs: {y: "f32[B, M, N]"}
    requires: [M <= 512]
    compute: |
      y[b, m, n] = sum(x[b, m, k] * bf16(levels[w[b, k, n]] * gain[k]) for k in range(K))

  packed_in_words:
    inputs: {x: "f16[M, 8 * R]", words: "i32[R, N]", scale: "f16[C, N]", G: size}
    outputs: {y: "f16[M, N]"}
    requires: [M <= 512]
    workloads: [{M: 16, R: 512, N: 4096, C: 32, G: 128}]
    compute: |
      level[n, k] = (words[k // 8, n] >> i32(4 * (k % 8))) & 15
      y[m, n] = sum(x[m, k] * f16((level[n, k] - 8) * scale[k // G, n]) for k in range(8 * R))

  whole_numbers:
    inputs: {x: "i8[M, K]", w: "i4[N, K]"}
    outputs: {y: "i32[M, N]"}
    requires: [M <= 512]
    compute: |
      y[m, n] = sum(x[m, k] * w[n, k] for k in range(K))

  scaled_sums:
    inputs: {x: "bf16[M, K]", w: "e4m3[N, K]", scale: "f32[N, K // 128]"}
    outputs: {y: "f32[M, N]"}
    requires: [K % 128 == 0, M <= 512]
    compute: |
      y[m, n] = sum(x[m, k] * w[n, k] * scale[n, k // 128] for k in range(K))

  gated_experts:
    inputs: {x: "bf16[M, K]", w: "e2m1[E, 2 * F, K]", scale: "e8m0[E, 2 * F, K // 32]", ends: "i32[E]"}
    outputs: {y: "bf16[M, F]"}
    requires: [K % 32 == 0, M <= 512 * E]
    compute: |
      weight[e, n, k] = bf16(w[e, n, k] * scale[e, n, k // 32])
      gate[m, f] = sum(x[m, k] * weight[segment(ends, m), f, k] for k in range(K))
      y[m, f] = relu(gate[m, f]) * sum(x[m, k] * weight[segment(ends, m), F + f, k] for k in range(K))

  picked_experts:
    inputs: {x: "bf16[T, K]", w: "i4[E, N, K]", scale: "f32[E, N]", expert: "i32[T, A]"}
    outputs: {y: "f32[T, A, N]"}
    compute: |
      y[t, a, n] = sum(x[t, k] * bf16(w[expert[t, a], n, k] * scale[expert[t, a], n]) for k in range(K))

  scale_and_minimum:
    inputs: {x: "bf16[M, K]", w: "i4[K, N]", scale: "bf16[(K + 63) // 64, N]", least: "bf16[N]"}
    outputs: {y: "f32[M, N]"}
    requires: [M <= 512]
    compute: |
      y[m, n] = sum(x[m, k] * bf16(scale[k // 64, n] * (w[k, n] + 8.0) - least[n]) for k in range(K))

  two_in_a_byte:
    inputs: {x: "f16[M, 2 * R]", bytes: "u8[N, R]", zero: "i8[N]"}
    outputs: {y: "f32[M, N]"}
    requires: [M <= 512]
    compute: |
      y[m, n] = sum(x[m, k] * f16((bytes[n, k // 2] >> 4 * (k % 2)) % 16 - zero[n]) for k in range(2 * R))

  exponents:
    inputs: {x: "bf16[M, K]", w: "e2m1[N, K]", exponent: "i4[N, 2 * ((K + 63) // 64)]"}
    outputs: {y: "f32[M, N]"}
    requires: [M <= 512]
    compute: |
      y[m, n] = sum(x[m, k] * bf16(w[n, k] * exp2(exponent[n, k // 32] - 3)) for k in range(K))

  weighted_terms:
    inputs: {x: "bf16[L, P]", b: "bf16[L, N]", decay: "f32[L]"}
    outputs: {state: "f32[P, N]"}
    requires: [N <= 512]
    compute: |
      state[p, n] = sum(bf16(x[l, p] * exp(decay[l] / 4)) * b[l, n] for l in range(L))

  shared_among_heads:
    inputs: {dot: "f32[L, L]", x: "bf16[L, H, P]", decay: "f32[H, L]", c: "bf16[L, N]", before: "bf16[H, P, N]"}
    outputs: {y: "bf16[L, H, P]"}
    requires: [P <= 512]
    compute: |
      mix[h, i, j] = bf16(dot[i, j] * exp((decay[h, i] - decay[h, j]) / 4) if j <= i else 0)
      carried[i, h, p] = sum(c[i, n] * before[h, p, n] for n in range(N))
      y[i, h, p] = carried[i, h, p] + sum(mix[h, i, j] * x[j, h, p] for j in range(L))

  scaled_terms:
    inputs: {x: "f16[M, K]", gain: "f16[K]", w: "f16[N, K]"}
    outputs: {y: "f32[M, N]"}
    requires: [N <= 512]
    compute: |
      y[m, n] = sum(f16(x[m, k] * gain[k]) * w[n, k] for k in range(K))
