"""Try things on a trace: edits, fixes, comparisons, sweeps and reproducers."""
