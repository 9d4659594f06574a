"""Array's operators and methods: the one place where `core` reaches up into the library."""


class ArrayMethods:
    __slots__ = ()
