"""What transforms and operators accept as arguments and options, and what they refuse."""

import collections
import copy
import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import ShapeDtypeStruct, float0, jit, lax, pmap, vmap
from tinyfn.test_util import check_grads

NOTHING = np.zeros((1, 3), float0)


@pytest.mark.parametrize(
    "passing",
    [
        jit(lambda x: x),
        vmap(lambda x: x),
        pmap(lambda x: x),
        tinyfn.checkpoint(lambda x: x),
        tinyfn.device_put,
        fnp.zeros_like,
        jit(lambda x: fnp.concatenate([x, x])[1:]),
        lambda x: lax.scan(lambda carry, row: (row, carry), x[0], x)[1],
        lambda x: lax.cond(True, lambda: x, lambda: np.zeros(x.shape, float0)),
        lambda x: lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1][:, ::-1]), (0, x))[1],
        lambda x: tinyfn.device_get(jit(lambda x: x)(x)),
        lambda x: pickle.loads(pickle.dumps(fnp.asarray(x))),
    ],
)
def test_float0_passes_through(passing):
    result = passing(NOTHING)
    assert (result.shape, result.dtype, np.asarray(result).dtype) == ((1, 3), float0, float0)


def test_the_gradient_of_an_integer_is_float0_under_jit_and_vmap():
    slopes = tinyfn.grad(lambda w, n: w * n, argnums=(0, 1), allow_int=True)
    by_w, by_n = jit(vmap(slopes))(fnp.ones(3), fnp.arange(3))
    assert_array_equal(by_w, [0, 1, 2])
    assert (by_n.shape, by_n.dtype) == ((3,), float0)
    by_w, by_n = tinyfn.jacrev(lambda w, n: w * n, (0, 1), allow_int=True)(fnp.ones(2), fnp.arange(2))
    assert_array_equal(by_w, [[0, 0], [0, 1]])
    assert_array_equal(by_n, np.zeros((2, 2), "int32"), strict=True)
    assert tinyfn.jacfwd(lambda x: (2 * x, x.astype(int)))(1.5) == (2, 0)


def test_a_float0_tangent_can_be_an_argument_of_jit():
    push = jit(lambda dn, dw: tinyfn.jvp(lambda n, w: n * w, (4, 1.5), (dn, dw))[1])
    assert push(np.zeros((), float0), 2.0) == 8


def test_float0_converts_to_zeros_and_takes_no_arithmetic():
    assert_array_equal(jit(lambda x: x.astype(float))(NOTHING), np.zeros((1, 3)))
    with pytest.raises(TypeError, match="float0"):
        jit(lambda x: x * 2.0)(NOTHING)


class Boxed:
    def __init__(self, value):
        self.value = value

    def __jax_array__(self):
        return self.value


def test_an_object_with_jax_array_is_an_operand():
    x = np.float32([1, 4])
    boxed, ones = Boxed(fnp.asarray(x)), fnp.ones(2)
    assert_array_equal(
        [boxed + ones, ones - boxed, fnp.sqrt(boxed), ones < boxed], [x + 1, 1 - x, [1, 2], [0, 1]]
    )
    assert_array_equal(tinyfn.grad(lambda w: fnp.dot(Boxed(w), boxed))(ones), x)
    with pytest.raises(ValueError, match=r"argument x is a Boxed.*pytree"):
        jit(lambda x: x)(boxed)


def test_an_operator_defers_to_a_subclass_of_a_container():
    class Scaled(collections.namedtuple("Scaled", "value")):
        def __rmul__(self, factor):
            return Scaled(factor * self.value)

    class Shifted(dict):
        def __radd__(self, shift):
            return shift + self["value"]

    assert (fnp.float32(3) * Scaled(2.0)).value == 6 and fnp.int32(3) + Shifted(value=2) == 5
    with pytest.raises(TypeError, match="list"):
        fnp.int32(3) * [1]


