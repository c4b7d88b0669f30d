"""One importer per checkpoint family.

Each has `recognizes(state)`, and `adapt(state, known)`, which returns the tensors under timm's
names and layout, with what the family itself defines.
"""
