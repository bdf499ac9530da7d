"""That the chat page loses nothing to a reload, another tab, a full storage or an upgrade.

`page_version_1` holds what the page of kvern 0.1.0 left in `localStorage`, and the files that it downloaded.
"""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import Page, Route, expect

from browsers import (
    Visit,
    another_tab,
    ask,
    browser,
    button,
    delta,
    download,
    go_to,
    holds_no_text,
    import_files,
    message,
    page,
    press_in_list,
    script,
    stored,
    submit,
    url,
    visit,
)
from programs import QUESTION
from puppets import Puppet, begin, contents, model

# Fixtures, which pytest finds by name.
__all__ = ["browser", "model", "page", "url", "visit"]

VERSION_1 = Path(__file__).with_name("page_version_1")
DOWNLOADS = sorted(VERSION_1.glob("kvern-*.json"))


def fill_storage(page: Page) -> None:
    """Leave no room in localStorage, and none in IndexedDB until the conversation called Large is deleted."""
    turn = {"question": "Large", "reasoning": "", "answer": "", "note": ""}
    import_files(page, {"a.json": json.dumps({"version": 1, "updated": 1, "turns": [turn]}).encode()})
    button(page, "New conversation").click()
    expect(page.locator("nav a")).to_have_text(["Large"])
    stored(page, "records")
    page.evaluate("localStorage.setItem('other', 'a'.repeat(5 * 2 ** 20 - 100))")
    # Chromium notices a lower quota only now and then, so this plays its part.
    script = """() => {
        const { put } = IDBObjectStore.prototype;
        IDBObjectStore.prototype.put = function (entry) {
            if (entry.text === null && entry.key.startsWith("kvern.conversation.")) localStorage.other = "";
            const isRefused = localStorage.other && entry.text !== null;
            return isRefused ? this.transaction.abort() : put.call(this, entry);
        };
    }"""
    page.context.add_init_script(f"({script})()")
    page.evaluate(script)


def test_a_question_survives_a_reload_before_its_first_token(page: Page, model: Puppet) -> None:
    for count, text in enumerate(["First", "Second"], start=1):
        begin(page, model, text)
        page.reload()
        expect(page.locator(".question").last).to_have_text(text)
        expect(page.locator(".note").last).to_have_text("Interrupted")
        expect(message(page)).to_have_value("")
        button(page, "Regenerate").click()
        model.next_answer(page).end("Yes.")
        expect(page.locator(".answer")).to_have_text(["Yes."] * count)
        expect(button(page, "Earlier answer")).to_have_count(0)


def test_unsent_text_stays_with_its_conversation(page: Page) -> None:
    script(page, delta(content="Yes."))
    ask(page, "First")
    message(page).fill("For the first\n")
    button(page, "New conversation").click()
    expect(message(page)).to_have_value("")
    page.keyboard.type("Not yet")
    page.reload()
    expect(message(page)).to_have_value("Not yet")
    go_to(page, "First")
    expect(message(page)).to_have_value("For the first\n")

    other = another_tab(page)
    message(other).fill("Changed")
    expect(message(page)).to_have_value("Changed")
    submit(page, button(page, "Send"))
    expect(message(other)).to_have_value("")

    go_to(page, "Draft: Not yet")
    expect(message(page)).to_have_value("Not yet")
    message(page).fill("")
    expect(page.locator("nav a")).to_have_text(["First"])
    go_to(page, "First")
    message(page).fill("Secret")
    press_in_list(page, "Delete", "First")
    expect(message(page)).to_have_value("")
    assert holds_no_text(page)


def test_earlier_answers_stay_with_what_followed_them(page: Page, model: Puppet) -> None:
    answers = page.locator(".answer")
    begin(page, model, "Question").end("One\n\nin\n\nfour\n\nparts")
    button(page, "Regenerate").click()
    model.next_answer(page).say("Tw")
    expect(answers).to_have_text("Tw")
    page.reload()
    expect(page.locator(".number")).to_have_text("2 / 2")
    # An answer that never starts leaves nothing behind.
    button(page, "Regenerate").click()
    model.next_answer(page)
    page.reload()
    expect(answers).to_have_text("Tw")
    begin(page, model, "After two").end("Three")
    expect(button(page, "Send")).to_be_visible()

    button(page, "Earlier answer").click()
    expect(answers.locator("p")).to_have_text(["One", "in", "four", "parts"])
    expect(button(page, "Earlier answer")).to_be_focused()
    page.reload()
    answer = begin(page, model, "After one")
    assert contents(answer.request) == ["Question", "One\n\nin\n\nfour\n\nparts", "After one"]
    answer.end("Four")
    expect(button(page, "Send")).to_be_visible()
    button(page, "Later answer").click()
    expect(answers).to_have_text(["Tw", "Three"])
    expect(page.locator(".question")).to_have_text(["Question", "After two"])


