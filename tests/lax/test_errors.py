"""Bad arguments raise JAX's kind of exception, with a message that says what is wrong."""

import importlib

import jax
import numpy as np
import pytest

import tinyfn
from tinyfn import lax

X, COUNTS, IMAGES = np.ones((2, 3), np.float32), np.ones((2, 3), np.int32), np.ones((1, 4, 5), np.float32)

REFUSED = [
    ("lax.add", (X, COUNTS), "float32, int32"),
    ("lax.add", (X, X.T), r"\(2, 3\), \(3, 2\)"),
    ("lax.sin", (COUNTS,), "floating"),
    ("lax.erf", (COUNTS,), "floating"),
    ("lax.sin", ([1.0],), "list"),
    ("lax.bitwise_and", (X, X), "integer"),
    ("lax.integer_pow", (COUNTS, -1), "negative power"),
    ("lax.select", (X > 0, X, X[0]), "one shape"),
    ("lax.select_n", (X > 0, X, X, X), "3 cases"),
    ("lax.bitcast_convert_type", (COUNTS.astype(np.int8), np.int32), "last axis"),
    ("lax.reduce_precision", (X, 0, 3), "exponent_bits"),
    ("lax.full", ((2,), X), "scalar"),
    ("lax.transpose", (X, (0, 0)), "permutation"),
    ("lax.squeeze", (X, (0,)), "size 1"),
    ("lax.broadcast_in_dim", (X, (2, 4), (0, 1)), r"\(2, 4\)"),
    ("lax.broadcast_shapes", ((2,), (3,)), "incompatible"),
    ("lax.pad", (X, 0.0, [(1, 1, 0)]), "each axis"),
    ("lax.concatenate", ([X, X.T], 0), "every other axis"),
    ("lax.concatenate", ([], 0), "at least one"),
    ("lax.split", (X, (1, 2)), "add up to 2"),
    ("lax.slice", (X, (0, 0), (2, 4)), "limit"),
    ("lax.index_in_dim", (X, 2), "index 2"),
    ("lax.dynamic_slice", (X, (0, 0), (3, 1)), "does not fit"),
    ("lax.dynamic_slice", (X, (0.0, 0.0), (1, 1)), "integer"),
    ("lax.dynamic_update_slice", (X, COUNTS, (0, 0)), "one dtype"),
    ("lax.reduce_sum", (X, (2,)), "below 2"),
    ("lax.argmax", (X[:0], 0, np.int32), "empty"),
    ("lax.cumsum", (X, -1), "at least 0"),
    ("lax.sort", ((X, X.T),), "one shape"),
    ("lax.top_k", (X, 4), "k=4"),
    ("lax.dot", (X, X), "inner sizes"),
    ("lax.dot_general", (X, X, (((1,), ()), ((), ()))), "pairs"),
    ("lax.conv", (IMAGES, IMAGES[:, :3], (1,), "SAME"), "4 features"),
    ("lax.conv_general_dilated", (IMAGES, IMAGES, (1,), "SAME", (2,)), "lhs_dilation"),
    (
        "lax.conv_general_dilated",
        (IMAGES, IMAGES, (1,), "SAME", None, None, ("NCH", "OIW", "NCH")),
        "letters",
    ),
    ("image.resize", (X, (4,), "linear"), "each axis"),
    ("image.resize", (X, (4, 4), "smooth"), "'smooth'"),
    ("ops.segment_sum", (X, COUNTS[:, 0], -1), "negative"),
]


@pytest.mark.parametrize(("name", "arguments", "message"), REFUSED, ids=[case[0] for case in REFUSED])
def test_bad_arguments_raise_as_in_jax(name, arguments, message):
    module, function = name.split(".")
    with pytest.raises((TypeError, ValueError, IndexError)) as in_jax:
        getattr(getattr(jax, module), function)(*arguments)
    with pytest.raises(in_jax.type, match=message):
        getattr(importlib.import_module(f"tinyfn.{module}"), function)(*arguments)


def test_an_unsupported_argument_names_itself():
    with pytest.raises(NotImplementedError, match="accuracy"):
        lax.exp(X, accuracy="highest")
    with pytest.raises(ValueError, match="out_sharding"):
        lax.reshape(X, (6,), out_sharding="x")


def test_a_traced_segment_count_asks_for_num_segments():
    with pytest.raises(tinyfn.errors.ConcretizationTypeError, match="num_segments"):
        tinyfn.jit(tinyfn.ops.segment_sum)(X, COUNTS[:, 0])
