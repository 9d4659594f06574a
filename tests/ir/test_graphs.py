"""Interning, rewriting, and the verifier."""

import gc
import math
import weakref

import numpy as np
import pytest

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, params
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.ir.kernel.index import Index
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.kernel.verify import verify_kernel
from tinyfn.ir.nested import Function, Role, Scan, multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.rewrite import Pat, Rules, rewrite
from tinyfn.ir.uop import UOp, const
from tinyfn.ir.verify import IllFormed, verify
from tinyfn.lower.kernel.rangeify import new_range, store
from tinyfn.lower.kernel.simd.schedule import in_loops
from tinyfn.lower.verify import verify_stage

X, N = params([Type((3,), dtypes.float32), Type((3,), dtypes.int32)])


def test_equal_nodes_are_one_object_and_unequal_constants_are_not():
    assert X * 2 + 1 is X * 2 + 1
    assert const(math.nan, dtypes.float32) is const(math.nan, dtypes.float32)
    assert const(0.0, dtypes.float32) is not const(-0.0, dtypes.float32)
    assert len({const(1, dtype) for dtype in (dtypes.bool_, dtypes.int32, dtypes.float32)}) == 3


def test_interning_keeps_nothing_alive():
    node = weakref.ref(X * 123.456)
    gc.collect()
    assert node() is None


def test_rewriting_a_deep_graph_does_not_recurse():
    rules = Rules()
    rules.rule(Pat(Op.NEG, Pat(Op.NEG, "x")))(lambda x: x)
    node = X
    for _ in range(20_001):
        node = -node
    assert rewrite([node], rules) == [-X]
    np.testing.assert_array_equal(evaluate(Body([X], [node]), [np.ones(3, np.float32)])[0], -1)


def test_rules_that_undo_each_other_are_reported():
    rules = Rules()
    rules.rule(Pat(Op.ADD, "a", "b"))(lambda a, b: b + a)
    with pytest.raises(AssertionError, match="undo each other"):
        rewrite([X + 1], rules)


def _carry_changes_type():
    arg = Scan((Body([X], [build.cast(X, dtypes.int32)]),), (Role.CARRY,), (Role.CARRY,), 2)
    return Body([X], multi_result(arg, [X]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Body([X], [N]), "not a parameter"),
        (lambda: Body([X, N], [UOp(Op.ADD, X.dtype, (X, N))]), "differ in dtype"),
        (lambda: Body([X, N], [N.apply(Op.EXP)]), "not defined on int32"),
        (lambda: Body([X, N], multi_result(Function.of(Body([X], [-X])), [N])), "to a body that takes"),
        (_carry_changes_type, "carry changes type"),
    ],
)
def test_the_verifier_names_a_fault(make, message):
    with pytest.raises(IllFormed, match=message):
        verify(make())


def test_the_verifier_knows_what_each_stage_removes():
    body = Body([X], [build.contract(X, X, (0,), (0,), ())])
    verify_stage("simplify", body)
    with pytest.raises(IllFormed, match="CONTRACT"):
        verify_stage("specialise", body)


@pytest.mark.parametrize(
    ("extent", "looped", "message"), [(4, True, "buffer of 3"), (3, False, "outside their loops")]
)
def test_the_verifier_checks_kernels(extent, looped, message):
    step = new_range(0, extent)
    statements = in_loops([step] * looped, [store(X, Index.of(step), const(0, X.dtype))])
    with pytest.raises(IllFormed, match=message):
        verify_kernel(UOp(KernelOp.KERNEL, dtypes.void, tuple(statements)))
