version: 1

kernels:
  norm:
    inputs: {x: "f64[..., N]", gain: "f64[N] = 1", eps: f64 = 1e-6}
    outputs: {y: "f64[..., N]", scale: "f64[...]", largest: "i64[...]"}
    backward: [x, gain]
    compute: |
      scale[...] = rsqrt(mean(x[..., n] ** 2 for n in range(N)) + eps)
      y[..., n] = x[..., n] * scale[...] * gain[n]
      largest[...] = argmax(x[..., n] for n in range(N))

  edges:
    inputs: {x: "f32[N]", z: "f32[N]"}
    outputs: {root: "f32[N]", top: "f32[]", larger: "f32[N]", kinks: "f32[N]"}
    backward: [x, z]
    compute: |
      saved[n] = sqrt(x[n])
      root[n] = saved[n] if x[n] > 0 else 0
      top[()] = max(x[n] for n in range(N))
      larger[n] = max(x[n], z[n])
      kinks[n] = relu(z[n]) + abs(z[n])

  lookups:
    inputs: {table: "bf16[V, D]", starts: "i32[R + 1]", ids: "i32[P]", weights: "f32[P]"}
    outputs: {bags: "f32[R, D]", rows: "bf16[P, D]"}
    backward: [table, weights]
    compute: |
      bags[r, d] = sum(weights[p] * table[ids[p], d] for p in range(starts[r], starts[r + 1]))
      rows[p, d] = table[ids[p], d]

  gated:
    inputs: {a: "f32[T, C]", u: "f32[T, C]"}
    outputs: {h: "f32[T, C]"}
    backward: [a, u]
    compute: |
      h[t, c] = sigmoid(a[t, c]) * h[t - 1, c] + u[t, c]

  pooled_depthwise:
    doc: A convolution that misses the tensor cores, whose zero gradients may meet an infinity.
    inputs: {x: "bf16[T, 64]", w: "bf16[5, 64]"}
    outputs: {y: "f32[T // 2, 64]"}
    backward: [w]
    compute: |
      mixed[t, c] = sum(x[t + 2 - 2 * u, c] * w[u, c] for u in range(5)) + 0 * x[t, c]
      y[p, c] = max(mixed[2 * p + i, c] for i in range(2))
