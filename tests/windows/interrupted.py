"""A program that gets Ctrl-C during a long kernel, and then starts another and waits to be killed."""

import os
import threading
import time

import numpy as np
import psutil

import onnxscope
from onnxscope.runtime.process import Process
from tests.support.models import floats, model
from tests.windows.consoles import press_ctrl_c

SMALL = model("g (float[?] x) => (float[?] y) { y = Neg(x) }")
# One kernel that would take hours, in a few megabytes.
SLOW = model("g (float[1,1,?,?] x) => (float[1,1,?,?] y) { y = MaxPool<kernel_shape = [1000, 1000]>(x) }")
IMAGE = np.ones((1, 1, 2000, 2000), np.float32)

is_asked_to_run = threading.Event()
call = Process.call


def noting_runs(worker, command, *arguments):
    if command == "run":
        is_asked_to_run.set()
    return call(worker, command, *arguments)


def wait_for_the_kernel():
    is_asked_to_run.wait()
    time.sleep(1)  # so that the request has been sent, and its answer is awaited
    is_asked_to_run.clear()


def interrupt_the_kernel():
    wait_for_the_kernel()
    press_ctrl_c()


def workers():
    return set(psutil.Process().children())


def main():
    idle = onnxscope.record(SMALL, floats(999))
    bystanders = workers()
    Process.call = noting_runs
    threading.Thread(target=interrupt_the_kernel, daemon=True).start()
    trace = onnxscope.record(SLOW, IMAGE)
    print(trace.complete, trace.failures, idle["y"][0], workers() == bystanders, flush=True)

    threading.Thread(target=onnxscope.record, args=(SLOW, IMAGE), daemon=True).start()
    wait_for_the_kernel()
    print(os.getpid(), flush=True)
    time.sleep(300)


if __name__ == "__main__":
    main()
