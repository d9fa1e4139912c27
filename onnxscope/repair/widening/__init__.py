"""End the overflows of a float16 model by keeping small regions of it in float32."""
