"""Take a bundle past one machine."""
