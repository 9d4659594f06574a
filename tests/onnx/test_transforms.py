"""A loaded model under jit, grad, vmap and dynamic_shapes, with control flow and functions in it."""

import numpy as np
import pytest

import tinyfn
from tinyfn.onnx import ShapeDependsOnData

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def loop(count="", condition="", go_on="Identity(c)", rows=True, kind="float"):
    """A model that repeats `h = tanh(h * w) + i / 4`, and may stack `h`."""
    return f"""g ({kind}[3] x, int64 n) => ({kind}[3] y{f", {kind}[?, 3] ys" * rows})
        <int64 four = {{4}}, int64 endless = {{9223372036854775807}}, bool yes = {{1}}, int64 two = {{2}}> {{
        y{", ys" * rows} = Loop({count or '""'}, {condition or '""'}, x) <body = b (int64 i, bool c, {kind}[3] h)
                => (bool d, {kind}[3] k{f", {kind}[3] row" * rows}) <{kind}[3] w = {{0.5, -1, 2}}> {{
            p = Mul(h, w)  t = Tanh(p)  f = CastLike(i, t)  q = CastLike(four, t)  s = Div(f, q)  k = Add(t, s)
            row = Identity(k)  d = {go_on}
        }}> }}"""


LOOPS = {
    "count": {"count": "four"},
    "count and a constant condition": {"count": "four", "condition": "yes"},
    "early exit with rows": {"count": "four", "condition": "yes", "go_on": "Less(i, n)"},
    "early exit with no first condition": {"count": "four", "go_on": "Less(i, n)"},
    "while with no first condition": {"count": "", "go_on": "Less(i, n)", "rows": False},
    "while": {"count": "endless", "condition": "yes", "go_on": "Less(i, n)", "rows": False},
    "traced count": {"count": "n", "rows": False},
}


def assert_right_gradients(apply, params, inputs):
    """Against central differences, for a model in float64. `enable_x64` is off while it is differentiated."""
    inputs = apply.prepare(inputs)

    def loss(params, x):
        return sum((y * y).sum() for y in apply(params, inputs | {"x": x}).values())

    def moved(step, directions):
        with tinyfn.enable_x64():
            return float(loss(*tinyfn.tree.map(lambda x, d: x + step * d, (params, inputs["x"]), directions)))

    directions = tinyfn.tree.map(lambda x: normal(*x.shape, dtype=np.float64), (params, inputs["x"]))
    expected = (moved(1e-6, directions) - moved(-1e-6, directions)) / 2e-6
    for gradient in (tinyfn.grad(loss, (0, 1)), tinyfn.grad(tinyfn.jit(loss), (0, 1))):
        pairs = zip(tinyfn.tree.leaves(gradient(params, inputs["x"])), tinyfn.tree.leaves(directions))
        assert sum((np.asarray(g) * d).sum() for g, d in pairs) == pytest.approx(expected, 1e-7)


@pytest.mark.parametrize("name", LOOPS)
def test_loops(model, name):
    model(loop(**LOOPS[name])).check({"x": normal(3), "n": np.array(2)})


@pytest.mark.parametrize("name", ["count", "early exit with rows", "while"])
def test_gradients_through_loops(model, name):
    apply, params = model(loop(**LOOPS[name], kind="double")).load()
    assert list(params) == ["w"]
    assert_right_gradients(apply, params, {"x": normal(3, dtype=np.float64), "n": 2})


def test_gradients_through_layers(model):
    text = """g (double[2, 2, 4, 4] x) => (double[2, 3] y) <int64[2] at = {2, -1}> {
        a = Conv <pads = [1, 1, 1, 1]> (x, w)  b = Gelu(a)  c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
        d = Flatten(c)  e = LayerNormalization(d, scale)  f = Softplus(e)  h = Gemm <transB = 1> (f, v)
        i = Relu(h)  j = Softmax(i)  k = LogSoftmax(h)  l = Gather(v, at)  m = ReduceL2(l)  y = Sum(j, k, m) }"""
    shapes = {"w": (2, 2, 3, 3), "scale": (8,), "v": (3, 8)}
    apply, params = model(
        text, 20, **{name: normal(*x, dtype=np.float64) for name, x in shapes.items()}
    ).load()
    assert_right_gradients(apply, params, {"x": normal(2, 2, 4, 4, dtype=np.float64)})


def test_a_loop_whose_shapes_change_is_unrolled(model):
    model("""g (float[2] x) => (float[?] y) <int64 n = {3}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] h) => (bool d, float[?] k) <int64[1] zero = {0}> {
            d = Identity(c)  end = Unsqueeze(i, zero)  part = Slice(h, zero, end)  k = Concat <axis = 0> (h, part)
        }> }""").check({"x": normal(2)})


