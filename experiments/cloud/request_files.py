"""requests.csv: a log's rows, each with what became of its request."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import queueing
from experiments.cloud.traces import Trace
from experiments.storage.results import inert

_HEADER = b"time_s,source,tier,outcome,wait_ms,latency_ms\n"


class RequestFiles:
    """Writes a file for each policy. The log's own cells, which all share, become text once."""

    def __init__(self, trace: Trace, accounting: queueing.Accounting) -> None:
        names = pa.array(["", *inert(trace.source_names)])
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(names, '"', '""'), '"', "")
        sources = pc.if_else(pc.match_substring_regex(names, '[",\r\n]'), quoted, names)
        tiers = _named(queueing.TIERS, trace.tier)
        self._starts = _joined(_as_text(trace.time_s), sources.take(trace.source + 1), tiers)
        self._accounting = accounting

    def of(self, records: queueing.Records) -> bytes:
        """The file for `records`, which are NumPy arrays in the log's order."""
        exact = records._replace(wait_us=records.wait_us.astype(np.float64))
        latency_ms = queueing.latency_ms(exact, self._accounting).round(6)
        outcomes = _named(queueing.OUTCOMES, np.asarray(records.outcome))
        ends = pc.binary_join_element_wise(_as_text(latency_ms), "\n", "")
        lines = _joined(self._starts, outcomes, _as_text(exact.wait_us / 1000), ends)
        # An array of strings keeps them end to end, which is the file's body.
        return b"".join([_HEADER, lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]])


def _named(names: Sequence[str], codes: np.ndarray) -> pa.Array:
    return pa.array(names).take(codes)


def _as_text(numbers: np.typing.ArrayLike) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def _joined(*columns: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*columns, ",")
