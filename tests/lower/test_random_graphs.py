"""A sample of the fuzzer's cases: random graphs, transforms and schedules, compared with the NumPy evaluator."""

import pytest
from fuzz.cases import Case, shrunk
from native import EVERYTHING

from tinyfn.ir.ops import Op


@pytest.mark.parametrize("seed", range(3000 if EVERYTHING else 300))
def test_compiled_graph_equals_the_evaluator(seed):
    Case.of(seed).check()


def test_a_failure_shrinks_to_the_operation_at_fault():
    def fails(case):
        return any(x.op is Op.CONTRACT for x in case.body.nodes)

    case = shrunk(next(x for x in map(Case.of, range(100)) if fails(x) and len(x.body.nodes) > 20), fails)
    assert [x.op for x in case.body.nodes if x.src] == [Op.CONTRACT]
    assert not case.transforms
