"""The parts for recurrent networks."""
