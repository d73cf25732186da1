# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Why pessimism works
#
# Chapters [5](05_policy_constraints.ipynb) to [7](07_model_based.ipynb) each found a cure for the
# errors of offline learning, and each cure was a kind of distrust: of rare actions, of high values,
# of a model far from its data. Online, the standard advice is the opposite, to be optimistic about
# what you have not tried. Why does the advice turn around? And what does the distrust cost?
#
# You will prove that a pessimistic learner does nearly as well as *any policy that the log covers*,
# however badly the log covers the others. Then you will see two ways to improve on a logger safely,
# and find the logs on which plain cloning beats all of this.
#
# **Needs:** chapters [2](02_off_policy_evaluation.ipynb) and [6](06_conservative_q_learning.ipynb).
# **Reading time:** an hour and a quarter.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
delta: float = 0.1  # the chance with which a guarantee may fail
n_bandit_logs: int = 4000  # for each bandit
n_logs: int = 100  # for pessimistic value iteration, and for the held-out test
n_sepsis_logs: int = 20  # of each size
n_stays: list[int] = [500, 10000]  # the sizes of the ICU-Sepsis logs

# %%
import math
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy import stats

import orlbook
from orlbook import mdp, ope, plots, shift, tasks
from orlbook.book import agree, check, claim, conclude, figure, record, setup, solution

