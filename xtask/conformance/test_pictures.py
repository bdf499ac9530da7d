"""Pictures as people save them and the official clients send them, and SmolVLM beside transformers."""

import io
import struct
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import openai
import pytest
import torch
import transformers
from PIL import Image, ImageOps

from clients import MODEL, anthropic_client, openai_client
from pictures import data_url, encoded, openai_turn, photograph, sample, saved, transformers_turn
from programs import KVERN, attempt, example, kvern, run
from seers import SEERS
from servers import Server, serve

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
ASK = "What is this?"
CAT = photograph(size=(120, 80))
ORIENTATION = 0x0112


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A tiny Qwen 3.5, whose template is the published one."""
    path = tmp_path_factory.mktemp("seer")
    SEERS["qwen35"].write(path)
    return path


@pytest.fixture(scope="module")
def server(folder: Path) -> Iterator[Server]:
    with serve(
        folder, "--temp", "0", "-n", "8", "--ignore-eos", "--reasoning", "off", "--verbose"
    ) as running:
        yield running


def ask(server: Server, messages: list[Any]) -> Any:  # noqa: ANN401
    create = openai_client(server.url).chat.completions.create
    return create(model=MODEL, messages=messages, logprobs=True, top_logprobs=20)


def scores(server: Server, *parts: str | bytes | Image.Image) -> list[float]:
    first = ask(server, openai_turn(*parts)).choices[0].logprobs.content[0]
    return [top.logprob for top in first.top_logprobs]


def encodings(server: Server) -> int:
    return server.log.read_text().count("encoding tile")


def turned(orientation: int, kind: str) -> bytes:
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return saved(CAT, kind, exif=exif, lossless=True, quality=95)


def translucent(mode: str) -> Image.Image:
    picture = CAT.convert(mode)
    picture.putalpha(Image.linear_gradient("L").resize(CAT.size))
    return picture


def as_shown(file: bytes) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if picture.mode == "I;16":
        picture = Image.fromarray((np.array(picture) / 257).round().astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert(
        "RGB"
    )


FILES: dict[str, Callable[[], bytes]] = {
    "JPEG": lambda: saved(CAT, "JPEG"),
    "progressive JPEG": lambda: saved(CAT, "JPEG", progressive=True),
    "CMYK JPEG": lambda: saved(CAT.convert("CMYK"), "JPEG"),
    "grey JPEG": lambda: saved(CAT.convert("L"), "JPEG"),
    "JPEG with a film after it": lambda: saved(CAT, "JPEG") + b"\xff\xda" * 99,
    **{f"JPEG turned {way}": partial(turned, way, "JPEG") for way in range(2, 9)},
    "PNG turned": lambda: turned(6, "PNG"),
    "WebP turned": lambda: turned(8, "WEBP"),
    "lossy WebP": lambda: saved(CAT, "WEBP"),
    "translucent WebP": lambda: saved(translucent("RGBA"), "WEBP", lossless=True),
    "translucent PNG": lambda: saved(translucent("RGBA")),
    "translucent grey PNG": lambda: saved(translucent("LA")),
    "palette PNG": lambda: saved(CAT.quantize(16), transparency=3),
    "one-bit PNG": lambda: saved(CAT.convert("1")),
    "16-bit PNG": lambda: saved(Image.fromarray(np.array(CAT.convert("L")).astype(np.uint16) * 257)),
    "animated GIF": lambda: saved(CAT, "GIF", save_all=True, append_images=[ImageOps.invert(CAT)]),
    "BMP": lambda: saved(CAT, "BMP"),
    "palette BMP": lambda: saved(CAT.quantize(16), "BMP"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_is_seen_as_pillow_shows_it(kind: str, server: Server) -> None:
    file = FILES[kind]()
    ours, shown = scores(server, file, ASK), scores(server, as_shown(file), ASK)
    mirrored = scores(server, ImageOps.mirror(as_shown(file)), ASK)
    # Decoders of JPEG differ by a level or two.
    assert (
        np.abs(np.subtract(ours, shown)).max()
        <= ("JPEG" in kind) * np.abs(np.subtract(ours, mirrored)).max() / 4
    )
    assert ours != mirrored


def bomb(side: int) -> bytes:
    """The start of a PNG file of this size."""
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    small = saved(CAT)
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


REFUSED: dict[str, tuple[Callable[[], bytes], str]] = {
    "HEIC": (lambda: b"\0\0\0\x18ftypheic" + bytes(99), "a HEIC picture; kvern reads PNG"),
    "AVIF": (lambda: b"\0\0\0\x18ftypavif" + bytes(99), "an AVIF picture"),
    "TIFF": (lambda: saved(CAT, "TIFF"), "TIFF format"),
    "PDF": (lambda: saved(CAT, "PDF"), "a PDF document"),
    "empty": (bytes, "an empty file"),
    "cut JPEG": (lambda: saved(CAT, "JPEG")[:-300], "damaged"),
    "cut PNG": (lambda: saved(CAT)[:-3000], "damaged"),
    "cut WebP": (lambda: saved(CAT, "WEBP")[:-300], "damaged"),
    "cut GIF": (lambda: saved(CAT, "GIF")[:-300], "damaged"),
    "cut BMP": (lambda: saved(CAT, "BMP")[:-300], "damaged"),
    "gigabytes": (lambda: bomb(60_000), "too large"),
    "almost too large": (lambda: bomb(11_000), "damaged"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_any_other_file_is_named_at_once(kind: str, server: Server, folder: Path, tmp_path: Path) -> None:
    make, cause = REFUSED[kind]
    with pytest.raises(openai.BadRequestError, match=cause):
        scores(server, make(), ASK)
    (tmp_path / "picture").write_bytes(make())
    command = f"ulimit -t 2; exec {KVERN} run {folder} --image {tmp_path}/picture -p Hi"
    result = attempt("sh", "-c", command)
    assert result.returncode == 1
    assert cause in result.stderr.decode()
    assert "VmHWM" in (status := Path(f"/proc/{server.process.pid}/status").read_text())
    assert int(status.split("VmHWM:")[1].split()[0]) < 1 << 20


def test_every_front_end_gives_the_same_answer(server: Server, folder: Path, tmp_path: Path) -> None:
    file, path = saved(CAT), tmp_path / "cat, small.png"
    expected = ask(server, openai_turn(file, ASK)).choices[0].message.content
    assert expected != ask(server, openai_turn(ImageOps.invert(CAT), ASK)).choices[0].message.content

    parts: Any = [
        {"type": "input_image", "image_url": data_url(file), "detail": "auto"},
        {"type": "input_text", "text": ASK},
    ]
    response = openai_client(server.url).responses.create(
        model=MODEL, input=[{"role": "user", "content": parts}]
    )
    assert response.output_text == expected
    source = {"type": "base64", "media_type": "image/png", "data": encoded(file)}
    parts = [{"type": "image", "source": source}, {"type": "text", "text": ASK}]
    message = anthropic_client(server.url).messages.create(
        model=MODEL, max_tokens=8, messages=[{"role": "user", "content": parts}]
    )
    assert message.model_dump()["content"][0]["text"] == expected

    path.write_bytes(file)
    flags = ["--temp", "0", "-n", "8", "--ignore-eos", "--reasoning", "off"]
    shown = kvern("run", folder, "--image", path, "-p", ASK, *flags)
    assert shown.rstrip("\n") == expected.rstrip("\n")
    assert kvern("run", folder, "-i", *flags, stdin=f"/image '{path}'\n{ASK}\n") == shown


def test_a_tools_result_may_be_a_picture(server: Server) -> None:
    def answers(picture: Image.Image) -> list[str]:
        file = saved(picture)
        source = {"type": "base64", "media_type": "image/png", "data": encoded(file)}
        result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "image", "source": source}]}
        messages: Any = [
            {"role": "user", "content": ASK},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]},
            {"role": "user", "content": [result]},
        ]
        items: Any = [
            messages[0],
            {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
            {
                "type": "function_call_output",
                "call_id": "1",
                "output": [{"type": "input_image", "image_url": data_url(file)}],
            },
        ]
        message = anthropic_client(server.url).messages.create(model=MODEL, max_tokens=8, messages=messages)
        response = openai_client(server.url).responses.create(model=MODEL, input=items)
        return [message.model_dump()["content"][0]["text"], response.output_text]

    cat, negative = answers(CAT), answers(ImageOps.invert(CAT))
    assert cat[0] == cat[1] != negative[0] == negative[1]


def test_a_later_turn_encodes_nothing(server: Server, folder: Path, tmp_path: Path) -> None:
    messages = openai_turn(photograph("coffee.png"), ASK * 20)
    before, first = encodings(server), ask(server, messages)
    second = ask(
        server, [*messages, {"role": "assistant", "content": "Rye."}, {"role": "user", "content": "Why?"}]
    )
    assert encodings(server) == before + 1
    assert second.usage.prompt_tokens_details.cached_tokens > first.usage.prompt_tokens - 64

    CAT.save(tmp_path / "cat.png")
    chat = f"/image {tmp_path}/cat.png\n{ASK * 20}\nWhy?\n/image {sample('coffee.png')}\nAnd this?\n"
    assert (
        run(KVERN, "run", folder, "-i", "-n", "4", "--verbose", stdin=chat.encode()).stderr.count(
            b"encoding tile"
        )
        == 2
    )


def test_the_same_bits_alone_batched_and_cached(folder: Path, server: Server) -> None:
    pictures = [
        photograph(name, (90, 70)) for name in ["astronaut.png", "rocket.jpg", "brick.png", "coffee.png"]
    ]
    alone = [scores(server, picture, ASK * 20) for picture in pictures]
    assert len({tuple(row) for row in alone}) == len(pictures)
    assert [scores(server, picture, ASK * 20) for picture in pictures] == alone
    with (
        serve(folder, "--temp", "0", "-n", "8", "--reasoning", "off", "-t", "1") as fresh,
        ThreadPoolExecutor(8) as pool,
    ):
        assert list(pool.map(lambda picture: scores(fresh, picture, ASK * 20), pictures * 2)) == alone * 2


def test_a_url_is_fetched_only_from_a_host_that_is_allowed(
    server: Server, folder: Path, tmp_path: Path
) -> None:
    requested = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:  # noqa: ARG002
            requested.append(self.path)

    CAT.save(tmp_path / "cat.png")
    (tmp_path / "moved").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(tmp_path))) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()

        def from_site(kvern_server: Server, path: str) -> Any:  # noqa: ANN401
            messages = openai_turn(b"", ASK)
            messages[0]["content"][0]["image_url"]["url"] = f"http://127.0.0.1:{site.server_port}/{path}"
            return ask(kvern_server, messages).choices[0].logprobs.content[0]

        with pytest.raises(openai.BadRequestError, match="--allow-image-host"):
            from_site(server, "cat.png")
        assert requested == []
        with serve(folder, "-n", "1", "--reasoning", "off", "--allow-image-host", "127.0.0.1") as allowing:
            assert [top.logprob for top in from_site(allowing, "cat.png").top_logprobs] == scores(
                server, CAT, ASK
            )
            with pytest.raises(openai.BadRequestError, match="redirects are not followed"):
                from_site(allowing, "moved")
        assert requested == ["/cat.png", "/moved"]
        site.shutdown()


def test_smolvlm_sees_a_cat_while_another_answer_goes_on() -> None:
    with serve(
        SMOLVLM, "--temp", "0", "--image-max-tokens", "64", "--spec-type", "none", "--verbose"
    ) as seeing:
        create: Any = partial(openai_client(seeing.url).chat.completions.create, model=MODEL)
        story = create(messages=openai_turn("Count."), stream=True, extra_body={"ignore_eos": True})
        next(story)
        with ThreadPoolExecutor(1) as pool, story:
            seen = pool.submit(lambda: create(messages=openai_turn(photograph(), "What animal is this?")))
            during = 0
            while not seen.done():
                next(story)
                during += encodings(seeing)
        assert "cat" in (seen.result().choices[0].message.content or "").lower()
        # Its own prompt and answer take about ten steps. The rest came while the encoder ran.
        assert during > 20


def test_the_example() -> None:
    assert "cat" in example("picture", SMOLVLM, sample("chelsea.png"), "64").lower()


@pytest.mark.exhaustive
def test_smolvlm_answers_as_in_transformers() -> None:
    """Nine of the pictures are cut into at most four tiles, and not sixteen, to save minutes."""
    names = """astronaut.png camera.png coffee.png coins.png horse.png hubble_deep_field.jpg logo.png page.png
        rocket.jpg"""
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    model = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    for name, longest in [("text.png", 2048), *((name, 1024) for name in names.split())]:
        processor.image_processor.size["longest_edge"] = longest
        messages = transformers_turn(as_shown(sample(name).read_bytes()), "Describe this picture.")
        inputs = processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False)[
            0, inputs["input_ids"].shape[1] :
        ]
        flags = ["--temp", "0", "-n", "24", *(["--image-max-tokens", "320"] if longest == 1024 else [])]
        ours = kvern("run", SMOLVLM, "--image", sample(name), "-p", "Describe this picture.", *flags)
        assert ours.strip() == processor.decode(tokens, skip_special_tokens=True).strip(), name
