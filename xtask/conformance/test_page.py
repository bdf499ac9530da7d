"""The chat page, in headless Chromium, against a real server. Needs `chromium` on the PATH."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Page, Route, expect

from browsers import (
    CHAT,
    Visit,
    ask,
    browser,
    button,
    delta,
    download,
    message,
    page,
    script,
    submit,
    url,
    visit,
)
from programs import QUESTION
from servers import serve

# Fixtures, which pytest finds by name.
__all__ = ["browser", "page", "url", "visit"]

PHONE: dict[str, Any] = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


def test_a_conversation_with_settings_survives_a_reload(page: Page) -> None:
    expect(page.get_by_role("heading", level=1)).to_have_text("SmolLM2")
    assert ask(page) == {"messages": [{"role": "user", "content": QUESTION}], "stream": True}
    expect(page.locator(".answer")).to_contain_text("Paris")
    expect(page.locator(".note")).to_have_text(re.compile(r"^\d+ tokens · \d+\.\d tokens/s$"))

    button(page, "Settings").click()
    expect(page.get_by_label("Top-p")).to_have_attribute("placeholder", "0.95")
    page.get_by_label("System prompt").fill("Be brief.")
    sampling = {"temperature": 0, "top_k": 5, "top_p": 0.5, "min_p": 0.1, "repeat_penalty": 1.1}
    sampling |= {"max_tokens": 3, "seed": 7}
    for name, value in sampling.items():
        page.locator(f"[name={name}]").fill(str(value))
    button(page, "Done").click()

    first = page.locator(".answer").inner_text()
    page.reload()
    request = ask(page, "And of Germany?")
    assert [turn["content"].strip() for turn in request["messages"]] == [
        "Be brief.",
        QUESTION,
        first,
        "And of Germany?",
    ]
    assert request.items() >= sampling.items()
    expect(page.locator(".note").last).to_contain_text("Cut off at the token limit · 3 tokens")
    assert submit(page, button(page, "Regenerate")) == request
    expect(page.locator("article")).to_have_count(2)


@pytest.mark.parametrize("note", ["Stopped", "Interrupted"])
def test_an_answer_streams_and_is_kept_when_cut_short(page: Page, note: str) -> None:
    endless = {"ignore_eos": True}
    page.route(CHAT, lambda route: route.continue_(post_data=(route.request.post_data_json or {}) | endless))
    page.keyboard.type("Tell a story.")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-busy=true] .answer")).to_contain_text(re.compile(".{20}"))
    start = page.locator(".answer").inner_text()[:15]
    if note == "Stopped":
        button(page, "Stop").click()
        expect(button(page, "Regenerate")).to_be_visible()
    page.reload()
    expect(page.locator(".note")).to_have_text(note)
    expect(page.locator(".answer")).to_contain_text(start)


def test_a_key_is_asked_for_until_it_is_right(visit: Visit, smollm_folder: Path) -> None:
    with serve(smollm_folder, "--api-key", "right", "--temp", "0") as server:
        page = visit(server.url)
        for key, reason in [("wrong", "Enter the key"), ("right", "refused")]:
            expect(page.get_by_role("dialog")).to_contain_text(reason)
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).not_to_have_text("kvern")
        page.reload()
        ask(page)
        expect(page.locator(".answer")).to_contain_text("Paris")


def test_a_refused_message_goes_back_to_its_author(page: Page) -> None:
    text = "1234567890" * 1000
    ask(page, text)
    expect(page.locator("#server-notice")).to_contain_text("the context holds 8,192. Shorten your")
    expect(message(page)).to_have_value(text)
    expect(page.locator("article")).to_have_count(0)
    page.reload()
    expect(message(page)).to_have_value(text)


def test_failures_lose_no_text(page: Page) -> None:
    script(page, delta(content="Half"), {"error": {"message": "out of pages"}})
    ask(page)
    expect(page.locator("#server-notice")).to_have_text("The model could not answer: out of pages.")
    script(page, ending="")
    submit(page, button(page, "Regenerate"))
    expect(page.locator("#server-notice")).to_contain_text("closed before the answer ended")
    expect(page.locator(".answer")).to_have_text("Half")
    expect(page.locator(".note")).to_have_text("Interrupted")


@pytest.mark.parametrize(("status", "words"), [(429, "busy"), (413, "too large"), (502, "not answering")])
def test_an_error_is_worded_for_a_person(page: Page, status: int, words: str) -> None:
    page.route(CHAT, lambda route: route.fulfill(status=status, body="<html>"))
    ask(page)
    expect(page.locator("#server-notice")).to_contain_text(words)
    expect(message(page)).to_have_value(QUESTION)


def test_a_long_prompt_shows_its_progress_and_an_answer_its_rate_and_the_context(page: Page) -> None:
    page.evaluate("""() => {
        window.shown = new Set();
        const note = () => shown.add(document.querySelector("[aria-busy=true] .progress")?.textContent ?? "");
        new MutationObserver(note).observe(document.body, { subtree: true, childList: true });
    }""")
    ask(page, "Rye is a grain. " * 250 + QUESTION)
    shown = "|".join(page.evaluate("[...shown]"))
    assert re.search(r"Reading the conversation: [1-9]\d%.*\|\d+ tokens · \d+\.\d tokens/s", shown), shown
    expect(page.locator("#context")).to_have_text(re.compile(r"1,\d{3} / 8,192"))
    button(page, "New conversation").click()
    expect(page.locator("#context")).to_be_hidden()


def test_a_cut_answer_goes_on_as_if_it_had_not_been_cut(page: Page) -> None:
    question = "Name three grains."
    for limit, action in [("12", "Send"), ("6", "Regenerate"), ("6", "Continue")]:
        button(page, "Settings").click()
        page.get_by_label("Token limit").fill(limit)
        button(page, "Done").click()
        message(page).fill(question if action == "Send" else "")
        submit(page, button(page.locator("main"), action))
    whole, continued = json.loads(download(page))["turns"]
    assert continued["answer"] == whole["answer"]


def test_a_model_is_chosen_among_many_and_seen_to_load(
    visit: Visit, smollm_folder: Path, tmp_path: Path
) -> None:
    for name in ["oat", "rye"]:
        (tmp_path / name).symlink_to(smollm_folder)
    with serve("--models-dir", tmp_path, "--temp", "0") as server:
        page, held = visit(server.url), list[Route]()
        chooser, state = page.get_by_role("combobox", name="Model"), page.locator("#model-state")
        expect(chooser.locator("option")).to_have_text(["oat", "rye"])
        expect(state).to_have_text("Not loaded yet")
        page.route("**/models/load", lambda route: held.append(route))  # noqa: PLW0108
        chooser.select_option("rye")
        expect(state).to_have_text("Loading…")
        held[0].continue_()
        expect(state).to_be_empty()
        server.post("/models/unload", {"model": "rye"})
        page.reload()
        assert ask(page)["model"] == "rye"
        expect(page.locator(".answer")).to_contain_text("Paris")
        expect(page.locator(".note")).to_contain_text("· rye")


def test_the_page_waits_for_the_model(page: Page) -> None:
    page.route("**/props", lambda route: route.fulfill(status=503, json={"error": {"message": "Loading"}}))
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("kvern")
    expect(page.locator("#model-state")).to_have_text("Loading…")
    page.unroute("**/props")
    expect(page.get_by_role("heading", level=1)).to_have_text("SmolLM2")


def test_the_page_follows_a_restart_and_tells_a_full_context_from_a_limit(
    visit: Visit, smollm_folder: Path
) -> None:
    with serve(smollm_folder, "--alias", "Before", "--top-k", "7") as before:
        page = visit(before.url)
        heading = page.get_by_role("heading", level=1)
        expect(heading).to_have_text("Before")
    ask(page)
    expect(heading).to_contain_text("The server cannot be reached.")
    expect(page.get_by_label("Top-k")).to_have_attribute("placeholder", "")

    flags = ["--port", str(urlsplit(before.url).port), "--alias", "After", "-c", "48", "--ignore-eos"]
    with serve(smollm_folder, *flags, "--top-k", "9"):
        expect(heading).to_have_text("After")
        expect(page.get_by_label("Top-k")).to_have_attribute("placeholder", "9")
        # The prompt has 37 tokens, which the later answers find in the prefix cache.
        full = "Cut off: the context is full · 11 tokens"
        for limit, note in [("", full), ("10", "Cut off at the token limit · 10 tokens"), ("500", full)]:
            button(page, "Settings").click()
            page.get_by_label("Token limit").fill(limit)
            button(page, "Done").click()
            submit(page, button(page, "Regenerate"))
            expect(page.locator(".note")).to_contain_text(note)


def test_an_invalid_setting_is_never_saved(page: Page) -> None:
    script(page, delta(content="Yes."))
    button(page, "Settings").click()
    page.get_by_label("Top-p").fill("0.5")
    button(page, "Done").click()
    wrong = {"top_p": "15", "temperature": "101", "repeat_penalty": "0", "top_k": "1.5", "seed": "1e"}
    for reloads in [False, True]:
        button(page, "Settings").click()
        for name, value in wrong.items():
            page.locator(f"[name={name}]").select_text()
            page.keyboard.type(value)
        button(page, "Done").click()
        expect(page.get_by_role("dialog")).to_be_visible()
        if reloads:
            page.reload()
        else:
            page.keyboard.press("Escape")
        request = ask(page)
        assert {name: request[name] for name in wrong if name in request} == {"top_p": 0.5}
        expect(page.locator("#settings-notice")).to_be_empty()


def test_an_invalid_setting_that_was_saved_is_named_and_not_used(page: Page) -> None:
    page.evaluate("""localStorage['kvern.settings'] = '{"version": 1, "top_p": "15", "top_k": "3"}'""")
    page.reload()
    expect(page.locator("#settings-notice")).to_contain_text("Top-p was saved as 15")
    script(page, delta(content="Yes."))
    assert ask(page).keys() == {"messages", "stream", "top_k"}


@pytest.mark.parametrize("bound", ["min", "max"])
def test_the_server_takes_every_setting_that_the_form_does(page: Page, url: str, bound: str) -> None:
    button(page, "Settings").click()
    for field in page.locator("#settings input").all():
        field.fill(field.get_attribute(bound) or "1e300")
    button(page, "Done").click()
    script(page, delta(content="Yes."))
    request = ask(page) | {"grammar": 'root ::= "a"'}
    assert len(request) == 10
    reply = page.request.post(f"{url}/v1/chat/completions", data=request)
    assert reply.ok, reply.text()


def test_a_phone_never_scrolls_sideways(visit: Visit) -> None:
    page = visit(**PHONE)
    wide = "w" * 200
    script(page, delta(content=f"{wide} `{wide}`\n```{wide}\n{wide}\n```\n|{wide}|\n|-|"))
    ask(page, wide)
    for selector in ["html", "#scroller"]:
        assert page.locator(selector).evaluate("element => element.scrollWidth") == 360
    expect(button(page, "Regenerate")).to_be_in_viewport()
    button(page, "Conversations").tap()
    button(page, "New conversation").tap()
    expect(page.get_by_role("navigation")).to_be_hidden()


def test_the_theme_follows_the_system_unless_chosen(page: Page) -> None:
    def is_dark() -> bool:
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return all(int(channel) < 128 for channel in re.findall(r"\d+", colour))

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    button(page, "Settings").click()
    page.get_by_label("Theme").select_option("Light")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")
    assert not is_dark()
