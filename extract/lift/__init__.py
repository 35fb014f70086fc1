"""Lifting: give every tensor of a graph a meaning that is true for every length. See docs/graphs.md."""
