"""From an imported model to a bundle: rewrites, ONNX export, quantization, search and gates."""
