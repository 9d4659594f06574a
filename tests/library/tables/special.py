"""tinyfn.scipy.special. tests/scipy/test_special.py has the hard ranges and the poles."""

import numpy as np
from library.rows import (
    EMPTY,
    bfloat16,
    bools,
    each,
    f32,
    floats,
    i32,
    ints,
    over,
    pairs,
    positive,
    row,
    unit,
)

INF, NAN = np.inf, np.nan
LINE = f32(-INF, -9, -3, -1, -0.3, 0, 1e-10, 0.3, 1, 3, 9, INF, NAN)
PROBABILITIES = f32(-1, 0, 1e-30, 1e-5, 0.1, 0.3, 0.5, 0.8, 0.999, 1, 2, NAN)
GAMMA_POINTS = f32(-3, -2.5, -1.5, -0.5, -0.0, 0, 1e-3, 0.5, 1, 2, 7.5, 20, NAN)
SIGNS = f32(-1, 0, 0.5, 3)

ROWS = [
    each("scipy.special.erf erfc erfcx expit ndtr log_ndtr dawsn i0e", LINE),
    row("scipy.special.i1e", LINE[:-1]),
    each("scipy.special.i0 i1", floats(9) * 5),
    over("scipy.special.erf expit gammaln entr", [ints(5, low=1), 0.5, positive(4, dtype=bfloat16)]),
    each("scipy.special.erfinv logit entr", PROBABILITIES),
    row("scipy.special.ndtri", PROBABILITIES).but(grad=False),
    each("scipy.special.ndtri log_ndtr erfcx spence exp1", unit(9, dtype=np.float64)).but(x64=True),
    each("scipy.special.wofz erfcx", floats(9, dtype=np.complex64)).but(tol=1e-4),
    each("scipy.special.gamma gammaln gammasgn factorial", GAMMA_POINTS).but(tol=3e-5),
    row("scipy.special.digamma", GAMMA_POINTS[GAMMA_POINTS != 0]).but(tol=3e-5),  # At 0, JAX gives NaN.
    row("scipy.special.loggamma", GAMMA_POINTS[GAMMA_POINTS != 0]),
    each("scipy.special.gamma loggamma", floats(12, dtype=np.complex64) * 2).but(tol=1e-4),
    row("scipy.special.factorial", i32(-1, 0, 5)),
    each("scipy.special.beta betaln", *pairs(f32(0.1, 1, 2.5, 9, 30))).but(tol=1e-4),
    row("scipy.special.beta", f32(-0.5, -1.5, 2.5), f32(2, 0.75, -0.25)),
    row("scipy.special.comb", *pairs(i32(-1, 0, 1, 4, 12))).but(tol=1e-4),
    row("scipy.special.comb", *pairs(i32(0, 1, 4)), repetition=True).but(tol=1e-4),
    row("scipy.special.poch", *pairs(f32(-1.5, 0.5, 3, 12), f32(0, 1, 2.25))).but(tol=1e-4),
    row("scipy.special.multigammaln", positive(4) + 1, 3),
    each("scipy.special.gammainc gammaincc", *pairs(f32(0.5, 2, 10), f32(0, 0.3, 4, 20))),
    row("scipy.special.betainc", lambda lib, x: lib.scipy.special.betainc(2.5, 0.7, x), unit(6)),
    row("scipy.special.polygamma", i32(0, 1, 3), positive(2, 3)).but(tol=1e-4),
    row("scipy.special.zeta", positive(4) + 1, positive(4, seed=1)).but(tol=1e-4),
    over("scipy.special.bernoulli", [0, 1, 10]),
    each("scipy.special.xlogy xlog1py rel_entr kl_div", *pairs(SIGNS)).but(grad=False),
    each("scipy.special.xlogy xlog1py rel_entr kl_div", positive(3, 1), positive(4)),
    row("scipy.special.xlogy", f32(0, 0), f32(0.5, 2)),
    each("scipy.special.boxcox boxcox1p", positive(3, 1), f32(-1, 0.5, 2)),
    each("scipy.special.boxcox boxcox1p", *pairs(f32(0, 0.5, 3), SIGNS)).but(grad=False),
    each("scipy.special.exp1 spence", f32(0.01, 0.4, 1.1, 1.5, 2.5, 30)),
    each("scipy.special.expi sici", f32(-7, -0.5, 0.01, 1, 3, 15, 30)),
    row("scipy.special.expn", i32(0, 1, 2, 5)[:, None], f32(0.1, 1, 4)),
    each("scipy.special.softmax log_softmax logsumexp", floats(3, 4) * 40),
    each("scipy.special.softmax log_softmax logsumexp", floats(3, 4), axis=0),
    over("scipy.special.logsumexp", [f32(-INF, -INF), f32(INF, 1), f32(NAN, 1), EMPTY, ints(4), 2.0]),
    over("scipy.special.logsumexp", [floats(5, dtype=bfloat16), floats(5, dtype=np.complex64)]),
    row("scipy.special.logsumexp", floats(3, 4), 1, floats(4, seed=1), keepdims=True),
    row("scipy.special.logsumexp", floats(3, 4), -1, floats(3, 4, seed=1), return_sign=True),
    row("scipy.special.logsumexp", f32(INF, 1, 2), b=f32(0, 1, 2)).but(grad=False),
    row("scipy.special.logsumexp", floats(3, 4), 0, where=bools(3, 4)),
]