device = setup("12_pessimism", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## The best-looking arm
#
# A **bandit** has one state and one step, and its actions are called *arms*. Rewards lie in
# $[0, 1]$ throughout this chapter. The logger pulls arm $a$ with probability $\mu(a)$, $N$ times in
# all. We see each arm's count $n(a)$ and mean reward $\hat r(a)$, and must choose one.
#
# Let arm 0 always pay 0.9, and arm 1 pay 0 or 1 by a fair coin. The logger knows its business, and
# pulls arm 1 with probability only $1/N$. In 37% of logs that arm appears exactly once. In half of
# those it paid 1, and so it looks best. Counting the logs with two or more lucky pulls too, the
# *greedy* choice of the best-looking arm is wrong 24% of the time. That is so for $N = 100$, and it
# is so for $N$ of a million.
#
# Of course each $N$ here has its own logger. For a fixed logger, a long enough log ends the
# trouble. But the example says that no $N$ is long enough for all loggers, and a real log with many
# states nearly always has some pairs that were seen once.
#
# The maximum seeks out the largest error, and the largest errors belong to the smallest counts.
# Online this is useful: you pull the arm that looks too good, and so learn better. Offline, nothing
# corrects you. So judge each arm by the least that it could plausibly be worth, its **lower
# confidence bound** (LCB):
#
# $$
# \hat a = \arg\max_a\ \hat r(a) - b(a), \qquad b(a) = \sqrt{\frac{L}{2\, n(a)}}, \qquad
# L = \log \frac{2A}{\delta}. \tag{12.1}
# $$
#
# Here $A$ is the number of arms, and $\delta$ a chance of failure that we accept. An arm that was
# never pulled gets $\hat r = 0$ and $b = 1$.


# %%
def lower_bounds(means, counts):  # equation (12.1), for [..., A] tensors
    width = (math.log(2 * means.shape[-1] / delta) / (2 * counts)).sqrt()
    return torch.where(counts > 0, means - width, -1)


def bandit_logs(pays, mu, n):
    """The mean rewards and the counts of many logs. Each arm pays 1 or 0."""
    frozen = np.random.RandomState(rng.bit_generator)  # whose streams NumPy never changes
    counts = frozen.multinomial(n, mu, size=n_bandit_logs)
    means = frozen.binomial(counts, pays) / np.maximum(counts, 1)
    return torch.tensor(means, device=device), torch.tensor(counts, device=device).double()


# %% tags=["hide-input"]
wrong = {}
for n in 100, 10_000, 1_000_000:
    means, counts = bandit_logs([0.9, 0.5], [1 - 1 / n, 1 / n], n)
    means[:, 0] = 0.9
    scores = {"greedy": means, "LCB": lower_bounds(means, counts)}
    wrong[f"N = {n:,}"] = {k: x.argmax(-1).double().mean().item() for k, x in scores.items()}
wrong = pd.DataFrame(wrong)
record(share_wrong=wrong, digits=3)
theirs = shift.lower_confidence_bounds(means, counts, delta=delta)
agree("Our lower bounds are the library's", lower_bounds(means, counts), theirs)
claim(
    "The greedy choice errs in over a fifth of logs, at every N",
    wrong.iloc[0].min(),
    above=0.2,
    needs_full_size=True,
)
claim("On the same logs LCB all but never errs", wrong.iloc[1].max(), below=0.001)

# %% [markdown]
# ## What the log must cover
#
# Let $a^*$ be the best arm. The *regret* of a choice is what it loses against that one,
# $r(a^*) - r(\hat a)$. Define
#
# $$
# C^* = \frac{1}{\mu(a^*)}, \qquad C = \max_a \frac{1}{\mu(a)}. \tag{12.2}
# $$
#
# Both measure how thinly the log covers something, and both are called **concentrability**
# coefficients. The *single-policy* coefficient $C^*$ asks only about the best arm, and the
# *all-policy* coefficient $C$ about the worst covered. In our example $C^* = N/(N-1)$, which is
# nearly 1, and $C = N$.
#
# > **Proposition 12.1 (LCB; [Rashidinejad et al., 2021](bibliography.md#rashidinejad2021)).** If
# > $N \ge 8 C^* \log(1/\delta)$, then with probability at least $1 - 2\delta$
# >
# > $$r(a^*) - r(\hat a) \le 2\, b(a^*) \le 2 \sqrt{C^* L / N}. \tag{12.3}$$
#
# *Proof.* Hoeffding's inequality says that a mean of $n$ draws in $[0, 1]$ is off by more than $b$
# with probability at most $2 e^{-2 n b^2}$. With the $b$ of (12.1) that is $\delta / A$. So with
# probability $1 - \delta$, all arms have $|\hat r - r| \le b$ at once. Then
#
# $$
# r(\hat a) \ge \hat r(\hat a) - b(\hat a) \ge \hat r(a^*) - b(a^*) \ge r(a^*) - 2\, b(a^*).
# $$
#
# The outer steps use the error bound, and the middle one the choice of $\hat a$. Last, $n(a^*)$ has
# the mean $N / C^*$. Chernoff's inequality says that such a count falls under half of its mean $m$
# with probability at most $e^{-m/8}$, which here is at most $\delta$. Put $n(a^*) \ge N / (2 C^*)$
# into (12.1). ∎
#
# See where $b(\hat a)$ went. The same argument for the greedy choice ends with
# $b(a^*) + b(\hat a)$, and we have no control over the second term. Pessimism has paid it in
# advance. What is left is the uncertainty about the arm that we are *compared with*.
#
# To test a rate we need the hardest problem at each size, since a fixed gap between two arms soon
# becomes easy. Our bandit has a best arm, a rival that is worse by a gap, and a rare arm that pays
# 0.3 and has the probability $1/C$. For each setting we take the gap, of twenty, at which the mean
# regret is largest.


# %%
def worst_regret(n, c_star, c, score):
    mu, regrets = [1 / c_star, 1 - 1 / c_star - 1 / c, 1 / c], []
    for gap in np.geomspace(0.002, 0.45, 20):
        pays = np.array([0.5 + gap, 0.5, 0.3])
        chosen = score(*bandit_logs(pays, mu, n)).argmax(-1).cpu().numpy()
        regrets.append((pays[0] - pays[chosen]).mean())
    return max(regrets)


def plain_means(means, counts):
    return means


# %% tags=["hide-input"]
sizes, coverages, rarities = [10**3, 10**4, 10**5], [4, 16, 64], [10, 10**2, 10**3, 10**4, 10**5]
panels = {
    "log size $N$": (sizes, lambda n: (n, 4, n), "$C^* = 4$, $C = N$"),
    "single-policy $C^*$": (coverages, lambda x: (10**5, x, 10**5), "$N = C = 10^5$"),
    "all-policy $C$": (rarities, lambda x: (10**5, 4, x), "$N = 10^5$, $C^* = 4$"),
}
fig, axes = plt.subplots(1, 3, figsize=(8.4, 3.2), sharey=True)
found = []
for ax, (name, (xs, setting, title)) in zip(axes, panels.items(), strict=True):
    lcb, greedy = (
        np.array([worst_regret(*setting(x), f) for x in xs]) for f in (lower_bounds, plain_means)
    )
    limit = [2 * (c * math.log(6 / delta) / n) ** 0.5 for n, c, _ in map(setting, xs)]
    ax.loglog(xs, limit, "k:", label="bound (12.3)")
    ax.loglog(xs, greedy, "s-", color="C1", label="greedy")
    ax.loglog(xs, lcb, "o-", color="C0", label="LCB")
    ax.set(xlabel=name, title=title)
    found.append((np.polyfit(np.log(xs), np.log(lcb), 1)[0], lcb, greedy))
axes[1].set_xticks(coverages, coverages)
axes[1].tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
axes[0].set_ylabel("mean regret, at the worst gap")
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
figure(
    "12.1",
    "The regret of LCB falls as the root of N, rises with C*, and does not depend on C.",
    alt="Three log-log panels. LCB falls with the log's size, rises with single-policy "
    "concentrability and is flat in all-policy concentrability. The greedy choice is flat in "
    "the first two, and rises steeply in the third.",
)
slopes = pd.Series([x[0] for x in found], ["N", "C*", "C"])
record(slope_of_lcb=slopes.round(2))
full = {"needs_full_size": True}
claim("LCB's worst regret falls as 1 / sqrt(N)", slopes["N"], above=-0.6, below=-0.4, **full)
claim("It grows as a power of C* from a half to one", slopes["C*"], above=0.45, below=0.9, **full)
claim("It does not move with C", found[2][1].max() / found[2][1].min(), below=1.2, **full)
claim(
    "The greedy choice's grows tenfold with C", found[2][2][-1] / found[2][2][0], above=10, **full
)

# %% [markdown]
# The slopes are those of the blue lines. In $N$ it is the $-\tfrac12$ of (12.3). In $C^*$ it is
# steeper than the bound's $\tfrac12$. What misleads LCB is the *difference* between the best arm's
# penalty and its rival's. That is zero at $C^* = 2$, where the two are logged equally often, and it
# grows as $\sqrt{C^*}$ only once $C^*$ is large.
#
# The third panel holds both the gain and the price. LCB does not care how rare the rare arm is. But
# on the left, where every arm has plenty of data, the greedy choice is better. Pessimism leans
# towards the common arm even when a less common one is really best. In this bandit the best arm is
# always the less common of the two, which is LCB's bad case. Pessimism is insurance, and on such a
# log you pay the premium for nothing.

# %% [markdown]
# ## From one step to many
#
# Now take $H$ steps, $t = 0, \dots, H-1$, with no discount. Let $\hat Q_t$ be *any* tables,
# $\hat\pi$ any policy, and $\hat V_t(s) = \sum_a \hat\pi_t(a \mid s)\, \hat Q_t(s, a)$, with
# $\hat V_H = 0$. Measure each table against one *true* backup of the next:
#
# $$
# \iota_t = r + P \hat V_{t+1} - \hat Q_t. \tag{12.4}
# $$
#
# A negative $\iota_t$ (iota) means that $\hat Q_t$ is too high.
#
# > **Proposition 12.2 (where the loss comes from; [Jin et al., 2021](bibliography.md#jin2021)).**
# > For every policy $\pi$,
# >
# > $$J(\pi) - J(\hat\pi) = \sum_t \mathbb{E}_\pi\, \iota_t - \sum_t \mathbb{E}_{\hat\pi}\, \iota_t + \sum_t \mathbb{E}_\pi \sum_a (\pi_t - \hat\pi_t)\, \hat Q_t. \tag{12.5}$$
#
# *Proof.* Along the episodes of $\pi$, (12.4) says that
# $\mathbb{E}\, r_t = \mathbb{E}[\iota_t + \hat Q_t - \hat V_{t+1}]$. Add and subtract $\hat V_t$,
# and sum over $t$. The terms $\hat V_t - \hat V_{t+1}$ telescope, which leaves
#
# $$
# J(\pi) = \mathbb{E}\, \hat V_0 + \sum_t \mathbb{E}_\pi\, \iota_t
# + \sum_t \mathbb{E}_\pi \sum_a (\pi_t - \hat\pi_t)\, \hat Q_t.
# $$
#
# Write the same for $\hat\pi$, whose last sum is zero, and subtract. ∎
#
# Read (12.5) from the right. If $\hat\pi$ is greedy in $\hat Q$, the last sum is at most zero. The
# middle sum is the danger. It is taken along *our own* policy, which goes wherever $\hat Q$ is too
# high, and that is where the data are thinnest. The first sum is taken along the rival's episodes,
# which we are free to choose.
#
# So make sure that no $\iota_t$ is negative. **Pessimistic value iteration** backs up in the
# counted model, takes off a penalty, and acts greedily:
#
# $$
# \hat Q_t = \operatorname{clip}\big(\hat r + \hat P \hat V_{t+1} - b_t,\ 0,\ H - t\big). \tag{12.6}
# $$
#
# > **Proposition 12.3 (pessimistic value iteration).** Suppose that
# > $|\hat r + \hat P \hat V_{t+1} - r - P \hat V_{t+1}| \le b_t$ at every pair and step. Then
# > $\mathbb{E}\, \hat V_0 \le J(\hat\pi)$, and for every policy $\pi$
# >
# > $$J(\pi) - J(\hat\pi) \le 2 \sum_t \mathbb{E}_\pi\, b_t. \tag{12.7}$$
#
# *Proof.* Before the clip, $\hat Q_t$ lies below the true backup, by at most $2 b_t$. That backup
# is itself within $[0, H - t]$, so clipping moves $\hat Q_t$ towards it and never past it. Thus
# $0 \le \iota_t \le 2 b_t$. In (12.5), drop the two terms that cannot be positive. The first
# statement is the proof's display for $\hat\pi$. ∎
#
# It remains to find a $b_t$ that is large enough. Hoeffding's inequality does not apply as it
# stands, since $\hat V_{t+1}$ was computed from the same episodes as $\hat P$. But a backup's error
# is affine in $\hat V_{t+1}$, and so is largest at one of the $2^S$ corners of its range, where $S$
# is the number of states. So apply Hoeffding's inequality to every corner, pair and step, and add
# up the chances of failure (a *union bound*). With separate counts $n_t$ for each step,
#
# $$
# b_t = (H - t)\, \min\Big(1, \sqrt{\frac{L}{2\, n_t}}\Big), \qquad
# L = \log \frac{2^{S+1} S A H}{\delta} \tag{12.8}
# $$
#
# will do with probability $1 - \delta$.


# %%
def plan(log, n_states, n_actions, horizon, scale=1.0):
    """Equations (12.6) and (12.8), for episodes that all last `horizon` steps."""
    level = math.log(2 ** (n_states + 1) * n_states * n_actions * horizon / delta)
    v, tables = log.reward.new_zeros(n_states), []
    for t in reversed(range(horizon)):
        now = log.t == t
        pair, y = (log.state[now], log.action[now]), log.reward[now] + v[log.next_state[now]]
        zeros = v.new_zeros(n_states, n_actions)
        n, total = (zeros.index_put(pair, x, accumulate=True) for x in (torch.ones_like(y), y))
        b = (horizon - t) * torch.where(n > 0, scale * (level / (2 * n)).sqrt(), 1).clamp(max=1)
        tables.insert(0, (total / n.clamp(min=1) - b).clamp(0, horizon - t))
        v = tables[0].amax(-1)
    return torch.stack(tables)


# %% [markdown]
# On a small log this penalty clips every value to zero. The library's version then takes the most
# logged action, and so falls back on cloning.
#
# We try it on random MDPs with three states, four actions and three steps, and draw one log of each
# size from each. Rewards are 0 or 1. The logger has a taste of its own, unrelated to the rewards,
# which makes some actions very rare. Beside the penalty of the proof we run a tenth of it, and
# none. All three value a pair that was never logged at zero.


# %% tags=["hide-input"]
def pairs_of(world, policy):
    """[H, S, A], how often a policy given by step takes each pair."""
    d, found = world.start, []
    for table in policy:
        found.append(d[:, None] * table)
        d = d @ world.state_transitions(table)
    return torch.stack(found)


def coin_flips(log):
    flips = torch.as_tensor(rng.random(log.n_steps), device=device) < log.reward
    return replace(log, reward=flips.double())


shape, trials = {"n_states": 3, "n_actions": 4, "horizon": 3}, []
for _ in range(n_logs):
    world = tasks.random_mdp(3, 4, rng).to(device)
    logger = tasks.random_policy(world, rng, concentration=0.5)
    best = pairs_of(world, mdp.greedy(mdp.backward_induction(world, gamma=1, horizon=3)))
    for n in 30, 300, 3000, 30_000:
        log = coin_flips(tasks.collect(world, logger, n, rng, horizon=3))
        for scale in 1.0, 0.1, 0.0:
            q, policy, b = shift.pessimistic_value_iteration(log, **shape, delta=delta, scale=scale)
            earned = (pairs_of(world, policy) * world.mean_rewards).sum()
            row = {
                "regret": (best * world.mean_rewards).sum() - earned,
                "promised": world.start @ q[0].amax(-1) - earned,
                "bound": 2 * (best * b).sum(),
            }
            trials.append({"n": n, "scale": scale} | {k: x.item() for k, x in row.items()})
    worst = mdp.backward_induction(replace(world, rewards=-world.rewards), gamma=1, horizon=3)
    span = (best * world.mean_rewards).sum() + world.start @ worst[0].amax(-1)
    for row in trials[-12:]:
        row["span"] = span.item()
trials = pd.DataFrame(trials)
theirs = shift.pessimistic_value_iteration(log, **shape, delta=delta).q
agree("Our pessimistic values are the library's", plan(log, **shape), theirs)

fig, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.4))
names = {1.0: "the proof's penalty", 0.1: "a tenth of it", 0.0: "no penalty"}
for (scale, name), color in zip(names.items(), ("C0", "C2", "C1"), strict=True):
    own = trials[trials.scale == scale]
    for ax, column in (left, "regret"), (right, "promised"):
        runs = own[column].to_numpy().reshape(n_logs, -1)
        plots.band(ax, own.n.unique(), runs, name, color=color, marker="o")
        ax.set(xscale="log", xlabel="episodes")
