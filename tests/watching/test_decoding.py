"""A mistake in a decoding loop is named with its call and its feed, and a sound loop is healthy."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import onnxscope
from onnxscope.render import call_listing, call_table
from onnxscope.trials.runner import Runner
from tests.watching.decoders import CACHES, PROMPT, WORDS, Form, Loop

FORMS = {
    "plain": {},
    "time-first": {"form": Form(time_first=True)},
    "two-files": {"first": Form(cached=False)},
    "merged": {"form": Form(merged=True)},
    "encoder": {"form": Form(encoder=True), "first": Form(encoder=True, cached=False)},
    "stacked": {"form": Form(stacked=True)},
    "embedded": {"form": Form(embedded=True)},
    "last-only": {"form": Form(last_only=True)},
    "quantized": {"form": Form(quantized=True)},
}
BARE = Form(mask=False, positions=False)


def loops_of(program, **options):
    """The check of the loops alone, which steps through no call."""
    with onnxscope.watch(**options) as calls:
        program()
    return calls._loops.check()


def named(checked):
    return checked.departure and (checked.departure.turn.index, checked.departure.found.inputs)


def stay_zero(loop, feeds):
    return {"c": feeds["c"] * 0}


def by_column(loop, feeds):
    return {"c": np.broadcast_to(np.arange(feeds["b"].shape[1]), feeds["b"].shape)[:, -feeds["a"].shape[1] :]}


def swapped(loop, feeds):
    return {name: feeds[CACHES[at ^ 1]] for at, name in enumerate(CACHES)}


def stale(loop, feeds):
    return {name: [*loop.history, feeds][1][name] for name in (*CACHES, "b")}


def whole_text_again(loop, feeds):
    length = loop.text.shape[1]
    mask = np.ones((loop.batch, feeds["k0"].shape[loop.axis] + length), int)
    return {"a": loop.text, "b": mask, "c": np.tile(np.arange(length), (loop.batch, 1))}


def emptied(loop, feeds):
    return {name: feeds[name].take([], loop.axis) for name in CACHES} | {"b": feeds["b"][:, -1:]}


# Each mistake, and the feeds at fault.
MISTAKES = {
    "stay-zero": (stay_zero, ("c",)),
    "off-by-one": (lambda loop, f: {"c": f["c"] + 1}, ("c",)),
    "mask-hides-new": (lambda loop, f: {"b": f["b"] * (np.arange(f["b"].shape[1]) < PROMPT + 1)}, ("b",)),
    "mask-hides-prompt": (lambda loop, f: {"b": f["b"] * (np.arange(f["b"].shape[1]) > 3)}, ("b",)),
    "swapped": (swapped, CACHES),
    "layers-swapped": (lambda loop, f: {"v0": f["v1"], "v1": f["v0"]}, ("v0", "v1")),
    "one-is-zero": (lambda loop, f: {"v1": f["v1"] * 0}, ("v1",)),
    "keys-backwards": (lambda loop, f: {"k0": np.flip(f["k0"], loop.axis).copy()}, ("k0",)),
    "stale": (stale, (*CACHES, "b")),
    "emptied": (emptied, CACHES),
    "text-again": (whole_text_again, ("a", "c", "b")),
    "two-at-once": (lambda loop, f: stay_zero(loop, f) | {"k0": -f["k0"]}, ("k0", "c")),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_first_call(mistake):
    change, feeds = MISTAKES[mistake]
    assert named(loops_of(Loop(mistake=change, since=2).run)) == (2, feeds)


@pytest.mark.parametrize("form", list(FORMS)[1:])
@pytest.mark.parametrize("mistake", ["off-by-one", "swapped", "stale"])
def test_mistakes_are_named_in_other_forms_of_decoder(form, mistake):
    change, feeds = MISTAKES[mistake]
    if form == "stacked" and "k0" in feeds:
        feeds = ("kv", *feeds[len(CACHES) :])
    since = 2 if mistake == "stale" else 1
    assert named(loops_of(Loop(**FORMS[form], batch=2, mistake=change, since=since).run)) == (since, feeds)


def sound_loops(**form):
    """In one block, so that each is also a new prompt for the one before."""
    Loop(**form).run()
    Loop(**form).run()
    Loop(**form, batch=3, padding=2, seed=1).run(new=3)
    Loop(**form, batch=3, padding=2, seed=2).run(between=lambda loop: loop.take(loop.rng.integers(3, size=3)))
    Loop(**form, seed=3).run(between=lambda loop: loop.take([0, -1]))
    Loop(**form, seed=4).run(new=4, between=lambda loop: loop.keep(slice(-2)))
    Loop(**form, batch=2, seed=5).run(3).step(hidden=[0]).step(hidden=[0, 1])
    leaving = Loop(**form, batch=3, padding=1, seed=6).run(3)
    leaving.take([0, 2])
    leaving.step().step()


@pytest.mark.parametrize("form", FORMS)
def test_padding_beams_chunks_roll_backs_and_rows_that_end_are_sound(form):
    checked = loops_of(lambda: sound_loops(**FORMS[form]))
    assert (checked.departure, checked.unchecked) == (None, {})
    assert len(checked.agreeing + checked.rightly_fed) == 8 * 4
    assert bool(checked.agreeing) == (form != "quantized")


def test_two_texts_may_take_turns_and_a_cache_may_be_stored_in_float16():
    def program():
        one, other = Loop(batch=2).step(PROMPT), Loop(batch=2, seed=1).step(PROMPT)
        for loop in (one, other) * 3:
            loop.take([1, 0])
            loop.caches = {name: cache.astype("f2").astype("f") for name, cache in loop.caches.items()}
            loop.step()

    checked = loops_of(program)
    assert (checked.departure, checked.unchecked, len(checked.agreeing)) == (None, {}, 6)


def test_drafts_may_be_taken_back_by_the_mask():
    def hide(loop):
        loop.mask = loop.mask.copy()
        loop.mask[0, -2:] = len(loop.history) == 1

    assert loops_of(lambda: Loop(batch=2).run(new=3, between=hide)).departure is None


@pytest.mark.parametrize("since", [0, 1])
def test_positions_that_count_the_padding_are_named(since):
    assert named(loops_of(Loop(batch=2, padding=2, mistake=by_column, since=since).run)) == (since, ("c",))


def test_a_mask_that_forgets_the_padding_is_named():
    loop = Loop(batch=2, padding=2, mistake=lambda loop, f: {"b": np.ones_like(f["b"])})
    found = loops_of(loop.run).departure.found
    assert found.seen == ("b shows tokens 0 and 1, the padding, of row 0",)


def test_a_cache_that_is_reordered_without_its_mask_is_named():
    loop = Loop(batch=2, padding=2, mistake=lambda loop, f: {n: f[n][::-1].copy() for n in CACHES})
    assert named(loops_of(loop.run)) == (1, (*CACHES, "b"))


@pytest.mark.parametrize("since", [1, 3])
def test_the_caches_of_an_encoder_are_named(since):
    loop = Loop(**FORMS["encoder"], since=since)
    loop.mistake = lambda loop, f: {"cross0": f["cross1"], "cross1": f["cross0"]}
    assert named(loops_of(loop.run)) == (since, ("cross0", "cross1"))


def test_without_mask_and_positions_the_likeliest_tokens_show_a_stale_cache():
    assert named(loops_of(Loop(BARE, mistake=swapped).run)) == (1, CACHES)
    assert named(loops_of(lambda: Loop(BARE, mistake=stale, seed=3).run(6, "likeliest"))) == (2, CACHES)
    alternatives = loops_of(Loop(BARE, mistake=stale).run)
    assert alternatives.departure is None
    assert "fed the cache of call 0" in alternatives.remarks[-1]
    assert sum("fed the cache" in remark for remark in alternatives.remarks) == 1


@pytest.mark.parametrize(
    ("mistake", "feeds"),
    [
        (lambda f: {}, None),
        (lambda f: {"keys": f["values"], "values": f["keys"]}, ("keys", "values")),
        (lambda f: {"last": f["last"] - 2}, ("last",)),
    ],
)
def test_a_fused_attention_that_counts_its_tokens(mistake, feeds):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
        fused (float[b, n, 32] q, float[b, n, 16] k, float[b, 1, p, d] keys, float[b, 1, p, d] values,
               int32[b] last, int32 total)
            => (float[b, 1, t, d] v2, float[b, n, 32] y, float[b, 1, t, d] k2) {
            v = Sin(k)
            y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
                q, k, v, keys, values, last, total)
        }""")
    session, rng = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(0)

    def program():
        keys = values = np.zeros((1, 1, 0, 16), "f")
        for call, (new, total) in enumerate([(4, 4), (1, 5), (1, 6), (1, 7)]):
            fed = {"q": rng.standard_normal((1, new, 32), "f"), "k": rng.standard_normal((1, new, 16), "f")}
            fed |= {
                "keys": keys,
                "values": values,
                "last": np.int32([total - 1]),
                "total": np.array(total, "i"),
            }
            values, _, keys = session.run(None, fed | (mistake(fed) if call > 1 else {}))

    checked = loops_of(program)
    assert (named(checked), checked.agreeing[:1]) == (feeds and (2, feeds), [1])


