"""What makes the releases under audit: one of our funnels, a function, an ONNX graph, or a table of finished rows."""
