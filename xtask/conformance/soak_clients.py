"""The clients of a soak: what they ask for, and what they accept in reply."""

import asyncio
import json
import random
import re
import string
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import aiohttp

CONTEXT = 2048
Json = dict[str, Any]


class Route(NamedTuple):
    path: str
    prompt: str
    # Patterns for the last event of a whole stream, and for the name of its count of tokens.
    ending: bytes
    counter: bytes

    @property
    def is_ollamas(self) -> bool:
        return self.path.startswith("/api/")


ROUTES = [
    Route("/v1/chat/completions", "messages", rb"data: \[DONE\]", b"completion_tokens"),
    Route("/v1/completions", "prompt", rb"data: \[DONE\]", b"completion_tokens"),
    Route("/v1/responses", "input", rb"event: response\.(in)?complete", b"output_tokens"),
    Route("/v1/messages", "messages", rb"event: message_stop", b"output_tokens"),
    Route("/completion", "prompt", rb'"stop":true', b"tokens_predicted"),
    Route("/api/chat", "messages", rb'"done":true', b"eval_count"),
]


class Request(NamedTuple):
    route: Route
    body: bytes
    streams: bool = False
    # The tokens that the reply must count, or None for a request that must be refused.
    tokens: int | None = None


def text(rng: random.Random, most: int) -> str:
    """Mostly short, and now and then as long as it may be."""
    return "".join(rng.choices(string.ascii_letters, k=1 + int(most * rng.random() ** 3)))


def fields(route: Route, model: str, prompt: str) -> Json:
    content = [{"role": "user", "content": prompt}] if route.prompt == "messages" else prompt
    return {"model": model, route.prompt: content}


def valid(rng: random.Random, model: str) -> Request:
    route, streams, length = rng.choice(ROUTES), rng.random() < 0.7, 1 + int(400 * rng.random() ** 4)
    shared = text(random.Random(rng.randrange(16)), 600)
    body = fields(route, model, shared + text(rng, 600))
    body |= {"max_tokens": length, "ignore_eos": True, "stream": streams}
    body |= {"temperature": rng.choice([0, 0.8]), "stream_options": {"include_usage": True}}
    if route.counter == b"completion_tokens" and rng.random() < 0.2:
        body["n"] = rng.randint(2, 3)
    if route.path == "/v1/completions" and rng.random() < 0.2:
        body |= {"echo": True, "logprobs": 2}
    if rng.random() < 0.05:
        # No answer is long enough to end this.
        body["grammar"] = f'root ::= [^{rng.choice(string.ascii_letters)}]* "{"!" * 8}" [a-z]{{9999}}'
    if route.is_ollamas:
        body["options"] = {"num_predict": length, "ignore_eos": True, "grammar": body.get("grammar")}
    return Request(route, json.dumps(body).encode(), streams, length * body.get("n", 1))


def bad(rng: random.Random, model: str) -> Request:
    # Ollama's protocol takes a request with no input as one to load the model.
    route = rng.choice([route for route in ROUTES if not route.is_ollamas])
    good = fields(route, model, "Hello")
    bodies: list[Json] = [
        {},
        good | {route.prompt: []},
        fields(route, model, "1 " * CONTEXT),
        good | {"temperature": "warm"},
        good | {"max_tokens": -7, "stream": True},
        good | {"logit_bias": {"4000000000": 1}},
        good | {"grammar": "root ::= missing"},
    ]
    broken = [json.dumps(good).encode()[:-3], b"[" * 10_000, rng.randbytes(100)]
    return Request(route, rng.choice([json.dumps(body).encode() for body in bodies] + broken))


@dataclass
class Clients:
    session: aiohttp.ClientSession
    models: list[str]
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    longest_wait: float = 0
    # Whether to start further requests, and whether the server has been told to stop.
    go_on: bool = True
    is_stopping: bool = False

    async def run(self, rng: random.Random) -> None:
        """One client, which sends its requests one after another."""
        while self.go_on:
            request = (bad if rng.random() < 0.1 else valid)(rng, rng.choice(self.models))
            # Some leave in the queue, some in the prompt and some in the answer.
            patience = 3 * rng.random() ** 3 if rng.random() < 0.15 else None
            start = time.monotonic()
            try:
                self.outcomes[await asyncio.wait_for(self.ask(request, rng), patience)] += 1
            except TimeoutError:
                self.outcomes["disconnected"] += 1
            self.longest_wait = max(self.longest_wait, time.monotonic() - start)

    async def ask(self, request: Request, rng: random.Random) -> str:
        while True:
            status = None
            try:
                async with self.session.post(request.route.path, data=request.body) as response:
                    status = response.status
                    reply = await response.read()
            except aiohttp.ClientError as error:
                if self.is_stopping and status is None:
                    return "not connected in shutdown"
                return self.fault(request, repr(error))
            if status != 429:
                return self.judge(request, status, reply)
            self.outcomes["retried after 429"] += 1
            await asyncio.sleep(rng.random())

    def judge(self, request: Request, status: int, reply: bytes) -> str:
        gap = b"\n" if request.route.is_ollamas else b"\n\n"
        last = reply.removesuffix(gap).rpartition(gap)[2]
        is_unavailable = re.search(
            rb'"type":"(unavailable|overloaded)_error"|"error":"the server (is )?stop', last
        )
        if self.is_stopping and is_unavailable and (status == 503 or (status == 200 and request.streams)):
            return "503 in shutdown" if status == 503 else "ended with an error event in shutdown"
        if status != (400 if request.tokens is None else 200):
            return self.fault(request, f"status {status}: {reply[:200]!r}")
        if request.tokens is None:
            return "refused as bad"
        if request.streams and not (reply.endswith(gap) and re.search(request.route.ending, last)):
            return self.fault(request, f"a stream with no ending: {last[-200:]!r}")
        counts = re.findall(rb'"%s":(\d+)' % request.route.counter, reply)[-1:]
        if counts != [b"%d" % request.tokens]:
            return self.fault(request, f"{counts} tokens in place of {request.tokens}")
        return "completed"

    def fault(self, request: Request, what: str) -> str:
        self.faults[f"{request.route.path}: {what}"] += 1
        return "failed"
