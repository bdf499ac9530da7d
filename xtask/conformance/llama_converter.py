"""Runs llama.cpp's converter on a tiny model: `python llama_converter.py SOURCE FOLDER [FLAG...]`.

It is a program because the converter needs its own `gguf` package. The converter knows only published
vocabularies, so that step alone is replaced. If the first flag is `--pre=NAME`, only its recognition is.
"""

import json
import runpy
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

NORMAL, CONTROL = 1, 3


def write_vocabulary(folder: Path, writer: Any) -> None:  # noqa: ANN401
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids, controls = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([CONTROL if index in controls else NORMAL for index in range(len(ids))])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])


def main(source: Path, folder: Path, flags: list[str]) -> None:
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    text_model = import_module("conversion.base").TextModel
    prepare_metadata = text_model.prepare_metadata

    def with_tiny_vocabulary(model: Any, vocab_only: bool) -> None:  # noqa: ANN401, FBT001
        model.set_vocab = lambda: write_vocabulary(folder, model.gguf_writer)
        prepare_metadata(model, vocab_only)

    if flags[0].startswith("--pre="):
        name = flags.pop(0).removeprefix("--pre=")
        text_model.get_vocab_base_pre = lambda *_: name
    else:
        text_model.prepare_metadata = with_tiny_vocabulary
    sys.argv[1:] = [str(folder), *flags]
    runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
