"""ONNX's own operator tests, and a comparison of results as its test runner makes it."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper


@cache
def operator_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return collect_testcases(None)


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    return np.asarray(value) if isinstance(value, np.generic) else value


def feeds_of(case):
    return {
        given.name: plain(value)
        for given, value in zip(case.model.graph.input, case.data_sets[0][0], strict=False)
    }


def matches(got, wanted, case):
    wanted = plain(wanted)
    if isinstance(wanted, list | tuple):
        return (
            isinstance(got, list)
            and len(got) == len(wanted)
            and all(matches(g, w, case) for g, w in zip(got, wanted, strict=True))
        )
    if wanted is None or got is None:
        return got is wanted
    if got.shape != wanted.shape:
        return False
    if wanted.dtype.kind in "OUS":
        return got.astype(str).tolist() == wanted.astype(str).tolist()
    close = np.allclose(
        got.astype(np.float64), wanted.astype(np.float64), case.rtol, case.atol, equal_nan=True
    )
    return got.dtype == wanted.dtype and close
