"""Run many words of one length so that a prefix which they have in common is computed once."""
