"""The table of live objects."""

import gc
import weakref

from tinyfn.ir.interning import InternTable


class Thing:
    def __init__(self, key=None):
        self.key = key


def test_keys_with_one_hash_stay_apart_and_go_with_their_objects():
    table, part = InternTable(), Thing()
    assert hash((-1, part)) == hash((-2, part))
    first, second = (table.add(Thing((k, part))) for k in (-1, -2))
    assert first is not second and table.add(Thing((-2, part))) is second
    del first
    assert table.find((-1, part)) is None and table.find((-2, part)) is second
    held = weakref.ref(part)
    del second, part
    assert held() is None


def test_an_object_that_its_own_key_refers_to_is_freed():
    table, owner = InternTable(), Thing()
    owner.part = table.add(Thing(owner))
    held = weakref.ref(owner)
    del owner
    gc.collect()
    assert held() is None


def test_the_table_stays_small_and_keeps_the_living():
    table = InternTable()
    kept = [thing for k in range(300_000) if (thing := table.add(Thing(k))) and k % 1000 == 0]
    assert [table.find(k) for k in range(0, 300_000, 1000)] == kept
    assert len(table.by_hash) < 50_000
