"""Next-token models: their weighted automata, and claims that compare their predictions."""
