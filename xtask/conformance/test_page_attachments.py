"""That the chat page takes pictures and text files, shows them to the model and keeps them."""

import base64
import io
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Page, expect

from browsers import (
    CHAT,
    Visit,
    ask,
    attach,
    browser,
    button,
    download,
    import_files,
    message,
    page,
    press_in_list,
    stored,
    submit,
    visit,
)
from clients import MODEL, openai_client
from pictures import data_url, encoded, openai_turn, photograph, saved
from seers import SEERS
from servers import serve

# Fixtures, which pytest finds by name.
__all__ = ["browser", "page", "visit"]

CAT, CUP, ROCKET = (saved(photograph(name, (60, 40))) for name in ["chelsea.png", "coffee.png", "rocket.jpg"])
TRANSFER = """([kind, data]) => {
    const transfer = new DataTransfer();
    const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
    transfer.items.add(new File([bytes], "a.png", { type: "image/png" }));
    const options = { bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer };
    const event = kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options);
    document.querySelector("#question").dispatchEvent(event);
}"""


@pytest.fixture(scope="module")
def url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    folder = tmp_path_factory.mktemp("seer")
    SEERS["qwen35"].write(folder)
    flags = ["--temp", "0", "-n", "8", "--ignore-eos", "--reasoning", "off", "--image-max-tokens", "100"]
    with serve(folder, *flags) as server:
        yield server.url


def show(page: Page, *files: bytes) -> None:
    attach(page, {f"{at}.png": file for at, file in enumerate(files)})


def expect_pictures(page: Page, place: str, *files: bytes) -> None:
    images = page.locator(f"{place} img")
    expect(images).to_have_count(len(files))
    for image, file in zip(images.all(), files, strict=True):
        expect(image).to_have_attribute("src", data_url(file))
        expect(image).to_have_js_property("naturalWidth", 60)


def first_picture(request: dict[str, Any]) -> bytes:
    return base64.b64decode(request["messages"][0]["content"][0]["image_url"]["url"].split(",")[1])


def test_pictures_are_chosen_pasted_dropped_and_kept(page: Page, url: str) -> None:
    show(page, ROCKET, CAT)
    button(page, "Remove picture 1").click()
    page.evaluate(TRANSFER, ["paste", encoded(CUP)])
    expect_pictures(page, "#attached", CAT, CUP)
    page.evaluate(TRANSFER, ["drop", encoded(ROCKET)])
    expect_pictures(page, "#attached", CAT, CUP, ROCKET)
    page.reload()
    expect_pictures(page, "#attached", CAT, CUP, ROCKET)

    turn = openai_turn(CAT, CUP, ROCKET, "Which?")
    assert ask(page, "Which?")["messages"] == turn
    reply = openai_client(url).chat.completions.create(model=MODEL, messages=turn)
    assert json.loads(download(page))["turns"][0]["answer"] == reply.choices[0].message.content
    page.reload()
    expect_pictures(page, "#attached")
    expect_pictures(page, "article", CAT, CUP, ROCKET)
    assert ask(page, "Why?")["messages"][:1] == turn

    assert len(stored(page, "attachments")) == 3
    press_in_list(page, "Delete", "Which?")
    assert len(stored(page, "attachments")) == 0


def test_a_download_holds_its_pictures(page: Page, visit: Visit) -> None:
    show(page, CAT)
    expect_pictures(page, "#attached", CAT)
    submit(page, button(page, "Send"))
    show(page, CUP)
    expect_pictures(page, "#attached", CUP)
    file, elsewhere = download(page), visit()
    import_files(elsewhere, {"a.json": file, "link.json": file.replace(b"data:image/png", b"//a.invalid/")})
    expect(elsewhere.locator("#server-notice")).to_contain_text("neither a picture nor a text")
    elsewhere.reload()
    expect_pictures(elsewhere, "main", CAT, CUP)
    assert download(elsewhere) == file

    # Two conversations then share them.
    ask(page, "More")
    import_files(page, {"a.json": file})
    expect(page.locator("nav a")).to_have_text(["An attachment"] * 2)
    page.locator("nav a").first.hover()
    button(page, "Delete An attachment").first.click()
    page.reload()
    expect_pictures(page, "main", CAT, CUP)


def test_a_large_photograph_is_scaled_and_upright(page: Page) -> None:
    noise, exif = np.random.default_rng(0).integers(0, 256, (1000, 4096, 3), np.uint8), Image.Exif()
    exif[0x0112] = 6
    show(page, b"Dear diary.", saved(Image.fromarray(noise), "JPEG", exif=exif, quality=95))
    expect(page.locator("#server-notice")).to_contain_text("0.png was not attached: it is not a picture")
    assert Image.open(io.BytesIO(first_picture(ask(page)))).size == (500, 2048)


def test_a_refused_question_keeps_its_picture(page: Page) -> None:
    page.route(CHAT, lambda route: route.fulfill(status=400, json={"error": {"message": "No."}}))
    show(page, CAT)
    expect_pictures(page, "#attached", CAT)
    ask(page, "What?")
    expect(message(page)).to_have_value("What?")
    expect_pictures(page, "#attached", CAT)


def test_a_picture_that_cannot_be_saved_is_still_sent(page: Page) -> None:
    page.evaluate("() => { IDBObjectStore.prototype.put = function () { this.transaction.abort() } }")
    show(page, CAT)
    expect(page.locator("#attachments-notice")).to_contain_text("not saved")
    assert first_picture(ask(page)) == CAT


def test_text_files_are_quoted_before_the_question_and_kept(page: Page) -> None:
    files = {"notes.md": "Café\r\n```\r\n".encode("utf-8-sig"), "Makefile": b"all:\n"}
    attach(page, files | {"old.txt": "Café".encode("cp1252"), "wide.txt": "ab".encode("utf-16-le")})
    expect(page.locator("#server-notice")).to_contain_text(
        re.compile("old.txt .* not UTF-8.*wide.txt", re.DOTALL)
    )
    page.reload()
    expect(page.locator("#attached li")).to_have_text(list(files))
    (turn,) = ask(page, "What?")["messages"]
    assert turn["content"] == "notes.md:\n````\nCafé\n```\n````\n\nMakefile:\n```\nall:\n```\n\nWhat?"
    expect(page.locator("article li")).to_have_text(list(files))
    assert {"name": "Makefile", "text": "all:\n"} in json.loads(download(page))["attachments"].values()
