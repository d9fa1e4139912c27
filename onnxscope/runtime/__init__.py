"""The worker process, its client, and one adapter for each runtime."""
