"""GPT-2 and Llama, with tiny random weights and with published ones, against the transformers library."""

import json

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from checks import close, same

import tinyfn as fn
import tinyfn.numpy as fnp

WORDS = "a b c d e f g h i j k l".split()
PROMPT = [3, 1, 4, 1, 5]
PUBLISHED = {"gpt2": "distilbert/distilgpt2", "llama": "HuggingFaceTB/SmolLM2-135M-Instruct"}
CONFIGS = {
    "gpt2": dict(n_embd=16, n_head=2, n_layer=2, n_positions=32, layer_norm_epsilon=1e-5),
    "llama": dict(
        hidden_size=16, intermediate_size=24, num_attention_heads=4, num_key_value_heads=2, num_hidden_layers=2,
        max_position_embeddings=32, rms_norm_eps=1e-5, rope_theta=50.0, tie_word_embeddings=False,
    ),
}  # fmt: skip
# From transformers 5.27, for the tiny models after PROMPT: the first four logits, and the greedy tokens.
RECORDED = {
    "gpt2": ([-0.6308, 0.1885, 2.3767, 0.626], [2, 2, 2, 2, 9, 2, 2, 2, 2, 2]),
    "llama": ([-3.4057, 0.358, 1.0476, -0.6439], [4, 3, 4, 3, 4, 3, 4, 8, 4, 8]),
}


