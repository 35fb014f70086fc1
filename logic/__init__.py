"""Programs and formulas, with their translations to and from automata."""
