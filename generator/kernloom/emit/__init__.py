"""Plans to source files: CUDA, C, C++ and Python."""
