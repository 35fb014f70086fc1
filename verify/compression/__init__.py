"""Compare a compressed copy with its original, blame its nodes, and search for a smaller one."""