def test_if_half_of_the_caches_are_reordered_both_halves_are_named():
    loop = Loop(batch=2, mistake=lambda loop, f: {name: f[name][::-1].copy() for name in ("k0", "k1")})
    assert named(loops_of(loop.run)) == (1, ("k0", "k1", "v0", "v1"))


def test_the_empty_outputs_of_a_sound_merged_decoder_are_no_trouble():
    with onnxscope.watch() as calls:
        Loop(Form(merged=True)).run()
    assert calls[1].outputs[-1].shape == (0, 8)
    assert (calls.first_bad, calls.check().verdict) == (None, "healthy")
    assert repr(calls).startswith("5 calls, and none failed or gave NaN.")


def test_a_cache_of_fixed_size_is_not_checked():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        ring (int64[1, 1] ids, float[1, 1, 3] state) => (float[1, 1] y, float[1, 1, 3] next) {
            y = Cast<to = 1>(ids)
            next = Add(state, y)
        }""")
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def program():
        state = np.float32([[[1, 2, 3]]])
        for token in range(3):
            state = session.run(None, {"ids": np.array([[token]]), "state": state})[1]

    (remark,) = loops_of(program).remarks
    assert remark.startswith("not checked: a state of fixed size")


@pytest.mark.parametrize("seed", range(len(FORMS)))
def test_any_mix_of_sound_moves_is_healthy_until_a_mistake_follows(seed):
    rng, form = np.random.default_rng(seed), list(FORMS.values())[seed]
    length = int(rng.integers(8, 14))

    def program():
        loop = Loop(**form, batch=2, padding=int(rng.integers(3)), seed=seed).step(int(rng.integers(4, 7)))
        for _ in range(length):
            if rng.random() < 0.4:
                loop.take(rng.integers(len(loop.text), size=rng.integers(1, 4)))
            if rng.random() < 0.3 and loop.text.shape[1] > 7:
                loop.keep(slice(-int(rng.integers(1, 4))))
            loop.step(int(rng.integers(1, 4)))
        loop.mistake = stay_zero
        loop.step()

    checked = loops_of(program)
    assert (named(checked), checked.unchecked) == ((length + 1, ("c",)), {})


def test_a_new_prompt_may_get_the_old_cache_as_a_stand_in():
    def program():
        old, new = Loop(Form(merged=True)).run(), Loop(Form(merged=True), seed=1)
        new.caches = old.caches
        new.run()

    checked = loops_of(program)
    assert (checked.departure, checked.unchecked, len(checked.agreeing)) == (None, {}, 8)


def test_a_flag_that_stays_false_is_named():
    loop = Loop(replace(BARE, merged=True), mistake=lambda loop, f: {"flag": np.array([False])})
    assert named(loops_of(loop.run)) == (1, ("flag",))


def test_a_file_that_departs_on_the_right_feeds_gets_no_feed_named():
    assert named(loops_of(Loop(replace(BARE, frozen=True)).run)) == (1, ())


def test_a_trimmed_cache_is_said_to_be_so_and_nothing_is_blamed():
    def window(loop, feeds):
        return {name: feeds[name][:, -6:] for name in CACHES} | {"b": feeds["b"][:, -7:]}

    with onnxscope.watch() as calls:
        Loop(mistake=window).run(7)
    report = calls.check()
    assert (report.verdict, report.findings) == ("healthy", [])
    assert report.remarks[0].startswith("2 calls with a cache give")
    assert report.remarks[1].startswith("not checked: 4 calls from call 3 on, since the cache was trimmed")
    assert json.loads(json.dumps(report.to_dict()))["verdict"] == "healthy"


def test_a_loop_that_began_before_the_block_is_not_checked():
    loop = Loop(mistake=stay_zero).run(2)
    checked = loops_of(lambda: loop.step().step())
    assert (checked.departure, list(checked.unchecked)) == (None, [0, 1])


@pytest.mark.parametrize("form", ["plain", "last-only", "quantized"])
@pytest.mark.parametrize("mistake", ["off-by-one", "swapped"])
def test_a_late_mistake_takes_few_runs_also_when_its_feeds_are_dropped(form, mistake, monkeypatch):
    change, feeds = MISTAKES[mistake]
    runs, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *args: runs.append(1) or run(*args))
    loop = Loop(**FORMS[form], mistake=change, since=90)
    checked = loops_of(lambda: loop.run(120), most=5)
    assert named(checked) == (90, feeds)
    assert len(runs) < 20
    assert all(
        np.allclose(feed, loop.history[90][n], atol=0.05) for n, feed in checked.departure.feeds.items()
    )


def test_too_little_memory_is_said():
    checked = loops_of(Loop(mistake=stay_zero).run, memory=1000)
    assert checked.departure is None
    assert checked.remarks == ["not checked: 4 calls with a cache, for which memory= had no room"]


def test_bound_calls_are_checked_too():
    class Bound(Loop):
        def call(self, session, feeds):
            binding, names = session.io_binding(), [output.name for output in session.get_outputs()]
            for given in session.get_inputs():
                value = onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(feeds[given.name]))
                binding.bind_ortvalue_input(given.name, value)
            for name in names:
                binding.bind_output(name)
            session.run_with_iobinding(binding)
            return dict(zip(names, binding.copy_outputs_to_cpu(), strict=True))

    assert named(loops_of(Bound(mistake=swapped, since=3).run)) == (3, CACHES)


def test_the_report_and_the_debugger_hold_the_logits_of_the_whole_call():
    with onnxscope.watch() as calls:
        loop = Loop(mistake=stay_zero, since=2).run(3)
    report = calls.check()
    (finding,) = report.findings
    assert (report.verdict, finding.kind, finding.inputs) == ("suspect", "wrong-numbers", ("c",))
    assert finding.cause[:2] == (
        "c is [0], and the text so far needs [6]",
        "with the right c, the two agree (tried)",
    )
    assert calls.first_bad.index == 2
    assert "The first bad one is call 2" in repr(calls)
    with calls.first_bad.debug() as debugger:
        assert debugger.report.findings[0].cause == finding.cause
        whole = Loop().step(loop.text).scores[:, -1:]
        np.testing.assert_allclose(debugger.report.evidence.agreement.expected["scores"], whole, atol=1e-6)


def test_an_error_hides_neither_an_earlier_nan_nor_a_departure():
    with onnxscope.watch() as calls, contextlib.suppress(Exception):
        Loop(mistake=stay_zero).run(2)
        loop = Loop(mistake=lambda loop, f: {"v1": f["v1"] * np.nan}, seed=1).run(2)
        loop.step(np.array([[WORDS]]))
    report = calls.check(tries=False)
    assert (report.verdict, report.headline) == (
        "fails",
        "5 calls, with a fault in call 1, call 3 and call 4",
    )
    banner = call_table.banner(call_listing.listing_of(calls._log))
    assert "The first is call 4" in banner
    assert "Before that, call 1 was bad" in banner
    assert "Call 3 is bad too: NaN in" in banner
    assert all(f"Debug call {index}" in banner for index in (1, 3, 4))


def test_a_block_without_a_loop_or_a_call_has_a_report():
    with onnxscope.watch() as calls:
        assert str(calls.check()) == "healthy: no call was made"
        Loop().step(PROMPT)
    assert str(calls.check()) == "healthy: 1 call, and no check found a fault"


def test_run_names_the_call_and_the_feed_and_saves_it(tmp_path):
    (tmp_path / "app.py").write_text(
        "from tests.watching.decoders import *\n"
        "Loop(first=Form(cached=False), mistake=lambda loop, f: {'k1': f['v1']}, since=3).run()"
    )
    done = subprocess.run(
        [sys.executable, "-m", "onnxscope", "run", "-o", "bug", "app.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr.startswith("onnxscope: call 3, of a model from bytes (2), ran, but its logits")
    assert "k1 is the output next_v1 of call 2, in place of next_k1" in done.stderr
    saved = np.load(tmp_path / "bug" / "inputs.npz")
    np.testing.assert_array_equal(saved["k1"], saved["v1"])
