"""CUDA with no card: a simulator runs the kernels. Needs g++."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pytest

import gpus
import tiny
from families import FAMILIES
from programs import (
    ENVIRONMENT,
    KVERN,
    ROOT,
    Argument,
    Record,
    attempt,
    figure,
    kvern,
    perplexity,
    run,
    scoring,
    tool,
)
from samples import sampled

Setter = Callable[..., None]
CUDA = ("--device", "cuda")
# These reach each tuned kernel, and each way in which its warps and blocks meet.
TUNED = [
    "Q4_K",
    "IQ3_S, 2",
    "linear F32, 2",
    "F16, 40 rows",
    "paged_attention F16,",
    "latent_attention F16",
    "Q8_0, a window",
    "wide and",
    "whole keys",
    "causal",
]
simulated = pytest.mark.skipif(gpus.IS_REAL, reason="it sets the simulator up")


@pytest.fixture
def setting(simulator: Path, monkeypatch: pytest.MonkeyPatch) -> Setter:
    """Provides the card, and sets variables."""
    gpus.provide("cuda", simulator, monkeypatch)

    def set_all(**variables: object) -> None:
        for name, value in variables.items():
            monkeypatch.setitem(ENVIRONMENT, name, str(value))

    return set_all


@pytest.fixture
def calls(setting: Setter, tmp_path: Path) -> Callable[..., list[str]]:
    """Runs kvern until all is compiled and tried, and then gives the driver's calls in one more run."""

    def of(*arguments: Argument) -> list[str]:
        kvern(*arguments)
        log = tmp_path / "calls"
        log.unlink(missing_ok=True)
        setting(SIMULATED_CALLS=log)
        kvern(*arguments)
        return log.read_text().splitlines()

    return of


def refusal() -> str:
    result = attempt(KVERN, "check", *CUDA, "--only", "iota")
    assert result.returncode == 1
    return result.stderr.decode()


