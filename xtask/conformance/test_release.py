"""Each way of getting kvern gives one that works outside the checkout."""

import re
import shlex
import tarfile
from pathlib import Path

import pytest

import manual
from programs import KVERN, QUESTION, ROOT, XTASK, Argument, run

# A build from other sources must not replace the programs that are being judged.
OWN_TARGET = ["--target-dir", "target"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def check_binary(prefix: Path, model: Path) -> None:
    assert (
        b"Paris" in run(prefix / "bin/kvern", "run", model, "-p", QUESTION, "--temp", "0", "-n", "16").stdout
    )


@pytest.mark.exhaustive
def test_the_archive(smollm_folder: Path, tmp_path: Path) -> None:
    with tarfile.open(run(XTASK, "dist", "--kvern", KVERN).stdout.decode().strip()) as archive:
        archive.extractall(filter="data")
    (prefix,) = tmp_path.iterdir()
    check_binary(prefix, smollm_folder)

    package = run("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/kvern.pc").stdout.decode()
    run(
        "cc",
        ROOT / "api/c/examples/embed.c",
        *shlex.split(package),
        f"-Wl,-rpath,{prefix}/lib",
        "-o",
        "embed",
    )
    assert b"libkvern.so.0" in run("ldd", "embed").stdout
    assert b"Paris" in run("./embed", smollm_folder, QUESTION).stdout

    script = f". {prefix}/share/bash-completion/completions/kvern && complete -p kvern"
    assert b"_kvern" in run("bash", "-c", script).stdout
    documents = prefix / "share/doc/kvern"
    for name in ("LICENSE-MIT", "LICENSE-APACHE", "README.md", "docs/limits.md"):
        assert (documents / name).read_bytes() == (ROOT / name).read_bytes()
    others = (documents / "LICENSE-THIRD-PARTY").read_text()
    assert all(re.search(rf"(?m)^{crate} v\S+: \w", others) for crate in ("llguidance", "minijinja", "wgpu"))
    assert "Permission is hereby granted" in others


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "source",
    [["--path", ROOT / "apps/cli"], ["--git", ROOT.as_uri(), "kvern-cli", *OWN_TARGET]],
    ids=["path", "git"],
)
def test_cargo_install(source: list[Argument], smollm_folder: Path, tmp_path: Path) -> None:
    run("cargo", "install", "--locked", *source, "--root", tmp_path)
    check_binary(tmp_path, smollm_folder)


@pytest.mark.parametrize(
    "flags",
    [pytest.param(["--no-verify"], id="packed"), pytest.param([], id="built", marks=pytest.mark.exhaustive)],
)
def test_cargo_package(flags: list[str]) -> None:
    run(
        "cargo",
        "package",
        "--workspace",
        "--locked",
        "--allow-dirty",
        *OWN_TARGET,
        "--manifest-path",
        ROOT / "Cargo.toml",
        *flags,
    )


@pytest.mark.exhaustive
def test_the_readmes_program(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """It has no lock file, so it gets the newest of each dependency, as a user would."""
    (program,) = (block.code for block in manual.blocks(ROOT / "README.md") if block.language == "rust")
    run("cargo", "new", "--vcs", "none", "asker")
    monkeypatch.chdir(tmp_path / "asker")
    Path("src/main.rs").write_text(program)
    run("cargo", "add", "kvern", "--path", ROOT / "api/rust")
    assert run("cargo", "run", "--release", *OWN_TARGET).stdout.strip()
