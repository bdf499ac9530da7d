"""What the machine is."""

import os
import platform
import shutil
import time

from hardware import GIB, PACK, host
from hardware.document import code
from hardware.part import Part

# Serial numbers and running programs are not asked for.
NVIDIA_QUERY = "name,driver_version,memory.total,power.limit,clocks.max.sm,clocks.max.memory"


def run(part: Part) -> None:
    setup, section = part.setup, part.section
    version = part.attempt([setup.kvern, "--version"], 10)
    part.succeeded("kvern --version", version)
    add = section.table("What", "Found")
    add("Date", time.strftime("%Y-%m-%d", time.gmtime()))
    add("Program", f"{version.stdout.strip()}, packed at {(PACK / 'packed.txt').read_text().strip()}")
    add("System", f"{platform.system()} {platform.release()}, {platform.machine()}")
    add("Processor", host.processor())
    add("Cores", f"{setup.cores} physical, {host.processors()} logical")
    add("Memory", f"{host.total_memory() / GIB:.1f} GiB, of which {host.free_memory() / GIB:.1f} are free")
    if card := setup.card:
        sizes = f"{card.multiprocessors} multiprocessors, {card.free_memory / GIB:.1f} GiB free"
        add("NVIDIA card", f"{card.name}, {sizes}, driver for CUDA {card.cuda}")
    add("Devices in this report", ", ".join(setup.devices))
    for name, value in sorted(os.environ.items()):
        if name.startswith(("KVERN_CPU_", "KVERN_CUDA_", "KVERN_GPU_")):
            add(name, value)
    if setup.small:
        section.say(
            "With `--small`, models and samples are tiny, so no rate here says anything of the machine."
        )

    if part.succeeded("kvern devices", setup.listing):
        section.say(code(setup.listing.tail()))
    if shutil.which("nvidia-smi"):
        cards = part.attempt(["nvidia-smi", f"--query-gpu={NVIDIA_QUERY}", "--format=csv"], 15)
        if part.succeeded("nvidia-smi", cards):
            section.say(code(cards.stdout))
    elif "vulkan" in setup.gpus and shutil.which("vulkaninfo"):
        lines = part.attempt(["vulkaninfo", "--summary"], 15).stdout.splitlines()
        section.say(code("\n".join(line for line in lines if "deviceName" in line or "driverInfo" in line)))
