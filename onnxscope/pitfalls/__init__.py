"""What the course needs: small faulty models, exercises on them, and a plain session to run them in."""

from onnxscope.pitfalls.browser import BrowserCase, browser_case
from onnxscope.pitfalls.examples import Listing, Pitfall, load, names
from onnxscope.pitfalls.exercises import Exercise, exercise
from onnxscope.pitfalls.plain import session

__all__ = [
    "BrowserCase",
    "Exercise",
    "Listing",
    "Pitfall",
    "browser_case",
    "exercise",
    "load",
    "names",
    "session",
]
