"""Facts about the GPUs, and the rules that follow from them."""
