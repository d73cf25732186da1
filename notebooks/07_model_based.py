# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Learning in a model
#
# We may not practice in the world. Could we learn a copy of it from the log, and practice there?
#
# Fitting a copy is plain supervised learning, with no bootstrapping to go wrong. And a copy can
# answer questions about states that were never logged, which the learners of chapters 5 and 6
# cannot. The catch is that it answers *every* question, whether it knows or not. You will see a
# planner find its mistakes, work out exactly what they cost, and build two learners that keep to
# what the copy knows.
#
# Needs: chapters 1 and 4. Reading time: 50 minutes.

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_problems: int = 200  # random MDPs behind each tabular result
n_episodes: int = 200  # in the causeway log
model_steps: int = 2000  # updates of the ensemble
steps: int = 4000  # updates of each learner on the causeway
n_seeds: int = 3  # learners of each kind
penalty: float = 20.0  # MOPO's weight on the causeway
halt_cost: float = 1.2  # what each step in MOReL's HALT costs there
cheetah_steps: int = 0  # updates of each learner on HalfCheetah; 0 leaves that out
cheetah_rows: int = 100000  # in its log

# %%
import warnings
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.colors import LogNorm

import orlbook
from orlbook import learners, mdp, model_based, plots, policies, shift, tasks
from orlbook.book import claim, conclude, long_runs, record, setup, sliders
from orlbook.tasks import control

