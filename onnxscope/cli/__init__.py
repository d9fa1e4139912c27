"""The command line. It exits with 0 for healthy, 1 for a fault or a difference, and 2 if it cannot tell."""

from onnxscope.cli.commands import cli
from onnxscope.cli.entry import main

__all__ = ["cli", "main"]
