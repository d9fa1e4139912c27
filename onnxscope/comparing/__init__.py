"""The measure of closeness, and the second opinions: PyTorch, other files, other runtimes, quantization."""
