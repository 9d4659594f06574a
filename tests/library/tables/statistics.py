"""Statistics, signals, polynomials and vectorisation in tinyfn.numpy."""

import numpy as np
from library.rows import bfloat16, bools, each, f32, floats, i32, ints, over, positive, row

C64 = np.complex64
DATA = floats(3, 6)
GAPS = f32([1, np.nan, 4, 2], [np.nan] * 4, [3, 1, 8, 5])
KNOTS, HEIGHTS = f32(-1.5, -1, 0.25, 1), floats(4)
P, Q = f32(2, -1, 0.5, 3), f32(1.5, 2)

QUANTILES = [
    over(
        "numpy.median nanmedian",
        [DATA, ints(5), (GAPS, 1), floats(4, dtype=bfloat16), f32(1, np.inf, np.inf)],
    ),
    row("numpy.median", floats(2, 3, 4), (2, 0), keepdims=True),
    each("numpy.quantile nanquantile", GAPS, f32(0, 0.3, 1), 1),
    each("numpy.quantile nanquantile", floats(2, 3, 4), f32(0.3, 0.9), (0, 2), keepdims=True),
    each("numpy.percentile nanpercentile", GAPS, 30, 0),
    row("numpy.percentile", ints(7), i32(10, 50)),
    [
        row("numpy.quantile", DATA, f32(0.1, 0.35, 0.5), 1, method=m)
        for m in ("lower", "higher", "midpoint", "nearest")
    ],
    row("numpy.quantile", DATA, f32(0, 0.4, 1), 1, method="inverted_cdf", weights=positive(3, 6)),
    row("numpy.nanquantile", GAPS[::2], 0.4, 1, method="inverted_cdf", weights=positive(4)),
]

STATISTICS = [
    over(
        "numpy.cov corrcoef", [DATA, floats(5), (ints(6), DATA), floats(2, 4, dtype=C64), (DATA, None, False)]
    ),
    row("numpy.cov", DATA, bias=True),
    row("numpy.cov", floats(1, 4), rowvar=False),
    row("numpy.cov", DATA, ddof=2, fweights=i32(1, 2, 1, 3, 1, 1), aweights=positive(6)),
    over(
        "numpy.histogram histogram_bin_edges",
        [DATA, (ints(9), 3), (DATA, KNOTS), (DATA, 4, (-1, 1)), f32(2, 2)],
    ),
    row("numpy.histogram", DATA, KNOTS, weights=positive(3, 6), density=True),
    row("numpy.histogram", f32(np.nan, 0, 1, np.inf), 2, (0, 1)),
    over("numpy.histogram2d", [(*DATA[:2], 3), (*DATA[:2], KNOTS), (*DATA[:2], (2, KNOTS))]),
    row("numpy.histogram2d", *DATA[:2], 2, [(-2, 2), (-1, 1)], positive(6), True),
    over("numpy.histogramdd", [(DATA.T, 2), (DATA.T, (1, 2, 3), None, None, True)]),
]

SIGNALS = [
    *[
        over(
            "numpy.convolve correlate",
            [(floats(6), floats(4)), (floats(2, dtype=C64), floats(5, dtype=C64))],
            mode=mode,
        )
        for mode in ("full", "same", "valid")
    ],
    each("numpy.convolve correlate", ints(4), ints(4, seed=1), "same"),
    row(
        "numpy.convolve",
        floats(4, dtype=bfloat16),
        floats(2, dtype=bfloat16),
        preferred_element_type=np.float32,
    ),
    over(
        "numpy.interp",
        [(DATA, KNOTS, HEIGHTS), (ints(5), i32(-4, 0, 4), i32(1, 5, 2)), (DATA, KNOTS, floats(4, dtype=C64))],
    ),
    row("numpy.interp", DATA, KNOTS, HEIGHTS, -7, "extrapolate"),
    row("numpy.interp", DATA, KNOTS, HEIGHTS, period=1.7),
    row("numpy.interp", f32(-1, 0, 1, 2, np.nan, np.inf), f32(0, 1, 1, 2), HEIGHTS).but(grad=False),
    row("numpy.interp", f32(-1, 0, 1), f32(0), f32(3)).but(grad=False),
    over("numpy.gradient", [DATA, ints(2), (DATA, 0.5), (floats(4, 3), KNOTS, 2.0)]),
    row("numpy.gradient", floats(2, 4), KNOTS, axis=-1),
    over(
        "numpy.trapezoid",
        [ints(5), (floats(2, 4), KNOTS), (DATA, floats(3, 6, seed=1), 1.0, 0), (DATA, None, 0.5, 0)],
    ),
    over("numpy.unwrap", [5 * DATA, (5 * DATA, 4.0, 0), (ints(9), None, -1, 4), f32()]),
    over("numpy.bartlett blackman hamming hanning", [0, 1, 6]),
    over("numpy.kaiser", [(1, 2.0), (7, positive())]),
]

