"""How good an ensemble is, judged on a log that it was not fitted to.

Errors are in standard deviations of the logged values, the units of a `Prediction`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.special import ndtr

from orlbook._utils.errors import InputError, whole_number
from orlbook.dynamics.ensemble import MEASURES, Ensemble, Prediction, check_vectors
from orlbook.fitting.networks import in_chunks
from orlbook.logs import Log
from orlbook.logs.conform import conform


def calibration(
    model: Ensemble, log: Log, *, levels: Sequence[float] = (0.5, 0.8, 0.9, 0.95, 0.99)
) -> pd.Series:
    """For each level, the share of the log's (s' - s, r) inside the central interval of that level.

    The intervals are those of the members' equal mixture, one coordinate at a time. A calibrated
    model's shares equal the levels; lower ones mean that it is too sure of itself.

    Args:
        model: From `fit_ensemble`.
        log: Its columns are matched with the model's by name.
        levels: Each strictly between 0 and 1.

    Returns:
        The shares, indexed by level.

    Raises:
        InputError: If the log has other columns, or no next states.
    """
    log = _conformed(model, log)
    if not all(0 < level < 1 for level in levels):
        raise InputError(f"levels must lie strictly between 0 and 1, got {list(levels)}")

    def quantiles(rows: Tensor) -> Tensor:
        prediction, outcome = _compared(model, log, rows)
        return ndtr((outcome - prediction.mean) / prediction.log_std.exp()).mean(0)

    needed = (2 * in_chunks(quantiles, _rows(model, log), dim=0)[:, model.varies] - 1).abs()
    shares = [float((needed <= level).double().mean()) for level in levels]
    return pd.Series(shares, pd.Index(levels, name="level"), name="coverage")


def one_step_errors(model: Ensemble, log: Log) -> pd.DataFrame:
    """For each transition, the `error` of the members' mean, and each measure of uncertainty.

    `.corr("spearman")["error"]` says how well each measure ranks the errors. In a noisy world the
    error includes the noise.

    Args:
        model: From `fit_ensemble`.
        log: Its columns are matched with the model's by name.

    Returns:
        A row for each transition.

    Raises:
        InputError: If the log has other columns, or no next states.
    """
    log = _conformed(model, log)

    def columns(rows: Tensor) -> Tensor:
        prediction, outcome = _compared(model, log, rows)
        error = (prediction.mean.mean(0) - outcome).norm(dim=-1)
        return torch.stack([error, *map(prediction.uncertainty, MEASURES)], 1)

    table = in_chunks(columns, _rows(model, log), dim=0)
    return pd.DataFrame(table.cpu().numpy(), columns=["error", *MEASURES])


@torch.no_grad()
def rollout_error(
    model: Ensemble, log: Log, rng: np.random.Generator, *, length: int, n_rollouts: int = 1000
) -> pd.Series:
    """The mean distance from the logged state after 1, ..., `length` steps of the logged actions.

    Each rollout starts at a logged state and follows the members' mean prediction, without looking
    at the log's states again. Distances are in standard deviations of the logged states.

    Args:
        model: From `fit_ensemble`.
        log: Its columns are matched with the model's by name.
        rng: For the choice of starts.
        length: The most steps.
        n_rollouts: The most starts.

    Returns:
        The distances, indexed by the number of steps.

    Raises:
        InputError: If the log has other columns, or no episode that long.
    """
    log = _conformed(model, log)
    length, n_rollouts = whole_number("length", length), whole_number("n_rollouts", n_rollouts)
    rows, (states, next_states) = _rows(model, log), log.states()
    first, last = rows[: max(len(rows) - length + 1, 0)], rows[length - 1 :]
    first = first[(last - first == length - 1) & (log.episode[first] == log.episode[last])]
    if not len(first):
        raise InputError(f"no episode of {log.source} shows {length} transitions in a row")
    first = first[torch.as_tensor(rng.permutation(len(first))[:n_rollouts], device=log.device)]
    state, errors = states[first], []
    for k in range(length):
        _, state = model.decode(model(state, log.action[first + k]).mean.mean(0), state)
        errors.append(((state - next_states[first + k]) / model.states.scale).norm(dim=-1).mean())
    steps = pd.RangeIndex(1, length + 1, name="steps")
    return pd.Series(torch.stack(errors).tolist(), steps, name="error")


def _conformed(model: Ensemble, log: Log) -> Log:
    """Another log, in the columns and the numbering of the one that was fitted."""
    check_vectors(log)
    return conform(log, *model.spaces, reader="the model")


def _rows(model: Ensemble, log: Log) -> Tensor:
    if not len(rows := model.moved(log).nonzero()[:, 0]):
        raise InputError(f"{log.source} has no row with a next state")
    return rows


def _compared(model: Ensemble, log: Log, rows: Tensor) -> tuple[Prediction, Tensor]:
    """What the members expect of these rows, and what happened."""
    state, next_state = (x[rows] for x in log.states())
    return model(state, log.action[rows]), model.encode(state, log.reward[rows], next_state)
