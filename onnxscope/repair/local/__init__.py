"""One small edit of one node that mends a model: a permutation, an axis, a size or a rank."""
