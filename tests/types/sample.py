"""A user's script, which mypy and pyright must accept. `assert_type` also fails for a result that is `Any`."""

import dataclasses
import functools
from typing import Any, NamedTuple, assert_type

import numpy as np

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import Array, lax, nn, optim, random, tree
from tinyfn.typing import ArrayLike


class Params(NamedTuple):
    w: Array
    b: Array


def init(key: Array, inputs: int, outputs: int) -> Params:
    w = assert_type(random.normal(key, (inputs, outputs)), Array)
    return Params(w / fnp.sqrt(inputs), assert_type(fnp.zeros(outputs, dtype=fnp.float32), Array))


@tinyfn.checkpoint
def predict(params: Params, x: Array) -> Array:
    return nn.log_softmax(assert_type(x @ params.w + params.b, Array))


def loss(params: Params, xs: Array, labels: Array) -> Array:
    scores = assert_type(tinyfn.vmap(predict, in_axes=(None, 0))(params, xs), Array)
    return -(scores * nn.one_hot(labels, scores.shape[-1])).sum(axis=-1).mean()


def loss_and_norm(params: Params, xs: Array, labels: Array) -> tuple[Array, dict[str, Array]]:
    return loss(params, xs, labels), {"norm": tree.norm(params)}


@tinyfn.jit(static_argnames="steps")
def descend(params: Params, xs: Array, labels: Array, *, steps: int) -> tuple[Params, Array]:
    def step(params: Params, rate: Array) -> tuple[Params, Array]:
        value, gradient = assert_type(tinyfn.value_and_grad(loss)(params, xs, labels), tuple[Array, Params])
        return assert_type(tree.map(lambda p, g: p - rate * g, params, gradient), Params), value

    return assert_type(lax.scan(step, params, fnp.linspace(0.5, 0.1, steps)), tuple[Params, Array])


def train() -> None:
    key, other = random.split(assert_type(random.key(0), Array))
    params, xs = init(key, 3, 2), assert_type(random.uniform(other, (8, 3)), Array)
    labels = assert_type((xs[:, 0] > 0.5).astype(fnp.int32), Array)
    params, losses = assert_type(descend(params, xs, labels, steps=3), tuple[Params, Array])
    assert losses[-1] < losses[0]

    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(optim.cosine_decay_schedule(0.1, 10)))
    state = optimizer.init(params)
    gradient = assert_type(tinyfn.jit(tinyfn.grad(loss))(params, xs, labels), Params)
    updates, state = optimizer.update(gradient, state, params)
    params = assert_type(optim.apply_updates(params, updates), Params)

    assert_type(tinyfn.grad(loss_and_norm, has_aux=True)(params, xs, labels), tuple[Params, dict[str, Array]])
    (value, _), _ = tinyfn.value_and_grad(loss_and_norm, has_aux=True)(params, xs, labels)
    tinyfn.debug.print("loss {}", assert_type(tinyfn.block_until_ready(value), Array))
    vector, unravel = tinyfn.flatten_util.ravel_pytree(params)
    assert_type(unravel(vector.at[0].set(0.0).at[1:3].add(1)), Params)
    assert_type(descend.lower(params, xs, labels, steps=3).as_text(), str)


@tinyfn.custom_jvp
def softplus(x: ArrayLike) -> Array:
    return fnp.logaddexp(x, 0)


@softplus.defjvp
def softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return softplus(*primals), nn.sigmoid(*primals) * tangents[0]


def derivatives() -> None:
    x = assert_type(tinyfn.device_put(np.ones(3, np.float32)), Array)
    assert_type(softplus(x), Array)
    assert_type(tinyfn.grad(tinyfn.grad(softplus))(1.0), Array)
    assert_type(tinyfn.jacfwd(softplus)(x), Array)
    assert_type(tinyfn.jvp(softplus, (x,), (x,)), tuple[Array, Array])
    assert_type(tinyfn.vjp(softplus, x)[0], Array)
    assert_type(lax.cond(x[0] > 0, fnp.sin, fnp.cos, x), Array)

    # Nothing is known of a lambda's parameters, so any use of them is accepted.
    tinyfn.grad(lambda p: p["w"].sum())({"w": x})["w"].max()
    tinyfn.hessian(lambda p, n: (p[0] ** n).sum())([x], 2)
    tinyfn.jit(tinyfn.vmap(lambda a, b: a * b))(x, x)


@functools.partial(tinyfn.checkpoint, policy=tinyfn.checkpoint_policies.dots_saveable)
def energy(layers: dict[str, Any], x: Array) -> Array:
    return fnp.sum(layers["first"]["w"] * x)


def penalty(layers: dict[str, Any], x: Array) -> Array:
    return tree.dot(layers, layers) * x.sum()


def loosely_typed() -> None:
    """mypy says little of these, but it must accept them."""
    layers, x = {"first": {"w": fnp.ones(2)}}, fnp.ones(2)
    tinyfn.grad(energy)(layers, x)["first"]["w"].sum()
    tinyfn.value_and_grad(penalty)(layers, x)[1]["first"]["w"].sum()
    tinyfn.grad(penalty, argnums=(0, 1))(layers, x)[1].sum()
    tinyfn.jacrev(penalty, argnums=1)(layers, x).sum()
    tinyfn.jit(fnp.sum, static_argnames="axis")(x, axis=0).item()
    tinyfn.vmap(fnp.where)(x > 0, x, x).sum()


@tinyfn.tree_util.register_dataclass
@dataclasses.dataclass
class Scale:
    factor: Array
    name: str = tree.static(default="scale")

    @tinyfn.jit
    def apply(self, x: Array) -> Array:
        return self.factor * x

    @functools.partial(tinyfn.jit, static_argnums=2)
    def repeat(self, x: Array, times: int) -> Array:
        return fnp.tile(self.apply(x), times)


def methods() -> None:
    scale = Scale(fnp.asarray(2.0))
    assert_type(scale.apply(fnp.ones(2)), Array)
    assert_type(tree.scale(0.5, scale), Scale)
    # Through `functools.partial`, only pyright keeps the signature. mypy accepts any call.
    assert scale.repeat(fnp.ones(2), 2).shape == (4,)
    with tinyfn.enable_x64(), tinyfn.default_matmul_precision("highest"):
        assert_type(scale.factor.reshape(1, 1).T.shape, tuple[int, ...])


if __name__ == "__main__":
    train()
    derivatives()
    loosely_typed()
    methods()
