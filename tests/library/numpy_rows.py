"""Rows of `tinyfn.numpy` that make several calls each, since JAX's compilation is most of a row's time."""

from library.rows import Rows, row


def _call(function, case):
    args = case if isinstance(case, tuple) else (case,)
    return function(*args[:-1], **args[-1]) if args and type(args[-1]) is dict else function(*args)


def _row(name, cases):
    return row(f"numpy.{name}", lambda lib, cases: [_call(getattr(lib.numpy, name), c) for c in cases], cases)


def every(names, /, *cases, **options):
    """A row for each of `names`. A case is one argument, or a tuple that may end in a dict of keywords."""
    return Rows(_row(name, list(cases)).but(**options) for name in names.split())
