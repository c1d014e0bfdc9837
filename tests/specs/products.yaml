# Other spellings and schedules of matrix products. Each has a schedule, so that it can be built without the menu.
version: 1

kernels:
  both_transposed:
    inputs:
      a: f16[K, M]
      b: f16[K, N]
    outputs:
      c: f32[N, M]
    compute: |
      c[n, m] = sum(b[k, n] * a[k, m] for k in range(K))
    schedule: {tile: [64, 64, 64]}

  folded_rows:
    inputs:
      x: bf16[B, S, K]
      w: bf16[K, N]
      bias: f32[N]
    outputs:
      y: bf16[B, S, N]
      before: f16[B, S, N]
    compute: |
      before[b, s, n] = sum(x[b, s, k] * w[k, n] for k in range(K)) + bias[n]
      y[b, s, n] = gelu(before[b, s, n])
    schedule: {tile: [64, 64, 64]}

  heads_outermost:
    inputs:
      x: bf16[B, S, K]
      w: bf16[H, D, K]
    outputs:
      y: bf16[B, H, S, D]
    compute: |
      y[b, h, s, d] = sum(x[b, s, k] * w[h, d, k] for k in range(K))
    schedule: {tile: [64, 64, 64]}

  two_summed_axes:
    inputs:
      x: bf16[M, H, D]
      w: bf16[N, H, D]
    outputs:
      y: bf16[M, N]
    compute: |
      y[m, n] = mean(x[m, h, d] * w[n, h, d] for h in range(H) for d in range(D))
    schedule: {tile: [64, 64, 64]}

  picked_matrices:
    inputs:
      x: bf16[B, M, K]
      w: bf16[E, N, K]
      ids: i64[B]
    outputs:
      y: bf16[B, M, N]
    compute: |
      y[b, m, n] = sum(x[b, m, k] * w[ids[b], n, k] for k in range(K))
    schedule: {tile: [64, 64, 64]}

  tf32_product:
    inputs:
      x: f32[M, K]
      w: f32[K, N]
    outputs:
      y: f32[M, N]
    compute: |
      y[m, n] = sum(tf32(x[m, k]) * tf32(w[k, n]) for k in range(K))
    schedule: {tile: [64, 64, 32]}

  mixed_fp8:
    inputs:
      x: e5m2[M, K]
      w: e4m3[K, N]
      scale: f32[]
    outputs:
      y: e4m3[M, N]
    compute: |
      y[m, n] = sum(x[m, k] * scale[()] * w[k, n] for k in range(K))
    schedule: [{tile: [64, 64, 128]}, {tile: [128, 128, 128], fast_accumulation: true}]

  mixed_integers:
    inputs:
      x: u8[M, K]
      w: i8[N, K]
      scale: f32[N]
    outputs:
      y: i8[M, N]
      wide: f64[M, N]
    compute: |
      total[m, n] = sum(x[m, k] * w[n, k] for k in range(K))
      y[m, n] = round(total[m, n] * scale[n] / 512)
      wide[m, n] = total[m, n]
    schedule: {tile: [64, 64, 128]}

  stacked_weights:
    inputs:
      x: bf16[M, K]
      w: bf16[2 * N, K]
    outputs:
      y: bf16[M, N]
    compute: |
      y[m, n] = silu(sum(x[m, k] * w[n, k] for k in range(K))) * sum(x[m, k] * w[N + n, k] for k in range(K))
    schedule: {tile: [64, 64, 64]}

  low_rank_update:
    inputs:
      x: bf16[M, K]
      w: bf16[N, K]
      a: f16[M, R]
      b: f16[R, N]
    outputs:
      y: bf16[M, N]
    compute: |
      y[m, n] = sum(x[m, k] * w[n, k] for k in range(K)) + 2 * sum(a[m, r] * b[r, n] for r in range(R))
    schedule: [{tile: [64, 64, 64]}, {tile: [64, 64, 64], split_k: 2}, {tile: [64, 64, 64], pingpong: true}]

  narrow_update:
    inputs:
      x: bf16[M, K]
      w: bf16[N, K]
      beta: f32 = 0.5
    updates:
      c: bf16[M, N]
    compute: |
      c[m, n] = beta * c[m, n] + sum(x[m, k] * w[n, k] for k in range(K)) * (m >= n)
    schedule: [{tile: [128, 64, 64], defer: true}, {tile: [64, 48, 64], swap: true}]

  swapped_addition:
    inputs:
      x: bf16[M, K]
      w: bf16[N, K]
    updates:
      c: f32[M, N]
    compute: |
      c[m, n] += sum(x[m, k] * w[n, k] for k in range(K))
    schedule: {tile: [64, 64, 64], swap: true, split_k: 3}

  column_scales:
    inputs:
      x: e4m3[M, K]
      w: e4m3[N, K]
      xs: f32[K // 64, M]
      ws: bf16[N, K // 64]
    outputs:
      y: bf16[M, N]
    compute: |
      y[m, n] = sum((x[m, k] * xs[k // 64, m]) * (w[n, k] * ws[n, k // 64]) for k in range(K))
    requires: [K % 64 == 0]
    schedule: {tile: [128, 64, 64]}

  nested_scales:
    inputs:
      x: e4m3[M, 128 * G]
      w: e4m3[N, 128 * G]
      xs: f32[M, G]
    outputs:
      y: bf16[M, N]
    compute: |
      part[m, n, g] = sum(x[m, 128 * g + j] * w[n, 128 * g + j] for j in range(128))
      y[m, n] = sum(part[m, n, g] * xs[m, g] for g in range(G))
    schedule: {tile: [64, 64, 128]}

  scaled_experts:
    inputs:
      x: e4m3[M, K]
      w: e4m3[E, N, K]
      ws: f32[E, ceil(N / 128), ceil(K / 128)]
      bias: f32[E, N]
      ends: i64[E]
    outputs:
      y: bf16[M, N]
    compute: |
      e[m] = segment(ends, m)
      y[m, n] = sum(x[m, k] * w[e[m], n, k] * ws[e[m], n // 128, k // 128] for k in range(K)) + bias[e[m], n]
    schedule: {tile: [64, 64, 128]}

  every_swizzle:
    inputs:
      x: bf16[M, K]
      w: bf16[K, N]
    outputs:
      y: bf16[M, N]
    compute: |
      y[m, n] = sum(x[m, k] * w[k, n] for k in range(K))
    schedule:
      - {tile: [64, 64, 64], tensor_maps: {x: {box: [32, 8], swizzle: none}, w: {swizzle: none}}}
      - {tile: [64, 64, 64], tensor_maps: {x: {box: [32, 16], swizzle: 32B}, w: {swizzle: 32B}}}
      - {tile: [64, 64, 64], tensor_maps: {x: {box: [32, 32], swizzle: 64B}, w: {swizzle: 64B}}}
      - {tile: [64, 64, 64], tensor_maps: {x: {box: [32, 64], swizzle: 128B}, w: {swizzle: 128B}}}

  odd_schedules:
    inputs:
      x: bf16[M, K]
      w: bf16[N, K]
    outputs:
      y: bf16[M, N]
    compute: |
      y[m, n] = sum(x[m, k] * w[n, k] for k in range(K))
    schedule:
      - {mma: m64n64k16, tile: [192, 128, 32], stages: 2}
      - {tile: [128, 64, 64], cluster: [2, 2], strip: 8}
      - {tile: [64, 40, 16]}
      - {mma: m16n8k16}
      - {mma: m16n8k16, tile: [48, 32, 32], stages: 2}

  dequantised:
    inputs:
      x: f16[M, K]
      q: u4[N, K]
      scale: f16[N, ceil(K / 128)]
    outputs:
      y: f16[M, N]
    compute: |
      w[n, k] = (q[n, k] - 8) * scale[n, k // 128]
      y[m, n] = sum(x[m, k] * w[n, k] for k in range(K))
    schedule: {tile: [64, 64, 64]}

  normalised:
    inputs:
      x: bf16[M, K]
      w: bf16[N, K]
      gain: bf16[K]
    outputs:
      y: bf16[M, N]
    compute: |
      r[m] = rsqrt(mean(x[m, k] ** 2 for k in range(K)) + 1e-6)
      y[m, n] = sum(bf16(x[m, k] * r[m] * gain[k]) * w[n, k] for k in range(K))
    schedule: {tile: [64, 64, 64]}

  gathered_experts:
    inputs:
      x: bf16[T, K]
      rows: i32[M]
      w: i8[E, N, K]
      ends: i32[E]
    outputs:
      y: bf16[M, N]
    compute: |
      y[m, n] = sum(x[rows[m], k] * w[segment(ends, m), n, k] for k in range(K))
    schedule: {tile: [64, 64, 64]}

  two_layers:
    inputs:
      x: bf16[M, K]
      w: bf16[N, K]
      v: bf16[P, N]
    outputs:
      y: bf16[M, P]
    compute: |
      h[m, n] = bf16(relu(sum(x[m, k] * w[n, k] for k in range(K))))
      y[m, p] = sum(h[m, n] * v[p, n] for n in range(N))
    schedule: {tile: [64, 64, 64]}

  best_logit:
    inputs:
      x: bf16[M, K]
      w: bf16[N, K]
    outputs:
      best: i64[M]
    compute: |
      best[m] = argmax(sum(x[m, k] * w[n, k] for k in range(K)) for n in range(N))
    schedule: {tile: [64, 64, 64]}

  added_up:
    inputs: {a: "bf16[M, K]", b: "bf16[K, N]", c: "f16[M, L]", d: "f16[N, L]", bias: "f32[N]"}
    outputs: {y: "bf16[M, N]"}
    compute: |
      y[m, n] = relu(bias[n] + sum(a[m, k] * b[k, n] for k in range(K)) + sum(c[m, l] * d[n, l] for l in range(L)))
    schedule: {tile: [64, 256, 64], split_k: 2}

  gradient_of_a_gate:
    inputs: {dy: "bf16[M, C]", w: "bf16[C, F]", gate: "bf16[M, F]", up: "f32[M, F]"}
    outputs: {d_up: "bf16[M, F]", d_gate: "bf16[F, M]"}
    compute: |
      d[m, f] = sum(dy[m, c] * w[c, f] for c in range(C))
      d_up[m, f] = bf16(d[m, f] * silu(gate[m, f]))
      d_gate[f, m] = d[m, f] * up[m, f]
    schedule: {tile: [128, 128, 64], pingpong: true, cluster: [2, 1]}
