"""`watch` notes each call, changes nothing, keeps to its bounds, and traces causes across calls."""

import contextlib
import gc
import signal
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope
from tests.support.models import floats, model, python
from tests.watching.programs import DECODER, FILTER, LIMITED, SCALE


def session(source, **keywords):
    options = keywords.pop("options", None) or onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(source.SerializeToString(), options, **keywords)


def methods():
    classes = (onnxruntime.InferenceSession, onnxruntime.InferenceSession.__base__, onnxruntime.IOBinding)
    return [dict(vars(each)) for each in classes]


def test_calls_on_an_earlier_session_are_noted_with_copies_and_nothing_stays_patched():
    scale, x, before = session(SCALE), floats(3), methods()
    with onnxscope.watch() as calls:
        assert scale.run(None, {"x": x})[0].tolist() == [1.5, 3, 4.5]
        x[:] = 7
        scale.run(output_names=["y"], input_feed={"x": x})
    scale.run(None, {"x": x})
    assert methods() == before and len(calls) == 2 and calls.first_bad is None
    assert [call.feeds["x"].tolist() for call in calls] == [[1, 2, 3], [7, 7, 7]]
    (port,) = calls[0].outputs
    assert (port.name, port.shape, port.summary[:2], calls[-1].error) == ("y", (3,), (1.5, 4.5), None)


def test_a_session_is_not_kept_alive():
    scale = session(SCALE)
    with onnxscope.watch() as calls:
        scale.run(None, {"x": floats(3)})
    gone = weakref.ref(scale)
    del scale
    gc.collect()
    assert gone() is None and calls[0].check().verdict == "healthy"


def test_ort_values_and_bindings_are_read():
    scale, x, value = session(SCALE), floats(3), onnxruntime.OrtValue.ortvalue_from_numpy
    with onnxscope.watch() as calls:
        scale.run_with_ort_values(None, {"x": value(x)})
        binding = scale.io_binding()
        binding.bind_output("y")
        for bind in (
            lambda: binding.bind_cpu_input("x", x),
            lambda: binding.bind_ortvalue_input("x", value(x)),
            lambda: binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data),
        ):
            bind()
            x[:] += 1
            scale.run_with_iobinding(binding)
    assert [call.feeds["x"][0] for call in calls] == [1, 2, 3, 4]
    assert [(call.outputs[0].name, call.outputs[0].summary.low) for call in calls][-1] == ("y", 6)


def test_an_array_that_was_bound_before_the_block_says_so():
    scale = session(SCALE)
    binding = scale.io_binding()
    binding.bind_cpu_input("x", floats(3))
    binding.bind_output("y")
    with onnxscope.watch() as calls:
        scale.run_with_iobinding(binding)
    with pytest.raises(onnxscope.OnnxscopeError, match=r"could not be had: x was .*bound"):
        calls[0].debug()


def test_a_session_that_fails_to_load_is_a_call_with_its_options():
    broken = onnx.ModelProto.FromString(SCALE.SerializeToString())
    broken.graph.node[0].op_type = "Mull"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with onnxscope.watch() as calls, contextlib.suppress(Exception):
        session(broken, options=options)
    report = calls[-1].check()
    assert len(calls) == 1 and "Mull" in calls[0].error
    assert report.findings[0].rule == "unknown-operator" and "ORT_DISABLE_ALL" in str(report)


def test_the_programs_own_errors_and_interrupts_pass_through(monkeypatch):
    scale, before = session(SCALE), methods()

    def interrupted(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), onnxscope.watch() as calls:
        with pytest.raises(AttributeError):
            scale.run(None, [floats(3)])
        monkeypatch.setattr(scale, "_validate_input", interrupted)
        scale.run(None, {"x": floats(3)})
    assert methods() == before and "no dict" in str(calls[0])
    assert (calls[1].error, calls[1].seconds) == (None, None)


