"""The user's own onnxruntime-web, in a real browser."""