POLYNOMIALS = [
    over(
        "numpy.polyval",
        [(P, DATA), (i32(1, 2, 3), 2), (floats(3, 6), DATA), (floats(20), DATA / 2), (f32(), Q)],
    ),
    over("numpy.polyadd polysub polymul polydiv", [(P, Q), (i32(1, 2), i32(3, 4, 5))]),
    row("numpy.polyadd", floats(2, 3), floats(4, 3)),
    row("numpy.polymul", f32(0, 0, 1, 2), f32(0, 3), trim_leading_zeros=True),
    row("numpy.polydiv", P, Q, trim_leading_zeros=True),
    over("numpy.polyder polyint", [P, (i32(1, 2, 3), 2), (P, 0), (Q, 3)]),
    over("numpy.polyint", [(P, 2, Q), (P, 2, 1.5)]),
    over("numpy.poly", [P, floats(3, 3), i32(1, 2), f32()]),
    [
        row("numpy.roots", lambda lib, p: lib.numpy.sort(lib.numpy.roots(p)), p)
        for p in (P, f32(0, 1, -3, 2, 0), f32(2))
    ],
    row("numpy.roots", f32(0, 0, 2, 1), strip_zeros=False).but(grad=False),
    over("numpy.polyfit", [(DATA[0], DATA[1], 2), (DATA[0], DATA[1:].T, 1)]).but(tol=1e-4),
    row("numpy.polyfit", DATA[0], DATA[1], 1, full=True, w=positive(6)).but(tol=1e-4),
    [
        row("numpy.polyfit", DATA[0], y, 1, cov=cov).but(tol=1e-4)
        for y in (DATA[1], DATA[1:].T)
        for cov in (True, "unscaled")
    ],
]


def vectorized(function, *args, **options):
    return row("numpy.vectorize", lambda lib, *xs: lib.numpy.vectorize(function, **options)(*xs), *args)


VECTORISATION = [
    vectorized(lambda x, y: x * y, floats(3, 1), ints(4)),
    vectorized(lambda x: x + 1, 2.0),
    vectorized(lambda x: {"pair": x * Q}, floats(3)),
    vectorized(lambda x, y: (x + y, 1.0), floats(1, 1), floats(2, 1, 1)),
    vectorized(lambda a, x: a @ x, floats(2, 1, 3, 4), floats(5, 4), signature="(m,n),(n)->(m)"),
    vectorized(lambda x: (x.sum(), x[::-1]), DATA, signature="(n)->(),(n)"),
    vectorized(lambda name, x: getattr(x, name)(), "conj", floats(3, dtype=C64), excluded={0}),
    vectorized(lambda x, y: x * y, floats(0, 1), floats(3)),
    row(
        "numpy.apply_along_axis", lambda lib, x: lib.numpy.apply_along_axis(lib.numpy.sum, 0, x), bools(3, 4)
    ),
    row(
        "numpy.apply_along_axis",
        lambda lib, x: lib.numpy.apply_along_axis(lib.numpy.outer, 1, x, Q),
        floats(2, 3, 4, 5),
    ),
    row(
        "numpy.apply_over_axes",
        lambda lib, x: lib.numpy.apply_over_axes(lib.numpy.sum, x, (0, -1)),
        floats(2, 3, 4),
    ),
]

ROWS = [*QUANTILES, *STATISTICS, *SIGNALS, *POLYNOMIALS, *VECTORISATION]
