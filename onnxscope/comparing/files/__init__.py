"""Hold two ONNX files against each other, by their values and their structure."""
