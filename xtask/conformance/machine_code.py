"""Reads the machine code that NVIDIA's compiler makes."""

import re
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from programs import run

CHECKSUM_BYTES = 8
BRANCH = r"BRA .*`\((\S+)\)"
# The operand registers of each batch of `wgmma` in flight, oldest first. The last batch is still open.
Batches = tuple[frozenset[int], ...]


@dataclass
class Kernel:
    name: str
    lines: list[str]

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, line)) for line in self.lines)

    def loops(self, pattern: str) -> Iterator["Kernel"]:
        """Each run from a label to a branch back to it, if it has such an instruction."""
        for end, line in enumerate(self.lines):
            branch = re.search(BRANCH, line)
            if branch and f"{branch[1]}:" in self.lines[:end]:
                loop = Kernel(self.name, self.lines[self.lines.index(f"{branch[1]}:") : end + 1])
                if loop.count(pattern):
                    yield loop

    def overwritten_operands(self) -> set[str]:
        """The lines that, on some path, write a register that a `wgmma` may still be reading."""
        found, seen = set(), set()
        waiting: list[tuple[int, Batches]] = [(0, (frozenset(),))]
        while waiting:
            at, batches = waiting.pop()
            if at == len(self.lines) or (at, batches) in seen:
                continue
            seen.add((at, batches))
            line = self.lines[at]
            if any(batch.intersection(written(line)) for batch in batches):
                found.add(line)
            if branch := re.search(BRANCH, line):
                waiting.append((self.lines.index(f"{branch[1]}:"), batches))
            if not re.search(r"\*/ +(BRA `|EXIT)", line):
                waiting.append((at + 1, in_flight_after(line, batches)))
        return found


def written(line: str) -> range:
    """The registers that an instruction sets at once."""
    found = re.search(r"\*/ +(?:@\S+ )?(?!HGMMA|WARPSYNC)(\S+) (?:P\w+, )?R(\d+)", line)
    if not found:
        return range(0)
    width = 4 if ".128" in found[1] else 2 if re.search(r"\.64|\.WIDE|^CS2R$", found[1]) else 1
    return range(int(found[2]), int(found[2]) + width)


def in_flight_after(line: str, batches: Batches) -> Batches:
    if product := re.search(r"HGMMA\S+ R\d+, R(\d+)", line):
        batches = (*batches[:-1], batches[-1].union(range(int(product[1]), int(product[1]) + 4)))
        return (*batches, frozenset()) if "gsb0" in line else batches
    wait = re.search(r"WARPGROUP\.DEPBAR\.LE gsb0, (\w+)", line)
    return batches[-1 - int(wait[1], 16) :] if wait else batches


def parsed(listing: str) -> Iterator[Kernel]:
    parts = re.split(r"(?m)^\.text\.(\w+):$", listing)
    for name, text in zip(parts[1::2], parts[2::2], strict=True):
        yield Kernel(name, [line for line in text.splitlines() if re.search(r";$|^\.L_\w+:$", line)])


def disassembled(files: list[Path]) -> Iterator[Kernel]:
    """The kernels in these files of kvern's cache."""
    tool = max(Path(sysconfig.get_path("purelib"), "nvidia").rglob("bin/nvdisasm"))
    for file in files:
        image = file.with_suffix(".cubin")
        image.write_bytes(file.read_bytes()[:-CHECKSUM_BYTES])
        yield from parsed(run(tool, "-c", image).stdout.decode())
