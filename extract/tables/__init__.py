"""From a Network to a Program: classes, scores and labels, computed by onnxruntime and checked as they turn up."""
