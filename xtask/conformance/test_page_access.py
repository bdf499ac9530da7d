"""That the chat page works with a screen reader, by keyboard and in Firefox.

axe-core comes from `npm --prefix apps/server ci`, and `firefox-esr` must be on the PATH.
"""

import asyncio
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import aiohttp
import pytest
from playwright.sync_api import Page, expect

from browsers import Visit, ask, attach, browser, button, delta, message, page, script, url, visit
from programs import QUESTION, ROOT

# Fixtures, which pytest finds by name.
__all__ = ["browser", "page", "url", "visit"]

ANSWER = "# Rye\n[A link](https://a.example), `code`, $x^2$\n\n- [x] Sow\n\n> Said\n\na|b\n-|-\n1|2\n\n"
ANSWER += "```python\n@a\ndef b(): return 'c', 1  # " + "long " * 40 + "\n```"
TIMINGS = {"timings": {"cache_n": 0, "prompt_n": 9, "predicted_n": 9, "predicted_per_second": 9}}
UNTIL = "const until = async (test) => { while (!test()) await new Promise((go) => setTimeout(go, 50)) };"
ASK = f"""(async () => {{
    {UNTIL}
    await until(() => !document.body.ariaBusy);
    document.execCommand("insertText", false, {QUESTION!r});
    await until(() => location.hash);
    document.querySelector("#send").click();
}})()"""
READ_ANSWER = f"""(async () => {{
    {UNTIL}
    await until(() => document.querySelector("article[aria-busy=false]"));
    return document.querySelector(".answer").textContent;
}})()"""


def serious_faults(page: Page) -> list[object]:
    page.evaluate((ROOT / "apps/server/node_modules/axe-core/axe.min.js").read_text())
    found = page.evaluate("axe.run({ preload: false })")["violations"]
    return [
        (it["id"], [node["html"] for node in it["nodes"]])
        for it in found
        if it["impact"] in {"serious", "critical"}
    ]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_no_serious_fault(visit: Visit, scheme: str) -> None:
    page = visit(color_scheme=scheme)
    assert not serious_faults(page)
    script(page, delta(reasoning_content="Hm."), delta(content=ANSWER), TIMINGS)
    ask(page)
    button(page, "Regenerate").click()
    page.locator("summary").click()
    button(page, "Edit question").click()
    attach(page, {"notes.txt": b"Rye", "a.bin": b"\xff"})
    expect(page.locator("#attached li")).to_have_text("notes.txt")
    page.locator("nav a").hover()
    assert not serious_faults(page)
    button(page, "Settings").click()
    assert not serious_faults(page)
    # The check can fail.
    page.evaluate("document.querySelector('dialog[open] .primary').textContent = ''")
    assert serious_faults(page)


def test_a_question_is_edited_by_keyboard_alone(page: Page) -> None:
    script(page, delta(content="Yes."))
    page.keyboard.type("Tow\n")
    expect(page.get_by_role("status")).to_contain_text("Yes.")
    for _ in range(4):
        page.keyboard.press("Shift+Tab")
    expect(button(page, "Edit question")).to_be_focused()
    page.keyboard.press("Enter")
    expect(message(page)).to_be_focused()
    page.keyboard.type("!\n")
    expect(page.locator(".question")).to_have_text("Tow!")


async def answers_in_firefox(address: str, url: str) -> list[str]:
    """Through WebDriver BiDi: the answer as it ends, and after a reload."""
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{address}/session") as socket:

        async def call(method: str, **params: object) -> dict[str, Any]:
            await socket.send_json({"id": 1, "method": method, "params": params})
            reply = await socket.receive_json(timeout=60)
            assert reply["type"] == "success", reply
            return dict(reply["result"])

        await call("session.new", capabilities={})
        tab = {"context": (await call("browsingContext.getTree"))["contexts"][0]["context"]}
        await call("browsingContext.navigate", url=url, wait="complete", **tab)
        await call("script.evaluate", expression=ASK, target=tab, awaitPromise=True)
        first = await call("script.evaluate", expression=READ_ANSWER, target=tab, awaitPromise=True)
        await call("browsingContext.reload", wait="complete", **tab)
        second = await call("script.evaluate", expression=READ_ANSWER, target=tab, awaitPromise=True)
        return [first["result"]["value"], second["result"]["value"]]


def test_a_chat_in_firefox_survives_a_reload(url: str, tmp_path: Path) -> None:
    # With a proxy that is not there, Firefox reaches nothing but this machine.
    settings = {"type": 1, "http": '"127.0.0.1"', "http_port": 1, "ssl": '"127.0.0.1"', "ssl_port": 1}
    (tmp_path / "user.js").write_text(
        "".join(f'user_pref("network.proxy.{name}", {value});\n' for name, value in settings.items())
    )
    command = ["firefox-esr", "--headless", "--profile", str(tmp_path), "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as firefox:
        try:
            assert firefox.stderr
            address = next(found[0] for line in firefox.stderr if (found := re.search(r"ws://\S+", line)))
            with ThreadPoolExecutor() as pool:
                # Playwright has this thread's event loop.
                first, second = pool.submit(asyncio.run, answers_in_firefox(address, url)).result()
        finally:
            firefox.terminate()
    assert "Paris" in first
    assert second == first
