"""A failed step's operands can be anything. Every rule answers or declines, and none raises."""

import os
import random
import traceback
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, defs, helper

from onnxscope.base import tensors
from onnxscope.base.summary import summarize
from onnxscope.model.graph import Node
from onnxscope.operators.call import SHAPES, Call
from onnxscope.provenance.running import run_rule
from onnxscope.runtime.failure import Failure
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Step, Value

EXAMPLES = int(os.environ.get("MUTATIONS", 300)) // 3  # for each operator
NUMBERS = [0, 0, 1, 1, 1, 2, 2, 3, -1, -1, -2, 7, 2**63 - 1, -(2**63)]
TEXTS = ["", "SAME_UPPER", "NOTSET", "reflect", "not_larger", "none", "ij,jk->ik", "...i,i", "{,.."]
TYPES = [TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL, TensorProto.UINT8, TensorProto.STRING]


def operand(rng, allowed, usual_rank):
    fitting = [each for each in TYPES if tensors.tensor_type(each) in allowed]
    element = rng.choice(fitting or TYPES)
    rank = usual_rank if rng.random() < 0.6 else rng.choice([0, 1, 1, 1, 2, 3])
    shape = tuple(rng.choices([0, 1, 1, 1, 2, 2, 3], k=rank))
    pool = NUMBERS + [np.nan, np.inf, 0.5] * (element == TensorProto.FLOAT)
    array = np.array([rng.choice(pool) for _ in range(int(np.prod(shape)))]).reshape(shape)
    if element == TensorProto.STRING:
        array = array.astype(str)
    array = array.astype(tensors.dtype_of(element))
    return Value(
        "x", tensors.tensor_type(element), Content("tensor", element, shape, array), "input", None, -1
    )


def attributes(rng, schema):
    choices = {
        AttributeProto.INT: lambda: rng.choice(NUMBERS),
        AttributeProto.INTS: lambda: rng.choices(NUMBERS, k=rng.randint(1, 3)),
        AttributeProto.FLOATS: lambda: rng.choices([0.0, 2.0, np.nan], k=rng.randint(1, 3)),
        AttributeProto.STRING: lambda: rng.choice(TEXTS),
    }
    return {
        name: choices[int(formal.type)]()
        for name, formal in (schema.attributes.items() if schema else ())
        if int(formal.type) in choices and (formal.required or rng.random() < 0.3)
    }


def failed_step(rng, kind):
    domain, _, op = kind.rpartition("::")
    opset = rng.choice([1, 9, 11, 13, 18, 24, defs.onnx_opset_version()])
    schema = defs.get_schema(op, opset, domain) if defs.has(op, opset, domain) else None
    formals = [formal.types for formal in schema.inputs] if schema else []
    count = rng.randint(schema.min_input, min(schema.max_input, 9)) if schema else rng.randint(0, 9)
    rank = rng.randint(1, 4)
    operands = [
        operand(rng, formals[min(at, len(formals) - 1)] if formals else (), rank) for at in range(count)
    ]
    outputs = ("y",) * (rng.randint(schema.min_output, min(schema.max_output, 9)) if schema else 1)
    proto = helper.make_node(op, [], outputs, domain=domain, **attributes(rng, schema))
    node = Node(0, "n", op, domain, opset, ("x",) * count, outputs, proto, proto, None, {})
    return Step(0, node, SimpleNamespace(path=()), tuple(operands), failure=Failure("run", "refused"))


def read(value):
    return value.content.data


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_rule_raises_on_nonsense():
    raised, outcomes = {}, Counter()
    for kind, rule in SHAPES.items():
        rng = random.Random(kind)
        for _ in range(EXAMPLES):
            call = Call(failed_step(rng, kind), read, None, lambda value: summarize(read(value)))
            try:
                outcomes[run_rule(call.step, partial(rule, call))[1]] += 1
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                raised[f"{where.name}:{where.lineno}"] = f"{kind}: {error!r}"
    assert raised == {}, "\n".join(map(str, raised.items()))
    assert outcomes.keys() == {"answered", "declined"}
