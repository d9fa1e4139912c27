"""Pictures and text, made without Jupyter and without a browser."""
