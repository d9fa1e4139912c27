"""A program does under `onnxscope run` what it does alone, and nothing is left behind.

Each step waits for the one before it, so no result depends on how busy the machine is.
"""

import os
import random
import subprocess
import sys
import textwrap

import onnx
import psutil
import pytest

from tests.watching.programs import SCALE

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no signals, and cannot fork")

START = """
import atexit, concurrent.futures, multiprocessing, os, signal, subprocess, sys, threading

def view():
    main = vars(sys.modules["__main__"])
    names = sorted(name for name in main if name.startswith("__"))
    return sys.flags, sys.argv, sys.path, sorted(os.environ.items()), names, "sitecustomize" in sys.modules

def call(size=2):
    import numpy as np, onnxruntime
    session = onnxruntime.InferenceSession(open("scale.onnx", "rb").read())
    return session.run(None, {"x": np.ones(size, "f")})[0].tolist()

def ask(what, number):
    print("send", what, int(number), flush=True)

def counted(what, number):
    # The last signal has the highest number, so any copy of the first is handed over before it.
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    before = {n: signal.signal(n, lambda *_: None) for n in (number, signal.SIGWINCH)}
    ask(what, number)
    got = os.read(reading, 1)
    ask("process", signal.SIGWINCH)
    while got[-1] != signal.SIGWINCH:
        got += os.read(reading, 1)
    print(list(got))
    signal.set_wakeup_fd(-1)
    for n, handler in before.items():
        signal.signal(n, handler)

def in_pool(method, work):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        print(pool.submit(work).result())

def forked():
    sys.stdout.flush()
    if not (child := os.fork()):
        print(view(), flush=True)
        os._exit(3)
    print(os.waitpid(child, 0)[1])

def in_thread():
    thread = threading.Thread(target=lambda: print(call()))
    thread.start()
    thread.join()

def until(what, number):
    sys.stdout.flush()
    os.write(1, f"send {what} {int(number)}\\n".encode())
    sys.stdin.read()

SHOW = [sys.executable, "-c", "import os, sys; print(sys.flags, sys.path, sorted(os.environ.items()))"]
if __name__ == "__main__":
    signal.signal(signal.SIGINT, lambda *_: sys.exit(9))
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    print(view(), input())
"""
TARGETS = ("process", "group")
STEPS = [
    *(
        f"counted({target!r}, signal.SIG{name})"
        for target in TARGETS
        for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "ALRM")
    ),
    *(f"in_pool({method!r}, view)" for method in ("fork", "spawn", "forkserver")),
    "forked()",
    "in_thread()",
    "print(call(3))",
    "print(subprocess.check_output(SHOW))",
    "print(subprocess.check_output(SHOW, env={'PYTHONPATH': ''}, close_fds=False))",
    "print(subprocess.check_output([sys.executable, '-E', *SHOW[1:]]))",
    "print(subprocess.check_output(['env']))",
    "import shlex; sys.stdout.flush(); os.system(shlex.join(SHOW))",
    "atexit.register(print, 'at exit')",
    "print(signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.getsignal(signal.SIGCHLD))",
]
ENDS = [
    "sys.exit('with a text')",
    "raise KeyError('uncaught')",
    "os.execv('/no/such/file', ['x'])",
    "sys.stdout.flush(); os._exit(5)",
    "sys.stdout.flush(); os.execv(SHOW[0], SHOW)",
    "sys.stdout.flush(); os.kill(os.getpid(), signal.SIGTERM)",
    "until('process', signal.SIGHUP)",
    "until('group', signal.SIGINT)",
    "until('process', signal.SIGKILL)",
    "until('group', signal.SIGKILL)",
]


def played(folder, *command):
    """Run a program in a session of its own, and send it the signals that it asks for."""
    environment = os.environ | {"TMPDIR": str(folder / "temporary")}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    line = [sys.executable, *command, "an argument"]
    with subprocess.Popen(
        line, cwd=folder, env=environment, text=True, start_new_session=True, **pipes
    ) as run:
        print("typed", file=run.stdin, flush=True)
        lines, family = [], set()
        for line in run.stdout:
            lines.append(line)
            if line.startswith("send"):
                family.update(psutil.Process(run.pid).children())
                _, target, number = line.split()
                (os.killpg if target == "group" else os.kill)(run.pid, int(number))
        errors, status = run.stderr.read(), run.wait()
    while any(map(is_alive, family)):
        psutil.wait_procs(family, timeout=0.05)
    return lines, errors.partition("onnxscope: ")[0], status


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("seed", range(len(ENDS)))
def test_a_program_ends_as_it_does_alone(tmp_path, seed):
    shuffled = random.Random(0).sample(STEPS, len(STEPS))  # each step is in some program
    chance = random.Random(seed)
    steps = [*shuffled[seed :: len(ENDS)], chance.choice(STEPS[:12])]
    if "SIGKILL" in ENDS[seed]:  # a killed program leaves multiprocessing's own files
        steps = ["call()", *(step for step in steps if "pool" not in step)]
    chance.shuffle(steps)
    (tmp_path / "app.py").write_text(START + textwrap.indent("\n".join([*steps, ENDS[seed]]), "    "))
    onnx.save(SCALE, tmp_path / "scale.onnx")
    (temporary := tmp_path / "temporary").mkdir()
    program = chance.choice([["app.py"], ["-m", "app"]])
    alone = played(tmp_path, *program)
    left = len(list(temporary.iterdir()))
    assert "typed" in alone[0][0] and len(alone[0]) > 2
    assert played(tmp_path, "-m", "onnxscope", "run", *program) == alone
    assert len(list(temporary.iterdir())) == 2 * left and not list(temporary.glob("onnxscope*"))


def test_the_users_sitecustomize_and_pythons_options_still_apply(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("OWN = 7")
    (tmp_path / "app.py").write_text("import sys; print(sys.modules['sitecustomize'].OWN, __debug__)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    assert played(tmp_path, "-O", "-m", "onnxscope", "run", "app.py") == (["7 False\n"], "", 0)
