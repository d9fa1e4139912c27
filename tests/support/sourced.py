"""Models whose nodes note their lines of source code, as each of PyTorch's exporters writes them."""

import random

from tests.support.models import floats, model

CODE = '''\
class Block:
    def forward(self, x):
        """Twice as long."""
        y = self.act(x)
        return torch.cat([y, y])


class Net:
    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        for _ in range(2):
            x = x[1:]
            x = x.relu()  # <b>
        return self.head(x)
'''
GRAPH = """g (float[n] x) => (float[?] y) <int64[1] one = {1}, int64[1] far = {99}> {
    a0 = Tanh(x)
    b0 = Concat<axis=0>(a0, a0)
    a1 = Tanh(b0)
    b1 = Concat<axis=0>(a1, a1)
    c0 = Slice(b1, one, far)
    d0 = Relu(c0)
    c1 = Slice(d0, one, far)
    d1 = Relu(c1)
    y = Neg(d1)
}"""
# For each node, its modules and its lines.
PLACES = [
    *[(["blocks.0", "act"], [11, 4]), (["blocks.0"], [11, 5])],
    *[(["blocks.1", "act"], [11, 4]), (["blocks.1"], [11, 5])],
    *[([], [13]), ([], [14])] * 2,
    (["head"], [15]),
]
_TORCH = "/lib/torch/nn/modules/"


def note_as_dynamo(node, file, lines, modules=(), code=CODE):
    frames = [f'File "{file}", line {n}, in forward\n    {code.splitlines()[n - 1].strip()}' for n in lines]
    frames += [f'File "{_TORCH}layer.py", line 9, in forward\n    pass'] * (len(modules) + 1 - len(lines))
    scopes = ["", *(".".join(modules[: at + 1]) for at in range(len(modules))), "op"]
    node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value="\n  ".join(frames))
    node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))


def note_as_tracing(node, file, lines, modules):
    calls = [f"{file}({n}): forward" for n in lines]
    calls += [f"{_TORCH}layer.py(9): forward"] * (len(modules) + 1 - len(lines))
    frames = ["export.py(3): <module>", "/lib/torch/jit/_trace.py(140): forward"]
    frames += [frame for call in calls for frame in (f"{_TORCH}module.py(1): _slow_forward", call)]
    node.name = "/".join(["", *modules, node.output[0]])
    node.doc_string = "\n".join(reversed(frames))


def net(note, file="/home/somebody/net.py", length=3):
    made = model(GRAPH)
    for node, (modules, lines) in zip(made.graph.node, PLACES, strict=True):
        note(node, file, lines, modules)
    return made, {"x": floats(length)}


def with_lines(made, seed):
    """Give many nodes a line of their own, at any depth. A line's text is `line_` and its node's name."""
    chance, code = random.Random(seed), []

    def visit(nodes):
        for node in nodes:
            for attribute in node.attribute:
                visit(attribute.g.node)
            if chance.random() < 0.4:
                code.append(f"line_{node.name}")
                note_as_dynamo(node, "net.py", [len(code)], code="\n".join(code))

    for graph in (made.graph, *made.functions):
        visit(graph.node)
    return made
