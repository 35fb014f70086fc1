"""What every layer needs: errors, limits, time budgets and safe file access. Imports nothing of starfree."""
