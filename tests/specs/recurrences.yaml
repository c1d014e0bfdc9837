version: 1

kernels:
  gated:
    inputs: {a: "bf16[B, T, C]", u: "bf16[B, T, C]", start: "f32[B, C]"}
    outputs: {y: "bf16[B, T, C]", last: "f32[B, C]"}
    compute: |
      h[b, t, c] = a[b, t, c] * (h[b, t - 1, c] if t > 0 else start[b, c]) + u[b, t, c]
      y[b, t, c] = h[b, t, c]
      last[b, c] = h[b, T - 1, c]

  returns:
    inputs: {reward: "f32[B, T]", done: "bool[B, T]", discount: f32 = 0.99}
    outputs: {g: "f32[B, T]"}
    compute: |
      g[b, t] = reward[b, t] + (0 if done[b, t] else discount * g[b, t + 1])

  hashes:
    inputs: {text: "u8[T]"}
    outputs: {code: "u32[T]"}
    compute: |
      s[t] = s[t - 1] * 16777619 - u32(text[t])
      code[t] = s[t]

  rounded_each_step:
    inputs: {x: "bf16[B, T, C]"}
    outputs: {v: "bf16[B, T, C]", spike: "bool[B, T, C]"}
    compute: |
      v[b, t, c] = (0 if v[b, t - 1, c] > 1 else v[b, t - 1, c] / 2) + x[b, t, c]
      spike[b, t, c] = v[b, t, c] > 1

  selective_scan:
    inputs: {x: "bf16[B, T, D]", dt: "bf16[B, T, D]", decay: "f32[D, 16]", b_in: "bf16[B, T, 16]", c_out: "bf16[B, T, 16]"}
    updates: {state: "f32[B, D, 16]"}
    outputs: {y: "bf16[B, T, D]"}
    compute: |
      h[b, t, d, n] = exp(-abs(dt[b, t, d] * decay[d, n])) * (h[b, t - 1, d, n] if t > 0 else state[b, d, n]) + x[b, t, d] * b_in[b, t, n]
      y[b, t, d] = sum(h[b, t, d, n] * c_out[b, t, n] for n in range(16)) + x[b, t, d]
      state[b, d, n] = h[b, T - 1, d, n]

  delta_rule:
    inputs: {q: "bf16[T, H, 32]", k: "bf16[T, H, 32]", v: "bf16[T, H, J]", gate: "f32[T, H]"}
    outputs: {o: "f32[T, H, J]"}
    compute: |
      state[t, h, i, j] = gate[t, h] * state[t - 1, h, i, j] + k[t, h, i] / 32 * (
          v[t, h, j] - sum(k[t, h, l] * state[t - 1, h, l, j] for l in range(32)))
      o[t, h, j] = sum(q[t, h, i] * state[t, h, i, j] for i in range(32))

  rnn:
    inputs: {x: "f32[B, T, H]", w: "f32[H, H]"}
    outputs: {h: "f32[B, T, H]"}
    compute: |
      h[b, t, j] = tanh(x[b, t, j] + sum(w[j, l] * h[b, t - 1, l] for l in range(H)) / H)

  viterbi:
    inputs: {emit: "i16[B, T, S]", move: "i16[S, S]"}
    outputs: {path: "i64[B, T]"}
    compute: |
      best[b, t, s] = emit[b, t, s] + max(best[b, t - 1, r] + move[r, s] for r in range(S))
      path[b, t] = argmax(best[b, t, s] + (move[s, path[b, t + 1]] if t < T - 1 else 0) for s in range(S))

  diffusion:
    inputs: {source: "f32[T, Y, X]"}
    outputs: {heat: "f32[T, Y, X]"}
    compute: |
      heat[t, y, x] = source[t, y, x] + (heat[t - 1, y - 1, x] + heat[t - 1, y + 1, x] + heat[t - 1, y, x - 1]) / 4

  edit_distance:
    doc: The insertions of a row are a running minimum over it.
    inputs: {a: "u8[I]", b: "u8[J]"}
    outputs: {d: "i32[I, J]"}
    compute: |
      d[i, j] = j + cummin(min(
          (d[i - 1, j] if i > 0 else j + 1) + 1,
          (max(i, j) if i == 0 or j == 0 else d[i - 1, j - 1]) + (a[i] % 4 != b[j] % 4)) - j, over=j)

  without_a_batch:
    doc: One sequence alone, whose tensors may still have any strides.
    inputs: {x: "f32[T, 32]"}
    outputs: {best: "f32[T, 32]"}
    compute: |
      best[t, d] = x[t, d] + max(best[t - 1, e] for e in range(32)) / 2

  half_the_rows:
    doc: The number of rows is an expression, which C++ spells with an operator that binds weakly.
    inputs: {x: "f32[M, 24]"}
    outputs: {y: "f32[M // 2, 24]"}
    compute: |
      y[p, t] = tanh(y[p, t + 1] + x[2 * p, t])
