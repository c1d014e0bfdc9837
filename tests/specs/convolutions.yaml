# Convolutions in many forms and spellings. Each must run on the tensor cores, without its windows in memory.
version: 1
kernels:
  any_window:
    inputs: {x: "bf16[B, C, H, W]", w: "bf16[O, C, R, S]", STRIDE: size, DILATION: size, PAD: size}
    outputs:
      y: f32[B, O, ceil(H / STRIDE), ceil(W / STRIDE)]
    compute: |
      y[b, o, i, j] = sum(x[b, c, STRIDE * i + DILATION * r - PAD, STRIDE * j + DILATION * s - PAD] * w[o, c, r, s]
                          for c in range(C) for r in range(R) for s in range(S))

  channels_last_with_residual:
    inputs: {x: "f16[B, H, W, C]", w: "f16[O, 3, 3, C]", bias: "f32[O]", skip: "f16[B, H, W, O]"}
    outputs: {y: "f16[B, H, W, O]"}
    compute: |
      total[b, i, j, o] = sum(w[o, r, s, c] * x[b, i + r - 1, j + s - 1, c] for r in range(3) for s in range(3) for c in range(C))
      y[b, i, j, o] = relu(total[b, i, j, o] + bias[o] + skip[b, i, j, o])

  stem:
    inputs: {x: "u8[B, H, W, 3]", w: "bf16[24, 7, 7, 3]"}
    outputs:
      y: bf16[B, ceil(H / 2), ceil(W / 2), 24]
    compute: |
      y[b, i, j, o] = sum(x[b, 2 * i + r - 3, 2 * j + s - 3, c] * w[o, r, s, c] / 255
                          for r in range(7) for s in range(7) for c in range(3))

  filter_bank:
    inputs: {x: "f32[L]", w: "f32[O, R]"}
    outputs: {y: "f32[O, L]"}
    compute: y[o, i] = sum(tf32(x[i - r]) * tf32(w[o, r]) for r in range(R))

  volume:
    inputs: {x: "f32[C, D, H, W]", w: "bf16[O, C, 2, 3, 2]"}
    outputs: {y: "bf16[O, D, H, W]"}
    compute: |
      y[o, d, i, j] = sum(bf16(x[c, d + q, i + 2 * r - 2, j - s]) * w[o, c, 1 - q, r, s]
                          for c in range(C) for q in range(2) for r in range(3) for s in range(2))

  groups_by_division:
    inputs: {x: "bf16[B, C, L]", w: "bf16[O, K, 3]", G: size}
    outputs: {y: "bf16[B, O, L]"}
    compute: y[b, o, i] = sum(x[b, o // (O // G) * K + c, i + r - 1] * w[o, c, r] for c in range(K) for r in range(3))

  groups_channels_last:
    inputs: {x: "bf16[B, L, 8 * G]", w: "bf16[16 * G, 3, 8]", bias: "bf16[16 * G]"}
    outputs: {y: "bf16[B, L, 16 * G]"}
    compute: y[b, i, o] = sum(x[b, i + r - 1, 8 * (o // 16) + c] * w[o, r, c] for r in range(3) for c in range(8)) + bias[o]

  weights_for_each_sample:
    inputs: {x: "bf16[N, C, L]", w: "bf16[B, O, C, 4]", pick: "i32[B]"}
    outputs: {y: "f32[B, O, L]"}
    compute: y[b, o, i] = sum(x[pick[b], c, i + r] * w[b, o, c, r] for c in range(C) for r in range(4))

  nested_sums_with_a_test:
    inputs: {x: "bf16[C, H, W]", w: "bf16[O, C, 3, 3]"}
    outputs: {y: "f32[O, H, W]"}
    compute: |
      y[o, i, j] = sum(sum(x[c, i + r - 1, j + s - 1] * w[o, c, r, s] if 0 <= i + r - 1 < H and 1 <= j + s <= W else 0
                           for r in range(3) for s in range(3)) for c in range(C))

  flat_taps_and_positions:
    inputs: {x: "bf16[C, H, W]", w: "bf16[O, 6 * C]"}
    outputs: {y: "f32[H * W, O]"}
    compute: y[p, o] = sum(x[k // 6, p // W + k // 3 % 2, p % W + k % 3] * w[o, k] for k in range(6 * C))

  reflected:
    inputs: {x: "bf16[B, C, L]", w: "bf16[O, C, 5]"}
    outputs: {y: "f32[B, O, L]"}
    compute: y[b, o, i] = sum(x[b, c, L - 1 - abs(L - 1 - abs(i + r - 2))] * w[o, c, r] for c in range(C) for r in range(5))

  after_an_activation:
    inputs: {x: "bf16[B, C, H, W]", gain: "f32[C]", w: "bf16[O, C, 3, 3]"}
    outputs: {y: "bf16[B, O, H, W]"}
    compute: |
      active[b, c, u, v] = bf16(relu(x[b, c, u, v] * gain[c] + 1))
      y[b, o, i, j] = sum(active[b, c, i + r - 1, j + s - 1] * w[o, c, r, s] for c in range(C) for r in range(3) for s in range(3))

  bytes:
    inputs: {x: "u8[B, L, C]", w: "i8[O, 3, C]"}
    outputs: {y: "i64[B, L, O]"}
    compute: y[b, i, o] = sum(x[b, i + r - 1, c] * w[o, r, c] for r in range(3) for c in range(C))

  few_bytes:
    inputs: {x: "i8[B, 5, L]", w: "i8[O, 5, 3]", scale: "f32[O]"}
    outputs: {y: "i8[B, O, L]"}
    compute: y[b, o, i] = round(sum(x[b, c, i + r] * w[o, c, r] for c in range(5) for r in range(3)) * scale[o])

  fp8:
    inputs: {x: "e4m3[C, L]", w: "e5m2[O, C, 3]"}
    outputs: {y: "f32[O, L]"}
    compute: y[o, i] = sum(x[c, i + r] * w[o, c, r] for c in range(C) for r in range(3))

  one_output_channel:
    inputs: {x: "bf16[B, C, L]", w: "bf16[C, 3]"}
    updates: {y: "f32[B, L]"}
    compute: y[b, i] += sum(x[b, c, i + r] * w[c, r] for c in range(C) for r in range(3))

  transposed:
    inputs: {x: "bf16[B, C, H, W]", w: "bf16[C, O, 4, 5]"}
    outputs: {y: "f32[B, O, 2 * H, 3 * W + 1]"}
    compute: |
      y[b, o, i, j] = sum((x[b, c, (i + 1 - r) // 2, (j - 2 * s) // 3] if (i + 1 - r) % 2 == 0 and (j - 2 * s) % 3 == 0 else 0)
                          * w[c, o, r, s] for c in range(C) for r in range(4) for s in range(5))

  input_gradient:
    inputs:
      dy: bf16[B, P, O]
      w: bf16[O, R, C]
      L: size
      STRIDE: size
    outputs: {dx: "bf16[B, L, C]"}
    compute: |
      dx[b, i, c] = sum(0 if (i + R // 2 - r) % STRIDE != 0 else dy[b, (i + R // 2 - r) // STRIDE, o] * w[o, r, c]
                        for r in range(R) for o in range(O))

  transposed_after_an_activation:
    inputs: {x: "bf16[C, L]", w: "bf16[C, O, 3]"}
    outputs: {y: "f32[O, 2 * L]"}
    compute: |
      y[o, i] = sum((bf16(x[c, (i + 1 - r) // 2] + 1) if i + 1 - r >= 0 and (i + 1 - r) % 2 == 0 else 0) * w[c, o, r]
                    for c in range(C) for r in range(3))

  summed_over_the_input:
    inputs: {x: "bf16[B, C, L]", w: "bf16[C, O, 3]"}
    outputs: {y: "f32[B, O, 2 * L]"}
    compute: y[b, o, i] = sum(x[b, c, p] * w[c, o, i + 1 - 2 * p] for c in range(C) for p in range(L))

  masked_and_shifted:
    inputs: {x: "bf16[C, L]", w: "bf16[C, O, 3]"}
    outputs: {y: "f32[O, 2 * L]"}
    compute: |
      y[o, i] = sum(x[c, (i + 1 - r) >> 1] * ((i + 1 - r) & 1 == 0) * (w[c, o, r] if i + 1 - r >= 0 else 0)
                    for c in range(C) for r in range(3))

  doubled:
    inputs: {x: "bf16[C, H, W]", w: "bf16[C, O, 2, 2]"}
    outputs: {y: "f32[O, 2 * H, 2 * W]"}
    compute: y[o, i, j] = sum(x[c, i // 2, j // 2] * w[c, o, i % 2, j % 2] for c in range(C))

  pooled:
    inputs: {x: "bf16[B, C, H, W]", w: "bf16[O, C, 3, 3]", bias: "f32[O]"}
    outputs:
      full: bf16[B, O, H, W]
      y: f32[B, O, H // 2, ceil(W / 3)]
    compute: |
      full[b, o, i, j] = sum(x[b, c, i + r - 1, j + s - 1] * w[o, c, r, s] for c in range(C) for r in range(3) for s in range(3)) + bias[o]
      y[b, o, p, q] = max(full[b, o, 2 * p + u, 3 * q + v] for u in range(2) for v in range(3))

  transposed_and_pooled:
    inputs: {x: "bf16[C, H, W]", w: "bf16[C, O, 3, 3]"}
    outputs: {y: "f32[O, 2 * H // 3, W]"}
    compute: |
      unused[()] = sum(1 for i in range(2 * H) for j in range(2 * W))
      up[o, i, j] = sum((x[c, (i + 1 - r) // 2, (j + 1 - s) // 2] if (i + 1 - r) % 2 == 0 and (j + 1 - s) % 2 == 0 else 0)
                        * w[c, o, r, s] for c in range(C) for r in range(3) for s in range(3))
      y[o, p, q] = mean(up[o, 3 * p + u, 2 * q + v] for u in range(3) for v in range(2))

  reduced_over_channels:
    inputs: {x: "bf16[B, C, L]", w: "bf16[O, C, 3]", bias: "f32[O]"}
    outputs: {lowest: "f32[B, L]", total: "f32[B, L]"}
    compute: |
      t[b, o, i] = sum(x[b, c, i + r] * w[o, c, r] for c in range(C) for r in range(3)) + bias[o]
      lowest[b, i] = min(t[b, o, i] for o in range(O))
      total[b, i] = logsumexp(t[b, o, i] for o in range(O))

  group_norm:
    inputs: {x: "bf16[B, C, H, W]", w: "bf16[4 * K, C, 3, 3]"}
    outputs: {y: "bf16[B, 4 * K, H, W]", mu: "f32[B, 4]", var: "f32[B, 4]"}
    compute: |
      t[b, o, i, j] = sum(x[b, c, i + r - 1, j + s - 1] * w[o, c, r, s] for c in range(C) for r in range(3) for s in range(3))
      mu[b, g] = mean(t[b, g * K + e, i, j] for e in range(K) for i in range(H) for j in range(W))
      var[b, g] = mean((t[b, g * K + e, i, j] - mu[b, g]) ** 2 for e in range(K) for i in range(H) for j in range(W))
      y[b, o, i, j] = (t[b, o, i, j] - mu[b, o // K]) * rsqrt(var[b, o // K] + 1e-5)
    workloads: [{B: 64, C: 8, K: 16, H: 128, W: 128}]

  batch_norm_channels_last:
    inputs: {x: "bf16[B, L, C]", w: "bf16[O, 3, C]"}
    outputs: {y: "bf16[B, L, O]", mu: "f32[O]", var: "f32[O]"}
    compute: |
      y[b, i, o] = sum(x[b, i + r - 1, c] * w[o, r, c] for r in range(3) for c in range(C))
      mu[o] = mean(y[b, i, o] for b in range(B) for i in range(L))
      var[o] = mean((y[b, i, o] - mu[o]) ** 2 for b in range(B) for i in range(L))

  many_channels:
    inputs: {x: "bf16[B, H, W, C]", w: "bf16[O, 3, 2, C]", bias: "f32[O]", STRIDE: size}
    outputs:
      y: bf16[B, ceil(H / STRIDE), W, O]
    compute: |
      y[b, i, j, o] = sum(x[b, STRIDE * i + r - 1, j + 2 - 3 * s, c] * w[o, r, s, c]
                          for r in range(3) for s in range(2) for c in range(C)) + bias[o]

  input_gradient_of_a_volume:
    inputs: {dy: "f16[D, H, W, 64]", w: "f16[64, 2, 1, 3, C]"}
    outputs: {dx: "f16[D, H, W, C]"}
    compute: |
      dx[d, i, j, c] = sum(dy[d - q, i - r, j + 1 - s, o] * w[o, q, r, s, c]
                           for q in range(2) for r in range(1) for s in range(3) for o in range(64))

  weight_gradient:
    inputs: {x: "bf16[B, H, W, C]", dy: "bf16[B, P, Q, O]", STRIDE: size}
    outputs: {dw: "bf16[O, 3, 2, C]"}
    compute: |
      dw[o, r, s, c] = sum(dy[b, i, j, o] * x[b, STRIDE * i + r - 1, j + 2 * s, c]
                           for b in range(B) for i in range(P) for j in range(Q))

  tf32_weight_gradient:
    inputs: {x: "f32[B, H, W, C]", dy: "f32[B, P, W, O]"}
    outputs: {dw: "f32[O, 3, 2, C]"}
    compute: |
      dw[o, r, s, c] = sum(tf32(dy[b, i, j, o]) * tf32(x[b, 2 * i + r - 1, j + s, c])
                           for b in range(B) for i in range(P) for j in range(W))

  tf32_grouped_weight_gradient:
    inputs: {x: "f32[B, G * K, L]", dy: "f32[B, G * N, L]", G: size}
    outputs: {dw: "f32[G * N, K, 5]"}
    compute: |
      dw[o, c, r] = sum(tf32(dy[b, o, i]) * tf32(x[b, o // N * K + c, i + r - 2]) for b in range(B) for i in range(L))

  weight_gradient_channels_first:
    inputs: {x: "f32[B, C, L]", dy: "f32[B, O, L]"}
    updates: {dw: "f32[O, C, R]"}
    compute: dw[o, c, r] += sum(bf16(x[b, c, i + r - R // 2]) * bf16(2 * dy[b, o, i]) for b in range(B) for i in range(L))

  grouped_weight_gradient:
    inputs: {x: "bf16[B, L, G * K]", dy: "bf16[B, P, G * N]", G: size}
    outputs: {dw: "f32[G * N, 3, K]"}
    compute: dw[o, r, c] = sum(dy[b, i, o] * x[b, 2 * i + r - 1, o // N * K + c] for b in range(B) for i in range(P))

  weight_gradient_with_a_group_axis:
    inputs: {x: "f16[G, B, K, L]", dy: "f16[B, G, N, L]"}
    outputs: {dw: "f32[K, G, N, 9]"}
    compute: dw[c, g, o, r] = sum(dy[b, g, o, i] * x[g, b, c, i + r] for b in range(B) for i in range(L))

  depthwise_weight_gradient:
    inputs: {x: "bf16[B, C, H, W]", dy: "bf16[B, C, H, W]"}
    outputs: {dw: "bf16[C, 3, 3]"}
    compute: |
      dw[c, r, s] = sum(dy[b, c, i, j] * bf16(relu(x[b, c, i + r - 1, j + s - 1]))
                        for b in range(B) for i in range(H) for j in range(W))

  depthwise:
    inputs: {x: "bf16[B, C, H, W]", w: "bf16[C, 1, R, 3]", bias: "bf16[C]", STRIDE: size}
    outputs:
      y: bf16[B, C, H, ceil(W / STRIDE)]
    compute: y[b, c, i, j] = sum(x[b, c, i + r - R // 2, STRIDE * j + s - 1] * w[c, 0, r, s] for r in range(R) for s in range(3)) + bias[c]

  depthwise_channels_last:
    inputs: {x: "f32[B, H, W, C]", w: "f32[3, 3, C]"}
    outputs: {y: "f32[B, H, W, C]", squeezed: "f32[B, C]"}
    compute: |
      y[b, i, j, c] = silu(sum(x[b, i + r - 1, j + s - 1, c] * w[r, s, c] for r in range(3) for s in range(3)))
      squeezed[b, c] = mean(y[b, i, j, c] for i in range(H) for j in range(W))

  depthwise_transposed_twice_as_wide:
    inputs: {x: "f16[C, L]", w: "f16[2 * C, 12]"}
    outputs: {y: "f16[2 * C, 2 * L]"}
    compute: y[o, i] = sum((x[o // 2, (i + 5 - r) // 2] if (i + 5 - r) % 2 == 0 else 0) * w[o, r] for r in range(12))
