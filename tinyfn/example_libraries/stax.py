"""Layers as pairs of functions, with the interface of `jax.example_libraries.stax`.

    init, apply = serial(Dense(128), Relu, Dense(10), LogSoftmax)
    output_shape, params = init(key, (-1, 784))
    log_probabilities = apply(params, images)

A size of -1 stands for a batch of any size. Keyword arguments of `apply`, such as `rng`, reach every layer.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tinyfn import lax, random
from tinyfn import numpy as jnp
from tinyfn.core.array import Array
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.nn import elu, gelu, leaky_relu, log_softmax, relu, selu, sigmoid, softmax, softplus, standardize
from tinyfn.nn.initializers import glorot_normal, normal, ones, zeros
from tinyfn.numpy.operands import as_inexact, widened
from tinyfn.transforms.staging import eval_shape

__all__ = [
    "AvgPool", "BatchNorm", "Conv", "Conv1DTranspose", "ConvTranspose", "Dense", "Dropout", "Elu", "Exp",
    "FanInConcat", "FanInSum", "FanOut", "Flatten", "Gelu", "GeneralConv", "GeneralConvTranspose", "Identity",
    "LeakyRelu", "LogSoftmax", "MaxPool", "Relu", "Selu", "Sigmoid", "Softmax", "Softplus", "SumPool", "Tanh",
    "elementwise", "elu", "gelu", "glorot", "glorot_normal", "leaky_relu", "log_softmax", "logsoftmax", "normal",
    "ones", "parallel", "randn", "relu", "selu", "serial", "shape_dependent", "sigmoid", "softmax", "softplus",
    "standardize", "zeros",
]  # fmt: skip

glorot, randn, logsoftmax = glorot_normal, normal, log_softmax

# `init(rng, input_shape)` gives the output's shape and the parameters, and `apply(params, inputs)` the output.
Layer = tuple[Callable[..., Any], Callable[..., Any]]
_Shape = tuple[int, ...]
_Initializer = Callable[..., Array]

_DENSE_WEIGHTS, _DENSE_BIAS, _CONV_BIAS = glorot_normal(), normal(), normal(1e-6)


def _without_parameters(
    function: Callable[[Any], Any], shape_rule: Callable[[Any], Any] = lambda x: x
) -> Layer:
    return (
        lambda rng, input_shape: (shape_rule(input_shape), ()),
        lambda params, inputs, **kwargs: function(inputs),
    )


def _output_shape(function: Callable[[Array], Array], input_shape: _Shape, batch: tuple[int, int]) -> _Shape:
    """The shape of what `function` gives. `batch` is the axis of the input and of the output whose size may be -1."""
    sizes = [1 if axis == batch[0] else size for axis, size in enumerate(input_shape)]
    shape = eval_shape(lambda: function(jnp.zeros(sizes))).shape
    return tuple(input_shape[batch[0]] if axis == batch[1] else size for axis, size in enumerate(shape))


def Dense(out_dim: int, W_init: _Initializer = _DENSE_WEIGHTS, b_init: _Initializer = _DENSE_BIAS) -> Layer:
    """`inputs @ W + b`, with `out_dim` features."""

    def init(rng: Array, input_shape: _Shape) -> Any:
        *batch, features = input_shape
        keys = random.split(rng)
        return (*batch, out_dim), (W_init(keys[0], (features, out_dim)), b_init(keys[1], (out_dim,)))

    return init, lambda params, inputs, **kwargs: jnp.dot(inputs, params[0]) + params[1]


def _convolution(
    convolve: Callable[..., Array],
    layouts: Sequence[str],
    channels: int,
    window: Sequence[int],
    strides: Sequence[int] | None,
    padding: Any,
    W_init: _Initializer | None,
    b_init: _Initializer,
) -> Layer:
    given, kernel, result = layouts
    initializer = W_init or glorot_normal(kernel.index("I"), kernel.index("O"))

    def linear(inputs: Array, weights: Array) -> Array:
        steps = strides or (1,) * len(window)
        return convolve(inputs, weights, steps, padding, dimension_numbers=tuple(layouts))

    def init(rng: Array, input_shape: _Shape) -> Any:
        sizes = dict(zip([x for x in kernel if x not in "IO"], window, strict=True))
        sizes |= {"I": input_shape[given.index("C")], "O": channels}
        kernel_shape = tuple(sizes[x] for x in kernel)
        bias_shape = tuple(channels if x == "C" else 1 for x in result)
        batch = given.index("N"), result.index("N")
        shape = _output_shape(lambda x: linear(x, jnp.zeros(kernel_shape)), input_shape, batch)
        keys = random.split(rng)
        return shape, (initializer(keys[0], kernel_shape), b_init(keys[1], bias_shape))

    return init, lambda params, inputs, **kwargs: linear(inputs, params[0]) + params[1]


def GeneralConv(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    W_init: _Initializer | None = None,
    b_init: _Initializer = _CONV_BIAS,
) -> Layer:
    """A convolution and a bias. `dimension_numbers` has the layouts, such as `("NHWC", "HWIO", "NHWC")`."""
    return _convolution(
        lax.conv_general_dilated, dimension_numbers, out_chan, filter_shape, strides, padding, W_init, b_init
    )


def GeneralConvTranspose(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    W_init: _Initializer | None = None,
    b_init: _Initializer = _CONV_BIAS,
) -> Layer:
    """Like `GeneralConv`, with `lax.conv_transpose`: strides enlarge the image."""
    return _convolution(
        lax.conv_transpose, dimension_numbers, out_chan, filter_shape, strides, padding, W_init, b_init
    )


Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: int | Sequence[int] = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: _Initializer = zeros,
    gamma_init: _Initializer = ones,
) -> Layer:
    """Standardises over `axis` by the batch at hand, then scales by gamma if `scale`, and adds beta if `center`."""
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)

    def init(rng: Array, input_shape: _Shape) -> Any:
        rank, keys = len(input_shape), random.split(rng)
        shape = tuple(size for i, size in enumerate(input_shape) if i not in axes and i - rank not in axes)
        beta = beta_init(keys[0], shape) if center else ()
        return input_shape, (beta, gamma_init(keys[1], shape) if scale else ())

    def apply(params: Any, x: Array, **kwargs: Any) -> Array:
        beta, gamma = params
        x = standardize(x, axes, epsilon=epsilon)
        x = x * jnp.expand_dims(gamma, axes) if scale else x
        return x + jnp.expand_dims(beta, axes) if center else x

    return init, apply


def elementwise(fun: Callable[..., Array], **fun_kwargs: Any) -> Layer:
    """The layer `fun(inputs, **fun_kwargs)`, which keeps the shape."""
    return _without_parameters(lambda inputs: fun(inputs, **fun_kwargs))


Tanh, Relu, Exp = elementwise(jnp.tanh), elementwise(relu), elementwise(jnp.exp)
LogSoftmax, Softmax = elementwise(log_softmax, axis=-1), elementwise(softmax, axis=-1)
Softplus, Sigmoid, Elu = elementwise(softplus), elementwise(sigmoid), elementwise(elu)
LeakyRelu, Selu, Gelu = elementwise(leaky_relu), elementwise(selu), elementwise(gelu)


def _pooling(
    reduce: Callable[..., Array],
    window_shape: Sequence[int],
    strides: Sequence[int] | None,
    padding: Any,
    spec: str | None,
) -> Layer:
    layout = spec or "N" + "*" * len(window_shape) + "C"

    def for_each_axis(spatial: Sequence[int]) -> _Shape:
        sizes = list(spatial)
        for axis in sorted([layout.index("N"), layout.index("C")]):
            sizes.insert(axis, 1)
        return tuple(sizes)

    window, steps = for_each_axis(window_shape), for_each_axis(strides or [1] * len(window_shape))

    def pool(x: Array) -> Array:
        return reduce(x, window, steps, padding)

    return _without_parameters(pool, lambda shape: _output_shape(pool, shape, (layout.index("N"),) * 2))


def _window_max(x: Array, *window: Any) -> Array:
    return lax.reduce_window(x, -math.inf, lax.max, *window)


def _window_sum(x: Array, *window: Any) -> Array:
    return lax.reduce_window(x, 0.0, lax.add, *window)


def _window_mean(x: Array, *window: Any) -> Array:
    (x,) = as_inexact("AvgPool", x)
    wide = widened(x)
    return (_window_sum(wide, *window) / _window_sum(jnp.ones_like(wide), *window)).astype(x.dtype)


def MaxPool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> Layer:
    """The greatest element of each window. `spec` is a layout such as "NCHW": by default, channels come last."""
    return _pooling(_window_max, window_shape, strides, padding, spec)


def SumPool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> Layer:
    """The sum of each window, with the arguments of `MaxPool`."""
    return _pooling(_window_sum, window_shape, strides, padding, spec)


def AvgPool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> Layer:
    """The mean of each window, with the arguments of `MaxPool`. Padding does not count."""
    return _pooling(_window_mean, window_shape, strides, padding, spec)


Flatten = _without_parameters(
    lambda x: jnp.reshape(x, (x.shape[0], math.prod(x.shape[1:]))),
    lambda shape: (shape[0], math.prod(shape[1:])),
)
Identity = _without_parameters(lambda x: x)
FanInSum = _without_parameters(lambda xs: functools.reduce(operator.add, xs), lambda shapes: shapes[0])


def FanOut(num: int) -> Layer:
    """A list of `num` copies of the input, for `parallel`."""
    return _without_parameters(lambda x: [x] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """Joins a list of inputs along `axis`."""

    def shape_rule(shapes: Sequence[_Shape]) -> _Shape:
        joined, sizes = list(shapes[0]), [shape[axis] for shape in shapes]
        joined[axis] = -1 if -1 in sizes else sum(sizes)
        return tuple(joined)

    return _without_parameters(lambda xs: jnp.concatenate(xs, axis), shape_rule)


def Dropout(rate: float, mode: str = "train") -> Layer:
    """KEEPS each element with probability `rate`, and divides it by `rate`. In any other `mode` it does nothing."""

    def apply(params: Any, inputs: Array, rng: Array | None = None, **kwargs: Any) -> Array:
        if mode != "train":
            return inputs
        if rng is None:
            raise ValueError("Dropout needs a key to train: call apply(params, inputs, rng=key).")
        return jnp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Array | None, count: int) -> list[Any]:
    return [None] * count if rng is None else list(random.split(rng, count))


def serial(*layers: Layer) -> Layer:
    """Feeds each layer with the output of the one before. The parameters are a list, with an entry for each."""

    def init(rng: Array, input_shape: Any) -> Any:
        shape, params = input_shape, []
        for init_layer, _ in layers:
            rng, key = random.split(rng)
            shape, own = init_layer(key, shape)
            params.append(own)
        return shape, params

    def apply(params: Any, inputs: Any, rng: Array | None = None, **kwargs: Any) -> Any:
        for (_, apply_layer), own, key in zip(layers, params, _keys(rng, len(layers)), strict=True):
            inputs = apply_layer(own, inputs, rng=key, **kwargs)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Feeds each layer with its own entry of a list of inputs, and gives the list of their outputs."""

    def init(rng: Array, input_shape: Any) -> Any:
        each = zip(layers, _keys(rng, len(layers)), input_shape, strict=True)
        return tuple(zip(*[init_layer(key, shape) for (init_layer, _), key, shape in each]))

    def apply(params: Any, inputs: Any, rng: Array | None = None, **kwargs: Any) -> Any:
        each = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [apply_layer(own, x, rng=key, **kwargs) for (_, apply_layer), own, x, key in each]

    return init, apply


def shape_dependent(make_layer: Callable[[_Shape], Layer]) -> Layer:
    """The layer that `make_layer` makes once it is given the shape of the input."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )


_publish(globals())
