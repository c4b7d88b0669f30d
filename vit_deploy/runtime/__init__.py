"""Run a bundle. Nothing here imports torch."""
