"""What gpt2.py and llama.py share: a model's files, attention with a cache, and the decoding loop."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import errors, snapshot_download
from tokenizers import Tokenizer

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import Array, lax, nn, random

Params = dict[str, Array]
Cache = list[tuple[Array, Array]]  # Each layer's keys and values, as (heads, positions, width).


class Model(NamedTuple):
    """All but the weights. `hidden(params, tokens, start, cache)` also returns the updated cache."""

    hidden: Callable[[Params, Array, Any, Cache], tuple[Array, Cache]]
    head: str  # The weight that turns hidden states into logits.
    layers: int
    cache_heads: int
    head_width: int
    context: int
    stops: tuple[int, ...]  # The tokens that end a text.


def fetch(name: str, model_type: str) -> tuple[Path, dict[str, Any], Params]:
    """The folder, the configuration and the weights of a model that is in a folder or on Hugging Face."""
    wanted = ["config.json", "tokenizer*.json", "chat_template.jinja", "model*.safetensors"]
    try:
        folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=wanted))
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, errors.HFValidationError) as error:
        sys.exit(f"cannot get the model {name}: {error}")
    files = sorted(folder.glob("model*.safetensors"))
    if config.get("model_type") != model_type or not files:
        sys.exit(f"{name} is not a {model_type} model with safetensors weights.")
    return folder, config, {name: x for file in files for name, x in fn.load(file).items()}


def require(config: dict[str, Any], **supported: Any) -> None:
    """Stops at a variant of the architecture, which would otherwise give wrong text."""
    for name, value in supported.items():
        if config.get(name, value) != value:
            sys.exit(f"this example needs {name} = {value}, but the model has {config[name]}.")


def stop_tokens(config: dict[str, Any]) -> tuple[int, ...]:
    return tuple(fn.tree.leaves(config.get("eos_token_id")))


def tokenizer_in(folder: Path) -> Tokenizer:
    return Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())


def project(x: Array, weight: Array) -> Array:
    """x @ weight.T, summed in float32 whatever the weight's dtype."""
    return fnp.einsum("...i,oi->...o", x.astype(weight.dtype), weight, preferred_element_type=fnp.float32)


def attend(q: Array, k: Array, v: Array, start: Any, cache: tuple[Array, Array]) -> tuple[Array, Any]:
    """Causal attention for the tokens from `start` on, each (heads, width). Query heads may share a key head."""
    keys, values = (
        lax.dynamic_update_slice_in_dim(old, new.swapaxes(0, 1).astype(old.dtype), start, axis=1)
        for old, new in zip(cache, (k, v))
    )
    count, heads, width = k.shape
    scores = fnp.einsum("thgw,hsw->hgts", q.reshape(count, heads, -1, width), keys) * width**-0.5
    visible = fnp.arange(keys.shape[1]) <= start + fnp.arange(count)[:, None]
    weights = nn.softmax(fnp.where(visible, scores, -fnp.inf))
    return fnp.einsum("hgts,hsw->thgw", weights, values).reshape(count, -1), (keys, values)


def empty_cache(model: Model, params: Params, length: int) -> Cache:
    shape, dtype = (model.cache_heads, length, model.head_width), params[model.head].dtype
    return [(fnp.zeros(shape, dtype), fnp.zeros(shape, dtype)) for _ in range(model.layers)]


@fn.jit(static_argnames="model")
def logits(model: Model, params: Params, tokens: Array) -> Array:
    """For each token of a text, the logits of the next."""
    hidden, _ = model.hidden(params, tokens, 0, empty_cache(model, params, len(tokens)))
    return project(hidden, params[model.head])


@fn.jit(static_argnames=("model", "temperature"), donate_argnames="cache")
def next_token(
    model: Model, temperature: float, params: Params, tokens: Array, start: int, cache: Cache, key: Array
) -> tuple[Array, Cache]:
    """The cache is donated, so it is updated in place."""
    hidden, cache = model.hidden(params, tokens, start, cache)
    scores = project(hidden[-1:], params[model.head])
    if temperature:
        return random.categorical(random.fold_in(key, start), scores / temperature), cache
    return scores.argmax(-1), cache


def generate(
    model: Model, params: Params, prompt: Sequence[int], count: int, temperature: float = 0, seed: int = 0
) -> Iterator[int]:
    """Up to `count` tokens that follow the prompt. It compiles twice: for the prompt, and for one token."""
    if not prompt:
        sys.exit("the prompt is empty.")
    if len(prompt) + count > model.context:
        sys.exit(
            f"{len(prompt)} tokens of prompt and {count} new ones exceed the context of {model.context}."
        )
    cache, key = empty_cache(model, params, len(prompt) + count), random.key(seed)
    tokens, start = fnp.array(prompt), 0
    for _ in range(count):
        following, cache = next_token(model, temperature, params, tokens, start, cache, key)
        tokens, start = following, start + len(tokens)
        if tokens.item() in model.stops:
            return
        yield tokens.item()


def options(description: str | None, model: str, prompt: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=model, help="a name on Hugging Face, or a folder (%(default)s)")
    parser.add_argument("--prompt", default=prompt)
    parser.add_argument("--tokens", type=int, default=40, help="the most that are generated (%(default)s)")
    parser.add_argument("--temperature", type=float, default=0, help="0, the default, is greedy")
    parser.add_argument("--seed", type=int, default=0)
    return parser
