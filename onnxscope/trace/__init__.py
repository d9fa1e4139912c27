"""The record of a run, as plain data: steps, values, and the interface through which a value is read."""
