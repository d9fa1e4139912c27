"""`python -m onnxscope` is the `onnxscope` command."""

from onnxscope.cli import main

main()
