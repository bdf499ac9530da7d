"""The chat page, in headless Chromium, against a real server. Needs `chromium` on the PATH."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Page, expect

from browsers import CHAT, Visit, ask, browser, button, delta, message, page, script, submit, url, visit
from programs import QUESTION
from servers import serve

# Fixtures, which pytest finds by name.
__all__ = ["browser", "page", "url", "visit"]

PHONE: dict[str, Any] = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}

# Markdown, and the elements that it becomes.
MARKDOWN = {
    "# One\nTwo\n---": "<h3>One</h3><h4>Two</h4>",
    "*a* **b** ***c*** ~~d~~ _e_": "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> "
    "<del>d</del> <em>e</em></p>",
    "**a (*b*) c**": "<p><strong>a (<em>b</em>) c</strong></p>",
    "2*3*4, (a)*(b)*c, a * b, a_b_c, **open": "<p>2*3*4, (a)*(b)*c, a * b, a_b_c, **open</p>",
    r"\*a\*, \[x\], C:\new": r"<p>*a*, \[x\], C:\new</p>",
    "`*a*` `` ` `` `open": "<p><code>*a*</code> <code>`</code> `open</p>",
    "3. a\n  - b\n    - c\n\n4. d": "<ol><li><p>a</p><ul><li><p>b</p><ul><li><p>c</p></li></ul></li></ul>"
    "</li><li><p>d</p></li></ol>",
    "> a\r\n> > b\r\n\r\n***": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote><hr>",
    "a | b\n--|--:\n1 | 2\\|3": "<div><table><tr><th>a</th><th>b</th></tr><tr><td>1</td><td>2|3</td></tr>"
    "</table></div>",
    "- a\n  ````md\n  ```\n   *b*\n  ````": "<ul><li><p>a</p><figure><figcaption>md<button>Copy</button>"
    "</figcaption><pre><code>```\n *b*</code></pre></figure></li></ul>",
    "[*a*](https://a.example/b_(c)), (https://a.example/_b_c). d[0](e)": "<p><a><em>a</em></a>, "
    "(<a>https://a.example/_b_c</a>). d[0](e)</p>",
}
UNFINISHED = {
    "a **b": "<p>a <strong>b</strong></p>",
    "a **b*": "<p>a <strong>b</strong></p>",
    "a **": "<p>a </p>",
    "a `b": "<p>a <code>b</code></p>",
    "a [b](https://a.exa": "<p>a b</p>",
    "a\n-": "<p>a</p>",
    "| a | b |\n|--": "<div><table><tr><th>a</th><th>b</th></tr></table></div>",
    "```\na\n``": "<figure><figcaption><button>Copy</button></figcaption><pre><code>a</code></pre></figure>",
}
# Routing delivers an answer all at once, so this feeds the page's own view a piece at a time.
GROW = """async ([text, step, finish]) => {
    const { MarkdownView } = await import("./page/markdown.js");
    const element = document.createElement("div");
    const view = new MarkdownView(element);
    for (let end = step; end < text.length; end += step) view.show(text.slice(0, end), true);
    view.show(text, !finish);
    return element.innerHTML;
}"""


def elements(html: str) -> str:
    return re.sub(r"<(\w+) [^>]*>", r"<\1>", html)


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
    expect(page.locator("#server-notice")).to_contain_text("context")
    expect(message(page)).to_have_value(text)
    expect(page.locator("article")).to_have_count(0)
    page.reload()
    expect(message(page)).to_have_value(text)


def test_failures_lose_no_text(page: Page) -> None:
    script(page, delta(content="Half"), {"error": {"message": "out of pages"}})
    ask(page)
    expect(page.locator("#server-notice")).to_have_text("out of pages")
    script(page, ending="")
    submit(page, button(page, "Regenerate"))
    expect(page.locator("#server-notice")).to_contain_text("closed before the answer ended")
    expect(page.locator(".answer")).to_have_text("Half")
    expect(page.locator(".note")).to_have_text("Interrupted")


def test_the_page_waits_for_the_model(page: Page) -> None:
    page.route("**/props", lambda route: route.fulfill(status=503, json={"error": {"message": "Loading"}}))
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Loading")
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
    expect(heading).to_have_text("The server cannot be reached.")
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


def test_markdown_is_the_same_however_it_is_cut(page: Page) -> None:
    whole = "\n\n# Next\n".join(MARKDOWN), "<h3>Next</h3>".join(MARKDOWN.values())
    for text, html in [*MARKDOWN.items(), whole]:
        for step in [1, 7, len(text)]:
            assert elements(page.evaluate(GROW, [text, step, True])) == html
    for text, html in UNFINISHED.items():
        assert elements(page.evaluate(GROW, [text, 1, False])) == html


def test_a_model_that_repeats_itself_does_not_hang_the_page(page: Page) -> None:
    for piece in ["> ", "- ", "*a ", "[a](", "`a``", "|", " ", "http://(", "_"]:
        assert "end" in page.evaluate(GROW, [piece * 20_000 + "end", 10**6, True])


def test_reasoning_is_folded_and_code_is_copied(visit: Visit) -> None:
    page = visit(permissions=["clipboard-read"])
    script(page, delta(reasoning_content="Let me see."), delta(content="So:\n```c\nif (a)\n\tb();\n```"))
    ask(page)
    expect(page.get_by_text("Let me see.")).to_be_hidden()
    page.locator("summary").click()
    expect(page.get_by_text("Let me see.")).to_be_visible()
    button(page, "Copy code").click()
    assert page.evaluate("navigator.clipboard.readText()") == "if (a)\n\tb();"


def test_text_never_becomes_markup(page: Page, url: str) -> None:
    text = '<img src=a onerror="alert(1)"> <script>alert(1)</script> &lt; [a](javascript:alert(1)) [b](//c)'
    script(page, delta(reasoning_content=text), delta(content=f"{text} ![picture]({url}/a.png)"))
    ask(page, text)
    expect(page.locator(".answer")).to_have_text(f"{text} picture")
    assert elements(page.locator(".answer").inner_html()).count("<") == len(["<p>", "<a>", "</a>", "</p>"])
    expect(page.locator(".answer a")).to_have_attribute("href", f"{url}/a.png")
    expect(page.locator(".reasoning > p *, .question *, nav a *")).to_have_count(0)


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
    assert not is_dark()
