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
# answer questions about states that were never logged, which the learners of chapters
# [5](05_policy_constraints.ipynb) and [6](06_conservative_q_learning.ipynb) cannot. The catch is
# that it answers *every* question, whether it knows or not. You will see a planner find its
# mistakes, work out exactly what they cost, and build two learners that keep to what the copy
# knows.
#
# **Needs:** chapters [4](04_distribution_shift.ipynb) and [6](06_conservative_q_learning.ipynb).
# **Reading time:** an hour and a half.
# The manual lists the [notation](../docs/notation.md).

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
from orlbook.book import (
    agree,
    benchmark_scores,
    check,
    claim,
    conclude,
    figure,
    long_runs,
    record,
    setup,
    sliders,
    solution,
)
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
# in five. The model is made of counts. For a pair that was never logged it needs a guess, and ours
# is the blandest one: any next state is equally likely.

# %%
gamma = 0.9


def draw_problem(n_rows, randomness=0.2, unseen="anywhere"):
    """A world, its logging policy, the model of a log, and how often each pair was logged."""
    world = tasks.random_mdp(10, 4, rng, concentration=0.1).to(device)
    world = replace(world, rewards=world.rewards[:, :1].expand(-1, 4) ** 3)
    behavior = plan(world).lerp(world.uniform_policy(), randomness)
    log = tasks.collect(world, behavior, n_rows // 10, rng, horizon=10)
    counts = torch.bincount(4 * log.state + log.action, minlength=40).view(10, 4)
    moves = shift.empirical_mdp(log, n_states=10, n_actions=4)[
        0
    ].transitions  # unseen pairs stay put
    if unseen == "anywhere":
        moves = moves.masked_fill(counts[..., None] == 0, 0.1)
    return world, behavior, replace(world, transitions=moves), counts


def plan(model):
    return mdp.policy_iteration(model, gamma=gamma).policy


def value(world, policy):
    return mdp.expected_return(world, policy, gamma=gamma).item()


# %% [markdown]
# We ask each model about two policies: the one that wrote the log, and the model's own optimum.
# Predict first: the errors in $\hat P$ are as likely to flatter as to harm, so is $\hat J$ right on
# average?

# %% tags=["hide-input"]
sizes = [50, 100, 300, 1000, 3000]
problems = {n: [draw_problem(n) for _ in range(n_problems)] for n in sizes}


def excess(world, behavior, model, counts):
    return [value(model, policy) - value(world, policy) for policy in (behavior, plan(model))]


gaps = np.array([[excess(*problem) for problem in problems[n]] for n in sizes]).T
staying = [[excess(*draw_problem(n, unseen="stay"))[1] for n in sizes] for _ in range(n_problems)]

fig, ax = plt.subplots()
looks = {"marker": "o", "ls": "--", "mfc": "w", "label": "its favorite, if unseen pairs stay put"}
plots.band(ax, sizes, staying, "mbpo", **looks)
plots.band(ax, sizes, gaps[1], "mbpo", marker="o", label="the model's favorite policy")
plots.band(ax, sizes, gaps[0], "behavior", marker="o", label="the policy that wrote the log")
ax.axhline(0, color="k", ls=":", lw=1)
ax.set(xscale="log", xlabel="rows in the log", ylabel="promised − delivered")
ax.legend()
figure(
    "7.1",
    f"How much a counted model overrates a policy: the mean of {n_problems} worlds, with two "
    "standard errors.",
    alt="The logging policy's curve lies near zero. That of the model's favorite is positive "
    "and falls as the log grows, and is far higher if unseen pairs are assumed to stay "
    "put.",
)

full = {"needs_full_size": True}
mean_gaps = pd.DataFrame(gaps.mean(1).T, sizes, ["logged policy", "own optimum"])
record(promised_minus_delivered=mean_gaps, show=False)
claim(
    "At every log size, a table overrates its own optimum on average",
    mean_gaps["own optimum"].min(),
    above=0,
    **full,
)
claim(
    "At every size it overrates that by more than it does the logged policy",
    (mean_gaps["own optimum"] - mean_gaps["logged policy"]).min(),
    above=0,
    **full,
)

# %% [markdown]
# About the logged policy the model is nearly honest. About its own favorite it is not, because the
# favorite was *chosen* for looking good. A planner is a search for high $\hat J$, and it cannot
# tell a real opportunity from an error in its favor. This is the problem of [chapter
# 4](04_distribution_shift.ipynb) over again, with the model in the place of the critic.
#
# The dashed curve makes another guess that sounds as harmless: an action which was never seen
# changes nothing. Now the planner goes to the best state and "stays" there by an untried action.
# On small logs that more than doubles the gap. So what a model says where it has no data is a
# choice that matters.

# %% [markdown]
# ## What an error costs
#
# Let $V$ and $\hat V$ be a policy's values in the world and in the model, and let $\hat d$ be its
# occupancy in the model. For each pair, define the model's *confusion*, the amount by which it
# overrates the next state:
#
# $$
# \Delta(s, a) = \sum_{s'} \big(\hat P(s' \mid s, a) - P(s' \mid s, a)\big)\, V(s') . \tag{7.1}
# $$
#
# > **Proposition 7.1 (the simulation lemma).** For any policy and $\gamma < 1$,
# >
# > $$ \hat J - J = \frac{\gamma}{1 - \gamma}\ \mathbb{E}_{(s, a) \sim \hat d}\, \Delta(s, a) . \tag{7.2} $$
#
# *Proof.* Subtract one Bellman equation from the other. The rewards cancel, and after adding and
# removing $\gamma \hat P_\pi V$,
#
# $$
# \hat V - V = \gamma \hat P_\pi (\hat V - V) + \gamma\, (\hat P_\pi - P_\pi) V .
# $$
#
# This is itself a Bellman equation, *in the model*, whose reward is $\gamma \Delta$. And by (1.9) a
# return is the mean reward under the occupancy, over $1 - \gamma$. ∎
#
# An error matters only if the policy goes there, and only as far as it confuses states of different
# value.

# %%
world, behavior, model, counts = problems[100][0]
policy = plan(model)

confusion = (model.transitions - world.transitions) @ mdp.state_values(world, policy, gamma=gamma)
visited = mdp.occupancy(model, policy, gamma=gamma)[:, None] * policy
shares = gamma / (1 - gamma) * visited * confusion
record(promised=value(model, policy), delivered=value(world, policy), sum_of_shares=shares.sum())

# %% [markdown]
# We do not know $V$, but all values lie in a range of width $(r_{\max} - r_{\min})/(1-\gamma)$,
# where $r_{\min}$ is the least reward. So $\Delta$ is at most that width times the total variation
# between the two rows of transitions. Whatever the rewards' signs, the width is at most
# $2 r_{\max}/(1-\gamma)$. The world and the model can swap roles in the argument, so with $d$ the
# *true* occupancy,
#
# $$
# |\hat J - J| \le \frac{2 \gamma\, r_{\max}}{(1 - \gamma)^2}\
# \mathbb{E}_{d}\, \mathrm{TV}(\hat P, P). \tag{7.3}
# $$
#
# Note the square. There are about $1/(1-\gamma)$ chances to go astray, and each can spoil about
# $1/(1-\gamma)$ later rewards. Errors *compound*.
#
# ### The MBPO bound
#
# That bound needs the model's error where the *new* policy goes, and the log can show it only where
# the old one went. [Janner et al. (2019)](bibliography.md#janner2019) get round this in three hops:
# from $\pi$ in the world to $\pi_b$ in the world, from there to $\pi_b$ in the model, and on to
# $\pi$ in the model.
#
# Let $\epsilon_\pi = \max_s \mathrm{TV}(\pi, \pi_b)$. The first and last hops are changes of
# policy, and (4.4) prices them, for rewards in a range of $2 r_{\max}$. The middle hop is (7.3) for
# the logging policy. It needs only $\epsilon_m$, the model's mean TV on logged pairs, at the worst
# time step:
#
# $$
# \begin{aligned}
# |J(\pi) - J(\pi_b)| &\le 2\, r_{\max}\, \epsilon_\pi / (1-\gamma)^2, \\
# |J(\pi_b) - \hat J(\pi_b)| &\le 2 \gamma\, r_{\max}\, \epsilon_m / (1-\gamma)^2, \\
# |\hat J(\pi_b) - \hat J(\pi)| &\le 2\, r_{\max}\, \epsilon_\pi / (1-\gamma)^2 .
# \end{aligned} \tag{7.4}
# $$
#
# Add them, and write $1 = \gamma + (1-\gamma)$ in the outer two, to get the paper's form:
#
# $$
# J \ge \hat J - \underbrace{\frac{2 \gamma\, r_{\max} (\epsilon_m + 2 \epsilon_\pi)}{(1 -
# \gamma)^2}}_{\text{compounding}}
# - \underbrace{\frac{4\, r_{\max}\, \epsilon_\pi}{1 - \gamma}}_{\text{direct}} . \tag{7.5}
# $$
#
# In a table we can compute both terms, and the gap that they bound. We slide from the logging
# policy to the model's favorite.

# %% tags=["hide-input"]
r_max, rows, slips = world.rewards.abs().max(), {}, []
for step in np.linspace(0, 1, 21):
    between = behavior.lerp(policy, step)
    bound = model_based.mbpo_bound(world, model, between, behavior, gamma=gamma)
    eps_m, eps_pi = bound.model_error, (between - behavior).abs().sum(-1).max() / 2
    by_hand = 2 * gamma * r_max * (eps_m + 2 * eps_pi) / (1 - gamma) ** 2
    slips.append((bound.total - by_hand - 4 * r_max * eps_pi / (1 - gamma)).item())
    rows[eps_pi.item()] = {
        "MBPO: compounding term": bound.compounding.item(),
        "MBPO: direct term": bound.direct.item(),
        "simulation bound": model_based.simulation_bound(world, model, between, gamma=gamma).item(),
        "true gap": abs(value(model, between) - value(world, between)),
    }
terms = pd.DataFrame(rows).T

ax = terms.replace(0, np.nan).plot(logy=True, color=["C0", "C5", "C1", plots.color("truth")])
ax.axhline((2 * r_max / (1 - gamma)).item(), color="k", ls=":", lw=1, label="no gap can be larger")
ax.set(xlabel=r"distance from the logging policy, $\epsilon_\pi$", ylabel=r"$|\hat J - J|$")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
figure(
    "7.2",
    "The terms of the MBPO bound in one world, beside the gap that they bound.",
    alt="On a logarithmic axis the true gap is lowest. The simulation bound is far above it, "
    "and the compounding term higher still. Both exceed the largest gap that is possible.",
)
record(bounds=terms.reset_index(drop=True).iloc[::10], show=False)
agree("Our MBPO bound is the library's", slips, 0)

# %% [markdown]
# The bound is true, and far too loose to certify anything: at the default seed it exceeds the
# largest possible gap even for the logging policy itself. Its worth is in its shape. It says that a
# model is safe to use if it is accurate *and* the policy stays close, and that the horizon enters
# squared.
#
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
# \quad \text{at every pair.} \tag{7.6}
# $$
#
# ### MOPO: charge for it
#
# Model-based offline policy optimization (**MOPO**; [Yu et al., 2020](bibliography.md#yu2020))
# plans in the model with the rewards $r - \lambda u$. Write $\tilde J$ for a return in that
# penalized model.
#
# > **Proposition 7.2 (MOPO's guarantee).** Let $u$ be an error oracle, and let
# > $\lambda = \gamma\, (r_{\max} - r_{\min})/(1-\gamma)$, or more. Then $\tilde J(\pi) \le J(\pi)$
# > for every policy. And the policy $\hat\pi$ that maximizes $\tilde J$ competes with every $\pi$:
# >
# > $$ J(\hat\pi) \ge J(\pi) - \frac{2 \lambda}{1 - \gamma}\, \mathbb{E}_{\hat d^\pi}\, u . \tag{7.7} $$
#
# *Proof.* We saw that $|\gamma \Delta| \le \lambda u$. By (7.2), $J$ is the return in the model of
# the reward $r - \gamma\Delta$, which lies between $r - \lambda u$ and $r + \lambda u$. The lower
# end gives $\tilde J \le J$. The upper end gives
# $J(\pi) \le \tilde J(\pi) + 2\lambda\, \mathbb{E}\, u/(1-\gamma)$. Now chain them:
# $J(\hat\pi) \ge \tilde J(\hat\pi) \ge \tilde J(\pi)$. ∎
#
# The planner can do its worst, since it is now maximizing a lower bound. And note what (7.7) does
# *not* need: an accurate model everywhere. It is enough that *one* good policy keeps to what the
# model knows. On the fork the weight is exactly enough, and any less leaves part of the false
# promise.

# %%
u, weight = model_based.transition_error(fork, rosy), gamma * (1 - -1) / (1 - gamma)
overestimate = {
    share: value(replace(rosy, rewards=rosy.rewards - share * weight * u), leap) - value(fork, leap)
    for share in (0, 0.5, 1)
}
record(overestimate_by_share_of_weight=pd.Series(overestimate))

# %% tags=["hide-input"]
agree("On the fork, MOPO's weight just cancels the false promise", overestimate[1], 0)
claim("With half of that weight, the model still overestimates", overestimate[0.5], above=1)

# %% [markdown]
# Only a textbook has the true error for its oracle. Counts can supply one: with probability 0.95,
# the frequencies of every pair are within a TV of about
# $\sqrt{(S \log 2 + \text{a logarithm}) / 2n}$ of the truth, for $S$ states and $n$ visits.
#
# ### MOReL: fence it off
#
# Model-based offline reinforcement learning (**MOReL**; [Kidambi et al.,
# 2020](bibliography.md#kidambi2020)) asks less of the oracle: only a yes or no. Each pair is
# *known* or *unknown*. An unknown pair leads to one extra state, HALT, which pays the worst reward,
# $-r_{\max}$, at every step for ever.
#
# > **Proposition 7.3 (MOReL's guarantee).** Let the model's TV be at most $\delta$ at known pairs,
# > and $b = 2\gamma\, r_{\max}\, \delta / (1-\gamma)^2$. Let $T$ be the first time that a policy
# > takes an unknown pair in the true world. Its return $J_p$ in the model with HALT obeys
# >
# > $$ J - b - \frac{2\, r_{\max}}{1 - \gamma}\, \mathbb{E}\big[\gamma^T\big] \ \le\ J_p\ \le\ J + b . \tag{7.8} $$
#
# *Proof.* Put the same fence and the same HALT into the *true* world. That changes nothing before
# $T$, and from then on it lowers each reward by between 0 and $2 r_{\max}$. So it lowers the return
# by between 0 and $2 r_{\max}\, \mathbb{E}[\gamma^T]/(1-\gamma)$. The fenced world and the fenced
# model differ only at known pairs, so by (7.3) their returns differ by at most $b$. ∎
#
# No policy is overrated by more than $b$. A policy is underrated only as far as it soon leaves the
# known.
#
# ### Do the bounds say anything?
#
# A bound that holds in a thousand random worlds has not been tested, if it would hold there
# whatever the truth was. So we count how often each one is *vacuous*, that is, excludes no return
# that the rewards allow. Then we try them where they can bite: on forks whose model is nearly
# right, and leaks only a small share of the leap to the wrong end.


# %% tags=["hide-input"]
def gaps_and_bounds(world, behavior, model, policy, unknown):
    """For each bound, by how much the model overrates the policy, and by how much it may."""
    case, gap = (world, model, policy), value(model, policy) - value(world, policy)
    fenced = value(model_based.morel_mdp(model, unknown), torch.cat([policy, policy[:1]]))
    high = model_based.morel_bounds(world, model, unknown, policy, gamma=gamma)[1].item()
    return {
        "simulation": (gap, model_based.simulation_bound(*case, gamma=gamma).item()),
        "MBPO": (gap, model_based.mbpo_bound(*case, behavior, gamma=gamma).total.item()),
        "MOReL": (fenced - value(world, policy), high - value(world, policy)),
    }


def leaky_fork(leak):
    model = replace(fork, transitions=fork.transitions.lerp(rosy.transitions, leak))
    return gaps_and_bounds(fork, leap, model, leap, torch.zeros(4, 2).bool())


every_problem = [problem for n in sizes for problem in problems[n][: n_problems // 2]]
in_worlds = pd.DataFrame([gaps_and_bounds(w, b, m, plan(m), n < 5) for w, b, m, n in every_problem])
on_forks = pd.DataFrame([leaky_fork(leak) for leak in (0.001, 0.01, 0.05)])
widths = [((w.rewards.max() - w.rewards.min()) / (1 - gamma)).item() for w, *_ in every_problem]
tested = pd.DataFrame(
    {
        "vacuous, in random worlds": in_worlds.map(lambda x: x[1]).ge(widths, axis=0).mean(),
        "largest gap / bound there": in_worlds.map(lambda x: x[0] / x[1]).max(),
        "on leaky forks": on_forks.map(lambda x: x[0] / x[1]).max(),
    }
)
oracles = torch.stack([model_based.count_error(counts) for *_, counts in every_problem])
record(
    bounds_tested=tested,
    share_of_pairs_where_counts_say_nothing=(oracles == 1).double().mean(),
    digits=2,
)
claim("No gap exceeds its bound", tested.iloc[:, 1:].max().max(), below=1 + 1e-9)
agree(
    "On leaky forks the simulation bound is attained", tested.loc["simulation", "on leaky forks"], 1
)
agree(
    "Identity: the simulation lemma gives the gap",
    shares.sum(),
    value(model, policy) - value(world, policy),
)

# %% [markdown]
# In our small random worlds the simulation bound usually says nothing, and the other two almost
# never say anything. The rigorous oracle from counts is little help either: at about three pairs in
# four it is 1, which no TV can exceed. The simulation bound is the best possible all the same,
# since the fork attains it. The other two pay a further factor of the horizon there, for using the
# largest error in place of the mean.
#
# ### How much pessimism?
#
# A guarantee is one thing and a good policy another. We take logs of 100 rows and turn each
# method's dial: MOPO's weight, and the number of visits that MOReL needs to call a pair known. The
# *full weight* is $2\gamma\, r_{\max}/(1-\gamma)$, which meets Proposition 7.2 for rewards of
# either sign. Ours are never negative, so half of it would do. For MOPO we keep only the shape of
# the oracle from counts, $u = 1/\sqrt{n + 1}$. A score of 1 is the best possible policy, and 0 is
# acting at random. The promise is the return in the pessimistic model.
#
# The obvious rival is cloning, which takes each state's most common action. Our logging policy is
# good, which is all that cloning needs, so we also try a logger that acts at random.


# %% tags=["hide-input"]
def scores(cases, choose):
    """The mean promise and delivery of the policy that `choose` gives, with the model it trusts."""
    totals = np.zeros(3)
    for (world, _, model, counts), (low, high) in cases:
        trusted, policy = choose(world, model, counts)
        totals += np.array([value(trusted, policy), value(world, policy[:10]), high]) - low
    return pd.Series(totals[:2] / totals[2], ["promised", "delivered"])


def mopo(share):
    def choose(world, model, counts):
        weight = share * model_based.error_weight(world, gamma=gamma)
        penalized = model_based.mopo_mdp(model, (counts + 1.0) ** -0.5, weight=weight)
        return penalized, plan(penalized)

    return choose


def morel(visits):
    def choose(world, model, counts):
        return (fenced := model_based.morel_mdp(model, counts < visits)), plan(fenced)

    return choose


def cloning(world, model, counts):
    return model, mdp.greedy(counts.double())


loggers = {"good": problems[100], "random": [draw_problem(100, 1.0) for _ in range(n_problems)]}
fig, axes = plt.subplots(2, 2, figsize=(8, 5.4), sharey="row", sharex="col")
dials, baselines = {}, {}
for row, (logger, drawn) in zip(axes, loggers.items(), strict=True):
    cases = [(x, (value(x[0], x[0].uniform_policy()), value(x[0], plan(x[0])))) for x in drawn]
    plain, cloned = (scores(cases, choose).delivered for choose in (mopo(0), cloning))
    dials[logger, "mopo"] = pd.DataFrame(
        {x: scores(cases, mopo(x)) for x in (0.003, 0.01, 0.03, 0.1, 1)}
    ).T
    dials[logger, "morel"] = pd.DataFrame({n: scores(cases, morel(n)) for n in (1, 2, 5, 10)}).T
    baselines[logger] = {"no pessimism": plain, "cloning": cloned}
    for ax, method in zip(row, ("mopo", "morel"), strict=True):
        dial = dials[logger, method]
        ax.semilogx(dial.promised, "o--", color="C0", mfc="w", label="promised")
        ax.semilogx(dial.delivered, "o-", color="C0", label="delivered")
        ax.axhline(plain, color="0.5", lw=1, label="no pessimism")
        ax.axhline(cloned, ls="-.", lw=1.2, **plots.style("bc"))
        ax.set(title=f"{plots.label(method)}, {logger} logger", ylim=(-0.1, 1.5))
    row[0].set(ylabel="score")
axes[1, 0].set(xlabel="share of the full weight")
axes[1, 1].set(xlabel="visits needed to be known")
axes[1, 1].set_xticks(dial.index, dial.index)
axes[1, 1].minorticks_off()
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure(
    "7.3",
    f"Two dials of pessimism, as means over {n_problems} worlds.",
    alt="Four panels. With a good logger, more penalty raises what MOPO delivers up to the "
    "line of cloning. With a random logger cloning is far below the model, and heavy "
    "pessimism lowers what is delivered.",
)

record(dials=pd.concat(dials), show=False)
record(baselines=pd.DataFrame(baselines), digits=2)
claim(
    "With a good logger, a tenth of MOPO's weight delivers more than no penalty",
    dials["good", "mopo"].delivered[0.1] - baselines["good"]["no pessimism"],
    above=0.05,
    **full,
)
claim(
    "There no setting of either beats cloning by 0.02",
    max(dials["good", x].delivered.max() for x in ("mopo", "morel")) - baselines["good"]["cloning"],
    below=0.02,
    **full,
)
claim(
    "With a random logger the plain model beats cloning by far",
    baselines["random"]["no pessimism"] - baselines["random"]["cloning"],
    above=0.3,
    **full,
)

# %% [markdown]
# With a good logger, MOPO's penalty helps a great deal, and the best that it does is to *become
# cloning*: a heavy penalty on counts picks the most common action. MOReL's fence helps less, and
# hurts when it leaves too few pairs known.
#
# With a random logger the counts say nothing about quality. There the plain model is far ahead of
# cloning. Light pessimism adds next to nothing, and heavy pessimism throws the lead away.
#
# With either logger, a little over a hundredth of the full weight makes MOPO's promise honest on
# average. The full weight is built for the worst case. Its promise is far below the chart, and
# below the return of any policy, so that lower bound too is vacuous.
#
# Those were averages. Here is MOPO's dial on single worlds. In JupyterLab the figure has a slider.


# %% tags=["hide-input"]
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
figure(
    "7.4",
    "Promise against delivery with the good logger, at a share of the full weight. Each dot is a "
    "world. On the diagonal the model is honest.",
    alt="A cloud of dots along the diagonal, with a few far above it.",
)

# %% [markdown]
# ## A model made of networks
#
# With continuous states nothing is visited twice, so there are no counts. We need a task on which
# we can *see* what goes wrong. A walker in the plane chooses a velocity, is pushed about by a wind,
# and pays the distance to a goal at each of 60 steps. Between start and goal lies a marsh, in which
# nothing moves again. The guide who wrote the log always goes the long way round, so the log holds
# no sign of the marsh. It just has a tempting gap.

# %% tags=["hide-input"]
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
figure(
    "7.5",
    "The causeway, and the guide's walks along it.",
    alt="Logged walks follow a horseshoe from a start at the upper left, round the bottom, to "
    "a goal at the upper right. A marsh fills the gap between the two tips.",
)

# %% [markdown]
# The usual model is a **probabilistic ensemble** ([Chua et al., 2018](bibliography.md#chua2018)).
# Each *member* is a network that maps $(s, a)$ to a mean $\mu$ and a standard deviation $\sigma$
# for every coordinate of $y = (s' - s,\ r)$. Predicting the *change* makes "nothing happens" the
# default. A member is fitted by maximum likelihood, which for a normal distribution means
# descending
#
# $$
# \sum_i \Big[\frac{(y_i - \mu_i)^2}{2 \sigma_i^2} + \log \sigma_i\Big]. \tag{7.9}
# $$
#
# A large $\sigma$ excuses a large error, at a price, so $\sigma$ learns the size of the errors.
# Here is one member.

# %%
torch.manual_seed(seed)
nn = torch.nn
inputs = torch.cat([log.state, log.action], -1).float()
outcomes = torch.cat([log.next_state - log.state, log.reward[:, None]], -1).float()
outcomes = (outcomes - outcomes.mean(0)) / outcomes.std(0)
member = nn.Sequential(nn.Linear(4, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 6))
optimizer = torch.optim.Adam(member.to(device).parameters(), 3e-3)

for batch in torch.randint(len(inputs), (model_steps // 2, 256)):
    mu, log_sigma = member(inputs[batch]).chunk(2, -1)
    surprise = (outcomes[batch] - mu) / log_sigma.exp()
    optimizer.zero_grad()
    (surprise**2 / 2 + log_sigma).sum(-1).mean().backward()  # equation (7.9)
    optimizer.step()

# %% tags=["hide-input", "nbval-ignore-output"]
mu, log_sigma = member(inputs).detach().chunk(2, -1)
misses = (outcomes - mu).abs()
record(member_error=misses.mean(), member_sigma=log_sigma.exp().mean(), digits=2, tolerance=0.1)
claim(
    "Our member's error is under a fifth of a constant guess's",
    misses.mean() / outcomes.abs().mean(),
    below=0.2,
    **full,
)

# %% [markdown]
# The library bounds $\sigma$ on both sides, trains five members at once from different first
# weights, and stops each at its best on held-out episodes. It also weights each term of the loss by
# its $\sigma$, since plain likelihood can give up on what is hard to predict by calling it noise.
#
# A model that states its own spread can be held to it. It is **calibrated** if its 90% intervals
# hold 90% of what happens. We test that on fresh walks of the guide, and on single random steps
# from all over the map.

# %% tags=["hide-input", "nbval-ignore-output"]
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
# Where it has data the ensemble is honest, even a little modest. Over the whole map it is too sure
# of itself. And that is for a single step. In a **rollout** the model is fed its own predictions,
# so each error becomes the next input. We replay the actions of real walks, and measure how far the
# members' mean prediction drifts from them. The world has a little noise of its own, which adds up
# too, so even the true dynamics, run without that noise, drift from a real walk. Only the excess
# over that is the model's fault.

# %% tags=["hide-input", "nbval-ignore-output"]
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
states, taken = (x.cpu().view(-1, 20, 2) for x in (fresh.next_state, fresh.action))
place, floor = fresh.state.cpu().view(-1, 20, 2)[:, 0], []
for t in range(20):  # the mean of many noisy steps stands for a step without noise
    place = sum(causeway.step(place, taken[:, t], walk_rng)[1] for _ in range(30)) / 30
    floor.append(((place - states[:, t]) / log.state.std(0).cpu()).norm(dim=-1).mean().item())
drift["the true dynamics, on the guide's walks"] = floor

colors = [plots.color(x) for x in ("behavior", "mbpo", "truth")]
ax = drift.plot(logy=True, style=["o-", "o-", ":"], color=colors)
ax.set(xlabel="steps of the rollout", ylabel="error, in standard deviations")
ax.set_xticks([1, 5, 10, 15, 20])
figure(
    "7.6",
    "How far the model's rollouts drift from real walks.",
    alt="On the guide's walks the model's curve and that of the true dynamics coincide. On "
    "walks into the marsh the error becomes tens of times larger.",
)
record(log10_rollout_error=np.log10(drift), show=False, tolerance=0.6)
near, far, least = drift.iloc[-1]
claim(
    "On the path, twenty steps drift under twice as far as noise alone",
    near / least,
    below=2,
    **full,
)
claim("Off the path they drift over ten times as far again", far / near, above=10, **full)

# %% [markdown]
# On the path we can see no excess. The two curves average over different stretches of the walks, so
# either may come out a little lower. On walks into the marsh the drift is tens of times larger. The
# error that compounds here is the error of leaving the data.
#
# ### Stand-ins for the oracle
#
# MOPO and MOReL need to know where the model is wrong, and the ensemble is all that we have to ask.
# There are three common ways. Here $\mu_i$ and $\sigma_i$ are the whole vectors that member $i$
# predicts.
#
# | Measure | Formula | What it sees |
# |---|---|---|
# | `max_std` | $\max_i \lVert\sigma_i\rVert$ | the noise that one member expects; MOPO's choice |
# | `disagreement` | $\max_{i,j} \lVert\mu_i - \mu_j\rVert$ | members that fit the data alike and differ elsewhere; MOReL's choice |
# | `total_std` | the spread of the members' mixture | both |

# %% tags=["hide-input", "nbval-ignore-output"]
errors = model_based.one_step_errors(ensemble, everywhere)
fig, axes = plt.subplots(1, 4, figsize=(10, 2.7))
for ax, (name, column) in zip(axes, errors.items(), strict=True):
    heights = column.to_numpy().reshape(61, 61).T
    image = ax.pcolormesh(axis, axis, heights, norm=LogNorm(0.02, 6), cmap="YlGnBu")
    ax.contour(axis, axis, causeway.firmness(grid).view(61, 61).T, [0.5], colors="C3", linewidths=1)
    ax.set(title="true error" if name == "error" else name, xticks=[], yticks=[], aspect="equal")
fig.colorbar(image, ax=axes, shrink=0.8, label="in standard deviations")
figure(
    "7.7",
    "The model's true error, and three stand-ins for it. The line is the edge of the marsh.",
    alt="Four maps. Each is light along the horseshoe of the data and darker away from it. The "
    "true error is also high all over the marsh, which the three measures show only in "
    "part.",
)

measures, in_marsh = errors.drop(columns="error"), (causeway.firmness(grid) == 0).numpy()
usual = model_based.one_step_errors(ensemble, fresh).drop(columns="error").quantile(0.99)
tracking = pd.DataFrame(
    {
        "rank correlation with the error": measures.corrwith(errors.error, method="spearman"),
        "in the marsh: below the error": measures.lt(errors.error, axis=0)[in_marsh].mean(),
        "in the marsh: over the log's 99%": (measures[in_marsh] > usual).mean(),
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
# All three trace the horseshoe of the data, and rank the errors fairly well. But at the default
# seed the marsh looks safest to them just where the shortcut crosses it. The table's middle column
# depends on each measure's scale, which a weight can absorb, and on it the disagreement looks
# worst. The last column is the fair test: give each a threshold that 99% of the guide's steps stay
# under, and see how much of the marsh exceeds it. At the default seed each flags all of it, so this
# test finds nothing to choose between them. Our MOPO departs from the paper and uses the
# disagreement, because nothing trains $\sigma$ away from the data, so that its growth there is
# luck. This experiment does not show that the choice matters.
#
# > **Common mistake.** "The ensemble's spread is an error oracle." Drain the marsh, and the log
# > would be the same, and so would every member. A measure computed from the log can say *I have
# > not been here*. It cannot say how wrong it is, and in much of the marsh it says too little. With
# > it, the theorems above become heuristics.

# %% [markdown]
# ## Learners that practice in the model
#
# Model-based policy optimization (**MBPO**; [Janner et al., 2019](bibliography.md#janner2019)) puts
# the model to work in the simplest way that respects the square in the bound. It keeps rollouts
# *short*, and starts them from logged states all along the path. Every few hundred updates it does
# this:
#
# 1. Draw many states from the log.
# 2. Take five steps from each, with actions from the current policy and a random member at every
#    step.
# 3. Train SAC on batches of those transitions, with 5% real ones mixed in.
#
# The critic joins the short pieces into long plans, so the end of a rollout is a *truncation*, and
# is bootstrapped. MOPO and MOReL change only what is written down in step 2. Here is one rollout,
# with all three rules, for a policy that heads straight at the goal.

# %%
discount = 0.97
limit = 2 * model_based.usual_disagreement(ensemble, log)
s, story = log.state[:1], []
for _ in range(5):
    a = (s.new_tensor(causeway.goal) - s).clamp(-1, 1)
    means = ensemble(s, a).mean  # [members, 1, outputs]
    u = (means[:, None] - means).norm(dim=-1).max()
    r, s, _ = ensemble.step(s, a, walk_rng)  # a draw from one random member
    for_mopo = r - penalty * log.reward.std() * u
    for_morel = -halt_cost / (1 - discount) if u > limit else r  # and there its rollout ends
    story.append({"u": u, "MBPO": r, "MOPO": for_mopo, "MOReL": for_morel})

# %% tags=["hide-input", "nbval-ignore-output"]
record(one_rollout=pd.DataFrame(story).map(float).rename_axis("step"), digits=2, tolerance=50)

# %% [markdown]
# As the walker leaves the data, $u$ grows. MBPO takes no notice, and MOPO charges in proportion.
# MOReL halts once $u$ passes a limit, twice the disagreement that 99% of the log stays under.
# Its rollout ends at that step, and the later rows of its column are never used.
#
# HALT lasts for ever, so a rollout that stops there must pay for all of it at once:
# $1.2/(1 - 0.97) = 40$. The theorem's cost, $r_{\max}$ a step, makes a cliff so tall that a small
# critic can be slow to fit it. We take about half of that, which still makes halting a little worse
# than following the guide.
#
# A fourth learner needs no stand-in at all. **COMBO** ([Yu et al., 2021](bibliography.md#yu2021))
# gives MBPO the critic of [chapter 6](06_conservative_q_learning.ipynb). To the critic's loss it
# adds
#
# $$
# \alpha\, \big(\mathbb{E}_{\text{imagined}}\, Q(s, a) - \mathbb{E}_{\text{logged}}\, Q(s, a)\big) ,
# \tag{7.10}
# $$
#
# so the values fall wherever the rollouts go and the log does not. How far they fall depends on the
# weight $\alpha$. Half of each of its batches is real.
#
# All four get the same ensemble, at every seed. The library would also give the pessimists its
# safeguards, such as LayerNorm and a pull towards the logged actions. We take those out, so that
# only pessimism keeps them safe. And since a model is worth having only if it beats doing without,
# cloning and IQL run beside them.

# %%
warnings.simplefilter("ignore", learners.DivergenceWarning)  # MBPO is meant to go wrong
small = {"seed": seed, "device": device, "gamma": discount, "polyak": 0.05, "layer_norm": False}
small |= {"hidden_sizes": (64, 64), "batch_size": 128}
with_a_model = {"model": ensemble, "n_rollouts": 1000, "rollout_every": 250}
with_a_model |= {"cloning_weight": 0, "n_critics": 2, "start_share": 0, "entropy_weight": 0.05}
as_mbpo = {"real_share": 0.05, "learn_entropy_weight": True, "entropy_in_backup": True}
recipes = {
    "mbpo": {},
    "mopo": as_mbpo | {"penalty": penalty},
    "morel": as_mbpo | {"halt_cost": halt_cost, "threshold": 2},
    "combo": {"alpha": 0.1},
}


def learn(algorithm, n_seeds=1, **settings):
    if algorithm in recipes:
        run = model_based.ModelRun(
            algorithm, log, n_seeds=n_seeds, **small, **with_a_model, **settings
        )
    else:
        run = learners.Run(algorithm, log, n_seeds=n_seeds, **small)
    run.train(steps)
    return run.policies()


learned = {name: learn(name, n_seeds, **recipes.get(name, {})) for name in (*recipes, "iql", "bc")}


# %% tags=["hide-input", "cover"]
def dreamed_and_real(policy):
    starts = causeway.reset(20, walk_rng).to(device)
    dream = model_based.imagine(ensemble, policy, starts, walk_rng, horizon=causeway.horizon)
    return dream, causeway.collect(policy, 100, walk_rng)


trips = {name: list(map(dreamed_and_real, seeds)) for name, seeds in learned.items()}
fig, axes = plt.subplots(2, 3, figsize=(8.4, 5.2))
for column, (name, pairs) in zip(axes.T, trips.items(), strict=False):
    for side, (ax, where) in enumerate(zip(column, ("its model", "the world"), strict=True)):
        draw_map(ax, f"{plots.label(name)} in {where}")
        ax.plot(*log.state[::8].T.cpu(), ".", color="0.85", ms=2, zorder=0)
        for pair in pairs:
            some = pair[side].select(slice(0, None, 10))
            draw_paths(ax, some, color=plots.color(name), lw=0.7, alpha=0.7)
            ax.plot(*some.state[some.last].T.cpu(), "o", color=plots.color(name), mec="w", ms=5)
figure(
    "7.8",
    f"Walks of three learners, as their model imagines them and as they happen, for {n_seeds} "
    "seeds each. Dots mark where they end.",
    alt="Six maps. MBPO crosses the gap in its model and is stuck at the marsh's edge in the "
    "world. MOPO and MOReL go round the horseshoe to the goal in both.",
)


# %% tags=["hide-input", "nbval-ignore-output"]
def returns_of(pair):
    dream, real = pair
    distance = (real.state[real.last] - real.state.new_tensor(causeway.goal)).norm(dim=-1)
    found = dream.returns(discount), real.returns(discount), (distance < 0.3).double()
    return pd.Series([x.mean().item() for x in found], ["promised", "delivered", "arrive"])


by_seed = pd.concat({name: pd.DataFrame(map(returns_of, pairs)) for name, pairs in trips.items()})
outcome = by_seed.groupby(level=0, sort=False).median()
outcome["worst seed"] = by_seed.delivered.groupby(level=0).min()
outcome.loc["the guide, without noise"] = returns_of(dreamed_and_real(causeway.guide()))
record(median_return=outcome, the_guide=log.returns(discount).mean(), digits=3, tolerance=10)

promised, delivered, arrive = outcome.promised, outcome.delivered, outcome.arrive
claim("MBPO is promised far more than it gets", promised.mbpo - delivered.mbpo, above=10, **full)
claim("Its walkers hardly ever arrive", arrive.mbpo, below=0.1, **full)
for name in "mopo", "morel":
    lead = delivered[name] - delivered.mbpo
    claim(f"{plots.label(name)} does better than MBPO in the world", lead, above=3, **full)
claim("Most walkers of both arrive", arrive[["mopo", "morel"]].min(), above=0.5, **full)
claim(
    "Both beat cloning by over 8",
    delivered[["mopo", "morel"]].min() - delivered.bc,
    above=8,
    **full,
)

# %% [markdown]
# The table gives medians over the learners' seeds. In its model MBPO strolls across the gap, and is
# promised far more than any way round can earn. In the world it walks the same line and sinks.
# Being stuck halfway costs less than the guide's long amble, so even a sunk walker beats cloning's
# return. Read the share that arrives as well.
#
# MOPO and MOReL go round, and what they are promised is about what they get. That promise is the
# model's plain reward, without the penalty. Nor do they merely copy the guide: they walk faster,
# and may hug the inside of the bend.
#
# But IQL gets most of that gain with no model and no tuning, since the guide's noise holds fast
# steps as well as slow ones. The model adds only a few points to that.
#
# And COMBO sinks like MBPO. At the default seed it has the same false promise, the same return and
# no arrivals. That does not rank the methods. COMBO runs at an untuned $\alpha = 0.1$,
# while we chose MOPO's weight and MOReL's cost knowing the task. At its own default MOPO sinks too.
# So doing without a stand-in does not spare us the tuning: how much pessimism is enough depends on
# what the temptation is worth (exercise 7.6).
#
# Be fair to MBPO: had the gap been firm ground, it would have won. Pessimism is insurance, and the
# detour is the premium.
#
# ### The model as an estimator
#
# A model can value a policy as well as train one. `orlbook.evaluate` fits an ensemble when asked,
# runs the policy in it from the log's first states, and reports the share of steps that are unknown
# in MOReL's sense. We give it the fresh log, which no learner has seen.

# %% tags=["hide-input", "nbval-ignore-output"]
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
# notice that the shortcut left its data? At the default seed it does: the report warns when over 2%
# of the steps are unknown. But that share depends on how the members happen to extrapolate. So the
# warning is worth heeding, and its absence proves nothing. That is why this estimator is never
# `reliable`.
#
# ### On the cheetah
#
# Runs on HalfCheetah are too long for a chapter. These are *stored* results: small networks with no
# LayerNorm and no cloning term, and the last policy of each of three seeds, with a 95% interval.
# `logged` is the log's own return, and `q` is the critic's median value of its policy. The `paper`
# preset adds longer live runs, at the library's defaults.

# %% tags=["hide-input"]
record(stored_long_runs=long_runs(["bc", "sac", "mbpo", "mopo", "morel"]))

for name in recipes if cheetah_steps else ():
    rows = control.dataset("HalfCheetah-v5", "mixed", n_steps=cheetah_rows, seed=seed)
    sizes = {"model_hidden_sizes": (200,) * 4, "model_steps": cheetah_steps // 4}
    sizes |= {"model_learning_rate": 1e-3, "seed": seed, "device": device}
    runner = orlbook.train(name, rows, steps=cheetah_steps, **sizes)
    returns = control.rollout("HalfCheetah-v5", runner, 10, walk_rng).returns()
    record(**{f"live_cheetah_{name}": returns.mean()})

# %% [markdown]
# None of the three model-based learners comes up to the logged runner. It is tempting to blame the
# model, but look at `q` first. On the medium log the values of MBPO and MOPO are tens of millions
# below zero. Their critics have diverged, as SAC's has with no model at all, so these runs say
# little about the model. On the mixed log the critics expect hundreds or more from policies that
# earn nothing. There the fault may be the model's or the critic's, and this table cannot say which.
#
# The library's defaults give the critics LayerNorm, and the pessimistic learners a weak cloning
# term. Here are the stored scores at those defaults, each a mean of three seeds. They are on the
# six logs of [chapter 4](04_distribution_shift.ipynb)'s benchmark, which are not the two above. A
# score of 0 is a random policy's, and 100 an expert's.

# %% tags=["hide-input"]
record(benchmark=benchmark_scores(["bc", "iql", "mbpo", "mopo", "morel", "combo"]), digits=3)

# %% [markdown]
# On the cheetah's replay log, where the data are broad and the robot cannot fall, the model-based
# learners beat the log. So does IQL. On the medium logs MBPO fails. Pessimism and the cloning term
# together bring the others back to about the level of cloning, though not in every case. Over the
# six logs, no learner with a model does as well as IQL.
#
# On the replay logs of the hopper and the walker, MOPO and MOReL do *worse* than cloning, and than
# MBPO. These robots' episodes end when they fall, which gives two suspects. The model must predict
# the falls, and it does so badly. In one that we examined, the hopper's logger lasts 120 steps,
# where it really lasts 306. And a fall ends the penalties too, so a pessimist may prefer it to
# going on, which would explain MBPO's lead. So diagnose in order: the critic's values, then the
# model's calibration and drift, and only then the amount of pessimism.

# %% [markdown]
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

# %% [markdown]
# ## Summary
#
# - A model can be honest about the logged policy and still overrate its own optimum, because the
#   planner selects its errors.
# - The gap is exactly the model's confusion of values, summed along the policy's path. It can grow
#   with the *square* of the horizon.
# - Given an error oracle, MOPO's penalty makes the model a lower bound, and MOReL's halting state
#   nearly does. The weight that the proof needs can make that bound vacuous, and with a poor logger
#   it can spoil the policy.
# - An ensemble can often tell where it has no data. It does not know how wrong it is there.
# - Short rollouts from logged states, with enough pessimism, can improve on the log without leaving
#   it. So can a learner with no model, and that is the comparison to make.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 7.1: a bound that is attained
#
# *Derive.* Show that on the fork, the leap attains (7.3) for every $\gamma$.

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The start has the occupancy $1 - \gamma$ and a TV of 1, and every other pair has a TV of 0. So the
# bound is $2\gamma/(1-\gamma)$. And the two ends differ by 2 at every step after the first, which
# is the same sum.
#
# </details>

# %% [markdown]
# ### Exercise 7.2: unknown rewards
#
# *Derive.* Suppose that the model also has estimated rewards $\hat r$. How does (7.2) change? Which
# kind of error costs more?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The rewards no longer cancel, so the Bellman equation for $\hat V - V$ has the reward
# $\hat r - r + \gamma \Delta$:
#
# $$
# \hat J - J = \frac{1}{1-\gamma}\ \mathbb{E}_{\hat d}\big[\hat r - r + \gamma \Delta\big] .
# $$
#
# An error in a reward is paid once, so it costs one factor of the horizon. An error in a transition
# is measured in values, which brings in the second.
#
# </details>

# %% [markdown]
# ### Exercise 7.3: disagreement
#
# *Implement.* Write MOReL's measure for a batch of pairs.


# %% tags=["exercise"]
def disagreement(means):
    """[rows], the largest distance between two members. means is [members, rows, outputs]."""
    raise NotImplementedError


check(disagreement)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Take every pair of members by broadcasting, then the length of each difference, and only then the
# maximum.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def disagreement(means):
        return (means[:, None] - means).norm(dim=-1).amax((0, 1))

    check(disagreement)

# %% [markdown]
# ### Exercise 7.4: the cost of halting
#
# *Implement.* Write the critic's target for an imagined step of MOReL. HALT pays `-halt_cost` at
# every step, this one included.


# %% tags=["exercise"]
def morel_target(reward, next_value, unknown, halt_cost, gamma):
    """[rows] targets. unknown is [rows] booleans."""
    raise NotImplementedError


check(morel_target)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The rollout stops, so the whole future is charged at once. It is tempting to charge one step only.
# But when every step costs something, as on the causeway, ending the episode that cheaply is a
# prize, and the planner heads *for* the unknown. The code shows that on a fork whose rewards are
# all lowered by 1.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def morel_target(reward, next_value, unknown, halt_cost, gamma):
        return (reward + gamma * next_value).masked_fill(unknown, -halt_cost / (1 - gamma))

    check(morel_target)
    costly = replace(rosy, rewards=rosy.rewards - 1)
    unknown = torch.arange(8).view(4, 2) == 1
    for_ever = model_based.morel_mdp(costly, unknown)
    once = replace(for_ever, terminal=torch.arange(5) == 4)
    record(leaps_if_charged_once=plan(once)[0, 1], leaps_if_charged_for_ever=plan(for_ever)[0, 1])

# %% [markdown]
# ### Exercise 7.5: drain the marsh
#
# *Break.* Suppose that the marsh were firm ground. Which of this chapter's figures of the causeway
# would change, and which learner would win?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The guide never enters it, so the log, the ensemble, the three measures and every learned policy
# would be the same. Only the true error in Figure 7.7 and the real walks across the gap would
# change, in Figures 7.6 and 7.8. MBPO would win, along with any learner that took the same
# shortcut. No method can tell the two worlds apart from this log. One that takes the shortcut in
# one of them must take it in the other.
#
# </details>

# %% [markdown]
# ### Exercise 7.6: too little pessimism
#
# *Break.* Estimate the weight that MOPO needs on the causeway, from the map of disagreement and the
# table of returns. What will it do with a weight of 1?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The shortcut promises to save about 10. It crosses some six steps with a disagreement near 0.2,
# and the weight is in standard deviations of the reward, about 0.8. So it takes a weight near
# $10 / (6 \times 0.2 \times 0.8)$, or 10, before going round is cheaper. With 1 it sinks. No
# default can know what the temptation is worth.
#
# </details>

# %% tags=["solution", "hide-cell", "nbval-ignore-output"]
with solution():
    (timid,) = learn("mopo", penalty=1.0)
    record(with_a_weight_of_1=returns_of(dreamed_and_real(timid)), digits=3, tolerance=10)

# %% [markdown]
# ## Further reading
#
# The simulation lemma goes back to [Kearns and Singh (2002)](bibliography.md#kearns2002), who used
# it to justify optimism where we use it for pessimism. MBPO was made for online learning, where new
# data correct the model. [Yu et al. (2020)](bibliography.md#yu2020) and [Kidambi et al.
# (2020)](bibliography.md#kidambi2020) appeared in the same month, and are best read
# together. Our MOReL plans with SAC, where theirs uses a policy gradient. [Lu et al.
# (2022)](bibliography.md#lu2022) compare the stand-ins for the oracle at full scale.

# %% tags=["hide-input"]
conclude()
