"""Where each device's time goes, in prefill and in decode."""

from hardware.document import code
from hardware.models import LLAMA_1B, LLAMA_8B
from hardware.part import Part
from hardware.workloads import DECODE, PREFILL

STEPS = 16
EXPLANATION = "Each step is awaited by itself, so short ones seem longer than they are in a real run."


def run(part: Part) -> None:
    setup = part.setup
    part.section.say(EXPLANATION)
    for device in setup.devices:
        name = LLAMA_1B if device == "cpu" else LLAMA_8B
        model = part.models([name]).get(name)
        if not model or not part.fits(f"the profile on {device}", model, device):
            continue
        for full in (PREFILL, DECODE.shortened(STEPS)):
            workload = full.tiny() if setup.small else full
            what = f"{workload} of {model.stem} on {device}"
            flags = [*workload.flags(), "-r", "1", "--profile", setup.scratch / "trace.json"]
            result = part.attempt([setup.kvern, "bench", model, "--device", device, *flags], 60)
            if part.succeeded(f"The profile of {what}", result):
                part.section.say(f"{what}:\n\n{code(result.stderr)}")
