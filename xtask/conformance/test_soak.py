"""Short samples of `cargo xtask soak`."""

import pytest

import soak
import soak_models


@pytest.mark.exhaustive
def test_one_model() -> None:
    assert soak.main("30") == 0


def test_three_models_with_room_for_two() -> None:
    assert soak_models.main("15") == 0
