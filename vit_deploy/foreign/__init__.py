"""ONNX files that other tools exported."""
