"""Runs one row of a table in tinyfn and in JAX, and compares the two."""

import functools
import importlib

import jax
import numpy as np
from library.rows import Key, floats

import tinyfn

TOLERANCES = {
    "float8_e4m3fn": 0.13,
    "float8_e5m2": 0.26,
    "bfloat16": 2e-2,
    "float16": 4e-3,
    "float32": 1e-5,
    "complex64": 2e-5,
    "float64": 1e-11,
    "complex128": 1e-11,
}
# Compiling is most of a row's time, and the arrays are tiny. The older emitters take a third as long.
_QUICK_COMPILE = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
}
_quick_jit = functools.partial(jax.jit, compiler_options=_QUICK_COMPILE)


def resolve(lib, name):
    """The object with a dotted `name`, importing submodules on the way."""
    found = lib
    for part in name.split("."):
        if not hasattr(found, part):
            importlib.import_module(f"{found.__name__}.{part}")
        found = getattr(found, part)
    return found


def _map(function, tree):
    """Named tuples are left as leaves: in arguments they are options, such as dimension numbers."""
    if type(tree) in (list, tuple):
        return type(tree)(_map(function, x) for x in tree)
    return {k: _map(function, x) for k, x in tree.items()} if type(tree) is dict else function(tree)


def _leaves(tree):
    if isinstance(tree, dict):
        tree = [tree[k] for k in sorted(tree)]
    if isinstance(tree, list | tuple):
        return [leaf for x in tree for leaf in _leaves(x)]
    return [] if tree is None else [tree]


def _is_traced(x):
    return isinstance(x, np.ndarray | Key)


def _is_inexact(x):
    return str(getattr(x, "dtype", None)) in TOLERANCES


def _to_array(lib, x):
    return lib.random.key(x.seed) if isinstance(x, Key) else lib.device_put(x)


def _to_numpy(lib, x):
    return np.asarray(lib.random.key_data(x) if str(x.dtype).startswith("key") else x)


def _caller(lib, row):
    """The row as a function from its traced arguments to the list of its results."""
    function = functools.partial(row.function, lib) if row.function else resolve(lib, row.name)

    def call(*arrays):
        remaining = iter(arrays)
        args, kwargs = _map(lambda x: next(remaining) if _is_traced(x) else x, (row.args, row.kwargs))
        return _leaves(function(*args, **kwargs))

    return call


def _with_gradients(lib, call):
    """Adds the gradients of a fixed weighted sum of the results, in every floating argument."""

    def both(*arrays):
        def of_inexact(*varied):
            remaining = iter(varied)
            results = call(*[next(remaining) if _is_inexact(x) else x for x in arrays])
            return [y for y in results if _is_inexact(y)]

        outputs, pull_back = lib.vjp(of_inexact, *filter(_is_inexact, arrays))
        weights = [floats(*y.shape, low=0.5, high=1.5, dtype=y.dtype, seed=7) for y in outputs]
        return call(*arrays), list(pull_back([lib.device_put(w) for w in weights]))

    return both


def _expected(row, inputs):
    """JAX's results, its gradients or None, and whether the call can be traced. Compiles once."""
    call, arrays = _caller(jax, row), [_to_array(jax, x) for x in inputs]
    statics = []

    def traceable(*arrays):
        results = call(*arrays)
        statics.extend(y for y in results if not isinstance(y, jax.Array))
        return [y for y in results if isinstance(y, jax.Array)]

    try:
        traced = _quick_jit(traceable).trace(*arrays) if row.jit else None
    except (TypeError, IndexError, ValueError):  # Needs values. A real mistake raises again below.
        traced = None
    if traced is None or statics:
        return call(*arrays), None, False
    if row.grad and any(map(_is_inexact, inputs)) and any(map(_is_inexact, traced.out_info)):
        try:
            return *_quick_jit(_with_gradients(jax, call))(*arrays), True
        except (NotImplementedError, TypeError, ValueError):  # JAX has no derivative.
            pass
    return traced.lower().compile()(*arrays), None, True