def scaled(x, factor):
    return x * len(factor)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize(
    "transform", [jit(static_argnames="factor"), functools.partial(pmap, static_broadcasted_argnums=1)]
)
def test_a_compiled_function_can_be_copied_after_a_call(transform, duplicate):
    function = transform(scaled)
    function(fnp.ones(1), "ab")
    assert_array_equal(duplicate(function)(fnp.ones(1), "abc"), [3])


def test_the_deep_copy_of_an_object_jits_its_own_method():
    class Model:
        def __init__(self):
            self.weight, self.apply = 2.0, jit(self.forward)

        def forward(self, x):
            return self.weight * x

    model = Model()
    model.apply(1.0)
    twin = copy.deepcopy(model)
    twin.weight = 3.0
    assert (model.apply(1.0), twin.apply(1.0)) == (2, 3)


def test_jit_keeps_the_attributes_of_its_function():
    def double(x):
        return 2 * x

    double.unit, double.lower = "metres", None
    assert jit(double).unit == "metres" and jit(double).lower(1.0).out_info.shape == ()


def test_pmap_decorates_a_method_and_donates_a_tree():
    class Model:
        @functools.partial(pmap, static_broadcasted_argnums=0, donate_argnums=1)
        def total(self, parts):
            return sum(parts)

    assert_array_equal(Model().total([fnp.full(1, k) for k in range(4)]), [6])


def signed(a, /, b, *, c=1):
    return a


@pytest.mark.parametrize("option", ["static", "donate"])
@pytest.mark.parametrize(
    ("kind", "value"), [("argnames", "sise"), ("argnames", "a"), ("argnums", 2), ("argnums", (0, -3))]
)
def test_jit_refuses_an_argument_that_the_function_lacks(option, kind, value):
    with pytest.raises(ValueError, match=rf"{option}_{kind} has.*\(a, b, c\)"):
        jit(signed, **{f"{option}_{kind}": value})


def test_jit_takes_any_static_argument_that_the_function_might_have():
    assert (
        jit(lambda *xs, **named: len(xs[1] + named["b"]), static_argnums=1, static_argnames="b")(
            0, "x", b="y"
        )
        == 2
    )
    assert jit(signed, static_argnums=np.int64(1))(4, "b") == 4
    assert jit(signed, static_argnames=["b", "c"])(4, "b", c="c") == 4


@pytest.mark.parametrize("transform", [vmap, pmap])
@pytest.mark.parametrize(
    "axes", [{"in_axes": False}, {"out_axes": (0, True)}, {"in_axes": {"a": 0}}, {"in_axes": (np.arange(2),)}]
)
def test_a_map_refuses_axes_that_are_not_integers(transform, axes):
    with pytest.raises(TypeError, match="_axes"):
        transform(fnp.sum, **axes)


def test_a_shape_struct_is_made_like_a_value():
    device = tinyfn.devices()[0]
    assert ShapeDtypeStruct.like(np.ones((2, 3))) == ShapeDtypeStruct((2, 3), "float32")
    assert ShapeDtypeStruct.like(1) == ShapeDtypeStruct((), "int32", weak_type=True)
    assert ShapeDtypeStruct.like(fnp.ones(3)).sharding is None
    committed = ShapeDtypeStruct.like(tinyfn.device_put(fnp.ones(3), device))
    assert committed.update(shape=(4,)) == ShapeDtypeStruct((4,), "float32", sharding=device)
    with pytest.raises(ValueError, match="dtype"):
        ShapeDtypeStruct((2,), None)
    with pytest.raises(TypeError):
        ShapeDtypeStruct((2.5,), "float32")


def test_a_shape_struct_serves_a_jitted_function_only_for_its_shape():
    total = jit(lambda: jit(fnp.cumsum)(ShapeDtypeStruct((3,), "float32")))
    assert tinyfn.eval_shape(total) == ShapeDtypeStruct((3,), "float32")
    with pytest.raises(TypeError, match=r"ShapeDtypeStruct.*no contents"):
        total()


