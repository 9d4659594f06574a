"""The graph viewer: its data, and its page as headless Chromium shows it."""

import inspect
import json
import re
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from checks import fresh_python, rand
from meshes import mesh_of, on
from native import EVERYTHING

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.tools.viewer import folding

ROOT = Path(__file__).parents[2]
HOSTILE = "</script><b>"
W, XS = rand(0, 32, 32), rand(1, 5, 16, 32)
slow = pytest.mark.skipif(not EVERYTHING, reason="runs with TINYFN_TEST_ALL=1")


def recurrent(w, xs):
    def step(h, x):
        return fnp.tanh(h @ w + x), None

    h = fn.lax.scan(step, xs[0], xs)[0]
    return fn.lax.cond(h.sum() > 0, fn.jit(fnp.sin), fnp.cos, h)


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.html)[1])


def nodes_of(page):
    return [node for graph in data_of(page)["graphs"] for node in graph["nodes"]]


def test_importing_tinyfn_does_not_import_the_viewer():
    assert fresh_python("import sys; print('tinyfn.tools.viewer' in sys.modules)") == ["False"]


def test_arguments_and_results_have_their_names_and_static_ones_are_left_out():
    f = fn.jit(lambda n, params, *, by: {"y": params["w"][:n] * by, "one": 1.0}, static_argnums=0)
    data = data_of(fn.viz(f, 3, {"w": fn.ShapeDtypeStruct((4, 2), np.float32)}, by=2.0))
    nodes = data["graphs"][data["stages"][0]["graph"]]["nodes"]
    assert [(node["label"], node["detail"]) for node in nodes if node["kind"] in ("argument", "result")] == [
        ("params['w']", "float32[4,2]"),
        ("by", "float32[]"),
        ("result['one'] = 1", "float32[]"),
        ("result['y']", "float32[3,2]"),
    ]


@pytest.mark.parametrize(
    ("backend", "sign"), [("cpu", "define "), ("nv", "KERNEL("), ("amd", "KERNEL("), ("metal", "KERNEL(")]
)
def test_every_kernel_has_a_source_on_every_backend(backend, sign):
    rows = fn.kernels.kernel([5])(lambda point, w, xs: fnp.exp(fn.kernels.load(xs, *point) @ w))
    page = fn.viz(lambda w, xs: recurrent(w, rows(w, xs)), W, XS, backend=backend)
    texts = data_of(page)["texts"]
    sources = [texts[node["texts"]["Source"]] for node in nodes_of(page) if "texts" in node]
    assert len(sources) > 3 and all(sign in source for source in sources)


def test_callbacks_and_collectives_are_nodes_and_nothing_is_run(capsys):
    def f(x):
        fn.debug.print("ran")
        return fn.pmap(lambda x: fn.lax.psum(x, "d"), "d", backend="cpu")(x)

    labels = {node["label"] for node in nodes_of(fn.viz(f, W[:2])) if node["kind"] == "call"}
    assert {"call into Python", "sum over 'pmap'"} <= labels and not capsys.readouterr().out


def test_slices_pads_and_products_are_in_numpys_notation():
    page = fn.viz(lambda x: fnp.pad(x[2:10:2] @ x, [(1, 2), (0, 0)]), W)
    facts = {fact for node in nodes_of(page) for fact in node.get("facts", {}).values()}
    assert {"[2:10:2, 0:32]", "ab,bc->ac", "(1, 2), (0, 0)"} <= facts


