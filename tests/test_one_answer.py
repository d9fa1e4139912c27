"""`check`, `sizes`, `sweep` and `fix` never contradict each other on the same model and inputs."""

import os

import numpy as np
import pytest

import onnxscope
from tests.support.frozen_graphs import random_case
from tests.support.models import session
from tests.support.random_graphs import random_graph

SEEDS = int(os.environ.get("ONE_ANSWER", 16))


def plain_run_finishes(model, feeds):
    try:
        session(model).run(None, feeds)
    except Exception:
        return False
    return True


def a_frozen_export(seed):
    dynamic, export, given, _ = random_case(seed)
    expected = session(dynamic).run(None, {"x0": given}) if seed % 2 else None
    return export, {"x0": given}, expected


def a_graph_at_another_size(seed):
    graph, feeds = random_graph(seed, nodes=6)
    random, shape = np.random.default_rng(seed), list(feeds["x"].shape)
    shape[seed % len(shape)] = int(random.integers(1, 12))
    return graph, {"x": random.normal(size=shape).astype(np.float32)}, None


@pytest.mark.parametrize("seed", [*range(SEEDS), 23])  # whose export mixes up its batch
@pytest.mark.parametrize("case", [a_frozen_export, a_graph_at_another_size])
def test_the_four_calls_give_one_answer(case, seed, tmp_path):
    model, feeds, expected = case(seed)
    runs, report = plain_run_finishes(model, feeds), onnxscope.check(model, feeds)
    assert (report.verdict != "fails") == runs
    faults = [finding for finding in report.findings if finding.severity != "note"]

    sizes = onnxscope.sizes(model, feeds)
    assert sizes.accepts({name: feed.shape for name, feed in feeds.items()}) in (runs, None)
    if report.working_inputs:
        assert sizes.accepts({name: feed.shape for name, feed in report.working_inputs.items()}) is not False

    (swept,) = onnxscope.sweep(model, [feeds]).runs
    assert (swept.verdict, swept.rule) == (report.verdict, faults[0].rule if faults else None)

    result = onnxscope.fix(model, feeds, expected)
    offer = faults[0].fix if faults else None
    if not result.trials:
        assert result.verdict == report.verdict
    if offer and offer.is_trusted and offer.edits and not expected:
        assert result.repaired
    if result.repaired:
        saved = result.save(tmp_path / "fixed.onnx", unverified=True)
        after = onnxscope.check(saved, feeds, reference=expected)
        assert after.verdict == result.verdict
        accepted = onnxscope.sizes(saved, feeds).accepts({name: feed.shape for name, feed in feeds.items()})
        assert accepted in (after.verdict != "fails", None)
