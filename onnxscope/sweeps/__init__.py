"""Check a model on many inputs."""
