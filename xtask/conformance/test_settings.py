"""No number in a model's settings can crash kvern or exhaust it: the model runs, or is refused.

Each number of each family's tiny model is replaced in turn, in its folder's JSON and in its GGUF files.
"""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import gguf
import pytest

from encoders import ENCODERS
from families import FAMILIES
from pictures import photograph
from programs import ENVIRONMENT, KVERN, Argument, kvern
from samples import sampled
from seers import SEERS

NUMBERS = [0, 1, 3, 100_000, 2**31 - 1]
ANSWER: list[Argument] = ["run", "-p", "Is it?", "-n", "2", "-t", "1"]
# Their folders are the hub cache's own.
PUBLISHED = ["minilm", "ms-marco"]
# Far above what a tiny model needs.
BOUNDS = ["prlimit", "--cpu=10", f"--data={4 << 30}"]


def with_each_number(value: object) -> Iterator[tuple[str, object]]:
    """The value with one number replaced, and what was done. Of a list, only the first item changes."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from ((f".{key}{change}", value | {key: new}) for change, new in with_each_number(inner))
    elif isinstance(value, list) and value:
        yield from ((f"[0]{change}", [new, *value[1:]]) for change, new in with_each_number(value[0]))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield from ((f" = {number}", number) for number in NUMBERS if number != value)


def spoil_json(folder: Path) -> Iterator[str]:
    for file in folder.rglob("*config.json"):
        sound = file.read_text()
        for change, value in with_each_number(json.loads(sound)):
            file.write_text(json.dumps(value))
            yield f"{file.name}{change}"
        file.write_text(sound)


def spoil_gguf(file: Path) -> Iterator[str]:
    numeric = {gguf.GGUFValueType[name] for name in ("UINT32", "INT32", "UINT64", "FLOAT32")}
    for key, field in gguf.GGUFReader(file, "r+").fields.items():
        if field.data and field.types[-1] in numeric and not key.startswith(("GGUF.", "general.")):
            place = field.parts[field.data[0]]
            sound = place[0]
            for number in (number for number in NUMBERS if number != sound):
                place[0] = number
                yield f"{key} = {number}"
            place[0] = sound


def check(changes: Iterator[str], *arguments: Argument) -> None:
    kvern(*arguments)
    command, codes, faults = [*BOUNDS, KVERN, *arguments], set(), []
    for change in changes:
        result = subprocess.run(command, input=b"", capture_output=True, env=ENVIRONMENT, check=False)
        codes.add(result.returncode)
        if result.returncode not in {0, 1, 2} or b"internal" in result.stderr:
            faults.append(f"{change}: {result.returncode} {result.stderr[:300].decode(errors='replace')}")
    assert not faults, "\n".join(faults)
    assert {0, 1} <= codes


def check_both(folder: Path, *arguments: Argument) -> None:
    check(spoil_json(folder), *arguments, "-m", folder)
    file = folder / "model.gguf"
    kvern("convert", folder, file, "--type", "f32")
    check(spoil_gguf(file), *arguments, "-m", file)


@pytest.mark.parametrize("name", sampled(FAMILIES, ["qwen4exp"]))
def test_a_text_model(name: str, tmp_path: Path) -> None:
    FAMILIES[name].write(tmp_path)
    check_both(tmp_path, *ANSWER)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in ENCODERS if name not in PUBLISHED])
def test_an_encoder(name: str, tmp_path: Path) -> None:
    encoder = ENCODERS[name](tmp_path)
    check_both(encoder.folder, "embed", "-t", "1", "-p", "Which?\tThis." if encoder.ranks else "This.")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SEERS)
def test_a_model_that_sees(name: str, tmp_path: Path) -> None:
    SEERS[name].write(tmp_path)
    picture, model, projector = tmp_path / "picture.png", tmp_path / "model.gguf", tmp_path / "mmproj.gguf"
    photograph(size=(64, 48)).save(picture)
    check(spoil_json(tmp_path), *ANSWER, "-m", tmp_path, "--image", picture)
    kvern("convert", tmp_path, model, "--type", "f32")
    kvern("convert", tmp_path, projector, "--type", "f32", "--mmproj")
    check(spoil_gguf(projector), *ANSWER, "-m", model, "--mmproj", projector, "--image", picture)
