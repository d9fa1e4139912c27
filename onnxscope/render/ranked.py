"""A quantized model's worst layers, as a list and on the float model's graph."""

from onnxscope.comparing.comparison import Comparison
from onnxscope.render.markup import Markup, tag
from onnxscope.render.picture import Picture
from onnxscope.render.static_pages import graph_image


def ranked_output(comparison: Comparison) -> Markup | None:
    """HTML that an untrusted notebook shows too. None if no layer was ranked."""
    ranking = comparison.ranking
    if ranking is None or not comparison.differences or not ranking.worst(1):
        return None
    picture = Picture(ranking.exact)
    picture.position = len(ranking.exact.steps)
    picture.refresh()
    picture.marks.ranks = {entry.step.spec: at for at, entry in enumerate(comparison.worst(), 1)}
    picture.folds.want(picture.marks.ranks)
    head, *lines = comparison.lines()
    text = tag(
        "div",
        tag("div", tag("b", head)),
        [tag("div", line) for line in lines],
        style="border-left: 4px solid #b35900; padding: 4px 12px; margin-bottom: 8px",
    )
    return tag("div", text, graph_image(picture, f"The worst layers of {ranking.exact.model.name}"))
