"""Mend types that do not go together, or that have no kernel, in one walk through the model."""
