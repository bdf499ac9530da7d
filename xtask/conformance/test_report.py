"""The hardware report packs, runs with tiny sizes, and tells the truth about a card that misbehaves."""

import re
import shutil
import sys
import time
from pathlib import Path

import pytest

import gpus
from families import FAMILIES
from programs import ENVIRONMENT, KVERN, XTASK, Argument, attempt, run

# A card with one wrong kernel, a crash, a hang, and a best tile size of 16. It prints as kvern does.
FAKE_KVERN = """
import json, os, sys, time
command, line = sys.argv[1], " ".join(sys.argv)
tuning = os.environ.get("KVERN_CUDA_TUNING", "")
if command == "devices":
    print("cpu     4 threads, avx2 kernels\\n        memory, GB a second: 1.0")
    print(f"        int8 products, G a second: {30.0 if '-t 4' in line else 10.0}\\ncuda    Fake")
elif command == "check" and "cuda" in line:
    print("rms_norm      ok      error 1e-7\\nlinear Q4_K  FAILED  error 3.0e-1")
    sys.exit("warning: a kernel is off, see /home/someone/log\\nerror: 1 of 2 cases failed on cuda")
elif command == "check":
    print("iota  ok      error 0", flush=True)
    time.sleep(float(os.environ.get("HANG", 0)))
elif command == "quantize":
    open(sys.argv[-2], "w").close()
elif command == "perplexity":
    figures = {"512": (0.004, 100), "16": (0.02, 100), "1": (0.004, 104)}
    batch = sys.argv[sys.argv.index("--ubatch-size") + 1]
    divergence, perplexity = figures[batch] if "--device cuda" in line else (0.03, 100)
    print(f"Mean KLD: {divergence} +/- 0" * ("--reference" in line), f"PPL = {perplexity} +/- 0")
elif command == "bench" and ("Q8_0" in line or "tile=64" in tuning):
    print("the card fell over", file=sys.stderr, flush=True)
    os.kill(os.getpid(), 9)
elif command == "bench":
    rate = 95 + 20 * ("tile=16" in tuning) + 0.5 * ("warps=2" in tuning)
    print(json.dumps([{"avg_ts": rate, "stddev_ts": 0}] * (2 if "--device cpu" in line else 1)))
"""
# It has half of an H200's bandwidth, and a tenth of its f16 rate.
FAKE_NVIDIA = """
import json, sys
card = {"name": "Fake", "cuda": "13.0", "multiprocessors": 1, "free_memory": 1 << 34}
answers = {"card": card, "read": {"rate": 2.17e12}, "torch": {"rate": 71.5e12}}
print(json.dumps(answers.get(sys.argv[1], {"missing": "it is absent"})))
"""
FAKE_SANITIZER = """
import sys
if "racecheck" in sys.argv:
    print("========= COMPUTE-SANITIZER\\n========= Error: Race reported in matmul")
    sys.exit("========= RACECHECK SUMMARY: 1 hazard displayed")
print("rms_norm  ok      error 0\\n========= ERROR SUMMARY: 0 errors")
"""
TUNING = "# A comment 8\n\ntile   8 decode 4 16 64\nwarps 4 decode 2\nbroken 1 nothing 2\n"


