"""TD3+BC and IQL written by hand in JAX, with orlbook's networks and losses.

A round of updates is one jitted `scan`, under `vmap` if there are several seeds. Its random numbers
are drawn at once beforehand, a transition is one row to gather, and the state is donated.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads as w

RATE, POLYAK, N_INPUTS, N_ACTIONS = 1e-3, 0.02, 17, 6
LAYER_NORM = w.WORKLOADS[sys.argv[1]].whole  # as orlbook has by default
Tree = Any


def network(key: jax.Array, *sizes: int) -> Tree:
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.random.uniform(k, (n, m), minval=-1) / n**0.5, jnp.zeros(m))
        for k, (n, m) in zip(keys, pairwise(sizes), strict=True)
    ]


def forward(layers: Tree, x: jax.Array, *, normed: bool = False) -> jax.Array:
    for weight, bias in layers[:-1]:
        x = x @ weight + bias
        x = jax.nn.relu(jax.nn.standardize(x) if normed else x)
    return x @ layers[-1][0] + layers[-1][1]


def values(critics: Tree, state: jax.Array, action: jax.Array) -> list[jax.Array]:
    x = jnp.concatenate([state, action], -1)
    return [forward(critic, x, normed=LAYER_NORM)[:, 0] for critic in critics]


def descend(learner: Tree, name: str, loss: Callable[[Tree], jax.Array]) -> Tree:
    """One step of Adam."""
    weights, (count, mean, square) = learner[name], learner["adam"][name]
    value, slope = jax.value_and_grad(loss)(weights)
    count += 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slope)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, slope)
    size, root = RATE / (1 - 0.9**count), jnp.sqrt(1 - 0.999**count)
    weights = jax.tree.map(
        lambda p, m, v: p - size * m / (jnp.sqrt(v) / root + 1e-8), weights, mean, square
    )
    adam, losses = {name: (count, mean, square)}, {name: learner["losses"][name] + value}
    return learner | {
        name: weights,
        "adam": learner["adam"] | adam,
        "losses": learner["losses"] | losses,
    }


def trail(learner: Tree) -> Tree:
    fast = {name: learner[name] for name in learner["target"]}
    slow = jax.tree.map(lambda a, b: a + POLYAK * (b - a), learner["target"], fast)
    return learner | {"target": slow}


def columns(rows: jax.Array) -> tuple[jax.Array, ...]:
    state, action, next_state = jnp.split(rows[:, 2:], [N_INPUTS, N_INPUTS + N_ACTIONS], 1)
    return state, action, rows[:, 0], next_state, rows[:, 1]


def bellman(state: jax.Array, action: jax.Array, y: jax.Array, critics: Tree) -> jax.Array:
    return sum(0.5 * jnp.mean((q - y) ** 2) for q in values(critics, state, action))


def td3bc(learner: Tree, rows: jax.Array, noise: jax.Array, *, with_actor: bool) -> Tree:
    state, action, reward, next_state, discount = columns(rows)
    ahead = jnp.tanh(forward(learner["target"]["actor"], next_state))
    ahead = jnp.clip(ahead + jnp.clip(0.2 * noise, -0.5, 0.5), -1, 1)
    y = reward + discount * jnp.minimum(*values(learner["target"]["critic"], next_state, ahead))
    learner = descend(learner, "critic", partial(bellman, state, action, y))

    def actor_loss(actor: Tree) -> jax.Array:
        own = jnp.tanh(forward(actor, state))
        (q,) = values(learner["critic"][:1], state, own)
        weight = 2.5 / jax.lax.stop_gradient(jnp.abs(q).mean())
        return jnp.mean((own - action) ** 2) - weight * q.mean()

    return trail(descend(learner, "actor", actor_loss) if with_actor else learner)


def iql(learner: Tree, rows: jax.Array) -> Tree:
    state, action, reward, next_state, discount = columns(rows)
    q = jnp.minimum(*values(learner["target"]["critic"], state, action))

    def value_loss(value: Tree) -> jax.Array:
        u = q - forward(value, state)[:, 0]
        return jnp.mean(jnp.where(u < 0, 0.3, 0.7) * u**2)

    learner = descend(learner, "value", value_loss)
    here, ahead = (forward(learner["value"], x)[:, 0] for x in (state, next_state))
    weight = jnp.exp(jnp.minimum((q - here) / 0.3, np.log(100)))

    def actor_loss(actor: Tree) -> jax.Array:
        layers, log_std = actor[0], jnp.clip(actor[1], -5, 2)
        z = (action - jnp.tanh(forward(layers, state))) * jnp.exp(-log_std)
        return jnp.mean(weight * (0.5 * z**2 + log_std + 0.5 * np.log(2 * np.pi)).sum(-1))

    learner = descend(learner, "actor", actor_loss)
    y = reward + discount * ahead
    return trail(descend(learner, "critic", partial(bellman, state, action, y)))


def start(workload: w.Workload, key: jax.Array) -> Tree:
    keys, hidden = jax.random.split(key, 4), (workload.width,) * 2
    parts = {
        "actor": network(keys[0], N_INPUTS, *hidden, N_ACTIONS),
        "critic": [network(k, N_INPUTS + N_ACTIONS, *hidden, 1) for k in keys[1:3]],
    }
    trailed = ["actor", "critic"] if workload.kind == "td3bc" else ["critic"]
    if workload.kind == "iql":
        parts["actor"] = parts["actor"], -jnp.ones(N_ACTIONS)
        parts["value"] = network(keys[3], N_INPUTS, *hidden, 1)
    zeros = partial(jax.tree.map, jnp.zeros_like)
    return parts | {
        "target": {name: jax.tree.map(jnp.copy, parts[name]) for name in trailed},
        "adam": {name: (jnp.zeros(()), zeros(x), zeros(x)) for name, x in parts.items()},
        "losses": {name: jnp.zeros(()) for name in parts},
    }


def train(kind: str, updates: int, table: jax.Array, learner: Tree, key: jax.Array) -> Tree:
    """TD3+BC's actor moves on every second step, so its scan is over pairs and needs no branch."""
    shape, keys = (updates // 2, 2) if kind == "td3bc" else (updates,), jax.random.split(key)
    picks = jax.random.randint(keys[0], (*shape, w.BATCH), 0, len(table))
    if kind == "iql":
        return jax.lax.scan(lambda x, rows: (iql(x, table[rows]), None), learner, picks)[0]

    def pair(learner: Tree, drawn: tuple[jax.Array, jax.Array]) -> tuple[Tree, None]:
        for i in range(2):
            learner = td3bc(learner, table[drawn[0][i]], drawn[1][i], with_actor=i == 0)
        return learner, None

    noise = jax.random.normal(keys[1], (*picks.shape, N_ACTIONS))
    return jax.lax.scan(pair, learner, (picks, noise))[0]


def build(workload: w.Workload) -> Callable[[int], None]:
    data = w.transitions(discrete=False)
    state, discount = data["observations"], w.GAMMA * ~data["terminals"]
    parts = data["rewards"], discount, state, data["actions"], np.roll(state, -1, 0)
    table, rng = jnp.asarray(np.column_stack(parts), jnp.float32), np.random.default_rng(0)
    several = workload.n_seeds > 1

    def keys(seed: int) -> jax.Array:
        return jax.random.split(jax.random.key(seed), (workload.n_seeds,) if several else ())

    @partial(jax.jit, static_argnums=0, donate_argnums=2)
    def run(updates: int, table: jax.Array, learner: Tree, seed: int) -> Tree:
        one = partial(train, workload.kind, updates, table)
        return (jax.vmap(one) if several else one)(learner, keys(seed))

    first = partial(start, workload)
    learner = (jax.vmap(first) if several else first)(keys(0))

    def work(updates: int) -> None:
        nonlocal learner
        # A whole run is scans of a thousand updates, so that compiling stays off its clock.
        for length in [1000] * max(updates // 1000, 1) if workload.whole else [updates]:
            learner = jax.block_until_ready(run(length, table, learner, rng.integers(2**31)))
        assert all(np.isfinite(x).all() for x in learner["losses"].values())

    return work


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # XLA has a thread for each core
    w.serve(build)
