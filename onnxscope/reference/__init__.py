"""Values from PyTorch, a callable or expected arrays, held against a trace."""
