"""Two replicas behind vllm-router serve OpenAI's client, also when one of them dies."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest

from clients import FLAGS, MODEL, openai_client, user
from servers import Server, serve

PREFIXES = ["Rivers run to the sea. " * 24, "Bread needs flour and salt. " * 24]
# Each has more than this, and they share far less.
PREFIX_TOKENS = 128


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


@contextmanager
def route(replicas: list[Server]) -> Iterator[openai.OpenAI]:
    port = free_port()
    command = [str(Path(sys.executable).with_name("vllm-router")), "--policy", "cache_aware"]
    command += ["--worker-urls", *(replica.url for replica in replicas)]
    command += ["--host", "127.0.0.1", "--port", port]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    # Each retry may go to the same dead replica, so it must be dropped before the five retries are spent.
    command += ["--cb-failure-threshold", "3"]
    client, deadline = openai_client(f"http://127.0.0.1:{port}"), time.monotonic() + 60
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as router:
        try:
            while not is_up(client):
                assert router.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield client
        finally:
            router.kill()


def is_up(client: openai.OpenAI) -> bool:
    try:
        return client.models.list().data[0].id == MODEL
    except openai.APIConnectionError:
        return False


@pytest.fixture
def replicas(smollm: Callable[[str], Path]) -> Iterator[list[Server]]:
    with serve(smollm("F16"), *FLAGS, "-t", "1") as first, serve(smollm("F16"), *FLAGS, "-t", "1") as second:
        yield [first, second]


def cached_tokens(client: openai.OpenAI, prefix: str, question: str) -> int:
    usage = client.chat.completions.create(model=MODEL, messages=user(prefix + question), max_tokens=2).usage
    assert usage
    assert usage.prompt_tokens_details
    return usage.prompt_tokens_details.cached_tokens or 0


def generated(replicas: list[Server]) -> list[float]:
    return [replica.metrics()["tokens_predicted_total"] for replica in replicas]


def test_a_prefix_finds_its_replica_until_that_is_killed(replicas: list[Server]) -> None:
    with route(replicas) as client:
        # An idle router gives every new prefix to the same replica, so that one is kept busy for the second.
        assert cached_tokens(client, PREFIXES[0], "Why?") < PREFIX_TOKENS
        with client.chat.completions.create(
            model=MODEL, messages=user(PREFIXES[0]), stream=True, extra_body={"ignore_eos": True}
        ):
            assert cached_tokens(client, PREFIXES[1], "Why?") < PREFIX_TOKENS
        assert all(generated(replicas))
        while any(replica.metrics()["requests_processing"] for replica in replicas):
            time.sleep(0.05)
        for prefix in PREFIXES:
            assert cached_tokens(client, prefix, "Is it so?") >= PREFIX_TOKENS

        replicas[0].process.kill()
        replicas[0].process.wait()
        # One prefix was the dead replica's. The client makes no second attempt.
        assert sorted(cached_tokens(client, prefix, "How?") >= PREFIX_TOKENS for prefix in PREFIXES) == [
            False,
            True,
        ]
        stream = client.chat.completions.create(model=MODEL, messages=user(), stream=True)
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in stream)
