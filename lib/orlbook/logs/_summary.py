"""What `orlbook inspect` says about a log."""

from typing import Any

from torch import Tensor

from orlbook.logs._log import Log


def summarize(log: Log) -> dict[str, Any]:
    """Sizes, undiscounted returns, how episodes end and what the columns hold, ready for JSON."""
    returns, probs = log.returns(), log.behavior_prob
    n_terminated, n_truncated = int(log.terminated[log.last].sum()), int(log.truncated.sum())
    return {
        "source": log.source,
        "n_episodes": log.n_episodes,
        "n_steps": log.n_steps,
        "n_groups": None if log.group is None else len(log.group.unique()),
        "mean_return": float(returns.mean()),
        "return_range": _range(returns),
        "reward_range": _range(log.reward),
        "mean_length": log.n_steps / log.n_episodes,
        "length_range": _range(log.lengths),
        "n_terminated": n_terminated,
        "n_truncated": n_truncated,
        "n_unmarked": log.n_episodes - n_terminated - n_truncated,
        "states": None if log.state is None else _space(log.state),
        "actions": _space(log.action),
        "behavior_prob_range": None if probs is None else _range(probs),
        "has_target_prob": log.target_prob is not None,
        "notes": list(log.notes),
    }


def _range(values: Tensor) -> list[float]:
    return [values.min().item(), values.max().item()]


def _space(values: Tensor) -> dict[str, Any]:
    if values.is_floating_point():
        return {"kind": "continuous", "size": values.shape[1], "range": _range(values)}
    return {"kind": "discrete", "size": len(values.unique())}
