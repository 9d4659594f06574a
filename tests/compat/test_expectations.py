"""Details of JAX's behaviour that libraries lean on."""

import inspect

import numpy as np
import pytest
from checks import close, fresh_python, same

import tinyfn as fn
from tinyfn import lax
from tinyfn import numpy as fnp
from tinyfn.compat import tracing
from tinyfn.experimental import checkify, sparse


def test_a_scalar_array_has_the_class_of_any_other():
    assert type(fnp.array(1.0)) is type(fnp.asarray(2, "int8")) is type(fn.jit(fnp.sin)(1.0))
    assert fnp.array(1.0).weak_type and not fnp.array(1.0, "float32").weak_type


def test_a_transformed_function_shows_the_signature_and_attributes_of_the_original():
    class Layer:
        def __init__(self):
            self.width, self.__name__ = 3, None

        def __call__(self, x):
            return 2 * x

    mapped = fn.vmap(fn.vmap(Layer()))
    assert mapped.width == 3 and mapped(np.ones((1, 1))) == 2
    assert inspect.getfullargspec(fn.jit(lambda x, scale=2: x)).args == ["x", "scale"]


def test_pmap_takes_its_size_from_axis_size():
    same(fn.pmap(lambda x: x + lax.axis_index("i"), "i", in_axes=None, axis_size=1)(5), [5])
    with pytest.raises(ValueError, match="axis_size is 2"):
        fn.pmap(fnp.sin, axis_size=2)(np.ones(1))


def test_integers_are_pooled_from_an_infinity():
    x = np.array([-5, -7, 3, 1], np.int32)
    same(lax.reduce_window(x, -np.inf, lax.max, (2,), (2,), [(1, 1)]), [-5, 3, 1], np.int32)
    same(lax.reduce_window(x, np.inf, lax.min, (2,), (2,)), [-7, 1], np.int32)


def test_keys_can_be_compared_with_equal_nan():
    assert fnp.array_equal(fn.random.key(1), fn.random.key(1), equal_nan=True)


def test_a_donated_buffer_is_at_the_same_address_afterwards():
    x = fnp.ones(10_000) + 1
    before = x.unsafe_buffer_pointer()
    assert fn.jit(lambda v: v + 1, donate_argnums=0)(x).unsafe_buffer_pointer() == before


def test_a_tracer_is_of_the_kind_of_its_transform():
    seen = []

    def note(*xs):
        seen.extend((isinstance(x, tracing.JVPTracer), isinstance(x, tracing.BatchTracer)) for x in xs)
        return xs[0]

    fn.jvp(lambda x: note(x, lax.stop_gradient(x), fnp.ones(())), (1.0,), (1.0,))
    fn.jit(lambda x: fn.vmap(note)(note(x)))(np.ones(2))
    assert seen == [(True, False), (False, False), (False, False), (False, False), (False, True)]


def test_checkify_sees_a_constant_start_that_is_out_of_bounds():
    error, _ = checkify.checkify(lambda x: lax.dynamic_slice(x, (7,), (2,)), checkify.index_checks)(
        np.ones(4)
    )
    assert "bounds" in error.get()


def test_vmap_refuses_an_axis_of_a_sparse_array_that_is_no_batch_axis():
    dense = np.array([[1, 0, 2], [0, 3, 4]], np.float32)  # As many rows as entries in each.
    rows = sparse.BCOO.fromdense(dense, n_batch=1)
    close(fn.vmap(lambda row: row @ np.ones(3))(rows), dense.sum(1))
    for mapped in (fn.vmap(lambda row: row.sum(), 1), fn.vmap(lambda row: row, 0, 1)):
        with pytest.raises(ValueError, match="batch axis"):
            mapped(rows)


def test_a_callbacks_error_is_its_own_and_a_runtime_error_and_what_is_declined_says_so():
    source = """
        import tinyfn.compat; tinyfn.compat.install()
        import jax, sys
        from jax.experimental import jax2tf, pallas

        def fail(x):
            raise FileNotFoundError(2, "gone", "a.txt")

        try:
            jax.jit(lambda x: jax.pure_callback(fail, x, x))(1.0)
        except jax.errors.JaxRuntimeError as error:
            print(isinstance(error, FileNotFoundError), error.errno, error.filename, str(error).split()[0])
        for call in (pallas.pallas_call, jax2tf.convert, jax.lax.exp_p.bind, lambda f: __import__("jaxlib")):
            try:
                call(fail)
            except NotImplementedError as error:
                print("not available on tinyfn" in str(error))
    """
    assert fresh_python(source) == ["True", "2", "a.txt", "FileNotFoundError:", *["True"] * 4]


def test_a_whole_state_passes_through_device_get_and_nan_to_num():
    def cleaned(state):
        return fn.tree.map(fn.numpy.nan_to_num, fn.device_get(state))

    key, x = fn.jit(cleaned)((fn.random.key(3), np.float32([np.nan, 2])))
    assert fn.random.key_data(key).tolist() == [0, 3] and x.tolist() == [0, 2]


def test_the_aliases_for_annotations_can_be_checked_at_run_time():
    assert isinstance(np.ones(2), fn.typing.ArrayLike) and not isinstance("2", fn.typing.ArrayLike)


def test_a_branch_that_only_raises_leaves_a_value_weak():
    def checked(x):
        return lax.cond(x > 3, lambda: fn.pure_callback(lambda: 1 / 0, fn.typeof(x)), lambda: x)

    assert (fn.jit(checked)(2.0) * fnp.float16(1)).dtype == np.float16
