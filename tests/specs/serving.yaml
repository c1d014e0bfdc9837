# Attention as servers run it.
version: 1

kernels:
  paged:
    doc: A chunk of queries in a window, over pages whose length only the call knows.
    inputs: {q: "bf16[B, S, H, 64]", k: "bf16[P, N, G, 64]", v: "bf16[P, N, G, 64]", table: "i32[B, W]", lens: "i32[B]", window: i32}
    outputs: {o: "bf16[B, S, H, 64]", lse: "f32[B, H, S]"}
    requires: [H % G == 0]
    compute: |
      dot[b, h, i, j] = sum(q[b, i, h, d] * k[table[b, j // N], j % N, h // (H // G), d] for d in range(64))
      score[b, h, i, j] = dot[b, h, i, j] / 8 if lens[b] - S + i - window < j <= lens[b] - S + i else -inf
      o[b, i, h, d] = sum(softmax(score[b, h, i, j], over=j) * v[table[b, j // N], j % N, h // (H // G), d] for j in range(N * W))
      lse[b, h, i] = logsumexp(score[b, h, i, j] for j in range(N * W))

  ragged:
    inputs: {q: "f16[T, H, 40]", k: "f16[P, 16, G, 40]", v: "f16[P, G, 16, 24]", table: "i32[B, W]", lens: "i32[B]", ends: "i32[B]"}
    outputs: {o: "f16[T, H, 24]"}
    requires: [H % G == 0]
    compute: |
      request[i] = segment(ends, i)
      dot[h, i, j] = sum(q[i, h, d] * k[table[request[i], j // 16], j % 16, h // (H // G), d] for d in range(40))
      score[h, i, j] = dot[h, i, j] / 6 if j <= lens[request[i]] - ends[request[i]] + i else -inf
      o[i, h, c] = sum(softmax(score[h, i, j], over=j) * v[table[request[i], j // 16], h // (H // G), j % 16, c] for j in range(16 * W))

  latent:
    inputs: {q: "bf16[B, H, 320]", cache: "bf16[P, 32, 320]", table: "i32[B, W]", lens: "i32[B]", scale: f32 = 0.05}
    outputs: {o: "bf16[B, H, 256]", lse: "f32[B, H]"}
    compute: |
      dot[b, h, j] = sum(q[b, h, c] * cache[table[b, j // 32], j % 32, c] for c in range(320))
      score[b, h, j] = scale * dot[b, h, j] if j < lens[b] else -inf
      o[b, h, d] = sum(softmax(score[b, h, j], over=j) * cache[table[b, j // 32], j % 32, d] for j in range(32 * W))
      lse[b, h] = logsumexp(score[b, h, j] for j in range(32 * W))

  bytes:
    inputs: {q: "bf16[B, H, 64]", k: "e4m3[P, 8, G, 64]", v: "i8[P, 8, G, 32]", table: "i32[B, W]", lens: "i32[B]"}
    outputs: {o: "f32[B, H, 32]"}
    requires: [H % G == 0]
    compute: |
      dot[b, h, j] = sum(q[b, h, d] * k[table[b, j // 8], j % 8, h // (H // G), d] for d in range(64))
      score[b, h, j] = dot[b, h, j] / 8 if j < lens[b] else -inf
      o[b, h, c] = sum(softmax(score[b, h, j], over=j) * v[table[b, j // 8], j % 8, h // (H // G), c] for j in range(8 * W)) / 64

  other_bytes:
    inputs: {q: "f16[B, 32]", k: "u8[B, L, 32]", v: "e5m2[B, L, 32]", lens: "i32[B]"}
    outputs: {o: "f32[B, 32]"}
    compute: |
      score[b, j] = sum(q[b, d] * k[b, j, d] for d in range(32)) / 512 if j < lens[b] else -inf
      o[b, c] = sum(softmax(score[b, j], over=j) * v[b, j, c] for j in range(L))

  tree:
    inputs: {q: "bf16[S, H, 64]", k: "bf16[L, 64]", v: "bf16[L, 64]", parents: "bool[S, S]"}
    outputs: {o: "bf16[S, H, 64]"}
    compute: |
      dot[h, i, j] = sum(q[i, h, d] * k[j, d] for d in range(64))
      score[h, i, j] = dot[h, i, j] / 8 if j < L - S or parents[i, j - (L - S)] else -inf
      o[i, h, d] = sum(softmax(score[h, i, j], over=j) * v[j, d] for j in range(L))

  masked:
    doc: A mask and a bias for each score, in a window.
    inputs: {q: "bf16[H, S, 64]", k: "bf16[H, L, 64]", v: "bf16[H, L, 64]", mask: "bool[S, L]", bias: "f16[H, S, L]"}
    outputs: {o: "bf16[H, S, 64]"}
    compute: |
      dot[h, i, j] = sum(q[h, i, d] * k[h, j, d] for d in range(64))
      score[h, i, j] = dot[h, i, j] / 8 + bias[h, i, j] if mask[i, j] and j > i - 100 else -inf
      o[h, i, d] = sum(softmax(score[h, i, j], over=j) * v[h, j, d] for j in range(L))
