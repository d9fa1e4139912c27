"""Small models for programs that call them in a loop."""

from tests.support.models import model

# It appends a token to its cache, and needs a mask as long as the result.
DECODER = model("""g (float[1,1] token, float[1,cached] past, float[1,total] mask)
    => (float[1,1] next, float[1,?] present) <float k = {0.5}> {
    present = Concat<axis = 1>(past, token) seen = Mul(present, mask)
    s = ReduceSum(seen) next = Mul(s, k) }""")
# It appends the row of a table that a position picks.
LIMITED = model("""g (int64[1] position, float[cached] past) => (float[?] present)
    <float[6] table = {0.5, 1.5, 2.5, 3.5, 4.5, 5.5}> {
    row = Gather(table, position) present = Concat<axis = 0>(past, row) }""")
FILTER = model("""g (float[2] state, float[2] x) => (float[2] next) { d = Div(x, x) next = Add(state, d) }""")
SCALE = model("g (float[n] x) => (float[n] y) <float k = {1.5}> { y = Mul(x, k) }")
