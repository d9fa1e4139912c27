"""The folder that stands first on PYTHONPATH while a watched Python starts."""
