"""The typed functions that `starfree` exports. Each command is a thin layer over one of them."""
