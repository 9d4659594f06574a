"""Writes docs/accuracy.md: the error of each elementary function, in ULPs. Run it with no arguments."""

import math
import platform
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.scipy.special
import numpy as np
from scipy import special

import tinyfn

PAGE = Path(__file__).parents[1] / "docs" / "accuracy.md"
SAMPLES = 1_000_000
Interval = tuple[float, float]
ALL, POSITIVE, UNIT = (-math.inf, math.inf), (0, math.inf), (-1, 1)


class Function(NamedTuple):
    name: str  # Dotted, from the top of the library.
    reference: Callable[..., Any]  # It computes in the dtype of its arguments.
    domains: tuple[Interval, ...] = (ALL,)  # One for each argument.
    reach: float = 20  # Half of the samples are spread evenly, up to this magnitude.


def _numpy(names: str, *domains: Interval, reach: float = 20) -> list[Function]:
    return [Function(f"numpy.{name}", getattr(np, name), domains, reach) for name in names.split()]


def _scipy(names: str, domain: Interval, reach: float = 20) -> list[Function]:
    return [Function(f"scipy.special.{n}", getattr(special, n), (domain,), reach) for n in names.split()]


ELEMENTARY = [
    *_numpy("sqrt", POSITIVE),
    Function("lax.rsqrt", lambda x: 1 / np.sqrt(x), (POSITIVE,)),
    *_numpy("cbrt", ALL),
    *_numpy("exp exp2 expm1", ALL, reach=90),
    *_numpy("log log2 log10", POSITIVE, reach=4),
    *_numpy("log1p", (-1, math.inf), reach=4),
    *_numpy("sin cos tan arctan", ALL),
    *_numpy("arcsin arccos", UNIT),
    *_numpy("sinh cosh tanh arcsinh", ALL),
    *_numpy("arccosh", (1, math.inf)),
    *_numpy("arctanh", UNIT),
    Function("lax.logistic", lambda x: 1 / (1 + np.exp(-x))),
    Function("nn.softplus", lambda x: np.logaddexp(x, 0)),
    *_numpy("power", POSITIVE, ALL),
    *_numpy("arctan2 hypot", ALL, ALL),
]
SPECIAL = [
    *_scipy("erf erfc ndtr log_ndtr", ALL, reach=10),
    *_scipy("erfinv", UNIT),
    *_scipy("ndtri logit", (0, 1)),
    *_scipy("gamma gammaln digamma erfcx", POSITIVE),
    *_scipy("i0e i1e dawsn", ALL),
]

INTRODUCTION = """\
# Accuracy of elementary functions

The largest error found for each function, in units in the last place (ULPs) of the exact result. A
correctly rounded function scores 0.5. Eager calls run on NumPy's routines and jitted ones on generated
code, so the two can differ in the last bits. Jitted JAX {jax} is measured on the same arguments.

`python tools/measure_accuracy.py` writes this page. These figures are from {machine}, with NumPy {numpy}.

## Method

- Each function gets {samples:,} random arguments, the same on every run. Half are spread evenly over the
  part of its domain near zero. Half have evenly spread exponents, over all that the dtype and the domain
  allow. A sample gives a lower bound on the worst error.
- The reference for float32 is NumPy or SciPy in float64. For float64 it is NumPy in `longdouble`, which has
  {bits} bits of precision here. SciPy has no such routines, so the special functions are measured in
  float32 only.
- Arguments and results that are subnormal or overflow are left out, since subnormals may be flushed to zero.
  An error of `inf` means that a finite result came out as infinity or NaN.
- Near a zero of the function, as for `gammaln` at 1 and 2 and `digamma` at 1.46, a tiny absolute error is
  many ULPs.
"""


def _sample(rng: np.random.Generator, domain: Interval, reach: float, dtype: type, count: int) -> np.ndarray:
    low, high = domain
    limits = np.finfo(dtype)
    even = rng.uniform(max(low, -reach), min(high, reach), count // 2)
    top = min(math.log2(high), limits.maxexp - 2**-10)
    sizes = np.exp2(rng.uniform(math.log2(low) if low > 0 else limits.minexp, top, count // 2))
    wide = np.where((rng.random(sizes.shape) < 0.5) & (-sizes > low), -sizes, sizes)
    return np.concatenate([even, wide]).astype(dtype)


def worst_error(function: Function, call: Callable[..., Any], dtype: type, count: int = SAMPLES) -> float:
    """The largest error in ULPs of `call`, which stands for `function` and is given NumPy arrays."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    arguments = [_sample(rng, domain, function.reach, dtype, count) for domain in function.domains]
    wide = np.float64 if dtype is np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        exact = function.reference(*(x.astype(wide) for x in arguments))
    normal = (abs(exact) >= 2 * limits.tiny) & (abs(exact) < limits.max)
    got, exact = np.asarray(call(*arguments))[normal], exact[normal]
    assert got.dtype == dtype, f"{function.name} gave {got.dtype}"
    ulp = np.ldexp(wide(1), np.frexp(exact)[1] - 1 - limits.nmant)
    return float(np.max(np.where(np.isfinite(got), abs(got - exact) / ulp, math.inf)))


def _errors(function: Function, dtype: type) -> list[float]:
    ours, theirs = (attrgetter(function.name)(library) for library in (tinyfn, jax))
    with tinyfn.enable_x64(dtype is np.float64), jax.enable_x64(dtype is np.float64):
        return [worst_error(function, call, dtype) for call in (ours, tinyfn.jit(ours), jax.jit(theirs))]


def _table(title: str, functions: list[Function], dtypes: list[type]) -> list[str]:
    columns = [f"{dtype.__name__} {way}" for dtype in dtypes for way in ("eager", "jit", "JAX")]
    lines = [f"## {title}", "", f"| Function | Domain | {' | '.join(columns)} |"]
    lines.append("|---|---|" + "--:|" * len(columns))
    for function in functions:
        domain = ", ".join("all" if d == ALL else f"{d[0]} to {d[1]}" for d in function.domains)
        errors = [error for dtype in dtypes for error in _errors(function, dtype)]
        cells = [f"{e:.1f}" if e < 100 else f"{e:.0f}" if e < 1e4 else f"{e:.0e}" for e in errors]
        lines.append(f"| `{function.name}` | {domain} | {' | '.join(cells)} |")
    return [*lines, ""]


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [x for x in info.read_text().splitlines() if x.startswith("model name")] if info.exists() else []
    processor = names[0].split(":")[1].strip() if names else platform.processor()
    return f"{platform.system()} on {platform.machine()} ({processor})"


def page() -> str:
    bits = np.finfo(np.longdouble).nmant + 1
    if bits <= 53:
        raise SystemExit("NumPy's longdouble is no wider than float64 here, so there is no reference.")
    facts = {"jax": jax.__version__, "numpy": np.__version__, "machine": _machine()}
    lines = [INTRODUCTION.format(samples=SAMPLES, bits=bits, **facts)]
    lines += _table("Elementary functions", ELEMENTARY, [np.float32, np.float64])
    lines += _table("Special functions", SPECIAL, [np.float32])
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(page())
