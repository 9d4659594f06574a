"""Loads three published models from ONNX, checks them, and times them under `jit` beside ONNX Runtime.

Outputs are compared with ONNX Runtime's, and gradients with PyTorch's. The models come from Hugging Face. Two are
exported from PyTorch on the first run, into build/onnx. It needs the `reference` and `dev` extras.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np

EXPORTS = Path(__file__).parents[1] / "build" / "onnx"
TOLERANCE = 1e-3
ROUNDS, SECONDS_A_ROUND = 41, 0.1
# For each model: its repository, its class in transformers, and the output that is compared.
MODELS = {
    "encoder": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", "last_hidden_state"),
    "decoder": ("distilbert/distilgpt2", "AutoModelForCausalLM", "logits"),
    "resnet": ("microsoft/resnet-50", "AutoModelForImageClassification", "logits"),
}
PUBLISHED = {"encoder": "onnx/model.onnx", "quantised": "onnx/model_quantized.onnx"}


def example(name, batch=1, length=128):
    rng = np.random.default_rng(0)
    if name == "resnet":
        return {"pixel_values": rng.standard_normal((batch, 3, 224, 224), np.float32)}
    tokens = rng.integers(1000, 20000, (batch, length))
    mask = np.ones_like(tokens)
    mask[1:, length - length // 4 :] = 0
    inputs = {"input_ids": tokens, "attention_mask": mask}
    return inputs if name == "decoder" else inputs | {"token_type_ids": np.zeros_like(tokens)}


def torch_model(name):
    """A module that takes the inputs in order, and returns the one output."""
    import torch
    import transformers

    repository, kind, output = MODELS[name]
    names, options = list(example(name)), {"use_cache": False} if name == "decoder" else {}

    class OneOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(repository)

        def forward(self, *inputs):
            return self.model(**dict(zip(names, inputs)), **options)[output]

    return OneOutput().eval()


def onnx_file(name):
    if name in PUBLISHED:
        from huggingface_hub import hf_hub_download

        return hf_hub_download("Xenova/all-MiniLM-L6-v2", PUBLISHED[name])
    path = EXPORTS / f"{name}.onnx"
    if not path.exists():
        import torch

        inputs = example(name, batch=2, length=16)
        axes = {0: "batch"} if name == "resnet" else {0: "batch", 1: "length"}
        EXPORTS.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(
            torch_model(name),
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            output_names=[MODELS[name][2]],
            dynamic_shapes=((axes,) * len(inputs),),
            verbose=False,
        )
    return path


def runtime_session(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads may spin between operators, but not after a run, when they would take the cores from tinyfn's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def difference(outputs, session, inputs):
    """The largest absolute difference from ONNX Runtime's output."""
    (found,), (expected,) = outputs.values(), session.run(None, inputs)
    assert found.shape == expected.shape, (found.shape, expected.shape)
    return float(np.abs(np.asarray(found) - expected).max())


def scale_between(original, exported):
    """1 if they are one weight, the factor of each filter if a normalisation was merged into it, and otherwise None."""
    if original.shape != exported.shape:
        return None
    if original.ndim < 4:
        return 1 if original.flat[0] == exported.flat[0] and (original == exported).all() else None
    a, b = original.astype(np.float64), exported.astype(np.float64)
    scale = (a * b).sum((1, 2, 3), keepdims=True) / np.maximum((a * a).sum((1, 2, 3), keepdims=True), 1e-300)
    return scale if np.linalg.norm(a * scale - b) < 1e-5 * np.linalg.norm(b) else None