def gpt2_shapes():
    linear = {"attn.c_attn": (16, 48), "attn.c_proj": (16, 16), "mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}
    layer = linear | {"ln_1": (16,), "ln_2": (16,)}
    biased = {f"h.{n}.{name}": shape for n in range(2) for name, shape in layer.items()} | {"ln_f": (16,)}
    weights = biased | {"wte": (len(WORDS), 16), "wpe": (32, 16)}
    biases = {f"transformer.{name}.bias": shape[-1:] for name, shape in biased.items()}
    return biases | {f"transformer.{name}.weight": shape for name, shape in weights.items()}


def llama_shapes():
    layer = {f"self_attn.{name}_proj": (rows, 16) for name, rows in zip("qkvo", (16, 8, 8, 16))}
    layer |= {"mlp.gate_proj": (24, 16), "mlp.up_proj": (24, 16), "mlp.down_proj": (16, 24)}
    layer |= {"input_layernorm": (16,), "post_attention_layernorm": (16,)}
    shapes = {f"model.layers.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}
    shapes |= {"model.norm": (16,), "model.embed_tokens": (len(WORDS), 16), "lm_head": (len(WORDS), 16)}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def tiny(kind, parent, **changes):
    """A folder like that of a published model."""
    folder, rng = parent / kind, np.random.RandomState(1)  # Its stream never changes.
    folder.mkdir(exist_ok=True)
    shapes = gpt2_shapes() if kind == "gpt2" else llama_shapes()
    weights = {
        name: np.float32(rng.normal(len(shape) == 1 and name.endswith("weight"), 0.4, shape))
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = {"model_type": kind, "vocab_size": len(WORDS), "bos_token_id": None, "eos_token_id": None}
    (folder / "config.json").write_text(json.dumps(config | CONFIGS[kind] | changes))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}, "a"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "{{ bos_token }} {{ messages[0].content }}{% if add_generation_prompt %} f{% endif %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "bos_token": "d"}))
    return str(folder)


def text_of(tokens):
    return " ".join(WORDS[token] for token in tokens) + "\n"


@pytest.mark.parametrize("kind", CONFIGS)
def test_tiny_models_give_the_recorded_logits_and_tokens(kind, example, tmp_path):
    language, (_, model, params) = example("language"), example(kind).load(tiny(kind, tmp_path))
    scores, tokens = RECORDED[kind]
    found = language.logits(model, params, fnp.array(PROMPT + tokens))[len(PROMPT) - 1 : -1]
    close(found[0, :4], scores, atol=1e-3)
    assert found.argmax(-1).tolist() == list(language.generate(model, params, PROMPT, 10)) == tokens
    stopping = model._replace(stops=(tokens[3],))
    assert list(language.generate(stopping, params, PROMPT, 10)) == tokens[: tokens.index(tokens[3])]


def test_the_cache_is_updated_in_place(example, tmp_path):
    language, (_, model, params) = example("language"), example("gpt2").load(tiny("gpt2", tmp_path))
    cache = language.empty_cache(model, params, 32)
    addresses = []
    for start in range(3):
        _, cache = language.next_token(model, 0, params, fnp.array([1]), start, cache, fn.random.key(0))
        addresses.append([np.asarray(x).ctypes.data for x in fn.tree.leaves(cache)])
    assert addresses[0] == addresses[1] == addresses[2]


def test_sampling_depends_on_the_seed(example, tmp_path):
    _, model, params = example("gpt2").load(tiny("gpt2", tmp_path))
    one, again, other = (
        list(example("language").generate(model, params, PROMPT, 10, 3.0, s)) for s in (0, 0, 1)
    )
    assert one == again != other


def test_bfloat16_is_close_to_float32(example, tmp_path):
    _, model, params = example("llama").load(tiny("llama", tmp_path), "bfloat16")
    assert {x.dtype.name for x in params.values()} == {"bfloat16"}
    close(
        example("language").logits(model, params, fnp.array(PROMPT))[-1, :4], RECORDED["llama"][0], atol=0.1
    )


def test_the_commands_print_the_text(run, tmp_path):
    output = run(
        "gpt2", "--model", tiny("gpt2", tmp_path), "--prompt", text_of(PROMPT), "--tokens", 10
    ).stdout
    assert output == text_of(PROMPT + RECORDED["gpt2"][1])
    options = "--model", tiny("llama", tmp_path), "--tokens", 10
    assert run("llama", *options, "--prompt", text_of(PROMPT[1:-1])).stdout == text_of(RECORDED["llama"][1])
    assert run("llama", *options, "--raw", "--prompt", text_of(PROMPT)).stdout == text_of(
        PROMPT + RECORDED["llama"][1]
    )


def test_fine_tuning_learns_the_text_and_resumes_exactly(run, tmp_path):
    (tmp_path / "text").write_text(" ".join(WORDS * 10))
    options = ["--model", tiny("gpt2", tmp_path), "--finetune", "text", "--learning-rate", 0.02]
    options += ["--prompt", "a b c", "--tokens", 9]
    run("gpt2", *options, "--steps", 30)
    resumed = run("gpt2", *options, "--steps", 100)
    assert "resuming from step 30" in resumed.stderr and resumed.stdout.split() == WORDS
    run("gpt2", *options, "--steps", 100, "--checkpoint", "unbroken")
    fn.tree.map(same, fn.load(tmp_path / "text.safetensors"), fn.load(tmp_path / "unbroken"))


def test_what_cannot_work_gets_a_message(example, run, tmp_path):
    with pytest.raises(SystemExit, match="rope_scaling"):
        example("llama").load(tiny("llama", tmp_path, rope_scaling={"rope_type": "llama3"}))
    with pytest.raises(SystemExit, match="not a llama model"):
        example("llama").load(tiny("gpt2", tmp_path))
    _, model, params = example("gpt2").load(tiny("gpt2", tmp_path))
    for prompt, message in [([], "empty"), (PROMPT, "context of 32")]:
        with pytest.raises(SystemExit, match=message):
            next(example("language").generate(model, params, prompt, 28))
    assert (
        "absent" in run("gpt2", "--model", tmp_path / "gpt2", "--finetune", "absent", succeeds=False).stderr
    )


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("size", ["tiny", "published"])
def test_logits_and_greedy_text_match_transformers(kind, size, example, tmp_path):
    torch = pytest.importorskip("torch", reason="it needs the `reference` extra")
    transformers = pytest.importorskip("transformers", reason="it needs the `reference` extra")
    name, prompt = PUBLISHED[kind] if size == "published" else tiny(kind, tmp_path), PROMPT
    if size == "published":
        try:
            huggingface_hub.hf_hub_download(name, "model.safetensors")
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded: {error}")
    language, (folder, model, params) = example("language"), example(kind).load(name)
    if size == "published":
        text, theirs = (
            "Tell me a story about a café by the sea.",
            transformers.AutoTokenizer.from_pretrained(name),
        )
        prompt = language.tokenizer_in(folder).encode(example("llama").as_chat(folder, text) or text).ids
        turn = [{"role": "user", "content": text}]
        encoded = (
            theirs.apply_chat_template(turn, add_generation_prompt=True) if kind == "llama" else theirs(text)
        )
        assert prompt == encoded["input_ids"]
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.inference_mode():
        tokens = reference.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)
        expected = reference(tokens).logits[0].numpy()
    close(language.logits(model, params, fnp.array(tokens[0].tolist())), expected, rtol=0, atol=1e-3)
    assert prompt + list(language.generate(model, params, prompt, 20)) == tokens[0].tolist()
