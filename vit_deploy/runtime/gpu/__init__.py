"""TensorRT engines: building them, caching them in the bundle, and the CUDA calls that run them."""
