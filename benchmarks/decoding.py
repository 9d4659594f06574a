"""Greedy decoding with the example language models, beside transformers on PyTorch and the memory's limit.

Each token reads every weight once, so bandwidth over the weights' size bounds the tokens per second. Rates
leave out the prompt and compiling, and are medians over rounds. It needs the `reference` extra.
"""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from isolation import isolated

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

CASES = [
    ("gpt2", "distilbert/distilgpt2", "float32"),
    ("llama", "HuggingFaceTB/SmolLM2-135M-Instruct", "float32"),
    ("llama", "HuggingFaceTB/SmolLM2-135M-Instruct", "bfloat16"),
]
PROMPT = list(range(1000, 1016))
STREAMED_BYTES = 1 << 30  # Far more than any cache holds.


def median_rate(times_of_tokens: Callable[[], list[float]], rounds: int) -> float:
    _warm_up, *runs = [times_of_tokens() for _ in range(rounds + 1)]
    return statistics.median((len(times) - 1) / (times[-1] - times[0]) for times in runs)


def on_tinyfn(example: str, name: str, dtype: str, count: int, rounds: int) -> tuple[float, int]:
    """Tokens per second, and the bytes that each token reads."""
    module = importlib.import_module(example)
    _, model, params = module.load(name) if dtype == "float32" else module.load(name, dtype)
    model = model._replace(stops=())
    rate = median_rate(
        lambda: [time.perf_counter() for _ in module.generate(model, params, PROMPT, count)], rounds
    )
    looked_up = {"wte.weight", "wpe.weight", "embed_tokens"} - {model.head}
    return rate, sum(x.nbytes for key, x in params.items() if key not in looked_up)


def on_pytorch(name: str, dtype: str, count: int, rounds: int) -> float:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))

    def times_of_tokens() -> list[float]:
        times = []

        def note(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            times.append(time.perf_counter())
            return scores

        with torch.inference_mode():
            prompt = torch.tensor([PROMPT])
            model.generate(
                prompt, max_new_tokens=count, do_sample=False, eos_token_id=None, logits_processor=[note]
            )
        return times

    return median_rate(times_of_tokens, rounds)


def bandwidth() -> float:
    """Bytes read per second on all cores: the best that a sum or a matrix-vector product gets in either library."""
    import torch

    import tinyfn as fn

    shape = (STREAMED_BYTES // 4096, 1024)
    theirs, ours = torch.ones(shape), fn.numpy.ones(shape)
    product, total = fn.jit(lambda x: x @ x[0]), fn.jit(fn.numpy.sum)
    times = []
    for read in [
        theirs.sum,
        lambda: theirs @ theirs[0],
        lambda: float(total(ours)),
        lambda: float(product(ours)[0]),
    ]:
        for _ in range(8):
            start = time.perf_counter()
            read()
            times.append(time.perf_counter() - start)
    return STREAMED_BYTES / min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    speed = isolated(bandwidth)
    print(f"memory bandwidth: {speed / 1e9:.1f} GB/s. Tokens per second:")
    print(f"{'':32}{'tinyfn':>8}{'PyTorch':>9}{'ratio':>7}{'limit':>8}{'of limit':>10}")
    for example, name, dtype in CASES:
        ours, size = isolated(on_tinyfn, example, name, dtype, args.tokens, args.rounds)
        theirs, limit = isolated(on_pytorch, name, dtype, args.tokens, args.rounds), speed / size
        label = f"{name.partition('/')[2]} {dtype}"
        print(
            f"{label:32}{ours:8.1f}{theirs:9.1f}{ours / theirs:7.2f}{limit:8.1f}{ours / limit:10.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
