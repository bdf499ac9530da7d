"""How the chat page shows a model's text."""

import re

from playwright.sync_api import Page, expect

from browsers import Visit, ask, browser, button, delta, page, script, url, visit

# Fixtures, which pytest finds by name.
__all__ = ["browser", "page", "url", "visit"]

# Markdown, and the elements that it becomes.
MARKDOWN = {
    "# One\nTwo\n---": "<h3>One</h3><h4>Two</h4>",
    "*a* **b** ***c*** ~~d~~ _e_": "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> "
    "<del>d</del> <em>e</em></p>",
    "**a (*b*) c**": "<p><strong>a (<em>b</em>) c</strong></p>",
    "2*3*4, (a)*(b)*c, a * b, a_b_c, **open": "<p>2*3*4, (a)*(b)*c, a * b, a_b_c, **open</p>",
    r"\*a\*, C:\new": r"<p>*a*, C:\new</p>",
    "[1]: Notes": "<p>[1]: Notes</p>",
    "`*a*` `` ` `` `open": "<p><code>*a*</code> <code>`</code> `open</p>",
    "3. a\n   - b\n     - c\n\n4. d": "<ol><li><p>a</p><ul><li><p>b</p><ul><li><p>c</p></li></ul></li>"
    "</ul></li><li><p>d</p></li></ol>",
    "> a\r\n> > b\r\n\r\n***": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote><hr>",
    "a | b\n--|--:\n1 | 2\\|3": "<div><table><thead><tr><th>a</th><th>b</th></tr></thead><tbody>"
    "<tr><td>1</td>"
    "<td>2|3</td></tr></tbody></table></div>",
    "- a\n  ````rye\n  ```\n   *b*\n  ````": "<ul><li><p>a</p><figure><figcaption>rye<button>Copy</button>"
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
    "$$\na\n- b\n# c\n+ d": "<p>\na\n- b\n# c\n+ d</p>",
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


def test_markdown_is_the_same_however_it_is_cut(page: Page) -> None:
    whole = "\n\n# Next\n".join(MARKDOWN), "<h3>Next</h3>".join(MARKDOWN.values())
    for text, html in [*MARKDOWN.items(), whole]:
        for step in [1, 7, len(text)]:
            assert elements(page.evaluate(GROW, [text, step, True])) == html
    for text, html in UNFINISHED.items():
        assert elements(page.evaluate(GROW, [text, 1, False])) == html


def test_a_model_that_repeats_itself_does_not_hang_the_page(page: Page) -> None:
    for piece in [
        "> ",
        "- ",
        "*a ",
        "[a](",
        "`a``",
        "|",
        " ",
        "http://(",
        "_",
        "$a ",
        "\\[",
        "$$\n",
        "**a *",
    ]:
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
    text = '<img src=a onerror="alert(1)"> <script>alert(1)</script> [a](javascript:alert(1)) [b](//c)'
    script(page, delta(reasoning_content=text), delta(content=f"{text} ![picture]({url}/a.png)"))
    ask(page, text)
    expect(page.locator(".answer")).to_have_text(f"{text} picture")
    assert elements(page.locator(".answer").inner_html()).count("<") == len(["<p>", "<a>", "</a>", "</p>"])
    expect(page.locator(".answer a")).to_have_attribute("href", f"{url}/a.png")
    expect(page.locator(".reasoning > p *, .question *, nav a *")).to_have_count(0)


def test_formulas_code_and_tasks_are_drawn(page: Page) -> None:
    formulas = (
        "$x^2$, \\(a_1 * b_2\\) for $5 or $6\n$$\n\\frac{1}{2}\n- y\n$$\n\\[ \\sqrt z \\]\n\n$\\nonsense{$"
    )
    script(page, delta(content=f"{formulas}\n\n- [x] Rye\n- [ ] Oats\n\n```python\nreturn 'a'\n```"))
    ask(page)
    answer = page.locator(".answer")
    expect(answer.locator("math :is(msup, msub, mfrac, msqrt)")).to_have_text(["x2", "a1", "b2", "12", "z"])
    expect(answer.locator(".display math")).to_have_count(2)
    expect(answer).to_contain_text("for $5 or $6")
    expect(answer.locator(".formula code")).to_have_text("\\nonsense{")
    assert [box.is_checked() for box in answer.get_by_role("checkbox").all()] == [True, False]
    colours = answer.locator("pre code, pre span").evaluate_all(
        "all => all.map(it => getComputedStyle(it).color)"
    )
    assert len(set(colours)) == 3


def test_a_formula_or_code_never_becomes_markup(page: Page) -> None:
    commands = [
        r"\href{javascript:alert(1)}{a}",
        r"\url{//a.invalid}",
        r"\includegraphics{//a.invalid/a.png}",
    ]
    commands += [
        r"\style{position:fixed}{a}",
        r"\class{primary}{a}",
        r"\id{send}{a}",
        r"a \tag{1} \label{send}",
    ]
    commands += [
        r"\ref{send}",
        r"\text{<img src=a onerror=alert(1)>}",
        r"\def\a{\a\a}\a",
        r"\rule{9999em}{9999em}",
    ]
    text = (
        "".join(f"$${command}$$\n\n" for command in commands)
        + '```html" onclick="a\n<script>a()</script>\n```'
    )
    script(page, delta(content=f"{text}\n```html\n<img src=a onerror=a()>\n```"))
    ask(page)
    expect(page.locator(".answer .formula")).to_have_count(len(commands))
    expect(page.locator(".answer :is(img, script, [href], [id], [src], [onclick], .primary)")).to_have_count(
        0
    )
    assert page.locator(".answer").evaluate("answer => answer.offsetHeight") < 2000
