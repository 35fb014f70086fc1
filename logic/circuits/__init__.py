"""From programs to sequential circuits."""
