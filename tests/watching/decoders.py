"""A decoder of two layers in ONNX text, in several forms, and a right loop for it."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

WORDS, WIDTH, PROMPT = 40, 8, 5
CACHES = ("k0", "v0", "k1", "v1")


@dataclass(frozen=True)
class Form:
    """No feed has a name that tells what it is: `a` has the tokens, `b` the mask and `c` the positions."""

    mask: bool = True
    positions: bool = True
    time_first: bool = False  # caches are [tokens, batch, width]
    cached: bool = True  # False for the first file of two
    encoder: bool = False  # each layer attends to `heard` too, whose keys the first file gives
    last_only: bool = False
    quantized: bool = False
    stacked: bool = False  # one cache of [4, batch, tokens, width]
    embedded: bool = False  # it takes embeddings, and a mask to add to the scores
    merged: bool = False  # with a flag that is False for the first call
    frozen: bool = False  # a broken export, which counts positions from 0 in each call


def _layer(form, n):
    lines = [f"q{n} = MatMul(x{n}, Q{n})"]
    for kind in "kv":
        name = f"{kind}{n}"
        lines.append(f"new_{name} = MatMul(x{n}, {kind.upper()}{n})")
        if form.time_first:
            lines.append(f"turned_{name} = Transpose<perm = [1, 0, 2]>(new_{name})")
        new = f"{'turned' if form.time_first else 'new'}_{name}"
        past = f"used_{name}" if form.merged else name
        if form.merged:
            lines.append(f"{past} = Slice({name}, zeros, kept, ones)")
        joined = f"Concat<axis = {int(not form.time_first)}>({past}, {new})"
        lines.append(f"next_{name} = {joined if form.cached else f'Identity({new})'}")
        order = "1, 0, 2" if form.time_first else "0, 1, 2"
        lines.append(f"all_{name} = Transpose<perm = [{order}]>(next_{name})")
    if n == 0:
        lines.append("""
            lengths = Shape<start = 1, end = 2>(all_k0) total = Squeeze(lengths)
            news = Shape<start = 1, end = 2>(a) fresh = Squeeze(news) past = Sub(total, fresh)
            columns = Range(zero, total, one) queries = Range(past, total, one)
            standing = Unsqueeze(queries, ones) causal = LessOrEqual(columns, standing)""")
        masked = "shown = Cast<to = 9>(b) row = Unsqueeze(shown, ones) seen = And(causal, row)"
        masked = "row = Squeeze(b, ones) seen = Greater(row, low)" if form.embedded else masked
        lines.append(masked if form.mask else "seen = Identity(causal)")
    lines.append(f"""
        s{n} = Einsum<equation = "bqd,bkd->bqk">(q{n}, all_k{n}) m{n} = Where(seen, s{n}, low)
        w{n} = Softmax(m{n}) y{n} = MatMul(w{n}, all_v{n}) r{n} = Add(x{n}, y{n})""")
    if form.encoder:
        cross = f"cross{n}" if form.cached else f"first_cross{n}"
        lines += [] if form.cached else [f"{cross} = MatMul(heard, E{n})"]
        lines.append(f"""
            cs{n} = Einsum<equation = "bqd,bkd->bqk">(q{n}, {cross}) cw{n} = Softmax(cs{n})
            cy{n} = MatMul(cw{n}, {cross}) cr{n} = Add(r{n}, cy{n})""")
    return "\n".join([*lines, f"x{n + 1} = Tanh({'cr' if form.encoder else 'r'}{n})"])


def _ports(form):
    def shape(length):
        return f"float[{length}, batch, {WIDTH}]" if form.time_first else f"float[batch, {length}, {WIDTH}]"

    inputs = ["int64[batch, new] c"] * form.positions + ["int64[batch, new] a"]
    inputs += ["int64[batch, total] b"] * form.mask + ["bool[1] flag"] * form.merged
    inputs += [f"{shape('past')} {name}" for name in CACHES] * form.cached
    outputs = [f"{shape('total')} next_{name}" for name in CACHES] + [f"float[batch, out, {WORDS}] scores"]
    crosses = [f"float[batch, frames, {WIDTH}] {'' if form.cached else 'first_'}cross{n}" for n in (0, 1)]
    if form.encoder:
        inputs += crosses if form.cached else [f"float[batch, frames, {WIDTH}] heard"]
        outputs += [] if form.cached else crosses
    return inputs, outputs


def decoder(form):
    inputs, outputs = _ports(form)
    start = "e = Gather(T, a) "
    if form.merged:  # like the keys of an encoder, which only the first call gives
        outputs.append("float[rows, 8] unused")
        start += "given = Where(flag, zeros, ones) unused = Slice(T, zeros, given) "
    if form.embedded:
        start, inputs[1:3] = "e = Identity(a) ", ["float[batch, new, 8] a", "float[batch, 1, new, total] b"]
    if form.stacked:
        inputs[-4:], outputs[:4] = ["float[4, batch, past, 8] kv"], ["float[4, batch, total, 8] next_kv"]
        for at, name in enumerate(CACHES):
            start += f"at{at} = Constant<value_int = {at}>() {name} = Gather(kv, at{at}) "
    if form.positions:
        start += "p = Gather(P, c) x0 = Add(e, p)"
    elif form.frozen:
        start += "n = Shape<start = 1, end = 2>(a) p = Slice(P, zeros, n) x0 = Add(e, p)"
    else:
        start += "x0 = Identity(e)"
    start += " kept = Where(flag, far, zeros)" * form.merged
    end = "z = Slice(x2, minus, far, ones)" if form.last_only else "z = Identity(x2)"
    if form.stacked:
        end += "".join(f" part_{name} = Unsqueeze(next_{name}, zeros)" for name in CACHES)
        end += f" next_kv = Concat<axis = 0>({', '.join(f'part_{name}' for name in CACHES)})"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        decoder ({", ".join(inputs)}) => ({", ".join(outputs)})
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] zeros = {{0}}, int64[1] ones = {{1}},
         int64[1] minus = {{-1}}, int64[1] far = {{9999}}, float low = {{-1e9}}> {{
            {start} {_layer(form, 0)} {_layer(form, 1)} {end} scores = MatMul(z, H)
        }}""")
    sizes = {"T": (WORDS, WIDTH), "P": (256, WIDTH), "H": (WIDTH, WORDS)}
    sizes |= {f"{kind}{n}": (WIDTH, WIDTH) for kind in "QKVE" for n in (0, 1)}
    rng = np.random.default_rng(1)
    for name, size in sizes.items():
        model.graph.initializer.append(numpy_helper.from_array(0.4 * rng.standard_normal(size, "f"), name))
    return _quantized(model) if form.quantized else model