def test_nested_blocks_each_see_their_own_calls_in_any_order_of_leaving():
    scale, before = session(SCALE), methods()
    outer, inner = onnxscope.watch().__enter__(), onnxscope.watch()
    scale.run(None, {"x": floats(1)})
    with inner:
        scale.run(None, {"x": floats(2)})
        outer.__exit__()
        scale.run(None, {"x": floats(3)})
    assert [[call.inputs[0].shape[0] for call in calls] for calls in (outer, inner)] == [[1, 2], [2, 3]]
    assert methods() == before


def test_two_threads_lose_and_mix_no_call():
    scale = session(SCALE)

    def work(first):
        for number in range(first, first + 300):
            scale.run(None, {"x": np.float32([number])})

    with onnxscope.watch() as calls:
        threads = [threading.Thread(target=work, args=(first,)) for first in (0, 300)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
    assert sorted(call.feeds["x"][0] for call in calls) == list(range(600))
    assert all(call.outputs[0].summary.low == 1.5 * call.feeds["x"][0] for call in calls)


def test_a_runtime_that_is_imported_inside_the_block_is_watched():
    printed = python("""
        import sys, onnxscope
        from tests.watching.programs import SCALE
        from tests.support.models import floats
        with onnxscope.watch() as calls:
            print("onnxruntime" in sys.modules)
            import onnxruntime
            onnxruntime.InferenceSession(SCALE.SerializeToString()).run(None, {"x": floats(2)})
        print(len(calls), hasattr(onnxruntime.InferenceSession.run, "__wrapped__"))
    """)
    assert printed.split() == ["False", "1", "False"]


def test_bad_calls_and_those_before_them_outlast_the_others():
    scale, big = session(SCALE), floats(10_000)
    with onnxscope.watch(memory="600kB", most=50) as calls:
        for at in range(200):
            feed = {10: big * np.nan, 20: big[:0], 30: big.astype(int), 40: big * np.nan}.get(at, big)
            with contextlib.suppress(Exception):
                scale.run(None, {"x": feed})
    kept = [call.index for call in calls if call.feeds]
    assert len(calls) == 200 and kept[:6] == [9, 10, 19, 20, 29, 30] and kept[-1] == 199 and 40 not in kept
    assert len(list(calls)) == 50 and calls.first_bad.index == 30
    with pytest.raises(onnxscope.OnnxscopeError, match="larger memory="):
        calls[170].debug()
    with pytest.raises(IndexError, match="larger most="):
        calls[100]


def test_memory_keeps_to_its_budget():
    scale = session(SCALE)
    tracemalloc.start()
    with onnxscope.watch(memory="2MB") as calls:
        for at in range(4000):
            scale.run(None, {"x": floats(200) + at})
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(calls) == 4000 and 0.5e6 < used < 2e6


def test_a_cache_that_outgrows_its_mask_is_told_across_calls():
    decoder, past = session(DECODER), floats(1, 0)
    with onnxscope.watch() as calls, contextlib.suppress(Exception):
        for step in range(9):
            feeds = {"token": floats(1, 1) / 3, "past": past, "mask": np.ones((1, min(step + 1, 5)), "f")}
            past = decoder.run(None, feeds)[1]
    with calls[-1].debug() as debugger:
        cause = "\n".join(debugger.report.findings[0].cause)
        assert debugger.comparison is not None
    assert "past.shape[1] is 5 because it has grown by 1 in each call since call 0, where it was 0" in cause
    assert (
        "mask has stayed at [1,5] since call 4" in cause and "past is the output present of call 4" in cause
    )


def test_a_position_that_counts_up_is_told_across_calls():
    limited, past = session(LIMITED), floats(0)
    with onnxscope.watch() as calls, contextlib.suppress(Exception):
        for step in range(9):
            (past,) = limited.run(None, {"position": np.array([step]), "past": past})
    assert "position reaches 6 because it has risen by 1 in each call since call 0" in str(calls[-1].check())


def test_other_inputs_are_tried_without_the_calls_error():
    with onnxscope.watch() as calls, contextlib.suppress(Exception):
        session(LIMITED).run(None, {"position": np.array([6]), "past": floats(1)})
    assert calls[0].check().working_inputs["position"] == [5]


def test_nan_is_traced_to_its_birth_in_another_session_and_an_earlier_call():
    steps, scale, state = session(FILTER), session(SCALE), floats(2) / 7
    with onnxscope.watch(most=20) as calls:
        for at in range(60):
            (state,) = steps.run(None, {"state": state, "x": np.float32([1, at != 37])})
        scale.run(None, {"x": state})
    said = str(calls[-1].check())
    assert calls.first_bad.index == 37
    assert "this NaN came in with x, and was born in call 37 at Div D" in said
    assert "x is the output next of call 59 (a model from bytes)" in said


def test_nan_that_the_program_made_is_not_blamed_on_a_call():
    scale, x = session(SCALE), floats(100) / 7
    with onnxscope.watch() as calls:
        (x,) = scale.run(None, {"x": x})
        x[1] = np.nan
        scale.run(None, {"x": x})
    assert "call 0" not in str(calls[1].check())


def test_a_model_that_the_program_has_deleted_still_opens(tmp_path):
    onnx.save(LIMITED, path := tmp_path / "limited.onnx")
    with onnxscope.watch() as calls, contextlib.suppress(Exception):
        onnxruntime.InferenceSession(path).run(None, {"position": np.array([9]), "past": floats(1)})
    path.unlink()
    assert calls[0].model == "limited.onnx" and calls[0].check().findings[0].rule == "index-out-of-range"


def test_a_nan_is_not_blamed_on_an_inf_that_did_no_harm():
    mask = session(model("g (float[2] x) => (float[2] mask) { mask = Log(x) }"))
    root = session(
        model("g (float[2] mask, float[2] z) => (float[2] y) { e = Exp(mask) q = Sqrt(z) y = Add(e, q) }")
    )
    with onnxscope.watch() as calls:
        (masked,) = mask.run(None, {"x": np.float32([0, 2])})
        (y,) = root.run(None, {"mask": masked, "z": np.float32([-1, 2])})
        session(SCALE).run(None, {"x": y})
    assert "this NaN came in with x, and was born in call 1 at Sqrt" in str(calls[2].check())


@pytest.mark.parametrize(
    ("first", "said"),
    [
        (1e30, "arose in call 1 from the Inf in state, which was born in call 0 at Mul"),
        (np.nan, "goes back to call 0, which was fed NaN in state"),
    ],
)
def test_the_nan_of_a_state_is_followed_to_where_it_began(first, said):
    step = session(
        model("g (float[2] state) => (float[2] next) { m = Mul(state, state) next = Sub(m, state) }")
    )
    state = np.float32([first, 0.5])
    with onnxscope.watch() as calls:
        for _ in range(4):
            (state,) = step.run(None, {"state": state})
    assert said in str(calls[3].check())


def test_a_wrong_output_name_is_named_and_the_traceback_has_no_hook():
    scale = session(SCALE)
    with pytest.raises(Exception, match="z") as plain:
        scale.run(["z"], {"x": floats(2)})
    with onnxscope.watch() as calls, pytest.raises(Exception, match="z") as watched:
        scale.run(["z"], {"x": floats(2)})
    assert [frame.path for frame in watched.traceback] == [frame.path for frame in plain.traceback]
    assert calls[0].check().findings[0].message.endswith("asks for the output 'z', and the model gives 'y'")


def test_a_proto_in_place_of_bytes_is_not_called_empty():
    with onnxscope.watch() as calls, pytest.raises(TypeError):
        onnxruntime.InferenceSession(SCALE)
    with pytest.raises(onnxscope.OnnxscopeError, match=r"ModelProto\. Give it model\.SerializeToString"):
        calls[0].check()


def test_a_feed_larger_than_the_memory_pushes_no_other_out():
    scale = session(SCALE)
    with onnxscope.watch(memory="1MB") as calls:
        for size in (3, 10**6):
            scale.run(None, {"x": floats(size)})
    assert [call.feeds is None for call in calls] == [False, True]


def test_a_feed_that_is_no_array_is_named():
    negate = session(model("g (float x) => (float y) { y = Neg(x) }"))
    with onnxscope.watch() as calls, pytest.raises(RuntimeError):
        negate.run(None, {"x": 1.5})
    assert calls[0].check().findings[0].message == "Your call gives x as float, and not as a NumPy array"


class Compared(onnxruntime.InferenceSession):
    __hash__ = None


def through_a_vector(scale, x):
    from onnxruntime.capi._pybind_state import OrtValueVector

    feeds, cpu = OrtValueVector(), onnxruntime.OrtDevice.make("cpu", 0)._get_c_device()
    feeds.push_back(onnxruntime.OrtValue.ortvalue_from_numpy(x)._ortvalue)
    scale.run_with_ortvaluevector(onnxruntime.RunOptions(), ["x"], feeds, ["y"], OrtValueVector(), [cpu])


def asynchronously(scale, x):
    done = threading.Event()
    scale.run_async(None, {"x": x}, lambda _, event, __: event.set(), done)
    done.wait()


@pytest.mark.parametrize("way", ["vector", "async", "bound early", "compiled"])
def test_every_way_of_running_is_seen_once(way):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    scale, x = Compared(SCALE.SerializeToString(), options), floats(2)
    early = scale.run
    with onnxscope.watch() as calls:
        {
            "vector": lambda: through_a_vector(scale, x),
            "async": lambda: asynchronously(scale, x),
            "bound early": lambda: early(None, {"x": x}),
            "compiled": lambda: scale._sess.run(["y"], {"x": x}, None),
        }[way]()
    (call,) = calls
    assert (call.model, call.feeds["x"].tolist()) == ("a model from bytes", [1, 2])
    assert (call.outputs[0].name, call.outputs[0].summary[:2]) == ("y", (1.5, 3))


def test_a_strided_array_is_read_when_it_is_bound():
    scale, x = session(SCALE), floats(4)[::2]
    with onnxscope.watch() as calls:
        binding = scale.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("y")
        x[:] = 0
        scale.run_with_iobinding(binding)
    assert calls[0].feeds["x"].tolist() == [1, 3] and calls[0].outputs[0].summary.high == 4.5


@pytest.mark.parametrize("kind", [TimeoutError, ValueError])
def test_an_error_of_a_signal_handler_comes_out_of_any_line(tmp_path, kind):
    """A trace function raises the signal at the nth line, since a timer would choose by chance."""
    onnx.save(SCALE, path := tmp_path / "scale.onnx")

    def handler(*_):
        signal.signal(signal.SIGINT, before)
        raise kind("out of time")

    def trace(frame, event, _):
        if not frame.f_globals["__name__"].startswith("onnxscope."):
            return None
        if event == "line" and (frame.f_code, frame.f_lineno) not in passed:
            passed.add((frame.f_code, frame.f_lineno))
            raised.append(frame.f_lineno)
            signal.raise_signal(signal.SIGINT)
        return trace

    passed, before, tracer = set(), signal.getsignal(signal.SIGINT), sys.gettrace()
    while True:
        raised, caught = [], []
        with onnxscope.watch() as calls:
            signal.signal(signal.SIGINT, handler)
            sys.settrace(trace)
            try:
                onnxruntime.InferenceSession(path).run(None, {"x": floats(2)})
            except kind as error:
                caught.append(error)
            finally:
                sys.settrace(tracer)
                signal.signal(signal.SIGINT, before)
        assert len(caught) == len(raised) and calls.first_bad is None
        if not raised:
            break
    assert len(passed) > 150


def test_models_from_bytes_keep_to_the_memory():
    def weighted(number):
        source = model("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }")
        source.graph.initializer.append(onnx.numpy_helper.from_array(np.full(25_000, number, "f"), "w"))
        return session(source)

    with onnxscope.watch(memory="1MB") as calls:
        for number in [*range(10), *[10] * 10]:
            with contextlib.suppress(Exception):
                weighted(number).run(None, {"i": np.array([10**6 * (number == 1)])})
    kept = [call._note.model.source for call in calls]
    assert [at for at, source in enumerate(kept) if source] == [1, *range(10, 20)]
    assert len(set(map(id, kept[10:]))) <= 2
    with pytest.raises(onnxscope.OnnxscopeError, match="larger memory="):
        calls[0].check()
