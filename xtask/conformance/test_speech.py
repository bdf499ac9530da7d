"""Whisper gives transformers' text for sound as FFmpeg saves it, in the command and to OpenAI's client."""

import json
import re
import wave
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
import openai
import pytest
import transformers

import gpus
from clients import MODEL, openai_client, user
from programs import KVERN, Argument, attempt, data, example, kvern
from servers import Server, serve

TINY, BASE = "openai/whisper-tiny", "openai/whisper-base"
RATE = 16_000
SAID = (
    "and so my fellow americans ask not what your country can do for you ask what you can do for your country"
)


@cache
def speech() -> np.ndarray:
    with wave.open(str(data("speech.wav"))) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32) / 32768


def silence(seconds: float) -> np.ndarray:
    return np.zeros(int(seconds * RATE), np.float32)


def save(
    samples: np.ndarray, path: Path, codec: str = "pcm_f32le", rate: int = RATE, layout: str = "mono"
) -> Path:
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), 0
    with av.open(str(path), "w") as file:
        stream: Any = file.add_stream(codec, rate=rate, layout=layout, options={"strict": "experimental"})
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def words(text: str) -> str:
    return " ".join(re.findall("[a-z]+", text.lower()))


def transcript(model: Argument, file: Path, *flags: Argument) -> dict[str, Any]:
    return dict(json.loads(kvern("transcribe", model, file, "--format", "json", *flags)))


@cache
def reference(name: str) -> tuple[Any, Any]:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    return transformers.WhisperProcessor.from_pretrained(name), model


def theirs(name: str, samples: np.ndarray, prompt: str = "", **settings: str) -> str:
    processor, model = reference(name)
    inputs = processor(samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
    opening = {"prompt_ids": processor.get_prompt_ids(prompt, return_tensors="pt")} if prompt else {}
    tokens = model.generate(**inputs, return_timestamps=True, **opening, **settings)
    return str(processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


CLIPS: dict[str, Callable[[], np.ndarray]] = {
    "whole": speech,
    "start": lambda: speech()[: 5 * RATE],
    "end": lambda: speech()[5 * RATE :],
    "quiet": lambda: speech() / 30,
    "noisy": lambda: speech() + np.random.default_rng(0).normal(0, 0.02, len(speech())).astype(np.float32),
    "twice": lambda: np.concatenate([speech(), silence(2), speech()]),
}
CASES = [
    pytest.param(name, clip, marks=[] if (name, clip) == (TINY, "whole") else [pytest.mark.exhaustive])
    for name in [TINY, BASE]
    for clip in CLIPS
]


@pytest.mark.parametrize(("name", "clip"), CASES)
def test_the_text_is_that_of_transformers(name: str, clip: str, tmp_path: Path) -> None:
    found = transcript(name, save(CLIPS[clip](), tmp_path / "clip.wav"))
    assert (found["text"], found["language"]) == (theirs(name, CLIPS[clip]()), "en")


@pytest.mark.exhaustive
def test_a_language_a_translation_and_a_prompt() -> None:
    file, prompt = data("speech.wav"), "ALL OF THIS IS IN CAPITALS."
    texts = [
        (["--language", "de"], theirs(BASE, speech(), language="de")),
        (["--language", "de", "--translate"], theirs(BASE, speech(), language="de", task="translate")),
        (["-p", prompt], theirs(BASE, speech(), prompt)),
    ]
    assert len({text for _, text in texts}) == 3
    for flags, text in texts:
        assert transcript(BASE, file, *flags)["text"] == text


@pytest.mark.exhaustive
def test_ten_minutes_lose_no_sentence(tmp_path: Path) -> None:
    """The pauses vary, so that windows meet at every part of the sentence."""
    pauses = np.random.default_rng(0).uniform(0, 4, 47)
    samples = np.concatenate([part for pause in pauses for part in [speech(), silence(pause)]])
    found = transcript(BASE, save(samples, tmp_path / "long.flac", "flac"))
    assert found["duration"] > 600
    clauses = ["my fellow americans", "what your country can do for you", "what you can do for your country"]
    assert [words(found["text"]).count(clause) for clause in clauses] == [len(pauses)] * 3
    starts = [segment["start"] for segment in found["segments"]]
    assert starts == sorted(starts)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("command", "mix"), [("convert", "--type=f16"), ("quantize", "Q8_0"), ("quantize", "Q5_K_M")]
)
def test_a_gguf_file(command: str, mix: str, tmp_path: Path) -> None:
    kvern(command, BASE, tmp_path / "whisper.gguf", mix)
    assert words(transcript(tmp_path / "whisper.gguf", data("speech.wav"))["text"]) == SAID


@pytest.mark.exhaustive
def test_on_vulkan(simulator: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    gpus.provide("vulkan", simulator, monkeypatch)
    assert words(transcript(TINY, data("speech.wav"), "--device", "vulkan")["text"]) == SAID


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    file = tmp_path_factory.mktemp("whisper") / "Q8_0.gguf"
    kvern("quantize", TINY, file, "Q8_0")
    with serve(file) as running:
        yield running


def served(server: Server, file: Path, **fields: Any) -> Any:  # noqa: ANN401
    return openai_client(server.url).audio.transcriptions.create(model=MODEL, file=file, **fields)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("telephone.wav", ("pcm_mulaw", 8000, "mono")),
        ("studio.wav", ("pcm_s24le", 96_000, "5.1")),
        ("odd.aiff", ("pcm_s16be", 11_127, "mono")),
        ("song.mp3", ("libmp3lame", 44_100, "stereo")),
        ("named-wrongly.wav.flac", ("flac", 22_050, "stereo")),
        ("game.ogg", ("vorbis", 48_000, "stereo")),
        ("memo.m4a", ("aac", 48_000, "mono")),
        ("lossless.m4a", ("alac", 44_100, "stereo")),
    ],
)
def test_any_format_rate_and_channels(
    name: str, encoding: tuple[str, int, str], server: Server, tmp_path: Path
) -> None:
    found = served(server, save(speech(), tmp_path / name, *encoding), response_format="verbose_json")
    assert words(found.text) == SAID
    assert found.duration == pytest.approx(11, abs=0.1)