def _quantized(model):
    """Each layer's input is rounded to 8 bits, on a scale that depends on all the tokens of the call."""
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if (name := node.output[0]) in ("x0", "x1", "x2"):
            node.output[0], parts = f"exact_{name}", [f"{name}_{part}" for part in "qsz"]
            nodes.append(onnx.helper.make_node("DynamicQuantizeLinear", node.output, parts))
            nodes.append(onnx.helper.make_node("DequantizeLinear", parts, [name]))
    graph = model.graph
    made = onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return onnx.helper.make_model(made, ir_version=10, opset_imports=model.opset_import)


@cache
def session(form):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(decoder(form).SerializeToString(), options)


@dataclass
class Loop:
    """`mistake(loop, feeds)` gives the feeds that are wrong, from the call `since` on."""

    form: Form = field(default_factory=Form)
    first: Form | None = None  # of another file for the first call
    batch: int = 1
    padding: int = 0  # of row 0
    mistake: object = None
    since: int = 1
    seed: int = 0

    def __post_init__(self):
        self.rng, self.axis = np.random.default_rng(self.seed), int(not self.form.time_first)
        self.text, self.mask = np.zeros((self.batch, 0), int), np.zeros((self.batch, 0), int)
        empty = [self.batch, WIDTH]
        empty.insert(self.axis, int(self.form.merged))
        self.caches = dict.fromkeys(CACHES, np.zeros(empty, "f"))
        self.lasting = {"heard": self.rng.standard_normal((self.batch, PROMPT, WIDTH), "f")}
        self.history = []

    def step(self, new=1, hidden=()):
        """`new` is the tokens or their number, and `hidden` the rows that have ended."""
        new = self.rng.integers(1, WORDS, (len(self.text), new)) if isinstance(new, int) else new
        shown, is_first = np.ones_like(new), not self.history
        shown[0, : self.padding * is_first] = shown[list(hidden)] = 0
        self.text, self.mask = np.hstack([self.text, new * shown]), np.hstack([self.mask, shown])
        positions = np.maximum(self.mask.cumsum(1) - 1, 0)[:, -new.shape[1] :]
        feeds = {"a": new * shown, "b": self.mask, "c": positions, "flag": np.array([not is_first])}
        feeds |= self.caches | self.lasting
        if self.mistake and len(self.history) >= self.since:
            feeds |= self.mistake(self, feeds)
        self.history.append(feeds)
        outputs = self.call(session((is_first and self.first) or self.form), feeds)
        self.caches, self.scores = {name: outputs[f"next_{name}"] for name in CACHES}, outputs["scores"]
        self.lasting |= {n.removeprefix("first_"): v for n, v in outputs.items() if n.startswith("first_")}
        return self

    def call(self, session, feeds):
        if self.form.stacked:
            feeds = feeds | {"kv": np.stack([feeds[name] for name in CACHES])}
        if self.form.embedded:
            new, total = feeds["a"].shape[1], feeds["b"].shape[1]
            seen = (feeds["b"][:, None, None] > 0) & np.tri(new, total, total - new, dtype=bool)
            embedded = np.sin(feeds["a"][..., None] * np.arange(1, WIDTH + 1), dtype="f")
            feeds = feeds | {"a": embedded, "b": np.where(seen, 0, -1e9).astype("f")}
        values = session.run(None, {given.name: feeds[given.name] for given in session.get_inputs()})
        outputs = dict(zip([output.name for output in session.get_outputs()], values, strict=True))
        return outputs | {
            f"next_{n}": part for n, part in zip(CACHES, outputs.get("next_kv", ()), strict=False)
        }

    def run(self, calls=5, new=1, between=None):
        self.step(PROMPT)
        for _ in range(calls - 1):
            if between:
                between(self)
            self.step(self.scores[:, -1:].argmax(-1) if new == "likeliest" else new)
        return self

    def take(self, rows):
        self.text, self.mask = self.text[rows], self.mask[rows]
        self.caches = {name: cache.take(rows, 1 - self.axis) for name, cache in self.caches.items()}
        self.lasting = {name: feed[rows] for name, feed in self.lasting.items()}

    def keep(self, tokens):
        columns = np.arange(self.text.shape[1])[tokens]
        self.text, self.mask = self.text[:, columns], self.mask[:, columns]
        self.caches = {name: cache.take(columns, self.axis) for name, cache in self.caches.items()}
