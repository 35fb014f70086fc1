"""Formulas and transformers for a given language, each proved equivalent to it."""
