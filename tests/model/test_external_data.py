"""External data that ONNX Runtime reads is read, and a link out of Hugging Face's cache is not."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import floats, model, session

HASH = "ab" * 32
FEEDS = {"x": floats(2000)}


def saved(folder):
    proto = model("g (float[2000] x) => (float[2000] y) { y = Add(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(floats(2000), "w"))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location="data")
    return folder / "model.onnx"


def assert_is_read(path):
    with onnxscope.record(path, FEEDS) as trace:
        np.testing.assert_array_equal(trace["y"], 2 * floats(2000))


def linked(cache, *places):
    """A model in a snapshot, whose data is behind a chain of links through these places."""
    path = saved(cache / "models--a--b/snapshots/1")
    data = path.with_name("data")
    for place in places:
        (cache / place).parent.mkdir(parents=True, exist_ok=True)
        data.rename(cache / place)
        data.symlink_to(Path(*[".."] * (len(data.relative_to(cache).parts) - 1), place))
        data = cache / place
    return path


def test_a_blob_may_lie_in_the_store_that_repositories_share(tmp_path):
    assert_is_read(linked(tmp_path, "models--a--b/blobs/1", f"blobs/ab/{HASH}"))


@pytest.mark.parametrize(
    "places",
    [
        [f"blobs/ab/{HASH}"],
        ["models--other--b/blobs/1", f"blobs/ab/{HASH}"],
        ["models--a--b/blobs/1", "token"],
        ["models--a--b/blobs/1", "blobs/to/token"],
        ["models--a--b/blobs/1", f"elsewhere/blobs/ab/{HASH}"],
    ],
)
def test_other_links_out_of_a_snapshot_are_refused(tmp_path, places):
    with pytest.raises(onnxscope.OnnxscopeError, match="outside its folder"):
        onnxscope.record(linked(tmp_path, *places), FEEDS)


@pytest.mark.parametrize("oddity", ["a length of 0", "a stale location"])
def test_odd_entries_mean_what_they_mean_to_the_runtime(tmp_path, oddity):
    path = saved(tmp_path)
    proto = onnx.load(path, load_external_data=oddity == "a stale location")
    entries = proto.graph.initializer[0].external_data
    if oddity == "a length of 0":
        next(entry for entry in entries if entry.key == "length").value = "0"
    else:
        entries.insert(0, onnx.StringStringEntryProto(key="location", value="old.bin"))
    path.write_bytes(proto.SerializeToString())
    np.testing.assert_array_equal(session(path).run(None, FEEDS)[0], 2 * floats(2000))
    assert_is_read(path)
