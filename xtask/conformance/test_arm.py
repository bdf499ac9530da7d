"""The Arm kernels, under qemu. Needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user."""

import pytest

from programs import XTASK, run


@pytest.mark.exhaustive
def test_every_case() -> None:
    run(XTASK, "arm")
