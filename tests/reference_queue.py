"""The queue's rules as plain Python, with exact arithmetic and no regard for speed."""

import itertools
import math
from collections import Counter, defaultdict
from fractions import Fraction

SERVED, REFUSED, EXPIRED = range(3)
TRUSTED, EARNED, UNTRUSTED, FLAGGED = range(4)


class Bucket:
    def __init__(self, rate_per_s, depth):
        self.rate, self.depth = Fraction(str(rate_per_s)) / 10**6, Fraction(depth)
        self.tokens, self.time = self.depth, 0

    def has_token(self, now):
        self.tokens, self.time = min(self.depth, self.tokens + (now - self.time) * self.rate), now
        return self.tokens >= 1


class Earnings:
    """Updates every identity's average at the end of every slot."""

    def __init__(self, earning):
        self.earning, self.counts, self.closed, self.known = earning, Counter(), 0, 0.0
        self.slot_s = max(round(max(earning.memory_s / 100, 150 / earning.calm_per_s)), 1)
        self.usage, self.tokens, self.seen = (
            defaultdict(float),
            defaultdict(float),
            defaultdict(int),
        )

    def has_token(self, now, source):
        earning = self.earning
        while (self.closed + 1) * self.slot_s * 10**6 <= now:
            load = self.counts.total() / self.slot_s
            weight = 1 if load <= earning.calm_per_s else 0.01 * (load <= earning.throughput_per_s)
            step = 1 - math.exp(-weight * self.slot_s / earning.memory_s)
            for each in self.usage.keys() | self.counts.keys():
                self.usage[each] += step * (self.counts[each] / self.slot_s - self.usage[each])
            self.known += step * (1 - self.known)
            self.counts, self.closed = Counter(), self.closed + 1
        self.counts[source] += 1
        rate = earning.headroom * self.usage[source] / self.known if self.known else 0
        refilled = self.tokens[source] + rate * (now - self.seen[source]) / 10**6
        self.tokens[source], self.seen[source] = min(refilled, rate * earning.memory_s / 10), now
        return self.tokens[source] >= 1 - 1e-5


def rationed(rate, depth, credits, source, wanted):
    """Whether each request is offloaded, from accounts that open with `credits`."""
    accounts, offloaded = [Fraction(each) for each in credits], []
    for sender, wants in zip(source, wanted, strict=True):
        accounts[sender] = min(accounts[sender] + Fraction(rate), Fraction(depth))
        offloaded.append(wants and accounts[sender] >= 1)
        accounts[sender] -= offloaded[-1]
    return offloaded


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
    earnings = policy.earning and Earnings(policy.earning)
    rank, runner = {}, {}
    records, waiting, rings = [(REFUSED, 0)] * len(source), [], ([], [], [], [])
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
        ring = next(filter(None, rings))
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
        has_earned = earnings and earnings.has_token(now, source[i])
        untrusted = EARNED if has_earned else UNTRUSTED
        rank[i] = FLAGGED if flagged[i] else untrusted if tier[i] else TRUSTED
        runner[i] = ("alone", i) if flagged[i] else (source[i], rank[i])
        occupancy = len(waiting) + sum(n for n, at in zip(load, done_at, strict=True) if at > now)
        lowest = max((rank[each] for each in waiting), default=TRUSTED)
        pushes = policy.push_out and policy.priority and lowest > rank[i]
        has_room = occupancy < policy.capacity / (1 + flagged[i])
        shut_out = policy.protected and rank[i] > EARNED and occupancy >= policy.protected_occupancy
        buckets = [own[source[i]]] * policy.per_source
        buckets += [shared] * (policy.global_bucket and rank[i] > EARNED)
        if (has_room or pushes) and not shut_out and all(b.has_token(now) for b in buckets):
            for bucket in buckets:
                bucket.tokens -= 1
            if rank[i] == EARNED:
                earnings.tokens[source[i]] = max(earnings.tokens[source[i]] - 1, 0)
            if not has_room:
                remove(waiting_from(rings[lowest][0])[0], EXPIRED)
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
