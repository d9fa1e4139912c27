"""What several rules share: one analysis that tells them apart, and the words that they have in common."""
