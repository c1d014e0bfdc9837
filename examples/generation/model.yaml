version: 1

kernels:
  embed:
    inputs:
      table: bf16[V, C]
      tokens: i64[B, T]
      position: i32[B]
    outputs:
      x: bf16[B, C]
    compute: |
      x[b, c] = table[tokens[b, position[b]], c]

  norm:
    inputs:
      x: bf16[B, C]
      gain: bf16[C]
    outputs:
      y: bf16[B, C]
    compute: |
      y[b, c] = x[b, c] * rsqrt(mean(x[b, c] ** 2 for c in range(C)) + 1e-5) * gain[c]

  project:
    inputs:
      x: bf16[B, K]
      levels: u4[N, K]
      scale: bf16[N, K // 128]
      residual: bf16[B, N] = 0
    outputs:
      y: bf16[B, N]
    requires: [K % 128 == 0]
    compute: |
      y[b, n] = residual[b, n] + sum(x[b, k] * bf16((levels[n, k] - 8) * scale[n, k // 128]) for k in range(K))

  gate:
    inputs:
      x: bf16[B, 2 * F]
    outputs:
      y: bf16[B, F]
    compute: |
      y[b, f] = silu(x[b, f]) * x[b, F + f]

  remember:
    doc: Rotates the queries and the key by their position, and adds the key and the value to their pages.
    inputs:
      q: bf16[B, H, 128]
      k: bf16[B, G, 128]
      v: bf16[B, G, 128]
      table: i32[B, W]
      position: i32[B]
    updates:
      keys: bf16[P, 16, G, 128]
      values: bf16[P, 16, G, 128]
    outputs:
      turned: bf16[B, H, 128]
    compute: |
      angle[b, d] = position[b] * 500000 ** (-(d % 64) / 64)
      turned[b, h, d] = q[b, h, d] * cos(angle[b, d]) + (q[b, h, d - 64] - q[b, h, d + 64]) * sin(angle[b, d])
      key[b, g, d] = k[b, g, d] * cos(angle[b, d]) + (k[b, g, d - 64] - k[b, g, d + 64]) * sin(angle[b, d])
      keys[table[b, position[b] // 16], position[b] % 16, g, d] = key[b, g, d]
      values[table[b, position[b] // 16], position[b] % 16, g, d] = v[b, g, d]

  attend:
    inputs:
      q: bf16[B, H, 128]
      keys: bf16[P, 16, G, 128]
      values: bf16[P, 16, G, 128]
      table: i32[B, W]
      position: i32[B]
    outputs:
      o: bf16[B, H, 128]
    requires: [H % G == 0]
    compute: |
      dot[b, h, j] = sum(q[b, h, d] * keys[table[b, j // 16], j % 16, h // (H // G), d] for d in range(128))
      score[b, h, j] = dot[b, h, j] / sqrt(128) if j <= position[b] else -inf
      o[b, h, d] = sum(softmax(score[b, h, j], over=j) * values[table[b, j // 16], j % 16, h // (H // G), d]
                       for j in range(16 * W))

  sample:
    doc: Draws among the K likeliest tokens by the Gumbel trick, and moves on to the next position.
    inputs:
      logits: bf16[B, V]
      seed: i64
      K: size
    updates:
      tokens: i64[B, T]
      position: i32[B]
    locals:
      noisy: f32[B, K]
    requires: [K <= V]
    compute: |
      order[b, v] = argsort(logits[b, v], over=v, descending=True)
      noisy[b, k] = logits[b, order[b, k]] - log(-log(uniform(seed, (b * T + position[b]) * K + k)))
      tokens[b, position[b] + 1] = order[b, argmax(noisy[b, k] for k in range(K))]
      position[b] = position[b] + 1