left.set_ylabel("regret")
left.set_ylim(bottom=0)
right.set_ylabel("its own estimate, less its true value")
right.axhline(0, color="k", ls=":")
left.legend()
figure(
    "12.2",
    "Value iteration with three penalties. Bands are two standard errors over the logs.",
    alt="On the left, regret falls with the number of episodes, and is highest under the full "
    "penalty. On the right, the full penalty underestimates its policy widely, a tenth of it "
    "slightly, and no penalty overestimates it on small logs.",
)
proved, bare = (trials[trials.scale == x] for x in (1.0, 0.0))
telling = proved[proved.bound < proved.span]
record(
    mean_regret=trials.pivot_table("regret", "scale", "n").rename(names),
    share_with_a_useful_bound=(proved.bound < proved.span).groupby(proved.n).mean(),
    digits=2,
)
claim(
    "With the proof's penalty, no plan promises more than it earns",
    proved.promised.max(),
    below=1e-9,
)
claim(
    "With none, most plans from 30 episodes do",
    (bare.promised[bare.n == 30] > 0).mean(),
    above=0.5,
    **full,
)
claim(
    "The bound (12.7) holds wherever it says anything",
    (telling.regret / telling.bound).max(),
    below=1,
    **full,
)

# %% [markdown]
# We call the bound *useful* when it is smaller than the gap between the best policy and the worst.
# On a problem with twelve pairs and three steps, that takes thousands of episodes, and more often
# tens of thousands. The proof's penalty is sized for the worst case, and it shows: its promise is
# always kept, and its regret is the largest of the three. On these friendly problems a small
# penalty, or none, earns more on average.
#
# So the theorem gives the *shape* of the right penalty, and not its size. Every practical method
# has a weight to tune in its place. Nor does pessimism find the optimum. It competes with the
# policies that the log covers, and if the best action was logged twice it will pass that action by.

