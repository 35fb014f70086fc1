"""Prove what a trained transformer accepts, for words of every length."""
