"""Import checkpoints into the one model, without the libraries that wrote them."""