def test_a_loop_that_stacks_an_unknown_number_of_rows_runs_only_eagerly(model):
    built, inputs = model(loop("endless", "yes", "Less(i, n)")), {"x": normal(3), "n": np.array(2)}
    built.check(inputs, jit=False)
    apply, params = built.load()
    with pytest.raises(ShapeDependsOnData, match=r"Loop.*trip count"):
        tinyfn.jit(apply)(params, inputs)


@pytest.mark.parametrize("names", [("None", "lambda"), ("批", "长"), ("2*in + 1", "a.b")])
def test_any_name_serves_for_a_dynamic_size(model, names):
    built, inputs = model("g (float[a, b] x) => (float[?, ?] y) { y = Neg(x) }"), {"x": normal(3, 2)}
    for size, name in zip(built.proto.graph.input[0].type.tensor_type.shape.dim, names):
        size.dim_param = name
    built.path.write_bytes(built.proto.SerializeToString())
    apply, params = built.load()
    built.assert_gives(tinyfn.jit(apply, dynamic_shapes=(None, apply.dynamic_shapes))(params, inputs), inputs)


@pytest.mark.parametrize("shift", [-2, 2])
def test_a_remainder_by_a_dynamic_size_is_a_size(model, shift):
    text = "g (float[n] x) => (float[?] y) { n = Shape(x)  cut = Mod(shift, n)  y = Slice(x, cut, n) }"
    built = model(text, shift=np.array([shift]))
    apply, params = built.load()
    compiled = tinyfn.jit(apply, dynamic_shapes=(None, apply.dynamic_shapes))
    for n in (5, 1, 2, 3):
        inputs = {"x": normal(n)}
        built.assert_gives(compiled(params, inputs), inputs)


def test_scan_with_axes_and_directions(model):
    model("""g (float[2] x, float[2, 5] xs) => (float[2] y, float[2, 5] ys) {
        y, ys = Scan(x, xs) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1], body = b (float[2] h, float[2] e)
            => (float[2] k, float[2] row) { s = Sin(h)  k = Add(s, e)  row = Mul(k, x) }> }""").check(
        {"x": normal(2), "xs": normal(2, 5)}
    )


BRANCHES = """g (float[2] x) => (float[2] y) <float zero = {0}> {
    total = ReduceSum <keepdims = 0> (x)  c = Greater(total, zero)
    y = If(c) <then_branch = t () => (float[2] a) <float[2] w = {1, 2}> { a = Mul(x, w) },
               else_branch = e () => (float[2] b) <float[2] w = {3, 4}> { b = Add(x, w) }> }"""


def test_vmap_gives_the_results_of_a_loop(model):
    built, xs = model(BRANCHES), np.float32([[1, 2], [-1, -2], [3, -1]])
    apply, params = built.load()
    assert sorted(params) == ["w", "w#2", "zero"]
    ys = tinyfn.jit(tinyfn.vmap(tinyfn.checkpoint(apply), (None, 0)))(params, {"x": xs})["y"]
    for x, y in zip(xs, ys):
        built.assert_gives({"y": y}, {"x": x})


def test_functions_take_attributes_and_optional_inputs(model):
    model("""g (float[4] x) => (float[4] y) <float top = {0.3}> {
            a = local.outer <slope = 0.5> (x, top)  b = local.outer(x)  y = Add(a, b) }
        <domain: "local", opset_import: ["": 18, "local": 1]> outer <slope> (p, high) => (r) {
            q = local.inner <alpha: float = @slope> (p)  r = Clip(q, "", high) }
        <domain: "local", opset_import: ["": 18]> inner <alpha> (p) => (q) {
            q = LeakyRelu <alpha: float = @alpha> (p) }""").check({"x": np.float32([-2, -1, 0.1, 2])})


SHAPE_ARITHMETIC = """g (float[batch, length, 6] x) => (float[?, ?, ?] y, int64[?] sizes, float[?, ?, ?] up)
    <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] minus = {-1}, int64[1] two = {2},
     int64[1] second = {1}, int64[1] endless = {9223372036854775807}, float[3] scales = {1, 2, 1}> {
    shape = Shape(x)  length = Gather(shape, one)  front = Slice(shape, first, two)  width = Shape <start = 2> (x)
    half = Div(width, two)  split = Concat <axis = 0> (front, minus, half)  heads = Reshape(x, split)
    summed = ReduceSum <keepdims = 0> (heads, two)
    lengths = Unsqueeze(length, first)  narrow = Cast <to = 6> (lengths)  again = Cast <to = 7> (narrow)
    wanted = Concat <axis = 0> (minus, again, half)  rank = Shape(wanted)
    ones = ConstantOfShape <value = int64[1] {1}> (rank)  open = Mul(ones, minus)  is_open = Equal(wanted, open)
    sizes = Where(is_open, ones, wanted)
    places = Range(zero, length, one)  rows = Gather(table, places)  added = Expand(rows, sizes)
    count = Cast <to = 1> (length)  scaled = Div(added, count)  joined = Add(summed, scaled)
    y = Slice(joined, second, endless, second)  up = Resize <mode = "linear"> (x, "", scales) }"""