def test_a_wav_file_that_was_written_to_a_pipe(server: Server, tmp_path: Path) -> None:
    file = bytearray(data("speech.wav").read_bytes())
    for at in [4, file.index(b"data") + 4]:
        file[at : at + 4] = b"\xff" * 4
    (tmp_path / "piped.wav").write_bytes(file)
    assert words(served(server, tmp_path / "piped.wav").text) == SAID


def test_silence_and_hiss_give_no_text(server: Server, tmp_path: Path) -> None:
    hiss = np.random.default_rng(0).normal(0, 0.01, 5 * RATE).astype(np.float32)
    for samples in [silence(0.01), silence(100), hiss]:
        assert served(server, save(samples, tmp_path / "quiet.wav")).text == ""
    late = save(np.concatenate([silence(60), speech(), silence(40)]), tmp_path / "late.wav")
    found = served(server, late, response_format="verbose_json")
    assert (words(found.text), found.language, round(found.segments[0].start)) == (SAID, "en", 60)


def test_a_loop_is_cut_off(server: Server, tmp_path: Path) -> None:
    stutter = np.tile(speech()[int(3.2 * RATE) : int(4.5 * RATE)], 3)
    text = served(server, save(stutter, tmp_path / "stutter.wav"), prompt="Ask not! " * 60).text
    assert 0 < words(text).count("not") < 20


def test_each_form_of_reply(server: Server) -> None:
    file, client = data("speech.wav"), openai_client(server.url)
    text = served(server, file).text
    assert served(server, file, response_format="text") == f"{text}\n"
    assert re.match(
        r"1\n00:00:00,000 --> 00:00:\d\d,\d{3}\nAnd so", served(server, file, response_format="srt")
    )
    assert served(server, file, response_format="vtt").startswith("WEBVTT\n\n00:00:00.000 --> ")
    *deltas, done = served(server, file, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == text
    assert "fellow" in client.audio.translations.create(model=MODEL, file=file).text
    assert len(client.models.list().data) == 1
    with pytest.raises(openai.BadRequestError, match="timestamp_granularities"):
        served(server, file, response_format="verbose_json", timestamp_granularities=["word", "segment"])
    with pytest.raises(openai.BadRequestError, match="its codes are en, zh"):
        served(server, file, language="Klingon")
    with pytest.raises(openai.InternalServerError, match="only transcribes"):
        client.chat.completions.create(model=MODEL, messages=user())


def test_any_other_file_is_named(server: Server, tmp_path: Path) -> None:
    flac = bytearray(save(speech(), tmp_path / "a.flac", "flac").read_bytes())
    # Its header then claims a month.
    endless = flac[:21] + bytes([flac[21] | 0x0F]) + flac[22:]
    files = {
        "an empty file": b"",
        "not sound in any format": b"Dear diary. " * 99,
        "PNG format": b"\x89PNG\r\n\x1a\n" + bytes(99),
        "the Opus codec": save(speech(), tmp_path / "a.ogg", "libopus", 48_000).read_bytes(),
        "holds 3 of its 11 seconds": data("speech.wav").read_bytes()[:100_000],
        "lasts over 24 hours": bytes(endless),
    }
    for cause, content in files.items():
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(openai.BadRequestError, match=cause):
            served(server, tmp_path / "file")
        result = attempt("sh", "-c", f"ulimit -t 2; exec {KVERN} transcribe {TINY} {tmp_path}/file")
        assert (result.returncode, cause in result.stderr.decode()) == (1, True)


def test_the_example() -> None:
    assert words(example("transcribe", TINY, data("speech.wav"))) == SAID
