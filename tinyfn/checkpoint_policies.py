"""What `checkpoint(f, policy=...)` keeps for the backward pass. It recomputes the rest."""

from __future__ import annotations

from collections.abc import Callable

from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.transforms.rules import Named

__all__ = [
    "checkpoint_dots",
    "checkpoint_dots_with_no_batch_dims",
    "dots_saveable",
    "dots_with_no_batch_dims_saveable",
    "everything_saveable",
    "nothing_saveable",
    "save_any_names_but_these",
    "save_anything_except_these_names",
    "save_from_both_policies",
    "save_only_these_names",
]

Policy = Callable[[UOp], bool]


def everything_saveable(node: UOp) -> bool:
    """Recomputes nothing."""
    return True


def nothing_saveable(node: UOp) -> bool:
    """Recomputes everything. This is the default."""
    return False


def dots_saveable(node: UOp) -> bool:
    """Keeps matrix products and convolutions."""
    return node.op is Op.CONTRACT


def dots_with_no_batch_dims_saveable(node: UOp) -> bool:
    """Keeps the matrix products that have no batch axis."""
    return node.op is Op.CONTRACT and not set(node.arg.lhs) & set(node.arg.rhs) & set(node.arg.out)


checkpoint_dots = dots_saveable
checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable


def _name(node: UOp) -> str | None:
    rule = getattr(node.src[0].arg, "rule", None) if node.op is Op.GET else None
    return rule.name if isinstance(rule, Named) else None


def save_only_these_names(*names: str) -> Policy:
    """Keeps the values that `ad_checkpoint.checkpoint_name` gave one of `names`."""
    return lambda node: _name(node) in names


def save_any_names_but_these(*names: str) -> Policy:
    """Keeps every named value, apart from those with one of `names`."""
    return lambda node: _name(node) not in (None, *names)


def save_anything_except_these_names(*names: str) -> Policy:
    """Keeps every value, apart from those with one of `names`."""
    return lambda node: _name(node) not in names


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """Keeps what either policy keeps."""
    return lambda node: policy_1(node) or policy_2(node)