device = setup("07_model_based", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## A planner finds the mistakes
#
# A **model** is an MDP with estimated transitions $\hat P$ in place of the true $P$. We write
# $\hat J(\pi)$ for a policy's return in the model: what the model *promises*. $J(\pi)$ is what the
# world *delivers*. Until we come to networks, the rewards are known, and $r_{\max}$ is their
# largest size.
#
# Start with a table. Each of our worlds has ten states and four actions, and a few of its states
# are far better than the rest. The logging policy is a good one that takes a random action one time
# in five. The model is made of counts, and it assumes that an action it has never seen changes
# nothing.

# %%
gamma = 0.9


def draw_problem(n_rows):
    """A world, its logging policy, the model of a log, and how often each pair was logged."""
    world = tasks.random_mdp(10, 4, rng, concentration=0.1).to(device)
    world = replace(world, rewards=world.rewards[:, :1].expand(-1, 4) ** 3)
    behavior = 0.8 * plan(world) + 0.2 * world.uniform_policy()
    log = tasks.collect(world, behavior, n_rows // 10, rng, horizon=10)
    fitted, _ = shift.empirical_mdp(log, n_states=10, n_actions=4)
    counts = torch.bincount(4 * log.state + log.action, minlength=40).view(10, 4)
    return world, behavior, replace(world, transitions=fitted.transitions), counts


def plan(model):
    return mdp.policy_iteration(model, gamma=gamma).policy


def value(world, policy):
    return mdp.expected_return(world, policy, gamma=gamma).item()


# %% [markdown]
# We ask each model about two policies: the one that wrote the log, and the model's own optimum.
# Predict first: the errors in $\hat P$ are as likely to flatter as to harm, so is $\hat J$ right on
# average?

# %%
sizes = [50, 100, 300, 1000, 3000]
problems = {n: [draw_problem(n) for _ in range(n_problems)] for n in sizes}


def excess(world, behavior, model, counts):
    return [value(model, policy) - value(world, policy) for policy in (behavior, plan(model))]


gaps = np.array([[excess(*problem) for problem in problems[n]] for n in sizes]).T

fig, ax = plt.subplots()
plots.band(ax, sizes, gaps[1], "mbpo", marker="o", label="the policy that the model prefers")
plots.band(ax, sizes, gaps[0], "behavior", marker="o", label="the policy that wrote the log")
ax.axhline(0, color="k", ls=":", lw=1)
ax.set(xscale="log", xlabel="rows in the log", ylabel="promised − delivered")
ax.legend(title=f"mean of {n_problems} worlds, ± 2 standard errors", alignment="left")
plt.show()

full = {"needs_full_size": True}
mean_gaps = pd.DataFrame(gaps.mean(1).T, sizes, ["logged policy", "own optimum"])
record(promised_minus_delivered=mean_gaps, show=False)
claim(
    "At every log size, a table overrates its own optimum by more than it does the logged policy",
    (mean_gaps["own optimum"] - mean_gaps["logged policy"].abs()).min(),
    above=0,
    **full,
)

# %% [markdown]
# About the logged policy the model is nearly honest. About its own favorite it is not, because the
# favorite was *chosen* for looking good. A planner is a search for high $\hat J$, and it cannot
# tell a real opportunity from an error in its favor. This is chapter 4's problem over again, with
# the model in the place of the critic.
#
# ## What an error costs
#
# Let $V$ and $\hat V$ be a policy's values in the world and in the model, and $P_\pi$ and
# $\hat P_\pi$ the matrices that take it from state to state. Subtract one Bellman equation from the
# other. The rewards cancel, and after adding and removing $\gamma \hat P_\pi V$,
#
# $$
# \hat V - V = \gamma \hat P_\pi (\hat V - V) + \gamma\, (\hat P_\pi - P_\pi) V .
# $$
#
# This is itself a Bellman equation, *in the model*, whose reward is the last term. And a return is
# the mean reward under the occupancy, over $1 - \gamma$ (chapter 1). With $\hat d$ the policy's
# occupancy in the model, we have the **simulation lemma** (Kearns and Singh, 2002):
#
# $$
# \hat J - J = \frac{\gamma}{1 - \gamma}\ \mathbb{E}_{(s, a) \sim \hat d}
# \Big[\sum_{s'} \big(\hat P(s' \mid s, a) - P(s' \mid s, a)\big)\, V(s')\Big].
# $$
#
# An error matters only if the policy goes there, and only as far as it confuses states of different
# value.

# %%
world, behavior, model, counts = problems[100][0]
policy = plan(model)

confusion = (model.transitions - world.transitions) @ mdp.state_values(world, policy, gamma=gamma)
visited = mdp.occupancy(model, policy, gamma=gamma)[:, None] * policy
shares = gamma / (1 - gamma) * visited * confusion

torch.testing.assert_close(shares, model_based.simulation_gap(world, model, policy, gamma=gamma))
record(promised=value(model, policy), delivered=value(world, policy), sum_of_shares=shares.sum())

# %% [markdown]
# We do not know $V$, but no value exceeds $r_{\max}/(1-\gamma)$ in size. So the bracket is at most
# twice that, times the total variation (TV) distance between the two rows (chapter 4). The world
# and the model can swap roles in the argument, so with $d$ the *true* occupancy,
#
# $$
# |\hat J - J| \le \frac{2 \gamma\, r_{\max}}{(1 - \gamma)^2}\
# \mathbb{E}_{d}\, \mathrm{TV}(\hat P, P).
# $$
#
# Note the square. There are about $1/(1-\gamma)$ chances to go astray, and each can spoil about
# $1/(1-\gamma)$ later rewards. Errors *compound*.
#
# ### The MBPO bound
#
# That bound needs the model's error where the *new* policy goes, and the log can show it only where
# the old one went. Janner et al. (2019) get round this in three hops: from $\pi$ in the world to
# $\pi_b$ in the world, from there to $\pi_b$ in the model, and on to $\pi$ in the model. The middle
# hop needs only the error on logged pairs, $\epsilon_m$: the mean TV under the logging policy, at
# its worst time step. The outer two are chapter 4's changes of policy, and cost
# $\epsilon_\pi = \max_s \mathrm{TV}(\pi, \pi_b)$ each. Together,
#
# $$
# J \ge \hat J - \Big[
# \underbrace{\frac{2 \gamma\, r_{\max} (\epsilon_m + 2 \epsilon_\pi)}{(1 -
# \gamma)^2}}_{\text{compounding}} + \underbrace{\frac{4\, r_{\max}\, \epsilon_\pi}{1 -
# \gamma}}_{\text{direct}} \Big].
# $$
#
# In a table we can compute both terms, and the gap that they bound. We slide from the logging
# policy to the model's favorite.

# %%
r_max, rows = world.rewards.abs().max(), {}
for step in np.linspace(0, 1, 21):
    between = behavior.lerp(policy, step)
    bound = model_based.mbpo_bound(world, model, between, behavior, gamma=gamma)
    eps_m, eps_pi = bound.model_error, (between - behavior).abs().sum(-1).max() / 2
    by_hand = 2 * gamma * r_max * (eps_m + 2 * eps_pi) / (1 - gamma) ** 2
    torch.testing.assert_close(bound.total, by_hand + 4 * r_max * eps_pi / (1 - gamma))
    rows[eps_pi.item()] = {
        "MBPO: compounding term": bound.compounding.item(),
        "MBPO: direct term": bound.direct.item(),
        "simulation bound": model_based.simulation_bound(world, model, between, gamma=gamma).item(),
        "true gap": abs(value(model, between) - value(world, between)),
    }
terms = pd.DataFrame(rows).T

# %%
ax = terms.replace(0, np.nan).plot(logy=True, color=["C0", "C5", "C1", plots.color("truth")])
ax.axhline((2 * r_max / (1 - gamma)).item(), color="k", ls=":", lw=1, label="no gap can be larger")
ax.set(xlabel=r"distance from the logging policy, $\epsilon_\pi$", ylabel=r"$|\hat J - J|$")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()
record(bounds=terms.reset_index(drop=True).iloc[::10], show=False)

# %% [markdown]
# The bound is true, and far too loose to certify anything: it starts above the largest gap that is
# possible at all. Its worth is in its shape. It says that a model is safe to use if it is accurate
# *and* the policy stays close, and that the horizon enters squared. We now try the identity and
# both bounds on every problem that we drew.

# %%
every_problem = [problem for n in sizes for problem in problems[n]]


def check_bounds(world, behavior, model, counts):
    policy = behavior.lerp(plan(model), rng.random())
    gap, case = value(model, policy) - value(world, policy), (world, model, policy)
    return (
        abs(model_based.simulation_gap(*case, gamma=gamma).sum().item() - gap),
        abs(gap) - model_based.simulation_bound(*case, gamma=gamma).item(),
        gap - model_based.mbpo_bound(*case, behavior, gamma=gamma).total.item(),
    )


worst = np.max([check_bounds(*problem) for problem in every_problem], 0)
claim("The simulation identity holds to rounding", worst[0], below=1e-9)
claim("The simulation bound holds: the largest gap minus bound", worst[1], below=1e-9)
claim("The MBPO bound holds: the largest gap minus bound", worst[2], below=1e-9)

# %% [markdown]
# > **Common mistakes.** The first term is often called the model's error, but it holds
# > $\epsilon_\pi$ too. Even a *perfect* model, with $\gamma = 0.9$, $r_{\max} = 1$ and
# > $\epsilon_\pi = 0.1$, gets a bound of 40, where no gap can exceed 20. And $\epsilon_m$ is
# > measured under the *logging* policy, not the new one. That is why a log can estimate it, and why
# > it is not enough alone.
#
# A *fork* shows this. From the start, the logged action leads to a state that pays 0 for ever. The
# other action leads to one that pays −1, but the model believes that it leads to +1.


# %%
def fork_to(end):
    """States: the start, then those that pay 0, +1 and -1."""
    successors = torch.tensor([[1, end], [1, 1], [2, 2], [3, 3]])
    one_hot, pays = torch.eye(4).double(), torch.tensor([[0.0], [0], [1], [-1]]).double()
    return mdp.MDP(one_hot[successors], pays.expand(-1, 2), one_hot[0], torch.zeros(4).bool())


fork, rosy = fork_to(3), fork_to(2)
stay, leap = (torch.eye(2).double()[action].expand(4, -1) for action in (0, 1))
perfect = model_based.mbpo_bound(fork, fork, stay.lerp(leap, 0.1), stay, gamma=gamma)
record(
    bound_for_a_perfect_model=perfect.total,
    error_on_the_log=model_based.mbpo_bound(fork, rosy, leap, stay, gamma=gamma).model_error,
    promised_for_the_leap=value(rosy, leap),
    delivered_by_the_leap=value(fork, leap),
)

# %% [markdown]
# ## Pessimism, in a table
#
# Keeping close to $\pi_b$ would throw away what the model is for. A change of policy is harmless
# wherever the model is *right*. So suppose that we had an **error oracle**, a function with
#
# $$
# u(s, a) \ge \mathrm{TV}\big(\hat P(\cdot \mid s, a),\ P(\cdot \mid s, a)\big)
# \quad \text{at every pair.}
# $$
#
# ### MOPO: charge for it
#
# The simulation lemma says that $J$ is the return *in the model* of the reward $r$ minus $\gamma$
# times the bracket. The oracle bounds that deduction by $\lambda u$, with
#
# $$
# \lambda = \frac{2 \gamma\, r_{\max}}{1 - \gamma}.
# $$
#
# So give the model the rewards $r - \lambda u$, and **no policy's return in it exceeds its true
# one**. That is model-based offline policy optimization (MOPO; Yu et al., 2020). The planner can do
# its worst, since it is now maximizing a lower bound. And the price is fair. The penalized return
# is at most $2\lambda\, \mathbb{E}_{\hat d}\, u / (1-\gamma)$ below the truth, so the planner's
# choice $\hat\pi$ competes with *every* policy $\pi$ that keeps to what the model knows:
#
# $$
# J(\hat\pi) \ge J(\pi) - \frac{2 \lambda}{1 - \gamma}\, \mathbb{E}_{\hat d^\pi}\, u .
# $$
#
# We try two oracles. One is the true error, which only a textbook has. The other needs just the
# counts: with probability 0.95, the frequencies of every pair are within about
# $\sqrt{(S \log 2 + \text{a logarithm}) / 2n}$ of the truth, for $S$ states and $n$ visits.


# %%
def check_mopo(world, behavior, model, counts):
    weight = 2 * gamma * world.rewards.abs().max() / (1 - gamma)
    u, best = model_based.transition_error(world, model), plan(world)
    penalized = replace(model, rewards=model.rewards - weight * u)
    assert penalized.rewards.allclose(model_based.mopo_mdp(model, u, weight=weight).rewards)
    chosen = plan(penalized)
    risk = mdp.occupancy(model, best, gamma=gamma) @ (best * u).sum(-1) / (1 - gamma)
    return (
        max(value(penalized, pi) - value(world, pi) for pi in (chosen, plan(model), behavior)),
        value(world, best) - 2 * (weight * risk).item() - value(world, chosen),
        (u <= model_based.count_error(counts) + 1e-12).all().item(),
    )


found = np.array([check_mopo(*problem) for problem in every_problem])
claim("With the true oracle, MOPO never promises too much", found[:, 0].max(), below=1e-9)
claim("Its choice meets the guarantee against the best policy", found[:, 1].max(), below=1e-9)
claim("The oracle from counts covers every pair in 95% of logs", found[:, 2].mean(), above=0.95)

# %% [markdown]
# > **Common mistake.** Dropping the 2 from $\lambda$. It may go only if $u$ bounds the $L_1$
# > distance, which is twice the TV. On the fork the full weight is exactly enough, and half of it
# > leaves half of the false promise.

# %%
u, weight = model_based.transition_error(fork, rosy), model_based.error_weight(fork, gamma=gamma)
halved = {
    share: value(model_based.mopo_mdp(rosy, u, weight=share * weight), leap) - value(fork, leap)
    for share in (0, 0.5, 1)
}
record(overestimate_by_share_of_weight=pd.Series(halved))
claim("With half of MOPO's weight, the model can still overestimate", halved[0.5], above=1)

# %% [markdown]
# ### MOReL: fence it off
#
# Model-based offline reinforcement learning (MOReL; Kidambi et al., 2020) asks less of the oracle:
# only a yes or no. Each pair is *known* or *unknown*. An unknown pair leads to one extra state,
# HALT, which pays the worst reward, $-r_{\max}$, at every step for ever.
#
# Until the policy first takes an unknown pair, at the time $T$, the model errs by at most some
# small $\delta$ in TV, which costs at most $b = 2\gamma r_{\max} \delta / (1-\gamma)^2$. From then
# on it is paid the least that is possible, and the truth is at most $2 r_{\max}$ a step better. So
# its return $J_p$ in the pessimistic model obeys
#
# $$
# J - b - \frac{2\, r_{\max}}{1 - \gamma}\, \mathbb{E}\big[\gamma^T\big] \ \le\ J_p\ \le\ J + b .
# $$
#
# No policy is overrated by more than $b$. A policy is underrated only as far as it soon leaves the
# known.


# %%
def check_morel(world, behavior, model, counts):
    unknown = counts < 5
    fenced = model_based.morel_mdp(model, unknown)
    policy = plan(fenced)  # its last row is for HALT
    low, high = model_based.morel_bounds(world, model, unknown, policy[:-1], gamma=gamma)
    return max(low.item() - value(fenced, policy), value(fenced, policy) - high.item())


outside = max(check_morel(*problem) for problem in every_problem)
claim("MOReL's return lies within its two bounds: the largest excess", outside, below=1e-9)

# %% [markdown]
# ### How much pessimism?
#
# A guarantee is one thing and a good policy another. We take the logs of 100 rows and turn each
# method's dial: MOPO's weight, as a share of the theorem's, and the number of visits that MOReL
# needs to call a pair known. On logs so small, the rigorous oracle from counts is 1 nearly
# everywhere, so we keep only its shape, $u = 1/\sqrt{n + 1}$. A score of 1 is the best possible
# policy, and 0 is acting at random.


# %%
def scores(make_model):
    """The mean promise and the mean delivery, for the optimum of a changed model."""
    totals = np.zeros(3)
    for (world, _, model, counts), (low, high) in zip(problems[100], ranges, strict=True):
        policy = plan(changed := make_model(world, model, counts))
        totals += np.array([value(changed, policy), value(world, policy[:10]), high]) - low
    return pd.Series(totals[:2] / totals[2], ["promised", "delivered"])


def mopo(share, *, true_error=False):
    def make_model(world, model, counts):
        u = model_based.transition_error(world, model) if true_error else (counts + 1.0) ** -0.5
        weight = share * model_based.error_weight(world, gamma=gamma)
        return model_based.mopo_mdp(model, u, weight=weight)

    return scores(make_model)


def morel(visits):
    return scores(lambda world, model, counts: model_based.morel_mdp(model, counts < visits))


ranges = [(value(w, w.uniform_policy()), value(w, plan(w))) for w, *_ in problems[100]]

# %%
shares = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]
dials = {
    "MOPO, true error": pd.DataFrame({x: mopo(x, true_error=True) for x in shares}).T,
    "MOPO, counts": pd.DataFrame({x: mopo(x) for x in shares}).T,
    "MOReL, counts": pd.DataFrame({n: morel(n) for n in (1, 2, 3, 5, 10, 20)}).T,
}
plain = mopo(0)

fig, axes = plt.subplots(1, 3, figsize=(9, 3.5), sharey=True)
for ax, (name, dial), method in zip(axes, dials.items(), ("mopo", "mopo", "morel"), strict=True):
    ax.semilogx(dial.promised, "o--", color=plots.color(method), mfc="w", label="promised")
    ax.semilogx(dial.delivered, "o-", color=plots.color(method), label="delivered")
    ax.axhline(plain.delivered, color=plots.color("mbpo"), lw=1, label="delivered, no pessimism")
    ax.set(title=name, xlabel=r"share of the theorem's $\lambda$", ylim=(-0.1, 1.8))
axes[0].set(ylabel=f"score over {n_problems} worlds")
axes[2].set(xlabel="visits needed to be known")
axes[2].set_xticks(dial.index, dial.index)
axes[2].legend(loc="upper right")
plt.show()

# %%
record(dials=pd.concat(dials), show=False)
record(no_pessimism=plain, digits=3)
claim(
    "On small logs, a tenth of the theorem's weight on counts delivers more than no penalty",
    dials["MOPO, counts"].delivered[0.1] - plain.delivered,
    above=0.05,
    **full,
)
claim(
    "So does halting at pairs that were never logged",
    dials["MOReL, counts"].delivered[1] - plain.delivered,
    above=0.05,
    **full,
)

# %% [markdown]
# With no pessimism the model promises more than is possible, and delivers much less. A few
# hundredths of the theorem's weight make the promise honest and the policy good. The full weight is
# built for the worst case, and its promise is far below the chart.
#
# Too much pessimism has a cost of its own. With the true error, the planner ends up seeking the
# pairs that are best *predicted*, whatever they pay. With a high threshold, MOReL knows nothing and
# halts everywhere. A heavy penalty on counts does no harm here only because it picks the most
# common action, and our logging policy was good.
#
# Those were averages. Here is MOPO's dial on single worlds, one dot each. On the diagonal the model
# is honest. In JupyterLab the figure has a slider.


# %%
def promise_against_delivery(penalty):
    points = []
    for world, _, model, counts in problems[100][:100]:
        weight = penalty * model_based.error_weight(world, gamma=gamma)
        penalized = model_based.mopo_mdp(model, (counts + 1.0) ** -0.5, weight=weight)
        points.append([value(x, plan(penalized)) for x in (world, penalized)])
    _, ax = plt.subplots(figsize=(5, 3.6))
    ax.plot(*np.transpose(points), "o", color=plots.color("mopo"), alpha=0.6)
    ax.axline((0, 0), slope=1, color="k", ls=":", lw=1)
    ax.set(xlabel="delivered", ylabel="promised", xlim=(0, 10), ylim=(-2, 10))
    ax.set(title=f"MOPO with {penalty:g} of the theorem's $\\lambda$")


sliders(promise_against_delivery, penalty=[0, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1])

# %% [markdown]
# ## A model made of networks
#
# With continuous states nothing is visited twice, so there are no counts. We need a task on which
# we can *see* what goes wrong. A walker in the plane chooses a velocity, is pushed about by a wind,
# and pays the distance to a goal at each of 60 steps. Between start and goal lies a marsh,
# in which nothing moves again. The guide who wrote the log always goes the long way round, so the
# log holds no sign of the marsh. It just has a tempting gap.

# %%
causeway, walk_rng = control.Causeway(), np.random.default_rng([seed, 1])
log, fresh = (
    causeway.collect(causeway.guide(), n_episodes, walk_rng, sample=True).to(device)
    for _ in range(2)
)
axis = torch.linspace(-1.5, 1.5, 61, dtype=torch.float64)
grid = torch.cartesian_prod(axis, axis)


def draw_map(ax, title, *, filled=True):
    ground = causeway.firmness(grid).view(61, 61).T
    if filled:
        ax.contourf(axis, axis, ground, [-1, 0.5], colors=["#d9e4dd"])
    else:
        ax.contour(axis, axis, ground, [0.5], colors="w", linewidths=1, linestyles=":")
    ax.plot(*causeway.goal, "*", color="k", mec="w", ms=14, zorder=5)
    ax.set(title=title, xlim=(-1.5, 1.5), ylim=(-1.5, 1.2), xticks=[], yticks=[], aspect="equal")
    ax.spines[:].set_visible(False)


def draw_paths(ax, log, **line):
    ax.plot(*log.state.view(-1, causeway.horizon, 2).permute(2, 1, 0).cpu(), **line)


fig, ax = plt.subplots(figsize=(4.2, 3.8))
draw_map(ax, "Forty logged walks")
draw_paths(ax, log.select(slice(40)), color=plots.color("behavior"), lw=0.5, alpha=0.6)
for x, y, text in (-0.87, 0.85, "start"), (0.87, 0.9, "goal"), (0, 0.5, "marsh"):
    ax.text(x, y, text, ha="center")
plt.show()

# %% [markdown]
# The usual model is a **probabilistic ensemble** (Chua et al., 2018). Each *member* is a network
# that maps $(s, a)$ to a mean $\mu$ and a standard deviation $\sigma$ for every coordinate of
# $y = (s' - s,\ r)$. Predicting the *change* makes "nothing happens" the default. A member is
# fitted by maximum likelihood, which for a normal distribution means descending
#
# $$
# \sum_i \Big[\frac{(y_i - \mu_i)^2}{2 \sigma_i^2} + \log \sigma_i\Big].
# $$
#
# A large $\sigma$ excuses a large error, at a price, so $\sigma$ learns the size of the errors. The
# library bounds it on both sides, trains seven members at once from different first weights, stops
# each at its best on held-out episodes, and keeps the best five.
#
# A model that states its own spread can be held to it. It is **calibrated** if its 90% intervals
# hold 90% of what happens. We test that on fresh walks of the guide, and on single random steps
# from all over the map.

# %% tags=["nbval-ignore-output"]
ensemble = model_based.fit_ensemble(log, walk_rng, steps=model_steps)

moves = torch.as_tensor(walk_rng.uniform(-1, 1, grid.shape))
reward, after = causeway.step(grid, moves, walk_rng)
columns = {"state": grid, "action": moves, "reward": reward, "next_state": after}
no = torch.zeros(len(grid), dtype=torch.bool)
everywhere = orlbook.Log(
    offsets=torch.arange(len(grid) + 1), terminated=no, truncated=~no, **columns
).to(device)

places = {"on the guide's path": fresh, "all over the map": everywhere}
coverage = pd.DataFrame({k: model_based.calibration(ensemble, x) for k, x in places.items()})
record(coverage=coverage, digits=2, tolerance=0.25)
on_path, off_path = coverage.loc[0.9]
claim("On the guide's path, the 90% intervals hold over 85%", on_path, above=0.85, **full)
claim("Away from it they hold less: the drop", on_path - off_path, above=0.05, **full)

# %% [markdown]
# Where it has data the ensemble is honest, even a little modest. Elsewhere it is too sure of
# itself. And that is for a single step. In a **rollout** the model is fed its own predictions, so
# each error becomes the next input. We replay the actions of real walks, and measure how far the
# model drifts from them.

# %% tags=["nbval-ignore-output"]
straight = policies.GaussianPolicy(lambda s: 0.5 * (s.new_tensor(causeway.goal) - s), 0.3)
shortcut = causeway.collect(straight, n_episodes, walk_rng, sample=True).to(device)
opening = shortcut.to_frame().query("t < 20")
walks = {
    "the guide's walks": fresh,
    "walks straight at the goal": orlbook.read_log(opening).to(device),
}
drift = pd.DataFrame(
    {k: model_based.rollout_error(ensemble, x, walk_rng, length=20) for k, x in walks.items()}
)

ax = drift.plot(logy=True, marker="o", color=[plots.color("behavior"), plots.color("mbpo")])
ax.set(xlabel="steps of the rollout", ylabel="error, in standard deviations")
ax.set_xticks([1, 5, 10, 15, 20])
plt.show()
record(log10_rollout_error=np.log10(drift), show=False, tolerance=0.6)
growth = drift.iloc[-1] / drift.iloc[0]
claim(
    "Twenty steps have over twice the error of one, even on the path",
    growth.iloc[0],
    above=2,
    **full,
)
claim(
    "Off the path they have ten times more again",
    drift.iloc[-1, 1] / drift.iloc[-1, 0],
    above=10,
    **full,
)

# %% [markdown]
# ### Stand-ins for the oracle
#
# MOPO and MOReL need to know where the model is wrong, and the ensemble is all that we have to ask.
# There are three common ways.
#
# | Measure | Formula | What it sees |
# |---|---|---|
# | `max_std` | $\max_i \lVert\sigma_i\rVert$ | the noise that one member expects; MOPO's choice |
# | `disagreement` | $\max_{i,j} \lVert\mu_i - \mu_j\rVert$ | members that fit the data alike and differ elsewhere; MOReL's choice |
# | `total_std` | the spread of the members' mixture | both |

# %%
errors = model_based.one_step_errors(ensemble, everywhere)
means = ensemble(everywhere.state, everywhere.action).mean
by_hand = (means[:, None] - means).norm(dim=-1).amax((0, 1))
np.testing.assert_allclose(by_hand.cpu(), errors.disagreement, rtol=1e-3, atol=1e-4)

fig, axes = plt.subplots(1, 4, figsize=(10, 2.7))
for ax, (name, column) in zip(axes, errors.items(), strict=True):
    image = ax.pcolormesh(axis, axis, column.to_numpy().reshape(61, 61).T, norm=LogNorm(0.02, 2))
    draw_map(ax, "true error" if name == "error" else name, filled=False)
fig.colorbar(image, ax=axes, shrink=0.8, label="in standard deviations")
plt.show()

# %% tags=["nbval-ignore-output"]
measures = errors.drop(columns="error")
in_marsh = (causeway.firmness(grid) == 0).numpy()
tracking = pd.DataFrame(
    {
        "rank correlation with the error": measures.corrwith(errors.error, method="spearman"),
        "below the error, in the marsh": measures.lt(errors.error, axis=0)[in_marsh].mean(),
    }
)
record(tracking=tracking, digits=2, tolerance=0.5)
claim(
    "Over the map, disagreement ranks the errors well",
    tracking.loc["disagreement"].iloc[0],
    above=0.5,
    **full,
)
claim(
    "No measure is an oracle: each is below the error in over a tenth of the marsh",
    tracking.iloc[:, 1].min(),
    above=0.1,
    **full,
)

# %% [markdown]
# All three trace the horseshoe of the data. But nothing trains $\sigma$ away from the data, so
# there `max_std` is whatever the network happens to extrapolate. That is why our MOPO departs from
# the paper and uses the disagreement by default.
#
# > **Common mistake.** "The ensemble's spread is an error oracle." Drain the marsh, and the log
# > would be the same, and so would every member. A measure computed from the log can say *I have
# > not been here*. It cannot say how wrong it is, and in much of the marsh it says too little. With
# > it, the theorems above become heuristics.
#
# ## Three learners
#
# Model-based policy optimization (MBPO) puts the model to work in the simplest way that respects
# the square in the bound. It keeps rollouts *short*, and starts them from logged states all along
# the path. Every few hundred updates it does this:
#
# 1. Draw many states from the log.
# 2. Take five steps from each, with actions from the current policy and a random member at every
#    step.
# 3. Train SAC on batches of those transitions, with 5% real ones mixed in.
#
# The critic joins the short pieces into long plans, so the end of a rollout is a *truncation*, and
# is bootstrapped. The two pessimists change only what is written down in step 2:
#
# | Learner | Reward of an imagined step | It ends |
# |---|---|---|
# | `mbpo` | $\hat r$ | when the model says so |
# | `mopo` | $\hat r - \lambda\, u(s, a)$ | when the model says so |
# | `morel` | $\hat r$, or $-\kappa/(1-\gamma)$ if $u$ is over a threshold | then too |
#
# HALT lasts for ever, so a rollout that stops there must pay for all of it at once. The theorem's
# $\kappa = r_{\max}$ makes a cliff so tall that a small critic is slow to fit it, and the policy
# dawdles. We take about half of that, which still makes halting worse than following the guide. The
# threshold is three times the disagreement that 99% of logged pairs stay within. All three learners
# get the same ensemble, and otherwise the same settings. The library would also give their critics
# LayerNorm, and the two pessimists a weak pull towards the logged actions. We take both out, so
# that only the model's pessimism keeps them safe.

# %%
warnings.simplefilter("ignore", learners.DivergenceWarning)  # MBPO is meant to go wrong
discount = 0.97
shared = {"model": ensemble, "seed": seed, "device": device, "gamma": discount, "polyak": 0.05}
shared |= {"hidden_sizes": (64, 64), "batch_size": 128, "n_rollouts": 1000}
shared |= {"layer_norm": False, "cloning_weight": 0}


def learn(algorithm, n_seeds=1, **settings):
    run = model_based.ModelRun(algorithm, log, n_seeds=n_seeds, **shared, **settings)
    run.train(steps)
    return run.policies()


def dreamed_and_real(policy):
    starts = causeway.reset(20, walk_rng).to(device)
    dream = model_based.imagine(ensemble, policy, starts, walk_rng, horizon=causeway.horizon)
    return dream, causeway.collect(policy, 100, walk_rng)


recipes = {"mbpo": {}, "mopo": {"penalty": penalty}, "morel": {"halt_cost": halt_cost}}
learned = {name: learn(name, n_seeds, **settings) for name, settings in recipes.items()}
trips = {name: list(map(dreamed_and_real, seeds)) for name, seeds in learned.items()}

# %% tags=["cover"]
fig, axes = plt.subplots(2, 3, figsize=(8.4, 5.2))
for column, (name, pairs) in zip(axes.T, trips.items(), strict=True):
    for side, (ax, where) in enumerate(zip(column, ("its model", "the world"), strict=True)):
        draw_map(ax, f"{plots.label(name)} in {where}")
        ax.plot(*log.state[::8].T.cpu(), ".", color="0.85", ms=2, zorder=0)
        for pair in pairs:
            some = pair[side].select(slice(0, None, 10))
            draw_paths(ax, some, color=plots.color(name), lw=0.7, alpha=0.7)
            ax.plot(*some.state[some.last].T.cpu(), "o", color=plots.color(name), mec="w", ms=5)
plt.show()


# %% tags=["nbval-ignore-output"]
def returns_of(pair):
    return pd.Series([x.returns(discount).mean().item() for x in pair], ["promised", "delivered"])


by_seed = pd.concat({name: pd.DataFrame(map(returns_of, pairs)) for name, pairs in trips.items()})
outcome = by_seed.groupby(level=0, sort=False).median()
outcome["worst seed"] = by_seed.delivered.groupby(level=0).min()
guide = log.returns(discount).mean().item()
record(median_return=outcome, the_guide=guide, digits=3, tolerance=10)

promised, delivered = outcome.promised, outcome.delivered
claim("MBPO is promised far more than it gets", promised.mbpo - delivered.mbpo, above=10, **full)
for name in "mopo", "morel":
    lead = delivered[name] - delivered.mbpo
    claim(f"{plots.label(name)} does better than MBPO in the world", lead, above=3, **full)
claim("Both also beat the guide", delivered[["mopo", "morel"]].min() - guide, above=5, **full)

# %% [markdown]
# In its model MBPO strolls across the gap, and is promised by far the best return. In the world
# it walks the same line and sinks. The pessimists go round, and what they are promised is about
# what they get. (That promise is the model's plain reward, without the penalty.) Nor do they merely
# copy the guide. They walk faster and may hug the inside of the bend: that is the point of having a
# model.
#
# Be fair to MBPO: had the gap been firm ground, it would have won. Pessimism is insurance, and the
# detour is the premium. And we chose $\lambda$ and $\kappa$ knowing the task. Exercise 2 shows what
# happens with a smaller $\lambda$.
#
# ### The model as an estimator
#
# A model can value a policy as well as train one. `orlbook.evaluate` fits an ensemble when asked,
# runs the policy in it from the log's first states, and reports the share of steps at which MOReL
# would have halted. We give it the fresh log, which no learner has seen.

# %% tags=["nbval-ignore-output"]
options = {"gamma": discount, "estimators": ["ensemble"], "steps": model_steps, "device": device}
reports = {
    x: orlbook.evaluate(fresh, learned[x][0], seed=seed, **options) for x in ("mbpo", "morel")
}
judged = pd.DataFrame(
    {
        "verdict": {name: r.verdict for name, r in reports.items()},
        "estimate": {name: r.estimates["ensemble"].value for name, r in reports.items()},
        "truth": {name: by_seed.delivered[name][0] for name in reports},
        "unknown": {name: r.diagnostics["unknown_mass"] for name, r in reports.items()},
    }
)
print(judged.round(2), *(x for x, _ in reports["mbpo"].reasons if "members" in x), sep="\n\n")
claim(
    "A second ensemble, fitted to fresh walks, also values MBPO's policy far too highly",
    judged.estimate.mbpo - judged.truth.mbpo,
    above=10,
    **full,
)

# %% [markdown]
# The second ensemble is fooled just like the first, since it has the same gap. Does it at least
# notice that the shortcut left its data? Only sometimes. The report warns when over 2% of the steps
# are unknown, and that share depends on how the members happen to extrapolate. For this one
# shortcut, fits that differ only in their seed put it anywhere from 1% to 9%. So the warning is
# worth heeding, and its absence proves nothing. That is why this estimator is never `reliable`.
#
# ### On the cheetah
#
# Runs on HalfCheetah are too long for a chapter. These are **stored** results: small networks with
# no LayerNorm, no cloning term, and the last policy of each of three seeds, with a 95% interval.
# The `paper` preset adds longer live runs, at the library's defaults.

# %%
record(stored_long_runs=long_runs(["bc", "sac", "mbpo", "mopo", "morel"]).drop(columns="q"))

# %%
for name in recipes if cheetah_steps else ():
    rows = control.dataset("HalfCheetah-v5", "mixed", n_steps=cheetah_rows, seed=seed)
    sizes = {"model_hidden_sizes": (200,) * 4, "model_steps": cheetah_steps // 4}
    sizes |= {"model_learning_rate": 1e-3, "seed": seed, "device": device}
    runner = orlbook.train(name, rows, steps=cheetah_steps, **sizes)
    returns = control.rollout("HalfCheetah-v5", runner, 10, walk_rng).returns()
    record(**{f"live_cheetah_{name}": returns.mean()})

# %% [markdown]
# This is a sobering table. With an ensemble that is small and briefly trained, none of the
# three comes up to the logged runner. On the medium log MOReL's fence keeps the cheetah
# running, while the other two fail. On the mixed log all three fail. The papers fit networks of
# several hundred units to ten times the data, and tune the pessimism for each log. A model-based
# learner is no better than its model, so look at the calibration and the rollout error before you
# train one. Nor is it better than its critic, which is why the library's have LayerNorm.
#
# ## What is still hard
#
# **Shift.** Every guarantee here needed an oracle, and we have only stand-ins. Their weight must be
# tuned, and offline there is nothing to tune it on.
#
# **Long horizons.** Errors compound, so we keep rollouts short and lean on a critic for the rest.
# That brings back the bootstrapping which the model was meant to spare us.
#
# **Rich observations.** Our state was two numbers. If it is a picture, most of the model's effort
# goes on pixels that do not matter, and the distance between two predictions means little. The next
# chapter shows one way to plan from pictures all the same.
#
# ## Summary
#
# - A model can be honest about the logged policy and still overrate its own optimum, because the
#   planner selects its errors.
# - The gap is exactly the model's confusion of values, summed along the policy's path. It can grow
#   with the *square* of the horizon.
# - Given an error oracle, MOPO's penalty makes the model a lower bound, and MOReL's halting state
#   nearly does. The weight that the proof needs is far more than is useful.
# - An ensemble can often tell where it has no data. It does not know how wrong it is there.
# - Short rollouts from logged states, with either kind of pessimism, can improve on the log without
#   leaving it.
#
# ## Exercises
#
# **1. Derive.** Show that the simulation bound cannot be improved: on the fork, the leap attains it
# for every $\gamma$.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# The start has the occupancy 1 - gamma and a TV of 1, so the bound is 2 gamma / (1 - gamma). And
# the two ends differ by 2 at every step after the first.
attained = {}
for g in 0.5, 0.9, 0.99:
    promise, truth = (mdp.expected_return(x, leap, gamma=g).item() for x in (rosy, fork))
    bound = model_based.simulation_bound(fork, rosy, leap, gamma=g).item()
    attained[g] = {"gap": promise - truth, "bound": bound}
record(fork=pd.DataFrame(attained).T.rename_axis("gamma"))

# %% [markdown]
# **2. Break.** Train MOPO on the causeway with the library's default weight of 1. Before you run
# it, estimate the weight that is needed, from the map of disagreement and the table of returns.

# %% jupyter={"source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
# The shortcut promises to save about 10. It crosses some six steps with a disagreement near 0.3,
# and the weight is in standard deviations of the reward, about 0.7. So it takes a weight near
# 10 / (6 * 0.3 * 0.7), or 8, before going round is cheaper. The right weight depends on what the
# temptation is worth, and no default can know that.
(timid,) = learn("mopo", penalty=1.0)
record(with_a_weight_of_1=returns_of(dreamed_and_real(timid)), digits=3, tolerance=10)

# %% [markdown]
# **3. Break.** A rollout that reaches HALT is stopped, and it is tempting to charge $-r_{\max}$
# just once. What does the unknown then look like to MOReL? Use the fork, with every reward
# lowered by 1, so that all rewards are costs as on the causeway.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# When every step costs something, ending the episode is a prize. One charge is less than the cost
# of going on, so the planner heads *for* the unknown.
costly = replace(rosy, rewards=rosy.rewards - 1)
unknown = torch.arange(8).view(4, 2) == 1
for_ever = model_based.morel_mdp(costly, unknown)
once = replace(for_ever, terminal=torch.arange(5) == 4)
record(leaps_if_charged_once=plan(once)[0, 1], leaps_if_charged_for_ever=plan(for_ever)[0, 1])

# %% [markdown]
# **4. Implement.** Which measure is the best alarm for *unfamiliar* states? Set each one's
# threshold so that it rings on 1% of the guide's fresh steps, and see how often it rings at places
# more than 0.2 from any logged state.

# %% jupyter={"source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
# Here all three do well. But only the disagreement is built to grow away from the data. That the
# standard deviation does is an accident of training, and it varies from place to place and from
# seed to seed.
usual = model_based.one_step_errors(ensemble, fresh).drop(columns="error").quantile(0.99)
far = (torch.cdist(grid, log.state[::4].cpu()).amin(1) > 0.2).numpy()
record(rings_far_from_the_data=(measures[far] > usual).mean(), digits=2, tolerance=0.5)

# %% [markdown]
# ## References
#
# - Chua, K., Calandra, R., McAllister, R. and Levine, S. (2018). Deep reinforcement learning in a
#   handful of trials using probabilistic dynamics models. arXiv:1805.12114.
# - Janner, M., Fu, J., Zhang, M. and Levine, S. (2019). When to trust your model: model-based
#   policy optimization. arXiv:1906.08253. Note: MBPO was made for online learning, where new data
#   correct the model.
# - Kearns, M. and Singh, S. (2002). Near-optimal reinforcement learning in polynomial time.
#   *Machine Learning*, 49.
# - Kidambi, R., Rajeswaran, A., Netrapalli, P. and Joachims, T. (2020). MOReL: model-based offline
#   reinforcement learning. arXiv:2005.05951. Note: we plan with SAC, where they use a policy
#   gradient.
# - Yu, T. et al. (2020). MOPO: model-based offline policy optimization. arXiv:2005.13239.

# %%
conclude()
