#!/usr/bin/env python3
"""Time llama.cpp, compiled for this processor, the way llama-bench does.

Takes llama-bench's main flags and prints its `-o json` fields. conda-forge's llama-bench
is built without AVX, so it is no speed peer; the PyPI package below compiles natively.

    CMAKE_ARGS=-DLLAVA_BUILD=OFF pip install llama-cpp-python
    peer_bench.py -m model.gguf -p 512 -n 128 -t 2
"""

import argparse
import json
import random
import statistics
import time

import llama_cpp as api

# The library keeps a pointer to this, so it must live as long as the program.
SILENCE = api.llama_log_callback(lambda *_: None)


def measure(args: argparse.Namespace, model: int, prompt: int, generate: int) -> dict[str, float]:
    params = api.llama_context_default_params()
    sequences = args.npl if generate else 1
    params.n_seq_max = sequences
    params.n_ctx = sequences * (args.d + prompt + generate + 256)
    params.n_threads = params.n_threads_batch = args.t
    params.flash_attn_type = args.fa
    context = api.llama_init_from_model(model, params)
    memory = api.llama_get_memory(context)
    vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    batch = api.llama_batch_init(512 * sequences, 0, 1)

    def feed(first: int, count: int, step: int) -> None:
        for start in range(first, first + count, step):
            end = min(start + step, first + count)
            rows = [(sequence, position) for sequence in range(sequences) for position in range(start, end)]
            batch.n_tokens = len(rows)
            for row, (sequence, position) in enumerate(rows):
                batch.token[row], batch.pos[row] = random.randrange(vocabulary), position
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                batch.logits[row] = position == end - 1
            if api.llama_decode(context, batch):
                raise SystemExit("llama_decode failed")
            api.llama_synchronize(context)

    def timed(prompt: int, generate: int) -> float:
        for sequence in range(sequences):
            api.llama_memory_seq_rm(memory, sequence, args.d, -1)
        start = time.perf_counter()
        feed(args.d, prompt, 512)
        feed(args.d + prompt, generate, 1)
        return sequences * (prompt + generate) / (time.perf_counter() - start)

    feed(0, args.d, 512 // sequences)
    timed(min(prompt, 64), min(generate, 1))
    rates = [timed(prompt, generate) for _ in range(args.r)]
    api.llama_batch_free(batch)
    api.llama_free(context)
    return {"n_prompt": prompt, "n_gen": generate, "n_depth": args.d, "avg_ts": statistics.mean(rates)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-m", required=True, help="GGUF file")
    parser.add_argument("-p", type=int, default=512, help="prompt tokens")
    parser.add_argument("-n", type=int, default=128, help="generated tokens")
    parser.add_argument("-d", type=int, default=0, help="tokens already in the context")
    parser.add_argument(
        "-npl", type=int, default=1, help="sequences that decode at once; the rate is their sum"
    )
    parser.add_argument("-t", type=int, default=2, help="threads")
    parser.add_argument("-r", type=int, default=3, help="repetitions")
    parser.add_argument("-fa", type=int, default=1, help="flash attention, 0 or 1")
    parser.add_argument("-o", choices=["json"], default="json", help="output format")
    args = parser.parse_args()

    api.llama_log_set(SILENCE, None)
    api.llama_backend_init()
    model = api.llama_model_load_from_file(args.m.encode(), api.llama_model_default_params())
    if not model:
        raise SystemExit(f"cannot load {args.m}")
    tests = [test for test in ((args.p, 0), (0, args.n)) if any(test)]
    print(json.dumps([measure(args, model, *test) for test in tests]))


if __name__ == "__main__":
    main()
