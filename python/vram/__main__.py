"""The `vram` command of the wheel, which replaces this process with the tool."""

import os
import signal
import sys

from ._library import WHEEL_PREFIX


def main() -> None:
    """Runs the tool with this process's arguments. It does not return."""
    tool = WHEEL_PREFIX / "bin/vram"
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(tool, ["vram", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"vram: cannot run {tool}: {error.strerror}.")


if __name__ == "__main__":
    main()
