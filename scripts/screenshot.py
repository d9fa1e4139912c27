"""Make the README's picture in real JupyterLab. Run `python -m scripts.screenshot`."""

import tempfile
from pathlib import Path

from tests.support import lab as jupyter

TARGET = Path(__file__).parents[1] / "docs/images/debugger.png"
MOST_BYTES = 200_000
CELL = """import onnxscope

pitfall = onnxscope.pitfalls.load("empty-crop")
onnxscope.debug(pitfall.model, pitfall.inputs)"""


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyter.jupyterlab(Path(folder)) as lab,
        jupyter.browser() as browser,
    ):
        page = jupyter.new_page(browser, width=1800, scale=1)
        lab.open(page, lab.write([CELL]))
        jupyter.run_cell(page, 0)
        page.locator("[data-role~=origin]").wait_for()
        page.locator("[data-mark~=origin]").wait_for()
        picture = page.locator(".jp-Cell").screenshot()
    if len(picture) > MOST_BYTES:
        raise SystemExit(f"The picture has {len(picture):,} bytes, and may have {MOST_BYTES:,}.")
    TARGET.parent.mkdir(parents=True, exist_ok=True)
    TARGET.write_bytes(picture)
    print(f"Wrote {TARGET}, {len(picture):,} bytes.")


if __name__ == "__main__":
    main()
