"""Drives the chat page in headless Chromium, which must be on the PATH."""

import json
import mimetypes
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, FilePayload, Locator, Page, expect, sync_playwright

from programs import QUESTION
from servers import serve

CHAT = "**/v1/chat/completions"
REPORTS = {"return_progress", "timings_per_token"}
# What is typed into any prompt.
NEW_TITLE = "Renamed"
Visit = Callable[..., Page]


@pytest.fixture(scope="module")
def url(smollm_folder: Path) -> Iterator[str]:
    with serve(smollm_folder, "--alias", "SmolLM2", "--temp", "0") as server:
        yield server.url


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "install chromium"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def visit(browser: Browser, url: str) -> Iterator[Visit]:
    """Opens the page in a fresh profile. An error, or a request to any other place, fails the test."""
    faults: list[str] = []

    def opened(address: str = url, **options: object) -> Page:
        context = browser.new_context(**options)  # type: ignore[arg-type]
        context.route(lambda to: not to.startswith(address), lambda route: faults.append(route.request.url))
        context.on("weberror", lambda event: faults.append(event.error.message))
        # Chromium itself logs the failures that these tests provoke.
        provoked = re.compile("status of (4|5)|net::ERR_")
        context.on("console", lambda line: None if provoked.search(line.text) else faults.append(line.text))
        context.on("dialog", lambda dialog: dialog.accept(NEW_TITLE))
        page = context.new_page()
        page.goto(address)
        expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert not faults, faults


@pytest.fixture
def page(visit: Visit) -> Page:
    return visit()


def stored(page: Page, store: str) -> list[Any]:
    """What IndexedDB holds, once it has all that the page wrote."""
    script = """async (store) => {
        await (await import("./page/storage.js")).flush();
        const { transact } = await import("./page/database.js");
        return transact(store, "readonly", (it) => it.getAll());
    }"""
    return list(page.evaluate(script, store))


def holds_no_text(page: Page) -> bool:
    return not any(record["text"] for record in stored(page, "records")) and not page.evaluate(
        "localStorage.length"
    )


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def message(page: Page) -> Locator:
    return page.get_by_label("Message", exact=True)


def submit(page: Page, action: Locator) -> dict[str, Any]:
    """Click, wait for the answer's end, and give the request that was made."""
    with page.expect_request(CHAT) as request:
        action.click()
    expect(button(page, "Send")).to_be_visible()
    return {
        name: value for name, value in (request.value.post_data_json or {}).items() if name not in REPORTS
    }


def ask(page: Page, text: str = QUESTION) -> dict[str, Any]:
    message(page).fill(text)
    return submit(page, button(page, "Send"))


def attach(page: Page, files: dict[str, bytes]) -> None:
    with page.expect_file_chooser() as chooser:
        button(page, "Attach files").click()
    kinds = {name: mimetypes.guess_type(name)[0] or "" for name in files}
    chooser.value.set_files(
        [FilePayload(name=name, mimeType=kinds[name], buffer=data) for name, data in files.items()]
    )


def delta(**fields: str) -> object:
    return {"choices": [{"delta": fields}]}


def script(page: Page, *events: object, ending: str = "data: [DONE]\n\n") -> None:
    """Give this answer, all at once, in the server's place."""
    body = ": keep-alive\n\n" + "".join(f"data: {json.dumps(event)}\n\n" for event in events) + ending
    page.route(CHAT, lambda route: route.fulfill(body=body, content_type="text/event-stream"))


def another_tab(page: Page) -> Page:
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("body")).not_to_have_attribute("aria-busy", "true")
    return other


def go_to(page: Page, title: str) -> None:
    link = page.get_by_role("link", name=title, exact=True)
    link.click()
    expect(link).to_have_attribute("aria-current", "page")


def press_in_list(page: Page, action: str, title: str) -> None:
    page.get_by_role("link", name=title, exact=True).hover()
    button(page, f"{action} {title}").click()


def download(page: Page) -> bytes:
    """The open conversation's file."""
    row = page.locator("nav li:has([aria-current])")
    row.hover()
    with page.expect_download() as event:
        row.get_by_role("button", name="Download").click()
    return event.value.path().read_bytes()


def import_files(page: Page, files: dict[str, bytes]) -> None:
    with page.expect_file_chooser() as chooser:
        button(page, "Import").click()
    chooser.value.set_files(
        [FilePayload(name=name, mimeType="application/json", buffer=data) for name, data in files.items()]
    )
