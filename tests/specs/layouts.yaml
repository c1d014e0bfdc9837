# Dumps of shared memory and of registers, which take no layout for granted. data/layouts.npz holds a GPU's.
version: 1

mma_shapes:
  Half: {shape: m64n64k16, a: f16}
  Byte: {shape: m64n16k32, a: i8}
  WarpHalf: {shape: m16n8k16, a: f16}
  WarpByte: {shape: m16n8k32, a: i8}

kernels:
  swizzles:
    inputs:
      x: u16[16, 64]
      swizzle: size
    variants: {swizzle: [0, 32, 64, 128]}
    outputs:
      dump: u16[1024]
    schedule:
      - &dump
        kind: cuda
        when: swizzle == 0
        grid: 1
        threads: 1
        shared_bytes: 2048 + 8
        tensor_maps: {x: {box: [16, 64]}}
        body: |
          barrier_init(shared_base() + 2048, 1), barrier_init_fence(), barrier_expect(shared_base() + 2048, x_map.bytes);
          x_map.load(shared_base(), shared_base() + 2048, 1, 8);
          barrier_wait(shared_base() + 2048, 0);
          for (int i = 0; i < 1024; ++i) dump(i) = i < x_map.elements ? shared<u16>()[i] : 0;
      - {<<: *dump, when: swizzle == 32, tensor_maps: {x: {box: [16, 16], swizzle: 32B}}}
      - {<<: *dump, when: swizzle == 64, tensor_maps: {x: {box: [16, 32], swizzle: 64B}}}
      - {<<: *dump, when: swizzle == 128, tensor_maps: {x: {box: [16, 64], swizzle: 128B}}}

  fragments:
    inputs:
      memory: u32[8192]
      swizzle: i32
    outputs:
      dump: u32[128, 128]
    schedule:
      kind: cuda
      grid: 1
      shared_bytes: 32768
      body: |
        for (int i = threadIdx.x; i < 8192; i += 128) shared<u32>()[i] = memory(i);
        fence_async_proxy(), sync_block();
        const u64 a = make_descriptor(shared_base(), swizzle, 2048, 1024), b = make_descriptor(shared_base() + 16384, swizzle, 1024, 2048);
        u32 own[4], plain[4], turned[4];
        KL_UNROLL for (int j = 0; j < 4; ++j) own[j] = memory(4 * threadIdx.x + j);
        Half::Accumulator k_major, mn_major, from_registers;
        Byte::Accumulator bytes;
        wgmma_fence();
        Half::run(k_major, a, b, false), Half::run<true, true>(mn_major, a, b, false), Half::run(from_registers, own, b, false);
        wgmma_commit(), wgmma_wait<0>(), wgmma_fence();
        Byte::run(bytes, a, b, false);
        wgmma_commit(), wgmma_wait<0>(), pin(k_major), pin(mn_major), pin(from_registers), pin(bytes);
        WarpHalf::Accumulator warp_half = {};
        WarpByte::Accumulator warp_byte = {};
        const u32 row = shared_base() + 48 * threadIdx.x;
        load_matrices(plain, row), load_matrices<true>(turned, row);
        WarpHalf::run(warp_half, own, plain), WarpByte::run(warp_byte, own, plain);
        sync_block();
        store_matrices(row, own), store_matrices<true>(row + 16, own);
        sync_block();
        int next = 0;
        const auto write = [&](const auto& values) {
          KL_UNROLL for (const auto value : values) dump(threadIdx.x, next++) = bit_cast<u32>(value + 0);
        };
        write(k_major), write(mn_major), write(from_registers), write(bytes), write(plain), write(turned), write(warp_half), write(warp_byte);
        for (int j = 0; j < 8; ++j) dump(threadIdx.x, next++) = load_shared<u32>(row + 4 * j);

  windows:
    doc: With an identity for `w`, this gives the boxes of TMA's im2col mode as they arrived.
    inputs: {x: "f16[B, D, H, W, 64]", w: "f16[O, 2, 2, 2, 64]", STEP: size, DILATION: size, PAD: size}
    outputs: {dump: "f16[B, 2, 3, 5, O]"}
    compute: |
      dump[b, d, i, j, o] = sum(x[b, d + q, STEP * i - r, STEP * j + DILATION * s - PAD, c] * w[o, q, r, s, c]
                                for q in range(2) for r in range(2) for s in range(2) for c in range(64))
    schedule: {tile: [64, 64, 64]}
