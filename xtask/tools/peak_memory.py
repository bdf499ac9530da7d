#!/usr/bin/env python3
"""Run a command with its output discarded, and print its peak resident memory in bytes. For Linux.

A process starts with the peak of the one that made it, so a large program measures through this small one.

    peak_memory.py kvern run model.gguf -p Hello -n 8
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