@pytest.fixture(scope="module")
def pack(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("pack")
    run(XTASK, "hardware-report", "--kvern", KVERN, "--out", folder)
    return folder


@pytest.fixture
def fake(pack: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A copy of the pack, in which every program is a stand-in."""
    folder = shutil.copytree(pack, tmp_path / "pack")
    scripts = {"kvern": FAKE_KVERN, "hardware/nvidia.py": FAKE_NVIDIA, "compute-sanitizer": FAKE_SANITIZER}
    for name, script in scripts.items():
        (folder / name).write_text(f"#!{sys.executable} -S{script}")
        (folder / name).chmod(0o755)
    (folder / "tuning.txt").write_text(TUNING)
    monkeypatch.setitem(ENVIRONMENT, "PATH", str(folder))
    return folder


def report(pack: Path, folder: Path, *flags: Argument) -> tuple[int, str]:
    """The exit status, and the report."""
    file = folder / "report.md"
    result = attempt(sys.executable, pack / "report.py", "--small", "--out", file, *flags)
    assert not result.stderr
    return result.returncode, file.read_text()


def rows(text: str, first_cell: str) -> list[list[str]]:
    """The other cells of each row that starts so."""
    found = re.findall(rf"(?m)^\| {re.escape(first_cell)} \|(.*)\|$", text)
    return [[cell.strip() for cell in row.split("|")] for row in found]


def test_repacking_keeps_the_models(pack: Path) -> None:
    models = {file.name: file.stat().st_mtime_ns for file in (pack / "models").iterdir()}
    assert {f"{name}.gguf" for name in FAMILIES} < set(models)
    (pack / "kvern.gz").unlink()
    run(XTASK, "hardware-report", "--kvern", KVERN, "--out", pack)
    assert {file.name: file.stat().st_mtime_ns for file in (pack / "models").iterdir()} == models
    assert (pack / "kvern.gz").exists()


def test_packing_refuses_a_large_model_and_a_foreign_folder(pack: Path, tmp_path: Path) -> None:
    copy, model = shutil.copytree(pack, tmp_path / "pack"), tmp_path / "large.gguf"
    model.write_bytes(bytes(60 << 20))
    command: list[Argument] = [XTASK, "hardware-report", "--kvern", KVERN, "--out"]
    large = attempt(*command, copy, "--model", model)
    assert (large.returncode, b"the limit is 60" in large.stderr) == (1, True)
    assert b"neither empty nor" in attempt(*command, tmp_path).stderr


def test_the_cpu(pack: Path, tmp_path: Path) -> None:
    status, text = report(pack, tmp_path, "--devices", "cpu", "--models", tmp_path / "kept")
    assert status == 0, text
    assert re.search(r"\| cpu \| [1-9]\d* \| 0 \| yes \|", text)
    assert re.search(r"\| qwen3 \| 0\.00\d+, PPL \d", text)
    [[prefill, share, *_, peak_share]] = rows(text, "1")
    assert (float(prefill) > 0, share, peak_share) == (True, "100%", "100%")
    assert len(re.findall(r"(?m)^paged_attention .*%$", text)) == 2
    assert {file.name for file in (tmp_path / "kept").iterdir()} == {
        "kvern",
        "toy-Q4_K_M.gguf",
        "toy-Q8_0.gguf",
    }


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["vulkan", "cuda"])
def test_a_gpu(
    pack: Path, device: str, simulator: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    gpus.provide(device, simulator, monkeypatch)
    _, text = report(pack, tmp_path, "--devices", device, "--only", "machine,check,accuracy,speed,profile")
    # The simulator cannot load the kernels that measure a card's ceilings.
    failures = re.findall(
        r"(?m)^- (?!Measuring).*(?:exited|killed|stopped|over a limit|script failed).*", text
    )
    assert not failures, text
    assert re.search(rf"\| {device} \| [1-9]\d* \| 0 \| yes \|", text)
    assert re.search(r"\| qwen3 \| .*( 0\.00\d+, 0\.\d+% \|){3}", text)
    assert len(re.findall(r"\| toy-\w+ \| (?:tg|pp).* ± ", text)) == 6
    assert len(re.findall(r"(?m)^paged_attention .*%$", text)) == 2
    assert bool(re.search(r"\| matrices \| .* ± .* ± ", text)) == (device == "vulkan")


@pytest.mark.parametrize("capability", [75, 90])
def test_nvrtc_compiles_the_ceilings_kernels(pack: Path, capability: int) -> None:
    script = f"import nvidia, sys; sys.stdout.buffer.write(nvidia.compile_kernels({capability}, 13))"
    image = run("env", f"PYTHONPATH={pack / 'hardware'}", sys.executable, "-c", script).stdout
    assert all(name in image for name in (b"\x7fELF", b"read_all", b"multiply"))


def test_failures_are_told_and_stop_nothing(fake: Path, tmp_path: Path) -> None:
    status, text = report(fake, tmp_path, "--kvern", fake / "kvern", "--models", tmp_path / "kept")
    assert status == 1
    assert rows(text, "cuda") == [["1", "1", "yes"]]
    assert rows(text, "linear Q4_K") == [["error 3.0e-1"]]
    assert "warning: a kernel is off, see ~/log" in text
    assert "$ kvern bench $MODELS/toy-Q8_0.gguf --device cuda" in text
    assert "the card fell over" in text
    assert str(tmp_path) not in text

    # The CPU is not held to the GPUs' limit.
    assert rows(text, "qwen3") == [
        ["0.03000 (high), PPL 100.0", "0.00400, 0.00%", "**0.02000 (high), 0.00%**", "**0.00400, 4.00%**"]
    ]
    assert rows(text, "memcheck")[0][1:] == ["1 of 1", "0 errors"]
    assert "Race reported in matmul" in text

    speeds = rows(text, "toy-Q4_K_M")
    assert ["tg2", "95.0 ± 0.0", "118.0", "190.0", "469.5", "50%"] in speeds
    assert ["pp16", "95.0 ± 0.0", "955.9", "1,900", "5,000", "5%"] in speeds
    [[prefill, share, *_, peak_share]] = rows(text, "4")
    assert [prefill, share, peak_share] == ["95.0", "**25%**", "75%"]

    assert TUNING.replace("8 decode 4 16", "16 decode 4 8") in text
    assert "`KVERN_CUDA_TUNING=tile=16`" in text
    assert "decode with tile=64 was killed by signal 9" in text
    assert "Line 5 of the table is malformed" in text


def test_a_hang_leaves_time_for_the_next_part(
    fake: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(ENVIRONMENT, "HANG", "60")
    started = time.monotonic()
    flags = ["--devices", "cpu", "--only", "check,accuracy,speed,scaling", "--minutes", "0.15"]
    _, text = report(fake, tmp_path, "--kvern", fake / "kvern", *flags)
    assert time.monotonic() - started < 30
    assert rows(text, "cpu") == [["1", "0", "**no**"]]
    assert "The check of cpu was stopped after" in text
    assert rows(text, "qwen3") == [["0.03000 (high), PPL 100.0"]]
