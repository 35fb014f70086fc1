"""All that touches ONNX: read, run, lift, discretise, edit and write models."""
