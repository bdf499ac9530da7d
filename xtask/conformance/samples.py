"""Which of a check's cases CI runs."""

from collections.abc import Container, Iterable

import pytest


def sampled(names: Iterable[str], kept: Container[str]) -> list[object]:
    """The names as parameters, each marked as exhaustive unless it is kept."""
    return [name if name in kept else pytest.param(name, marks=pytest.mark.exhaustive) for name in names]
