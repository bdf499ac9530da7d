"""Runs GGUF and safetensors language models.

>>> import kvern
>>> model = kvern.Model("HuggingFaceTB/SmolLM2-135M-Instruct")
>>> print(model.chat("What is the capital of France?", temperature=0).text)

Messages go to the logger `kvern`.
"""

from kvern import _native
from kvern._answers import Answer, Event, Logprobs, Segment, ToolCall, Transcript
from kvern._model import Model
from kvern._native import ContextExceededError, Error
from kvern._options import ModelOptions, Options

__version__: str = _native.VERSION
__all__ = [
    "Answer",
    "ContextExceededError",
    "Error",
    "Event",
    "Logprobs",
    "Model",
    "ModelOptions",
    "Options",
    "Segment",
    "ToolCall",
    "Transcript",
]
