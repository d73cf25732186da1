"""Acting through an episode, which a policy that remembers must be told about."""

from collections.abc import Callable
from typing import Any

import numpy as np

from orlbook._utils.errors import InputError


class Episode:
    """What `Policy.start_episode` returns: one episode, or several side by side.

        episode = policy.start_episode()
        while not done:
            state, reward, done = step(episode.act(state))
            episode.observe(reward)

    Args:
        act: As `Policy.act`.
        remember: For a policy with a memory. It gets the [n, ...] actions, [n] rewards and [n]
            flags of the episodes that go on.
        action_rank: 0 if one action is a label, and 1 if it is a vector.
    """

    def __init__(
        self,
        act: Callable[..., Any],
        remember: Callable[[np.ndarray, np.ndarray, np.ndarray], None] | None = None,
        action_rank: int = 0,
    ) -> None:
        self._act, self._remember, self._rank = act, remember, action_rank
        self._pending: np.ndarray | None = None

    def act(self, observations: Any, **options: Any) -> Any:
        """Choose the next action.

        Args:
            observations: The present state, or one for each episode that is still going on.
            options: `sample`, `seed` and `allowed`, as for `Policy.act`.

        Returns:
            What `Policy.act` returns.

        Raises:
            InputError: If the states do not suit the policy, or it has a memory and the last
                action's reward was not observed.
        """
        if self._pending is not None:
            raise InputError("call observe(reward) after each action: this policy remembers both")
        actions = self._act(observations, **options)
        if self._remember:
            taken = np.array(actions)
            self._pending = taken if taken.ndim > self._rank else taken[None]
        return actions

    def observe(self, reward: Any, *, done: Any = False) -> None:
        """Say what the last action earned.

        Args:
            reward: A number, or one for each episode.
            done: Among episodes side by side, a flag for each. Those that are done are left out of
                the next call of `act`.

        Raises:
            InputError: If the policy has a memory, and there was no action, or the rewards are not
                one finite number for each episode.
        """
        if self._remember is None:
            return
        if (taken := self._pending) is None:
            raise InputError("observe takes the reward of an action: call act first")
        try:
            rewards = np.broadcast_to(np.asarray(reward, float), len(taken)).copy()
            going_on = ~np.broadcast_to(np.asarray(done, bool), len(taken))
            if not np.isfinite(rewards).all():
                raise ValueError
        except (TypeError, ValueError) as error:
            raise InputError(
                f"observe needs a finite reward, and a flag, for each of {len(taken)} episodes; "
                f"got {reward!r:.60} and {done!r:.60}"
            ) from error
        self._remember(taken, rewards, going_on)
        self._pending = None
