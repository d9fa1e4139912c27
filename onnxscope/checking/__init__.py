"""From a model and its inputs to a report: record, diagnose, and try the advice."""