def test_a_copy_from_device_put_outlives_the_donation_of_the_original():
    x = fnp.ones(3)
    kept = tinyfn.device_put(x, may_alias=False)
    jit(lambda x: x + 1, donate_argnums=0)(x)
    assert_array_equal(kept, np.ones(3))


def test_check_grads_picks_the_tolerance_of_the_dtype():
    @tinyfn.custom_jvp
    def steep(x):
        return x

    steep.defjvp(lambda xs, dxs: (xs[0], 1.1 * dxs[0]))
    check_grads(steep, (0.5,), 1, atol={np.float32: 0.5, np.float64: 0}, rtol={fnp.float32: 0.5})
    with pytest.raises(AssertionError):
        check_grads(steep, (0.5,), 1, atol={np.float16: 0.5}, rtol={np.float16: 0.5})


def test_lax_dtype_takes_values_and_types():
    given = [np.int16, fnp.int16, "int16", float, np.dtype("float64"), 1, np.ones(2, bool)]
    assert [lax.dtype(x).name for x in given] == [*["int16"] * 3, "float32", "float32", "int32", "bool"]


@pytest.mark.parametrize(
    ("other", "preferred", "result"),
    [
        ("float8_e5m2", "float32", "float32"),
        ("float8_e5m2", None, "float8_e5m2"),
        ("bfloat16", None, "bfloat16"),
    ],
)
def test_a_product_mixes_float8_with_another_float(other, preferred, result):
    a, b = fnp.array([1.125, 448, -3], "float8_e4m3fn"), fnp.array([1024, 0.5, 7], other)
    exact = np.asarray(a, float) @ np.asarray(b, float)
    product = functools.partial(lax.dot, preferred_element_type=preferred)
    for found in (product(a, b), jit(product)(b, a)):
        assert found.dtype == result
        assert_allclose(float(found), float(exact.astype(result)))


def test_pmap_ignores_the_axes_of_a_static_argument_and_needs_it_hashable():
    scale = pmap(lambda factors, x: factors[0] * x, static_broadcasted_argnums=0, in_axes=((0, 0), 0))
    assert_array_equal(scale((2, 1), fnp.ones(1)), [2])
    with pytest.raises(ValueError, match="hashable"):
        scale([2, 1], fnp.ones(1))


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (np.int64(2**40), "float32", 2.0**40),
        (np.array([2**40, 0]), "bool", [True, False]),
        (np.float64(1e-50), "bool", True),
        (2.0**24 + 1, "int32", 2**24 + 1),
        (np.array([2.0**24 + 1, 1e10, -1e10, np.nan]), "int32", [2**24 + 1, 2**31 - 1, -(2**31), 0]),
        (2**32 - 1, "int32", -1),
    ],
)
def test_a_64_bit_value_is_converted_without_passing_through_32_bits(value, dtype, expected):
    def converted():
        return lax.convert_element_type(value, dtype)

    for result in (converted(), jit(converted)()):
        assert_array_equal(result, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize("dtype", ["int64", "uint64", ">i8"])
def test_integers_that_need_64_bits_do_not_wrap_on_their_way_in(dtype):
    large, small = np.array([2**40 + 1, 2**32, 5], dtype), np.array([7, 5], dtype)
    halved = lambda x: x // 2
    for f in (
        tinyfn.jit(halved),
        tinyfn.vmap(halved),
        tinyfn.checkpoint(halved),
        lambda x: tinyfn.lax.map(halved, x),
    ):
        assert f(large).tolist() == (large // 2).tolist()
        assert f(small).tolist() == [3, 2] and f(small).dtype.itemsize == 4
    assert tinyfn.jit(halved)(large[0]).item() == 2**39
    assert tinyfn.vmap(tinyfn.random.PRNGKey)(large).tolist() == [[0, 1], [0, 0], [0, 5]]  # As in JAX.
