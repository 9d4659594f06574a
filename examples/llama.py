"""Answers a prompt with a model of the Llama architecture, from its published weights."""

import json
from pathlib import Path
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment
from language import (
    Cache,
    Model,
    Params,
    attend,
    fetch,
    generate,
    options,
    project,
    require,
    stop_tokens,
    tokenizer_in,
)

import tinyfn.numpy as fnp
from tinyfn import Array, lax, nn


def rotate(x: Array, angles: Array) -> Array:
    """Rotary positions: features i and i + width / 2 of each head turn as a point in a plane."""
    a, b = fnp.split(x, 2, axis=-1)
    cos, sin = fnp.cos(angles)[:, None], fnp.sin(angles)[:, None]
    return fnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def load(name: str, dtype: str = "float32") -> tuple[Path, Model, Params]:
    """The weights and the cache have `dtype`. Sums and the residual stream are float32."""
    folder, config, weights = fetch(name, "llama")
    config |= config.get("rope_parameters") or {}
    require(
        config,
        hidden_act="silu",
        attention_bias=False,
        mlp_bias=False,
        rope_scaling=None,
        rope_type="default",
    )
    params = {
        name.removeprefix("model.").removesuffix(".weight"): x.astype(dtype) for name, x in weights.items()
    }
    width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]

    def hidden(params: Params, tokens: Array, start: Any, cache: Cache) -> tuple[Array, Cache]:
        def norm(x: Array, name: str) -> Array:
            return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * params[name]

        frequencies = config.get("rope_theta", 10_000) ** -(fnp.arange(0, width, 2) / width)
        angles = (start + fnp.arange(len(tokens)))[:, None] * frequencies
        x, updated = params["embed_tokens"][tokens].astype(fnp.float32), []
        for number, old in enumerate(cache):
            h = f"layers.{number}"
            y = norm(x, f"{h}.input_layernorm")
            q, k, v = (
                project(y, params[f"{h}.self_attn.{n}_proj"]).reshape(len(x), -1, width) for n in "qkv"
            )
            attended, new = attend(rotate(q, angles), rotate(k, angles), v, start, old)
            x += project(attended, params[f"{h}.self_attn.o_proj"])
            y = norm(x, f"{h}.post_attention_layernorm")
            gate, up = (project(y, params[f"{h}.mlp.{n}_proj"]) for n in ("gate", "up"))
            x += project(nn.silu(gate) * up, params[f"{h}.mlp.down_proj"])
            updated.append(new)
        return norm(x, "norm"), updated

    head = "embed_tokens" if config.get("tie_word_embeddings") else "lm_head"
    heads = config.get("num_key_value_heads") or config["num_attention_heads"]
    sizes = config["num_hidden_layers"], heads, width, config["max_position_embeddings"]
    return folder, Model(hidden, head, *sizes, stop_tokens(config)), params


def as_chat(folder: Path, prompt: str) -> str | None:
    """The prompt as a user's turn, if the model was trained to chat."""
    settings, separate = (
        json.loads((folder / "tokenizer_config.json").read_bytes()),
        folder / "chat_template.jinja",
    )
    source = separate.read_text("utf-8") if separate.exists() else settings.get("chat_template")
    if source is None:
        return None
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    return template.render(
        settings, messages=[{"role": "user", "content": prompt}], add_generation_prompt=True
    )


def main() -> None:
    parser = options(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, with no chat template")
    args = parser.parse_args()
    folder, model, params = load(args.model, args.dtype)
    tokenizer, chat = tokenizer_in(folder), None if args.raw else as_chat(folder, args.prompt)
    prompt = tokenizer.encode(chat or args.prompt, add_special_tokens=not chat).ids
    answer = list(generate(model, params, prompt, args.tokens, args.temperature, args.seed))
    print(tokenizer.decode(answer if chat else prompt + answer))


if __name__ == "__main__":
    main()
