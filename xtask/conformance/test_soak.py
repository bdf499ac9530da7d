"""A short sample of `cargo xtask soak`."""

import soak


def test_half_a_minute() -> None:
    assert soak.main("30") == 0
