"""The queue's rules as plain Python, with exact arithmetic and no regard for speed."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction

SERVED, REFUSED, EXPIRED = range(3)


class Bucket:
    def __init__(self, rate_per_s, depth):
        self.rate, self.depth = Fraction(str(rate_per_s)) / 10**6, Fraction(depth)
        self.tokens, self.time = self.depth, 0

    def has_token(self, now):
        self.tokens, self.time = min(self.depth, self.tokens + (now - self.time) * self.rate), now
        return self.tokens >= 1


def simulate(
    policy,
    arrival_us,
    source,
    tier,
    service_us,
    flagged=None,
    *,
    tick_us,
    servers=1,
    batch_cost=(1,),
    batch_wait_ms=0,
    max_servers=None,
    target_utilisation=0.5,
    scale_interval_s=1,
    startup_s=0,
):
    """(outcome, wait in microseconds) for each request. Every time is a multiple of `tick_us`."""
    own = defaultdict(lambda: Bucket(policy.source_rate_per_s, policy.source_depth))
    shared = Bucket(policy.global_rate_per_s, policy.global_depth)
    flagged = flagged or [False] * len(source)
    rank = [2 if low else int(each > 0) for each, low in zip(tier, flagged, strict=True)]
    runner = [("alone", i) if low else source[i] for i, low in enumerate(flagged)]
    records, waiting, rings = [(REFUSED, 0)] * len(source), [], ([], [], [])
    most, online, work_us = max_servers or servers, servers, 0
    started_at, done_at, load = [0] * most, [0] * most, [0] * most
    arriving = defaultdict(list)
    for i, time in enumerate(arrival_us):
        arriving[time].append(i)

    def waiting_from(somebody):
        return [i for i in waiting if runner[i] == somebody]

    def remove(i, outcome):
        waiting.remove(i)
        records[i] = (outcome, now - arrival_us[i])
        if not waiting_from(runner[i]):
            rings[rank[i]].remove(runner[i])
        return i

    def next_in_turn():
        if not policy.priority:
            return min(waiting, key=lambda i: flagged[i])
        ring = rings[0] or rings[1] or rings[2]
        ring.append(ring.pop(0))
        return waiting_from(ring[-1])[0]

    def batch_is_ready():
        full = len(waiting) >= len(batch_cost)
        return waiting and (full or now - arrival_us[waiting[0]] >= batch_wait_ms * 1000)

    def start_batches():
        nonlocal work_us
        for server in range(online):
            if max(started_at[server], done_at[server]) > now or not batch_is_ready():
                continue
            for i in list(waiting):
                if policy.deadline and rank[i] and now - arrival_us[i] > policy.deadline_ms * 1000:
                    remove(i, EXPIRED)
            if batch_is_ready():
                load[server] = min(len(waiting), len(batch_cost))
                batch = [remove(next_in_turn(), SERVED) for _ in range(load[server])]
                done_at[server] = now + service_us[batch[0]] * batch_cost[len(batch) - 1]
                work_us += done_at[server] - now

    def offer(i):
        occupancy = len(waiting) + sum(n for n, at in zip(load, done_at, strict=True) if at > now)
        buckets = [own[source[i]]] * policy.per_source
        buckets += [shared] * (policy.global_bucket and rank[i] > 0)
        limit = policy.protected_occupancy if policy.protected and rank[i] else math.inf
        limit = min(limit, policy.capacity / 2) if flagged[i] else limit
        if occupancy < min(policy.capacity, limit) and all(b.has_token(now) for b in buckets):
            for bucket in buckets:
                bucket.tokens -= 1
            if not waiting_from(runner[i]):
                rings[rank[i]].append(runner[i])
            waiting.append(i)

    interval_us = round(scale_interval_s * 10**6)
    for now in itertools.count(0, tick_us):
        if now > arrival_us[-1] and not waiting:
            return records
        if now and now % interval_us == 0:
            needed = min(
                max(math.ceil(work_us / (interval_us * target_utilisation)), servers), most
            )
            for server in range(online, needed):
                started_at[server] = now + round(startup_s * 10**6)
            online, work_us = needed, 0
        start_batches()
        for i in arriving[now]:
            offer(i)
            start_batches()
