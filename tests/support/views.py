"""Models for the tests of the view, and a widget that is driven without a browser."""

import html
import json
import random
import re
import threading
from xml.etree import ElementTree

import numpy as np
from onnx import TensorProto, helper

import onnxscope
from tests.support.models import floats, model

HOSTILE = '<img src=x onerror="window.hacked=1"></svg></title><script>window.hacked=1</script>\x1b[31m%{x}'


def tangle(seed, size, named=True):
    """A graph with skip connections, dead ends and shape arithmetic, whose scopes come and go at random."""
    chance = random.Random(seed)
    values, nodes, scope = ["x", "y"], [], []

    def add(op, *inputs):
        name = "/".join(["", *scope, f"{op}_{len(nodes)}"]) if named else ""
        nodes.append(helper.make_node(op, inputs, [f"v{len(nodes)}"], name))
        return nodes[-1].output[0]

    def pick():
        return chance.choice(values if chance.random() < 0.1 else values[-3:])

    while len(nodes) < size:
        if chance.random() < 0.2:
            scope = [*scope[: chance.randrange(3)], chance.choice(["attention", "mlp", "a_long_name" * 3])]
        kind = chance.random()
        if kind < 0.15:
            values.append(add("Reshape", pick(), add("Shape", pick())))
        else:
            values.append(add("Max", pick(), pick(), pick()) if kind < 0.5 else add("Relu", pick()))
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [2, 3]) for n in ("x", "y", values[-1])]
    graph = helper.make_graph(nodes, "tangle", ports[:2], ports[2:])
    made = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    return made, {"x": floats(2, 3), "y": floats(2, 3)}


def chain(length):
    body = "\n".join(f"v{at + 1} = Relu(v{at})" for at in range(length))
    return model(f"g (float[2] v0) => (float[2] v{length}) {{ {body} }}"), {"v0": floats(2)}


def loop(trips, length=1):
    """Each iteration adds a row, and passes it through `length` nodes."""
    body = "\n".join(f"v{at + 1} = Relu(v{at})" for at in range(length))
    text = f"""g (int64 n, float[1,2] x) => (float[?,2] y) {{
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?,2] rows) => (bool on, float[?,2] v{length}) {{
            on = Identity(go)
            v0 = Concat<axis=0>(rows, x)
            {body}
        }}>
    }}"""
    return model(text), {"n": np.array(trips), "x": floats(1, 2)}


def endless():
    text = """g (bool go, float[2] x) => (float[2] y) {
        y = Loop("", go, x) <body = b (int64 i, bool still, float[2] a) => (bool on, float[2] b) {
            on = Identity(still)
            step = Cast<to = 1>(i)
            b = Sub(step, a)
        }>
    }"""
    return model(text), {"go": np.array(True), "x": floats(2)}


def hostile():
    """An empty slice that fails a Reshape, with markup and escapes in every name and doc string."""
    made = model("""g (float[N] x, int64[1] start) => (float[2] y) <int64[1] end = {1}, int64[1] two = {2}> {
        r = Relu(x)
        s = Slice(r, start, end)
        y = Reshape(s, two)
    }""")
    graph = made.graph
    for port in (*graph.input, *graph.output, *graph.initializer):
        port.name += HOSTILE
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    for node in graph.node:
        node.name, node.doc_string = node.name + HOSTILE, HOSTILE
        node.input[:] = [name + HOSTILE for name in node.input]
        node.output[:] = [name + HOSTILE for name in node.output]
    trace = f'File "{HOSTILE[:10]}.py", line 3, in forward\n    {HOSTILE}'
    graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    return made, {f"x{HOSTILE}": floats(4), f"start{HOSTILE}": np.array([3])}


def wait_for_widgets():
    while busy := [t for t in threading.enumerate() if t.name in ("onnxscope-command", "onnxscope-view")]:
        busy[0].join()


class Headless:
    """A debugger whose recording has ended, and its widget. `do` sends a message as the page would."""

    def __init__(self, *arguments, **options):
        self.dbg = onnxscope.debug(*arguments, **options)
        self.report = self.dbg.report
        self.view = self.dbg.widget
        wait_for_widgets()

    def do(self, command, /, **arguments):
        """Returns the traits that changed, which is what the page is sent."""
        sent = {}

        def note(change):
            sent[change.name] = change.new

        self.view.observe(note, set(self.view.keys))
        self.view._handle_custom_msg({"do": command, **arguments}, [])
        wait_for_widgets()
        self.view.unobserve(note, set(self.view.keys))
        return sent

    def box(self, name):
        return re.search(f'data-box="([^"]+)" data-node="{re.escape(name)}"', self.view.scene["svg"])[1]

    @property
    def panel(self):
        return text_of(self.view.panel["html"])

    @property
    def figure(self):
        return json.loads(self.view.figure["json"])


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def boxes_in(page):
    """The number in each box of Values or Plot, by its axis. That of a sequence's item is -1."""
    found = re.findall(r'value="(-?\d+)" data-do="([^"]+)"', page.view.panel["html"])
    commands = [(json.loads(html.unescape(command)), int(number)) for number, command in found]
    return {command["axis"]: number for command, number in commands if command["do"] == "index"}


def watches_in(page):
    """The text of each part of each watch, without its ×."""
    chips = page.view.cursor["watches"].split('<span class="os-watch">')[1:]
    return [[html.unescape(part) for part in re.findall(">([^<]+)<", chip)][:-1] for chip in chips]


def source_rows(page):
    """Each line of the source view by its number, as (code, shape, flags)."""
    rows = ElementTree.fromstring(f"<div>{page.view.source['rows']}</div>").findall("div[@data-line]")
    return {int(row.get("data-line")): _source_row(row) for row in rows}


def _source_row(row):
    def texts(name):
        return [
            "".join(part.itertext()) for part in row.iter("span") if name in part.get("class", "").split()
        ]

    return "".join(row.find("div/code").itertext()), "".join(texts("os-result")), " ".join(texts("os-flag"))
