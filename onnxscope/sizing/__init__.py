"""Symbolic shapes, and the sizes that a model accepts. Nothing here runs a kernel."""
