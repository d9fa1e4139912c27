"""The tests in native/ need Windows. Elsewhere, test_under_wine.py runs them."""

import sys

collect_ignore = ["test_under_wine.py" if sys.platform == "win32" else "native"]
