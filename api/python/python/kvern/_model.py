"""A loaded model."""

from __future__ import annotations

import re
import threading
from collections import deque
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from kvern import _native
from kvern._answers import Answer, Event, Segment, Transcript, events_of
from kvern._asynchronous import events_as_they_come
from kvern._messages import Messages, Picture, read_messages
from kvern._nvrtc import load_nvrtc
from kvern._options import ModelOptions, Options, Source, native_options

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

    from numpy.typing import NDArray
    from typing_extensions import Self, Unpack

Loaded = TypeVar("Loaded", _native.Generator, _native.Embedder, _native.Transcriber)

# As in the server.
PARALLEL_ANSWERS = 16
# After Ctrl-C, at most this many texts are still embedded in the background.
TEXTS_AT_ONCE = 256


class Model:
    """A model that chats, embeds, ranks or transcribes. Any number of threads may share it, and are batched.

    A wrong argument raises `ValueError` or `TypeError`, a file that cannot be used `OSError`, and a
    failure of the device `kvern.Error`.
    """

    def __init__(self, source: Source, **options: Unpack[ModelOptions]) -> None:
        """Load a GGUF file, a safetensors folder, a model of Ollama's, or the hub name `owner/name[:TAG]`."""
        load_nvrtc()
        self._source, self._options, self._lock = source, options, threading.Lock()
        self._loaded: dict[type, object] | None = {}
        purpose = _native.purpose(source, options)
        if purpose == "transcribe":
            self._as(_native.Transcriber)
        elif purpose == "embed" or "pooling" in options:
            self._as(_native.Embedder)
        else:
            self._as(_native.Generator)

    def __repr__(self) -> str:
        return f"kvern.Model({self._source!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free its memory, once the answers under way have ended. Dropping it does the same."""
        self._loaded = None

    @property
    def context(self) -> int:
        """The most tokens in a prompt and its answer, or in a text to embed."""
        loaded = self._loaded or {}
        if _native.Transcriber in loaded:
            raise ValueError("a model that transcribes has no context: it takes recordings, not prompts")
        embeds = _native.Generator not in loaded
        return self._as(_native.Embedder).context if embeds else self._as(_native.Generator).context

    def chat(
        self, messages: Messages, *, images: Sequence[Picture] = (), **options: Unpack[Options]
    ) -> Answer:
        """Answer a question, or a conversation in the form of OpenAI's chat completions.

        `images` go with the last message. Each is a path, the bytes of a file, or a picture from Pillow.
        """
        return last(self.stream(messages, images=images, **options)).answer

    def stream(
        self, messages: Messages, *, images: Sequence[Picture] = (), **options: Unpack[Options]
    ) -> Iterator[Event]:
        """Give what `chat` would, as it is written. Leaving the loop cancels the answer."""
        return events_of(self._start(messages, images, options), empty_answer(options))

    async def achat(
        self, messages: Messages, *, images: Sequence[Picture] = (), **options: Unpack[Options]
    ) -> Answer:
        """Give what `chat` would, in asyncio."""
        return last([event async for event in self.astream(messages, images=images, **options)]).answer

    def astream(
        self, messages: Messages, *, images: Sequence[Picture] = (), **options: Unpack[Options]
    ) -> AsyncIterator[Event]:
        """Give what `stream` would, in asyncio."""
        return events_as_they_come(lambda: self._start(messages, images, options), empty_answer(options))

    def chat_batch(self, conversations: Iterable[Messages], **options: Unpack[Options]) -> list[Answer]:
        """Answer many at once, and give the answers in their order. If one fails, the rest are cancelled."""
        if isinstance(conversations, str):
            raise TypeError("conversations must be a list")
        with ExitStack() as cancellations:
            started = []
            for messages in conversations:
                started.append(self._start(messages, (), options))
                cancellations.callback(started[-1].cancel)
            return [last(events_of(native, empty_answer(options))).answer for native in started]

    def complete(self, prompt: str | Sequence[int], **options: Unpack[Options]) -> Answer:
        """Continue a text or tokens, with no chat template. In the text, `<|im_end|>` is a control token."""
        native = self._as(_native.Generator).complete(prompt, native_options(options))
        return last(events_of(native, empty_answer(options))).answer

    def embed(
        self,
        texts: str | Sequence[str],
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        normalize: bool = True,
    ) -> NDArray[np.float32]:
        """Give a row for each text, or one vector for one string.

        `prompt_name` chooses among the model's prompts, such as `query`, and `dimensions` keeps only the
        first numbers.
        """
        embedder, listed = self._as(_native.Embedder), [texts] if isinstance(texts, str) else list(texts)
        data = bytearray()
        for start, part in in_parts(listed):
            with inputs_counted_from(start):
                data += embedder.embed(part, prompt_name, dimensions, normalize)
        vectors = np.frombuffer(data, np.float32).reshape(len(listed), dimensions or embedder.dimensions)
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    def rerank(self, query: str, documents: Sequence[str]) -> NDArray[np.float32]:
        """Give each document's relevance, in order. A cross-encoder's scores are raw, and may be negative."""
        if isinstance(documents, str):
            raise TypeError("documents must be a list")
        reranker = self._as(_native.Embedder)
        scores: list[float] = []
        for start, part in in_parts(list(documents)):
            with inputs_counted_from(start):
                scores += reranker.rerank(query, part)
        return np.array(scores, np.float32)

    def transcribe(
        self, audio: Source | bytes, *, language: str | None = None, translate: bool = False, prompt: str = ""
    ) -> Transcript:
        """Write down the speech in a file, or in the bytes of one. With `translate`, write it in English."""
        native, transcript = (
            self._as(_native.Transcriber).transcribe(audio, language, translate, prompt),
            Transcript(),
        )
        while found := native.next():
            start, end, text, transcript.language = found
            transcript.segments.append(Segment(start, end, text))
        return transcript

    def tokenize(self, text: str, *, special: bool = False) -> list[int]:
        """Give the tokens of plain text, or with `special` those that `complete` would start from."""
        return self._as(_native.Generator).tokenize(text, special)

    def tokenize_chat(self, messages: Messages, **options: Unpack[Options]) -> list[int]:
        """Give the tokens that `chat` would start from."""
        return self._as(_native.Generator).tokenize_chat(read_messages(messages), native_options(options))

    def detokenize(self, tokens: Sequence[int]) -> str:
        """Give the text of tokens, with control tokens spelled out."""
        return self._as(_native.Generator).detokenize(tokens)

    def _start(self, messages: Messages, images: Sequence[Picture], options: Options) -> _native.Answer:
        return self._as(_native.Generator).chat(read_messages(messages, images), native_options(options))

    def _as(self, kind: type[Loaded]) -> Loaded:
        """A decoder can both chat and embed, and is loaded for the other when that is first asked of it."""
        with self._lock:
            loaded = self._loaded
            if loaded is None:
                raise ValueError("the model is closed")
            if kind not in loaded:
                defaults: dict[str, object] = (
                    {"parallel": PARALLEL_ANSWERS} if kind is _native.Generator else {}
                )
                loaded[kind] = kind(self._source, defaults | dict(self._options))
            return cast("Loaded", loaded[kind])


def empty_answer(options: Options) -> Answer:
    return Answer(_schema=options.get("schema"))


def last(events: Iterable[Event]) -> Event:
    return deque(events, maxlen=1)[0]


def in_parts(texts: list[str]) -> Iterator[tuple[int, list[str]]]:
    return ((start, texts[start : start + TEXTS_AT_ONCE]) for start in range(0, len(texts), TEXTS_AT_ONCE))


@contextmanager
def inputs_counted_from(start: int) -> Iterator[None]:
    """An error numbers its input within a part, and the caller knows only the whole list."""
    try:
        yield
    except ValueError as error:
        if found := re.fullmatch(r"input (\d+)(: .*)", str(error), re.DOTALL):
            error.args = (f"input {start + int(found[1])}{found[2]}",)
        raise
