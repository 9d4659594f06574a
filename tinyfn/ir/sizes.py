"""Dynamic sizes: a `Dim` is a polynomial in sizes that are not known while tracing.

Until `lower/padding` has run, any size that is annotated `int` may be a Dim. So a Dim does what an int does wherever
it can. A question about one gets the answer that follows from its bounds. If none does, it depends on who asks:

              tinyfn's own code                          the user's code
    a < b     the answer for this call, under a guard    a traced boolean, which `if` refuses
    a == b    False, unless they are one polynomial      False, under a guard

A *guard* is a condition on the named sizes that a trace relies on. A call that breaks one is traced again. tinyfn's
`==` and `bool` need no guard, because it uses them only to pick a shortcut, and the general way is right at every size.
Where the result depends on equality, it calls `are_equal`. Nothing can guard a size that is counted at run time, so
there a question raises.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from tinyfn.ir.askers import (
    InconclusiveDimensionOperation,
    is_hashed_by_a_library,
    is_users_question,
    unknown,
)
from tinyfn.ir.proofs import Size, holds, interval, newest

MOST_DYNAMIC = 2**31 - 1  # The longest that a dynamic axis may be, so that int32 can count them.
_SERIALS = itertools.count()
_TYPICAL = 256  # What a cost model takes a named size to be.
_LONGEST_TEXT = 200


class Scope:
    """Named sizes that belong together, and what is known of them."""

    def __init__(self, least: int, hints: Mapping[str, int] | None = None) -> None:
        self.least = least  # Of every size.
        self.hints = hints  # While a call is being traced, the sizes that it has.
        self.symbols: dict[str, Symbol] = {}
        # The guards, or what the user has promised.
        self.not_negative: dict[Dim, None] = {}
        self.not_zero: dict[Dim, None] = {}

    def size(self, name: str) -> Dim:
        if name not in self.symbols:
            self.symbols[name] = Symbol(name, self)
        return self.symbols[name].dim

    def values(self, sizes: Mapping[str, int]) -> dict[Symbol, int]:
        return {symbol: sizes[name] for name, symbol in self.symbols.items()}

    def admits(self, sizes: Mapping[str, int]) -> bool:
        """Whether every guard holds."""
        values = self.values(sizes)
        is_in_order = all(evaluated(x, values) >= 0 for x in self.not_negative)
        return is_in_order and all(evaluated(x, values) for x in self.not_zero)


class Symbol:
    """A size that has a name in a `scope`, or else one that is counted at run time, and is at most `bound`."""

    function = ""  # It is no Applied.
    name: str
    scope: Scope | None
    bound: Size

    def __init__(self, name: str, scope: Scope | None = None, bound: Size = None) -> None:
        self.name, self.scope, self.bound = name, scope, bound
        self.key: int = next(_SERIALS)
        self.interval: tuple[float, float] = (scope.least, math.inf) if scope else (0, interval(bound)[1])
        # What is known of the sizes in which this is the newest symbol, by their keys.
        self.array_sizes: set[Any] = set()  # See `proofs.note_array_sizes`.
        self.applied: dict[Any, Applied] = {}  # See `_factor`.
        self.minima: dict[Any, Size] = {}  # See `minimum`.

    @property
    def dim(self) -> Dim:
        return Dim({(self,): 1})

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self])

    def __repr__(self) -> str:
        return self.name


class Applied:
    """A factor that is no polynomial. Like a Symbol it is never negative, and nor are its operands.

    Each may hold an earlier one several times. So all that is asked of it often is worked out once.
    """

    function: str
    a: Size
    b: Size
    key: int
    symbols: frozenset[Symbol]

    def __init__(self, function: str, a: Size, b: Size) -> None:
        """`function` is "floordiv", "mod" or "min". A maximum is a sum less a minimum."""
        self.function, self.a, self.b = function, a, b
        self.key, self.symbols = next(_SERIALS), symbols_in(a, b)
        self._text = f"{function}({textwrap.shorten(f'{a}, {b}', _LONGEST_TEXT, placeholder=' ...')})"
        (a, most_a), (b, most_b) = interval(a), interval(b)
        self.interval: tuple[float, float]
        if function == "min":
            self.interval = max(min(a, b), 0), min(most_a, most_b)
        elif function == "mod":
            self.interval = 0, min(most_a, max(most_b - 1, 0))
        else:
            self.interval = max(a, 0) // max(most_b, 1), most_a if most_a == math.inf else most_a // max(b, 1)

    @property
    def dim(self) -> Dim:
        return Dim({(self,): 1})

    def __repr__(self) -> str:
        return self._text


def _factor(function: str, a: Size, b: Size) -> Dim:
    """The one Applied that there is for these operands, as a size."""
    made, key = newest(a, b).applied, (function, _key(a), _key(b))
    return (made.get(key) or made.setdefault(key, Applied(function, a, b))).dim


Term = tuple[Symbol | Applied, ...]  # A product of factors, in the order of their keys.


def _terms(size: Size) -> Mapping[Term, int]:
    return size.terms if type(size) is Dim else {(): size} if size else {}


def _key(size: Size) -> tuple[Any, ...]:
    return size.key if type(size) is Dim else (((), size),)


def _polynomial(terms: Iterable[tuple[Iterable[Symbol | Applied], int]]) -> Size:
    """The sum of the terms, which is an int if no symbol is left."""
    sums: Counter[Term] = Counter()
    for factors, coefficient in terms:
        sums[tuple(sorted(factors, key=lambda x: x.key))] += coefficient
    kept = {term: k for term, k in sums.items() if k}
    return Dim(kept) if any(kept) else kept.get((), 0)


def _add(a: Size, b: Size) -> Size:
    return _polynomial([*_terms(a).items(), *_terms(b).items()])


def _multiply(a: Size, b: Size) -> Size:
    return _polynomial([(s + t, j * k) for s, j in _terms(a).items() for t, k in _terms(b).items()])


def _power(a: Size, b: Size) -> Size:
    if type(b) is int:
        return math.prod([a] * b) if b >= 0 else _as_value(a) ** float(b)
    return _as_value(a) ** _as_value(b)


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, if that is a polynomial. This is long division, by the terms of the highest degree."""

    def leading(size: Size) -> tuple[Term, int]:
        return max(_terms(size).items(), key=lambda item: (len(item[0]), [x.key for x in item[0]]))

    (divisor, scale), quotient = leading(b), 0
    while _terms(a):
        term, coefficient = leading(a)
        if coefficient % scale or Counter(divisor) - Counter(term):
            return None
        part = _polynomial([((Counter(term) - Counter(divisor)).elements(), coefficient // scale)])
        quotient, a = quotient + part, a - part * b
    return quotient


def _divmod(a: Size, b: Size) -> tuple[Size, Size]:
    if type(b) is not int:
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient, 0
        if is_users_question() and is_at_most(1, b) is False:
            raise ZeroDivisionError(f"division by the size {b}, which is 0.")
        if not (holds(a) and holds(b)):
            raise inconclusive(f"the signs of {a} and {b}", a, b)
        return _factor("floordiv", a, b), _factor("mod", a, b)
    if b < 0:
        quotient, remainder = _divmod(-a, -b)
        return quotient, -remainder
    whole, rest = (_polynomial([(term, divmod(k, b)[n]) for term, k in _terms(a).items()]) for n in (0, 1))
    if interval(rest)[1] < b:
        return whole, rest
    return whole + _factor("floordiv", rest, b), _factor("mod", rest, b)


def _as_value(size: Size) -> Any:
    return size.__jax_array__() if type(size) is Dim else size


def _operators(exact: Callable[[Size, Size], Any] | None, on_values: Callable[[Any, Any], Any]) -> Any:
    """An operator and its reflection. Two sizes give `exact`. Beside any other number, a size is a traced value."""

    def method(swap: bool) -> Callable[[Dim, Any], Any]:
        def apply(self: Dim, other: Any) -> Any:
            if exact and isinstance(other, Dim | int | np.integer):
                other = other if type(other) is Dim else int(other)
                return exact(other, self) if swap else exact(self, other)
            if not isinstance(other, Dim | int | float | complex | np.generic | np.ndarray):
                return NotImplemented
            return on_values(other, _as_value(self)) if swap else on_values(_as_value(self), other)

        return apply

    return method(False), method(True)


def _at_least(a: Size, b: Size) -> Any:
    if is_users_question() and not (holds(a - b) or holds(b - a - 1) or _is_about_emptiness(a - b)):
        return (a - b).widened() >= 0
    return _decided(b, a)


class Dim:
    """A size that is not known while tracing. `terms` has the coefficient of each product of factors."""

    __slots__ = ("terms", "key", "symbols", "_hash")
    __jax_array__: ClassVar[Callable[[Dim], Any]]  # It as a traced integer. `core/convert.py` defines this.
    widened: ClassVar[Callable[[Dim], Any]]  # Likewise in 64 bits, where a comparison cannot overflow.
    __array_priority__ = 1000  # NumPy's operators defer to ours.

    def __init__(self, terms: Mapping[Term, int]) -> None:
        self.terms: Mapping[Term, int] = terms
        self.key: tuple[Any, ...] = tuple(
            sorted([(tuple([x.key for x in term]), k) for term, k in terms.items()])
        )
        self._hash = hash(self.key)
        self.symbols: frozenset[Symbol] = frozenset().union(*[x.symbols for term in terms for x in term])

    __add__, __radd__ = _operators(_add, operator.add)
    __sub__, __rsub__ = _operators(lambda a, b: _add(a, -b), operator.sub)
    __mul__, __rmul__ = _operators(_multiply, operator.mul)
    __pow__, __rpow__ = _operators(_power, operator.pow)
    __truediv__, __rtruediv__ = _operators(None, operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(lambda a, b: _divmod(a, b)[0], operator.floordiv)
    __mod__, __rmod__ = _operators(lambda a, b: _divmod(a, b)[1], operator.mod)
    __divmod__, __rdivmod__ = _operators(_divmod, divmod)
    __lshift__, __rlshift__ = _operators(lambda a, b: a * 2**b, operator.lshift)
    __rshift__, __rrshift__ = _operators(lambda a, b: a // 2**b, operator.rshift)
    __and__, __rand__ = _operators(None, operator.and_)
    __or__, __ror__ = _operators(None, operator.or_)
    __xor__, __rxor__ = _operators(None, operator.xor)
    __ge__, __le__ = _operators(_at_least, operator.ge)
    __gt__, __lt__ = _operators(lambda a, b: _at_least(a, b + 1), operator.gt)

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __pos__(self) -> Size:
        return self

    __round__ = __floor__ = __ceil__ = __trunc__ = __pos__

    def __abs__(self) -> Size:
        return self if _decided(0, self) else -self

    def __hash__(self) -> int:
        """A lookup in a table of numbers would miss, with no question to guard. Libraries only collect sizes."""
        if not is_hashed_by_a_library() and not _is_abstract(self):
            raise inconclusive(f"{self} as a key of a set or a dict", self)
        return self._hash

    def __eq__(self, other: Any) -> Any:
        if type(other) is Dim and self.key == other.key:
            return True
        if not isinstance(other, Dim | int | float | np.integer | np.floating):
            return NotImplemented
        if not is_users_question() or (type(other) is not Dim and other % 1 != 0):
            return False
        difference = self - (other if type(other) is Dim else int(other))
        if holds(difference - 1) or holds(-difference - 1):
            return False
        if scope := _hinted(difference):
            # A test such as `n % 8 == 0` holds for many sizes, so they share a trace.
            if type(other) is not Dim and any(isinstance(x, Applied) for term in self.terms for x in term):
                return _decided(0, difference) and _decided(difference, 0)
            scope.not_zero[difference] = None
            return False
        return False if _is_abstract(difference) else difference.widened() == 0

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else not equal if type(equal) is bool else ~equal

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        raise inconclusive(f"{self} as a Python number", self)

    __int__ = __float__ = __index__

    def __getattr__(self, name: str) -> Any:
        """NumPy applies a function such as `sqrt` to an object by calling its method of that name."""
        if isinstance(getattr(np, name, None), np.ufunc) or name == "bit_length":
            return self.__index__
        raise AttributeError(f"the dynamic size has no attribute {name!r}.")

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: Any) -> Dim:
        return self

    def __repr__(self) -> str:
        shown = []
        for term, k in sorted(self.terms.items(), key=lambda item: (-len(item[0]), str(item[0]))):
            powers = [f"{x}^{n}" if n > 1 else str(x) for x, n in Counter(term).items()]
            factors = powers if abs(k) == 1 and term else [str(abs(k)), *powers]
            shown.append(f"{'-' if k < 0 else '+'} {'*'.join(factors)}")
        return " ".join(shown).removeprefix("+ ")


def as_size(value: Any) -> int:
    """`operator.index`, but a dynamic size stays as it is."""
    return value if type(value) is Dim else operator.index(value)  # type: ignore[return-value]


def is_dynamic(*sizes: Size) -> bool:
    return Dim in map(type, sizes)


def symbols_in(*values: Any) -> frozenset[Symbol]:
    """Those of sizes, and of nested tuples that hold some."""
    found: set[Symbol] = set()
    for value in values:
        if type(value) is Dim:
            found.update(value.symbols)
        elif isinstance(value, tuple):
            found.update(symbols_in(*value))
    return frozenset(found)


def inconclusive(need: str, *sizes: Size) -> InconclusiveDimensionOperation:
    symbols = sorted(symbols_in(*sizes), key=lambda x: x.key)
    return unknown(need, [x.name for x in symbols if x.scope], [x.name for x in symbols if not x.scope])


# Values and bounds


def _applied(function: str, a: Size, b: Size) -> Size:
    return minimum(a, b) if function == "min" else divmod(a, b or 1)[function == "mod"]


def evaluated(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """`size` with `values` in the place of those symbols."""

    @functools.cache
    def factor(x: Symbol | Applied) -> Size:
        if isinstance(x, Symbol):
            return values[x] if x in values else x.dim
        return _applied(x.function, whole(x.a), whole(x.b))

    def whole(size: Size) -> Size:
        return sum([k * math.prod(map(factor, term)) for term, k in _terms(size).items()])

    return whole(size) if is_dynamic(size) else size


def largest(size: Size, bounds: Mapping[Symbol, Size]) -> Size:
    """At least the most that `size` can be, when each symbol of `bounds` is anywhere from 0 to its bound."""

    def varies(x: Symbol | Applied) -> bool:
        return not x.symbols.isdisjoint(bounds)

    @functools.cache
    def factor(x: Symbol | Applied) -> Size:
        if not varies(x):
            return x.dim
        if isinstance(x, Symbol):
            return bounds[x]
        a, b = whole(x.a), whole(x.b)
        if x.function == "floordiv":
            return a if is_dynamic(x.b) else a // b
        return minimum(a, b) if x.function == "min" else b if is_dynamic(x.b) else b - 1

    def whole(size: Size) -> Size:
        terms = [(term, k) for term, k in _terms(size).items() if k > 0 or not any(map(varies, term))]
        return sum([k * math.prod(map(factor, term)) for term, k in terms])

    return whole(size) if is_dynamic(size) else size


def typical(size: Size) -> int:
    """A number that stands for `size` in a cost model. Comparing the size itself would add a guard."""
    if type(size) is not Dim:
        return size
    return evaluated(size, {x: _TYPICAL if x.scope else typical(x.bound) for x in symbols_in(size)})


def bits_for(size: Size) -> int:
    """`size.bit_length()`, or for a dynamic size as many bits as it may need."""
    return int(min(interval(size)[1], MOST_DYNAMIC)).bit_length() if is_dynamic(size) else size.bit_length()


# Questions


def _is_abstract(size: Size) -> bool:
    """Whether it comes from `export.symbolic_shape`. Such sizes never run, and are unequal, as JAX's are."""
    return all(x.scope and x.scope.least for x in symbols_in(size))


def _hinted(size: Size) -> Scope | None:
    """The scope of all the size's symbols, if that can take guards."""
    scope, *others = {x.scope for x in symbols_in(size)}
    return scope if scope and scope.hints is not None and not others else None


def _is_about_emptiness(size: Size) -> bool:
    """Whether the sign of `size` is known unless a named size is 0."""
    if not _hinted(size):
        return False
    shifted = evaluated(size, {x: Scope(1).size(x.name) for x in symbols_in(size)})
    return holds(shifted) or holds(-shifted - 1)


def _answer(size: Size) -> bool | None:
    """Whether `size >= 0`, under a guard if need be. None if nothing can tell."""
    if (answer := holds(size)) or holds(-size - 1):
        return answer
    if not (scope := _hinted(size)):
        return None
    answer = evaluated(size, scope.values(scope.hints or {})) >= 0
    scope.not_negative[size if answer else -size - 1] = None
    return answer


def is_at_most(a: Size, b: Size) -> bool | None:
    """`a <= b`, under a guard if need be. None if nothing can tell."""
    return _answer(b - a) if is_dynamic(a, b) else a <= b


def _decided(a: Size, b: Size) -> bool:
    if (answer := is_at_most(a, b)) is None:
        raise inconclusive(f"to know whether {a} <= {b}", a, b)
    return answer


def surely_less(a: Size, b: Size) -> bool:
    """Whether `a < b` at every size. It adds no guard."""
    return holds(b - a - 1) if is_dynamic(a, b) else a < b


def has_negative(shape: Iterable[Size]) -> bool:
    """Whether a size is below 0. If nothing can tell, it says no, and the caller must have it checked at run time."""
    for n in shape:
        if n < 0 if type(n) is int else is_at_most(0, n) is False:
            return True
    return False


def is_valid_shape(shape: Iterable[Size]) -> bool:
    """Whether no size is below 0. If nothing can tell, it raises."""
    return all([n >= 0 if type(n) is int else _decided(0, n) for n in shape])


def are_equal(a: Size, b: Size) -> bool:
    """`a == b` where the result depends on it, and so under a guard if need be."""
    return a == b or (is_dynamic(a, b) and _decided(b, a) and _decided(a, b))


def minimum(a: Size, b: Size) -> Size:
    """The smaller of two sizes. If a guard picks one, it is `a` where they are equal.

    Later guards could settle it in another way. But a shape must not change, so the first answer is kept.
    """
    if not is_dynamic(a, b):
        return min(a, b)
    answers, key = newest(a, b).minima, (_key(a), _key(b))
    if key not in answers:
        if (is_first := is_at_most(a, b)) is None and not holds(a - b):
            # Only what differs goes inside, so that the sizes of `x[:1]` and `x[1:]` add up to that of `x`.
            more, less = (
                _polynomial([(t, k) for t, k in _terms(d).items() if k > 0]) for d in (a - b, b - a)
            )
            answers[key] = a - more + _factor("min", *sorted((more, less), key=_key))
        else:
            answers[key] = a if is_first else b
    return answers[key]


def maximum(a: Size, b: Size) -> Size:
    """The larger of two sizes. If a guard picks one, it is `a` where they are equal."""
    return a + b - minimum(b, a) if is_dynamic(a, b) else max(a, b)
