"""The operators that pass on the elements of their first operand, by what they do to them."""

CASTING = frozenset({"Cast", "CastLike"})  # the same shape, in another type
RESHAPING = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})  # all of them, in order
REARRANGING = RESHAPING | {"Transpose"}  # each of them once
REPEATING = frozenset({"Expand", "Tile"})  # each of them, once or more
PICKING = frozenset({"Gather", "Slice", "Split"})  # some of them
