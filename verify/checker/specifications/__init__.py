"""The specifications that the small checker reads, and proofs about them alone."""
