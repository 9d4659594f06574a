"""Continues a text with GPT-2, from its published weights. It can first fine-tune them on a text file."""

import sys
from pathlib import Path
from typing import Any

from language import (
    Cache,
    Model,
    Params,
    attend,
    fetch,
    generate,
    logits,
    options,
    require,
    stop_tokens,
    tokenizer_in,
)
from tqdm import trange

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import Array, lax, nn, optim, random

BATCH, WINDOW, SAVE_EVERY = 4, 64, 25


def load(name: str) -> tuple[Path, Model, Params]:
    folder, config, weights = fetch(name, "gpt2")
    require(
        config, activation_function="gelu_new", scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False
    )
    params = {
        name.removeprefix("transformer."): x.astype(fnp.float32)
        for name, x in weights.items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))  # Causal masks, not weights.
    }

    def hidden(params: Params, tokens: Array, start: Any, cache: Cache) -> tuple[Array, Cache]:
        def linear(x: Array, name: str) -> Array:
            return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

        def norm(x: Array, name: str) -> Array:
            x = nn.standardize(x, epsilon=config["layer_norm_epsilon"], algorithm="stable")
            return x * params[f"{name}.weight"] + params[f"{name}.bias"]

        x, updated = params["wte.weight"][tokens] + params["wpe.weight"][start + fnp.arange(len(tokens))], []
        for number, old in enumerate(cache):
            h = f"h.{number}"
            qkv = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").reshape(len(x), 3, config["n_head"], -1)
            attended, new = attend(qkv[:, 0], qkv[:, 1], qkv[:, 2], start, old)
            x += linear(attended, f"{h}.attn.c_proj")
            x += linear(nn.gelu(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")), f"{h}.mlp.c_proj")
            updated.append(new)
        return norm(x, "ln_f"), updated

    head = "wte.weight" if config.get("tie_word_embeddings", True) else "lm_head.weight"
    sizes = config["n_layer"], config["n_head"], config["n_embd"] // config["n_head"], config["n_positions"]
    return folder, Model(hidden, head, *sizes, stop_tokens(config)), params


def finetune(model: Model, params: Params, text: Array, checkpoint: Path, steps: int, rate: float) -> Params:
    """Trains until step `steps`. A batch depends only on its step, so a resumed run is as an unbroken one."""
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(rate))
    window = min(WINDOW, model.context, len(text) - 1)

    def loss(params: Params, step: int) -> Array:
        def of_one(start: Array) -> Array:
            tokens = lax.dynamic_slice_in_dim(text, start, window + 1)
            return -nn.log_softmax(logits(model, params, tokens[:-1]))[fnp.arange(window), tokens[1:]].mean()

        return fn.vmap(of_one)(random.randint(random.key(step), (BATCH,), 0, len(text) - window)).mean()

    @fn.jit(donate_argnames=("params", "state"))
    def train_step(params: Params, state: Any, step: int) -> tuple[Params, Any, Array]:
        value, gradients = fn.value_and_grad(loss)(params, step)
        updates, state = optimizer.update(gradients, state, params)
        return optim.apply_updates(params, updates), state, value

    run = {"params": params, "state": optimizer.init(params), "step": 0}
    if checkpoint.exists():
        run = fn.load(checkpoint, like=run)
        print(f"resuming from step {run['step']} of {checkpoint}", file=sys.stderr)
    with trange(run["step"], steps, desc="fine-tuning", unit="step") as progress:
        for step in progress:
            params, state, value = train_step(run["params"], run["state"], step)
            run = {"params": params, "state": state, "step": step + 1}
            progress.set_postfix_str(f"loss {value:.3f}", refresh=False)
            if run["step"] % SAVE_EVERY == 0 or run["step"] == steps:
                fn.save(checkpoint, run)
    return run["params"]


def main() -> None:
    parser = options(__doc__, "distilbert/distilgpt2", "The meaning of life is")
    parser.add_argument("--finetune", type=Path, metavar="FILE", help="UTF-8 text to train on first")
    parser.add_argument(
        "--checkpoint", type=Path, help="where training is saved and resumed (FILE.safetensors)"
    )
    parser.add_argument("--steps", type=int, default=50, help="in all, with those resumed (%(default)s)")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    args = parser.parse_args()
    folder, model, params = load(args.model)
    tokenizer = tokenizer_in(folder)
    if args.finetune:
        try:
            text = tokenizer.encode(args.finetune.read_text("utf-8-sig")).ids
        except (OSError, UnicodeError) as error:
            parser.error(f"cannot read {args.finetune} as UTF-8 text: {error}")
        if len(text) < 2:
            parser.error(f"{args.finetune} has too little text to train on.")
        checkpoint = args.checkpoint or Path(f"{args.finetune}.safetensors")
        params = finetune(model, params, fnp.array(text), checkpoint, args.steps, args.learning_rate)
    prompt = tokenizer.encode(args.prompt).ids
    print(
        tokenizer.decode(
            [*prompt, *generate(model, params, prompt, args.tokens, args.temperature, args.seed)]
        )
    )


if __name__ == "__main__":
    main()
