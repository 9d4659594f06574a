"""Simplifying changes no result, not even the sign of a zero."""

import random

import numpy as np
import pytest
from checks import same, same_with_sign
from fuzz.graphs import Views

from tinyfn.ir import dtypes
from tinyfn.ir.body import Body, param
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import const
from tinyfn.lower.graph.rewriting import simplified

ARITHMETIC = [Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM, Op.MAX, Op.MIN]
BITWISE = [Op.AND, Op.OR, Op.XOR]
CASES = {
    dtypes.float32: ([*ARITHMETIC, Op.POW], [0.0, -0.0, 1, -1, 2, 3, 0.25, 7, np.inf, -np.inf, np.nan]),
    dtypes.int8: ([*ARITHMETIC, *BITWISE, Op.SHL, Op.SHR], [0, 1, -1, 2, 8, 127, -128]),
    dtypes.bool_: (BITWISE, [False, True]),
}


@pytest.mark.parametrize(("dtype", "op"), [(dtype, op) for dtype in CASES for op in CASES[dtype][0]], ids=str)
def test_a_constant_on_either_side(dtype, op):
    values = np.array(CASES[dtype][1], dtype.storage)
    x = param(0, const(0, dtype, values.shape))
    body = Body([x], [y for c in map(x.like, values.tolist()) for y in (x.apply(op, c), c.apply(op, x))])
    for found, expected in zip(evaluate(simplified(body), [values]), evaluate(body, [values]), strict=True):
        same_with_sign(found, expected)


def test_random_chains_of_views():
    for seed in range(500):
        graph, numbers = Views(random.Random(seed), dtypes.int32), np.random.default_rng(seed)
        body = graph.body(5)
        arguments = [graph.data(numbers, x.type) for x in body.params]
        for pair in zip(evaluate(simplified(body), arguments), evaluate(body, arguments), strict=True):
            same(*pair)
