"""Proofs about changed weights: compression, robustness and circuits."""
