"""The debugger, logging, and pictures of shardings."""

import io
import logging
import re

import numpy as np
import pytest
from meshes import mesh_of, on, place

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import debug, lax

X = np.arange(16, dtype="float32").reshape(4, 4)


class Terminal:
    def __init__(self, *commands):
        self.streams = {"stdin": io.StringIO("\n".join(commands) + "\n"), "stdout": io.StringIO()}

    @property
    def answers(self):
        return [
            text.partition("Stopped")[0].strip()
            for text in self.streams["stdout"].getvalue().split("(tdb)")[1:]
        ]


def test_a_breakpoint_shows_the_real_values_of_each_frame():
    terminal = Terminal(
        "p int(y)", "missing", "up", "int(state['x']), state['name']", "up", "c", "int(y)", "c"
    )

    def inner(y):
        return debug.breakpoint(token=y, num_frames=2, **terminal.streams)

    @fn.jit
    def outer(x):
        state = {"x": x, "name": "kept"}
        return inner(2 * state["x"]) + 1

    assert (outer(3), outer(5)) == (7, 11)
    value, error, source, caller, limit, _, again, _ = terminal.answers
    assert (value, caller, again) == ("6", "(3, 'kept')", "10")
    assert "NameError" in error and re.search(r"-> +return inner", source) and "outermost" in limit


def test_a_breakpoint_stops_only_where_the_program_goes_and_keeps_gradients():
    terminal = Terminal("float(x)", "c", "float(x)", "c")

    def f(x):
        lax.cond(x > 1, lambda x: debug.breakpoint(**terminal.streams), lambda x: None, x)
        return x * x

    assert fn.jit(fn.vmap(fn.grad(f)))(fnp.array([2.0, 0.0, 3.0])).tolist() == [4, 0, 6]
    assert terminal.answers == ["2.0", "", "3.0", ""]


def test_quitting_at_a_breakpoint_ends_the_program():
    with pytest.raises(SystemExit):
        fn.jit(lambda x: debug.breakpoint(**Terminal("q").streams))(1)


def test_log_makes_a_record_from_the_callers_line_on_each_run(caplog):
    def f(x):
        debug.log("x is {} at 100%", x)

    for x in (1, 2):
        fn.jit(f)(x)
    assert caplog.messages == ["x is 1 at 100%", "x is 2 at 100%"]
    assert {(x.levelno, x.pathname, x.funcName) for x in caplog.records} == {(logging.INFO, __file__, "f")}


def test_options_may_come_in_a_call_of_their_own(capsys):
    seen = {}
    debug.print(ordered=True, partitioned=True, skip_format_check=True)("{ordered}", ordered=fnp.array(4))
    debug.callback(ordered=True)(seen.update, partitioned=5)
    assert (capsys.readouterr().out, seen) == ("4\n", {"partitioned": 5})


def test_a_partitioned_callback_gets_blocks_or_is_refused():
    mesh, shapes = mesh_of(rows=2), []

    def f(x):
        debug.callback(lambda x: shapes.append(x.shape), x, partitioned=True)

    fn.shard_map(f, mesh=mesh, in_specs=fn.P("rows"), out_specs=None)(X)
    assert shapes == [(2, 4)] * 2
    with pytest.raises(NotImplementedError, match="partitioned=True"):
        fn.jit(f)(place(X, mesh, "rows"))


def test_a_sharding_is_reported_only_where_it_is_known():
    mesh, seen = mesh_of(rows=2), []
    x, columns = place(X, mesh, "rows"), on(mesh, None, "rows")

    def report(x):
        debug.inspect_array_sharding(x, callback=seen.append)

    report({"w": x})
    fn.jit(lambda x: report(lax.with_sharding_constraint(x, columns)))(x)
    assert seen == [x.sharding, columns]
    with pytest.raises(NotImplementedError, match="output_shardings"):
        fn.jit(lambda x: report(x + 1))(x)


@pytest.mark.parametrize(
    ("x", "spec", "labels"),
    [
        (X, ("a", "b"), [["0", "1"], ["2", "3"]]),
        (X, ("b", "a"), [["0", "2"], ["1", "3"]]),
        (X, ("a",), [["0,1"], ["2,3"]]),
        (X[0], ("b",), [["0,2", "1,3"]]),
    ],
)
def test_a_picture_has_each_blocks_devices_in_its_place(x, spec, labels, capsys):
    debug.visualize_array_sharding(place(x, mesh_of(a=2, b=2), *spec))
    lines = capsys.readouterr().out.splitlines()
    assert [found for line in lines if (found := re.findall(r"PU ([\d,]+)", line))] == labels
    assert len(set(map(len, lines))) == 1


def test_a_picture_takes_its_colours_from_the_map(capsys):
    for use_color in (True, False):
        debug.visualize_array_sharding(X, use_color=use_color, color_map=lambda _: (1, 0, 0, 1))
        assert ("48;2;255;0;0" in capsys.readouterr().out) == use_color
