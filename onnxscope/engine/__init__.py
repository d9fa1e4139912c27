"""Record a run node by node, and move through the record."""
