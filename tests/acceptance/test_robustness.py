"""Misuse, failures, threads, processes, large graphs, effects, memory and interchange."""

import copy
import gc
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import close, f32, fresh_python, rand, resident_megabytes, same

import tinyfn as fn
import tinyfn.numpy as fnp


def test_asking_a_tracer_for_its_value_raises_the_matching_error():
    for misuse, x, error in [
        (lambda x: 1 if x > 0 else 2, 1.0, fn.errors.TracerBoolConversionError),
        (float, 1.0, fn.errors.ConcretizationTypeError),
        (np.asarray, 1.0, fn.errors.TracerArrayConversionError),
        (lambda i: [1, 2][i], 1, fn.errors.TracerIntegerConversionError),
        (lambda x: x[x[0] > 0], f32(1, -1), fn.errors.NonConcreteBooleanIndexError),
    ]:
        with pytest.raises(error):
            fn.jit(misuse)(x)


def test_transforms_reject_arguments_they_cannot_handle():
    with pytest.raises(TypeError, match="scalar"):
        fn.grad(lambda x: 2 * x)(f32(1))
    with pytest.raises(TypeError, match="int32"):
        fn.grad(lambda x: 2.0 * x)(1)
    with pytest.raises(ValueError):
        fn.vmap(fnp.add)(f32(1), f32(1, 2, 3))
    with pytest.raises((TypeError, ValueError), match="hashable"):
        fn.jit(lambda x, options: x, static_argnums=1)(1.0, [1])


def test_control_flow_rejects_a_change_of_type():
    with pytest.raises(TypeError):
        fn.lax.scan(lambda c, x: (c + x, None), fnp.zeros(1), fnp.ones((4, 3)))
    with pytest.raises(TypeError):
        fn.lax.while_loop(lambda c: c < 3, lambda c: c + 0.5, np.int32(0))
    with pytest.raises(TypeError):
        fn.jit(lambda p: fn.lax.cond(p, lambda: fnp.zeros(2), lambda: fnp.zeros(3)))(True)


def test_a_leaked_tracer_is_refused_even_inside_a_similar_trace():
    leaked = []
    fn.jit(lambda x: leaked.append(x) or x)(1.0)
    with pytest.raises(fn.errors.UnexpectedTracerError):
        fnp.sin(leaked[0])
    with pytest.raises(fn.errors.UnexpectedTracerError):
        fn.jit(lambda y: y + leaked[0])(2.0)


def test_an_exception_during_tracing_leaves_the_library_usable():
    failures = [KeyboardInterrupt, LookupError]

    def flaky(c, x):
        if failures:
            raise failures.pop()
        return c * x, None

    f = fn.jit(fn.vmap(fn.grad(lambda xs: fn.lax.scan(flaky, 1.0, xs)[0])))
    for error in (LookupError, KeyboardInterrupt):
        with pytest.raises(error):
            f(f32([2, 3]))
        assert float(fnp.ones(3).sum()) == 3
    same(f(f32([2, 3])), [[3, 2]])


def test_traces_open_in_two_threads_at_once_stay_apart():
    both_tracing = threading.Barrier(2, timeout=60)

    def work(k):
        def f(x):
            y = x * k
            both_tracing.wait()
            return y * x

        return fn.jit(fn.grad(f))(3.0)

    with ThreadPoolExecutor(2) as pool:
        same(list(pool.map(work, [2.0, 5.0])), [12, 30])


def test_concurrent_calls_of_one_function_do_not_share_scratch_memory():
    @fn.jit
    def f(x):
        square = x @ x
        return (square @ square.T).max(0)

    def work(k):
        return [float(f(k * np.eye(96, dtype=np.float32))[-1]) for _ in range(40)]

    with ThreadPoolExecutor(4) as pool:
        same(list(pool.map(work, [1, 2, 3, 4])), [[k**4] * 40 for k in (1, 2, 3, 4)])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.beyond_jax("JAX's worker threads do not survive a fork, so the child hangs")
