"""The queue's rules as plain Python, with exact arithmetic and no regard for speed."""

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


def simulate(policy, arrival_us, source, tier, service_us):
    """(outcome, wait in microseconds) for each request."""
    own = defaultdict(lambda: Bucket(policy.source_rate_per_s, policy.source_depth))
    shared = Bucket(policy.global_rate_per_s, policy.global_depth)
    records, waiting, rings = [(REFUSED, 0)] * len(source), [], ([], [])
    departure = None

    def waiting_from(sender):
        return [i for i in waiting if source[i] == sender]

    def remove(i, outcome, now):
        waiting.remove(i)
        records[i] = (outcome, now - arrival_us[i])
        if not waiting_from(source[i]):
            rings[tier[i] > 0].remove(source[i])

    def start_next(now):
        for i in list(waiting):
            if policy.deadline and tier[i] > 0 and now - arrival_us[i] > policy.deadline_ms * 1000:
                remove(i, EXPIRED, now)
        if not waiting:
            return None
        chosen = waiting[0]
        if policy.priority:
            ring = rings[0] or rings[1]
            chosen = waiting_from(ring[0])[0]
            ring.append(ring.pop(0))
        remove(chosen, SERVED, now)
        return now + service_us[chosen]

    for i, now in enumerate([*arrival_us, math.inf]):
        while departure is not None and departure <= now:
            departure = start_next(departure)
        if now == math.inf:
            return records
        occupancy, untrusted = len(waiting) + (departure is not None), tier[i] > 0
        buckets = [own[source[i]]] * policy.per_source + [shared] * (
            policy.global_bucket and untrusted
        )
        limit = policy.protected_occupancy if policy.protected and untrusted else math.inf
        if occupancy < min(policy.capacity, limit) and all(b.has_token(now) for b in buckets):
            for bucket in buckets:
                bucket.tokens -= 1
            if not waiting_from(source[i]):
                rings[untrusted].append(source[i])
            waiting.append(i)
            if departure is None:
                departure = start_next(now)
