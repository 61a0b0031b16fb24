"""A slow accelerator that walks the loop nest MAC by MAC, and shares no arithmetic with hwmodel."""

import itertools
from collections import Counter


def walk(layer, mapping, in_dram=lambda kind, value: False):
    """Accesses by level. `in_dram` says which weights, inputs, sums and outputs are not cached."""
    extents = {
        "groups": layer.groups,
        "filters": layer.filters // layer.groups,
        "channels": layer.channels // layer.groups,
        "rows": layer.height,
        "columns": layer.width,
        "kernel_rows": layer.kernel,
    }
    each, spread = ({k: int(v) for k, v in tile._asdict().items()} for tile in mapping[:2])
    # For each loop, its steps; for each step, the range that each element takes.
    steps = {n: _cut(_cut(range(size), each[n]), spread[n]) for n, size in extents.items()}
    order = ["groups", "filters", "channels", "rows", "columns", "kernel_rows"]
    if mapping.outputs_stay:
        order.insert(4, order.pop(2))
    tally, products = Counter(), Counter()
    products_of_an_output = extents["channels"] * layer.kernel * layer.kernel_width
    held, open_sums, waiting = {}, {}, set()
    for step in itertools.product(*(steps[name] for name in order)):
        needs, busiest = {}, 0
        for element in itertools.product(*map(enumerate, step)):
            place, ranges = zip(*element, strict=True)
            work = dict(zip(order, ranges, strict=True))
            needs[place], macs = _work(layer, work, products)
            tally["macs"] += macs
            tally["scratchpad"] += 4 * macs
            tally["most_held"] = max(tally["most_held"], _held(layer, work))
            busiest = max(busiest, macs)
        tally["cycles"] += busiest

        for kind in ("weight", "input"):
            wanted = {place: need[kind] for place, need in needs.items()}
            # An element that slides along a row has only its last window left.
            stays = kind == "weight" or each["columns"] == 1
            if not (stays and all(held.get((kind, p)) == w for p, w in wanted.items())):
                copies, values = sum(map(len, wanted.values())), set().union(*wanted.values())
                _move(tally, kind, values, copies, in_dram)
                held |= {(kind, place): values for place, values in wanted.items()}

        for place, need in needs.items():
            open_sums.setdefault(place, set()).update(need["sum"])
        outputs = set().union(*open_sums.values())
        returning = outputs & waiting
        _move(tally, "sum", returning, len(returning), in_dram)
        waiting -= returning
        finished = {output for output in outputs if products[output] == products_of_an_output}
        if finished or not mapping.outputs_stay:
            kind = "output" if finished else "sum"
            _move(tally, kind, outputs, sum(map(len, open_sums.values())), in_dram)
            tally["accumulates"] += len(finished)
            waiting, open_sums = waiting | (outputs - finished), {}
    assert not waiting and not open_sums
    return tally


def _cut(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def _work(layer, work, products):
    need, macs = {"weight": set(), "input": set(), "sum": set()}, 0
    names = ("groups", "filters", "channels", "rows", "columns", "kernel_rows")
    for g, f, c, y, x, i, j in itertools.product(*map(work.get, names), range(layer.kernel_width)):
        need["weight"].add((g, f, c, i, j))
        need["input"].add((g, c, y * layer.stride + i, x * layer.stride + j))
        need["sum"].add((g, f, y, x))
        products[g, f, y, x] += 1
        macs += 1
    return need, macs


def _held(layer, work):
    """What the element needs at one column."""
    need, _ = _work(layer, work | {"columns": work["columns"][:1]}, Counter())
    return sum(map(len, need.values()))


def _move(tally, kind, values, copies, in_dram):
    far = sum(in_dram(kind, value) for value in values)
    tally["scratchpad"] += copies
    tally["hops"] += copies - len(values)
    tally["cache"] += len(values) + far
    tally["dram"] += far
