"""Load, order, edit and save models."""