def test_what_is_missing_is_named(simulator: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PATH", "HOME"):
        monkeypatch.delitem(ENVIRONMENT, name, raising=False)
    monkeypatch.setitem(ENVIRONMENT, "LD_LIBRARY_PATH", str(simulator / "cuda"))
    assert "`pip install nvidia-cuda-nvrtc`" in refusal()
    passed_over = run(KVERN, "check", "--only", "iota")
    assert b"warning: cuda is not used: NVRTC" in passed_over.stderr
    assert b"cases on cpu" in passed_over.stdout
    monkeypatch.setitem(ENVIRONMENT, "LD_LIBRARY_PATH", f"{simulator / 'cuda'}:{simulator / 'nvrtc'}")
    monkeypatch.setitem(ENVIRONMENT, "SIMULATED_DRIVER", "12080")
    assert re.search(r"NVRTC is version 13\.\d+, .* `pip install nvidia-cuda-nvrtc-cu12`", refusal())
    monkeypatch.setitem(ENVIRONMENT, "SIMULATED_CAPABILITY", "61")
    assert "has compute capability 6.1, and 7.5 or more is needed" in refusal()
    monkeypatch.delitem(ENVIRONMENT, "LD_LIBRARY_PATH")
    monkeypatch.setitem(ENVIRONMENT, "CUDA_VISIBLE_DEVICES", "")
    assert "cannot use cuda: NVIDIA's driver" in refusal()


@pytest.mark.usefixtures("setting")
def test_auto_takes_the_card(tiny_gguf: Path) -> None:
    assert "compute capability" in kvern("devices")
    messages = run(KVERN, "run", tiny_gguf, "-p", "The", "-n", "1").stderr
    assert b"using cuda: " in messages
    assert b"using the CPU" not in messages


@simulated
def test_a_card_is_chosen_by_its_number(setting: Setter) -> None:
    setting(SIMULATED_CARDS=2)
    assert re.search("cuda0: Simulator.*; cuda1: Simulator", kvern("devices"))
    for flags in (["--device", "CUDA1"], ["-mg", "1"]):
        assert b"cuda runs on Simulator 1," in run(KVERN, "check", "--only", "iota", "-v", *flags).stderr
    result = attempt(KVERN, "check", "--only", "iota", "--device", "cuda2")
    assert b"there is no GPU 2, as the numbers here are 0 to 1" in result.stderr


@pytest.mark.parametrize(
    ("capability", "order"), [pytest.param(90, 0, marks=pytest.mark.exhaustive), (90, 1), (75, 2)]
)
def test_the_tuned_kernels(capability: int, order: int, setting: Setter) -> None:
    setting(SIMULATED_CAPABILITY=capability, SIMULATED_ORDER=order)
    assert gpus.check("cuda", TUNED) > 50


@pytest.mark.exhaustive
@pytest.mark.parametrize(("capability", "order"), [(90, 3), (90, 4), (90, 5), (80, 6), (75, 7)])
def test_every_case(capability: int, order: int, setting: Setter, record_property: Record) -> None:
    setting(SIMULATED_CAPABILITY=capability, SIMULATED_ORDER=order)
    record_property("cases", gpus.check("cuda", []))


@pytest.mark.usefixtures("setting")
@pytest.mark.parametrize("name", sampled(FAMILIES, {"gemma4-experts"}))
def test_each_family_stays_close_to_its_widened_file(
    name: str, tmp_path: Path, record_property: Record
) -> None:
    FAMILIES[name].write(tmp_path)
    floats, quantised, widened = (tmp_path / f"{stem}.gguf" for stem in ("floats", "quantised", "widened"))
    kvern("convert", tmp_path, floats, "--type", "f32")
    kvern("quantize", floats, quantised, "Q4_K_M")
    kvern("quantize", "--allow-requantize", quantised, widened, "F32")
    for batch in ("512", "3"):
        flags: list[Argument] = [
            *scoring(quantised, 1)[:4],
            "-c",
            "96",
            "--chunks",
            "1",
            "--ubatch-size",
            batch,
        ]
        result = run(KVERN, "perplexity", *flags, "--reference", widened, *CUDA)
        assert b"warning" not in result.stderr
        divergence = figure("KLD:", result.stdout.decode())
        record_property(f"divergence in batches of {batch}:", divergence)
        assert divergence < 0.01


@simulated
def test_a_wrong_kernel_is_switched_off_for_good(tiny_gguf: Path, setting: Setter, tmp_path: Path) -> None:
    command: list[Argument] = [KVERN, "perplexity", *scoring(tiny_gguf, 1)[:4], "-c", "64", "--chunks", "1"]
    expected = perplexity(run(*command, "--device", "cpu").stdout.decode())
    # The second time the card is sound, so only the kept verdict can cause the warning.
    for is_defective in (1, 0):
        setting(XDG_CACHE_HOME=tmp_path, SIMULATED_DEFECT=is_defective)
        result = run(*command, *CUDA)
        families = re.findall(rb"slow kernels stand in for (.*), as .* is off by", result.stderr)
        assert sorted(families) == [b"F16 weights", b"attention"]
        assert abs(perplexity(result.stdout.decode()) / expected - 1) < tiny.BAND


@simulated
def test_a_decode_step_is_one_graph_and_reads_back_little(
    calls: Callable[..., list[str]], tmp_path: Path
) -> None:
    model, layers, steps = tmp_path / "model.gguf", 3, 12
    tool("synth_gguf", "toy", "Q8_0", model, "--layers", str(layers), "--vocabulary", "8000")
    made = calls("run", model, "-p", "a b", "-n", str(steps), "--ignore-eos", "--seed", "1", *CUDA)
    replays = [at for at, call in enumerate(made) if call.startswith("cuGraphLaunch")]
    assert len(replays) >= steps - 3
    graph, shortlist, read, upload = (call.split() for call in made[replays[-2] : replays[-1]])
    # The embeddings, RoPE's angles, the choice of rows and the head come once.
    assert int(graph[1]) <= 6 * layers + 5
    assert shortlist == ["cuLaunchKernelEx", "shortlist"]
    assert (read[0], upload[0]) == ("cuMemcpyDtoHAsync_v2", "cuMemcpyHtoDAsync_v2")
    assert int(read[1]) < 4096


@simulated
def test_cards_share_the_layers(tiny_gguf: Path, setting: Setter) -> None:
    command: list[Argument] = [
        KVERN,
        "run",
        tiny_gguf,
        "-p",
        "The",
        "-n",
        "8",
        "--temp",
        "0",
        "-c",
        "32",
        "-v",
        *CUDA,
    ]
    setting(SIMULATED_CARDS=2)
    alone = run(*command)
    shared = run(*command, "-ts", "1,1")
    # Each card can then hold only a part.
    setting(KVERN_GPU_MEMORY=tiny_gguf.stat().st_size * 5 // 4)
    spread = run(*command)
    assert [result.stderr.count(b"cuda runs on") for result in (alone, shared, spread)] == [1, 2, 2]
    for result in (shared, spread):
        assert result.stdout == alone.stdout
        assert b"and 0 on the cpu" in result.stderr
    assert b"ignoring -ts, as it has shares for 3 GPUs" in run(*command, "-ts", "1,1,1").stderr


@simulated
def test_the_host_s_weights_are_streamed_for_long_prompts(
    tiny_gguf: Path, calls: Callable[..., list[str]]
) -> None:
    def launches(tokens: int, *flags: str) -> Counter[str]:
        made = calls("bench", tiny_gguf, "-p", str(tokens), "-n", "0", "-r", "1", *CUDA, *flags)
        return Counter(call.split()[1] for call in made if call.startswith("cuLaunchKernelEx"))

    short, long = (launches(tokens, "-ngl", "1") for tokens in (20, 40))
    assert short["matmul_prefill"] == 0
    assert long["matmul_prefill"] > 0
    assert long["pack"] > short["pack"]
    # The cache stays with its layer.
    assert long["attention_prefill"] == 0


def test_a_full_card_gives_the_bytes_needed_and_free(tiny_gguf: Path, setting: Setter) -> None:
    setting(KVERN_GPU_MEMORY=1000)
    result = run(KVERN, "run", tiny_gguf, "-p", "The", "-n", "1", *CUDA)
    assert re.search(
        rb"cannot get \d+ bytes for the weights .*: the device has 9\d\d bytes free", result.stderr
    )


@pytest.mark.parametrize("tests", sampled(["gpu_runs", "engine a_few_tokens"], {"gpu_runs"}))
def test_what_a_gpu_promises(tests: str, setting: Setter) -> None:
    setting(TEST_DEVICE="cuda")
    target, *names = tests.split()
    cargo: list[Argument] = ["cargo", "test", "--manifest-path", ROOT / "Cargo.toml", "--workspace"]
    assert b"... ok" in run(*cargo, "--test", target, "--", "--ignored", *names).stdout
