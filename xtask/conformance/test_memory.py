"""A model takes little more memory than its file, whatever context it is allowed."""

from pathlib import Path

from programs import KVERN, QUESTION, Record, tool

MIB = 1 << 20


def test_peak_memory(tmp_path: Path, record_property: Record) -> None:
    model = tmp_path / "1b.gguf"
    tool("synth_gguf", "llama-1b", "Q4_K_M", model)
    size = model.stat().st_size

    def peak(context: int) -> int:
        flags = ["-p", QUESTION, "--temp", "0", "-n", "16", "-t", "2", "-c", str(context)]
        used = int(tool("peak_memory", KVERN, "run", model, *flags))
        record_property(f"-c {context}", f"{used // MIB} MiB, {used / size:.3f} of the file")
        return used

    usual = peak(4096)
    # Each step reads every weight, so a much lower figure would be a faulty measurement.
    assert 0.9 * size < usual <= 1.15 * size
    # A KV cache for that many more tokens would take 896 MiB.
    assert peak(32768) < usual + 32 * MIB
