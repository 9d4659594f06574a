"""Splits a sequence by a flag for each item, and puts it together again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

T = TypeVar("T")
Flags = tuple[bool, ...]


def pick(items: Iterable[T], flags: Iterable[Any]) -> tuple[T, ...]:
    return tuple([item for item, flag in zip(items, flags, strict=True) if flag])


def omit(items: Iterable[T], flags: Iterable[Any]) -> tuple[T, ...]:
    return tuple([item for item, flag in zip(items, flags, strict=True) if not flag])


def unpick(items: Iterable[T], flags: Iterable[Any]) -> list[T | None]:
    """The inverse of `pick`, with None where a flag is false."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def merge(flags: Iterable[Any], picked: Iterable[T], omitted: Iterable[T]) -> list[T]:
    """The inverse of `pick` and `omit` together."""
    picked, omitted = iter(picked), iter(omitted)
    return [next(picked if flag else omitted) for flag in flags]
