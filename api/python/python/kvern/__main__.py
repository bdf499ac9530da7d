"""The `kvern` command."""

import signal
import sys
from typing import NoReturn

from kvern import _native
from kvern._nvrtc import load_nvrtc


def main() -> NoReturn:
    """Run the command line."""
    # Python's handler would only take note, and wait for the command to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    load_nvrtc()
    sys.exit(_native.main(["kvern", *sys.argv[1:]], _native.__file__))


if __name__ == "__main__":
    main()
