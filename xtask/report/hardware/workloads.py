"""The tests that the speed table and the sweep time."""

from dataclasses import dataclass, replace

from hardware.commands import Argument

# The f16 keys and values of a token in the 8B model, which has the largest.
CACHE_BYTES_PER_TOKEN = 128 << 10


@dataclass(frozen=True)
class Workload:
    prompt: int = 0
    generate: int = 0
    depth: int = 0
    sequences: int = 1

    def __str__(self) -> str:
        name = f"pp{self.prompt}" if self.prompt else f"tg{self.generate}"
        depth = f" @ d{self.depth}" if self.depth else ""
        return name + depth + (f", {self.sequences} sequences" if self.sequences > 1 else "")

    def flags(self) -> list[Argument]:
        return ["-p", self.prompt, "-n", self.generate, "-d", self.depth, "--n-parallel", self.sequences]

    def cache_bytes(self) -> int:
        return (self.prompt + self.generate + self.depth) * self.sequences * CACHE_BYTES_PER_TOKEN

    def shortened(self, steps: int) -> "Workload":
        return replace(self, generate=min(self.generate, steps))

    def tiny(self) -> "Workload":
        return Workload(
            min(self.prompt, 16), min(self.generate, 2), min(self.depth, 32), min(self.sequences, 4)
        )


DECODE = Workload(generate=128)
DEEP = Workload(generate=128, depth=8192)
BATCH = Workload(generate=128, sequences=32)
PREFILL = Workload(prompt=512)
