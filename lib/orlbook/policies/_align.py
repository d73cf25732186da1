"""Putting a log and a user's policy into one numbering of states and actions."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._errors import InputError
from orlbook._limits import check_table
from orlbook._sampling import check_distributions
from orlbook._segments import compact
from orlbook.fitting import in_chunks
from orlbook.logs import Log, positions
from orlbook.policies._functions import from_function
from orlbook.policies._policy import DiscretePolicy, Policy, TabularPolicy
from orlbook.policies._tables import read_array, read_policy


def align(log: Log, policy: Any) -> tuple[Log, Policy]:
    """The log and the policy, numbered alike, so that estimators can index one by the other.

    `policy` is an [S, A] array, a table or its path, a function, or a `Policy`. With discrete
    states and actions the result is a `TabularPolicy` over just the states that the log holds,
    and the log's `state_labels` tell what they were. The policy must cover every state in which a
    decision was logged; in a state that is only ever arrived at, it is taken to be uniform.
    """
    policy = _coerce(policy, log)
    if log.state is None and isinstance(policy, TabularPolicy) and len(policy.table) == 1:
        only = torch.zeros_like(log.terminated, dtype=torch.long)
        log = replace(log, state=only, next_state=only, state_labels=policy.state_labels)
    if isinstance(policy, TabularPolicy) and policy.state_labels is not None:
        log = _scalars_as_labels(log)
    if isinstance(policy, DiscretePolicy) != log.discrete_actions:
        kinds = ("continuous", "discrete")
        raise InputError(
            f"{log.source} has {kinds[log.discrete_actions]} actions, but {policy.source} has "
            f"{kinds[not log.discrete_actions]} ones."
        )
    if not isinstance(policy, DiscretePolicy):
        return _align_continuous(log, policy), policy
    if log.discrete_states:
        return _tabulate(log, policy)
    state, _ = log.states()
    if isinstance(policy, TabularPolicy):
        raise InputError(
            f"{log.source} describes states by features, so {policy.source} cannot be a table. "
            "Give a function or a trained policy."
        )
    n_actions = policy.probs(state[:1]).shape[1]
    log, n_logged = _align_actions(log, policy, n_actions)
    if n_logged > n_actions:
        raise InputError(f"{log.source} has actions that {policy.source} does not know.")
    return log, policy


def _coerce(policy: Any, log: Log) -> Policy:
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str | PathLike) and Path(policy).suffix == ".npy":
        return _ArrayPolicy(read_array(Path(policy)), str(policy))
    if isinstance(policy, pd.DataFrame | str | PathLike):
        return read_policy(policy)
    if callable(policy):
        return from_function(policy, log)
    return _ArrayPolicy(policy, "the policy array")


class _ArrayPolicy(TabularPolicy):
    """Rows are checked only for the states a log holds: those of terminal states may be empty."""

    def __init__(self, array: Any, source: str) -> None:
        self.source = source
        try:
            table = array.detach() if isinstance(array, Tensor) else np.array(array, float)
        except (TypeError, ValueError) as error:
            raise InputError("policy must be an array, a table, a function or a Policy") from error
        self.table = torch.as_tensor(table, dtype=torch.float64)
        if self.table.ndim != 2:
            raise InputError(f"{source} must be [S, A], got {list(self.table.shape)}")


def _scalars_as_labels(log: Log) -> Log:
    """A policy table lists its states and actions, so numbers such as a dose of 0.5 are labels."""
    changes: dict[str, Any] = {}
    if log.action.shape[1:] == (1,):
        labels, changes["action"] = log.action[:, 0].unique(return_inverse=True)
        changes["action_labels"] = labels.cpu().numpy()
    if log.states()[0].shape[1:] == (1,):
        labels, codes = torch.cat(log.states())[:, 0].unique(return_inverse=True)
        changes["state"], changes["next_state"] = codes.chunk(2)
        changes["state_labels"] = labels.cpu().numpy()
    return replace(log, **changes)


def _align_continuous(log: Log, policy: Policy) -> Log:
    if log.state_labels is not None:
        codes = policy._encode(log.state_labels).to(log.device)
        state, next_state = (codes[x] for x in log.states())
        log = replace(log, state=state, next_state=next_state, state_labels=policy.state_labels)
    size = policy.mode(log.states()[0][:1]).shape[1]
    if size != log.action.shape[1]:
        raise InputError(
            f"{policy.source} gives actions of {size} numbers, but those of {log.source} have "
            f"{log.action.shape[1]}."
        )
    return log


def _tabulate(log: Log, policy: DiscretePolicy) -> tuple[Log, Policy]:
    distinct, (state, next_state) = compact(*log.states())
    labels = distinct.cpu().numpy()
    labels = labels if log.state_labels is None else log.state_labels[labels]
    decided = (torch.bincount(state, minlength=len(labels)) > 0).cpu().numpy()
    log = replace(log, state=state, next_state=next_state, state_labels=labels)

    codes = policy._encode(labels[decided]).to(log.device)
    if isinstance(policy, TabularPolicy):
        outside = (codes < 0) | (codes >= len(policy.table))
        if outside.any():
            raise InputError(
                f"{policy.source} has {len(policy.table)} rows, so it lacks the state "
                f"{int(codes[outside][0])} of {log.source}."
            )
    n_actions = policy.probs(codes[:1]).shape[1]
    log, width = _align_actions(log, policy, n_actions)
    check_table(f"A policy over the {len(labels):,} states of {log.source}", len(labels) * width)
    rows = in_chunks(policy.probs, codes, dim=0).double()
    if (wrong := ~((rows.sum(-1) - 1).abs() <= 1e-5) | (rows.amin(-1) < 0)).any():
        first = int(wrong.nonzero()[0])
        check_distributions(
            f"{policy.source}: the row of state {labels[decided][first]}", rows[first]
        )

    table = rows.new_full((len(labels), width), 1 / width)
    rows = rows / rows.sum(-1, keepdim=True)
    table[torch.as_tensor(decided)] = torch.nn.functional.pad(rows, (0, width - n_actions))
    return log, TabularPolicy(table, state_labels=labels, action_labels=log.action_labels)


def _align_actions(log: Log, policy: Policy, n_actions: int) -> tuple[Log, int]:
    """The log in the policy's numbering of actions; those the policy lacks are numbered last."""
    if policy.action_labels is None:
        if log.action_labels is not None and log.action_labels.dtype.kind not in "iu":
            raise InputError(
                f"the actions of {log.source} are labels, but {policy.source} numbers them. "
                "Give a table with the columns state, action and prob, or a function."
            )
        action = log.action
        if log.action_labels is not None:
            action = torch.as_tensor(log.action_labels, device=log.device)[action]
        low, high = int(action.min()), int(action.max())
        if low < 0 or high >= n_actions:
            raise InputError(
                f"{policy.source} has {n_actions} actions, numbered from 0, but {log.source} "
                f"has the action {low if low < 0 else high}."
            )
        return replace(log, action=action, action_labels=None), n_actions
    distinct, (action,) = compact(log.action)
    logged = distinct.cpu().numpy()
    logged = logged if log.action_labels is None else log.action_labels[logged]
    codes = positions(logged, policy.action_labels)
    unknown = codes < 0
    _refuse_respellings(logged[unknown], log, policy.action_labels, policy.source)
    codes[unknown] = n_actions + np.arange(unknown.sum())
    labels = np.concatenate([policy.action_labels, logged[unknown]])
    if (codes != np.arange(len(codes))).any():
        action = torch.as_tensor(codes, device=log.device)[action]
    return replace(log, action=action, action_labels=labels), len(labels)


def _refuse_respellings(unknown: np.ndarray, log: Log, known: np.ndarray, source: str) -> None:
    """An action that a policy leaves out has probability 0, so a slip of the pen would not show."""

    def plain(label: object) -> str:
        return normalize("NFKC", str(label)).casefold().rstrip(".")

    spellings = {plain(label): label for label in known}
    for label in unknown:
        if plain(label) in spellings:
            raise InputError(
                f"{log.source} has the action {label!r}, and {source} has "
                f"{spellings[plain(label)]!r}. Spell them alike or, if they differ, list both."
            )
