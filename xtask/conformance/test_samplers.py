"""The samplers and the built-in chat formats, beside llama.cpp's own."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import llama_library
from programs import KVERN, attempt, example, run

# That of the model which the `sampled` example makes.
VOCABULARY = 267
ORDER = ["top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "temperature"]
DEFAULTS = {
    "samplers": ORDER,
    "temperature": 0.8,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "typical_p": 1.0,
}
DEFAULTS |= {"top_n_sigma": -1.0, "dynatemp": [0.0, 1.0], "adaptive": [-1.0, 0.9], "mirostat": [0, 5.0, 0.1]}
UNFILTERED = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}
CASES: dict[str, dict[str, Any]] = {
    "defaults": {},
    "top-n-sigma": UNFILTERED | {"top_n_sigma": 1.5, "temperature": 2.0},
    "dynamic temperature": {"dynatemp": [0.5, 1.0]},
    "dynamic temperature from 0": UNFILTERED | {"dynatemp": [1.5, 0.6]},
    "dynamic temperature after top-n-sigma": UNFILTERED
    | {"top_k": 40, "top_n_sigma": 1.0, "dynatemp": [0.5, 2.0]},
    "Mirostat 1": {"mirostat": [1, 3.0, 0.5]},
    "Mirostat 2": {"mirostat": [2, 2.5, 0.5]},
    "adaptive-p": {"samplers": [*ORDER, "adaptive_p"], "adaptive": [0.3, 0.6]},
    "adaptive-p after min-p": {"samplers": ["adaptive_p", "min_p"], "adaptive": [0.6, 0.9]},
    "temperature first": {
        "samplers": ["temperature", "min_p", "top_p", "top_k"],
        "temperature": 2.0,
        "top_k": 9,
    },
    "typical last": {
        "samplers": ["top_p", "temperature", "typ_p"],
        "typical_p": 0.7,
    },
}


@pytest.mark.parametrize("name", CASES)
def test_each_sampler_gives_llama_cpps_distribution(name: str, tmp_path: Path) -> None:
    rows = np.random.default_rng(1).gumbel(0, 1.5, (5, VOCABULARY)).astype(np.float32)
    case = DEFAULTS | CASES[name] | {"rows": rows.tolist(), "seeds": 300}
    (tmp_path / "case.json").write_text(json.dumps(case))
    # Some samplers remember what they drew, and the two draw differently. So each history is looked up.
    ours = {}
    for line in example("sampled", tmp_path / "case.json").splitlines():
        steps = json.loads(line)
        for step, (_, chances) in enumerate(steps):
            ours[tuple(token for token, _ in steps[:step])] = dict(chances)
    depths = set()
    for seed in range(100):
        history: tuple[int, ...] = ()
        for token, theirs in llama_library.sample(case, seed):
            if history not in ours:
                break
            found = ours[history]
            assert sum(abs(found.get(it, 0) - theirs.get(it, 0)) for it in {*found, *theirs}) < 1e-4, history
            depths.add(len(history))
            history += (token,)
    assert max(depths) >= 2


def test_each_named_format_is_llama_cpps(smollm_folder: Path, tmp_path: Path) -> None:
    refusal = attempt(KVERN, "run", "--chat-template", "?").stderr.decode()
    names = re.findall(r"[\w-]+", refusal.split("one of ")[1].splitlines()[0])
    assert len(names) > 20
    turns = [("system", " Be brief. "), ("user", " One? "), ("assistant", " Two. "), ("user", "Three?")]
    saved = tmp_path / "kvern/conversations/a.json"
    saved.parent.mkdir(parents=True)
    for name in names:
        for start in [0, 1]:
            messages = [{"role": role, "content": content} for role, content in turns[start:-1]]
            saved.write_text(json.dumps({"version": 1, "messages": messages}))
            flags = ["--chat-template", name, "--resume", "a", "-p", turns[-1][1], "-n", "0", "-v"]
            log = run("env", f"XDG_DATA_HOME={tmp_path}", KVERN, "run", smollm_folder, *flags).stderr.decode()
            (prompt,) = re.findall(r'prompt: (".*")', log)
            assert json.loads(prompt) == llama_library.apply_template(name, turns[start:]), name