def test_answers_go_on_in_conversations_that_are_not_open(page: Page, model: Puppet) -> None:
    answers = {}
    for text in ["First", "Second", "Third"]:
        answers[text] = begin(page, model, text)
        button(page, "New conversation").click()
    expect(page.locator("nav .answering")).to_have_count(3)
    answers["First"].say("One, ")
    answers["Second"].end("Two.")
    answers["Third"].fail("out of pages")
    expect(page.locator("nav .answering")).to_have_count(1)
    expect(page.locator("article, #server-notice:not(:empty)")).to_have_count(0)
    expect(message(page)).to_have_value("")

    go_to(page, "Draft: Third")
    expect(page.locator("#server-notice")).to_contain_text("out of pages")
    go_to(page, "First")
    expect(page.locator("[aria-busy=true] .answer")).to_have_text("One,")
    answers["First"].end("and more.")
    expect(button(page, "Send")).to_be_visible()
    page.reload()
    expect(page.locator(".answer")).to_have_text("One, and more.")
    go_to(page, "Second")
    expect(page.locator(".answer")).to_have_text("Two.")


@pytest.mark.parametrize("is_full", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_tabs_share_a_conversation(page: Page, model: Puppet, *, is_full: bool) -> None:
    if is_full:
        fill_storage(page)
    answer = begin(page, model, "First")
    answer.say("One, ")
    other = another_tab(page)
    expect(other.locator("nav .answering")).to_have_count(1)
    go_to(other, "First")
    message(other).fill("Second")
    other.keyboard.press("Enter")
    answer.say("two")
    expect(other.locator("[aria-busy=true] .answer")).to_have_text("One, two")
    button(other, "Stop").click()
    answer.wait_until_dropped(page)

    button(other, "Send").click()
    answer = model.next_answer(other)
    assert contents(answer.request) == ["First", "One, two", "Second"]
    answer.end("Three")
    for tab in [page, other]:
        expect(tab.locator(".answer")).to_have_text(["One, two", "Three"])
        expect(tab.locator(".note")).to_have_text(["Stopped", ""])
        expect(tab.locator("nav a")).to_have_count(1 + is_full)


@pytest.mark.parametrize("words", ["One", pytest.param("", marks=pytest.mark.exhaustive)])
def test_a_deleted_conversation_stays_deleted(page: Page, model: Puppet, words: str) -> None:
    answer = begin(page, model, "First")
    answer.say(words)
    other = another_tab(page)
    press_in_list(other, "Delete", "First")
    answer.wait_until_dropped(page)
    expect(page.locator("article, nav li")).to_have_count(0)
    expect(message(page)).to_have_value("")
    page.reload()
    assert holds_no_text(page)


def test_a_deletion_wins_over_a_save_that_crosses_it(page: Page) -> None:
    script(page, delta(content="Yes."))
    ask(page, "First")
    other, (record,) = another_tab(page), [it for it in stored(page, "records") if it["text"]]
    # It saves the record again, without having heard.
    other.evaluate("() => { MessageEvent.prototype.__defineGetter__('data', () => undefined) }")
    press_in_list(page, "Delete", "First")
    assert holds_no_text(page)
    other.evaluate(
        "async ({ key, text }) => (await import('./page/storage.js')).writeText(key, text)", record
    )
    assert holds_no_text(other)
    other.reload()
    page.reload()
    for tab in [page, other]:
        expect(tab.locator("nav li")).to_have_count(0)


@pytest.mark.parametrize("says_goodbye", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
def test_a_tab_takes_over_from_one_that_is_gone(page: Page, model: Puppet, *, says_goodbye: bool) -> None:
    begin(page, model, "First").say("One")
    other = another_tab(page)
    expect(other.locator("[aria-busy=true] .answer")).to_have_text("One")
    if not says_goodbye:
        page.evaluate("() => { BroadcastChannel.prototype.postMessage = () => {} }")
    page.close()
    expect(button(other, "Regenerate")).to_be_visible()
    expect(other.locator(".answer")).to_have_text("One")
    expect(other.locator(".note")).to_have_text("Interrupted")


def test_a_double_click_counts_once(page: Page, model: Puppet) -> None:
    message(page).fill("First")
    button(page, "Send").dblclick(delay=50)
    answer = model.next_answer(page)
    expect(page.locator("[aria-busy=true] .question")).to_have_text("First")
    button(page, "Stop").dblclick(delay=50)
    answer.wait_until_dropped(page)
    expect(message(page)).to_have_value("First")
    expect(page.locator("article")).to_have_count(0)


def test_conversations_are_listed_switched_and_deleted_in_every_tab(page: Page) -> None:
    other = another_tab(page)
    script(page, delta(content="Yes."))
    ask(page, "First")
    button(page, "New conversation").click()
    assert len(ask(page, "Second")["messages"]) == 1
    expect(other.locator("nav a")).to_have_text(["Second", "First"])
    page.get_by_role("link", name="First").click()
    expect(page.locator(".question")).to_have_text("First")
    button(page, "Delete First").click()
    expect(page.locator("article")).to_have_count(0)
    expect(other.locator("nav a")).to_have_text(["Second"])


@pytest.mark.parametrize("record", ['{"version": 1, "tur', '{"version": 3}', '{"version": 1, "turns": [3]}'])
def test_an_unreadable_conversation_is_kept(page: Page, record: str) -> None:
    page.evaluate("text => localStorage.setItem('kvern.conversation.a', text)", record)
    page.reload()
    page.get_by_role("link", name="Unreadable conversation").click()
    expect(page.locator("#server-notice")).to_contain_text("damaged")
    with page.expect_download() as event:
        button(page, "Download Unreadable conversation").click()
    assert event.value.path().read_text() == record


def test_full_storage_is_reported_and_room_can_be_made(page: Page) -> None:
    fill_storage(page)
    script(page, delta(content="Yes."))
    ask(page)
    expect(page.locator("#storage-notice")).to_contain_text("Not saved")
    # A second tab has it too, and so outlives the first.
    first, page = page, another_tab(page)
    expect(page.locator("#storage-notice")).to_contain_text("Not saved")
    first.close()
    press_in_list(page, "Delete", "Large")
    expect(page.locator("#storage-notice")).to_be_empty()
    page.reload()
    go_to(page, QUESTION)
    expect(page.locator(".answer")).to_have_text("Yes.")


def test_words_outlive_a_tab_that_the_database_never_answered(page: Page) -> None:
    page.evaluate("() => { IDBDatabase.prototype.transaction = () => { throw new DOMException() } }")
    script(page, delta(content="Yes."))
    ask(page, "First")
    message(page).fill("Unsent")
    page.reload()
    expect(page.locator(".answer")).to_have_text("Yes.")
    expect(message(page)).to_have_value("Unsent")
    assert len(stored(page, "records")) == 2
    assert page.evaluate("localStorage.length") == 0


def test_what_is_typed_before_the_page_is_ready_is_kept(page: Page) -> None:
    held: list[Route] = []
    page.route("**/main.js", lambda route: held.append(route))  # noqa: PLW0108
    page.reload(wait_until="commit")
    message(page).fill("Early")
    held[0].continue_()
    expect(page.locator("nav a")).to_have_text(["Draft: Early"])
    expect(message(page)).to_have_value("Early")


def test_a_browser_that_refuses_storage_can_still_chat(page: Page) -> None:
    page.add_init_script("""
        for (const name of ["localStorage", "sessionStorage", "indexedDB", "BroadcastChannel"]) {
            Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError") } });
        }
    """)
    page.reload()
    script(page, delta(content="Yes."))
    ask(page, "First")
    expect(page.locator("#storage-notice")).to_contain_text("Not saved")
    assert json.loads(download(page))["turns"][0]["answer"] == "Yes."


def test_a_download_is_imported_with_every_branch_and_its_draft(page: Page, visit: Visit) -> None:
    script(page, delta(reasoning_content="Hm."), delta(content="One"))
    ask(page, "First")
    script(page, delta(content="Two"))
    submit(page, button(page, "Regenerate"))
    button(page, "Earlier answer").click()
    message(page).fill("Unsent")
    file = download(page)

    elsewhere = visit()
    import_files(elsewhere, {"a.json": file, "again.json": file})
    expect(elsewhere.get_by_role("status")).to_have_text("Imported 2 of 2")
    elsewhere.reload()
    expect(elsewhere.locator("nav a")).to_have_text(["First"])
    assert download(elsewhere) == file
    expect(message(elsewhere)).to_have_value("Unsent")
    button(elsewhere, "Later answer").click()
    expect(elsewhere.locator(".answer")).to_have_text("Two")

    # An older copy never replaces what has been said since.
    ask(page, "Second")
    import_files(page, {"a.json": file})
    expect(page.locator("nav a")).to_have_text(["First", "First"])
    page.locator("nav a").first.click()
    expect(page.locator(".question")).to_have_text(["First", "Second"])


def test_a_file_that_cannot_be_imported_is_named_with_its_fault(page: Page) -> None:
    turn = {"id": "a", "parent": None, "question": "Café", "reasoning": "", "answer": "", "note": ""}

    def file(**changes: object) -> str:
        return json.dumps(
            {"version": 2, "updated": 1, "leaf": "a", "turns": [turn]} | changes, ensure_ascii=False
        )

    faults = {
        b"": "not JSON",
        file()[:-9].encode(): "not JSON",
        file().encode("cp1252"): "not UTF-8",
        b"null": "not a conversation",
        b'[{"role": "user"}]': "not a conversation",
        file(version=3).encode(): "version 3",
        file(version="1").encode(): 'not version "1"',
        file(updated="today").encode(): "“updated”",
        file(turns={}).encode(): "“turns”",
        file(turns=[]).encode(): "empty",
        file(turns=[turn, None]).encode(): "turn 2",
        file(version=1, turns=[turn | {"answer": 4}]).encode(): "turn 1 has no text for “answer”",
        file(turns=[turn, turn]).encode(): "turn 2 has the id",
        file(turns=[turn | {"parent": "a"}]).encode(): "the parent of turn 1",
        file(leaf="b").encode(): "“leaf”",
        file(draft=[]).encode(): "“draft”",
    }
    files = {f"{index}.json": data for index, data in enumerate(faults)}
    import_files(page, {"notepad.json": file().encode("utf-8-sig")} | files)
    expect(page.get_by_role("status")).to_have_text(f"Imported 1 of {len(faults) + 1}")
    lines = page.locator("#server-notice").inner_text().splitlines()
    for line, name, fault in zip(lines, files, faults.values(), strict=True):
        assert line.startswith(f"{name} was not imported: ")
        assert fault in line
    expect(page.locator("nav a")).to_have_text(["Café"])


@pytest.mark.parametrize("how", ["saved", "downloaded"])
def test_conversations_of_version_1_open_whole(page: Page, how: str) -> None:
    old_storage = json.loads((VERSION_1 / "localStorage.json").read_bytes())
    if how == "saved":
        page.evaluate("records => { Object.assign(localStorage, records) }", old_storage)
    else:
        import_files(page, {path.name: path.read_bytes() for path in DOWNLOADS})
        expect(page.get_by_role("status")).to_have_text("Imported 3 of 3")
    page.reload()
    script(page, delta(content="New."))
    settings = {"top_p": 0.5, "max_tokens": 12} if how == "saved" else {}
    system = ["Be brief."] if how == "saved" else []

    records = sorted((json.loads(path.read_bytes()) for path in DOWNLOADS), key=lambda old: old["updated"])
    for turns in (record["turns"] for record in records):
        # The oldest is last, until it is continued.
        page.locator("nav a").last.click()
        expect(page.locator(".question")).to_have_text([turn["question"] for turn in turns])
        for article, turn in zip(page.locator("article").all(), turns, strict=True):
            for part, text in turn.items():
                shown = article.locator(f".{part}").text_content() or ""
                assert re.search(".*".join(re.findall(r"\w+", text)), shown, re.DOTALL)

        request = ask(page, "More")
        said = [turn[part] for turn in turns for part in ["question", "answer"]]
        assert contents(request) == [*system, *said, "More"]
        assert request.items() >= settings.items()
        *kept, _ = json.loads(download(page))["turns"]
        assert all(new.items() >= old.items() for new, old in zip(kept, turns, strict=True))
    expect(page.locator("nav a")).to_have_count(3)
    stored(page, "records")
    assert page.evaluate("localStorage.length") == 0

    # A tab with the old page saves them again. They come beside those that were continued, and replace none.
    page.evaluate("records => { Object.assign(localStorage, records) }", old_storage)
    page.reload()
    expect(page.locator("nav a")).to_have_count(6)