# %% [markdown]
# ## The two coefficients in an MDP
#
# Let $d_t^\pi(s, a)$ be the chance that $\pi$ takes a pair at step $t$, and $\mu_t$ the same for
# the logger. Then (12.2) becomes
#
# $$
# C^\pi = \max_{t, s, a} \frac{d_t^\pi(s, a)}{\mu_t(s, a)}, \qquad C^* = C^{\pi^*}, \qquad
# C = \max_\pi C^\pi. \tag{12.9}
# $$
#
# Put $n_t \approx N \mu_t \ge N d_t^{\pi^*} / C^*$ into (12.7), and use the Cauchy–Schwarz
# inequality on the sum over states. For a deterministic $\pi^*$ the regret comes out at no more
# than $H (H + 1) \sqrt{8 S C^* L / N}$, with probability $1 - 2\delta$. (The 8 allows for counts
# that fall short of their means.) Again $C$ does not appear.
#
# How different are the two? $C$ can be computed exactly, since the greatest chance of being in a
# given state at step $t$ is the value of one more control problem. Take the cliff of [chapter
# 1](01_mdp_basics.ipynb) for 13 steps, and a logger that follows the best path but acts at random
# with probability $\varepsilon$.

# %%
cliff = tasks.cliff_walking().to(device)
expert = mdp.greedy(mdp.backward_induction(cliff, gamma=0.99, horizon=50)[0])
coefficients = {}
for epsilon in 0.01, 0.1, 0.5, 1.0:
    logger = expert.lerp(cliff.uniform_policy(), epsilon)
    coefficients[epsilon] = {
        "C*": shift.concentrability(cliff, logger, expert, horizon=13).item(),
        "C": shift.concentrability(cliff, logger, horizon=13).item(),
    }

# %% tags=["hide-input"]
coefficients = pd.DataFrame(coefficients).T.rename_axis("epsilon")
record(log10_of=np.log10(coefficients), digits=3)
agree(
    "For the nearly expert logger, C* is one over its chance of no slip",
    coefficients["C*"][0.1],
    0.925**-13,
)
claim(
    "There C is over a hundred thousand times larger",
    coefficients.C[0.1] / coefficients["C*"][0.1],
    above=1e5,
)

# %% [markdown]
# The table holds logarithms to base ten, so 6 stands for a million. A good logger has a tiny $C^*$
# and an astronomical $C$, because it almost never wanders into the far corners. More randomness
# lowers $C$ for a while, but it raises $C^*$, and a wholly random logger covers nothing well. Real
# logs come from people who are trying to do well. They are the kind that only a single-policy
# guarantee can speak for.

