"""A server whose answers a check streams to the chat page, a piece at a time."""

import json
import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple

import pytest
from playwright.sync_api import BrowserContext, Page

from browsers import CHAT, button, delta, message


def wait_until(page: Page, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        # Playwright routes requests only during its own calls.
        page.wait_for_timeout(10)


class Answer(NamedTuple):
    request: dict[str, Any]
    connection: socket.socket

    def send(self, data: str) -> None:
        self.connection.sendall(f"data: {data}\n\n".encode())

    def say(self, text: str) -> None:
        self.send(json.dumps(delta(content=text)))

    def end(self, text: str) -> None:
        self.say(text)
        self.send("[DONE]")
        self.connection.shutdown(socket.SHUT_WR)

    def fail(self, reason: str) -> None:
        self.send(json.dumps({"error": {"message": reason}}))

    def wait_until_dropped(self, page: Page) -> None:
        """The request has been read, so all that can still come is its connection's end."""
        wait_until(page, lambda: select.select([self.connection], [], [], 0)[0])


class Puppet(NamedTuple):
    answers: SimpleQueue[Answer]

    def next_answer(self, page: Page) -> Answer:
        wait_until(page, self.answers.qsize)
        return self.answers.get()


@contextmanager
def puppet(context: BrowserContext) -> Iterator[Puppet]:
    """Take the questions of every tab, in the real server's place."""
    answers: SimpleQueue[Answer] = SimpleQueue()
    over = Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            answers.put(Answer(request, self.connection))
            over.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        context.route(CHAT, lambda route: route.continue_(url=f"http://127.0.0.1:{server.server_port}/"))
        try:
            yield Puppet(answers)
        finally:
            over.set()
            server.shutdown()


@pytest.fixture
def model(page: Page) -> Iterator[Puppet]:
    with puppet(page.context) as server:
        yield server


def begin(page: Page, model: Puppet, text: str) -> Answer:
    message(page).fill(text)
    button(page, "Send").click()
    return model.next_answer(page)


def contents(request: dict[str, Any]) -> list[str]:
    return [turn["content"] for turn in request["messages"]]
