version: 1

kernels:
  embed:
    inputs:
      tokens: i64[B, T]
      table: bf16[V, C]
      positions: bf16[T, C]
    outputs:
      x: bf16[B, T, C]
    backward: [table, positions]
    compute: |
      x[b, t, c] = table[tokens[b, t], c] + positions[t, c]

  norm:
    inputs:
      x: bf16[B, T, C]
      gain: bf16[C]
    outputs:
      y: bf16[B, T, C]
    backward: [x, gain]
    compute: |
      y[b, t, c] = x[b, t, c] * rsqrt(mean(x[b, t, c] ** 2 for c in range(C)) + 1e-5) * gain[c]

  project:
    inputs:
      x: bf16[M, C]
      w: bf16[N, C]
      residual: bf16[M, N] = 0
    outputs:
      y: bf16[M, N]
    backward: [x, w, residual]
    compute: |
      y[m, n] = residual[m, n] + sum(x[m, c] * w[n, c] for c in range(C))

  attend:
    inputs:
      qkv: bf16[B, T, 3, H, 32]
    outputs:
      o: bf16[B, T, H, 32]
    backward: [qkv]
    compute: |
      dot[b, h, i, j] = sum(qkv[b, i, 0, h, d] * qkv[b, j, 1, h, d] for d in range(32))
      score[b, h, i, j] = dot[b, h, i, j] / sqrt(32) if j <= i else -inf
      o[b, i, h, d] = sum(softmax(score[b, h, i, j], over=j) * qkv[b, j, 2, h, d] for j in range(T))

  gate:
    inputs:
      x: bf16[M, C]
      w_gate: bf16[F, C]
      w_up: bf16[F, C]
    outputs:
      y: bf16[M, F]
    backward: [x, w_gate, w_up]
    compute: |
      y[m, f] = silu(sum(x[m, c] * w_gate[f, c] for c in range(C))) * sum(x[m, c] * w_up[f, c] for c in range(C))

  loss:
    inputs:
      x: bf16[M, C]
      w: bf16[V, C]
      target: i64[M]
    outputs:
      average: f32[]
    backward: [x, w]
    compute: |
      logit[m, v] = sum(x[m, c] * w[v, c] for c in range(C))
      average[()] = mean(logsumexp(logit[m, v] for v in range(V)) - logit[m, target[m]] for m in range(M))
