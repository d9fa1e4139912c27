"""Read, generate and validate feeds."""
