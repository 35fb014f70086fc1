"""The parts for hard attention."""