# %% [markdown]
# ## Without pessimism: fitted Q-iteration
#
# Where does $C$ come from? **Fitted Q-iteration** is offline Q-learning in rounds. It regresses
# $Q_k$ on the backup $T Q_{k-1} = r + \gamma P \max_a Q_{k-1}$, over the log's pairs. Here we
# return to a discount $\gamma$, with values between 0 and $V_{\max} = 1/(1 - \gamma)$, and one
# distribution $\mu$ of logged pairs in the place of each $\mu_t$. Write $\|f\|_\nu$ for the root
# mean square of $f$ under a distribution $\nu$.
#
# > **Proposition 12.4 (error propagation; [Munos and Szepesvári, 2008](bibliography.md#munos2008);
# > [Chen and Jiang, 2019](bibliography.md#chen2019)).** If $0 \le Q_k \le V_{\max}$ and
# > $\|Q_k - T Q_{k-1}\|_\mu \le \varepsilon$ in every round, the policy that is greedy in $Q_K$ has
# >
# > $$J^* - J(\pi_K) \le \frac{2 \sqrt{C}\, \varepsilon}{(1 - \gamma)^2} + \frac{2 \gamma^K V_{\max}}{1 - \gamma}. \tag{12.10}$$
#
# *Sketch.* For any $\nu$ that some policy can reach, $\nu \le C \mu$, so
# $\|Q_k - T Q_{k-1}\|_\nu \le \sqrt{C} \varepsilon$. Two maxima differ by no more than the largest
# difference of their entries, so
#
# $$
# \|Q_k - Q^*\|_\nu \le \sqrt{C}\, \varepsilon + \gamma\, \|Q_{k-1} - Q^*\|_{\nu'},
# $$
#
# where $\nu'$ moves on from $\nu$ and then takes *the action with the largest error*. That can be
# any policy at all, which is why all of them must be covered. Unrolling gives
# $\sqrt{C} \varepsilon / (1 - \gamma) + \gamma^K V_{\max}$. The performance difference lemma of
# [chapter 1](01_mdp_basics.ipynb) turns that into a loss of return, at the price of a factor
# $2 / (1 - \gamma)$. ∎
#
# Here is the smallest example. One state has two actions that pay 1 and 0.9, with $\gamma = 0.9$
# and an even $\mu$, so that $C = 2$. In each round the regression errs by 0.06, down on the better
# action and up on the worse.

# %%
pays, errors = torch.tensor([[1.0, 0.9], [-0.06, 0.06]], dtype=torch.float64)
q = torch.zeros_like(pays)
for _ in range(300):
    q = pays + 0.9 * q.max() + errors

# %% tags=["hide-input"]
loss, limit = (1 - pays[q.argmax()]) / (1 - 0.9), 2 * 2**0.5 * 0.06 / (1 - 0.9) ** 2
record(fitted_q=pd.Series(q.tolist(), ["better", "worse"]), loss=loss, limit=limit)
agree("Errors of 0.06 a round lead to the values 9.58 and 9.60", q, [9.58, 9.6])

# %% [markdown]
# The worse action wins, and loses 0.1 at every step for ever, or 1 in all. The `limit` is (12.10),
# and it is loose: no policy here could lose that much. With features, [chapter
# 9](09_sample_complexity.ipynb) showed something worse still: a log can cover every *feature* well
# and be of no use.

# %% [markdown]
# ## Where cloning wins
#
# Cloning ignores the rewards and takes the most logged arm. If $C^* < 2$, the best arm has more
# than half of the logger's probability. By Chernoff's inequality, cloning is then wrong with
# probability at most $\big(4 p (1 - p)\big)^{N/2}$, where $p = 1/C^*$. That falls *exponentially*
# in $N$, however small the gap is. No method that has to measure the gap can match it.
#
# Take two arms that pay 1 with the chances 0.55 and 0.5, a logger that gives the first 60%, and
# $N = 100$. Then swap the two chances. We sum over every possible log, and give ties to the first
# arm.


# %% tags=["hide-input"]
def chances_of_the_second_arm(pays, n=100):
    cloning = lcb = 0.0
    for k in range(n + 1):
        wins = torch.cartesian_prod(torch.arange(k + 1), torch.arange(n - k + 1)).double()
        counts = wins.new_tensor([k, n - k])
        prob = stats.binom.pmf(k, n, 0.6) * stats.binom.pmf(wins, counts, pays).prod(-1)
        scores = lower_bounds(wins / counts.clamp(min=1), counts)
        cloning += prob.sum() * (n - k > k)
        lcb += prob @ (scores[:, 1] > scores[:, 0]).numpy()
    return pd.Series({"cloning": cloning, "LCB": lcb})


errs = pd.DataFrame(
    {
        "the logger is right": chances_of_the_second_arm([0.55, 0.5]),
        "the logger is wrong": 1 - chances_of_the_second_arm([0.5, 0.55]),
    }
)
record(chance_of_the_worse_arm=errs, digits=3)
claim(
    "If the logger favors the best arm, LCB errs five times as often as cloning",
    errs.iloc[1, 0] / errs.iloc[0, 0],
    above=5,
)
claim(
    "If it does not, cloning errs nearly always, and LCB far less",
    errs.iloc[0, 1] - errs.iloc[1, 1],
    above=0.3,
)

# %% [markdown]
# Cloning is a bet that the logger knew best. On an expert's log it is a good bet, and that is why
# it is the baseline in every comparison of this book.

# %% [markdown]
# ## Safe improvement: SPIBB
#
# An analyst often wants less than the optimum: a policy that is *no worse than the one in use*. The
# pessimistic plan can fall short of that. With the logger as the rival, (12.7) still allows a loss
# of twice the penalties along the logger's episodes, and those are largest on the pairs with the
# fewest rows. It would be safer to change nothing there.
#
# **SPIBB**, safe policy improvement with baseline bootstrapping ([Laroche et al.,
# 2019](bibliography.md#laroche2019)), calls a pair *rare* if it has fewer than $N_\wedge$ rows. It
# runs policy iteration in the counted model, but on rare pairs the policy must equal the logger
# $\pi_b$. All the remaining probability in a state goes to its best common action.
#
# Say that $\pi_b = (0.2, 0.5, 0.2, 0.1)$, the counts are $(3, 50, 20, 2)$, $\hat Q = (0, 1, 2, 5)$
# and $N_\wedge = 10$. The fourth action looks best, on two rows, and keeps just its 0.1. The first
# keeps its 0.2. The other 0.7 goes to the third.


# %%
def safe_step(q, behavior, rare):
    kept = behavior * rare
    best = q.masked_fill(rare, -torch.inf).argmax(-1, keepdim=True)
    return kept.scatter_add(-1, best, 1 - kept.sum(-1, keepdim=True))


