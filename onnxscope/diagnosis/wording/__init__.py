"""The sentences that several rules share."""
