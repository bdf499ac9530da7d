"""Photographs from scikit-image, and how the clients send them."""

import base64
import io
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from PIL import Image


def sample(name: str) -> Path:
    return Path(str(distribution("scikit-image").locate_file(f"skimage/data/{name}")))


def photograph(name: str = "chelsea.png", size: tuple[int, int] | None = None) -> Image.Image:
    picture = Image.open(sample(name)).convert("RGB")
    return picture.resize(size) if size else picture


def saved(picture: Image.Image, kind: str = "PNG", **options: Any) -> bytes:  # noqa: ANN401
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def encoded(file: bytes) -> str:
    return base64.b64encode(file).decode()


def data_url(file: bytes) -> str:
    return f"data:image/png;base64,{encoded(file)}"


def openai_turn(*parts: str | bytes | Image.Image) -> list[Any]:
    """A conversation of one message, whose parts are texts, files and pictures."""

    def part(given: str | bytes | Image.Image) -> dict[str, Any]:
        if isinstance(given, str):
            return {"type": "text", "text": given}
        file = given if isinstance(given, bytes) else saved(given)
        return {"type": "image_url", "image_url": {"url": data_url(file)}}

    return [{"role": "user", "content": [part(given) for given in parts]}]


def transformers_turn(*parts: str | Image.Image) -> list[Any]:
    content = [
        {"type": "text", "text": it} if isinstance(it, str) else {"type": "image", "image": it}
        for it in parts
    ]
    return [{"role": "user", "content": content}]
