"""Reads an answer from asyncio."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from kvern import _native
from kvern._answers import Answer, Event, events_of


async def events_as_they_come(start: Callable[[], _native.Answer], answer: Answer) -> AsyncIterator[Event]:
    """Each answer has a thread, since those of the loop's executor are too few to wait for many at once."""
    loop, native = asyncio.get_running_loop(), await asyncio.to_thread(start)
    queue: asyncio.Queue[Event | Exception | None] = asyncio.Queue()

    def send(item: Event | Exception | None) -> None:
        # The loop may have been closed meanwhile.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(queue.put_nowait, item)

    def read() -> None:
        try:
            for event in events_of(native, answer):
                send(event)
        except Exception as error:  # noqa: BLE001
            send(error)
        send(None)

    threading.Thread(target=read, daemon=True).start()
    try:
        while item := await queue.get():
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        native.cancel()
