"""The source that inspection prints and the viewer shows is the source that the backend's compiler is given."""

import json
import re
from unittest import mock

import pytest
from checks import rand
from native import ON_GPU, PROCESSOR

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import kernels, lax
from tinyfn.backends.cpu import compiler


def threaded_loop(x):
    return fn.vmap(lambda row: lax.while_loop(lambda c: c.sum() > 1, lambda c: c * c / 2, row))(x)


def custom_kernel(x):
    return kernels.kernel([len(x)])(lambda point, x: fnp.exp(kernels.load(x, *point) @ x))(x)


@fn.jit
def layer(x):
    for k in range(6):
        h = fnp.tanh(x @ x)
        x = x * 0.5 + (h - h.mean(-1, keepdims=True)) / (k + 1)
    return x


def shared_call(x):
    for _ in range(12):
        x = layer(x)
    return x


PROGRAMS = {
    "threaded loop": fn.jit(threaded_loop),
    "custom kernel": fn.jit(custom_kernel),
    "shared call": fn.jit(shared_call),
    "gradient": fn.jit(
        fn.grad(lambda x: lax.scan(lambda h, row: (fnp.tanh(h @ x + row), None), x[0], x)[0].sum())
    ),
    "donation": fn.jit(lambda x: x.at[3].add(x[1] * 2), donate_argnums=0),
}


def operand():
    return fnp.array(rand(0, 64, 64) / 8)


def compiled_texts(function, x):
    """What the compiler is given when `function` is first called: a GPU's one text, or the CPU's modules."""
    owner, name = (PROCESSOR.backend.compiler, "compile") if ON_GPU else (compiler, "_generate")
    with mock.patch.object(owner, name, wraps=getattr(owner, name)) as spy:
        fn.block_until_ready(function(x))
    return [call.args[0] if ON_GPU else call.args[0].text for call in spy.call_args_list]


@pytest.mark.parametrize("checked", [False, True], ids=["plain", "checked"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_what_is_shown_is_what_is_compiled(name, checked, monkeypatch):
    monkeypatch.setenv("TINYFN_CACHE_MEGABYTES", "0")
    fn.jit(abs)(1.0)  # The CPU's runtime is compiled once, with the first program.
    fn.clear_caches()
    function = PROGRAMS[name]
    with fn.checked(checked):
        texts = compiled_texts(function, operand())
        lowered, page = function.lower(operand()), fn.viz(function, operand())
        printed = [lowered.as_text("source"), lowered.compile().as_text()]
    for text in printed:  # Threads take the CPU's modules in any order.
        assert text == "".join(sorted(texts, key=text.find))
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page.html)[1])
    nodes = [node for graph in data["graphs"] for node in graph["nodes"] if "texts" in node]
    parts = [part for node in nodes for part in data["texts"][node["texts"]["Source"]].split("\n\n")]
    assert parts and all(part in printed[0] for part in parts)
