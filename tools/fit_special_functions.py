"""Writes tinyfn/lax/coefficients.py. It needs mpmath: `python tools/fit_special_functions.py`."""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 60
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def interpolate(function, low, high, terms):
    """The polynomial through `terms` Chebyshev nodes, which is within a few bits of the best one."""
    return mp.chebyfit(function, [low, high], terms)[::-1]


def rational(function, low, high, top_terms, bottom_terms):
    """P / Q of least squared relative error, by Sanathanan and Koerner's reweighted linear fits."""
    xs = [low + (high - low) * (1 + mp.cospi(mp.mpf(2 * k + 1) / 200)) / 2 for k in range(100)]
    ys, bottom = [function(x) for x in xs], [1]
    for _ in range(8):
        weights = [1 / (y * mp.polyval(bottom[::-1], x)) for x, y in zip(xs, ys)]
        rows = [
            [w * x**k for k in range(top_terms)] + [-w * y * x**k for k in range(1, bottom_terms)]
            for x, y, w in zip(xs, ys, weights)
        ]
        solution = list(mp.qr_solve(mp.matrix(rows), mp.matrix([w * y for w, y in zip(weights, ys)]))[0])
        top, bottom = solution[:top_terms], [1, *solution[top_terms:]]
    return top, bottom


def erf_over_x(square):
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square)


def scaled_erfc(t):
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erf_inv_over_x(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def lgamma_over_roots(u):
    x = mp.exp(u + mp.mpf("0.75"))
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def digamma_over_root(u):
    x = mp.exp(u + mp.mpf("0.75"))
    return x * mp.digamma(x) / (x - DIGAMMA_ROOT)


def tables():
    top, bottom = rational(erf_over_x, 0, 3.92**2, 5, 7)
    yield (
        "erf(x) / x as a quotient of polynomials in x * x, up to x = 3.92.",
        {"ERF_TOP_32": top, "ERF_BOTTOM_32": bottom},
    )
    yield "erf(x) / x in x * x, up to x = 1.", {"ERF_64": interpolate(erf_over_x, 0, 1, 13)}
    yield (
        "(1 + 2x) exp(x * x) erfc(x) in (x - 4) / (x + 4), for as long as erfc is not 0.",
        {
            "ERFC_32": interpolate(scaled_erfc, -1, 6.5 / 14.5, 10),
            "ERFC_64": interpolate(scaled_erfc, -1, 24 / 32, 23),
        },
    )
    yield (
        "erf_inv(x) / x, with w = -log(1 - x * x): in w - 3.125, in sqrt(w) - 3.25, and in sqrt(w) - 5.",
        {
            "ERF_INV_CENTRE_64": interpolate(lambda t: erf_inv_over_x(t + 3.125), -3.125, 3.125, 24),
            "ERF_INV_TAIL_64": interpolate(lambda t: erf_inv_over_x((t + 3.25) ** 2), -0.75, 0.75, 20),
            "ERF_INV_FAR_TAIL_64": interpolate(lambda t: erf_inv_over_x((t + 5) ** 2), -1, 1.01, 18),
        },
    )
    span = mp.log(0.5) - 0.75, mp.log(8) - 0.75
    yield (
        "lgamma(x) / ((x - 1)(x - 2)) in log(x) - 0.75, for x from 0.5 to 8.",
        {
            "LGAMMA_32": interpolate(lgamma_over_roots, *span, 10),
            "LGAMMA_64": interpolate(lgamma_over_roots, *span, 23),
        },
    )
    yield (
        "x digamma(x) / (x - its root) in log(x) - 0.75, for x from 0.5 to 8.",
        {
            "DIGAMMA_32": interpolate(digamma_over_root, *span, 10),
            "DIGAMMA_64": interpolate(digamma_over_root, *span, 24),
        },
    )


def main():
    lines = [
        '"""Fitted polynomials, constant term first. tools/fit_special_functions.py writes this file."""',
        "",
        "# fmt: off",
    ]
    for comment, group in tables():
        lines += ["", f"# {comment}"]
        for name, coefficients in group.items():
            texts = [f"{float(c):.9e}" if name.endswith("32") else repr(float(c)) for c in coefficients]
            lines += [
                f"{name} = (",
                *(f"    {', '.join(texts[k : k + 4])}," for k in range(0, len(texts), 4)),
                ")",
            ]
    (Path(__file__).parents[1] / "tinyfn/lax/coefficients.py").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
