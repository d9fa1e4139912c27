"""What differs between operating systems. `posix` and `windows` each give these names.

The worker imports this too, perhaps in another Python, so importing it needs only the standard library.
"""

import sys

from onnxscope.base.system.endings import Ending

if sys.platform == "win32":
    from onnxscope.base.system import windows as _this
else:
    from onnxscope.base.system import posix as _this

__all__ = ["Ending"]

# For the kernel, about the processes that it starts
APART = _this.APART
widen = _this.widen
interruptibly = _this.interruptibly
kill_with_children = _this.kill_with_children
ending = _this.ending

# For the worker, about itself
confine = _this.confine
is_above_cap = _this.is_above_cap
life_of = _this.life_of

# For the command line
become = _this.become
end_like = _this.end_like
stand_in_for = _this.stand_in_for
is_running = _this.is_running
is_closed_pipe = _this.is_closed_pipe

# About the machine and its files
total_memory = _this.total_memory
move = _this.move
remove = _this.remove