def test_a_function_keeps_its_name_as_a_call_of_shared_code():
    @fn.jit
    def block(x):
        for _ in range(40):
            x = fnp.tanh(x @ x) * 0.9
        return x

    data = data_of(fn.viz(lambda x: block(block(block(block(x)))), W, backend="cpu"))
    for stage in data["stages"]:
        nodes = data["graphs"][stage["graph"]]["nodes"]
        assert [node["label"] for node in nodes if node["kind"] == "nested"] == ["jit of block"] * 4


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_small_and_hold_every_node_once_after_its_sources(seed):
    rng = np.random.default_rng(seed)
    sources = [rng.integers(n, size=2).tolist() if n else [] for n in range(3000)]
    places = [[f"f{x}" for x in rng.integers(4**seed, size=rng.integers(3))] for _ in sources]

    def leaves(items):
        assert len(items) <= folding.MOST_AT_ONE_LEVEL
        return [n for item in items for n in ([item] if isinstance(item, int) else leaves(item.items))]

    order = leaves(folding.folded(sources, places))
    position = np.argsort(order)
    assert sorted(order) == list(range(3000))
    assert all(position[x] < position[n] for n, each in enumerate(sources) for x in each)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("there is no chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def tab(browser):
    """An error in a script, or a request for anything but the page, fails the test."""
    tab, faults = browser.new_page(offline=True), []
    tab.set_default_timeout(120_000)
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
    yield tab
    tab.close()
    assert faults == []


@pytest.fixture
def show(tab, tmp_path):
    return lambda f, *args: tab.goto(fn.viz(f, *args, path=tmp_path / "page.html").path.as_uri())


def labels(tab):
    return tab.locator(".cell").evaluate_all("cells => cells.map(cell => cell.ariaLabel)")


def click(tab, label, part="rect"):
    """The cell may be out of view."""
    tab.locator(f'.cell[aria-label^="{label}"] > {part}').first.dispatch_event("click")


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def box_of(tab, selector):
    return tab.evaluate("x => document.querySelector(x).getBoundingClientRect().toJSON()", selector)


def is_inside(inner, outer):
    return all(
        outer[a] <= inner[a] and inner[b] <= outer[b] for a, b in [("left", "right"), ("top", "bottom")]
    )


def is_readable(tab):
    """Whether the selection's label is on the canvas, and large enough."""
    label = box_of(tab, ".selected > text")
    return is_inside(label, box_of(tab, "#canvas")) and label["height"] >= 9


def find(tab, query):
    """For each match in turn: its label, and the first line in its panel. Keys are slow, so the page sends them."""
    return tab.evaluate(
        """query => {
            const [search, found, panel] = ["search", "found", "panel"].map(id => document.getElementById(id));
            const enter = () => search.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
            search.value = query;
            enter();
            return Array.from({length: found.value.split(" of ")[1] ?? 0}, () => {
                const match = [panel.querySelector("h2").textContent, panel.querySelector(".line")?.textContent];
                enter();
                return match;
            });
        }""",
        query,
    )


def stages_from(tab, first):
    """Shows each stage in turn that changed something."""
    buttons = tab.locator("nav button:not(.unchanged)")
    names = buttons.evaluate_all("buttons => buttons.map(button => button.firstChild.data)")
    for number in range(names.index(first), len(names)):
        buttons.nth(number).dispatch_event("click")
        yield names[number]


def test_bodies_fold_and_unfold(tab, show):
    show(recurrent, W, XS)
    folded = labels(tab)
    assert {"w", "xs", "scan of 5", "cond"} <= set(folded) and not {"tanh", "sin", "cos"} & set(folded)
    click(tab, "scan", ".toggle")
    assert "tanh" in labels(tab)
    click(tab, "scan", ".toggle")
    assert labels(tab) == folded
    click(tab, "cond", ".toggle")
    assert "cos" in labels(tab) and "sin" not in labels(tab)
    click(tab, "jit of sin", ".toggle")
    assert "sin" in labels(tab)
    tab.click("#fold")
    tab.locator('.cell[aria-label^="scan"] > rect').dblclick()
    assert "tanh" in labels(tab) and "cos" not in labels(tab)


def test_the_stages_lead_to_kernels_with_their_code_and_lines(tab, show):
    show(recurrent, W, XS)
    for _ in tab.locator("nav button").all():
        tab.keyboard.press("ArrowRight")
    assert tab.inner_text("#panel h2") == "kernels"
    click(tab, "loop of 5", ".toggle")
    click(tab, "product")
    panel = tab.inner_text("#panel")
    assert f"test_viewer.py:{inspect.getsourcelines(recurrent)[1] + 2}" in panel
    assert "return fnp.tanh(h @ w + x), None" in panel and "loop" in tab.inner_text("#panel pre")
    tab.click("#panel button:text('Source')")
    assert re.search(r"define |KERNEL\(", tab.inner_text("#panel pre"))
    before = len(labels(tab))
    click(tab, "product", ".toggle")
    assert len(labels(tab)) > before


def test_dragging_moves_the_graph_and_selects_nothing(tab, show):
    show(lambda x: -x, W)
    cell = tab.locator('.cell[aria-label="neg"]')
    before = cell.bounding_box()
    tab.mouse.move(before["x"] + 9, before["y"] + 9)
    tab.mouse.down()
    tab.mouse.move(before["x"] + 109, before["y"] + 9, steps=4)
    tab.mouse.up()
    assert cell.bounding_box()["x"] == pytest.approx(before["x"] + 100, abs=1)
    assert tab.locator(".selected").count() == 0


@pytest.mark.parametrize("in_notebook", [False, True])
def test_markup_in_a_name_shows_as_text(tab, tmp_path, in_notebook):
    def f(named):
        with fn.named_scope("</script><b>"):
            return -named[HOSTILE]  # <!--<script>

    f.__name__ = HOSTILE
    page = fn.viz(f, {HOSTILE: W})
    (tmp_path / "page.html").write_text(page._repr_html_() if in_notebook else page.html, "utf-8")
    tab.goto((tmp_path / "page.html").as_uri())
    frame = tab.frames[-1]
    frame.locator('.cell[aria-label="neg"]').click()
    assert frame.inner_text("h1") == HOSTILE and f"named['{HOSTILE}']" in labels(frame)
    assert f"in {HOSTILE}" in frame.inner_text("#panel") and "<!--<script>" in frame.inner_text("#panel")
    assert tab.locator("b").count() == frame.locator("b").count() == 0
    assert not any("script" in text for text in data_of(page)["texts"])


def test_a_page_that_gets_its_room_late_is_fitted_to_it(tab, show):
    """As happens in JupyterLab."""
    tab.set_viewport_size({"width": 20, "height": 640})
    show(lambda x: -x, W)
    tab.set_viewport_size({"width": 900, "height": 640})
    tab.wait_for_function("() => document.getElementById('scene').getBoundingClientRect().left > 150")


def test_a_function_with_nothing_to_compute_has_a_page(tab, show):
    show(lambda: None)
    tab.locator("nav button").last.click()
    assert "0 nodes" in tab.inner_text("#panel")


@slow
def test_a_transformers_training_step_is_grouped_by_function_and_can_be_searched(tab, show):
    workload = runpy.run_path(ROOT / "benchmarks/workloads/transformer_train.py")
    step, args = workload["build"](np.random.default_rng(0))
    show(step, *args)
    for button in tab.locator("nav button").all():
        button.click()
        assert {"attention", "layer_norm"} <= set(labels(tab)) and len(labels(tab)) < 200
    tab.fill("#search", "bhqk,bkhd")
    tab.press("#search", "Enter")
    assert tab.inner_text("#found").startswith("1 of") and "einsum" in tab.inner_text("#panel")
    assert is_readable(tab)
    next(stages_from(tab, "trace"))
    stays_readable_as_it_unfolds(tab)


def test_collectives_keep_their_meaning_and_their_line_in_every_stage(tab, show):
    def local(x):
        total = fn.lax.psum(x, "data")
        mean = fn.lax.pmean(-x, "data")
        top = fn.lax.pmax(total * mean, "data")
        return fn.lax.all_gather(top * x, "data", tiled=True)

    show(fn.shard_map(local, mesh=mesh_of(data=2), in_specs=fn.P("data"), out_specs=fn.P("data")), W)
    for stage in stages_from(tab, "trace"):
        for call, meaning in {"psum": "sum", "pmax": "max", "all_gather": "gather"}.items():
            found = find(tab, call)
            assert {label for label, _ in found} == {f"{meaning} over 'data'"}, stage
            assert any(f"fn.lax.{call}(" in line for _, line in found), stage
            assert "Collective(" not in tab.text_content("#panel")
    # The two sums have become one.
    assert any(label == "sum over 'data'" and "fn.lax.pmean(" in line for label, line in find(tab, "pmean"))


def test_a_gather_in_a_loop_has_the_line_of_its_constraint(tab, show):
    mesh = mesh_of(data=2)

    @fn.checkpoint
    def block(x, share):
        w = fn.lax.with_sharding_constraint(share, on(mesh))
        return fnp.tanh(x @ w), None

    ws, x = fn.device_put(rand(0, 3, 32, 32), on(mesh, None, "data")), fn.device_put(W, on(mesh, "data"))
    show(fn.grad(lambda ws, x: fn.lax.scan(block, x, ws)[0].sum()), ws, x)
    for stage in stages_from(tab, "partition"):
        found = find(tab, "all_gather")
        assert len(found) == 2 and all("with_sharding_constraint" in line for _, line in found), stage


def test_a_sum_that_the_compiler_adds_has_the_line_of_what_it_completes(tab, show):
    def step(w, x):
        gradient = x.T @ x
        return w - 0.1 * gradient

    show(step, W, fn.device_put(W, on(mesh_of(data=2), "data")))
    for stage in stages_from(tab, "partition"):
        ((_, line),) = find(tab, "psum")
        assert "x.T @ x" in line, stage


def example(name):
    """Its data set is not needed."""
    with mock.patch.dict(sys.modules, {"sklearn": mock.Mock(), "sklearn.datasets": mock.Mock()}):
        return runpy.run_path(ROOT / f"examples/{name}.py")


@slow
@pytest.mark.parametrize(
    ("name", "image", "query", "label", "line"),
    [
        ("data_parallel", (8, 8, 1), "psum", "sum over 'data'", "data_parallel.py"),
        ("fsdp", (8, 8), "with_sharding_constraint", "gather over 'data'", "lax.with_sharding_constraint("),
    ],
)
def test_the_sharded_examples_show_their_collectives(tab, show, name, image, query, label, line):
    found = example(name)
    with fn.set_mesh(mesh_of(data=2)):
        params = found["initial_params"](fn.random.key(0))
        batch = fn.device_put((rand(0, 8, *image), np.zeros(8, np.int32)), fn.P("data"))
        show(found["train_step"], params, found["optimizer"].init(params), *batch)
    for stage in stages_from(tab, "exchange"):
        lines = [text for own, text in find(tab, query) if own == label]
        assert lines and all(line in text for text in lines), stage


def test_a_custom_kernel_is_one_node_with_its_name_and_all_its_code(tab, tmp_path):
    @fn.kernels.kernel([256])
    def row_norms(point, a):
        row = fn.kernels.load(a, *point)
        return fnp.tanh(row / (row * row).sum())

    row_norms.defvjp(lambda a: (row_norms(a), None), lambda _, ct: (ct,))
    tab.goto(fn.viz(row_norms, rand(0, 256, 8), backend="cpu", path=tmp_path / "page.html").path.as_uri())
    for stage in stages_from(tab, "trace"):
        assert "kernel of row_norms" in dict(find(tab, "kernel")), stage
    click(tab, "kernel of row_norms")
    schedule = tab.inner_text("#panel pre")
    assert "for 256 rows" in schedule and "tanh(" in schedule and "accumulate(" in schedule
    assert re.search(r"Transcendentals\s+2,048", tab.inner_text("#panel dl"))
    tab.click("#panel button:text('Source')")
    source = tab.inner_text("#panel pre")
    called = set(re.findall(r"call void (@kernel[\w.]*)", source))
    assert called and all(re.search(rf"define .*{name}\(", source) for name in called)


def test_a_search_finds_what_users_write_and_nothing_else(tab, show, tmp_path):
    lines = ["import tinyfn.numpy as fnp", "def f(x, w):", "    x = fnp.exp(x)", *["    x = x * x + 1"] * 6]
    (tmp_path / "file.py").write_text("\n".join([*lines, *[""] * 24, "    return -x @ w + w[0]"]))
    show(runpy.run_path(tmp_path / "file.py")["f"], rand(0, 4, 64, 32), rand(0, 32, 512))

    def found(query):
        return sorted(label for label, _ in find(tab, query))

    assert found("matmul") == found("fnp.matmul") == ["contract"] and "expand" in labels(tab)
    assert found("exp") == found("file.py:3") == found(str(tmp_path / "file.py:3")) == found(":3") == ["exp"]
    assert found("[4, 64, 512]") == found("(4,64,512)") == ["add", "contract", "expand", "result"]
    assert (
        found("[64, 512]")
        == found("int32[4, 64, 512]")
        == found("other_file.py:3")
        == found("ile.py:3")
        == []
    )
    press(tab, *["ArrowRight"] * tab.locator("nav button").count())
    for number in (3, 9):  # One kernel has all seven lines.
        ((_, line),) = find(tab, f"file.py:{number}")
        assert line.startswith(f"file.py:{number} ") and tab.is_visible(".line.match")
    click(tab, "product")
    assert tab.inner_text("#found") == "" and find(tab, "matmul") and tab.inner_text("#found") == "1 of 1"
    tab.fill("#search", "other")
    assert tab.inner_text("#found") == ""


def stays_readable_as_it_unfolds(tab):
    tab.click("#fold")
    click(tab, "arguments", ".toggle")
    tab.click("#fit")
    assert is_readable(tab) and box_of(tab, ".selected")["width"] < 1300
    assert find(tab, "rsqrt")
    for button in ("#unfold", "#unfold", "#fit", "#fold", "#fit"):
        tab.click(button)
        assert is_readable(tab), button
        assert box_of(tab, "#scene")["width"] < 5000


def wide_and_long(weights, x):
    for w in weights[:12]:
        x = fnp.sin(x + w)
    scale = fn.lax.rsqrt(x.sum())
    return [w * scale for w in weights]


def test_a_large_graph_stays_readable_around_the_selection(tab, show):
    show(wide_and_long, [W] * 100, W)
    stays_readable_as_it_unfolds(tab)


def test_every_key_in_the_help_works_and_the_view_follows(tab, show):
    show(lambda x: fn.jit(fnp.sin)(wide_and_long([x] * 12, x)[0]), W)
    press(tab, "/", *"rsqrt", "Enter", "Escape")
    assert tab.inner_text("#panel h2") == "rsqrt" and tab.is_visible("#canvas:focus-visible")
    press(tab, *["ArrowUp"] * 30)
    assert tab.inner_text("#panel h2") == "x" and is_readable(tab)
    before = box_of(tab, ".selected")
    press(tab, "Shift+ArrowDown", "Shift+ArrowRight")
    after = box_of(tab, ".selected")
    assert after["top"] < before["top"] and after["left"] < before["left"]
    press(tab, "Shift+ArrowUp", "Shift+ArrowLeft", "i")
    assert box_of(tab, ".selected")["width"] > before["width"] and is_readable(tab)
    press(tab, "o", "o")
    assert box_of(tab, ".selected")["width"] < before["width"]
    press(tab, "f", "/", *"mul", "Shift+Enter", "Escape", "ArrowDown")
    assert tab.inner_text("#panel h2") == "jit of sin" and is_readable(tab)
    for key, is_open in [("+", "true"), ("-", "false"), ("Enter", "true")]:
        press(tab, key)
        assert tab.get_attribute(".selected", "aria-expanded") == is_open
    press(tab, "Shift+Tab", "Shift+Tab", "Shift+Tab", "Shift+Tab")
    assert tab.is_visible("#search:focus")
    press(tab, "Escape", "Escape")
    assert tab.inner_text("#panel h2") == "trace"
    next(stages_from(tab, "kernels"))
    find(tab, "sin")
    tab.focus("#panel pre")
    press(tab, "ArrowLeft")
    assert tab.inner_text("nav [aria-pressed=true]").startswith("kernels")
    press(tab, "Escape", "ArrowLeft")
    assert not tab.inner_text("nav [aria-pressed=true]").startswith("kernels")


# The least ratio between a text and what is behind it, as WCAG 2 defines that.
LEAST_CONTRAST = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    function luminance(...layers) {
        for (const [colour, alpha = 1] of layers) {
            Object.assign(pen, {fillStyle: colour, globalAlpha: alpha}).fillRect(0, 0, 1, 1);
        }
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(x => ((x / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    }
    const hasText = x => [...x.childNodes].some(child => child.data?.trim());
    return Math.min(...[...document.querySelectorAll("body :not(script)")].filter(hasText).map(x => {
        const style = getComputedStyle(x), behind = [], isDrawn = x.tagName === "text";
        for (let at = x; at; at = at.parentElement) behind.unshift([getComputedStyle(at).backgroundColor]);
        if (isDrawn) behind.push([getComputedStyle(x.closest(".cell").firstChild).fill]);
        const ratio = luminance(...behind) / luminance(...behind, [isDrawn ? style.fill : style.color, style.opacity]);
        return Math.max(ratio, 1 / ratio);
    }));
}"""


def test_in_a_narrow_window_nothing_overlaps_and_all_text_stands_out(tab, show):
    tab.set_viewport_size({"width": 700, "height": 400})
    show(recurrent, W, XS)
    next(stages_from(tab, "kernels"))
    find(tab, "tanh")
    assert tab.eval_on_selector("#panel", "panel => (panel.scrollTop = 99, panel.scrollTop)") == 99
    find(tab, "cos")
    assert is_inside(box_of(tab, "#panel h2"), box_of(tab, "#panel")) and is_readable(tab)
    header, tools, canvas, panel = (box_of(tab, x) for x in ("header", "#tools", "#canvas", "#panel"))
    assert header["bottom"] <= tools["top"] < tools["bottom"] <= canvas["top"] < 110
    assert canvas["right"] <= panel["left"] and panel["right"] <= 700
    assert is_inside(box_of(tab, "#fit"), tools) and is_inside(box_of(tab, "nav [aria-pressed=true]"), header)
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        assert tab.evaluate(LEAST_CONTRAST) >= 4.5, scheme


def test_the_profiler_names_a_custom_kernel_and_claims_no_rate_that_it_cannot_know(tmp_path):
    @fn.kernels.kernel([8])
    def powers(point, x):
        return fn.kernels.loop(point[0], lambda _, y: y * x, x)

    with fn.profiler.trace(tmp_path) as profile:
        fn.jit(powers)(W[0]).block_until_ready()
    (row,) = [row for row in profile.rows if row.name == "kernel of powers, at 8 points"]
    assert np.isnan(row.gflops) and "nan" not in str(profile) and row.lines[0].endswith("multiply")
