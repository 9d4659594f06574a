"""The node tests that the onnx package generates. Each matches, or is refused with an error that says why.

A plain run takes a fixed sample. With TINYFN_TEST_ALL=1 every case runs, eagerly and under jit.
"""

import dataclasses
import os
import pickle
import re
import warnings
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import tinyfn
from tinyfn.onnx.formats import holder


def _array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def _jitted(apply, params, inputs):
    """Passes every input as an argument if it can. Otherwise it closes over the small ones, which may decide shapes."""
    for is_closed in (lambda x: False, lambda x: x.ndim < 2 and x.dtype.kind == "i", lambda x: x.ndim < 2):
        closed = {name: x for name, x in inputs.items() if is_closed(x)}
        traced = {name: x for name, x in inputs.items() if name not in closed}
        try:
            return tinyfn.jit(lambda params, traced: apply(params, traced | closed))(params, traced)
        except (tinyfn.onnx.ShapeDependsOnData, NotImplementedError) as error:
            last = error
    raise last


def check(case, folder: Path, is_jitted):
    onnx.save(case.model, folder / "model.onnx")
    apply, params = tinyfn.onnx.load(folder / "model.onnx")
    for given, expected in case.data_sets:
        inputs = apply.prepare(dict(zip(apply.inputs, map(_array, given))))
        outputs = _jitted(apply, params, inputs) if is_jitted else apply(params, inputs)
        for name, wanted in zip(apply.outputs, map(_array, expected), strict=True):
            found = np.asarray(outputs[name])
            assert (found.shape, found.dtype) == (wanted.shape, holder(wanted.dtype)), (
                name,
                found.shape,
                found.dtype,
            )
            if found.dtype.kind in "biu":
                np.testing.assert_array_equal(found, wanted.astype(found.dtype))
            else:
                # The expected values of the 16-bit types were rounded at other steps than ours.
                rtol = max(case.rtol, {"float16": 2**-8, "bfloat16": 2**-6}.get(found.dtype.name, 0))
                wide = np.complex128 if found.dtype.kind == "c" else np.float64
                np.testing.assert_allclose(found.astype(wide), wanted.astype(wide), rtol, case.atol)


IS_FULL = os.environ.get("TINYFN_TEST_ALL") == "1"
DOCS = Path(__file__).parents[2] / "docs" / "onnx.md"
# What is refused: for each word of the error, the cases that it may come from. docs/onnx.md has each word.
REFUSED = {
    "strings": "string|strnormalizer|regex",
    "sequence": "sequence_(map|insert)|_seq|identity_sequence",
    "optional": "optional|_opt$",
    "ai.onnx.preview.training": "adagrad|adam|momentum",
    "Dropout": "training_dropout",
    "ai.onnx.ml": "ai_onnx_ml",
    "FlexAttention": "flexattention(?!.*expanded)",
    "Bernoulli": "bernoulli",
    "RandomUniformLike": "bernoulli.*expanded",
    "DequantizePacked": "dequantizepacked",
    "ImageDecoder": "image_decoder",
    "MelWeightMatrix": "melweightmatrix",
    "TfIdfVectorizer": "tfidfvectorizer",
    "RoiAlign": "roialign_mode_max",
    "count_include_pad": "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "opset": "test_scan_sum|upsample_nearest",
}
# These spell out log(sum(exp(x))), but expect the digits that only LogSoftmax itself can keep.
ONLY_TO_AN_EPSILON = "logsoftmax_small_log_probability.*expanded"


@pytest.fixture(scope="module")
def cases(pytestconfig):
    """Generating them takes seconds, so they are kept between runs."""
    cache = getattr(pytestconfig, "cache", None)
    kept = cache and cache.mkdir("onnx") / f"cases-{onnx.__version__}-{'all' if IS_FULL else 'sample'}.pickle"
    if kept and kept.exists():
        return pickle.loads(kept.read_bytes())
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        chosen = [x for x in collect_testcases(None) if IS_FULL or zlib.crc32(x.name.encode()) % 10 == 0]
    if kept:
        draft = kept.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(chosen))
        draft.replace(kept)
    return chosen


@pytest.mark.parametrize("is_jitted", [False, True], ids=["eager", "jit"])
def test_each_case_matches_or_is_refused(cases, is_jitted, tmp_path):
    failures, refused = [], 0
    for case in cases if IS_FULL or not is_jitted else cases[::12]:
        words = [word for word, names in REFUSED.items() if re.search(names, case.name)]
        if re.search(ONLY_TO_AN_EPSILON, case.name):
            case = dataclasses.replace(case, atol=2 * np.finfo(case.data_sets[0][1][0].dtype).eps)
        elif "dft" in case.name:  # An element that should be zero gets the rounding error of the large ones.
            case = dataclasses.replace(case, atol=1e-5)
        try:
            check(case, tmp_path, is_jitted)
        except NotImplementedError as error:
            refused += 1
            if not any(word.lower() in str(error).partition("support")[2].lower() for word in words):
                failures.append(f"{case.name}: {error}")
        except Exception as error:
            failures.append(f"{case.name}: {error!r:.300}")
    print(f"{refused} of {len(cases)} cases are refused")
    assert not failures, "\n".join(failures)


def test_the_docs_list_what_is_refused():
    assert [word for word in REFUSED if word not in DOCS.read_text("utf-8")] == []