def gradient_error(name, apply, params):
    """The worst relative error against PyTorch, and how many gradients were compared.

    Exporters rename, transpose and copy weights, so they are matched by value. A normalisation that the exporter has
    merged into a convolution has no match.
    """
    import torch

    import tinyfn

    inputs, model = example(name, batch=2, length=16), torch_model(name)
    tensors = {key: torch.tensor(x, requires_grad=x.dtype.kind == "f") for key, x in inputs.items()}
    output = model(*tensors.values())
    direction = np.random.default_rng(1).standard_normal(tuple(output.shape), np.float32)
    (output * torch.from_numpy(direction)).sum().backward()

    def loss(params, floats):
        return (apply(params, inputs | floats)[MODELS[name][2]] * direction).sum()

    floats = {key: x for key, x in inputs.items() if x.dtype.kind == "f"}
    of_params, of_floats = tinyfn.jit(tinyfn.grad(loss, (0, 1)))(params, floats)
    pairs = [(np.asarray(of_floats[key]), tensors[key].grad.numpy()) for key in floats]
    held = [(np.asarray(params[key]), np.asarray(of_params[key])) for key in params]
    held += [(weight.T, gradient.T) for weight, gradient in held if weight.ndim == 2]
    for parameter in model.parameters():
        value = parameter.detach().numpy()
        found = [g * scale for w, g in held if (scale := scale_between(value, w)) is not None]
        if found and parameter.grad is not None:
            pairs.append((sum(found), parameter.grad.numpy()))
    # Some gradients, such as that of a key's bias, are zero but for rounding.
    floor = 1e-3 * statistics.median(np.linalg.norm(expected) for _, expected in pairs)
    errors = [
        np.linalg.norm(found - expected) / max(np.linalg.norm(expected), floor) for found, expected in pairs
    ]
    return max(errors), len(errors)


def dynamic_difference(name, apply, params, session):
    """The largest difference from ONNX Runtime over several shapes, and the number of traces."""
    import tinyfn

    traces = []

    @tinyfn.jit(dynamic_shapes=(None, apply.dynamic_shapes))
    def model(params, inputs):
        traces.append(None)
        return apply(params, inputs)

    examples = [example(name, batch, length) for batch, length in [(2, 13), (2, 15), (1, 40)]]
    return max(difference(model(params, x), session, x) for x in examples), len(traces)


def seconds(call):
    """The median of one round. Its first call refills the caches, and does not count."""
    call()
    samples, end = [], time.perf_counter() + SECONDS_A_ROUND
    while (start := time.perf_counter()) < end:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def compared(ours, theirs):
    """The median of each call's seconds, and of their ratios. Rounds are short, as a shared machine's speed drifts."""
    rounds = np.array([(seconds(ours), seconds(theirs)) for _ in range(ROUNDS)])
    return *np.median(rounds, 0), np.median(rounds[:, 1] / rounds[:, 0])


def measure(name, options):
    """Prints a model's checks. Returns whether they passed, and ONNX Runtime's time over tinyfn's."""
    import tinyfn

    path, inputs = onnx_file(name), example(name, options.batch, options.length)
    session, (apply, params) = runtime_session(path, options.threads), tinyfn.onnx.load(path)
    model, arrays, start = tinyfn.jit(apply), apply.prepare(inputs), time.perf_counter()
    outputs = model(params, arrays)
    first_call = time.perf_counter() - start
    errors, ratio = [difference(outputs, session, inputs)], None
    print(f"{name}: differs from ONNX Runtime by {errors[0]:.1e}", flush=True)
    if name in MODELS and "gradients" not in options.skip:
        error, count = gradient_error(name, apply, params)
        # A ReLU whose operand rounds to the other side of zero changes a gradient by more than rounding does.
        errors.append(error / 10)
        print(f"  {count} gradients differ from PyTorch's by at most {error:.1e} of their norms", flush=True)
    if name in ("encoder", "decoder") and "dynamic" not in options.skip:
        error, traces = dynamic_difference(name, apply, params, session)
        errors.append(error)
        print(f"  with dynamic_shapes, three shapes in {traces} trace(s) differ by {error:.1e}", flush=True)
    if "timing" not in options.skip:
        ours, theirs, ratio = compared(
            lambda: tinyfn.block_until_ready(model(params, arrays)), lambda: session.run(None, inputs)
        )
        print(f"  tinyfn {1e3 * ours:.1f} ms, ONNX Runtime {1e3 * theirs:.1f} ms: {ratio:.2f}x", end="")
        print(f"; first call {first_call:.1f} s", flush=True)
    # In the quantised model, rounding moves activations by whole steps, so no tolerance of this size applies.
    return name not in MODELS or all(error <= TOLERANCE for error in errors), ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*MODELS, "quantised"], default=list(MODELS))
    parser.add_argument("--skip", nargs="+", choices=["timing", "gradients", "dynamic"], default=[])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=128)
    options = parser.parse_args()
    os.environ["TINYFN_NUM_THREADS"] = str(options.threads)
    passed, ratios = zip(*[measure(name, options) for name in options.models])
    if "timing" not in options.skip:
        print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x ONNX Runtime's speed")
    if not all(passed):
        raise SystemExit("a check failed.")


if __name__ == "__main__":
    main()
