"""Run a headless browser for as long as standard input stays open, and then leave nothing of it behind.

It is a process of its own, so that it also tidies up after a kernel that was killed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time

from onnxscope.base import system


def main(command: list[str]) -> int:
    profile = tempfile.mkdtemp(prefix="onnxscope-")
    try:
        return _run(command, profile)
    finally:
        for _ in range(20):  # its last processes may still write, or on Windows hold a file
            shutil.rmtree(profile, ignore_errors=True)
            if not os.path.lexists(profile):
                break
            time.sleep(0.1)


def _run(command: list[str], profile: str) -> int:
    # It puts a socket into TMPDIR, and a socket's path must be short.
    environment = os.environ | {"XDG_CONFIG_HOME": profile, "XDG_CACHE_HOME": profile, "TMPDIR": "."}
    browser = subprocess.Popen(
        [*command, f"--user-data-dir={profile}"],
        stdin=subprocess.DEVNULL,
        cwd=profile,
        env=environment,
        **system.APART,
    )

    def end_with_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        system.kill_with_children(browser)

    threading.Thread(target=end_with_input, daemon=True).start()
    return browser.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
