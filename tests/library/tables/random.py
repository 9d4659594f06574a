"""tinyfn.random. Rejection samplers give other values than JAX's, so only their types are compared here."""

import numpy as np
from library.rows import Key, bfloat16, each, f32, floats, i32, ints, over, positive, row, unit

KEY = Key(7)
RAW = np.array([3, 2**32 - 5], np.uint32)
COV = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]], np.float32)
STANDARD = "random.uniform normal exponential gumbel laplace logistic maxwell"


def typed(name, /, *args, **kwargs):
    call = lambda lib, *args, **kwargs: lib.numpy.zeros_like(getattr(lib.random, name)(*args, **kwargs))
    return row(f"random.{name}", call, KEY, *args, **kwargs).but(grad=False, vmap=False)


ROWS = [
    over("random.key PRNGKey", [0, -1, 2**40 + 5, np.array(-3, np.int32), np.array(-3, np.int8)]),
    over("random.key", [-1, 2**40 + 5, np.array(2**63 + 1, np.uint64)]).but(x64=True),
    over("random.split key_data clone", [KEY, RAW]),
    over("random.split", [(KEY, 5), (RAW, (2, 3)), (KEY, 0)]),
    over("random.fold_in", [(KEY, 3), (RAW, 2**32 - 1), (KEY, np.array(-2, np.int32))]),
    row("random.wrap_key_data", ints(3, 2, dtype=np.uint32)),
    row("random.key_impl", lambda lib, key: str(lib.random.key_impl(key)), KEY),
    row("random.key_dtype", lambda lib, key: lib.random.key_dtype() == key.dtype, KEY),
    over(
        "random.bits", [(KEY, (2, 3)), (RAW,), (KEY, (5,), np.uint8), (KEY, (5,), np.uint16), (KEY, (0, 2))]
    ),
    each("random.bits uniform normal", KEY, (7,)).but(x64=True),
    row("random.uniform", KEY, (1000,)).but(tol=0),
    over("random.uniform", [(KEY, (50,), np.float16), (KEY, (50,), bfloat16)]).but(tol=0),
    row("random.uniform", KEY, (2, 3), minval=floats(3), maxval=positive(2, 1) + 2),
    each(STANDARD, KEY, (3, 40)),
    over("random.normal", [(RAW,), (KEY, (9,), np.complex64), (KEY, (9,), np.float16)]),
    # JAX's bfloat16 samples are 128 quantiles. Ours lie in the same steps, so they agree as probabilities.
    row("random.normal", lambda lib, key: lib.lax.erf(lib.random.normal(key, (9,), bfloat16) / 2**0.5), KEY),
    row("random.cauchy", KEY, (20,)).but(tol=1e-4),
    row("random.gumbel", KEY, (20,), mode="high"),
    row("random.gumbel", KEY, (200,), mode="highest"),
    row("random.truncated_normal", KEY, -2, 2, (50,)),
    row("random.truncated_normal", KEY, f32(-np.inf, 0, 1), f32(0, np.inf, 1.5)),
    each("random.lognormal pareto rayleigh", KEY, positive(3), (4, 3)),
    row("random.wald", KEY, positive(3), (4, 3)).but(tol=1e-4),
    row("random.double_sided_maxwell", KEY, 1.0, 2.0, (5,)),
    row("random.double_sided_maxwell", KEY, floats(3), 2.0, (2,)),
    row("random.weibull_min", KEY, positive(3), 2.0, (3,)),
    row("random.triangular", KEY, -3, floats(4), 3, (5, 4)),
    row("random.randint", KEY, (50,), -5, 1000),
    row("random.randint", KEY, (9, 4), i32(0, 5, 5, -(2**31)), i32(100_000, 5, 2, 2**31 - 1)),
    over(
        "random.randint",
        [(KEY, (30,), -999, 999, dtype) for dtype in (np.int8, np.uint8, np.int16, np.uint32)],
    ),
    row("random.randint", KEY, (9,), 0, np.array(2**32 - 1, np.uint32)),
    row("random.randint", KEY, (9,), 0, 2**32, np.uint32).but(x64=True),
    row("random.randint", KEY, (9,), -7, 2**50).but(x64=True),
    over("random.bernoulli", [(KEY,), (KEY, 0.3, (50,)), (KEY, unit(4, 5)), (KEY, unit(5), (9, 5), "high")]),
    over("random.rademacher", [(KEY, (20,)), (KEY, (20,), np.float32)]),
    row("random.geometric", KEY, unit(4), (9, 4)),
    over("random.permutation", [(KEY, 10), (KEY, 2000), (KEY, 0), (KEY, floats(7)), (RAW, floats(3, 5), 1)]),
    row("random.permutation", KEY, floats(6, 3), independent=True),
    over(
        "random.choice",
        [(KEY, 9), (KEY, 9, (2, 3), False), (KEY, floats(5), (0,)), (KEY, floats(4, 2), (3,))],
    ),
    row("random.choice", KEY, floats(2, 5), (3, 4), p=unit(5), axis=1),
    row("random.choice", KEY, 9, (2, 2), replace=False, p=unit(9)),
    row("random.choice", KEY, 3, (30,), p=f32(0.5, 0, 0.5)),
    over("random.categorical", [(KEY, floats(9, 4)), (KEY, floats(4, 9), 0), (KEY, floats(4, 1), 0, (5, 3))]),
    row("random.categorical", KEY, f32(0, -np.inf, 1), shape=(30,), mode="high"),
    row("random.categorical", KEY, floats(2, 7), shape=(2, 2, 2), replace=False),
    row("random.multivariate_normal", KEY, floats(3), COV, (4,)),
    row("random.multivariate_normal", KEY, floats(3), COV).but(x64=True),
    row("random.multivariate_normal", KEY, floats(2, 3), COV, method="svd").but(grad=False, tol=1e-4),
    row("random.multivariate_normal", KEY, floats(2, 3), COV, method="eigh").but(grad=False, tol=1e-4),
    over("random.orthogonal", [(KEY, 3, (2,)), (KEY, 2, (), np.complex64, 4)]),
    *(typed(name, positive(3), (2, 3)) for name in ("gamma", "loggamma", "chisquare", "t", "poisson")),
    typed("gamma", 2, dtype=np.float16),
    typed("beta", positive(3), positive(2, 1)),
    typed("f", 3, positive(2)),
    typed("dirichlet", positive(3), (2,)),
    typed("generalized_normal", 1.5, (3,)),
    typed("ball", 3, shape=(2,)),
    typed("binomial", 10, unit(3)),
    typed("multinomial", f32(10, 20), f32([0.2, 0.3, 0.5], [0, 1, 0])),
]
