"""PyTorch's side of `cargo xtask compare-torch`: what the examples product_rate and fashion_mnist do.

Usage: torch_bench.py product_rate THREADS SIZE...
       torch_bench.py fashion_mnist DATA_FOLDER OUTPUT THREADS
"""

import gzip
import sys
import time
from pathlib import Path

import torch

BATCH, EPOCHS, FIRST_RATE = 128, 5, 0.003


def product_rate(threads: str, *sizes: str) -> None:
    torch.set_num_threads(int(threads))
    for size in map(int, sizes):
        a, b, product = (torch.rand(size, size) * 2 - 1 for _ in range(3))
        torch.mm(a, b, out=product)
        started, runs = time.perf_counter(), 0
        while time.perf_counter() - started < 1:
            torch.mm(a, b, out=product)
            runs += 1
        rate = 2 * size**3 * runs / (time.perf_counter() - started)
        print(f"product of {size}, GFLOP a second: {rate / 1e9:.1f}")


def read(folder: str, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = (
        torch.frombuffer(
            bytearray(gzip.decompress(Path(folder, name).read_bytes()))[header:], dtype=torch.uint8
        )
        for name, header in [(f"{part}-images-idx3-ubyte.gz", 16), (f"{part}-labels-idx1-ubyte.gz", 8)]
    )
    return images.reshape(-1, 784) / 255, labels.long()


def fashion_mnist(folder: str, output: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    torch.manual_seed(1)
    images, labels = read(folder, "train")
    network = torch.nn.Sequential(torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    # The fused form is PyTorch's fastest. Making an optimizer imports much, so that is not timed.
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    steps, started = len(labels) // BATCH, time.perf_counter()
    for epoch in range(EPOCHS):
        total_loss = 0.0
        for step, picks in enumerate(torch.randperm(len(labels)).split(BATCH)[:steps]):
            optimizer.param_groups[0]["lr"] = FIRST_RATE * (1 - (epoch * steps + step) / (EPOCHS * steps))
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(images.index_select(0, picks)), labels[picks])
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
        print(f"epoch {epoch + 1} loss: {total_loss / steps:.4f}")
    print(f"training, images a second: {EPOCHS * steps * BATCH / (time.perf_counter() - started):.0f}")
    torch.save(network.state_dict(), output)
    images, labels = read(folder, "t10k")
    print(f"test accuracy: {(network(images).argmax(1) == labels).float().mean():.4f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["product_rate"]:
        product_rate(*sys.argv[2:])
    elif sys.argv[1:2] == ["fashion_mnist"]:
        fashion_mnist(*sys.argv[2:])
    else:
        sys.exit(__doc__)
