version: 1

kernels:
  attention_layer:
    inputs:
      x: bf16[T, C]
      cos: bf16[T, 64]
      sin: bf16[T, 64]
      gain: bf16[C]
      w_q: bf16[H, 128, C]
      w_k: bf16[G, 128, C]
      w_v: bf16[G, 128, C]
      w_out: bf16[C, H, 128]
    locals:
      normed: bf16[T, C]
      q: bf16[T, H, 128]
      k: bf16[T, G, 128]
      v: bf16[T, G, 128]
      turned_q: bf16[T, H, 128]
      turned_k: bf16[T, G, 128]
      mixed: bf16[T, H, 128]
    outputs:
      y: bf16[T, C]
    requires: [H % G == 0]
    backward: [x, gain, w_q, w_k, w_v, w_out]
    compute: |
      normed[t, c] = x[t, c] * rsqrt(mean(x[t, c] ** 2 for c in range(C)) + 1e-5) * gain[c]
      q[t, h, d] = sum(normed[t, c] * w_q[h, d, c] for c in range(C))
      k[t, g, d] = sum(normed[t, c] * w_k[g, d, c] for c in range(C))
      v[t, g, d] = sum(normed[t, c] * w_v[g, d, c] for c in range(C))
      turned_q[t, h, d] = q[t, h, d] * cos[t, d % 64] + (q[t, h, d - 64] - q[t, h, d + 64]) * sin[t, d % 64]
      turned_k[t, g, d] = k[t, g, d] * cos[t, d % 64] + (k[t, g, d - 64] - k[t, g, d + 64]) * sin[t, d % 64]
      dot[h, t, j] = sum(turned_q[t, h, d] * turned_k[j, h // (H // G), d] for d in range(128))
      score[h, t, j] = dot[h, t, j] / sqrt(128) if j <= t else -inf
      mixed[t, h, d] = sum(softmax(score[h, t, j], over=j) * v[j, h // (H // G), d] for j in range(T))
      y[t, c] = x[t, c] + sum(mixed[t, h, d] * w_out[c, h, d] for h in range(H) for d in range(128))

  mlp_layer:
    inputs:
      x: bf16[T, C]
      gain: bf16[C]
      w_gate: bf16[F, C]
      w_up: bf16[F, C]
      w_down: bf16[C, F]
    locals:
      normed: bf16[T, C]
      hidden: bf16[T, F]
    outputs:
      y: bf16[T, C]
    backward: [x, gain, w_gate, w_up, w_down]
    compute: |
      normed[t, c] = x[t, c] * rsqrt(mean(x[t, c] ** 2 for c in range(C)) + 1e-5) * gain[c]
      gate[t, f] = sum(normed[t, c] * w_gate[f, c] for c in range(C))
      hidden[t, f] = silu(gate[t, f]) * sum(normed[t, c] * w_up[f, c] for c in range(C))
      y[t, c] = x[t, c] + sum(hidden[t, f] * w_down[c, f] for f in range(F))
