"""`onnxscope demo`, with a real server."""

import re
import sys
import time

from tests.support.lab import jupyterlab


def test_the_link_that_it_prints_leads_to_the_tour(tmp_path):
    launcher = (sys.executable, "-m", "onnxscope", "demo", "--folder", "my lessons")
    with jupyterlab(tmp_path, "--notebook-dir", str(tmp_path), launcher=launcher) as lab:
        for _ in range(300):
            if links := re.findall(r"(http://\S+)\?token", (tmp_path / ".jupyter/log").read_text()):
                break
            time.sleep(0.1)
    assert set(links) == {f"{lab.url}lab/tree/my%20lessons/00-tour.ipynb"}