def test_a_forked_child_can_run_and_compile():
    printed = fresh_python("""
        import os, signal
        f, x = fn.jit(lambda x: (x @ x).max()), np.ones((512, 512), np.float32)
        print(float(f(x)), flush=True)
        if os.fork() == 0:
            signal.alarm(30)  # Ends the child if it hangs.
            print(float(f(2 * x)), float(fn.jit(lambda x: (x + 1).sum())(x)), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed == ["512.0", "2048.0", "524288.0"]


def test_a_chain_of_five_thousand_operations_needs_no_deep_recursion():
    def chain(x):
        for _ in range(2500):
            x = -fnp.abs(x)
        return x

    same(fn.jit(fn.vmap(chain))(f32(2, -3)), [-2, -3])
    same(fn.grad(chain)(2.0), -1.0)


def test_shared_subexpressions_are_not_expanded_into_a_tree():
    printed = fresh_python("""
        def diamonds(x):
            for _ in range(60):
                x = fnp.maximum(x, -x) * 0.5 + x * 0.5
            return x
        print(*map(float, fn.jit(fn.value_and_grad(diamonds))(3.0)))
    """)
    assert printed == ["3.0", "1.0"]


def test_arrays_survive_pickling_and_copying_with_their_dtype():
    for x in [
        fnp.arange(6).reshape(2, 3).T,
        fnp.array([1.5, -2], fnp.bfloat16),
        fnp.zeros((0, 2)),
        fnp.array(True),
    ]:
        for clone in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
            assert isinstance(clone, fn.Array)
            assert (clone.dtype, clone.shape, clone.tolist()) == (x.dtype, x.shape, x.tolist())


def test_debug_prints_run_in_order_on_every_call_and_are_never_merged(capsys):
    @fn.jit
    def f(x):
        fn.debug.print("same", ordered=True)
        fn.debug.print("same", ordered=True)
        fn.lax.fori_loop(0, 2, lambda i, _: fn.debug.print("step{}", i + x, ordered=True), None)
        fn.debug.print("end", ordered=True)

    f(10)
    f(20)
    fn.effects_barrier()
    assert (
        capsys.readouterr().out.split() == "same same step10 step11 end same same step20 step21 end".split()
    )


def test_memory_does_not_grow_over_many_calls():
    step = fn.jit(lambda x: x[::-1] + 1)
    x = step(fnp.zeros(500_000)) + 1  # 2 MB
    before = resident_megabytes()
    for _ in range(300):
        x = (step(x) + 1).block_until_ready()
    assert resident_megabytes() - before < 200
    same(x[0], 602.0)


def test_a_dropped_function_releases_the_arrays_it_captured():
    def use_once(k):
        table = fnp.full(2_500_000, float(k))  # 10 MB
        same(fn.jit(lambda i: table[i])(7), k)

    use_once(0)
    before = resident_megabytes()
    for k in range(30):
        use_once(k)
        gc.collect()
    assert resident_megabytes() - before < 150


def test_dlpack_exports_outlive_the_array_and_imports_keep_their_layout():
    x = rand(0, 40, 30)
    exported = np.from_dlpack(fn.jit(lambda x: 2 * x)(x))
    gc.collect()
    fn.block_until_ready([fn.jit(lambda x: -x)(x) for _ in range(3)])
    same(exported, 2 * x)
    close(fn.jit(lambda x: x + 1)(fnp.from_dlpack(x.T)), x.T + 1)


def test_numpy_inputs_may_have_any_strides_and_alignment():
    x = rand(0, 6, 6)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(6, 6)
    double = fn.jit(lambda x: 2 * x)
    for view in [x, x.T, x[::-1], np.broadcast_to(x[0], (6, 6)), rand(1, 12, 12)[::2, 1::2], unaligned]:
        same(double(view), 2 * view)
