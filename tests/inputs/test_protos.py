"""Files that hold sequences, maps and optionals, and Polygraphy's folders."""

import itertools
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxscope.base.errors import InputsError
from onnxscope.base.limits import Limits
from onnxscope.inputs.feeds import read_feeds
from onnxscope.model.load import load
from tests.support.models import floats, model

# For each input: its type, its value, and how ONNX writes that.
KINDS = {
    "tensor": ("float[2]", floats(2), numpy_helper.from_array),
    "several": ("seq(float[?])", [floats(2), floats(3)], numpy_helper.from_list),
    "none": ("seq(float[?])", [], lambda _, name: onnx.SequenceProto(name=name, elem_type=1)),
    "maybe": ("optional(float[4])", floats(4), numpy_helper.from_optional),
    "numbered": ("map(int64, float)", {np.int64(1): np.float32(2)}, numpy_helper.from_dict),
    "worded": ("map(string, float)", {"é": np.float32(2)}, lambda _, name: worded(name)),
}


def worded(name):
    values = numpy_helper.from_list([np.array(2, np.float32)])
    return onnx.MapProto(
        name=name, key_type=onnx.TensorProto.STRING, string_keys=["é".encode()], values=values
    )


def read(names, inputs):
    declared = ", ".join(f"{KINDS[name][0]} {name}" for name in names)
    proto = model(f"g ({declared}) => (y) {{ y = Identity({names[0]}) }}")
    return read_feeds(inputs, load(proto, Limits()), {}, 0, Limits())


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "names", [*itertools.permutations(KINDS, 1), *itertools.permutations(KINDS, 2)], ids=str
)
def test_every_kind_is_read_beside_every_other(tmp_path, names, named):
    files = [tmp_path / f"input_{at}.pb" for at in range(len(names))]
    for name, file in zip(names, files, strict=True):
        _, value, write = KINDS[name]
        file.write_bytes(write(value, name if named else "").SerializeToString())
    for inputs in (tmp_path, files[::-1] if named else files, dict(zip(names, files, strict=True))):
        np.testing.assert_equal(read(names, inputs).given, {name: KINDS[name][1] for name in names})


def test_a_folder_of_polygraphy_is_read_if_it_holds_one_set(tmp_path):
    first = tmp_path / "0000000000.json"
    first.write_text(json.dumps({"tensor": [1, 2]}))
    feeds = read(["tensor"], tmp_path)
    assert feeds.given["tensor"].tolist() == [1, 2] and feeds.files == (first,)
    (tmp_path / "0000000001.json").write_text("{}")
    with pytest.raises(InputsError, match=r"holds 2 sets of inputs. Give one, such as .*0000000000"):
        read(["tensor"], tmp_path)
