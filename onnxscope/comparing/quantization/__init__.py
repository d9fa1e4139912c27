"""Which layers of a quantized model make its error, and what leaving them in float gains."""
