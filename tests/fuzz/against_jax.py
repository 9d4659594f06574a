"""The programs of test_random_programs.py as cases: they use the library and meshes, and JAX is their oracle."""

import random
from typing import NamedTuple

from fuzz import test_random_programs as programs


def _tree(rng, depth):
    if not depth:
        return (rng.choice("xy"),)
    if depth > 2 or (depth == 2 and rng.random() < 0.3):
        return rng.choice(programs.STRUCTURES), _tree(rng, depth - 1), _tree(rng, depth - 1)
    rule = rng.choice([*programs.UNARY, *programs.BINARY])
    return rule, *(_tree(rng, depth - 1) for _ in range(1 + (rule in programs.BINARY)))


def _smaller(tree):
    for k in range(1, len(tree)):
        yield tree[k]
        yield from ((*tree[:k], part, *tree[k + 1 :]) for part in _smaller(tree[k]))


class LibraryCase(NamedTuple):
    program: tuple
    transforms: list
    seed: int

    @staticmethod
    def of(seed):
        rng = random.Random(seed)
        return LibraryCase(_tree(rng, 3), rng.sample(list(programs.TRANSFORMS), rng.randint(1, 2)), seed)

    def check(self):
        programs.test_compiled_evaluated_and_jax_agree.hypothesis.inner_test(*self)

    def simpler(self):
        for name in self.transforms:
            yield self._replace(transforms=[other for other in self.transforms if other != name])
        yield from (self._replace(program=tree) for tree in _smaller(self.program))
