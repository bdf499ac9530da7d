"""Times `kvern finetune` beside PEFT on PyTorch, for `cargo xtask compare-finetune`."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from programs import KVERN, Argument, data, kvern

MODEL, THREADS, ROUNDS = "HuggingFaceTB/SmolLM2-360M-Instruct", "2", 3
TOKENS, STEPS = 256, 4
# The type and the examples in a batch. bfloat16 is far slower without the processor's help.
SETTINGS = [("float32", 1), ("float32", 2), ("float32", 4), ("bfloat16", 1)]


def train_with_peft(folder: str, dtype: str, batch: str) -> None:
    """Write a line after each step, as kvern does."""
    import torch  # noqa: PLC0415
    from transformers import AutoModelForCausalLM  # noqa: PLC0415

    from adapters import adapted, losses  # noqa: PLC0415

    torch.set_num_threads(int(THREADS))
    with tempfile.TemporaryDirectory() as scratch:
        model = adapted(
            AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)), Path(scratch), 0
        )
    tokens = list(range(100, 100 + TOKENS))
    for step, loss in enumerate(losses(model, [[(tokens, tokens)] * int(batch)] * STEPS)):
        print(f"step {step}: loss {loss}", file=sys.stderr, flush=True)


def measure(command: list[Argument], tokens: int) -> tuple[float, float]:
    """The tokens a second after the first step, and the peak memory in MiB. A hopeless run is cut short."""
    process, times = (
        subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True),
        [],
    )
    assert process.stderr
    for line in process.stderr:
        times += [time.monotonic()] * bool(re.search(r"step \d+: loss", line))
        if len(times) == STEPS or (len(times) == 2 and times[1] - times[0] > 30):
            process.kill()
    peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    return tokens * (len(times) - 1) / (times[-1] - times[0]), peak


def main() -> None:
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])

    def peft(dtype: str, batch: int) -> tuple[float, float]:
        return measure([sys.executable, __file__, folder, dtype, str(batch)], TOKENS * batch)

    has_bf16 = "bf16" in Path("/proc/cpuinfo").read_text()
    tried = {setting: peft(*setting) for setting in SETTINGS if has_bf16 or setting[0] != "bfloat16"}
    for setting, (rate, peak) in tried.items():
        print(f"PEFT {setting}: {rate:.1f} tokens/s, {peak:.0f} MiB")
    best, ratios = max(tried, key=lambda setting: tried[setting]), []
    with tempfile.TemporaryDirectory() as scratch:
        model, lines = Path(scratch, "Q8_0.gguf"), Path(scratch, "lines")
        kvern("quantize", folder, model, "Q8_0")
        lines.write_text(json.dumps({"text": data("perplexity.txt").read_text()}))
        flags: list[Argument] = [
            "-f",
            lines,
            "-o",
            Path(scratch, "out"),
            "-c",
            str(TOKENS),
            "-t",
            THREADS,
            "--no-shuffle",
        ]
        for _ in range(ROUNDS):
            ours, theirs = (
                measure([KVERN, "finetune", model, *flags, "--device", "cpu", "-v"], TOKENS),
                peft(*best),
            )
            print(
                f"kvern {ours[0]:.1f} tokens/s, {ours[1]:.0f} MiB; PEFT {theirs[0]:.1f}, {theirs[1]:.0f} MiB"
            )
            ratios.append((ours[0] / theirs[0], ours[1] / theirs[1]))
    speed, memory = (statistics.median(column) for column in zip(*ratios, strict=True))
    print(f"{speed:.2f} times the speed, in {memory:.2f} of the memory")


if __name__ == "__main__":
    train_with_peft(*sys.argv[1:]) if sys.argv[1:] else main()
