"""Check decoding loops: a call with a cache must give the logits of one call on all tokens so far."""
