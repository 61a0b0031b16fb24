"""The accounts of `queueing.Earning`, for one request at a time."""

import math
from typing import NamedTuple

import numpy as np

import queueing
from experiments.gateway.seats import Seats
from queueing.clock import US_PER_S
from queueing.earning import BUSY, CALM, DEPTH, FLOODED, SLOTS_ON_RECORD, SLOTS_TO_FORGET_ALL


class Savings(NamedTuple):
    """What N identities have earned, in a form that suits any clock, table and settings.

    Attributes:
      identities: uint64 [N].
      usage_per_s: [N], each one's average rate in calm times, before the correction by `known`.
      tokens: [N], those in its bucket.
      known: [1], the share of the memory that calm times have filled.
    """

    identities: np.ndarray
    usage_per_s: np.ndarray
    tokens: np.ndarray
    known: np.ndarray


class Accounts:
    """What each seat's identity has used and earned, and how calm the cloud has been.

    Attributes:
      weight: that of the latest slot with an offload in it, as a share of a calm one's.
    """

    def __init__(self, earning: queueing.Earning, seats: Seats) -> None:
        self._throughput_per_s, self._calm_per_s, memory_s, self._headroom = map(float, earning)
        self._slot_s, self._seats = int(earning.slot_s), seats
        self._depth_s, self._fading = memory_s * DEPTH, self._slot_s / (memory_s * CALM)
        self._gains_per_s = {
            weight: math.expm1(weight * self._fading) / self._slot_s
            for weight in (CALM, BUSY, FLOODED)
        }
        self._weights = [FLOODED] * SLOTS_ON_RECORD
        self._slot = self._offered = self._age = 0
        self._known, self.weight = 0.0, 1.0
        self._usage_per_s, self._tokens = seats.column(np.float32), seats.column(np.float32)
        self._ages, self._seen_us = seats.column(np.int64), seats.column(np.int64)
        self._pending = seats.column(np.int32)

    def tokens(self, now_us: int, seat: int) -> float:
        """Brings an account up to `now_us`, and gives the tokens that it then holds."""
        slot_us = self._slot_s * US_PER_S
        if (slot := now_us // slot_us) > self._slot:
            self._close_before(slot)
        usage_per_s, seen_us = self._usage_per_s[seat], self._seen_us[seat]
        if (last_slot := seen_us // slot_us) != slot:
            if slot - last_slot <= SLOTS_ON_RECORD:
                weight = self._weights[last_slot % SLOTS_ON_RECORD]
                usage_per_s += self._gains_per_s[weight] * self._pending[seat]
            usage_per_s *= math.exp(-self._fading * (self._age - self._ages[seat]))
            self._usage_per_s[seat], self._pending[seat] = usage_per_s, 0
        rate_per_s = self._known and self._headroom * usage_per_s / self._known
        refilled = self._tokens[seat] + rate_per_s * (now_us - seen_us) / US_PER_S
        tokens = self._tokens[seat] = min(refilled, rate_per_s * self._depth_s)
        self._ages[seat], self._seen_us[seat] = self._age, now_us
        self._claim(seat, usage_per_s)
        return tokens

    def count(self, seat: int, spends: bool) -> None:
        """Counts an offload whose `tokens` were just asked for, and takes one if it `spends`."""
        self._offered += 1
        self._pending[seat] += 1
        if spends:
            self._tokens[seat] = max(self._tokens[seat] - 1, 0)

    def savings(self) -> Savings:
        """All that is earned, less each identity's last slot. Another thread may ask for it."""
        age, known, earned = self._age, self._known, np.asarray(self._usage_per_s) > 0
        usage_per_s = (age - np.asarray(self._ages)[earned]).astype("f")
        usage_per_s = np.exp(np.float32(-self._fading) * usage_per_s, out=usage_per_s)
        usage_per_s *= np.asarray(self._usage_per_s)[earned]
        identities, tokens = self._seats.identities[earned], np.asarray(self._tokens)[earned]
        return Savings(identities, usage_per_s, tokens, np.array([known]))

    def restore(self, savings: Savings) -> None:
        """Starts from `savings`. The time in between is neither learned nor forgotten."""
        usage_per_s, tokens = savings.usage_per_s.data, savings.tokens.data
        # Those who used most come last, so that they keep their seats in a smaller table.
        for index in np.argsort(savings.usage_per_s).data:
            seat = self._seats.of(savings.identities[index].tobytes())
            self._usage_per_s[seat], self._tokens[seat] = usage_per_s[index], tokens[index]
            self._claim(seat, usage_per_s[index])
        self._known = savings.known.item()

    def _claim(self, seat: int, usage_per_s: float) -> None:
        """The logarithm of its usage with one more offload. In this form, all claims fade alike."""
        usage_per_s += self._gains_per_s[CALM]
        self._seats.claims[seat] = math.log(usage_per_s) + self._fading * self._age

    def _close_before(self, slot: int) -> None:
        """Judges the open slot. Any between it and `slot` were empty, so calm."""
        load_per_s = self._offered / self._slot_s
        unless_calm = BUSY if load_per_s <= self._throughput_per_s else FLOODED
        weight = CALM if load_per_s <= self._calm_per_s else unless_calm
        added = weight + CALM * min(slot - self._slot - 1, SLOTS_TO_FORGET_ALL)
        self._weights[self._slot % SLOTS_ON_RECORD], self.weight = weight, weight / CALM
        self._known -= (1 - self._known) * math.expm1(-self._fading * added)
        self._slot, self._offered, self._age = slot, 0, self._age + added