def _assert_close(got, want, row, what, gradient=False):
    assert got.dtype == want.dtype, f"{what}: dtype {got.dtype}, expected {want.dtype}"
    assert got.shape == want.shape, f"{what}: shape {got.shape}, expected {want.shape}"
    if not _is_inexact(want):
        return np.testing.assert_array_equal(got, want, err_msg=what)
    tol = TOLERANCES[str(want.dtype)] if row.tol is None else row.tol
    atol = tol if row.atol is None else row.atol
    if gradient:
        tol = atol = row.grad_tol or 10 * max(tol, TOLERANCES[str(want.dtype)])
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    got, want = got.astype(wide), want.astype(wide)
    if gradient:  # Where JAX's is NaN or infinite, it shows how its rule is written and little else.
        got, want = got[np.isfinite(want)], want[np.isfinite(want)]
    elif row.signed_zero:
        zero = want == 0
        np.testing.assert_array_equal(np.signbit(got.real[zero]), np.signbit(want.real[zero]), err_msg=what)
    np.testing.assert_allclose(got, want, rtol=tol, atol=atol, err_msg=what)


def _assert_same(results, expected, row, what, gradient=False):
    assert len(results) == len(expected), f"{what}: {len(results)} results, expected {len(expected)}"
    for n, (got, want) in enumerate(zip(results, expected)):
        label = f"{what}, result {n}"
        if isinstance(want, jax.Array):
            assert isinstance(got, tinyfn.Array), f"{label}: {got!r} is not an Array"
            assert str(got.dtype) == str(want.dtype), f"{label}: dtype {got.dtype}, expected {want.dtype}"
            if row.weak and not gradient:
                weak = jax.typeof(want).weak_type
                assert got.weak_type == weak, f"{label}: weak_type {got.weak_type}, expected {weak}"
            _assert_close(_to_numpy(tinyfn, got), _to_numpy(jax, want), row, label, gradient)
        elif isinstance(want, np.ndarray):
            _assert_close(np.asarray(got), want, row, label)
        else:
            assert got == want, f"{label}: {got!r}, expected {want!r}"


def _neighbour(x):
    """Another value that is still sorted, triangular, positive definite or in range if `x` is."""
    if isinstance(x, Key):
        return Key(x.seed + 1)
    with np.errstate(all="ignore"):
        return np.asarray(x * 0.875).astype(x.dtype) if _is_inexact(x) else x


def _stack(x, y):
    if isinstance(x, Key):
        words = [_to_numpy(tinyfn, _to_array(tinyfn, key)) for key in (x, y)]
        return tinyfn.random.wrap_key_data(np.stack(words))
    return tinyfn.device_put(np.stack([x, y]))


def _check_vmap(call, inputs, first, row):
    """Against a loop over two members, of which the first is already known to agree with JAX."""
    every = range(len(inputs))
    for mapped in dict.fromkeys([tuple(every), (every[0],), (every[-1],)]):
        others = [_neighbour(x) if n in mapped else x for n, x in enumerate(inputs)]
        second = call(*[_to_array(tinyfn, x) for x in others])
        batch = [_stack(inputs[n], others[n]) if n in mapped else _to_array(tinyfn, inputs[n]) for n in every]
        results = tinyfn.vmap(call, tuple(0 if n in mapped else None for n in every))(*batch)
        for got, *members in zip(results, first, second, strict=True):
            want = np.stack([_to_numpy(tinyfn, y) for y in members])
            _assert_close(_to_numpy(tinyfn, got), want, row, f"vmap over arguments {mapped}")


def check(row):
    """Values, dtypes, weak types and shapes: eager and jitted, under grad and under vmap."""
    inputs = []
    _map(lambda x: inputs.append(x) if _is_traced(x) else None, (row.args, row.kwargs))
    with jax.enable_x64(row.x64), tinyfn.enable_x64(row.x64):
        values, gradients, traceable = _expected(row, inputs)
        assert values, "the row has no results"
        call, arrays = _caller(tinyfn, row), [_to_array(tinyfn, x) for x in inputs]
        eager = call(*arrays)
        _assert_same(eager, values, row, "eager")
        if not traceable:
            return
        if gradients is None:
            _assert_same(tinyfn.jit(call)(*arrays), values, row, "jit")
        else:
            both = _with_gradients(tinyfn, call)
            _assert_same(both(*arrays)[1], gradients, row, "grad", gradient=True)
            jitted_values, jitted_gradients = tinyfn.jit(both)(*arrays)
            _assert_same(jitted_values, values, row, "jit")
            _assert_same(jitted_gradients, gradients, row, "jit of grad", gradient=True)
        if row.vmap and inputs:
            _check_vmap(call, inputs, eager, row)
