"""The calls that another program makes of ONNX Runtime. Nothing here imports a runtime."""
