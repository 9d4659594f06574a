"""The graph viewer: its data, and its page as headless Chromium shows it."""

import inspect
import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from checks import fresh_python, rand

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.tools.viewer import folding

HOSTILE = "</script><b>"
W, XS = rand(0, 32, 32), rand(1, 5, 16, 32)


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
    assert (
        {"call Python", "collective"} <= labels
        and "sum over 'pmap'" in str(labels)
        and not capsys.readouterr().out
    )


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
    tab.click("#fit")
    tab.locator(f'.cell[aria-label^="{label}"] > {part}').first.click()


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
    click(tab, "function", ".toggle")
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


def test_a_function_with_nothing_to_compute_has_a_page(tab, show):
    show(lambda: None)
    tab.locator("nav button").last.click()
    assert "0 nodes" in tab.inner_text("#panel")


def test_a_transformers_training_step_is_grouped_by_function_and_can_be_searched(tab, show):
    workload = runpy.run_path(Path(__file__).parents[2] / "benchmarks/workloads/transformer_train.py")
    step, args = workload["build"](np.random.default_rng(0))
    show(step, *args)
    for button in tab.locator("nav button").all():
        button.click()
        assert {"attention", "layer_norm"} <= set(labels(tab)) and len(labels(tab)) < 200
    tab.fill("#search", "bhqk,bkhd")
    tab.press("#search", "Enter")
    assert tab.inner_text("#found").startswith("1 of") and "einsum" in tab.inner_text("#panel")
    box, canvas = tab.locator(".selected").bounding_box(), tab.locator("#canvas").bounding_box()
    assert 0 < box["x"] < canvas["width"] and 0 < box["y"] < canvas["height"]