def test_shape_arithmetic_is_traced_once_for_all_sizes(model):
    built, traces = model(SHAPE_ARITHMETIC, table=normal(20, 3)), []
    apply, params = built.load()
    assert list(params) == ["table"]

    @tinyfn.jit(dynamic_shapes=(None, apply.dynamic_shapes))
    def jitted(params, inputs):
        traces.append(None)
        return apply(params, inputs)

    for shape in [(2, 5, 6), (3, 7, 6), (2, 2, 6)]:
        inputs = {"x": normal(*shape)}
        built.assert_gives(jitted(params, inputs), inputs)
    assert len(traces) == 1
    built.check(inputs)


def test_an_image_may_have_a_dynamic_height(model):
    text = """g (float[1, 2, height, 6] x) => (float[1, 2, ?, ?] y) <float[4] scales = {1, 1, 2, 2}> {
        a = Conv <pads = [1, 1, 1, 1], strides = [2, 1]> (x, w)
        b = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2], ceil_mode = 1> (a)
        c = Resize(b, "", scales)  d = ConvTranspose <strides = [2, 2]> (c, w)
        y = MaxPool <kernel_shape = [2, 2], auto_pad = "SAME_UPPER"> (d) }"""
    built = model(text, w=normal(2, 2, 3, 3))
    apply, params = built.load()
    jitted = tinyfn.jit(apply, dynamic_shapes=(None, apply.dynamic_shapes))
    for inputs in ({"x": normal(1, 2, 13, 6)}, {"x": normal(1, 2, 15, 6)}):
        built.assert_gives(jitted(params, inputs), inputs)


def test_a_known_index_is_checked_against_a_dynamic_size(model):
    apply, params = model("g (float[n] x) => (float y) <int64 i = {3}> { y = Gather(x, i) }").load()
    jitted = tinyfn.jit(apply, dynamic_shapes=(None, apply.dynamic_shapes))
    assert jitted(params, {"x": np.arange(5.0)})["y"] == 3
    with pytest.raises(IndexError, match="index 3 is out of range"):
        jitted(params, {"x": np.arange(3.0)})


def test_a_branch_on_a_size_may_change_the_shape(model):
    built = model("""g (float[n] x) => (float[?] y) <int64 three = {3}> {
        n = Size(x)  c = Greater(n, three)
        y = If(c) <then_branch = t () => (float[?] a) { a = Concat <axis = 0> (x, x) },
                   else_branch = e () => (float[?] b) { b = Neg(x) }> }""")
    apply, params = built.load()
    jitted = tinyfn.jit(apply, dynamic_shapes=(None, apply.dynamic_shapes))
    for inputs in ({"x": normal(2)}, {"x": normal(5)}):
        built.assert_gives(jitted(params, inputs), inputs)


def test_a_counted_size_can_be_a_shape(model):
    model("""g (float[5] x) => (float[?] y) <int64[1] minus = {-1}> {
        found = NonZero(x)  places = Reshape(found, minus)  picked = Gather(x, places)  shape = Shape(picked)
        ones = ConstantOfShape <value = float[1] {1}> (shape)  y = Add(picked, ones) }""").check(
        {"x": np.float32([0, 2, 0, 4, 5])}
    )


def test_a_large_constant_is_not_stored(model):
    apply, params = model("""g (float x) => (float y) <int64[2] shape = {100000, 100000}> {
        big = ConstantOfShape(shape)  sum = Add(big, x)  y = ReduceSum <keepdims = 0> (sum) }""").load()
    assert tinyfn.eval_shape(apply, params, {"x": 1.0})["y"].shape == ()


def test_a_long_graph_needs_no_recursion(model):
    nodes = [f"v{n + 1} = Neg(v{n})" for n in range(2000)]
    apply, params = model(f"g (float v0) => (float v2000) {{ {' '.join(reversed(nodes))} }}").load()
    assert apply(params, {"v0": 2.0})["v2000"] == 2


def test_the_users_promotion_settings_do_not_apply(model):
    built = model("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }", w=normal(3))
    with tinyfn.numpy_rank_promotion("raise"), tinyfn.numpy_dtype_promotion("strict"):
        built.check({"x": normal(2, 3)}, jit=False)
