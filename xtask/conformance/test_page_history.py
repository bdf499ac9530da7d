"""Editing a conversation on the chat page, and finding one among many."""

import json
from typing import Any

from playwright.sync_api import Page, expect

from browsers import (
    NEW_TITLE,
    Visit,
    another_tab,
    ask,
    browser,
    button,
    delta,
    go_to,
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
from programs import Record
from puppets import Puppet, begin, contents, model

# Fixtures, which pytest finds by name.
__all__ = ["browser", "model", "page", "url", "visit"]

NOON_ON_3_MAY_2026 = 1_777_809_600_000
ANSWER = (
    "Some **words** on $x^2$, and a list:\n\n- one\n- two\n\n```python\nprint(1)\n```\n\n" + "More. " * 100
)
LONGEST_TASK = """() => {
    window.longest = 0;
    const note = (list) => { longest = Math.max(longest, ...list.getEntries().map((it) => it.duration)) };
    new PerformanceObserver(note).observe({ type: "longtask", buffered: true });
}"""


def conversation(questions: list[str], updated: int) -> dict[str, Any]:
    turns = [{"question": question, "reasoning": "", "answer": ANSWER, "note": ""} for question in questions]
    return {"version": 1, "updated": updated, "turns": turns}


def import_all(page: Page, conversations: list[dict[str, Any]]) -> None:
    import_files(page, {"all.json": json.dumps({"version": 2, "conversations": conversations}).encode()})
    expect(page.get_by_role("status")).to_have_text(f"Imported {len(conversations)} of {len(conversations)}")


def test_an_edited_question_is_a_branch_beside_the_first(page: Page) -> None:
    script(page, delta(content="Yes."))
    for text in ["One", "Tow", "Three"]:
        ask(page, text)
    message(page).fill("Unsent")
    button(page, "Edit question").nth(1).click()
    expect(message(page)).to_have_value("Tow")
    message(page).fill("Two")
    page.reload()
    expect(page.locator(".edited .question")).to_have_text("Tow")
    assert contents(submit(page, button(page, "Send"))) == ["One", "Yes.", "Two"]
    expect(page.locator(".question")).to_have_text(["One", "Two"])
    expect(message(page)).to_have_value("Unsent")
    button(page, "Earlier answer").click()
    expect(page.locator(".question")).to_have_text(["One", "Tow", "Three"])

    # A refused edit is still an edit, of the branch that was shown.
    script(page, {"error": {"message": "no"}})
    button(page, "Edit question").first.click()
    ask(page, "Zero")
    expect(message(page)).to_have_value("Zero")
    expect(page.locator(".question")).to_have_text(["One", "Tow", "Three"])
    button(page.locator("main"), "Cancel").click()
    expect(message(page)).to_have_value("Unsent")


def test_a_stopped_answer_is_continued(page: Page, model: Puppet) -> None:
    begin(page, model, "Count").say("One, ")
    expect(page.locator(".answer")).to_have_text("One,")
    button(page, "Stop").click()
    button(page, "Continue").click()
    answer = model.next_answer(page)
    assert contents(answer.request) == ["Count", "One, "]
    answer.end("two.")
    expect(button(page, "Regenerate")).to_be_visible()
    page.reload()
    expect(page.locator(".answer")).to_have_text("One, two.")
    expect(button(page, "Continue")).to_have_count(0)


def test_a_deleted_turn_takes_no_other_with_it(page: Page) -> None:
    script(page, delta(content="Yes."))
    for text in ["One", "Two", "Three"]:
        ask(page, text)
    script(page, delta(content="No."))
    submit(page, button(page, "Regenerate"))
    button(page, "Delete turn").nth(1).click()
    expect(page.locator(".answer")).to_have_text(["Yes.", "No."])
    button(page, "Delete turn").last.click()
    page.reload()
    assert contents(ask(page, "Four")) == ["One", "Yes.", "Three", "Yes.", "Four"]


def test_conversations_are_dated_renamed_searched_and_all_exported(page: Page, visit: Visit) -> None:
    import_all(page, [conversation(["Rye", "And BARLEY?"], NOON_ON_3_MAY_2026)])
    button(page, "New conversation").click()
    script(page, delta(content="Porridge."))
    ask(page, "Oats")
    expect(page.locator("nav time")).to_contain_text(["Today, ", "May 3, 2026"])
    other = another_tab(page)
    press_in_list(page, "Rename", "Rye")
    expect(other.locator("nav a")).to_have_text(["Oats", NEW_TITLE])
    for query, titles in [
        ("barley rye", [NEW_TITLE]),
        ("renamed", [NEW_TITLE]),
        ("PORR", ["Oats"]),
        ("spelt", []),
    ]:
        page.get_by_label("Search conversations").fill(query)
        expect(page.locator("nav a")).to_have_text(titles)

    with page.expect_download() as event:
        button(page, "Export all").click()
    elsewhere, file = visit(), event.value.path().read_bytes()
    import_files(elsewhere, {"all.json": file, "again.json": file})
    expect(elsewhere.locator("nav a")).to_have_text(["Oats", NEW_TITLE])
    go_to(elsewhere, NEW_TITLE)
    expect(elsewhere.locator(".question")).to_have_text(["Rye", "And BARLEY?"])


def test_many_conversations_and_a_long_one_cause_no_pause(
    page: Page, model: Puppet, record_property: Record
) -> None:
    long = conversation([f"Question {number}" for number in range(200)], NOON_ON_3_MAY_2026)
    import_all(page, [long, *(conversation([f"Topic {number}."] * 5, number + 1) for number in range(499))])
    stored(page, "records")
    page.add_init_script(f"({LONGEST_TASK})()")
    page.reload()
    expect(page.locator("article")).to_have_count(200)
    expect(page.locator("article").last).to_be_in_viewport()
    button(page, "Show older").click()
    expect(page.locator("nav a")).to_have_count(100)
    page.get_by_label("Search conversations").press_sequentially("topic 77.")
    expect(page.locator("#found")).to_have_text("5 found")
    answer = begin(page, model, "More")
    for word in ANSWER.split(" "):
        answer.say(f"{word} ")
        page.wait_for_timeout(5)
    answer.end("End.")
    expect(button(page, "Regenerate")).to_be_visible()
    record_property("longest task, ms", page.evaluate("longest"))
    # What a keystroke or a token draws is the measure that a busy machine cannot change.
    page.evaluate("""() => {
        window.changes = 0;
        const options = { subtree: true, childList: true, characterData: true };
        new MutationObserver((all) => { changes += all.length }).observe(document.body, options);
    }""")
    page.keyboard.type("abc")
    assert page.evaluate("changes") < 10
