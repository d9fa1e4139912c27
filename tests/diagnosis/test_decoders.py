"""The feeds of language models: what is said of wrong ones, and which are generated or offered instead."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.base.limits import Limits
from onnxscope.inputs.decoder import decoder_of, mended, with_lengths
from onnxscope.inputs.generate import generate
from onnxscope.model.load import load
from onnxscope.operators.call import SHAPES
from tests.support.models import floats, model, session

BUILT = Path(__file__).parents[1] / "cases" / "decoder"
INT4 = BUILT / "int4.onnx"
CACHES = [f"past_key_values.{layer}.{half}" for layer in (0, 1) for half in ("key", "value")]
CONTRIB = ', "com.microsoft": 1'
both = pytest.mark.parametrize("path", [BUILT / "fp32.onnx", INT4], ids=["fp32", "int4"])


def llama(new, past, columns):
    feeds = {"input_ids": np.ones((1, new), np.int64), "attention_mask": np.ones((1, columns), np.int64)}
    return feeds | {name: floats(1, 1, past, 16) / 99 for name in CACHES}


def plain(new="s", past="p", total="t"):
    """One head of attention in plain operators, with a learned table of 8 positions."""
    return model(f"""g (int64[b,"{new}"] ids, int64[b,"{total}"] mask, int64[b,"{new}"] position_ids,
                        float[b,"{past}",1] past_key) => (float[b,?,?] y, float[b,?,1] present)
        <float[8,1] table = {{1,2,3,4,5,6,7,8}}, float[3,1] words = {{1,2,3}}, int64[1] one = {{1}}> {{
        word = Gather(words, ids) place = Gather(table, position_ids) x = Add(word, place)
        present = Concat<axis = 1>(past_key, x) keys = Transpose<perm = [0,2,1]>(present)
        scores = MatMul(x, keys) seen = Cast<to = 1>(mask) rows = Unsqueeze(seen, one)
        y = Mul(scores, rows) }}""")


def step(new, past, columns, start=None):
    return {
        "ids": np.ones((1, new), np.int64),
        "mask": np.ones((1, columns), np.int64),
        "position_ids": np.arange(new)[None] + (past if start is None else start),
        "past_key": floats(1, past, 1),
    }


def only(source, feeds, verdict="fails"):
    report = onnxscope.check(source, feeds)
    assert report.verdict == verdict
    [finding] = report.findings
    return finding


def generated(source, **dims):
    return generate(load(source, Limits()), dims, 0, Limits())


@both
def test_a_long_prompt_is_put_down_to_the_table_and_not_to_the_empty_cache(path):
    finding = only(path, llama(20, 0, 20))
    assert finding.message.endswith("needs 20 positions, and its table cos_cache has 16")
    assert finding.cause[0] == "the 20 is the width of the input attention_mask"
    assert "must not exceed 16" in finding.help
    assert "empty" not in str(finding)


@both
def test_a_short_mask(path):
    finding = only(path, llama(4, 0, 3))
    assert finding.message.startswith("the input attention_mask has 3 columns, but there are 4 new tokens")
    assert finding.help.endswith("0 + 4 = 4")
    assert finding.origin is None


@both
def test_a_stale_mask_that_runs_is_a_warning(path):
    feeds = llama(1, 5, 5)
    finding = only(path, feeds, "suspect")
    assert finding.rule == "stale-mask"
    assert "gives back 5 positions instead of 6" in finding.cause[0]
    [present] = session(path).run(["present.0.key"], feeds)
    assert (present == feeds[CACHES[0]]).all(axis=-1).tolist() == [[[True, True, True, True, False]]]


@both
def test_generated_inputs_suit_the_built_decoder(path):
    assert onnxscope.check(path).verdict == "healthy"


def test_a_mask_of_zeros():
    finding = only(INT4, llama(1, 3, 4) | {"attention_mask": np.zeros((1, 4), np.int64)})
    assert finding.message.startswith("row 0 of the input attention_mask is all zeros")


def test_an_empty_cache_with_a_guessed_head_size():
    finding = only(INT4, llama(3, 0, 3) | dict.fromkeys(CACHES, floats(1, 1, 0, 8)))
    assert finding.rule == "cache-shape"
    assert "kv_cache_dim as 16" in finding.help


def test_a_mask_that_the_model_lengthens_itself_is_not_asked_to_cover_the_cache():
    lengthening = model("""g (float[1,s,1] embeds, float[1,m] mask, float[1,p,1] past) => (float[1,t] y)
        <int64[1] two = {2}> {
        keys = Concat<axis = 1>(past, embeds) scores = Squeeze(keys, two)
        size = Shape<end = 2>(past) old = ConstantOfShape(size) whole = Concat<axis = 1>(old, mask)
        y = Add(scores, whole) }""")
    assert onnxscope.check(lengthening, [floats(1, 3, 1), floats(1, 3), floats(1, 4, 1)]).verdict == "healthy"
    assert only(lengthening, [floats(1, 3, 1), floats(1, 2), floats(1, 4, 1)]).rule != "mask-length"


@pytest.mark.parametrize("columns", [3, 8])
def test_a_buffer_with_room_to_spare_is_healthy(columns):
    feeds = llama(1, 8, columns)
    feeds["attention_mask"][:, 3:] = 0
    if columns == 3:
        for name in CACHES:
            feeds[name][:, :, 2:] = 0
    assert onnxscope.check(INT4, feeds).verdict == "healthy"


def test_a_cache_that_is_declared_to_keep_its_length_is_healthy():
    buffered = model(
        """g (float[1,s,32] x, int32[1,t] m, float[1,1,n,8] k) => (float[1,s,16] y, float[1,1,n,8] pk)
        <int32 one = {1}, int64[1] axis = {1}> {
        count = ReduceSum<keepdims = 0>(m, axis) last = Sub(count, one)
        width = Shape<start = 1>(m) total = Cast<to = 6>(width)
        y, pk, pv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
            (x, , , k, k, last, total) }""",
        domains=CONTRIB,
    )
    feeds = [floats(1, 1, 32), np.ones((1, 3), np.int32), floats(1, 1, 8, 8)]
    stale = [feeds[0], np.ones((1, 8), np.int32), feeds[2]]
    assert onnxscope.check(buffered, feeds).findings == onnxscope.check(buffered, stale).findings == []
    buffered.graph.output[1].type.tensor_type.shape.dim[2].dim_param = "t"
    assert only(buffered, stale, "suspect").rule == "stale-mask"
    assert only(buffered, feeds, "healthy").severity == "note"  # 3 of 8 places in use is like a buffer


@pytest.mark.parametrize(
    ("feeds", "verdict", "rule", "says"),
    [
        (step(1, 4, 4), "fails", "mask-length", "4 + 1 = 5"),
        (step(2, 4, 9), "fails", "mask-length", "4 + 2 = 6"),
        (step(1, 4, 1), "suspect", "stale-mask", "stretches the one column over all 5 keys"),
        (step(1, 8, 9), "fails", "position-limit", "must not exceed 8"),
        (step(1, 4, 5, start=9), "fails", "position-limit", "positions count from 4"),
        (step(1, 4, 5) | {"ids": np.array([[7]])}, "fails", "index-out-of-range", "ids"),
    ],
)
def test_a_decoder_of_plain_operators(feeds, verdict, rule, says):
    finding = only(plain(), feeds, verdict)
    assert finding.rule == rule
    assert says in str(finding)


def test_a_flattened_mask_is_no_table_to_enlarge():
    flattened = model("""g (int64[1,s] ids, int64[1,t] mask, float[1,p,4] past) => (int64[n,1] y)
        <int64 zero = {0}, int64 one = {1}> {
        s = Size(ids) shape = Shape(past) p = Gather(shape, one) n = Add(p, s) at = Range(zero, n, one)
        flat = Flatten<axis = 2>(mask) moved = Abs(at) y = Gather(flat, moved) }""")
    assert only(flattened, [[[1]], [[1]], floats(1, 4, 4)]).help.count("4 + 1 = 5") == 1


def test_heads_that_do_not_divide_the_weights():
    fused = model(
        "g (float[1,s,4] x, float[4,96] w, float[96] b) => (float[1,s,32] y) "
        "{ y = com.microsoft.Attention<num_heads = 12>(x, w, b) }",
        domains=CONTRIB,
    )
    finding = only(fused, None)
    assert finding.rule == "head-count"
    assert "32 features equally among 12 heads" in finding.message


def test_an_empty_cache_is_not_blamed_for_a_refusal_that_no_rule_knows():
    unknown = model(
        """g (float[1,2,32] x, float[1,1,p,8] k, int32[1] last, int32 total) => (float[1,2,16] y) {
        y, pk, pv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>
            (x, , , k, k, last, total) }""",
        domains=CONTRIB,
    )
    assert only(unknown, [floats(1, 2, 32), floats(1, 1, 0, 8), [1], 2]).rule == "node-fails"


def test_an_empty_operand_of_an_operator_without_a_rule_is_not_blamed(monkeypatch):
    monkeypatch.delitem(SHAPES, "Concat")
    joined = model(
        "g (float[a,b] x, float[c,d] z) => (float[e,f] y) { y = Concat<axis = 0>(x, z, w) w = Transpose(z) }"
    )
    report = onnxscope.check(joined, [floats(0, 3), floats(2, 3)])
    assert report.findings[0].rule == "node-fails"


@pytest.mark.parametrize(
    ("names", "dims", "lengths"),
    [
        (("s", "p", "t"), {}, (1, 3, 4)),
        (("s27", "s42", "s27 + s42"), {}, (1, 3, 4)),
        (("n", "past", "past + 1"), {"n": 5}, (5, 0, 5)),
        (("n", "past", "past + 1"), {"past": 6}, (1, 6, 7)),
        (("n", "past", "n"), {}, (4, 0, 4)),
        (("s", "p", "t"), {"t": 6}, (1, 5, 6)),
        (("s", "p", "t"), {"t": 6, "p": 2, "b": 2}, (4, 2, 6)),
    ],
)
def test_generated_lengths_agree_whatever_they_are_called(names, dims, lengths):
    feeds = generated(plain(*names), **dims)
    new, past, total = lengths
    assert (feeds["ids"].shape[1], feeds["past_key"].shape[1], feeds["mask"].shape[1]) == lengths
    assert feeds["position_ids"][-1].tolist() == list(range(past, total))
    assert session(plain(*names)).run(["y"], feeds)[0].shape[1:] == (new, total)


def test_the_head_size_is_found_without_annotations():
    for name in ("fp32.onnx", "int4.onnx"):
        bare = onnx.load(BUILT / name)
        del bare.graph.value_info[:]
        assert generated(bare)[CACHES[0]].shape == (1, 1, 3, 16)


def test_a_cache_of_audio_is_no_decoder():
    streaming = model("""g (float[1,t,8] audio, float[1,c,8] cache) => (float[1,n,8] y)
        { y = Concat<axis = 1>(cache, audio) }""")
    assert decoder_of(load(streaming, Limits())) is None
    assert generated(streaming)["audio"].shape == (1, 64, 8)


def test_mended_feeds_keep_the_padding_and_then_renumber():
    feeds = step(2, 3, 3, start=0) | {"mask": np.array([[0, 1, 1]])}
    first, second = mended(load(plain(), Limits()), feeds)
    assert first["mask"].tolist() == second["mask"].tolist() == [[0, 1, 1, 1, 1]]
    assert (first["position_ids"].tolist(), second["position_ids"].tolist()) == ([[0, 1]], [[2, 3]])
    assert feeds["mask"].shape == (1, 3)
    assert not list(mended(load(plain(), Limits()), step(2, 3, 5)))


def test_a_cut_prompt_or_cache_runs():
    built = load(INT4, Limits())
    assert session(INT4).run(["logits"], with_lengths(built, llama(20, 0, 20), 16))[0].shape == (1, 16, 32)
    cut = with_lengths(built, llama(1, 16, 17), past=15)
    assert session(INT4).run(["present.0.key"], cut)[0].shape == (1, 1, 16, 16)
    assert with_lengths(built, {}, 3) is None
