"""The functions that neural networks are made of."""

from typing import TYPE_CHECKING

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.lax.deferred import load_on_first_use as _load_on_first_use
from tinyfn.nn import initializers
from tinyfn.nn.activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_tanh,
    identity,
    leaky_relu,
    log1mexp,
    log_sigmoid,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
    squareplus,
)
from tinyfn.nn.activations import hard_silu as hard_swish
from tinyfn.nn.activations import silu as swish
from tinyfn.nn.attention import dot_product_attention
from tinyfn.nn.encoding import one_hot
from tinyfn.nn.normalization import log_softmax, logmeanexp, softmax, standardize
from tinyfn.nn.windows import avg_pool, conv, max_pool
from tinyfn.numerics.exponentials import logsumexp
from tinyfn.numpy import tanh

if TYPE_CHECKING:
    from tinyfn.nn.quantized import get_scaled_dot_general_config, scaled_dot_general, scaled_matmul

__all__ = [
    "avg_pool",
    "celu",
    "conv",
    "dot_product_attention",
    "elu",
    "gelu",
    "get_scaled_dot_general_config",
    "glu",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "identity",
    "initializers",
    "leaky_relu",
    "log1mexp",
    "log_sigmoid",
    "log_softmax",
    "logmeanexp",
    "logsumexp",
    "max_pool",
    "mish",
    "one_hot",
    "relu",
    "relu6",
    "scaled_dot_general",
    "scaled_matmul",
    "selu",
    "sigmoid",
    "silu",
    "soft_sign",
    "softmax",
    "softplus",
    "sparse_plus",
    "sparse_sigmoid",
    "squareplus",
    "standardize",
    "swish",
    "tanh",
]
_load_on_first_use(globals(), quantized="get_scaled_dot_general_config scaled_dot_general scaled_matmul")
_publish(globals())
