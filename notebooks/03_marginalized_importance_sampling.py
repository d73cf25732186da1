# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Marginalized importance sampling
#
# Why should it matter how a patient *came* to be in a state, if the state is all that matters?
#
# Importance sampling asks how likely a whole history is under the target, and pays for it with a
# variance that can grow geometrically. In this chapter you will weight *states* instead of
# histories, learn those weights in four ways, and see what the escape costs. Then every estimator
# of this part meets on common ground.
#
# **Needs:** [chapter 2](02_off_policy_evaluation.ipynb). **Reading time:** an hour and a quarter.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_episodes: int = 1000  # in the corridor's log
n_repeats: int = 30  # fresh logs behind each measured error
ratio_steps: int = 2000  # gradient steps for each learned ratio

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch

from orlbook import mdp, ope, plots, policies, tasks
from orlbook.book import agree, check, claim, conclude, figure, record, setup, solution

device = setup("03_marginalized_importance_sampling", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Many histories, one state
#
# The *Graph* task has two states at each step, upper and lower. The action "up" heads for the next
# upper state, which pays 1, and "down" for the next lower one, which pays $-1$. One move in ten
# slips to the other state. The behavior policy tosses a coin, and the target goes up four times in
# five, so the ratio $\rho$ of an action is 1.6 or 0.4.
#
# By step 20 a million sequences of actions can lead to the upper state, with very different
# weights. Yet what happens next depends only on the state and the action. So write $d_t^\pi(s)$ for
# the probability that policy $\pi$ is in state $s$ at step $t$, its **state marginal**, and define
# the **density ratio**
#
# $$
# \omega_t(s) = \frac{d_t^{\pi_e}(s)}{d_t^{\pi_b}(s)} . \tag{3.1}
# $$
#
# > **Proposition 3.1 (only the last state matters).** Assume coverage, a Markov state, and
# > policies that look only at that state. Then
# > $\omega_t(s)$ is the mean of $w_{t-1}$ over the logged histories that end in $s$, and
# >
# > $$ \mathbb{E}_{\pi_e}[r_t] = \mathbb{E}_{\pi_b}\big[\,\omega_t(s_t)\, \rho_t\, r_t\big] . \tag{3.2} $$
#
# *Proof.* In Proposition 2.1, let $x$ be 1 if $s_t = s$ and 0 otherwise. Then the mean of
# $w_{t-1}\, x$ is $d_t^{\pi_e}(s)$, and dividing by the chance of $s_t = s$ makes it the
# conditional mean. Next, PDIS uses $w_{t-1}\, \rho_t\, r_t$. Given $s_t$, a Markov state makes
# $\rho_t\, r_t$ independent of the past, so we may replace $w_{t-1}$ by its conditional mean. ∎
#
# The ratio keeps the part of the weight that matters and averages the rest away, which
# statisticians call *marginalizing*. An average never varies more than the things that it averages.
# Here it varies a great deal less.

# %% tags=["hide-input"]
graph = tasks.graph(30, behavior=0.5, target=0.8, slip=0.1).to(device)
log = graph.collect(200, rng)
products = log.padded(ope.importance_weights(log, graph.target).log_w.exp()).cpu()

d_e, d_b = (mdp.state_marginals(graph.mdp, pi, horizon=30) for pi in (graph.target, graph.behavior))
marginal = log.padded((d_e / d_b)[log.t, log.state]).cpu()

fig, ax = plt.subplots()
steps = np.arange(1, 30)
lines = ax.semilogy(steps, products[:, :-1].T, color=plots.color("is"), lw=0.5, alpha=0.25)
lines[0].set(label="history weights $w_{t-1}$ of 200 episodes", alpha=1)
lines = ax.plot(steps, torch.stack(marginal[:, 1:].aminmax(dim=0), 1), color=plots.color("forward"))
lines[0].set(label=r"$\omega_t$ of the two states")
ax.set(xlabel="step $t$", ylabel="weight")
ax.legend(loc="lower left")
figure(
    "3.1",
    "Weights of histories and weights of states, on a Graph of 30 steps.",
    alt="The weights of 200 histories fan out over many orders of magnitude. The two weights "
    "of the states are flat lines near 1.",
)

# %% [markdown]
# The history weights fan out over many orders of magnitude, while $\omega_t$ takes the same two
# values for ever. But there is a catch. The product needed only the two policies, which we know.
# The marginal depends on the transitions, which we do not. We will have to *estimate the weights*.
#
# ### One step at a time
#
# Marginals obey a recursion:
#
# $$
# d_{t+1}^{\pi_e}(s') = \sum_s d_t^{\pi_e}(s)\, P_{\pi_e}(s' \mid s) . \tag{3.3}
# $$
#
# We can run it on the log ([Xie et al., 2019](bibliography.md#xie2019)). Suppose that the target is
# in some state with the probability 0.6, and three logged rows are there at this step, with the
# ratios 1.6, 1.6 and 0.4. Give each row a third of the mass, times its ratio: 0.32, 0.32 and 0.08.
# Each row then carries its share to its own next state. The shares are right only on average, so
# once in each step we rescale them all to sum to 1, as WIS does. Only *one* ratio is ever used at a
# time.

# %%
rho = graph.target[log.state, log.action] / log.behavior_prob
mass, value = graph.mdp.start, 0.0
for t in range(graph.horizon):
    now = log.t == t
    state = log.state[now]
    share = mass[state] * rho[now] / torch.bincount(state)[state]
    share = share / share.sum()
    value += graph.gamma**t * share @ log.reward[now]
    mass = torch.zeros_like(mass).index_add(0, log.next_state[now], share)

record(marginalized=value, exact=graph.value())

# %% tags=["hide-input"]
estimate = ope.marginal_is(log, graph.target, gamma=graph.gamma)
agree("Our stepwise estimate is the library's", value, estimate.value)
record(std_error=estimate.std_error, show=False)


def estimates(log, task, names):
    """The named estimates from one log. Every Q is fitted from that log."""
    target, gamma = task.target, task.gamma
    weights = ope.importance_weights(log, target)
    critic = ope.cross_fit_model(log, target, rng, gamma=gamma) if "wdr" in names else None
    recipes = {
        "is": lambda: ope.ordinary_is(weights, gamma=gamma),
        "wis": lambda: ope.weighted_is(weights, gamma=gamma),
        "pdis": lambda: ope.per_decision_is(weights, gamma=gamma),
        "pdwis": lambda: ope.per_decision_wis(weights, gamma=gamma),
        "dr": lambda: ope.doubly_robust(weights, critic, gamma=gamma),
        "wdr": lambda: ope.weighted_dr(weights, critic, gamma=gamma),
        "mrdr": lambda: ope.doubly_robust(
            weights, ope.cross_fit_mrdr(weights, target, rng, gamma=gamma), gamma=gamma
        ),
        "magic": lambda: ope.magic(
            weights, ope.cross_fit_model(log, target, rng, gamma=gamma, shrinkage=0), gamma=gamma
        ),
        "dm": lambda: ope.fit_model(log, target, gamma=gamma).estimate,
        "forward": lambda: ope.marginal_is(log, target, gamma=gamma),
    }
    return {name: recipes[name]().value.item() for name in names} | {"ess": weights.ess().item()}


def relative_mse(task, n, names):
    """Mean squared error over the squared true value, and the median ESS, from fresh logs."""
    task = task.to(device)
    runs = pd.DataFrame([estimates(task.collect(n, rng), task, names) for _ in range(n_repeats)])
    errors = (runs[list(names)] / task.value().item() - 1).pow(2).mean()
    return pd.concat([errors, runs[["ess"]].median()])


# %% [markdown]
# If no two episodes ever share a state, every count is 1, and this is just PDWIS. The gain comes
# from episodes that *meet*.
#
# Does it lift the curse? We lengthen the Graph, with no discount, and measure each estimator's mean
# squared error as a share of the squared true value. For PDIS a few dozen logs would not do, since
# its error lies in a tail that they would miss. The library computes its variance exactly, by
# (2.15).


# %% tags=["hide-input"]
def against_horizon(make_task):
    rows = {}
    for horizon in 4, 8, 16, 32, 64:
        task = make_task(horizon).to(device)
        how = {"gamma": 1.0, "horizon": horizon}
        variance = ope.pdis_variance(task.mdp, task.behavior, task.target, **how)
        rows[horizon] = relative_mse(task, 200, ("pdwis", "forward", "dm"))
        rows[horizon]["pdis"] = (variance / 200 / task.value() ** 2).item()
    return pd.DataFrame(rows).T.rename_axis("horizon")


def long_graph(horizon):
    return tasks.graph(horizon, behavior=0.5, target=0.8, slip=0.1, gamma=1.0)


by_horizon = against_horizon(long_graph)
shown = {name: plots.label(name) for name in ("pdis", "pdwis", "forward", "dm")}
record(by_horizon=by_horizon[list(shown)].rename(columns=shown), digits=2)
growth = by_horizon.loc[64] / by_horizon.loc[8]
claim(
    "On Graph, the marginalized relative MSE is no larger at horizon 64 than at 8",
    growth["forward"],
    below=1,
    needs_full_size=True,
)
claim(
    "On Graph at horizon 64, PDWIS has over 20 times the marginalized MSE",
    by_horizon.loc[64, "pdwis"] / by_horizon.loc[64, "forward"],
    above=20,
    needs_full_size=True,
)

# %% [markdown]
# The error of PDIS explodes, and that of PDWIS creeps up. The relative error of the marginalized
# estimate, labeled "forward equation", *falls* with the horizon. Each step adds its own small,
# nearly independent error, so the variance grows like $H$, while the squared value grows like
# $H^2$. The fitted model of [chapter 2](02_off_policy_evaluation.ipynb), labeled DM, does the same,
# with about half the error.
#
# ### Where it does not help
#
# We should be suspicious of a task that gives so good an answer. In the Graph the next state
# depends only on the last action, so the two policies never drift apart, and $\omega_t$ stays
# small. Take a task with a memory instead: a tightrope. Each step on the rope pays 1, and whoever
# falls stays down. The behavior policy falls half of the time, and the target once in a hundred
# steps. The table gives the mean estimate over fresh logs of 200 episodes.


# %% tags=["hide-input"]
def tightrope(horizon):
    """State 0 is the rope, and 1 the ground. Action 1 falls."""
    moves = torch.tensor([[[1, 0], [0, 1]], [[0, 1], [0, 1]]]).double()
    rope = mdp.MDP(moves, moves[..., 0], moves[0, 0], torch.zeros(2).bool())
    steady = moves.new_tensor([[0.99, 0.01], [0.5, 0.5]])
    return tasks.Task(rope, rope.uniform_policy(), steady, horizon=horizon)


def mean_estimates(task):
    runs = [estimates(task.collect(200, rng), task, ("forward", "dm")) for _ in range(n_repeats)]
    d_e, d_b = (
        mdp.state_marginals(task.mdp, pi, horizon=task.horizon)[-1, 0]
        for pi in (task.target, task.behavior)
    )
    means = pd.DataFrame(runs).mean()
    return {
        "largest omega": (d_e / d_b).item(),
        "exact": task.value().item(),
        "forward equation": means["forward"],
        "model": means["dm"],
    }


on_the_rope = pd.DataFrame({h: mean_estimates(tightrope(h).to(device)) for h in (4, 8, 16, 64)}).T
record(tightrope=on_the_rope.rename_axis("horizon"), digits=3)
claim(
    "On a tightrope of 64 steps, the marginalized estimate averages under half of the truth",
    on_the_rope.loc[64, "forward equation"] / on_the_rope.loc[64, "exact"],
    below=0.5,
)

# %% [markdown]
# Only one history leads to "still on the rope", so there is nothing to average, and $\omega_t$ is
# the whole product, $1.98^t$. After about eight steps none of the 200 logged walkers is left, and
# the estimate stops growing. *Marginalizing lifts the curse only if $\omega$ stays bounded as the
# horizon grows.* That is, the log must keep visiting the states of the target.
#
# The model does well here for another reason: it pools the steps, and we gave it one state for the
# whole rope. Number the places along the rope, as [chapter 4](04_distribution_shift.ipynb) will,
# and it has no rows for the far end either (exercise 3.6).

# %% [markdown]
# ## One ratio for all time
#
# A separate ratio for every step wastes data when the same states recur, and is impossible when the
# process never ends. [Chapter 1](01_mdp_basics.ipynb) gave us the tool to merge the steps: the
# occupancy $d^{\pi_e}$. Let $\nu$ be the distribution of the states in the log's rows, and define
# ([Liu et al., 2018](bibliography.md#liu2018))
#
# $$
# \omega(s) = \frac{d^{\pi_e}(s)}{\nu(s)}, \qquad \text{so that} \qquad
# J = \frac{\mathbb{E}_\nu\big[\omega(s)\, \rho\, r\big]}{1-\gamma} \tag{3.4}
# $$
#
# by (1.9). Note that the question has changed. This $J$ is the discounted return over an *infinite*
# horizon, not that of an episode as the log cut it. Estimates of different quantities should never
# be compared.
#
# > **Proposition 3.2 (the forward equation).** Let $\gamma < 1$, and let $\nu$ be positive in every
# > state. Then $\omega$ is the only solution of
# >
# > $$ \nu(s')\,\omega(s') = (1-\gamma)\, d_0(s') + \gamma \sum_s \nu(s)\,\omega(s)\, P_{\pi_e}(s' \mid s) . \tag{3.5} $$
#
# *Proof.* With $d = \nu\,\omega$ this is (1.8), which the occupancy obeys. Suppose that another
# $d'$ does too. Then $d - d' = \gamma P_{\pi_e}^\top (d - d')$. Moving mass along a Markov chain
# can cancel positive against negative but cannot create either, so
# $\sum |d - d'| \le \gamma \sum |d - d'|$, and the difference is zero. ∎
#
# Think of a fluid. What is in a state was either poured in at the start or flowed in from a
# neighbor. Bellman's equation carries *value backwards* in time, and this **forward equation**
# carries *mass forwards*.
#
# Our example is a corridor of eight states. Everyone starts at the left end, and the reward grows
# towards the right. The behavior policy wanders at random, and the target goes right three times in
# four. A move fails one time in five.

# %%
place = torch.arange(8, device=device)
identity = torch.eye(8, dtype=torch.float64, device=device)
aimed = torch.stack([identity[(place - 1).clamp(min=0)], identity[(place + 1).clamp(max=7)]], 1)
world = mdp.MDP(
    transitions=0.8 * aimed + 0.2 * identity[:, None],
    rewards=(place.double() / 7)[:, None].expand(8, 2),
    start=identity[0],
    terminal=place < 0,
)
gamma, behavior, target = 0.9, world.uniform_policy(), identity.new_tensor([[0.25, 0.75]] * 8)
truth = mdp.expected_return(world, target, gamma=gamma)
corridor = tasks.collect(world, behavior, n_episodes, rng, horizon=60)

# %%
nu = mdp.state_marginals(world, behavior, horizon=60).mean(0)
flow = identity - gamma * world.state_transitions(target).T
omega = torch.linalg.solve(flow, (1 - gamma) * world.start) / nu

# %% tags=["hide-input"]
fig, (left, right) = plt.subplots(1, 2, figsize=(8, 3))
x, d_target = np.arange(8), (nu * omega).cpu()
left.bar(x - 0.2, nu.cpu(), 0.4, color=plots.color("behavior"), label=r"the log, $\nu$")
left.bar(x + 0.2, d_target, 0.4, color=plots.color("target"), label=r"the target, $d^{\pi_e}$")
left.set(xlabel="state", ylabel="probability", ylim=(0, 0.29))
left.legend(ncols=2, loc="upper center")
right.plot(omega.cpu(), "o-", color=plots.color("truth"))
right.axhline(1, color="0.7", lw=1)
right.set(xlabel="state", ylabel=r"ratio $\omega$")
figure(
    "3.2",
    "Where the log and the target spend their time in the corridor, and the ratio of the two.",
    alt="Bars for eight states. The log's share falls from left to right, while the target's "
    "is high at both ends. Their ratio is near 1 on the left and rises at the far right.",
)
agree("Our solution is the library's ratio", omega, ope.state_ratio(world, target, nu, gamma=gamma))

# %% [markdown]
# The target's occupancy is high at the left because it starts there, and at the right because it
# ends up there. The ratio says how much to count each logged row.
#
# That solve used the true transitions. `ope.solve_forward` does the same with the log's own flows,
# each row counting in proportion to $\rho$, and returns $\omega(s)\,\rho$ for every row.
#
# > **Common mistake.** $\nu$ is the distribution that the rows are *really* drawn from. A row
# > picked uniformly from a log does not follow the discounted occupancy $d^{\pi_b}$; that would
# > take weights $\gamma^t$. Dividing by the wrong one gives a wrong answer however large the log.


# %% tags=["hide-input"]
def value_of(ratios):
    return ope.ratio_estimate(corridor, ratios, gamma=gamma).value


rho = target[corridor.state, corridor.action] / corridor.behavior_prob
exact_rows = omega[corridor.state] * rho
wrong = ope.state_ratio(world, target, mdp.occupancy(world, behavior, gamma=gamma), gamma=gamma)
values = {
    "exact": truth,
    "true ratio": value_of(exact_rows),
    "ratio solved from the log": value_of(ope.solve_forward(corridor, target, gamma=gamma)),
    "ratio to the discounted occupancy": value_of(wrong[corridor.state] * rho),
}
values["no ratio of states"] = value_of(rho)
record(corridor=pd.Series(values))

# %% [markdown]
# Each estimate uses (3.4), with the rows' weights rescaled to average 1. The ratio solved from the
# log can beat the true one, as it does at the default seed, because it also corrects for the states
# that this log happened to visit too often. The last row corrects the actions and ignores the
# states. It is the baseline that a learned ratio has to beat.
#
# ### From samples
#
# A linear solve needs a table of all states. To get beyond tables we need an update that looks at
# one row at a time, as temporal-difference learning does for values. Read the forward equation as
# bookkeeping. For a logged row $(s, a, s')$ and a logged start $s_0$, with a step size $\eta$:
#
# - add $\eta\,\gamma\,\rho\,\omega(s)$ at $s'$: the inflow from a neighbor;
# - add $\eta\,(1-\gamma)$ at $s_0$: the inflow from the start;
# - subtract $\eta\,\omega(s)$ at $s$: the left-hand side.
#
# On average the change at each state is $\eta$ times the right-hand side minus the left, so the
# updates come to rest exactly where the equation holds.

# %%
learned = torch.ones_like(omega)
for k in range(ratio_steps):
    rows = torch.as_tensor(rng.integers(corridor.n_steps, size=512), device=device)
    s, s_next = corridor.state[rows], corridor.next_state[rows]
    change = (1 - gamma) * 512 * world.start
    change.index_add_(0, s_next, gamma * rho[rows] * learned[s])
    change.index_add_(0, s, -learned[s])
    learned += 2 * (1 - k / ratio_steps) * change / 512

record(sampled=pd.DataFrame({"exact": omega.cpu(), "from samples": learned.cpu()}).T, digits=3)

# %% [markdown]
# ### COP-TD, and what it really learns
#
# Another update looks simpler. If $c(s)$ is the right weight for a state, then $\rho\, c(s)$ is
# the right weight for arriving in $s'$ from it. **Discounted COP-TD** ([Gelada and Bellemare,
# 2019](bibliography.md#gelada2019)) moves $c(s')$ towards that, and towards 1 by the share
# $1-\gamma$:
#
# $$
# c(s') \leftarrow c(s') + \eta\,\big[(1-\gamma) + \gamma\,\rho\, c(s) - c(s')\big]. \tag{3.6}
# $$
#
# Something is missing: the start distribution. No method that never sees $d_0$ can know the
# target's occupancy. So what does it learn? Take $\nu$ to be stationary under $\pi_b$, so that the
# next states are distributed like $\nu$ too. The updates rest where the bracket has mean zero for
# each $s'$. Multiply that condition by $\nu(s')$, and you get (3.5) with $\nu$ *in place of* $d_0$.
# So COP-TD learns the ratio for a target that is started from the log's own states. (The corridor's
# log is not stationary, so there this is only a rough guide.)
#
# > **Common mistake.** COP-TD does not solve the forward equation for every $d_0$, only for
# > $d_0 = \nu$. It can even get the direction wrong. Take two states, where action $a$ leads to
# > state $a$. The start is state 0, $\gamma = 1/2$, the behavior policy tosses a coin, and the
# > target prefers action 1 three to one.

# %% tags=["hide-input"]
pair = mdp.MDP(
    identity[:2, :2].expand(2, 2, 2), 0 * identity[:2, :2], identity[0, :2], place[:2] < 0
)
half = identity.new_tensor([0.5, 0.5])
ratios = {
    "true ratio": ope.state_ratio(pair, target[:2], half, gamma=0.5).tolist(),
    "COP-TD": ope.cop_td_fixed_point(pair, behavior[:2], target[:2], half, gamma=0.5).tolist(),
}
record(two_states=pd.DataFrame(ratios, ["state 0", "state 1"]).T)

# %% [markdown]
# The target spends more time in state 0 than the log does, yet COP-TD weights that state down. This
# is no slip by its authors. They wanted to stabilize off-policy *learning*, which does not need the
# ratio for one particular start. Evaluation does.

# %% [markdown]
# ## No logged probabilities: DICE
#
# Everything so far has used $\rho$, and many logs do not record $\pi_b$. So put the action into the
# ratio too, $\omega(s, a) = d^{\pi_e}(s, a) / \nu(s, a)$. Then
# $J = \mathbb{E}_\nu[\omega\, r]/(1-\gamma)$, and $\pi_b$ appears nowhere. Methods that learn this
# ratio go by the name DICE, for *distribution correction estimation*.
#
# How can we find $\omega$ with no access to $d^{\pi_e}$? For any function $x(s, a)$, completing the
# square gives
#
# $$
# \tfrac12\, \mathbb{E}_\nu[x^2] - \mathbb{E}_{d^{\pi_e}}[x]
# = \tfrac12\, \mathbb{E}_\nu\big[(x - \omega)^2\big] - \tfrac12\, \mathbb{E}_\nu[\omega^2] .
# \tag{3.7}
# $$
#
# So the left side is least at $x = \omega$. Its second expectation is the problem, since we have no
# samples from the target. The trick of **DualDICE** ([Nachum et al.,
# 2019](bibliography.md#nachum2019)) is to think of $x$ as a *reward*, and to let $f$ be the
# target's $Q$ for that reward. Write $f'$ for $f$ at the next state and the target's next action,
# and $f_0$ for $f$ at a start state and the target's first action. Bellman's equation says that
# $x = f - \gamma\,\mathbb{E}[f']$. And the two ways of computing a return, from the occupancy and
# from the start, say that
#
# $$
# \mathbb{E}_{d^{\pi_e}}[x] = (1-\gamma)\, \mathbb{E}[f_0] . \tag{3.8}
# $$
#
# Start states we have. Every $x$ has its $f$, so we may search over $f$ instead.

# %%
f = torch.as_tensor(rng.normal(size=(8, 2)), device=device)  # any function will do
f_mean = (target * f).sum(-1)
occupancy = mdp.occupancy(world, target, gamma=gamma)[:, None] * target

along_the_path = (occupancy * (f - gamma * world.transitions @ f_mean)).sum()
record(along_the_path=along_the_path, from_the_start=(1 - gamma) * world.start @ f_mean)

# %% [markdown]
# One difficulty is left. The first term of (3.7) now squares an *expectation* over the next state,
# and the square of a sample is too large on average (exercise 3.5). The identity
# $x^2/2 = \max_\zeta\, (x\zeta - \zeta^2/2)$ makes it linear again, at the price of a second
# player.
#
# > **Proposition 3.3 (the DICE duality).** Let $\gamma < 1$, let $\nu$ be positive at every pair,
# > and let $f$ and $\zeta$ range over all tables. At the saddle point of
# >
# > $$ \min_f \max_\zeta\ \mathbb{E}_\nu\Big[(f - \gamma f')\,\zeta - \tfrac12 \zeta^2\Big] - (1-\gamma)\,\mathbb{E}[f_0] , \tag{3.9} $$
# >
# > $\zeta$ is the ratio $\omega(s, a)$.
#
# *Proof.* For a given $f$, the best $\zeta$ at each pair is $x = f - \gamma\,\mathbb{E}[f']$, and
# the first term becomes $\frac12 \mathbb{E}_\nu[x^2]$. By (3.8) the whole is then the left side of
# (3.7), which is least at $x = \omega$. ∎
#
# There is another way to read it. The objective is linear in $f$, so at the saddle point the
# coefficient of each $f(s, a)$ must vanish. That condition is the forward equation for $\zeta$.
# So $f$ is the Lagrange multiplier that enforces the forward equation.
#
# In code, one function descends and the other ascends the same loss. Two such players tend to
# circle round the saddle point, so we use no momentum, and average the second one's later iterates.
# Note that `behavior_prob` appears nowhere.

# %%
zeta = torch.ones_like(target, requires_grad=True)  # start from omega = 1, and from its f
f = torch.full_like(target, 1 / (1 - gamma), requires_grad=True)
sides = [{"params": [f]}, {"params": [zeta], "maximize": True}]
players = torch.optim.Adam(sides, lr=0.1, betas=(0.0, 0.999))
history = []
for _ in range(ratio_steps):
    rows = torch.as_tensor(rng.integers(corridor.n_steps, size=1024), device=device)
    s, a, s_next = corridor.state[rows], corridor.action[rows], corridor.next_state[rows]
    f_mean = (target * f).sum(-1)
    residual = f[s, a] - gamma * f_mean[s_next]
    loss = (residual * zeta[s, a] - zeta[s, a] ** 2 / 2).mean()  # equation (3.9)
    loss = loss - (1 - gamma) * world.start @ f_mean
    players.zero_grad()
    loss.backward()
    players.step()
    history.append(zeta.detach().clone())

our_dice = torch.stack(history[ratio_steps // 2 :]).mean(0)[corridor.state, corridor.action]


# %% tags=["hide-input", "nbval-ignore-output"]
def ratio_error(ratios):
    """The mean distance from the exact ratio, over the log's first rows or all of them."""
    return (ratios - exact_rows[: len(ratios)]).abs().mean().item()


ignoring_states = ratio_error(rho)
record(our_dice_value=value_of(our_dice), exact_value=truth, tolerance=0.15, digits=3)
claim(
    "Our DualDICE has under a third of the error of ignoring the states",
    ratio_error(our_dice) / ignoring_states,
    below=1 / 3,
    needs_full_size=True,
)

# %% [markdown]
# ### GenDICE
#
# **GenDICE** ([Zhang et al., 2020](bibliography.md#zhang2020)) starts from the forward equation
# instead. Given a candidate ratio $\tau \ge 0$, the two sides of that equation are two
# distributions over pairs: the mass $q = \nu\,\tau$ that is there, and the mass $p$ that flows in.
# The candidate is right when they coincide, so we minimize their $\chi^2$ divergence,
# $\sum q\,(p/q - 1)^2$.
#
# That has a quotient in it, which samples cannot give. But the same device as before removes it. A
# parabola is the upper envelope of its tangents, $(z - 1)^2 = \max_f\, (z f - f - f^2/4)$, with the
# maximum at $f = 2(z - 1)$. Put $z = p/q$:
#
# $$
# \chi^2(p \,\|\, q) = \max_f\ \mathbb{E}_p[f] - \mathbb{E}_q\big[f + f^2/4\big] . \tag{3.10}
# $$
#
# Both expectations can be sampled from the log, which gives the game
#
# $$
# \begin{aligned}
# \min_\tau \max_{f,\,u}\ & (1-\gamma)\,\mathbb{E}[f_0] + \gamma\,\mathbb{E}_\nu[\tau f'] -
# \mathbb{E}_\nu\big[\tau\,(f + f^2/4)\big] \\
# & + \lambda\,\big(u\,(\mathbb{E}_\nu[\tau] - 1) - u^2/2\big).
# \end{aligned} \tag{3.11}
# $$
#
# The last term, with a number $u$ and a weight $\lambda$, holds the mean of $\tau$ at 1: at the
# best $u$ it is the penalty $\frac\lambda2 (\mathbb{E}_\nu[\tau] - 1)^2$. With $\gamma < 1$ the
# inflow from the start fixes that mean anyway. At $\gamma = 1$ there is no such inflow, any
# multiple of a solution is a solution, and $\tau = 0$ is the easiest to find. Ruling that out lets
# GenDICE estimate the reward per step of a process that never ends.
#
# ### Four learners
#
# Now the library's versions of all four, first with tables. The two DICE methods get a log with its
# probabilities removed. Each learner is fitted four times to the same log, from different random
# draws. The *error of the ratio* is the mean absolute difference, over the rows, between the fits'
# average weight and the exact $\omega(s)\,\rho$. We call a learner *sound* if it aims at the right
# ratio, as all but COP-TD do.

# %% tags=["hide-input", "nbval-ignore-output"]
learners = {
    "forward_sampled": ope.sampled_forward,
    "cop_td": ope.cop_td,
    "dualdice": ope.dual_dice,
    "gendice": ope.gen_dice,
}


def learn(name, log, policy, **options):
    """[fits, rows] ratios."""
    log = replace(log, behavior_prob=None) if "dice" in name else log
    return learners[name](log, policy, rng, gamma=gamma, steps=ratio_steps, **options)


def scores(found):
    rows = {
        plots.label(name): {
            "error of the ratio": ratio_error(fits.mean(0)),
            "value": value_of(fits).item(),
            "lowest fit": min(map(value_of, fits)).item(),
            "highest fit": max(map(value_of, fits)).item(),
        }
        for name, fits in found.items()
    }
    baseline = {"error of the ratio": ignoring_states, "value": value_of(rho).item()}
    exact = {"error of the ratio": 0, "value": truth.item()}
    return pd.DataFrame(rows | {"no ratio of states": baseline, "exact": exact}).T


tables = {name: learn(name, corridor, target) for name in learners}
tabular = scores(tables)
record(tabular=tabular, tolerance=0.15, digits=3)

sound = ("forward_sampled", "dualdice", "gendice")
labels, shortfall = list(map(plots.label, sound)), abs(value_of(rho) - truth).item()
claim(
    "With tables, each sound learner has under a third of the error of ignoring the states",
    tabular["error of the ratio"][labels].max() / ignoring_states,
    below=1 / 3,
    needs_full_size=True,
)
claim(
    "With tables, each closes over half of the gap in value that ignoring the states leaves",
    (tabular.value[labels] - truth.item()).abs().max() / shortfall,
    below=0.5,
    needs_full_size=True,
)

# %% [markdown]
# A network needs only a description of the state. We give it the position as a number.

# %% tags=["hide-input", "nbval-ignore-output"]
position = place.double()[:, None]
described = replace(
    corridor, state=position[corridor.state], next_state=position[corridor.next_state]
)
described, rule = policies.align(described, lambda x: np.tile([0.25, 0.75], (len(x), 1)))

networks = {
    name: learn(name, described, rule, hidden_sizes=(32, 32)) for name in ("dualdice", "gendice")
}
neural = scores(networks)
record(neural=neural, tolerance=0.6, digits=3)


# %% tags=["hide-input"]
def by_state(fits):
    return pd.Series(fits.mean(0).cpu()).groupby(corridor.state.cpu().numpy()).mean()


looks = {"forward_sampled": "o-", "cop_td": "D-", "dualdice": "s--", "gendice": "^-."}
fig, axes = plt.subplots(1, 2, figsize=(8.4, 3.6), sharey=True)
for ax, title, found in zip(axes, ("Tables", "Networks"), (tables, networks), strict=True):
    ax.plot(omega.cpu(), color="0.8", lw=7, label="exact")
    for name, fits in found.items():
        ax.plot(by_state(fits), looks[name], lw=1.2, markersize=4, **plots.style(name))
    ax.set(xlabel="state", title=title)
settled = ope.cop_td_fixed_point(world, behavior, target, nu, gamma=gamma)
axes[0].plot(settled.cpu(), "k:", lw=1, label="COP-TD's fixed point")
axes[0].set_ylabel(r"ratio $\omega$")
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure(
    "3.3",
    "The learned ratios in the corridor, as means over the fits.",
    alt="With tables three learners lie on the exact ratio, and COP-TD lies on its own, "
    "different fixed point. With networks DualDICE still does, and GenDICE falls short at "
    "the last state.",
)

# %% [markdown]
# With tables, three learners trace the exact ratio. COP-TD traces its own fixed point just as
# faithfully, and so overvalues the target: it acts as if episodes began all along the corridor,
# nearer to the rewards.
#
# With networks, at the default seed, DualDICE still finds the value. GenDICE falls short at the far
# end, where the ratio bends sharply, and that is just where the rewards are. Its curve looks
# respectable, yet its *value* is nearer to ignoring the states than to the truth. Its four fits
# agree with each other, so their spread gives no warning. This is one network size and one budget
# of steps, and does not rank the two methods. It shows that a run can end far from its saddle point
# and look settled.
#
# How much do the tables owe to the size of the log? We fit the sound learners again on a hundredth
# of it, and compare the errors of the ratio.

# %% tags=["hide-input", "nbval-ignore-output"]
few = corridor.select(slice(0, max(n_episodes // 100, 2)))
errors = pd.DataFrame(
    {
        "a hundredth of the log": [ratio_error(learn(k, few, target).mean(0)) for k in sound],
        "the whole log": tabular["error of the ratio"][labels].tolist(),
    },
    index=labels,
)
record(ratio_error=errors, tolerance=0.1, digits=2)
claim(
    "Their mean error falls by over half when the log is a hundred times larger",
    errors["the whole log"].mean() / errors["a hundredth of the log"].mean(),
    below=0.5,
    needs_full_size=True,
)

# %% [markdown]
# ## The limits of importance sampling
#
# What drains a log? We try four suspects: policies that differ, many actions, many states, and long
# episodes. We turn one dial at a time, with 200 episodes in each log, and watch both the effective
# sample size and the error. The first and last dials use the Graph. The other two use one random
# MDP with ten steps for each setting. Its target takes a favorite action a third of the time, and
# otherwise acts at random, as the behavior policy always does.

# %% tags=["hide-input"]
names = ("pdis", "pdwis", "forward")


def random_task(n_states, n_actions):
    world = tasks.random_mdp(n_states, n_actions, rng, concentration=2 / n_states)
    favorite = mdp.greedy(world.mean_rewards)
    uniform = world.uniform_policy()
    return tasks.Task(world, uniform, (2 * uniform + favorite) / 3, horizon=10)


dials = {
    "behavior's share of 'up' (target: 0.8)": {
        p: tasks.graph(10, behavior=p, target=0.8, slip=0.1) for p in (0.8, 0.6, 0.4, 0.2, 0.1)
    },
    "actions, with 5 states": {a: random_task(5, a) for a in (2, 4, 8, 16, 32)},
    "states, with 4 actions": {s: random_task(s, 4) for s in (4, 16, 64, 256)},
}
limits = {
    dial: pd.DataFrame({x: relative_mse(task, 200, names) for x, task in settings.items()}).T
    for dial, settings in dials.items()
} | {"horizon": by_horizon}
record(limits=pd.concat(limits), show=False)

fig, axes = plt.subplots(2, 4, figsize=(10.5, 5), sharex="col", sharey="row", height_ratios=(2, 3))
for (top, bottom), (dial, table) in zip(axes.T, limits.items(), strict=True):
    x = np.arange(len(table))
    top.semilogy(x, table["ess"], "o-", color=plots.color("truth"))
    for name in names:
        bottom.semilogy(x, table[name], "o-", **plots.style(name))
    bottom.set_xticks(x, table.index)
    bottom.set_xlabel(dial.replace(" (", "\n("))
axes[0, 0].set_ylabel("median ESS, of 200")
axes[1, 0].set_ylabel(f"relative MSE, {n_repeats} logs")
fig.legend(*axes[1, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
figure(
    "3.4",
    "Four dials, with logs of 200 episodes. Lower errors are better. In the last column "
    "PDIS is exact, and elsewhere its sampled error may be too low.",
    alt="Eight panels, with the effective sample size above and three estimators' errors "
    "below. The effective sample size falls with every dial but the number of states. The "
    "marginalized estimate has the least error wherever the policies differ, and only its "
    "error falls with the horizon.",
)

# %% [markdown]
# Read the columns from the left.
#
# - *Policies that differ* hurt everyone. Marginalizing helps, but it cannot conjure up rows for
#   actions that were rarely taken.
# - *More actions* make each ratio wilder, since the favorite is logged less often. The effect is
#   that of a greater mismatch.
# - *More states* do little harm here. The ratios $\rho$ have the same distribution in every state,
#   so the effective sample size does not depend on the number of states. Episodes do meet less
#   often, and if they never met, the marginalized estimate would be PDWIS. At the default seed it
#   is still ahead with 256 states.
# - *Longer horizons* ruin the history weights. On this forgetful task they spare the marginalized
#   ones.
#
# Marginalizing also has a price, which the next experiment shows.

# %% [markdown]
# ## All estimators side by side
#
# We use the standard tasks of [Voloshin et al. (2019)](bibliography.md#voloshin2019), at a smaller
# scale than theirs, and two by [Thomas and Brunskill (2016)](bibliography.md#thomas2016) that were
# built to make a point.
#
# - In *ModelWin*, three fully visible states recur for twenty steps, so a model is soon accurate.
#   (The two policies are our own choice.)
# - In *ModelFail*, the first action decides the second step's reward, but all states look alike.
#   The observation is *not Markov*: the past matters, and the current observation does not show it.
#
# Every estimator in the table targets the same quantity, the return of an episode. That leaves out
# the learned ratios, which value an infinite horizon; the step-by-step forward equation stands for
# their family. The first row is a Graph with ten steps and 200 episodes, and each of the next six
# changes one thing. The row "and states hidden" takes the one above it and makes all the states
# look alike. The Gridworld is an 8 × 8 field with holes, and its moves never fail.


# %% tags=["hide-input"]
def graph_with(horizon=10, **changes):
    return tasks.graph(horizon, **{"behavior": 0.5, "target": 0.8, "slip": 0.1} | changes)


settings = {
    "Graph": (graph_with(), 200),
    "Graph, 30 episodes": (graph_with(), 30),
    "Graph, 2,000 episodes": (graph_with(), 2000),
    "Graph, 30 steps": (graph_with(30), 200),
    "Graph, far behavior": (graph_with(behavior=0.2), 200),
    "Graph, noisy": (graph_with(slip=0.25, reward_noise=1.0), 200),
    "Graph, last reward only": (graph_with(sparse=True), 200),
    "  and states hidden": (graph_with(sparse=True, n_observations=2), 200),
    "Gridworld": (tasks.gridworld(), 200),
    "ModelWin": (tasks.model_win(), 200),
    "ModelFail": (tasks.model_fail(), 200),
}
everyone = ("is", "wis", "pdis", "pdwis", "dr", "wdr", "mrdr", "magic", "dm", "forward")
contest = pd.DataFrame({k: relative_mse(*setting, everyone) for k, setting in settings.items()}).T
record(contest=contest, show=False)

errors = contest[list(everyone)].rename(columns=lambda name: plots.label(name).split()[0])
behind = np.log10(errors.div(errors.min(axis=1), axis=0))

fig, ax = plt.subplots(figsize=(10, 4.8))
bar = {"label": "MSE over the row's best", "ticks": range(4), "format": lambda x, _: f"{10**x:g}×"}
numbers = {"annot": errors.map("{:.2g}".format), "fmt": "", "annot_kws": {"size": 8}}
sns.heatmap(behind, cmap="rocket_r", vmin=0, vmax=3, linewidths=1, cbar_kws=bar, ax=ax, **numbers)
figure(
    "3.5",
    f"Relative mean squared error over {n_repeats} logs. The lightest cell of a row is its best.",
    alt="A table of eleven tasks by ten estimators. The model is best or nearly so where states "
    "are visible. It and the marginalized estimate are worst in the two rows where they are "
    "hidden.",
)

# %% [markdown]
# With so few logs behind each cell, and heavy-tailed errors, a factor of two means little, and the
# plain estimators are flattered. So read only the large gaps. Where the state is visible, the model
# and MAGIC have several times less error than the estimators that rest on history weights. These
# tasks are small tables, which suits a model. The marginalized estimate keeps up, except on the
# Gridworld. There one row tells the model all about a move, whatever the step, while the
# marginalized estimate starts afresh at each step. Where the state is hidden, the model and the
# marginalized estimate are the worst in the row.
#
# MAGIC was meant to have the best of both, and in those two rows it does not. It improves on the
# model, but at the default seed it has about three to five times the error of WDR. It sees the
# model's bias only as far as that sticks out of WDR's interval, and a wide interval hides much of
# it.
#
# The model's failure is a bias, so *more data do not help*. Here is the root mean squared error on
# ModelFail, over ten logs of each size. The true value is $-0.76$.


# %% tags=["hide-input"]
def error_on_model_fail(n):
    task = tasks.model_fail().to(device)
    runs = pd.DataFrame(
        [estimates(task.collect(n, rng), task, ("dm", "forward", "wdr")) for _ in range(10)]
    )
    return (runs.drop(columns="ess") - task.value().item()).pow(2).mean() ** 0.5


model_fail = pd.DataFrame({n: error_on_model_fail(n) for n in (200, 2000, 20_000)}).T
record(model_fail_rmse=model_fail.rename(columns=plots.label), digits=2)

on_model_win = contest.loc["ModelWin"]
claim(
    "On ModelWin the model has less error than IS, WIS, PDIS, PDWIS, DR and WDR",
    on_model_win["dm"] / on_model_win[["is", "wis", "pdis", "pdwis", "dr", "wdr"]].min(),
    below=1,
    needs_full_size=True,
)
claim(
    "On ModelFail the model is still off by over 1 with 20,000 episodes",
    model_fail.loc[20_000, "dm"],
    above=1,
)
claim(
    "On ModelFail WDR is within 0.05 with 20,000 episodes",
    model_fail.loc[20_000, "wdr"],
    below=0.05,
)

# %% [markdown]
# History weights need only coverage and the right action probabilities. They never assume that the
# state is Markov. Marginalizing merges the histories that end in the same state, and Proposition
# 3.1 allowed that only for a Markov state. In this sense a marginalized estimator is a model in
# disguise (exercise 3.4).

# %% [markdown]
# ## Choosing an estimator
#
# | Your situation | Use | Mind that |
# |---|---|---|
# | Probabilities logged; ESS in the dozens or more, and a mean weight near 1 | cross-fitted WDR | these signs are necessary, and not sufficient: heavy tails can pass them |
# | The ESS has collapsed, the state is Markov, and the log visits the target's states | the fitted model or FQE | where the log does not go, it guesses, and its error grows with the horizon; with features or a network, FQE can diverge |
# | The ESS has collapsed, and the state may hide things | nothing | shorter episodes or a closer policy may still be measurable |
# | No logged probabilities | FQE, DICE, or WDR with estimated ones | all assume that the state holds what the logger saw |
# | A process with no natural end | FQE | with networks DICE is a second opinion; with tables it is the same one |
# | The target takes actions that were never logged | nothing | no estimator can see what is not there |
#
# `orlbook.evaluate` makes such choices and reports what it found. [Chapter
# 11](11_your_own_log.ipynb) shows it at work.

# %% [markdown]
# ## Summary
#
# - If the state is Markov, the weight of a history can be replaced by the weight of its last state.
# - That lifts the curse of horizon only where the ratio of states stays bounded.
# - The ratio solves the forward equation, which can be solved exactly or from samples.
# - COP-TD never sees the start distribution, so it learns the ratio for another start.
# - DualDICE and GenDICE need no logged probabilities, and pay with a saddle-point problem.
# - A marginalized estimator shares the weakness of a model: it is wrong when the state hides
#   something.
#
# So far someone has handed us the target. In the next part we *learn* it, and the learner will seek
# out the very places where evaluation is weakest.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 3.1: averaging cannot hurt
#
# *Derive.* Show that with the *true* ratio, the term $\omega_t\, \rho_t\, r_t$ of (3.2) has no more
# variance than the term $w_{t-1}\, \rho_t\, r_t$ of PDIS. When are they equal?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The two have the same mean, so compare second moments. Given $s_t$, the factors $w_{t-1}$ and
# $\rho_t r_t$ are independent, and
#
# $$
# \mathbb{E}[w_{t-1}^2 \mid s_t] = \omega_t^2 + \operatorname{Var}[w_{t-1} \mid s_t] .
# $$
#
# So the saving is the mean over $s_t$ of $\operatorname{Var}[w_{t-1} \mid s_t]$ times
# $\mathbb{E}[\rho_t^2 r_t^2 \mid s_t]$. It is zero if the state determines the weight wherever a
# reward can be earned, as on the tightrope.
#
# This compares single terms. The variance of their sum also includes the covariances between steps,
# about which the argument says nothing.
#
# </details>

# %% [markdown]
# ### Exercise 3.2: when COP-TD is right
#
# *Derive.* Suppose that the corridor's log is stationary under $\pi_b$. Find a start distribution
# under which COP-TD is right. What happens to its error from the real start as $\gamma \to 1$?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# With a stationary log it solves (3.5) with $\nu$ for $d_0$, so it is right if episodes start from
# the stationary distribution. The start enters with the factor $1-\gamma$, so as $\gamma$ nears 1
# the error fades. The code gives the largest error of the ratio over the states.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    stationary = mdp.stationary_distribution(world, behavior)

    def cop_td_error(world, gamma):
        c = ope.cop_td_fixed_point(world, behavior, target, stationary, gamma=gamma)
        return (c - ope.state_ratio(world, target, stationary, gamma=gamma)).abs().max()

    record(
        from_stationary=cop_td_error(replace(world, start=stationary), 0.9),
        from_the_left=pd.Series({g: cop_td_error(world, g) for g in (0.5, 0.9, 0.99, 0.999)}),
    )

# %% [markdown]
# ### Exercise 3.3: the forward equation
#
# *Implement.* Solve (3.5) for $\omega$.


# %% tags=["exercise"]
def forward_ratio(p_target, start, nu, gamma):
    """[S] ratios. p_target[s, t] is the chance that the target moves from s to t."""
    raise NotImplementedError


check(forward_ratio)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Solve for the occupancy, and divide. Mass flows forwards, so the matrix is transposed.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def forward_ratio(p_target, start, nu, gamma):
        system = torch.eye(len(nu)).to(nu) - gamma * p_target.T
        return torch.linalg.solve(system, (1 - gamma) * start) / nu

    check(forward_ratio)

# %% [markdown]
# ### Exercise 3.4: a model in disguise
#
# *Implement.* Write the estimate of $J$ from a ratio for each row. Then take $\omega(s, a)$ from
# the occupancy of the *fitted model*, and compare the result with that model's own value. What does
# this say about tabular DICE?


# %% tags=["exercise"]
def value_from_ratios(ratios, rewards, gamma):
    """J, from [rows] of omega(s, a) and of rewards. First rescale the ratios to average 1."""
    raise NotImplementedError


check(value_from_ratios)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# They are the same number. With tables, and a log that holds every pair that the target needs, the
# exact DICE solution, the fitted model and FQE are one estimator. They can differ when networks
# stand in for the tables, or when training stops short of the solution.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def value_from_ratios(ratios, rewards, gamma):
        return ratios @ rewards / ratios.sum() / (1 - gamma)

    check(value_from_ratios)
    fit = ope.fit_model(corridor, target, gamma=gamma, horizon="infinite")
    pair_ratio = (1 - gamma) * fit.visits / (fit.counts / corridor.n_steps)
    by_row = pair_ratio[corridor.state, corridor.action]
    record(reweighted=value_from_ratios(by_row, corridor.reward, gamma), model=fit.estimate.value)

# %% [markdown]
# ### Exercise 3.5: one player too few
#
# *Break.* Drop DualDICE's second player, and minimize
# $\tfrac12\mathbb{E}[(f - \gamma f')^2] - (1-\gamma)\,\mathbb{E}[f_0]$ with the *sampled* next
# state inside the square. What extra term does that add, and will more data remove it?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The mean of a square is the square of the mean plus the variance. So the loss gains
# $\frac12 \gamma^2 \operatorname{Var} f'$, which pushes $f$ towards a constant. That is a bias. The
# code solves the problem with exact expectations, as unlimited data would.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    basis = torch.eye(16, dtype=torch.float64, device=device).view(8, 2, 16)
    ahead = (target[..., None] * basis).sum(1)  # the mean over the target's action, per next state
    residuals = basis[:, :, None] - gamma * ahead  # [s, a, s', 16]
    chance = (nu[:, None] * behavior)[..., None] * world.transitions
    squares = torch.einsum("sat,sati,satj->ij", chance, residuals, residuals)
    theta = torch.linalg.solve(squares, (1 - gamma) * world.start @ ahead)

    naive = (world.transitions * (residuals @ theta)).sum(-1)
    naive_value = (nu[:, None] * behavior * naive * world.mean_rewards).sum() / (1 - gamma)
    record(value_with_a_sampled_square=naive_value, value_it_should_give=truth)

# %% [markdown]
# ### Exercise 3.6: a rope with numbered places
#
# *Break.* Give each place on a tightrope of 64 steps a state of its own, and keep the policies and
# the 200 episodes. What does the fitted model say now?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Less than a fifth of the truth, like the marginalized estimate. The log holds rows for only the
# first eight places or so. A model escapes the curse of horizon only if the log covers the target's
# states.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    places = torch.arange(66, device=device)
    ahead = torch.stack([(places + 1).clamp(max=65), torch.full_like(places, 65)], 1)
    moves = torch.nn.functional.one_hot(ahead).double()
    rope = mdp.MDP(moves, (ahead < 65).double(), (places == 0).double(), places < 0)
    steady = rope.uniform_policy()
    steady[:-1] = steady.new_tensor([0.99, 0.01])
    numbered = tasks.Task(rope, rope.uniform_policy(), steady, horizon=64)
    record(numbered_rope=pd.Series(mean_estimates(numbered)).drop("largest omega"), digits=3)

# %% [markdown]
# ## Further reading
#
# [Liu et al. (2018)](bibliography.md#liu2018) named the curse of horizon and proposed the ratio of
# states. [Xie et al. (2019)](bibliography.md#xie2019) analyze the stepwise estimator. [Kallus and
# Uehara (2020)](bibliography.md#kallus2020) combine that ratio with a critic, and show that the
# result has the least variance possible in large logs when the state is Markov. [Nachum and Dai
# (2020)](bibliography.md#nachum2020) derive the whole DICE family from one duality. Our GenDICE
# departs from its paper's game: it puts in the best $u$ rather than learning it.

# %% tags=["hide-input"]
conclude()
