"""Makes the large models from their recipes: a GGUF header, each tensor's size, and pools of likely blocks.

They have the shapes and types of real models, so they time alike. Their text is noise.
"""

import shutil
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from hardware import GIB, PACK

LLAMA_1B, LLAMA_8B, LLAMA_8B_Q8 = "1b-Q4_K_M", "8b-Q4_K_M", "8b-Q8_0"
LARGE = (LLAMA_1B, LLAMA_8B, LLAMA_8B_Q8)
ALIGNMENT = 32
# Drawing every block would be slower than the disk, so tensors are stretches of one random run of this many.
RUN_BLOCKS = 1 << 18


class Recipe:
    def __init__(self, name: str) -> None:
        with np.load(PACK / "models" / f"{name}.npz") as arrays:
            self.header: bytes = arrays["header"].tobytes()
            self.tensors = list(zip(arrays["kinds"].tolist(), arrays["sizes"].tolist(), strict=True))
            self.pools = {kind: arrays[kind] for kind in sorted(set(arrays["kinds"].tolist()))}
            self.bytes_per_token = int(arrays["bytes_per_token"])
        pieces = [len(self.header), *(size for _, size in self.tensors)]
        self.size: int = sum(size + -size % ALIGNMENT for size in pieces)

    def write(self, path: Path, deadline: float) -> None:
        rng = np.random.default_rng(0)
        runs = {kind: rng.choice(pool, RUN_BLOCKS) for kind, pool in self.pools.items()}
        with path.open("wb") as file:
            file.write(self.header + bytes(-len(self.header) % ALIGNMENT))
            for kind, size in self.tensors:
                if time.monotonic() > deadline:
                    raise TimeoutError("writing it took too long")
                left = size // runs[kind].shape[1]
                while left:
                    stretch = runs[kind][rng.integers(RUN_BLOCKS // 2) :][:left]
                    file.write(stretch.data)
                    left -= len(stretch)
                file.write(bytes(-size % ALIGNMENT))


class Models:
    """The folder that holds them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.gguf"

    def make(self, names: Iterable[str], deadline: float) -> dict[str, str]:
        """Write those that are not there yet, all at once. Return why each that is still missing is so."""
        room, missing, writing = shutil.disk_usage(self.folder).free - GIB, {}, {}
        with ThreadPoolExecutor() as pool:
            for name in dict.fromkeys(names):
                recipe, path = Recipe(name), self.path(name)
                if path.exists() and path.stat().st_size == recipe.size:
                    continue
                if recipe.size > room:
                    missing[name] = f"the disk has no room for its {recipe.size / GIB:.1f} GiB"
                else:
                    room -= recipe.size
                    writing[name] = pool.submit(recipe.write, path, deadline)
        for name, outcome in writing.items():
            if error := outcome.exception():
                self.path(name).unlink(missing_ok=True)
                missing[name] = str(error)
        return missing
