"""Finds the NVRTC that the extra `kvern[cuda]` installs, even in an environment that was not activated."""

import ctypes
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def load_nvrtc() -> None:
    """Load it, so that the system's loader then knows it by its name."""
    patterns = ["nvidia/*/lib/libnvrtc*.so.*", "nvidia/*/bin/**/nvrtc*.dll"]
    for library in (found for folder in sys.path for it in patterns for found in Path(folder).glob(it)):
        # If it is needed after all, the back end says what is missing.
        with suppress(OSError):
            if ".alt." not in library.name:
                ctypes.CDLL(str(library))
