"""From a model and its inputs to a report: record, make the plain runs, diagnose."""
