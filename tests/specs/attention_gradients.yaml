version: 1

kernels:
  grouped:
    inputs: {q: "bf16[B, S, H, 128]", k: "bf16[B, L, G, 128]", v: "bf16[B, L, G, 128]"}
    outputs: {o: "bf16[B, S, H, 128]"}
    requires: [H % G == 0]
    backward: [q, k, v]
    compute: |
      dot[b, h, i, j] = sum(q[b, i, h, d] * k[b, j, h // (H // G), d] for d in range(128))
      score[b, h, i, j] = dot[b, h, i, j] / sqrt(128) if j <= i + L - S else -inf
      o[b, i, h, d] = sum(softmax(score[b, h, i, j], over=j) * v[b, j, h // (H // G), d] for j in range(L))

  capped_window:
    doc: One head of keys, values of another size, and a logsumexp that has a gradient too.
    inputs: {q: "f16[H, S, 40]", k: "f16[S, 40]", v: "f16[S, 24]", window: i32, scale: f32}
    outputs: {o: "f16[H, S, 24]", lse: "f32[H, S]"}
    backward: [q, k, v]
    compute: |
      dot[h, i, j] = sum(q[h, i, d] * scale * k[j, d] for d in range(40))
      score[h, i, j] = 5 * tanh(dot[h, i, j] / 5) if 0 <= i - j < window else -inf
      o[h, i, c] = sum(softmax(score[h, i, j], over=j) * v[j, c] for j in range(S))
      lse[h, i] = logsumexp(score[h, i, j] for j in range(S))

  biased:
    doc: The score reads a tensor of each kind.
    inputs:
      q: bf16[B, H, S, 32]
      k: bf16[B, H, S, 32]
      v: bf16[B, H, S, 32]
      bias: bf16[H, S, S]
      slope: f32[H]
      of_query: f32[B, S]
      of_key: f32[S]
      by_distance: f32[H, 2 * S]
    outputs: {o: "bf16[B, H, S, 32]"}
    backward: [q, k, v, bias, slope, of_query, of_key, by_distance]
    compute: |
      dot[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in range(32)) / 8
      score[b, h, i, j] = (dot[b, h, i, j] * of_query[b, i] + bias[h, i, j] + of_key[j]
                           + slope[h] * (j - i) / 64 + by_distance[h, i - j + S])
      o[b, h, i, d] = sum(softmax(score[b, h, i, j] if j <= i else -inf, over=j) * v[b, h, j, d] for j in range(S))

  packed_with_sink:
    doc: Sequences end to end, heads side by side in one row, and a result that is not the weighted sum itself.
    inputs: {qkv: "bf16[T, 3, H * 16]", ends: "i32[N]", sink: "f32[H]"}
    outputs: {o: "bf16[T, H, 16]"}
    backward: [qkv, sink]
    compute: |
      dot[h, i, j] = sum(qkv[i, 0, 16 * h + d] * qkv[j, 1, 16 * h + d] for d in range(16)) / 4
      score[h, i, j] = dot[h, i, j] if segment(ends, i) == segment(ends, j) else -inf
      share[h, i] = sigmoid(logsumexp(score[h, i, j] for j in range(T)) - sink[h])
      o[i, h, d] = share[h, i] * sum(softmax(score[h, i, j], over=j) * qkv[j, 2, 16 * h + d] for j in range(T))

  spelt_out:
    doc: A softmax by hand, computed keys, and heads too large to hold two gradients at once.
    inputs: {q: "bf16[H, S, 192]", k: "bf16[H, L, 192]", v: "bf16[H, L, 128]", gain: "f32[192]"}
    locals: {scaled: "bf16[H, L, 192]"}
    outputs: {o: "f32[H, S, 128]"}
    backward: [q, k, v, gain]
    compute: |
      scaled[h, j, d] = k[h, j, d] * gain[d] / 16
      score[h, i, j] = sum(q[h, i, d] * scaled[h, j, d] for d in range(192))
      top[h, i] = max(score[h, i, j] for j in range(L))
      weight[h, i, j] = exp(score[h, i, j] - top[h, i])
      o[h, i, c] = sum(weight[h, i, j] * v[h, j, c] for j in range(L)) / sum(weight[h, i, j] for j in range(L))

  by_hand:
    doc: A backward pass that its author derived.
    inputs:
      q: bf16[4 * G, S, 64]
      k: bf16[G, S, 64]
      v: bf16[G, S, 64]
      do: bf16[4 * G, S, 64]
      lse: f32[4 * G, S]
      delta: f32[4 * G, S]
    outputs: {dq: "f32[4 * G, S, 64]", dk: "bf16[G, S, 64]", dv: "bf16[S, G, 64]"}
    compute: |
      s[h, i, j] = sum(q[h, i, d] * k[h // 4, j, d] for d in range(64)) / 8 + (-inf if j > i else 0)
      p[h, i, j] = exp(s[h, i, j] - lse[h, i])
      ds[h, j, i] = bf16(p[h, i, j] * (sum(v[h // 4, j, c] * do[h, i, c] for c in range(64)) - delta[h, i]))
      dq[h, i, d] = sum(ds[h, j, i] * k[h // 4, j, d] for j in range(S)) / 8
      dk[g, j, d] = sum(ds[4 * g + r, j, i] * q[4 * g + r, i, d] / 8 for r in range(4) for i in range(S))
      dv[j, g, c] = sum(bf16(p[4 * g + r, i, j]) * do[4 * g + r, i, c] for r in range(4) for i in range(S))
