"""Each GPU's rates, beside the targets for a card with its measured ceilings."""

import json
import sys
from dataclasses import dataclass

from hardware.models import LARGE, LLAMA_1B, LLAMA_8B, LLAMA_8B_Q8
from hardware.part import NVIDIA_SCRIPT, Part, rounded
from hardware.workloads import BATCH, DECODE, DEEP, PREFILL, Workload


@dataclass(frozen=True)
class Ceilings:
    """Bytes read, and f16 operations, in a second."""

    bandwidth: float | None
    flops: float | None


@dataclass(frozen=True)
class Row:
    """A test, with its tokens a second on the H200."""

    model: str
    workload: Workload
    llama_cpp: float
    target: float
    ceiling: float | None = None

    def beside(self, device: str, ceilings: Ceilings) -> list[float | None]:
        """llama.cpp's rate with CUDA, the target and the ceiling, on another card."""
        is_prefill = self.workload.prompt > 0
        measured, original = (
            (ceilings.flops, H200_FLOPS) if is_prefill else (ceilings.bandwidth, H200_BANDWIDTH)
        )
        target = self.target if device == "cuda" else self.llama_cpp * (0.4 if is_prefill else 0.6)
        rates = (self.llama_cpp, target, self.ceiling)
        return [rate * measured / original if rate and measured else None for rate in rates]


H200_BANDWIDTH, H200_FLOPS = 4.34e12, 715e12
# The slowest come last, in case the time runs out.
ROWS = (
    Row(LLAMA_8B, DECODE, 236, 380, 939),
    Row(LLAMA_8B, PREFILL, 9_559, 19_000, 50_000),
    Row(LLAMA_1B, DECODE, 727, 1_400, 5_400),
    Row(LLAMA_8B_Q8, DECODE, 227, 340, 544),
    Row(LLAMA_8B, BATCH, 3_063, 5_000),
    Row(LLAMA_8B, DEEP, 210, 320),
)
# Best first. On Hopper, mma.sync reaches only about two thirds of what the libraries do.
F16_METHODS = {"cublas": "cuBLAS", "torch": "PyTorch", "mma": "an mma.sync loop"}
EXPLANATION = (
    "Tokens a second. llama.cpp was not run here: its figures (b9222 with CUDA), the targets and the "
    "ceilings are from an H200 that read 4,340 GB/s and multiplied f16 at 715 TFLOP/s. They are scaled by"
    " this card's bandwidth for decode, and by its f16 rate for prefill. Vulkan's targets are 60% of "
    "llama.cpp's decode and 40% of its prefill. Only NVIDIA cards have their ceilings measured."
)


def measure_ceilings(part: Part) -> Ceilings:
    def measure(what: str, method: str) -> float | None:
        result = part.attempt([sys.executable, NVIDIA_SCRIPT, method, *["--small"] * part.setup.small], 30)
        if not part.succeeded(f"Measuring {what}", result):
            return None
        answer = json.loads(result.stdout)
        if "missing" in answer:
            part.section.omit(what, answer["missing"])
            return None
        return float(answer["rate"])

    add = part.section.table("The card's ceiling", "Measured", "With")
    if bandwidth := measure("the bandwidth", "read"):
        add("Read bandwidth", f"{rounded(bandwidth / 1e9)} GB/s", "a kernel of 16-byte loads")
    for method, name in F16_METHODS.items():
        if flops := measure(f"the f16 rate with {name}", method):
            add("f16 matmul, summed in f32", f"{rounded(flops / 1e12)} TFLOP/s", name)
            break
    return Ceilings(bandwidth, flops)


def time_device(part: Part, device: str, ceilings: Ceilings) -> None:
    models = part.models(LARGE)
    add = part.section.table(
        f"Model on {device}", "Test", "kvern", "llama.cpp", "Target", "Ceiling", "Of target"
    )
    for row in ROWS:
        model, workload = models.get(row.model), row.workload.tiny() if part.setup.small else row.workload
        what = f"{workload} of {part.setup.model_name(row.model)} on {device}"
        if not model or not part.fits(what, model, device, workload.cache_bytes()):
            continue
        if rates := part.bench(what, [model, "--device", device, *workload.flags(), "-r", 3]):
            peer, target, ceiling = row.beside(device, ceilings)
            others = [rounded(rate) if rate else "" for rate in (peer, target, ceiling)]
            share = f"{rates[0].mean / target:.0%}" if target else ""
            add(model.stem, str(workload), str(rates[0]), *others, share)


def time_features(part: Part, device: str) -> None:
    """Whether each optional feature of Metal or Vulkan pays on this GPU."""
    model = part.models([LLAMA_1B]).get(LLAMA_1B)
    add = part.section.table(f"On {device}, without", "Prefill", "Decode")
    workloads = [workload.tiny() if part.setup.small else workload for workload in (PREFILL, DECODE)]
    for feature in ("", "matrices", "vectors", "int8", "subgroups") if model else ():
        rates = [
            part.bench(
                f"{workload} on {device} without {feature or 'nothing'}",
                [str(model), "--device", device, *workload.flags(), "-r", 2],
                {"KVERN_GPU_WITHOUT": feature},
            )
            for workload in workloads
        ]
        add(feature or "nothing", *(str(rate[0]) if rate else "" for rate in rates))


def run(part: Part) -> None:
    setup, unknown = part.setup, Ceilings(None, None)
    if not setup.gpus:
        part.section.omit("the table", "no GPU is among the devices")
        return
    part.section.say(EXPLANATION)
    on_nvidia = [device for device in setup.gpus if device == "cuda" or setup.card_of(device)]
    ceilings = measure_ceilings(part) if on_nvidia else unknown
    for device in setup.gpus:
        # A slow device must leave time for the next.
        turn = part if device == setup.gpus[-1] else part.with_share(2 / 3)
        time_device(turn, device, ceilings if device in on_nvidia else unknown)
        if device != "cuda":
            time_features(turn, device)
