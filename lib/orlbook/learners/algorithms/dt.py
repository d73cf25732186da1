"""The Decision Transformer (Chen et al., 2021, arXiv:2106.01345).

    maximize E_D log pi(a_t | the last K steps' returns-to-go, states and previous actions)

The return-to-go is the undiscounted sum of an episode's rewards from that step on. To act, ask for
a return, and take each reward off it. There is no critic, so it cannot join parts of different
episodes, and it takes luck for skill.

Departures from the paper: a step is one token and not three; time enters as one number, and order
as a bias on attention; there is no dropout; continuous actions are fitted as cloning fits them;
and the return asked for is by default the log's best, where the paper tunes it for each log.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_table
from orlbook.fitting.networks import one_hot
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.networks.heads import Head, weights_of
from orlbook.learners.networks.history import HistoryHead, Past
from orlbook.learners.networks.transformer import Transformer
from orlbook.learners.replay import Batch, Histories
from orlbook.learners.settings import Settings
from orlbook.logs import Log


@dataclass(frozen=True, kw_only=True)
class DTSettings(Settings):
    """The settings of `dt`.

    There is a block for each of `hidden_sizes`. A batch has `batch_size` steps, in windows.

    Attributes:
        context: K, the steps that it looks at. It is never more than the longest episode has. The
            paper takes 20 or more, but a longer window leaves a batch fewer of them.
    """

    context: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden_sizes:
            raise InputError("dt has a block for each of hidden_sizes, so give at least one")
        check_table("Attention", self.batch_size * self.context, advice="Lower context.")
        check_table("Attention", self.context**2, advice="Lower context.")


def cues_of(to_go: Tensor, t: Tensor, previous: Tensor, scales: dict[str, float]) -> Tensor:
    """[..., 2 + k], what a token holds beside its state. `previous` is zero at the first step."""
    to_go = (to_go - scales["center"]) / scales["spread"]
    time = 2 * (t / scales["longest"]).clamp(max=1) - 1
    return torch.cat([to_go[..., None].float(), time[..., None].float(), previous], -1)


class TransformerHead(HistoryHead):
    kind = "transformer"

    def __init__(self, *, shape: dict[str, Any], scales: dict[str, float]) -> None:
        super().__init__(shape=shape, scales=scales)
        self.transformer = Transformer(np.random.default_rng(0), **shape)
        self.context, self.best_return = shape["context"], scales["best"]
        self.n_actions = shape["n_actions"]

    def after(self, past: Past) -> Any:
        cues = cues_of(past.to_go, past.t, past.previous, self.config["scales"])[None]
        real = torch.ones_like(cues[..., 0], dtype=torch.bool)
        return self.transformer(cues, past.state[None], real, last=True)


def _returns_to_go(log: Log) -> Tensor:
    earned = log.reward.double().cumsum(0)
    return earned[log.last][log.episode] - earned + log.reward


class DT(Learner):
    settings_type, bootstraps, needs_history = DTSettings, False, True
    trains = ("transformer",)

    def __init__(self, settings: DTSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        log, returns = self.replay.log, self.replay.log.returns().double()
        to_go = _returns_to_go(log)
        center, spread = float(to_go.mean()), float(to_go.std(correction=0))
        spread = spread if spread > 1e-9 * abs(center) else 1.0
        self._scales = {"center": center, "spread": spread, "best": float(returns.max())}
        self._scales["longest"] = log.max_length
        self._shape: dict[str, Any] = {
            "n_cues": 2 + workshop.n_actions,
            "n_inputs": workshop.n_inputs,
            "n_actions": workshop.n_actions,
            "hidden_sizes": list(settings.hidden_sizes),
            "context": min(settings.context, log.max_length),
            "family": "categorical" if workshop.discrete else "gaussian",
            "masked": bool(self.replay.units.masks),
        }
        self.transformer = Transformer(workshop.rng, members=workshop.members, **self._shape)
        self.sampler = Histories(self._shape["context"])

    def extra_fields(self, log: Log) -> dict[str, Any]:
        before = self.replay.actions_of(log).roll(1, 0)
        return {"to_go": _returns_to_go(log), "t": log.t.long(), "previous_action": before}

    def transformer_loss(self, batch: Batch) -> Tensor:
        before = batch.previous_action
        before = before if before.is_floating_point() else one_hot(before, self._shape["n_actions"])
        cues = cues_of(batch.to_go, batch.t, before * (batch.t > 0)[..., None], self._scales)
        policy = self.transformer(cues, batch.state, batch.real)
        return -policy.log_prob(batch.action.flatten(1, 2)).view_as(batch.reward)

    def heads(self, member: int) -> list[Head]:
        config = {"shape": self._shape, "scales": self._scales}
        weights = weights_of(member, {"transformer": self.transformer})
        return [TransformerHead.restore(config, weights)]
