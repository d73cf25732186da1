"""Telling whether a log holds episodes that a policy was trained on, without keeping them.

Only the columns that the policy reads are hashed, with the actions and the rewards.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from orlbook.learners.trained.units import Units
from orlbook.logs.conform import actions_in
from orlbook.logs.log import Log
from orlbook.policies.observations import states_in

_KEPT = 4096
_LEAST_Z = 4.0


def fingerprint(log: Log, units: Units) -> np.ndarray:
    """[K, 2]: the least hashes of episodes with their counts, and of decisions with minus theirs.

    Any part of a large log has its share of them, so an overlap of a few thousandths still shows.
    A decision is a rounded state and action. It outlasts another unit of reward, or another
    division into episodes, but tells logs apart only if few decisions are alike.
    """
    log = _as_read(log, units)
    episodes, decisions = (
        np.column_stack(np.unique(hashes(log), return_counts=True))[:_KEPT]
        for hashes in (_of_episodes, _of_decisions)
    )
    telling = len(decisions) >= 0.95 * decisions[:, 1].sum()
    return np.vstack([episodes, decisions * [1, -1]]) if telling else episodes


def overlap(trained_on: np.ndarray, log: Log, units: Units) -> float:
    """About what share of the log is in the fingerprint; 0 if chance explains it."""
    log = _as_read(log, units)
    episodes, decisions = trained_on[trained_on[:, 1] > 0], trained_on[trained_on[:, 1] < 0]
    old, new = _counts(episodes, _of_episodes(log))
    identical = (old == new).all() and len(old) > 2 and new.sum() >= 30
    share = _share(old, new, certain=identical or _never_alike(log, old, new))
    if len(decisions):
        share = max(share, _share(*_counts(decisions, _of_decisions(log)), certain=False))
    return share


def _as_read(log: Log, units: Units) -> Log:
    """In the columns and the codes of the policy."""
    reader, state = "the policy", None
    action = actions_in(units.actions, log.action_space, log.action, reader=reader)
    if units.encoder and log.state_space:
        own = units.encoder.space
        state = states_in(own, units.columns_used, log.state_space, log.states()[0], reader)
    return replace(log, state=state, next_state=state, action=action)


def _counts(kept: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How often each hash occurs in either log, among those small enough to have been kept."""
    hashes = hashes[hashes <= kept[-1, 0]] if len(kept) == _KEPT else hashes
    keys, place = np.unique(np.concatenate([kept[:, 0], hashes]), return_inverse=True)
    old = np.bincount(place[: len(kept)], abs(kept[:, 1]), len(keys))
    return old, np.bincount(place[len(kept) :], minlength=len(keys))


def _share(old: np.ndarray, new: np.ndarray, *, certain: bool) -> float:
    shared = np.minimum(old, new).sum()
    return float(shared / new.sum()) if shared and (certain or _z(old, new) > _LEAST_Z) else 0.0


def _never_alike(log: Log, old: np.ndarray, new: np.ndarray) -> bool:
    """Measured fractions, which neither log repeats, do not coincide between the two."""
    floats = [
        x for x in (log.state, log.action, log.reward) if x is not None and x.is_floating_point()
    ]
    fine = any(((1000 * x[:1000]).frac().abs() - 0.5).abs().lt(0.49).any() for x in floats)
    return bool(fine and old.max() == new.max() == 1 and len(old) >= 100)


def _z(old: np.ndarray, new: np.ndarray) -> float:
    """Among equal episodes, the excess of pairs that lie one in each log over pairs within one.

    For two independent logs of one process it is about standard normal.
    """
    n, p = old + new, new.sum() / (old.sum() + new.sum())
    pairs = ((new - n * p) ** 2 - new * (1 - p) ** 2 - old * p**2) / 2
    variance = ((n - 1) / (2 * n)).sum() * (p * (1 - p)) ** 2
    return float(-(pairs / n).sum() / variance**0.5)


def _of_episodes(log: Log) -> np.ndarray:
    """[N], from every bit of the numbers as float32."""
    rows = _joined(log.t.cpu().numpy(), (log.state, log.action, log.reward), dropped_bits=0)
    return _mixed(np.add.reduceat(rows, log.first.cpu().numpy())).view(np.int64)


def _of_decisions(log: Log) -> np.ndarray:
    """[R], from numbers to between three and four digits, which a trip through text keeps."""
    return _joined(np.zeros(log.n_steps), (log.state, log.action), dropped_bits=12).view(np.int64)


def _joined(start: np.ndarray, parts: Iterable[Tensor | None], *, dropped_bits: int) -> np.ndarray:
    total, half = start.astype(np.uint64), (1 << dropped_bits) >> 1
    for x in parts:
        for column in () if x is None else x.reshape(len(total), -1).T:
            values = (column.to(torch.float32).nan_to_num(-2.5) + 0.0).cpu().contiguous().numpy()
            total = _mixed(total + ((values.view(np.uint32) + half) >> dropped_bits))
    return total


def _mixed(x: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64. Saved policies depend on it, so it must never change."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))
