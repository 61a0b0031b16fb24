import threading

import pytest

from experiments.common.threads import in_background, map_on_threads

DEADLINE_S = 60


@pytest.mark.parametrize(("in_order", "expected"), [(True, [0, 1]), (False, [1, 0])])
def test_results_come_in_the_items_order_or_as_they_finish(in_order, expected):
    go_on = threading.Event()

    def work(item):
        if item == 0:
            assert go_on.wait(DEADLINE_S)
        elif in_order:
            go_on.set()
        return item

    results = map_on_threads(work, [0, 1], threads=2, in_order=in_order)
    first = next(results)
    go_on.set()
    assert [first, *results] == expected


def test_an_error_cancels_what_has_not_begun():
    begun, release = [], threading.Event()

    def work(item):
        begun.append(threading.current_thread())
        if item == 0:
            raise KeyError(item)
        release.wait(DEADLINE_S)

    with pytest.raises(KeyError):
        list(map_on_threads(work, range(50), threads=2))
    release.set()
    for thread in set(begun):
        thread.join(DEADLINE_S)
    assert len(begun) <= 3


def test_leaving_the_block_abandons_the_remaining_steps():
    started, release = threading.Event(), threading.Event()

    def steps():
        yield 0
        started.set()
        release.wait(DEADLINE_S)
        yield from range(1, 50)

    with in_background(steps()) as collected:
        assert started.wait(DEADLINE_S)
    release.set()
    assert collected.result(DEADLINE_S) == [0]
