"""The parts for attention that averages."""
