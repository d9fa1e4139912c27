"""Run a PyTorch module beside a trace. Only this package imports PyTorch."""
