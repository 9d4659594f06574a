"""Mistakes that mypy and pyright must both catch. Each marked line has one, and no other line has any."""

import functools

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import Array, lax, nn, optim, random, tree


def power(x: Array, n: int = 2) -> Array:
    return x**n


def loss(params: dict[str, Array], x: Array) -> Array:
    return (params["w"] * x).sum()


class Model:
    @tinyfn.jit
    def apply(self, x: Array) -> Array:
        return x


def names(x: Array) -> None:
    tinyfn.vamp(power)  # Wrong.
    fnp.zeroes(3)  # Wrong.
    fnp.linalg.nrom(x)  # Wrong.
    lax.scna(power, x)  # Wrong.
    lax.linalg.choleski(x)  # Wrong.
    nn.rleu(x)  # Wrong.
    random.nromal(x)  # Wrong.
    tree.mpa(power, x)  # Wrong.
    optim.adma(0.1)  # Wrong.
    tinyfn.debug.pritn("{}", x)  # Wrong.
    tinyfn.scipy.specail.erf(x)  # Wrong.
    tinyfn.scipy.special.erff(x)  # Wrong.


def keywords(x: Array) -> None:
    tinyfn.jit(power, static_argnum=1)  # Wrong.
    tinyfn.jit(static_argname="n")  # Wrong.
    tinyfn.vmap(power, in_axis=0)  # Wrong.
    tinyfn.grad(power, argnum=0)  # Wrong.
    tinyfn.checkpoint(power, polciy=None)  # Wrong.
    tinyfn.pmap(power, axis_names="i")  # Wrong.
    tinyfn.debug_infs(new_value=False)  # Wrong.
    tree.static(defualt=1)  # Wrong.
    fnp.sum(x, axes=0)  # Wrong.
    fnp.zeros(3, dtyep=fnp.int32)  # Wrong.
    nn.softmax(x, dim=0)  # Wrong.
    random.normal(x, size=(2,))  # Wrong.
    optim.adam(lr=0.1)  # Wrong.


def methods(x: Array) -> None:
    x.rehsape(2)  # Wrong.
    x.sum(keepdim=True)  # Wrong.
    x.at[0].sett(1)  # Wrong.
    x.at[0].set(1, mdoe="drop")  # Wrong.
    _ = (x + 1).shpae  # Wrong.
    fnp.exp(x).meen()  # Wrong.
    tinyfn.jit(power).lowr(x)  # Wrong.
    tinyfn.custom_jvp(power).def_jvp(power)  # Wrong.


def calls(x: Array) -> None:
    tinyfn.jit(power)()  # Wrong.
    tinyfn.jit(power)(x, 2, 3)  # Wrong.
    tinyfn.jit(power)(x, m=2)  # Wrong.
    tinyfn.jit(static_argnums=1)(power)(x, "2")  # Wrong.
    functools.partial(tinyfn.vmap, in_axes=0)(power)(x, "2")  # Wrong.
    tinyfn.jit(tinyfn.vmap(power))([1, 2])  # Wrong.
    tinyfn.vmap(power)(x, 2, 3)  # Wrong.
    tinyfn.checkpoint(power)(x, n="2")  # Wrong.
    tinyfn.checkpoint(static_argnums=1)(power)()  # Wrong.
    tinyfn.custom_vjp(power)(x, 2, 3)  # Wrong.
    tinyfn.grad(loss)({"w": x})  # Wrong.
    tinyfn.value_and_grad(loss)(x, x)  # Wrong.
    Model().apply(x, x)  # Wrong.
    fnp.sin("1")  # Wrong.


def results(x: Array) -> None:
    tinyfn.jit(power)(x).rehsape(2)  # Wrong.
    tinyfn.vmap(power)(x).rehsape(2)  # Wrong.
    tinyfn.grad(loss)({"w": x}, x).sum()  # Wrong.
    tinyfn.value_and_grad(power)(x).sum()  # Wrong.
    tree.map(power, {"w": x}).append(x)  # Wrong.
