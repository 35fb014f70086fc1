"""Bound the scores of a model whose label depends on letter counts, over whole sets of counts at once."""
