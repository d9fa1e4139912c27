"""Run a command, and turn whatever ends it into a message and an exit status."""

import gc
import os
import sys

import click

from onnxscope.base import system, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.start_up import INTERRUPTED
from onnxscope.cli.commands import cli
from onnxscope.cli.output import prepare_streams


def main() -> None:
    prepare_streams()
    try:
        # On Windows, click expands wildcards and variables. A program's arguments must stay its own.
        is_run = sys.argv[1:2] == ["run"]
        status = cli(prog_name="onnxscope", standalone_mode=False, windows_expand_args=not is_run)
        print(end="", flush=True)
    except OnnxscopeError as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2
    except click.ClickException as error:
        error.show()
        status = 2
    except MemoryError:
        print("error: onnxscope ran out of memory. Try smaller inputs, or a lower --memory.", file=sys.stderr)
        status = 2
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try the unwritten rest again
        status = 2
        if not system.is_closed_pipe(error):
            print(f"error: {words.plain(str(error))}", file=sys.stderr)
    gc.freeze()  # or Python would walk the whole trace once more on its way out
    sys.exit(status)
