"""Questions about changed weights. Each has a module of its own; this is the one that `starfree` exports from."""

from starfree.api.compressed import verify_compression
from starfree.api.robustness import verify_robust
from starfree.api.shrinking import compress, find_circuit

__all__ = ["compress", "find_circuit", "verify_compression", "verify_robust"]
