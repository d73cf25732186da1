"""Telling whether a log holds episodes that a policy was trained on, without keeping them."""

import numpy as np
import torch

from orlbook.logs import Log

_KEPT = 8192
_LEAST_Z = 4.0


def fingerprint(log: Log) -> np.ndarray:
    """[K, 2]: the least hashes among those of the episodes, each with its count.

    Any part of a large log has its share of them, so an overlap of a few thousandths still shows.
    """
    hashes, counts = np.unique(_hashes(log), return_counts=True)
    return np.column_stack([hashes, counts])[:_KEPT]


def overlap(trained_on: np.ndarray, log: Log) -> float:
    """About what share of the log's episodes are in the fingerprint; 0 if chance explains them.

    `log` is in the columns and the codes of the one that was fingerprinted.
    """
    limit = trained_on[-1, 0] if len(trained_on) == _KEPT else np.iinfo(np.int64).max
    here = _hashes(log)
    here = here[here <= limit]
    keys, place = np.unique(np.concatenate([trained_on[:, 0], here]), return_inverse=True)
    old = np.bincount(place[: len(trained_on)], trained_on[:, 1], len(keys))
    new = np.bincount(place[len(trained_on) :], minlength=len(keys))
    if not (shared := np.minimum(old, new).sum()):
        return 0.0
    identical = (old == new).all() and len(keys) > 2 and len(here) >= 30
    return (
        float(shared / len(here))
        if identical or _never_alike(log, old, new) or _z(old, new) > _LEAST_Z
        else 0.0
    )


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


def _hashes(log: Log) -> np.ndarray:
    """[N]. Numbers count to seven digits, so that a trip through a text file changes nothing."""
    total = log.t.cpu().numpy().astype(np.uint64)
    for x in log.state, log.action, log.reward:
        for column in () if x is None else x.reshape(log.n_steps, -1).T:
            values = (column.to(torch.float32).nan_to_num(-2.5) + 0.0).cpu().contiguous().numpy()
            total = _mixed(total + values.view(np.uint32))
    return _mixed(np.add.reduceat(total, log.first.cpu().numpy())).view(np.int64)


def _mixed(x: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64. Saved policies depend on it, so it must never change."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))
