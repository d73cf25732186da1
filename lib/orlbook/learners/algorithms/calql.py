"""Calibrated Q-learning, Cal-QL (Nakamoto et al., 2023, arXiv:2303.05479).

    CQL, with max(Q(s, a'), G) for Q(s, a') in the penalty, wherever a' comes from the policy

G is the discounted return that followed in the log. The penalty then stops pushing the policy's
values down once they are below what the behavior policy earned. So they keep the scale of real
returns, and fine-tuning need not first unlearn them.

Departures from the paper: those of `cql`; an episode that was cut, by a time limit or by the end of
a round of fine-tuning, goes on at the log's mean value; and logged and new rows are drawn alike.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from orlbook.learners.algorithms.cql import CQL, CQLSettings
from orlbook.learners.replay import Batch
from orlbook.logs import Log, transitions
from orlbook.ope.critics import returns_to_go


@dataclass(frozen=True, kw_only=True)
class CalQLSettings(CQLSettings):
    """The settings of `calql`, which are those of `cql`."""

    paper: ClassVar[dict[str, Any]] = CQLSettings.paper | {"warm_up": 0}


class CalQL(CQL):
    settings_type = CalQLSettings

    def extra_fields(self, log: Log) -> dict[str, Any]:
        """G, in the critic's units."""
        gamma, replay = self.settings.gamma, self.replay
        discount = gamma * ~transitions(log, "stationary", gamma=gamma).stops
        reward = log.reward.index_add(
            0, log.last, replay.usual_value * discount[log.last].to(log.reward)
        )
        to_go = (returns_to_go(log, gamma, reward) - replay.offset) / replay.scale
        return {"to_go": to_go.float()}

    def pushed_down(self, q: Tensor, batch: Batch) -> Tensor:
        n_uniform = self.settings.n_action_samples * (self.settings.variant == "H")
        return torch.cat([q[:, :n_uniform], q[:, n_uniform:].maximum(batch.to_go)], 1)
