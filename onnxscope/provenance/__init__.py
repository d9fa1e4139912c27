"""Where an axis or a small number comes from."""
