"""Read a transformer as tensors that mean the same at every length."""
