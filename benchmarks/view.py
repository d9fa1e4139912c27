"""How fast the widget is in real JupyterLab, against Netron in the same browser.

Run `python -m benchmarks.view`. A graph counts as drawn at the first frame after its nodes are in the page.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.models import MODELS
from tests.support import lab as jupyter

# Each step is timed in the page, from the click to the end of the frame that shows the new position.
STEPS = """async count => {
    const root = document.querySelector("[data-onnxscope]"), times = [];
    for (let at = 0; at < count; at++) {
        const before = root.dataset.position, start = performance.now();
        await new Promise(resolve => {
            const watcher = new MutationObserver(() => {
                if (root.dataset.position === before) return;
                watcher.disconnect();
                requestAnimationFrame(() => setTimeout(resolve));
            });
            watcher.observe(root, { attributeFilter: ["data-position"] });
            root.querySelector("[data-command=step]").click();
        });
        times.push(performance.now() - start);
        await new Promise(resolve => setTimeout(resolve, 50));
    }
    return times;
}"""
# A move is timed from the slider's event to the end of the frame that shows the shapes for that size.
SLIDES = """async sizes => {
    const slider = document.querySelector("[data-dimension=sequence_length] [type=range]"), times = [];
    const bar = document.querySelector(".os-predicted");
    for (const size of sizes) {
        const start = performance.now();
        await new Promise(resolve => {
            const watcher = new MutationObserver(() => {
                if (!bar.querySelector("span").textContent.endsWith(`= ${size}`)) return;
                watcher.disconnect();
                requestAnimationFrame(() => setTimeout(resolve));
            });
            watcher.observe(bar, { childList: true });
            slider.value = size;
            slider.dispatchEvent(new Event("input", { bubbles: true }));
        });
        times.push(performance.now() - start);
        await new Promise(resolve => setTimeout(resolve, 50));
    }
    return times;
}"""
PAN = """async frames => {
    const stage = document.querySelector(".os-stage");
    const send = (type, y) => stage.dispatchEvent(new PointerEvent(type, { clientY: y, bubbles: true }));
    send("pointerdown", 0);
    const start = await new Promise(requestAnimationFrame);
    let now = start;
    for (let frame = 1; frame <= frames; frame++) {
        send("pointermove", -12 * frame);
        now = await new Promise(requestAnimationFrame);
    }
    send("pointerup", 0);
    return (1000 * frames) / (now - start);
}"""
PAINTED = "() => new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))"
VERDICT = "[data-verdict=healthy]"


def open_notebook(lab: Any, page: Any, name: str) -> None:
    """A fresh kernel that knows where the model is. Its cells import, debug, and move the cursor."""
    lab.end_kernels(page)
    root = str(Path(__file__).parents[1])
    setup = f"import sys; sys.path.append({root!r})\nfrom benchmarks.models import MODELS\n"
    setup += f"path, feeds = MODELS[{name!r}]()"
    debug = "import onnxscope\ndbg = onnxscope.debug(path, feeds)\ndbg"
    lab.open(page, lab.write([setup, debug, "dbg.goto(len(dbg.trace.steps) // 3);"]))
    jupyter.run_cell(page, 0)


def draw(page: Any) -> tuple[float, float]:
    """Seconds from running the cell to the graph, and to the verdict."""
    start = time.perf_counter()
    page.evaluate(
        """() => {
            const notebook = window.jupyterapp.shell.currentWidget.content;
            notebook.widgets[1].model.outputs.clear();
            notebook.activeCellIndex = 1;
            window.jupyterapp.commands.execute("notebook:run-cell");
        }"""
    )
    page.wait_for_function("document.querySelector('[data-onnxscope] [data-box]')")
    page.evaluate(PAINTED)
    drawn = time.perf_counter() - start
    page.locator(VERDICT).wait_for()
    return drawn, time.perf_counter() - start


def netron(lab: Any, page: Any, path: str) -> float:
    """Seconds from choosing the file in a Netron that is already loaded to its drawn graph."""
    viewer = page.context.new_page()
    viewer.set_default_timeout(300_000)
    viewer.goto(f"{lab.url}onnxscope/netron/index.html")
    viewer.locator("#open-file-button").wait_for()
    start = time.perf_counter()
    viewer.locator("#open-file-dialog").set_input_files(path)
    viewer.locator("body.default .graph-node").first.wait_for(state="attached")
    seconds = time.perf_counter() - start
    viewer.close()
    return seconds


def stepping(page: Any, received: list[int], view: str, count: int) -> str:
    page.get_by_role("button", name=view, exact=True).click()
    page.locator(f"[data-command={view.lower()}][aria-pressed=true]").wait_for()
    jupyter.run_cell(page, 2)
    page.locator(".os-stage").scroll_into_view_if_needed()
    page.wait_for_timeout(1000)
    times, sizes = [], []
    for _ in range(count):
        received.clear()
        times += page.evaluate(STEPS, 1)
        sizes.append(sum(received))
    p90 = statistics.quantiles(times, n=10)[-1]
    return (
        f"step to paint {statistics.median(times):.0f} ms, p90 {p90:.0f} ms; "
        f"bytes per step {statistics.median(sizes):,.0f}, most {max(sizes):,}"
    )


def sliding(page: Any, view: str, count: int) -> str:
    """Move MiniLM's length to and fro, across its limit of 512."""
    page.get_by_role("button", name=view, exact=True).click()
    page.locator(f"[data-command={view.lower()}][aria-pressed=true]").wait_for()
    page.get_by_role("tab", name="Sizes").click()
    page.locator("[data-dimension=sequence_length]").wait_for()
    page.locator(".os-stage").scroll_into_view_if_needed()
    page.wait_for_timeout(1000)
    times = page.evaluate(SLIDES, random.Random(view).sample(range(1, 700), count))
    p90 = statistics.quantiles(times, n=10)[-1]
    return f"slider to paint {statistics.median(times):.0f} ms, p90 {p90:.0f} ms, most {max(times):.0f} ms"


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    path, _ = MODELS["Piper"]()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; medians of {options.rounds}")
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyter.jupyterlab(Path(folder)) as lab,
        jupyter.browser() as browser,
    ):
        page, received = jupyter.new_page(browser), list[int]()
        page.on(
            "websocket", lambda socket: socket.on("framereceived", lambda data: received.append(len(data)))
        )
        cold, warm, theirs = [], [], []
        for _ in range(options.rounds):
            open_notebook(lab, page, "Piper")
            theirs.append(netron(lab, page, path))
            cold.append(draw(page))
            warm.append(draw(page))
        print(f"Piper in Netron: {spread(theirs)}")
        for what, runs in (("with imports", cold), ("without imports", warm)):
            drawn, judged = (list(seconds) for seconds in zip(*runs, strict=True))
            ratio = statistics.median(theirs) / statistics.median(drawn)
            print(f"Piper {what}: graph {spread(drawn)}, {ratio:.1f}x Netron; verdict {spread(judged)}")
        for name in ("Piper", "MiniLM"):
            if name != "Piper":
                open_notebook(lab, page, name)
                draw(page)
            for view in ("Modules", "All"):
                print(f"{name}, {view}: {stepping(page, received, view, options.steps)}")
            boxes = page.locator("[data-box]").count()
            print(f"{name}, panning All ({boxes:,} boxes): {page.evaluate(PAN, 180):.0f} frames a second")
        for view in ("Modules", "All"):
            print(f"MiniLM, {view}: {sliding(page, view, options.steps)}")
    print(f"load at the end {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
