"""The parts of the hardware report, and what they share. They need only Python 3.10 and NumPy."""

from pathlib import Path

# The folder that `cargo xtask hardware-report` made.
PACK = Path(__file__).resolve().parents[1]
GIB = 1 << 30
