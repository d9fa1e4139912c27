"""Each limit, tried in a process with a cap on its memory and its time."""

import textwrap

import pytest

import onnxscope
from tests.support.models import python

PRELUDE = '''
import resource, sys, zipfile
import numpy as np, onnxscope
from onnxscope import Limits
from tests.support.models import floats, model

resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9, 3 * 10**9))
NEG = model("g (float[?] x) => (float[?] z) { y = Neg(x) z = Neg(y) }")
FILL = model("""g (int64[1] n) => (float[?] y) <int64[1] k = {1000}> {
    size = Mul(n, k) y = ConstantOfShape(size) }""")

def calls(depth, each):
    functions = "".join(
        f'<domain: "f", opset_import: ["" : 18, "f" : 1]> F{at} (v0) => (v{each}) {{'
        + " ".join(f"v{n + 1} = " + (f"f.F{at + 1}" if at < depth else "Neg") + f"(v{n})"
                   for n in range(each)) + "}"
        for at in range(depth + 1))
    return model("g (float[1] x) => (float[1] y) { y = f.F0(x) }" + functions, domains=', "f" : 1')

def show(*arguments, **options):
    try:
        print(onnxscope.check(*arguments, **options))
    except onnxscope.OnnxscopeError as error:
        print("refused:", error)
'''

TRIALS = {
    "nodes": (
        "show(NEG, floats(1), limits=Limits(nodes=1))",
        ["refused: The model has more than 1 nodes", "Limits(nodes=...)"],
    ),
    "a billion nodes from nested calls": (
        "show(calls(9, 10), floats(1))",
        ["refused: The model has more than 1,000,000 nodes"],
    ),
    "nesting": (
        "show(calls(100, 1), floats(1))",
        ["refused: Bodies and function calls nest more than 64 deep"],
    ),
    "recursion": (
        """
        graph = calls(0, 1)
        graph.functions[0].node[0].op_type, graph.functions[0].node[0].domain = "F0", "f"
        show(graph, floats(1))
        """,
        ["or a function calls itself"],
    ),
    "steps": (
        """
        graph = model('''g (float[1] x) => (float[1] y) { y = Loop("", "", x)
            <body = body (int64 i, bool going, float[1] a) => (bool going, float[1] b) {
                b = Add(a, x) }> }''')
        show(graph, floats(1), limits=Limits(steps=2000))
        """,
        [
            "warning[over-limit]: The recording reached the limit of 2,000 steps, in iteration 1,999 of Loop",
            "it has no trip count, and its body never changes the condition",
        ],
    ),
    "a condition that stays true": (
        """
        graph = model('''g (float x) => (float y) <float zero = {0}> { y = Loop("", "", x)
            <body = body (int64 i, bool going, float a) => (bool on, float b) {
                b = Add(a, x) on = Greater(b, zero) }> }''')
        show(graph, 3.0, limits=Limits(steps=100))
        """,
        ["Greater ON (in Y, iteration 48): on is 150 > 0"],
    ),
    "a loop without nodes": (
        """
        graph = model('''g (float[1] x) => (float[1] y) <int64 n = {1000000000000}> { y = Loop(n, "", x)
            <body = body (int64 i, bool going, float[1] a) => (bool going, float[1] a) {}> }''')
        show(graph, floats(1), limits=Limits(steps=2000))
        """,
        ["warning[over-limit]: The recording reached the limit"],
    ),
    "seconds": (
        """
        graph = model('''g (float[1,1,?,?] x) => (float[1,1,?,?] y) {
            y = MaxPool<kernel_shape = [1000, 1000]>(x) }''')
        show(graph, np.ones((1, 1, 2000, 2000), np.float32), limits=Limits(seconds=2))
        """,
        ["error[over-limit]: MaxPool Y went over the limit on seconds"],
    ),
    "400 GB": (
        "show(FILL, {'n': [10**8]})",
        [
            "error[over-limit]: ConstantOfShape Y asks for 400 GB",
            "1000 × n[0], where the input n[0] is 100000000",
            "fails",
        ],
    ),
    "tensor": (
        "show(FILL, {'n': [1000]}, limits=Limits(tensor='1MB'))",
        ["asks for 4 MB", "the limit is 1 MB"],
    ),
    "worker memory": (
        "show(FILL, {'n': [400_000]}, limits=Limits(worker_memory='1GB'))",
        ["asks for 1.6 GB", "the limit is 1 GB"],
    ),
    "an inputs file that unpacks to too much": (
        """
        np.savez_compressed(sys.argv[1] + "/in.npz", x=np.zeros(10**7, np.float32))
        show(NEG, sys.argv[1] + "/in.npz", limits=Limits(inputs_file="1MB"))
        """,
        ["refused:", "unpacks to 40 MB, above the limit of 1 MB"],
    ),
    "an inputs file that claims too much": (
        """
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**11,)}
        with open(sys.argv[1] + "/in.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
        show(NEG, sys.argv[1] + "/in.npy")
        """,
        ["unpacks to 400 GB"],
    ),
    "generated inputs": (
        "show(NEG, dims={'x:0': 10**11})",
        ["refused: Making 'x' in the shape [100000000000]"],
    ),
}


@pytest.mark.parametrize("name", TRIALS)
def test_a_limit_refuses_with_its_reason(name, tmp_path):
    script, expected = TRIALS[name]
    printed = python(PRELUDE + textwrap.dedent(script), tmp_path, timeout=90)
    for words in expected:
        assert words in printed


@pytest.mark.parametrize(
    ("given", "expected"), [("1.5GB", 1_500_000_000), ("2 MiB", 2 * 2**20), (1e6, 10**6), ("10_000", 10_000)]
)
def test_limits_take_sizes_as_people_write_them(given, expected):
    assert onnxscope.Limits(tensor=given).tensor == expected