def spibb(log, n_states, n_actions, min_count):
    model, behavior = shift.empirical_mdp(log, n_states=n_states, n_actions=n_actions)
    pair = log.state * n_actions + log.action
    rare = torch.bincount(pair, minlength=behavior.numel()).view_as(behavior) < min_count
    policy = behavior
    for _ in range(20):
        policy = safe_step(mdp.q_values(model, policy, gamma=0.95), behavior, rare)
    return policy


# %% [markdown]
# The logger is itself among the allowed policies, so in the counted model the result is at least as
# good: $\hat J(\pi) \ge \hat J(\pi_b)$. And the two differ only on pairs whose model is accurate.
# If $\pi_b$ is known, the log holds its whole episodes and $|V| \le V_{\max}$, the paper shows that
# with probability $1 - \delta$
#
# $$
# J(\pi) - J(\pi_b) \ \ge\ \hat J(\pi) - \hat J(\pi_b)
# - \frac{4 V_{\max}}{1 - \gamma} \sqrt{\frac{2}{N_\wedge} \log \frac{2 S A\, 2^S}{\delta}}.
# \tag{12.11}
# $$
#
# We state this without proof. With 25 states, 4 actions, $\gamma = 0.95$, $V_{\max} = 1$,
# $\delta = 0.05$ and $N_\wedge = 20$, the last term is 128, for returns that lie within $\pm 1$. So
# at any usable $N_\wedge$ the guarantee is empty, and the method must be judged by experiment.
#
# We use ICU-Sepsis, with its 713 patient states and 25 treatments. The simulated clinicians write
# each log, and the value of each learned policy is computed exactly. The library's `spibb` takes
# $\pi_b$ from the log's own frequencies. So $N_\wedge = 1$ is the greedy policy among logged
# actions, and a huge $N_\wedge$ is cloning.

# %%
sepsis = tasks.icu_sepsis(device=device)


def learned(log, min_count):
    """SPIBB's probabilities, as a table over all of the task's states and actions."""
    policy = orlbook.train("spibb", log, gamma=1, min_count=min_count, progress=False)
    table = torch.zeros_like(sepsis.clinicians)
    table[:, policy.action_labels] = policy.probs(torch.arange(len(table), device=device))
    return table


def survival(policy):
    return mdp.expected_return(sepsis.mdp, policy, gamma=1).item()


# %% tags=["hide-input"]
small = tasks.random_mdp(6, 3, rng, stop=0.1).to(device)
log = tasks.collect(small, tasks.random_policy(small, rng), 60, rng)
theirs = orlbook.train("spibb", log, gamma=0.95, min_count=20, progress=False)
agree(
    "Our SPIBB is the library's",
    spibb(log, 7, 3, 20)[:6],
    theirs.probs(torch.arange(6, device=device)),
)

thresholds = {"greedy": 1, "SPIBB, 5": 5, "SPIBB, 10": 10, "SPIBB, 30": 30, "cloning": 10**9}
clinicians, gains, stays = survival(sepsis.clinicians), {}, {}
for n in n_stays:
    stays[n] = [tasks.collect(sepsis.mdp, sepsis.clinicians, n, rng) for _ in range(n_sepsis_logs)]
    values = {k: [survival(learned(x, least)) for x in stays[n]] for k, least in thresholds.items()}
    gains[n] = 100 * (pd.DataFrame(values) - clinicians)

fig, axes = plt.subplots(
    1, len(n_stays), figsize=(8.4, 3.2), sharey=True, sharex=True, squeeze=False
)
colors = [plots.color(x) for x in ("q_learning", "spibb", "spibb", "spibb", "bc")]
for ax, (n, table) in zip(axes[0], gains.items(), strict=True):
    for row, (name, color) in enumerate(zip(table, colors, strict=True)):
        ax.plot(table[name], row + np.linspace(-0.2, 0.2, len(table)), ".", color=color)
        ax.plot([table[name].mean()] * 2, [row - 0.35, row + 0.35], "k")
    ax.axvline(0, color=plots.color("behavior"), ls="--", lw=1)
    ax.set(title=f"{n:,} stays", xlabel="points of survival over the clinicians")
axes[0, 0].set_yticks(range(len(thresholds)), thresholds)
axes[0, 0].invert_yaxis()
figure(
    "12.3",
    "True gains on ICU-Sepsis. Each dot is one log, and each bar a mean.",
    alt="With few stays, all five methods scatter around zero, the greedy policy most widely. "
    "With many, SPIBB gains two or three points on every log, while the greedy policy and "
    "cloning stay near zero.",
)
summary = {
    f"{x}, {n:,}": gains[n].agg(how)
    for n in n_stays
    for x, how in (("mean", "mean"), ("worst", "min"))
}
record(gain=pd.DataFrame(summary).round(2))
few, many = gains[n_stays[0]], gains[n_stays[-1]]
claim(
    "With many stays, SPIBB at 10 gains over 1.5 points on its worst log",
    many["SPIBB, 10"].min(),
    above=1.5,
    **full,
)
claim("The greedy policy gains under one on average", many["greedy"].mean(), below=1, **full)
claim(
    "With few, SPIBB is worse than the clinicians on some log",
    few["SPIBB, 10"].min(),
    below=0,
    **full,
)

# %% [markdown]
# With a large log SPIBB gains on every one, and the greedy policy on the same rows gains next to
# nothing. In most states, some treatment that was tried once or twice happened to be followed by
# survival. The threshold matters: too low lets that luck in, and too high leaves little to change.
# We show three, and 10 is the library's default.
#
# With a small log SPIBB is little more than cloning, and cloning a small log can lose. There the
# greedy policy does better on average. It risks little, since in this task even random dosing does
# about as well as the clinicians ([chapter 1](01_mdp_basics.ipynb)). "Safe" describes a tendency
# here. To *know* that one policy is better, test it.

