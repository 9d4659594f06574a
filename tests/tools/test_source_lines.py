"""The tools credit work to the line and scope that asked for it, and watching a program does not change it."""

import cProfile
import inspect
import sys

import numpy as np
import pytest
from checks import rand
from meshes import mesh_of

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.ir import origins
from tinyfn.ir.body import Body
from tinyfn.ir.ops import NESTED, Op

X = rand(0, 64, 64) / 8


@pytest.fixture
def profiled(tmp_path):
    def rows(f, *args):
        with fn.profiler.trace(tmp_path) as profile:
            fn.block_until_ready(f(*args))
        return profile.rows

    return rows


def line(f, offset):
    return f"test_source_lines.py:{inspect.getsourcelines(f)[1] + offset} "


def lines_of(rows):
    return "\n".join(x for row in rows for x in row.lines)


def test_each_use_of_a_library_function_has_its_own_line(profiled):
    def model(x):
        first = fn.nn.standardize(fn.nn.softmax(x @ x))
        mixed = first @ x
        return fn.nn.standardize(fn.nn.softmax(mixed)).sum(0) @ x[0]

    for f in (model, fn.grad(model)):
        rows = [row for row in profiled(fn.jit(f), X) if "exp" in row.name or "reduce" in row.name]
        assert line(model, 1) in lines_of(rows) and line(model, 3) in lines_of(rows)


def large(x):
    for _ in range(40):
        x = fnp.tanh(x @ x) * 0.9 + 0.01
    return x


WRAPPERS = {
    "jit": fn.jit,
    "checkpoint": fn.checkpoint,
    "vmap": lambda f: lambda x: fn.vmap(f)(x[None])[0],
    "scan": lambda f: lambda x: fn.lax.scan(lambda c, _: (f(c), None), x, length=2)[0],
    "grad": lambda f: fn.grad(lambda x: f(x).sum()),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("body", [lambda x: fnp.tanh(x @ x), large], ids=["inlined", "called"])
def test_each_use_of_a_block_has_its_own_scope_and_the_blocks_line(profiled, wrapper, body):
    block, names = WRAPPERS[wrapper](fn.named_scope("inner")(body)), ("first", "second", "third")

    def model(x):
        for name in names:
            with fn.named_scope(name):
                x = block(x)
        return x

    products = [row.lines[0] for row in profiled(fn.jit(model), X) if "product" in row.name]
    counts = [sum(f"({body.__name__}, in {name}/inner)" in x for x in products) for name in names]
    assert counts == [len(products) // 3] * 3 and products


def test_equal_functions_on_different_lines_keep_their_lines(profiled):
    def model(x):
        x = fn.jit(lambda x: fnp.tanh(x @ x))(x)
        return fn.jit(lambda x: fnp.tanh(x @ x))(x)

    found = [row.lines[0] for row in profiled(fn.jit(model), X) if "product" in row.name]
    assert sorted(line(model, 1) in x for x in found) == [False, True] and line(model, 2) in "".join(found)


def test_equal_eager_loops_on_different_lines_keep_their_lines(profiled):
    def model(x):
        x = fn.lax.fori_loop(0, 2, lambda _, x: x @ x, x)
        return fn.lax.fori_loop(0, 2, lambda _, x: x @ x, x)

    assert all(line(model, k) in lines_of(profiled(model, X)) for k in (1, 2))


def test_chains_that_run_in_blocks_keep_their_lines(profiled):
    def model(x):
        x = fn.nn.softmax(x)
        return fn.nn.softmax(x.T @ x[:, :1] + x.T)

    assert all(line(model, k) in lines_of(profiled(fn.jit(model), rand(0, 768, 768))) for k in (1, 2))


def test_a_fourier_transform_in_the_profile_has_a_line(profiled):
    def smooth(x):
        def step(_, x):
            spectrum = fnp.fft.rfft(x)
            return fnp.fft.irfft(spectrum / 2)

        return fn.lax.fori_loop(0, 3, step, x)

    assert all(line(smooth, k) in lines_of(profiled(fn.jit(smooth), X)) for k in (2, 3))


def test_a_check_names_the_use_that_failed():
    root = fn.jit(lambda x: fnp.sqrt(x))

    def model(x):
        for name, shift in [("safe", 9), ("unsafe", -9)]:
            with fn.named_scope(name):
                x = root(x + shift)
        return x

    with fn.checked(), pytest.raises(FloatingPointError, match=r"NaN in sqrt at .*in unsafe\)"):
        fn.jit(model)(X)


def test_checked_mode_leaves_a_python_profiler_alone():
    with fn.checked():
        assert cProfile.Profile().runcall(fnp.isclose, np.inf, np.inf)
        with pytest.raises(FloatingPointError, match="NaN in log"):
            cProfile.Profile().runcall(fnp.log, -1.0)
    assert sys.getprofile() is None


def test_an_argument_that_shares_a_name_with_an_option_does_no_harm():
    def pick(i, x):
        return fnp.choose(i, [x, x + 1], mode="clip")

    with fn.checked():
        assert fn.jit(pick)(fnp.array([0, 5]), fnp.zeros(2)).tolist() == [0, 1]


def test_different_loops_print_differently():
    def printed(**options):
        return str(fn.make_ir(lambda x: fn.lax.scan(lambda c, _: (c * 2, None), x, **options))(1.0))

    assert len({printed(length=5), printed(length=500), printed(length=5, reverse=True)}) == 3


def collectives_of(body, use=None):
    for x in body.nodes:
        if x.op in (Op.COLLECTIVE, Op.CALL):
            yield x, origins.joined(use, origins.of(x))
        elif x.op in NESTED:
            inner_use = origins.joined(use, origins.use_of(x))
            with origins.inside(x):
                yield from [found for inner in x.arg.bodies for found in collectives_of(inner, inner_use)]


def test_collectives_keep_their_kind_and_line_through_every_stage(profiled):
    def local(x):
        total = fn.lax.psum(x, "d")
        turned = fn.lax.ppermute(total * x, "d", [(0, 1), (1, 0)])
        return fn.lax.psum_scatter(turned, "d", tiled=True)

    f = fn.jit(fn.shard_map(local, mesh=mesh_of(d=2), in_specs=fn.P("d"), out_specs=fn.P("d")))
    lowered, kinds = f.lower(X), {"sum": 1, "permute": 2, "scatter": 3}
    for stage in (x for x in lowered.stages if x not in ("schedule", "source")):
        assert all(f"{kind} over 'd'" in lowered.as_text(stage) for kind in kinds), stage
        if isinstance(body := lowered._compilation().after(stage), Body):
            with origins.recording(lowered._compilation().origins):
                found = {
                    (x.arg.purpose if x.op is Op.CALL else x.arg.kind).value: str(at)
                    for x, at in collectives_of(body)
                }
            assert all(line(local, k) in found[kind] for kind, k in kinds.items()), stage
    rows = {row.name.split()[0]: row.lines[0] for row in profiled(f, X) if row.category == "collective"}
    assert rows.keys() == kinds.keys() and all(line(local, k) in rows[kind] for kind, k in kinds.items())
