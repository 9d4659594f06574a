"""What an interrupt or a failed allocation leaves behind: settings are put back, and donated arguments returned."""

import contextlib
import itertools
import sys
import threading

import numpy as np
import pytest
from meshes import mesh_of, on
from native import ON_GPU
from numpy.testing import assert_array_equal

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.core import call_sites
from tinyfn.core.config import settings
from tinyfn.core.devices.mesh import current_scope

BLOCKS = {
    "enable_x64": fn.enable_x64,
    "checked": fn.checked,
    "disable_jit": fn.disable_jit,
    "default_device": lambda: fn.default_device(fn.devices()[0]),
    "named_scope": lambda: fn.named_scope("layer"),
    "mesh": lambda: mesh_of(i=1),
    "set_mesh": lambda: fn.set_mesh(mesh_of(i=1)),
}


def state():
    return dict(vars(settings)), current_scope(), call_sites.position().scopes


def interrupt_at(count):
    """A profile hook that raises at one of the places where Python runs signal handlers."""
    places = itertools.count()

    def hook(frame, event, _):
        if event in ("call", "c_return") and next(places) == count:
            raise KeyboardInterrupt

    return hook


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_is_undone_wherever_an_interrupt_comes(name):
    before = state()
    for count in itertools.count():
        block = BLOCKS[name]()
        try:
            sys.setprofile(interrupt_at(count))
            with block:
                assert state() != before
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            assert state() == before
    assert count > 0 and state() == before


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_nest_and_work_in_an_exit_stack(name):
    before = state()
    with pytest.raises(ZeroDivisionError), contextlib.ExitStack() as stack:
        stack.enter_context(BLOCKS[name]())
        inside = state()
        with BLOCKS[name]():
            pass
        assert state() == inside != before
        raise ZeroDivisionError
    assert state() == before


def test_a_setting_decorates_a_function_that_calls_itself():
    @fn.enable_x64()
    def dtypes(depth):
        return [*(dtypes(depth - 1) if depth else []), fnp.zeros(()).dtype]

    assert dtypes(1) == [np.float64] * 2 and fnp.zeros(()).dtype == np.float32


def test_threads_leave_a_shared_mesh_in_any_order():
    mesh, entered, left, seen = mesh_of(i=1), threading.Event(), threading.Event(), []

    def other():
        with mesh:
            entered.set()
            left.wait()
            seen.append(current_scope().mesh)
        seen.append(current_scope().mesh)

    with mesh:
        (thread := threading.Thread(target=other)).start()
        entered.wait()
    after = current_scope().mesh
    left.set()
    thread.join()
    assert after.empty and seen[0] == mesh and seen[1].empty


TOO_LARGE = {
    "result": lambda x: (x + 1, fnp.full((2**16, 2**16, 2**16), x.sum())),
    "intermediate": lambda x: x + fnp.full((2**24, 2**24), x.sum()).cumsum(1).sum(),
}


@pytest.mark.skipif(ON_GPU, reason="the arrays are too large for a GPU's compiler")
@pytest.mark.parametrize("what", TOO_LARGE)
@pytest.mark.parametrize("where", ["host", "device", "mesh", "to be moved"])
def test_donated_arguments_survive_a_failed_allocation(what, where):
    values, mesh = np.arange(8, dtype="float32"), mesh_of(i=2)
    home = {"device": fn.devices()[1], "mesh": on(mesh, "i")}.get(where)
    x = fn.device_put(fnp.array(values), home)
    sharding, options = x.sharding, {"in_shardings": on(mesh, "i")} if where == "to be moved" else {}
    with pytest.raises(MemoryError):
        fn.jit(TOO_LARGE[what], donate_argnums=0, **options)(x)
    assert x.sharding == sharding
    assert_array_equal(fn.jit(lambda x: x + 1, donate_argnums=0)(x), values + 1)
    assert x.is_deleted()
