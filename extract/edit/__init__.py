"""Edits to ONNX graphs. None needs to be right: whoever makes one proves what it claims of the result."""
