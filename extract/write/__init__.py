"""New graphs: compiled from formulas, or rewritten with hard attention and rounding."""
