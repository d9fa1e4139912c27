"""The runner, the judge, and the searches for changes that work."""
