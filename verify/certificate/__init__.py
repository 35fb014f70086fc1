"""Certificates: proofs written down, and a small checker for them."""
