"""A random graph is exported, called from C between guard pages, and compared with `jit`."""

import random
from unittest import mock

import numpy as np
from from_c import HAS_ARM, TARGETS, called_from_c, leaves_in_c

import tinyfn as fn
from fuzz import transforms
from fuzz.cases import Case
from fuzz.graphs import keeping_calls
from tinyfn.core.apply import apply_multi_result
from tinyfn.ir.nested import Function
from tinyfn.lower import costs


def check(seed):
    case, rng = Case.of(seed), random.Random(seed)
    body, data = case.transformed()
    with (
        fn.enable_x64(),
        fn.default_device(fn.devices("cpu")[0]),
        mock.patch.object(costs, "WORTH_THREADS", case.schedule.worth_threads),
        keeping_calls(rng),
    ):
        arrays = [fn.numpy.asarray(x) for x in data]
        closed_over = [rng.random() < 0.3 for _ in arrays]

        def f(*given):
            rest = iter(given)
            operands = [x if is_closed else next(rest) for x, is_closed in zip(arrays, closed_over)]
            return apply_multi_result(Function.of(body), operands)

        arguments = [x for x, is_closed in zip(arrays, closed_over) if not is_closed]
        expected = leaves_in_c(fn.jit(f)(*arguments))
        found = called_from_c(
            f,
            *arguments,
            like=expected,
            target=rng.choice(TARGETS + ["aarch64"] * HAS_ARM),
            threads=case.schedule.threads,
            guard_start=case.schedule.guard_start,
        )
    with np.errstate(all="ignore"):
        transforms.assert_agree(found, expected, case.tolerance)
