"""Parity and latency of a bundle."""