# %% [markdown]
# ## Safe improvement: a held-out test
#
# **High-confidence policy improvement** ([Thomas et al., 2015](bibliography.md#thomas2015b)) splits
# the episodes. Any method at all chooses one candidate on the first part. On the $m$ others,
# importance sampling gives one number $W G$ for each episode, its weight times its return, as in
# [chapter 2](02_off_policy_evaluation.ipynb). Cap these at a number $c$, chosen before you see
# them, and call them $Y$. The cap can only lower their mean. The empirical Bernstein inequality
# ([Maurer and Pontil, 2009](bibliography.md#maurer2009)) says that with probability $1 - \delta$
#
# $$
# J(\pi) \ \ge\ \bar Y - \sqrt{\frac{2 \operatorname{var}(Y) \log(2/\delta)}{m}}
# - \frac{7 c \log(2/\delta)}{3 (m - 1)}. \tag{12.12}
# $$
#
# Return the candidate if this exceeds the logger's value, which we take as known. Otherwise say "no
# solution found".
#
# > **Proposition 12.5 (the held-out test).** With independent episodes, true logging probabilities
# > and returns that are not negative, a policy that is worse than the logger is returned with
# > probability at most $\delta$.
#
# *Proof.* Given the first part, the candidate is a fixed policy, and the $Y$ are independent draws
# whose mean is at most $J(\pi)$. If the candidate is worse than the logger, returning it means that
# (12.12) has failed. ∎
#
# It is tempting to skip the split, and use all the data twice. But then the candidate was fitted to
# the very luck that the test looks at. We try both ways on a bandit with 400 states and two
# actions, of which the logger takes the first 80% of the time. That one pays 0.5. The second pays
# 0.4 in one world, where there is little to gain, and 0.9 in another. The candidate is greedy. We
# also try both on the ICU-Sepsis logs, with SPIBB as the candidate.


# %%
def passes(log, policy, baseline, cap):
    y = ope.importance_weights(log, policy).log_final.exp() * log.returns()
    return bool(shift.bernstein_bound(y, cap=cap, delta=delta) > baseline)


def two_tests(log, learn, value, baseline, cap):
    first = torch.arange(log.n_episodes, device=device) % 2 == 0
    ways = {"split": (log.select(first), log.select(~first)), "no split": (log, log)}
    for way, (training, test) in ways.items():
        candidate = learn(training)
        returned, worse = passes(test, candidate, baseline, cap), value(candidate) < baseline
        yield way, {"worse returned": returned and worse, "better returned": returned and not worse}


# %% tags=["hide-input"]
def greedy_in(log):
    zeros, pair = log.reward.new_zeros(400, 2), (log.state, log.action)
    n, total = (zeros.index_put(pair, x, accumulate=True) for x in (1 + 0 * log.reward, log.reward))
    return mdp.greedy(total / n.clamp(min=1))


outcomes = []
for second in 0.4, 0.9:
    rewards = sepsis.clinicians.new_tensor([0.5, second]).expand(400, 2)
    even = torch.full_like(rewards[:, 0], 1 / 400)
    world = mdp.MDP(even.expand(400, 2, 400), rewards, even, even < 0)
    logger = rewards.new_tensor([0.8, 0.2]).expand(400, 2)

    def value(policy, rewards=rewards):
        return (policy * rewards).sum(-1).mean().item()

    for _ in range(n_logs):
        log = coin_flips(tasks.collect(world, logger, 4000, rng, horizon=1))
        tests = two_tests(log, greedy_in, value, value(logger), cap=5)
        outcomes += [{"problem": f"second pays {second}", "test": k} | x for k, x in tests]
for n, logs in stays.items():
    for log in logs:
        tests = two_tests(log, lambda part: learned(part, 10), survival, clinicians, cap=10)
        outcomes += [{"problem": f"{n:,} stays", "test": k} | x for k, x in tests]
shares = pd.DataFrame(outcomes).groupby(["problem", "test"], sort=False).mean()
record(share_of_logs=shares.set_axis([f"{a}: {b}" for a, b in shares.index]), digits=2)
worse = shares["worse returned"].unstack()
claim(
    "With the split, a worse policy is returned at most delta of the time",
    worse["split"].max(),
    below=delta,
)
claim(
    "Without it, the bandit's is returned most of the time",
    worse["no split"]["second pays 0.4"],
    above=0.5,
)
claim(
    "The split test still finds a large gain",
    shares["better returned"]["second pays 0.9", "split"],
    above=0.5,
    **full,
)

# %% [markdown]
# With the split, the promise is kept, and not merely because nothing is ever returned: the large
# gain is found. Without it, the same formula approves a worse policy most of the time, in the first
# world and on the small ICU-Sepsis logs. On those logs the candidate is nearly a clone of the very
# rows that test it. It gives their actions more probability than the clinicians did, so the weights
# are huge, and it passes whether it is better or not.
#
# The promise has a price, which ICU-Sepsis shows. We know from Figure 12.3 that SPIBB gains on the
# large logs, and the honest test never says so. There are two reasons. The weights of long episodes
# are very uneven: most are zero, and the cap cuts down the few large ones, so $\bar Y$ is only
# about half of the candidate's value. And the split halves the data. SPIBB gains only about one
# point from 5,000 stays, while (12.12) on the other 5,000 would take off nearly three even if every
# weight were 1.
#
# > **What δ is not.** It bounds the chance that a run returns a worse policy. It is not the chance
# > that a policy is worse, given that it was returned. And if you try candidates on the same
# > held-out part until one passes, the bound is gone: of 20 independent useless candidates, at
# > least one passes an exact 5% test with probability $1 - 0.95^{20} = 64\%$.
#
# `orlbook.improve`, which [chapter 11](11_your_own_log.ipynb) uses, has this design. It trades
# (12.12) for a doubly robust estimate of the gain with a bootstrap interval. That needs no known
# baseline and is narrower, but its error rate is [measured](../docs/benchmarks.md#improve) and not
# proved.

