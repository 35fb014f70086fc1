"""Claims, the engines that decide them, and searches that need proofs."""
