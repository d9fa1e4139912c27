"""Run the course's browser cases on WebGPU, and save the results for those who have no browser package.

    python scripts/record_browser.py FOLDER

The folder holds each release of onnxruntime-web as VERSION/package, like that of ONNXSCOPE_WEB.
"""

import argparse
import json
from pathlib import Path

import onnxscope
from onnxscope.pitfalls.browser import MODELS, RECORDING, browser_case

BUNDLE = "ort.all.min.js"
RELEASES = {"same-padding": ["1.23.2", "1.31.1"], "explicit-padding": ["1.23.2"]}


def result(name: str, bundle: Path) -> str:
    case = browser_case(name)
    return str(onnxscope.compare(case.model, inputs=case.inputs, runtime="webgpu", web=bundle))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    recording = {}
    for name, releases in RELEASES.items():
        results = {each: result(name, folder / each / "package" / "dist" / BUNDLE) for each in releases}
        recording[name] = {"model": MODELS[name], "results": results}
        print(*results.values(), sep="\n")
    RECORDING.write_text(json.dumps(recording, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
