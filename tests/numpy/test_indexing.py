"""Random indices of every kind, against NumPy."""

import numpy as np
import pytest

import tinyfn
import tinyfn.numpy as fnp
from tinyfn.errors import NonConcreteBooleanIndexError

UPDATES = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def random_index(rng, shape):
    """An index that is in bounds, unless its arrays fail to broadcast."""
    items, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        n, kind = (
            shape[axis],
            rng.choice(["int", "slice", "slice", "array", "array", "mask", "new", "flag", "..."]),
        )
        if kind == "slice" or not n:
            start, stop = (None if rng.random() < 0.4 else int(rng.integers(-6, 6)) for _ in range(2))
            items.append(slice(start, stop, [None, 1, 2, 3, -1, -2][rng.integers(6)]))
        elif kind == "int":
            items.append(int(rng.integers(-n, n)))
        elif kind == "array":
            items.append(np.asarray(rng.integers(-n, n, [(), (1,), (2,), (3, 1), (3, 2)][rng.integers(5)])))
        elif kind == "mask":
            items.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.5)
            axis += items[-1].ndim - 1
        elif kind == "..." and not any(item is ... for item in items):
            items.append(...)
            skipped = rng.integers(len(shape) - axis + 1)
            rest = [int(rng.integers(n)) if n else slice(None) for n in shape[axis + skipped :]]
            return (*items, *[np.array([i, i]) if i == 1 else i for i in rest])
        else:
            items.append(True if kind == "flag" else None)
            continue
        axis += 1
    return tuple(items)


def cases(seed, count=150):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = tuple(
            rng.choice([0, 1, 2, 3, 4, 5], rng.integers(5), p=[0.02, 0.13, 0.2, 0.25, 0.2, 0.2]).tolist()
        )
        x, index = rng.integers(-9, 9, shape).astype(np.int32), random_index(rng, shape)
        try:
            selected = x[index]
        except IndexError:
            continue
        yield np.asarray(x), index, rng.integers(-3, 4, np.shape(selected)).astype(np.int32)


@pytest.mark.parametrize("seed", range(3))
def test_reads_match_numpy(seed):
    for x, index, _ in cases(seed):
        np.testing.assert_array_equal(
            fnp.asarray(x)[index], x[index], strict=True, err_msg=f"{x.shape} {index}"
        )


@pytest.mark.parametrize("method", UPDATES)
def test_updates_match_numpy(method):
    for x, index, values in cases(len(method)):
        got = getattr(fnp.asarray(x).at[index], method)(values)
        UPDATES[method].at(x, index, values)
        np.testing.assert_array_equal(got, x, strict=True, err_msg=f"{x.shape} {index}")


def test_assignments_match_numpy():
    for x, index, values in cases(9, 400):
        got = fnp.asarray(x).at[index].set(values)
        x[index] = values
        np.testing.assert_array_equal(got, x, strict=True, err_msg=f"{x.shape} {index}")


def test_the_gradient_of_a_read_adds_at_its_index():
    for x, index, values in cases(10, 60):
        _, pull_back = tinyfn.vjp(lambda x: x[index], fnp.asarray(x, float))
        want = np.zeros(x.shape, np.float32)
        np.add.at(want, index, values)
        np.testing.assert_array_equal(
            pull_back(fnp.asarray(values, float))[0], want, err_msg=f"{x.shape} {index}"
        )


def test_the_gradient_of_a_clamped_read_goes_to_the_element_that_was_read():
    gradient = tinyfn.grad(lambda x: x[fnp.array([7, 0])].sum())(fnp.ones(3))
    np.testing.assert_array_equal(gradient, [1, 0, 1])


def test_a_64_bit_index_does_not_wrap_into_bounds():
    x, index = fnp.arange(4.0), np.array([2**32 + 1, -(2**32) + 1])
    np.testing.assert_array_equal(x.at[index].set(9), x)
    np.testing.assert_array_equal(x.at[index].get(mode="fill"), [np.nan, np.nan])
    np.testing.assert_array_equal(fnp.take(x, index), [np.nan, np.nan])
    np.testing.assert_array_equal(fnp.take_along_axis(x, index), [np.nan, np.nan])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, i: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x, i: x[..., ...], IndexError, "one ellipsis"),
        (lambda x, i: x[1.0], TypeError, "must be made of integers"),
        (lambda x, i: x[x], TypeError, "integers or booleans"),
        (lambda x, i: x[i > 0], NonConcreteBooleanIndexError, "traced boolean scalar"),
        (lambda x, i: x[i:], IndexError, "dynamic_slice"),
        (lambda x, i: x[np.ones(5, bool)], IndexError, "does not match"),
        (lambda x, i: x.at[0].set(x), ValueError, "cannot broadcast"),
        (lambda x, i: x.at[0].get(mode="wrap"), ValueError, "unknown mode"),
        (lambda x, i: x.at[0].set(1, modes="clip"), TypeError, "modes"),
        (lambda x, i: x.__setitem__(0, 1), TypeError, "immutable"),
    ],
)
def test_a_bad_index_names_its_cause(function, error, message):
    with pytest.raises(error, match=message):
        tinyfn.jit(function)(fnp.ones((2, 3)), 1)


def test_an_update_that_loses_its_fraction_warns():
    with pytest.warns(FutureWarning, match="does not fit"):
        assert fnp.arange(2).at[0].set(1.5).tolist() == [1, 1]
