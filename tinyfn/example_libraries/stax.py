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
from typing import Any, Protocol

from tinyfn import lax, random
from tinyfn import numpy as jnp
from tinyfn.core.array import Array
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.lax.windows import Padding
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

glorot = glorot_normal
randn = normal
logsoftmax = log_softmax


class _Init(Protocol):
    """Gives the output's shape and the parameters."""

    def __call__(self, rng: Array, input_shape: Any) -> tuple[Any, Any]: ...


_Apply = Callable[..., Array | Any]  # The output is an array, or after `FanOut` or `parallel` a list.
Layer = tuple[_Init, _Apply]
_AnyLayer = tuple[Callable[..., Any], Callable[..., Any]]  # A user's own may name its parameters otherwise.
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
    """The layer `inputs @ W + b`, whose output has `out_dim` features along its last axis.

    `W_init` and `b_init` make the first parameters, from a key and a shape.
    """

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
    padding: Padding,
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
    padding: Padding = "VALID",
    W_init: _Initializer | None = None,
    b_init: _Initializer = _CONV_BIAS,
) -> Layer:
    """A layer that convolves its input with a learnt kernel, and adds a bias to each channel.

    Args:
        dimension_numbers: The layouts of the input, the kernel and the output, such as `("NHWC", "HWIO", "NHWC")`.
            N is the batch and C the channels. I and O are the kernel's input and output channels.
        out_chan: The number of channels of the output.
        filter_shape: The kernel's size along each spatial axis.
        strides: The step along each spatial axis, by default 1.
        padding: "VALID" for none, "SAME" to keep the size at a stride of 1, or `(before, after)` for each spatial
            axis.
        W_init: Makes the kernel from a key and a shape. The default is `glorot_normal`.
        b_init: Makes the bias.
    """
    return _convolution(
        lax.conv_general_dilated, dimension_numbers, out_chan, filter_shape, strides, padding, W_init, b_init
    )


def GeneralConvTranspose(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    W_init: _Initializer | None = None,
    b_init: _Initializer = _CONV_BIAS,
) -> Layer:
    """Like `GeneralConv`, with `lax.conv_transpose`: strides enlarge the image."""
    return _convolution(
        lax.conv_transpose, dimension_numbers, out_chan, filter_shape, strides, padding, W_init, b_init
    )


class _ConvolutionMaker(Protocol):
    def __call__(
        self,
        out_chan: int,
        filter_shape: Sequence[int],
        strides: Sequence[int] | None = None,
        padding: Padding = "VALID",
        W_init: _Initializer | None = None,
        b_init: _Initializer = _CONV_BIAS,
    ) -> Layer: ...


Conv: _ConvolutionMaker = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
"""`GeneralConv` for images of shape `(batch, height, width, channels)`."""
ConvTranspose: _ConvolutionMaker = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
"""`GeneralConvTranspose` for images of shape `(batch, height, width, channels)`."""
Conv1DTranspose: _ConvolutionMaker = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))
"""`GeneralConvTranspose` for sequences of shape `(batch, length, channels)`."""


def BatchNorm(
    axis: int | Sequence[int] = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: _Initializer = zeros,
    gamma_init: _Initializer = ones,
) -> Layer:
    """A layer that brings its input to mean 0 and variance 1 over `axis`, which by default suits NHWC images.

    It always uses the batch at hand, and keeps no running averages. `epsilon` is added to the variance. The result
    is multiplied by a learnt gamma if `scale`, and a learnt beta is added if `center`. `gamma_init` and `beta_init`
    make their first values.
    """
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


Tanh: Layer = elementwise(jnp.tanh)
Relu: Layer = elementwise(relu)
Exp: Layer = elementwise(jnp.exp)
LogSoftmax: Layer = elementwise(log_softmax, axis=-1)
Softmax: Layer = elementwise(softmax, axis=-1)
Softplus: Layer = elementwise(softplus)
Sigmoid: Layer = elementwise(sigmoid)
Elu: Layer = elementwise(elu)
LeakyRelu: Layer = elementwise(leaky_relu)
Selu: Layer = elementwise(selu)
Gelu: Layer = elementwise(gelu)


def _pooling(
    reduce: Callable[..., Array],
    window_shape: Sequence[int],
    strides: Sequence[int] | None,
    padding: Padding,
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
    padding: Padding = "VALID",
    spec: str | None = None,
) -> Layer:
    """A layer that keeps the greatest element of each window.

    `window_shape` and `strides` have a size for each spatial axis. The strides are 1 by default, so windows
    overlap. `padding` is "VALID" or "SAME". `spec` is the input's layout, such as "NCHW". By default the batch
    comes first and the channels last.
    """
    return _pooling(_window_max, window_shape, strides, padding, spec)


def SumPool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    spec: str | None = None,
) -> Layer:
    """The sum of each window, with the arguments of `MaxPool`."""
    return _pooling(_window_sum, window_shape, strides, padding, spec)


def AvgPool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    spec: str | None = None,
) -> Layer:
    """The mean of each window, with the arguments of `MaxPool`. Padding does not count."""
    return _pooling(_window_mean, window_shape, strides, padding, spec)


Flatten: Layer = _without_parameters(
    lambda x: jnp.reshape(x, (x.shape[0], math.prod(x.shape[1:]))),
    lambda shape: (shape[0], math.prod(shape[1:])),
)
"""Joins every axis after the first into one."""
Identity: Layer = _without_parameters(lambda x: x)
"""Returns its input."""
FanInSum: Layer = _without_parameters(lambda xs: functools.reduce(operator.add, xs), lambda shapes: shapes[0])
"""Adds up a list of inputs."""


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
    """A layer that zeroes elements at random. `rate` is the probability of **keeping** one.

    Those that are kept are divided by `rate`. It needs a key: `apply(params, inputs, rng=key)`. With a `mode` other
    than "train" it returns its input.
    """

    def apply(params: Any, inputs: Array, rng: Array | None = None, **kwargs: Any) -> Array:
        if mode != "train":
            return inputs
        if rng is None:
            raise ValueError("Dropout needs a key to train: call apply(params, inputs, rng=key).")
        return jnp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Array | None, count: int) -> list[Any]:
    return [None] * count if rng is None else list(random.split(rng, count))


def serial(*layers: _AnyLayer) -> Layer:
    """Feeds each layer with the output of the one before. The parameters are a list, with an entry for each.

    An `rng` that is given to `apply` is split, so that each layer gets its own key.

    Examples:
        >>> from tinyfn.example_libraries import stax
        >>> init, apply = stax.serial(stax.Dense(8), stax.Relu, stax.Dense(2))
        >>> output_shape, params = init(random.key(0), (-1, 3))
        >>> output_shape, apply(params, fnp.ones((5, 3))).shape
        ((-1, 2), (5, 2))
    """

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


def parallel(*layers: _AnyLayer) -> Layer:
    """Feeds each layer with its own entry of a list of inputs, and gives the list of their outputs."""

    def init(rng: Array, input_shape: Any) -> Any:
        each = zip(layers, _keys(rng, len(layers)), input_shape, strict=True)
        return tuple(zip(*[init_layer(key, shape) for (init_layer, _), key, shape in each]))

    def apply(params: Any, inputs: Any, rng: Array | None = None, **kwargs: Any) -> Any:
        each = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [apply_layer(own, x, rng=key, **kwargs) for (_, apply_layer), own, x, key in each]

    return init, apply


def shape_dependent(make_layer: Callable[[_Shape], _AnyLayer]) -> Layer:
    """The layer that `make_layer` makes once it is given the shape of the input."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )


_publish(globals())
