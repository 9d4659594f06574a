"""Errors and warnings point at the user's lines."""

import pickle
import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from checks import fresh_python

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.ir import verify
from tinyfn.ir.body import Body
from tinyfn.lower import pipeline


def faulty(x):
    return x.reshape(7)


def files_of(function, error=Exception):
    with pytest.raises(error) as raised:
        function(fnp.ones((2, 3)))
    return [(entry.filename, entry.name) for entry in traceback.extract_tb(raised.value.__traceback__)]


TRANSFORMED = {
    "jit": fn.jit(faulty),
    "grad": fn.grad(faulty),
    "vmap": fn.vmap(faulty),
    "pmap": lambda x: fn.pmap(faulty)(x[:1]),
    "hessian": fn.hessian(faulty),
    "checkpoint": fn.checkpoint(faulty),
    "jvp": lambda x: fn.jvp(faulty, [x], [x]),
    "lower": fn.jit(faulty).lower,
    "scan in a stack": fn.jit(fn.vmap(fn.grad(lambda x: lax.scan(lambda c, _: (faulty(c), c), x, x)))),
}
EAGER = {
    "operator": lambda x: x + x.T,
    "method": lambda x: x.sum(5),
    "index": lambda x: x[0, 0, 0],
    "update": lambda x: x.at[0].set(x),
    "ufunc": lambda x: fnp.add(x, x.T),
    "numpy": lambda x: fnp.concatenate([x, x.T]),
    "einsum": lambda x: fnp.einsum("ij,ij", x, x.T),
    "linalg": lambda x: fnp.linalg.inv(x),
    "lax": lambda x: lax.dot(x, x),
    "nn": lambda x: fn.nn.softmax(x, 5),
    "random": lambda x: fn.random.normal(x),
    "cotangent": lambda x: fn.vjp(fnp.sin, x)[1](x.T),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_transform_leaves_only_the_users_frames(name):
    frames = files_of(TRANSFORMED[name], TypeError)
    assert {file for file, _ in frames} == {__file__}
    assert frames[-1][1] == "faulty"


@pytest.mark.parametrize("name", EAGER)
def test_an_eager_call_ends_at_the_users_line(name):
    assert files_of(EAGER[name]) == [(__file__, "files_of"), (__file__, "<lambda>")]


def test_the_setting_shows_every_frame():
    previous = fn.config.jax_traceback_filtering
    fn.config.update("jax_traceback_filtering", "off")
    try:
        assert files_of(TRANSFORMED["jit"])[-1][0] != __file__
    finally:
        fn.config.update("jax_traceback_filtering", previous)
    with pytest.raises(ValueError, match="must be one of") as raised:
        fn.jit(lambda: fn.config.update("traceback_filtering", False))()
    assert "TINYFN_TRACEBACK_FILTERING=off" in raised.value.__notes__[0]


def test_the_environment_variable_does_too(monkeypatch):
    monkeypatch.setenv("TINYFN_TRACEBACK_FILTERING", "off")
    assert fresh_python("print(fn.config.traceback_filtering)") == ["off"]


def test_a_failed_assertion_of_the_compiler_keeps_its_frames(monkeypatch):
    monkeypatch.setitem(pipeline.STAGES, "simplify", lambda body, _: Body([], body.results))
    assert files_of(fn.jit(lambda x: x + 0.4321), AssertionError)[-1] == (verify.__file__, "verify")


def test_the_users_own_exception_arrives_unchanged():
    @dataclass(frozen=True)
    class Refusal(Exception):
        reason: str

    def refuse(x):
        raise Refusal("no")

    assert files_of(fn.grad(refuse), Refusal)[-1] == (__file__, "refuse")


def test_a_warning_names_the_users_file():
    with pytest.warns(Warning) as caught:
        fnp.zeros(2, np.float64).at[0].set(np.complex64(1j))
    assert {x.filename for x in caught} == {__file__}


def test_public_functions_keep_their_identity_through_pickle():
    for function in (fnp.abs, fnp.concatenate, fnp.linalg.inv, lax.scan, fn.nn.softmax, fn.grad):
        assert pickle.loads(pickle.dumps(function)) is function
    assert fnp.abs is fnp.absolute
