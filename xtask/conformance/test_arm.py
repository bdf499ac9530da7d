"""The Arm kernels, under qemu. Needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user."""

import os

import pytest

from programs import run


@pytest.mark.exhaustive
def test_every_case() -> None:
    run(os.environ["KVERN_XTASK"], "arm")
