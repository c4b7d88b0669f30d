"""Find the place where a graph departs from its reference."""
