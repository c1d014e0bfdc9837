"""Memory-bound kernels of random ranks, reduced axes, extents and layouts."""
