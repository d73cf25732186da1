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
# variance that grows geometrically. In this chapter you will weight *states* instead of histories,
# learn those weights in four ways, and see what the escape costs. Then every estimator of this part
# meets on common ground.
#
# Needs: chapters 1 and 2. Reading time: 50 minutes.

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
from orlbook.book import claim, conclude, record, setup

device = setup("03_marginalized_importance_sampling", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Many histories, one state
#
# The Graph task has two states at each step, upper and lower. By step 20 there are a million ways
# to arrive in the upper one, each with its own weight. Yet the next reward depends only on the
# state and the action. So write $d_t^\pi(s)$ for the probability that policy $\pi$ is in state $s$
# at step $t$, its **state marginal**, and change measure on that alone:
#
# $$
# \mathbb{E}_{\pi_e}[r_t] = \mathbb{E}_{\pi_b}\big[\,\omega_t(s_t)\, \rho_t\, r_t\big],
# \qquad \omega_t(s) = \frac{d_t^{\pi_e}(s)}{d_t^{\pi_b}(s)} .
# $$
#
# The **density ratio** $\omega_t$ has taken the place of the product $w_{t-1}$. In fact it is the
# average of that product over all the histories that end in $s$:
# $\omega_t(s) = \mathbb{E}_{\pi_b}[w_{t-1} \mid s_t = s]$. It keeps the part of the weight that
# matters and averages the rest away, which statisticians call *marginalizing*.

# %%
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
plt.show()

# %% [markdown]
# The history weights fan out over many orders of magnitude, while $\omega_t$ takes the same two
# values for ever. But there is a catch. The product needed only the two policies, which we know.
# The marginal depends on the transitions, which we do not. We will have to *estimate the weights*.
#
# ### One step at a time
#
# Marginals obey a recursion: $d_{t+1}^{\pi_e}(s') = \sum_s d_t^{\pi_e}(s)\, P_{\pi_e}(s' \mid s)$.
# We can run it on the log. Take the rows that are in state $s$ at step $t$, and share out the
# target's probability of being there among them, in proportion to $\rho$. Each row then carries its
# share to its own next state (Xie, Ma and Wang, 2019). Only *one* ratio is ever used at a time.

# %%
rho = graph.target[log.state, log.action] / log.behavior_prob
mass, value = graph.mdp.start, 0.0
for t in range(graph.horizon):
    now = log.t == t
    state = log.state[now]
    totals = torch.zeros_like(mass).index_add(0, state, rho[now])
    share = mass[state] * rho[now] / totals[state]
    value += graph.gamma**t * share @ log.reward[now]
    mass = torch.zeros_like(mass).index_add(0, log.next_state[now], share)

estimate = ope.marginal_is(log, graph.target, gamma=graph.gamma)
torch.testing.assert_close(estimate.value, value)
record(marginalized=estimate.value, std_error=estimate.std_error, exact=graph.value())

# %% [markdown]
# Does it lift the curse? We lengthen the Graph, with no discount, and measure each estimator's
# error as a share of the true value. The helper below serves the whole chapter.


# %%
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


# %%
def relative_mse(task, n, names):
    """Mean squared error over the squared true value, and the median ESS, from fresh logs."""
    task = task.to(device)
    runs = pd.DataFrame([estimates(task.collect(n, rng), task, names) for _ in range(n_repeats)])
    errors = (runs[list(names)] / task.value().item() - 1).pow(2).mean()
    return pd.concat([errors, runs[["ess"]].median()])


def long_graph(horizon):
    return tasks.graph(horizon, behavior=0.5, target=0.8, slip=0.1, gamma=1.0)


names = ("pdis", "pdwis", "forward")
by_horizon = pd.DataFrame(
    {h: relative_mse(long_graph(h), 200, names) for h in (4, 8, 16, 32, 64)}
).T
record(by_horizon=by_horizon, digits=2)

# %%
growth = by_horizon.loc[64] / by_horizon.loc[8]
claim(
    "On Graph, the marginalized relative MSE is no larger at horizon 64 than at 8",
    growth["forward"],
    below=1,
    needs_full_size=True,
)
claim(
    "On Graph at horizon 64, PDIS has over 50 times the marginalized MSE",
    by_horizon.loc[64, "pdis"] / by_horizon.loc[64, "forward"],
    above=50,
    needs_full_size=True,
)

# %% [markdown]
# The relative error of the marginalized estimate even *falls* with the horizon: each step adds its
# own small, nearly independent error, while the value grows in proportion. We draw this table
# further on.
#
# ## One ratio for all time
#
# A separate ratio for every step wastes data when the same states recur, and is impossible when the
# process never ends. Chapter 1 gave us the tool to merge the steps: the occupancy $d^{\pi_e}$. Let
# $\nu$ be the distribution of the states in the log's rows, and define
#
# $$
# \omega(s) = \frac{d^{\pi_e}(s)}{\nu(s)}, \qquad \text{so that} \qquad
# J = \frac{\mathbb{E}_\nu\big[\omega(s)\, \rho\, r\big]}{1-\gamma} .
# $$
#
# Note that the question has changed. This $J$ is the discounted return over an *infinite* horizon,
# not that of an episode as the log cut it. Estimates of different quantities should never be
# compared.
#
# The occupancy obeys $d^{\pi_e} = (1-\gamma)\, d_0 + \gamma P_{\pi_e}^\top d^{\pi_e}$. Put in
# $d^{\pi_e} = \nu\,\omega$, and you have the **forward Bellman equation**:
#
# $$
# \nu(s')\,\omega(s') = (1-\gamma)\, d_0(s')
# + \gamma \sum_s \nu(s)\,\omega(s)\, P_{\pi_e}(s' \mid s).
# $$
#
# Think of a fluid. What is in a state was either poured in at the start or flowed in from a
# neighbor. The equation of chapter 1 carries *value backwards* in time; this one carries *mass
# forwards*.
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
torch.testing.assert_close(omega, ope.state_ratio(world, target, nu, gamma=gamma))

fig, (left, right) = plt.subplots(1, 2, figsize=(8, 3))
x, d_target = np.arange(8), (nu * omega).cpu()
left.bar(x - 0.2, nu.cpu(), 0.4, color=plots.color("behavior"), label=r"the log, $\nu$")
left.bar(x + 0.2, d_target, 0.4, color=plots.color("target"), label=r"the target, $d^{\pi_e}$")
left.set(xlabel="state", ylabel="probability", ylim=(0, 0.29))
left.legend(ncols=2, loc="upper center")
right.plot(omega.cpu(), "o-", color=plots.color("truth"))
right.axhline(1, color="0.7", lw=1)
right.set(xlabel="state", ylabel=r"ratio $\omega$")
plt.show()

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


# %%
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
record(corridor=pd.Series(values))

# %% [markdown]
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
# An older method looks simpler. If $c(s)$ is the right weight for a state, then $\rho\, c(s)$ is
# the right weight for arriving in $s'$ from it. **Discounted COP-TD** (Gelada and Bellemare, 2019)
# moves $c(s')$ towards that, and towards 1 by the share $1-\gamma$:
#
# $$
# c(s') \leftarrow c(s') + \eta\,\big[(1-\gamma) + \gamma\,\rho\, c(s) - c(s')\big].
# $$
#
# Something is missing: the start distribution. No method that never sees $d_0$ can know the
# target's occupancy. Take $\nu$ to be stationary under $\pi_b$, and multiply the resting condition
# by $\nu(s')$. You get the forward equation with $\nu$ *in place of* $d_0$. So COP-TD learns the
# ratio for a target that is started from the log's own states.
#
# > **Common mistake.** COP-TD does not solve the forward equation for every $d_0$, only for
# > $d_0 = \nu$. It can even get the direction wrong. Take two states, where action $a$ leads to
# > state $a$. The start is state 0, $\gamma = 1/2$, the behavior policy tosses a coin, and the
# > target prefers action 1 three to one.

# %%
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
# That was its authors' aim: they wanted stable off-policy *learning*, for which any such ratio will
# do. For evaluation from a given start it answers another question.
#
# ### DualDICE: no logged probabilities
#
# Everything so far has used $\rho$, and many logs do not record $\pi_b$. So put the action into the
# ratio too, $\omega(s, a) = d^{\pi_e}(s, a) / \nu(s, a)$. Then
# $J = \mathbb{E}_\nu[\omega\, r]/(1-\gamma)$, and $\pi_b$ appears nowhere.
#
# How can we find $\omega$ with no access to $d^{\pi_e}$? For any function $x(s, a)$, complete the
# square to see that
#
# $$
# \tfrac12\, \mathbb{E}_\nu[x^2] - \mathbb{E}_{d^{\pi_e}}[x]
# \quad \text{is least at} \quad x = \omega .
# $$
#
# The second expectation is the problem, since we have no samples from the target. The trick of
# **DualDICE** (Nachum et al., 2019) is to write $x$ as a Bellman residual,
# $x = f - \gamma\,\mathbb{E}[f']$. Here $f = f(s, a)$, and $f'$ is $f$ at the next state and the
# target's next action. Along the target's own trajectory that sum telescopes:
#
# $$
# \mathbb{E}_{d^{\pi_e}}[f - \gamma f'] = (1-\gamma)\, \mathbb{E}[f_0],
# $$
#
# where $f_0$ is $f$ at a start state and the target's first action. Start states we have.

# %%
f = torch.as_tensor(rng.normal(size=(8, 2)), device=device)  # any function will do
f_mean = (target * f).sum(-1)
occupancy = mdp.occupancy(world, target, gamma=gamma)[:, None] * target

along_the_path = (occupancy * (f - gamma * world.transitions @ f_mean)).sum()
torch.testing.assert_close(along_the_path, (1 - gamma) * world.start @ f_mean)

# %% [markdown]
# One difficulty is left. The first term squares an *expectation* over the next state, and the
# square of a sample is too large on average (exercise 4). The identity
# $x^2/2 = \max_\zeta\, (x\zeta - \zeta^2/2)$ makes it linear again, at the price of a second
# player:
#
# $$
# \min_f \max_\zeta\ \mathbb{E}_\nu\big[(f - \gamma f')\,\zeta - \zeta^2/2\big]
# - (1-\gamma)\,\mathbb{E}[f_0].
# $$
#
# One function descends, the other ascends, and at the saddle point $\zeta = x = \omega$.
#
# **GenDICE** (Zhang et al., 2020) comes at it from the forward equation. Given a candidate
# $\tau \ge 0$, the two sides of that equation are two distributions, and $\tau$ is right when they
# coincide. A critic $f$ tries to tell them apart, by the $\chi^2$ divergence, and $\tau$ tries to
# stop it:
#
# $$
# \min_\tau \max_{f,\,u}\ (1-\gamma)\,\mathbb{E}[f_0] + \gamma\,\mathbb{E}_\nu[\tau f']
# - \mathbb{E}_\nu\big[\tau\,(f + f^2/4)\big]
# + \lambda\,\big(u\,(\mathbb{E}_\nu[\tau] - 1) - u^2/2\big).
# $$
#
# The last term, with a number $u$ and a weight $\lambda$, holds the mean of $\tau$ at 1. That rules
# out the useless solution $\tau = 0$, so GenDICE works even at $\gamma = 1$, where it estimates the
# reward per step.
#
# Now all four learners, first with tables. The two DICE methods get a log with its probabilities
# removed.

# %%
learners = {
    "forward_sampled": ope.sampled_forward,
    "cop_td": ope.cop_td,
    "dualdice": ope.dual_dice,
    "gendice": ope.gen_dice,
}


def learn(name, log, policy, **options):
    log = replace(log, behavior_prob=None) if "dice" in name else log
    return learners[name](log, policy, rng, gamma=gamma, steps=ratio_steps, **options).mean(0)


def ratio_error(ratios):
    """The mean distance from the exact ratio, over the log's first rows or all of them."""
    return (ratios - exact_rows[: len(ratios)]).abs().mean().item()


def scores(found):
    rows = {plots.label(k): (ratio_error(x), value_of(x).item()) for k, x in found.items()}
    return pd.DataFrame(rows, ["error of the ratio", "value"]).T


# %% tags=["nbval-ignore-output"]
tables = {name: learn(name, corridor, target) for name in learners}
record(tabular=scores(tables), exact_value=truth, tolerance=0.15, digits=3)

# %% [markdown]
# A network needs only a description of the state. We give it the position as a number.

# %% tags=["nbval-ignore-output"]
position = place.double()[:, None]
described = replace(
    corridor, state=position[corridor.state], next_state=position[corridor.next_state]
)
described, rule = policies.align(described, lambda x: np.tile([0.25, 0.75], (len(x), 1)))

networks = {
    name: learn(name, described, rule, hidden_sizes=(32, 32)) for name in ("dualdice", "gendice")
}
neural = scores(networks)
record(neural=neural, tolerance=0.5, digits=3)


# %%
def by_state(ratios):
    return pd.Series(ratios.cpu()).groupby(corridor.state.cpu().numpy()).mean()


fig, axes = plt.subplots(1, 2, figsize=(8, 3.4), sharey=True)
for ax, title, found in zip(axes, ("Tables", "Networks"), (tables, networks), strict=True):
    ax.plot(omega.cpu(), color="0.8", lw=7, label="exact")
    for name, ratios in found.items():
        ax.plot(by_state(ratios), "o-", lw=1.2, markersize=4, **plots.style(name))
    ax.set(xlabel="state", title=title)
    ax.legend(loc="upper left")
settled = ope.cop_td_fixed_point(world, behavior, target, nu, gamma=gamma)
axes[0].plot(settled.cpu(), "k:", lw=1)
axes[0].set_ylabel(r"ratio $\omega$")
plt.show()

# %% [markdown]
# Three learners trace the exact ratio, least well at the far end, where rows are few and a network
# must bend sharply. COP-TD traces the dotted line, its own fixed point, just as faithfully, and so
# overvalues a target that it believes to start half-way down the corridor. Do the learned ratios
# get better with more data?

# %% tags=["nbval-ignore-output"]
few = corridor.select(slice(0, max(n_episodes // 100, 2)))
sound = ("forward_sampled", "dualdice", "gendice")
errors = pd.DataFrame(
    {
        "a hundredth of the log": [ratio_error(learn(k, few, target)) for k in sound],
        "the whole log": [ratio_error(tables[k]) for k in sound],
    },
    index=[plots.label(name) for name in sound],
)
ignoring_states = ratio_error(rho)
record(ratio_error=errors, with_omega_equal_to_one=ignoring_states, tolerance=0.1, digits=2)

# %% tags=["nbval-ignore-output"]
claim(
    "In the corridor, each sound tabular learner has under a third of the error of omega = 1",
    errors["the whole log"].max() / ignoring_states,
    below=1 / 3,
    needs_full_size=True,
)
claim(
    "In the corridor, their mean error falls when the log is a hundred times larger",
    errors["the whole log"].mean() / errors["a hundredth of the log"].mean(),
    below=1,
    needs_full_size=True,
)
claim(
    "In the corridor, neural DualDICE and GenDICE have less error than omega = 1",
    neural["error of the ratio"].max() / ignoring_states,
    below=1,
    needs_full_size=True,
)

# %% [markdown]
# Saddle points are harder to find than minima, and nothing in a DICE run tells you that it has
# arrived. Compare several fits, and check that the ratio averages 1.
#
# ## The limits of importance sampling
#
# Three things drain a log: policies that differ, large spaces, and long episodes. We turn one dial
# at a time, with 200 episodes in each log, and watch both the effective sample size and the error.
# For large spaces we use random MDPs with ten steps. Their target takes a favorite action a third
# of the time, and otherwise acts at random, as the behavior policy always does.


# %%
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

# %%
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
plt.show()

# %% [markdown]
# Read the columns from the left.
#
# - **Policies that differ** hurt everyone. Marginalizing helps a great deal, but it cannot conjure
#   up rows for actions that were rarely taken.
# - **More actions** make each ratio wilder, since the favorite is logged less often. The effect is
#   that of a greater mismatch.
# - **More states** leave the history weights untouched: they never look at a state. It is the
#   *marginalized* estimate that breaks, once there are too few rows per state and step to carry the
#   mass.
# - **Longer horizons** ruin the history weights and spare the marginalized ones.
#
# So marginalizing trades a curse of horizon for a curse of dimension. And it has a second price,
# which the next experiment shows.
#
# ## All estimators side by side
#
# We use the standard tasks of Voloshin et al. (2019), at a smaller scale than theirs, and two by
# Thomas and Brunskill (2016) that were built to make a point.
#
# - In **ModelWin**, three fully visible states recur for twenty steps, so a model is soon accurate.
# - In **ModelFail**, the first action decides the second step's reward, but all states look alike.
#   The observation is *not Markov*: the past matters and the log does not show it.
#
# Every estimator in the table targets the same quantity, the return of an episode. That leaves out
# the learned ratios, which value an infinite horizon; the step-by-step forward equation stands for
# their family. The first row is a Graph with ten steps and 200 episodes, and each of the next rows
# changes one thing.


# %%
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

# %%
errors = contest[list(everyone)].rename(columns=lambda name: plots.label(name).split()[0])
behind = np.log10(errors.div(errors.min(axis=1), axis=0))

fig, ax = plt.subplots(figsize=(10, 4.8))
bar = {"label": "MSE over the row's best", "ticks": range(4), "format": lambda x, _: f"{10**x:g}×"}
numbers = {"annot": errors.map("{:.2g}".format), "fmt": "", "annot_kws": {"size": 8}}
sns.heatmap(behind, cmap="rocket_r", vmin=0, vmax=3, linewidths=1, cbar_kws=bar, ax=ax, **numbers)
ax.set_title(f"Relative MSE over {n_repeats} logs; light is good")
plt.show()

# %% [markdown]
# With so few logs behind each cell, and heavy-tailed errors, a factor of two means little. The
# pattern means a lot. Where the state is visible, the model is far ahead, and MAGIC has the sense
# to follow it. So does the marginalized estimate, except on the Gridworld, which has too many
# states for each step's rows. Where the state is hidden, the model and the marginalized estimate
# are the worst in the row, and *more data do not help them*.


# %%
def error_on_model_fail(n):
    task = tasks.model_fail().to(device)
    runs = pd.DataFrame(
        [estimates(task.collect(n, rng), task, ("dm", "forward", "wdr")) for _ in range(10)]
    )
    return (runs.drop(columns="ess") - task.value().item()).pow(2).mean() ** 0.5


model_fail = pd.DataFrame({n: error_on_model_fail(n) for n in (200, 2000, 20_000)}).T
record(model_fail_rmse=model_fail.rename(columns=plots.label), digits=2)

# %%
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
# This is the second price. History weights are valid *because* they ignore the state. Marginalizing
# merges the histories that end in the same state, and that is legitimate only if the state is
# Markov. In this sense a marginalized estimator is a model in disguise (exercise 2).
#
# ## Choosing an estimator
#
# | Your situation | Use | Because |
# |---|---|---|
# | Probabilities logged, ESS in the dozens or more | cross-fitted WDR | it assumes the least, and its interval can be trusted |
# | The ESS has collapsed, and you can defend the state as Markov | the fitted model or FQE | its error does not compound with the horizon |
# | The ESS has collapsed, and the state may hide things | nothing | shorten the episodes, or ask about a closer policy |
# | No logged probabilities | FQE, DICE, or WDR with estimated ones | all assume that the state holds what the logger saw |
# | A process with no natural end | FQE, with DICE as a second opinion | the two fail in different ways |
# | The target takes actions that were never logged | nothing | no estimator can see what is not there |
#
# `orlbook.evaluate` follows this table and reports what it found. Chapter 11 shows it at work.
#
# ## Summary
#
# - If the state is Markov, the weight of a history can be replaced by the weight of its last state.
# - Those weights solve the forward Bellman equation, which can be solved exactly or from samples.
# - COP-TD never sees the start distribution, so it learns the ratio for another start.
# - DualDICE and GenDICE need no logged probabilities, and pay with a saddle-point problem.
# - Marginalizing removes the curse of horizon, and brings in the weaknesses of a model: many
#   states, and hidden ones.
#
# So far someone has handed us the target. In the next part we *learn* it, and the learner will seek
# out the very places where evaluation is weakest.
#
# ## Exercises
#
# **1. Derive.** Show that $\omega_t(s) = \mathbb{E}_{\pi_b}[w_{t-1} \mid s_t = s]$. Check it on a
# five-step Graph by listing every episode.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# A history's probability under pi_b, times its weight, is its probability under pi_e. Summing over
# the histories that end in s gives d_t^e(s); dividing by d_t^b(s) makes it a conditional mean.
five = tasks.graph(5, slip=0.1).to(device)
episodes, probs = five.enumerate()
w_before = episodes.padded(ope.importance_weights(episodes, five.target).log_w.exp())[:, -2]
upper = episodes.state[episodes.last] == 7
marginals = [
    mdp.state_marginals(five.mdp, pi, horizon=5)[4, 7] for pi in (five.target, five.behavior)
]
record(
    mean_history_weight=probs[upper] @ w_before[upper] / probs[upper].sum(),
    ratio_of_marginals=marginals[0] / marginals[1],
)

# %% [markdown]
# **2. Implement.** Compute $\omega(s, a)$ from the *fitted model's* occupancy, and use it to
# reweight the corridor's rewards. Compare with the model's own value. What does that say about
# tabular DICE?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# They are the same number. With tables, the exact DICE solution, the fitted model and FQE are one
# estimator; they part ways only when networks stand in for the tables.
fit = ope.fit_model(corridor, target, gamma=gamma, horizon="infinite")
pair_ratio = (1 - gamma) * fit.visits / (fit.counts / corridor.n_steps)
record(reweighted=value_of(pair_ratio[corridor.state, corridor.action]), model=fit.estimate.value)

# %% [markdown]
# **3. Repair.** Find a start distribution for the corridor under which COP-TD is right. How large
# is its error with the real start, as $\gamma$ approaches 1?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# It is right when episodes start from the stationary distribution. As gamma nears 1 the start is
# forgotten anyway, so the error fades.
stationary = mdp.stationary_distribution(world, behavior)


def cop_td_error(world, gamma):
    c = ope.cop_td_fixed_point(world, behavior, target, stationary, gamma=gamma)
    return (c - ope.state_ratio(world, target, stationary, gamma=gamma)).abs().max()


record(
    from_stationary=cop_td_error(replace(world, start=stationary), 0.9),
    from_the_left=pd.Series({g: cop_td_error(world, g) for g in (0.5, 0.9, 0.99, 0.999)}),
)

# %% [markdown]
# **4. Break.** Drop DualDICE's second player, and minimize
# $\tfrac12\mathbb{E}[(f - \gamma f')^2] - (1-\gamma)\,\mathbb{E}[f_0]$ with the *sampled* next
# state inside the square. It is a linear system. Solve it exactly for the corridor, and compare the
# mean residual with $\omega$.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# The sampled square adds gamma^2 times the variance of f', which pushes f towards a constant. The
# error is a bias: these are exact expectations.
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
# ## References
#
# - Gelada, C. and Bellemare, M. G. (2019). Off-policy deep reinforcement learning by bootstrapping
#   the covariate shift. *AAAI*.
# - Liu, Q., Li, L., Tang, Z. and Zhou, D. (2018). Breaking the curse of horizon: infinite-horizon
#   off-policy estimation. arXiv:1810.12429.
# - Nachum, O., Chow, Y., Dai, B. and Li, L. (2019). DualDICE: behavior-agnostic estimation of
#   discounted stationary distribution corrections. *NeurIPS*.
# - Thomas, P. S. and Brunskill, E. (2016). Data-efficient off-policy policy evaluation for
#   reinforcement learning. *ICML*. Note: the policies that we use for ModelWin are our own choice.
# - Voloshin, C., Le, H., Jiang, N. and Yue, Y. (2019). Empirical study of off-policy policy
#   evaluation for reinforcement learning. arXiv:1911.06854.
# - Xie, T., Ma, Y. and Wang, Y.-X. (2019). Towards optimal off-policy evaluation for reinforcement
#   learning with marginalized importance sampling. *NeurIPS*.
# - Zhang, R., Dai, B., Li, L. and Schuurmans, D. (2020). GenDICE: generalized offline estimation of
#   stationary values. *ICLR*. Note: we put in the best $u$ rather than learning it.

# %%
conclude()
