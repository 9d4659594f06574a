"""Mistakes get errors that name the argument and the sizes, and devices that diverge or fail never hang."""

import numpy as np
import pytest
from checks import fresh_python, rand
from meshes import mesh_of, on, place

import tinyfn as fn
from tinyfn import P, lax


def add(weights, batch):
    return weights + batch["x"]


def mapped(f, in_specs, out_specs):
    return fn.shard_map(f, mesh=mesh_of(i=4), in_specs=in_specs, out_specs=out_specs)


def collective(f):
    return lambda: fn.pmap(f, "i")(rand(0, 4, 6))


SIX, EIGHT = rand(0, 6), rand(0, 8)
MISTAKES = {
    r"device_put: x\['w'\] has shape \(6,\).*6 is not divisible by 4": lambda: place(
        {"w": SIX}, mesh_of(i=4), "i"
    ),
    r"in_shardings: batch\['x'\] has shape \(6,\).*by 4": lambda: fn.jit(
        add, in_shardings=(None, on(mesh_of(i=4), "i"))
    )(SIX, {"x": SIX}),
    r"out_shardings: result\['b'\] has shape \(6,\).*by 4": lambda: fn.jit(
        lambda: {"b": SIX, "a": EIGHT}, out_shardings=on(mesh_of(i=4), "i")
    )(),
    r"shard_map: batch\['x'\] has shape \(6,\).*by 4": lambda: mapped(add, P("i"), P("i"))(EIGHT, {"x": SIX}),
    r"shape \(8,\), which has too few axes": lambda: place(EIGHT, mesh_of(i=4), None, "i"),
    r"names the axis 'k', which is not in Mesh\('i': 4": lambda: on(mesh_of(i=4), "k"),
    r"'i' more than once": lambda: on(mesh_of(i=4), "i", "i"),
    r"of weights names 'k', but it maps over \['i'\]": lambda: mapped(add, P("k"), P())(EIGHT, {"x": EIGHT}),
    r"psum: the axis name 'k' is unbound.*{'i': 4}": collective(lambda x: lax.psum(x, "k")),
    r"weights, float32\[8\], is on Mesh\('i': 4.*batch\['x'\], float32\[8\], is on Mesh\('i': 2": lambda: (
        fn.jit(add)(place(EIGHT, mesh_of(i=4), "i"), {"x": place(EIGHT, mesh_of(i=2), "i")})
    ),
    r"one device or one mesh.*id=1.*id=2": lambda: (
        fn.device_put(SIX, fn.devices()[1]) + fn.device_put(SIX, fn.devices()[2])
    ),
    r"the function uses Mesh\('i': 4.*is on Mesh\('i': 2": lambda: mapped(abs, P("i"), P("i"))(
        place(EIGHT, mesh_of(i=2), "i")
    ),
    r"result is equal along the mesh axis 'i', but it may differ": lambda: mapped(abs, P("i"), P())(EIGHT),
    r"result is float32\[\] on each device": lambda: mapped(lambda x: x.sum(), P("i"), P("i"))(EIGHT),
    r"needs a mesh": lambda: fn.device_put(EIGHT, P("i")),
    r"needs 1000 devices": lambda: fn.make_mesh((10, 100), ("i", "j")),
    r"pmap needs a device for each of the 1000 entries": lambda: fn.pmap(abs)(np.ones(1000)),
    r"one size, but got weights \(2,\), batch\['x'\] \(3,\)": lambda: fn.pmap(add)(SIX[:2], {"x": SIX[:3]}),
    r"shape \(6,\) must be a multiple of the 4": collective(lambda x: lax.psum_scatter(x, "i", tiled=True)),
    r"share a source or a destination": collective(lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)])),
    r"each of the 4 members once": collective(lambda x: lax.psum(x, "i", axis_index_groups=[[0, 1], [1, 3]])),
    r"must be of one size": collective(lambda x: lax.all_gather(x, "i", axis_index_groups=[[0], [1, 2, 3]])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_error_says_what_is_wrong(message):
    with pytest.raises((ValueError, NameError, NotImplementedError), match=message):
        MISTAKES[message]()


def test_devices_that_diverge_or_fail_raise_and_the_mesh_works_afterwards():
    """In the last divergence each device waits for one that waits for another, all the way round."""
    printed = fresh_python(
        """
        from tinyfn import P, lax

        def fail(x):
            if x == 2:
                raise KeyError
            return x

        def total(axis):
            return lambda x: lax.psum(x, axis)

        cases = [
            lambda x: lax.cond(x > 0, total("i"), abs, x),
            lambda x: lax.cond(x > 1, total("i"), lambda x: total("i")(x + 1) * 2, x),
            lambda x: lax.fori_loop(0, x, lambda _, y: total("j")(y), x),
            lambda x: total(("i", "j"))(fn.pure_callback(fail, fn.typeof(x), x)),
            lambda x: lax.cond(x % 3 == 0, total("i"), total("j"), x),
            lambda x: lax.cond(x > 1, total("j"), abs, x),
        ]
        options = {"mesh": fn.make_mesh((2, 2), ("i", "j")), "in_specs": P(("i", "j")), "check_vma": False}
        for case in cases:
            try:
                f = fn.shard_map(lambda x: case(x[0])[None], out_specs=P(("i", "j")), **options)
                print(*f(np.arange(4)).tolist())
            except (KeyError, RuntimeError) as error:
                print(type(error).__name__)
    """,
        timeout=90,
    )
    assert printed == [*["OutOfStep"] * 3, "KeyError", "OutOfStep", "0", "1", "5", "5"]
