"""The folder that an export produces: its manifest, hashes and atomic writes."""
