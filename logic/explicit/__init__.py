"""From programs to automata, by visiting the states that words reach."""