# %% [markdown]
# ## The earlier methods, read as pessimism
#
# Each method of the last chapters lowers the worth of what the log does not cover. They differ in
# what they take for the sign of poor coverage, and in where they subtract it.
#
# | Method | Its sign of poor coverage | What it does about it |
# |---|---|---|
# | LCB, pessimistic value iteration | a small count | takes $b \propto 1/\sqrt{n}$ off each backup |
# | SPIBB | a count under $N_\wedge$ | copies the logger there |
# | BCQ, BEAR, IQL | an action that the logger seldom takes | leaves it out of the maximum |
# | TD3+BC, ReBRAC, AWAC, ABM | distance from the logger | charges the policy for it |
# | CQL, COMBO | a ratio of our frequency to the log's | pushes $Q$ down in proportion |
# | MOPO | a model's predicted spread | takes it off the reward |
# | MOReL | disagreement among models | ends the episode at a loss |
#
# Notice that the middle three rows look at *proportions*, and not at counts. An action with 1% of
# the rows is treated alike whether that is one row or a million. Their pessimism does not fade as
# the log grows, unless you turn it down.

# %% [markdown]
# ## Summary
#
# - A greedy learner's loss depends on the errors along its own path, which it seeks out. A
#   pessimistic learner's depends only on those along the path of its rival.
# - So pessimism needs the log to cover one good policy ($C^*$), where fitted Q-iteration's
#   guarantee needs it to cover all of them ($C$).
# - It can cost something on logs that cover everything. It can lose to cloning when the logger
#   already favors the best action.
# - The penalties and thresholds that can be proved are far too large to use. A test on held-out
#   episodes gives a guarantee that holds for any way of choosing, if it is used once.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 12.1: any rival
#
# *Derive.* Proposition 12.1 compares LCB with the best arm. Suppose that the best arm was never
# logged. What can you still say?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The chain of inequalities never used that $a^*$ is best. So
# $r(\hat a) \ge \max_a\, [r(a) - 2 b(a)]$. LCB competes with every arm at once, each handicapped by
# its own uncertainty. In particular it is nearly as good as the best *well-logged* arm, and we need
# not know which that is.
#
# </details>

# %% [markdown]
# ### Exercise 12.2: a plan that passes the best action by
#
# *Derive.* One state, $H = 2$, and two actions that surely pay 0.5 and 1. At each step they were
# logged 200 times and twice. Work out (12.6) and (12.8) with $\delta = 0.2$, so that $L = \log 80$.
# What does the plan earn, and what does (12.7) promise against the best policy?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The widths $\min(1, \sqrt{L / 2n})$ are 0.105 and 1. So $\hat Q_1 = (0.395, 0)$, and
# $\hat Q_0 = (0.5 + 0.395 - 0.209,\ 0) = (0.686, 0)$. The plan earns 1, where 2 was possible.
# Against the best policy the bound is $2\, (2 + 1) = 6$, which says nothing.
#
# </details>

# %% [markdown]
# ### Exercise 12.3: single-policy concentrability
#
# *Implement.* Compute $C^\pi$ from two tables of probabilities. Mind the pairs that neither takes.


# %% tags=["exercise"]
def coverage_ratio(wanted, logged):
    """One number, from two [S, A] distributions over pairs. Both may hold zeros."""
    raise NotImplementedError


check(coverage_ratio)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# A pair that the policy never takes needs no data, so it is left out, and 0/0 never arises.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def coverage_ratio(wanted, logged):
        return (wanted / logged)[wanted > 0].max()

    check(coverage_ratio)

# %% [markdown]
# ### Exercise 12.4: the held-out bound
#
# *Implement.* Write the right-hand side of (12.12).


# %% tags=["exercise"]
def held_out_bound(weighted_returns, cap, delta):
    """One number, from [m] values of W G."""
    raise NotImplementedError


check(held_out_bound)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Cap first, and take both the mean and the variance of the capped values. For 400 twos and 600
# zeros, with $c = 2$ and $\delta = 0.05$, a mean of 0.8 becomes a bound of 0.699.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def held_out_bound(weighted_returns, cap, delta):
        y, m, level = weighted_returns.clamp(max=cap), len(weighted_returns), math.log(2 / delta)
        return y.mean() - (2 * y.var() * level / m).sqrt() - 7 * cap * level / (3 * (m - 1))

    check(held_out_bound)

# %% [markdown]
# ### Exercise 12.5: optimism, offline
#
# *Break.* Add the penalty of (12.1) instead of subtracting it, as a good online learner does. How
# often is that wrong on the first bandit of this chapter, with $N = 10{,}000$?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Nearly always. The rare arm's bonus is so large that it wins even after paying nothing. If it was
# never pulled, it scores 1 and wins too. Online, each pull would shrink the bonus. Offline, the
# choice is final.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    means, counts = bandit_logs([0.9, 0.5], [0.9999, 0.0001], 10_000)
    upper = -lower_bounds(-means, counts)
    record(optimism_wrong=upper.argmax(-1).double().mean(), digits=2)

# %% [markdown]
# ### Exercise 12.6: a common action with a lucky future
#
# *Break.* The guarantee (12.11) asks for whole episodes of the logger. Make up a log of loose rows
# on which SPIBB does much worse than the logger, although each action that it changes has a
# thousand rows.

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# In the first state, let one action pay 0.6 and end the episode. Let the other pay nothing and lead
# to a second state, whose only action pays 1 with probability 0.1. Give both first actions a
# thousand rows, and the second state a single lucky one. The counted model values that state at 1,
# and SPIBB always goes there, to earn 0.1 where the logger earns 0.35. With whole episodes, a
# thousand arrivals would have brought a thousand rows.
#
# </details>

# %% [markdown]
# ## Further reading
#
# [Jin et al. (2021)](bibliography.md#jin2021) prove Proposition 12.3 for linear MDPs, where the
# count becomes a covariance of features. [Rashidinejad et al.
# (2021)](bibliography.md#rashidinejad2021) show that LCB's rate cannot be improved when
# $C^* \ge 2$, and study the range between experts and explorers. [Xie et al.
# (2021)](bibliography.md#xie2021) need no penalty at each pair: they are pessimistic only about the
# value of the first state. [Simão et al. (2020)](bibliography.md#simao2020) extend SPIBB to a
# logger that is estimated from the log, as ours is.

# %% tags=["hide-input"]
conclude()
