# Written by `kernloom tune`. Review it, and commit it beside its spec.
version: 1
tuned:
  linear_fp8_blocks:
    fingerprint: sha256:ee2e506c9509396b
    arch: sm_90a
    device: NVIDIA H100 80GB HBM3
    schedule:
    - when: M == 4096 and K == 4096 and N == 4096
      tile: [128, 256, 128]
    - when: M == 4096 and K == 2048 and N == 7168
      tile: [128, 256, 128]
      cluster: [2, 1]
