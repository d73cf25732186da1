# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Hidden confounding
#
# A doctor looks at a patient, sees that she is frail, and withholds the harsh treatment. The log
# records her age and her blood pressure, and not the look. Later, an analyst finds that treated
# patients did better than untreated ones of the same age and blood pressure. Did the treatment
# help?
#
# So far we have assumed that the logger saw nothing beyond the logged state. For a log written by
# people that is nearly always false, and it is the first objection that a study of one will meet.
# You will see that no estimator and no diagnostic can notice the fault. Then you will learn to ask
# a question that does have an answer: *how strong* would a hidden cause have to be, to change the
# conclusion?
#
# **Needs:** chapters [2](02_off_policy_evaluation.ipynb) and [11](11_your_own_log.ipynb). **Reading
# time:** an hour and a quarter.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_episodes: int = 50000  # in the large logs of the coin problems
n_logs: int = 60  # small logs, on which intervals are tried
n_problems: int = 200  # random confounded problems
n_stays: int = 60000  # episodes in the ICU-Sepsis log

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy import optimize

import orlbook
from orlbook import mdp, ope, plots, tasks
from orlbook.book import agree, check, claim, conclude, figure, record, setup, solution

device = setup("14_hidden_confounding", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Every estimator agrees
#
# At each step a fair coin $U$ is tossed. The logger sees it, and the log does not record it. The
# reward is 0 or 1, and it is also the next state. The first state is 0, and nothing is discounted.
#
# | $s$ | $U$ | the logger's chance of $a = 1$ | chance of a reward if $a = 0$ | if $a = 1$ |
# |---|---|---|---|---|
# | 0 | 0 | 0.2 | 0.2 | 0.1 |
# | 0 | 1 | 0.8 | 0.9 | 0.8 |
# | 1 | 0 | 0.2 | 0.3 | 0.2 |
# | 1 | 1 | 0.8 | 1.0 | 0.9 |
#
# Action 1 is worse in every row. But the logger takes it mostly when the coin is lucky. Among the
# logged rows with $s = 0$ and $a = 1$, four in five have $U = 1$, and so their mean reward is
# $0.2 \times 0.1 + 0.8 \times 0.8 = 0.66$. For $a = 0$ it is 0.34. A variable that affects both the
# action and the outcome is a **confounder**.
#
# We evaluate the policy "always 1" over two steps. The log has no probabilities, so they are
# estimated from its states, and we assume unconfoundedness with `unconfounded=True`.

# %%
coin = tasks.fresh_coin(horizon=2)
always = torch.tensor([[0.0, 1.0]] * 3, dtype=torch.float64)  # in every logged state
log = coin.collect(n_episodes, rng)
report = orlbook.evaluate(log, always, gamma=1, unconfounded=True, device=device)

# %% tags=["hide-input"]
informed = coin.collect(n_episodes, rng, probs=True)
told = orlbook.evaluate(informed, always, gamma=1, device=device)
truth, names = coin.value(always).item(), ["is", "wis", "pdis", "dm", "dr"]
fig, axes = plt.subplots(1, 2, figsize=(8.4, 2.9), sharex=True, sharey=True)
titles = "probabilities estimated from the state", "the logger's true probabilities"
for ax, own, title in zip(axes, (report, told), titles, strict=True):
    plots.intervals(ax, {k: (own.estimates[k].value, own.estimates[k].interval) for k in names})
    ax.axvline(truth, ls="--", lw=1, color="k", label="true value")
    ax.axvline(own.behavior.value, ls=":", **plots.style("behavior"))
    ax.set(title=title, xlabel="return")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
figure(
    "14.1",
    "Five estimates of a policy that is worse than the logger, with 95% intervals.",
    alt="On the left all five estimates sit together far above both the true value and the "
    "logger's. On the right four of them sit on the true value, and the direct method stays "
    "where it was.",
)
values = pd.DataFrame({"estimated": report.to_frame().value, "true": told.to_frame().value}).loc[
    names
]
record(by_probabilities=values, truth=truth, digits=3)
print(report.finding)
full = {"needs_full_size": True}
claim(
    "From the states alone, every estimator is near 1.386",
    (values.estimated - 1.386).abs().max(),
    below=0.04,
    **full,
)
claim(
    "True probabilities bring IS and DR to the true 0.945",
    (values.true.drop("dm") - 0.945).abs().max(),
    below=0.06,
    **full,
)
claim("They leave the direct method wrong", values.true["dm"] - truth, above=0.4, **full)

# %% [markdown]
# On the left all the estimators agree, their intervals are tiny, and all are wrong. They announce a
# large gain for a policy that loses.
#
# No diagnostic could have objected. Imagine an MDP with no coin at all, in which action 1 really
# pays 0.66 in state 0 and 0.76 in state 1, and whose logger chooses evenly. It writes *exactly the
# same logs*, and there the estimators are right. Whatever we compute from a log, we compute the
# same in both worlds.

# %% [markdown]
# ### What true probabilities can do
#
# On the right the log holds the probability $\pi_b(a \mid s, U)$ with which each action was really
# drawn. Then importance sampling works, although we never see $U$. For each value of $U$, dividing
# by that probability cancels the logger's choice:
#
# $$
# \mathbb{E}\Big[\frac{\pi_e(a \mid s)}{\pi_b(a \mid s, U)}\, r \,\Big|\, s \Big]
# = \sum_u P(u \mid s) \sum_a \pi_e(a \mid s)\, \mathbb{E}[r \mid s, u, a]. \tag{14.1}
# $$
#
# That is the true value, and the same cancellation holds along an episode. DR is unbiased whenever
# the weights are right, so it is rescued too. The direct method, fitted Q evaluation, never reads
# the probabilities. Its regression averages over $P(u \mid s, a)$, the coins among the rows that
# took $a$, where (14.1) has $P(u \mid s)$.
#
# So if a program chooses the actions, log its probabilities, and use an estimator that weights by
# them. The rest is for logs where that cannot be done.

# %% [markdown]
# ## A limit on the hidden cause
#
# With no assumption, the rows that took action 0 tell us nothing about what action 1 would have
# done for them. The **marginal sensitivity model** ([Tan, 2006](bibliography.md#tan2006)) assumes a
# little. Let $e = \pi_b(a \mid s)$ be the **propensity** that the log shows. The **odds** of a
# probability $p$ are $p / (1 - p)$. The model says that $U$ is the only confounder, and that it
# moves the odds of an action by at most a factor $\Gamma$:
#
# $$
# \frac{1}{\Gamma} \le \frac{\operatorname{odds}(\pi_b(a \mid s, U))}{\operatorname{odds}(e)}
# \le \Gamma. \tag{14.2}
# $$
#
# $\Gamma = 1$ means no confounding. Our coin turns even odds into 4 to 1, or 1 to 4, so its
# $\Gamma$ is 4. For a real log nobody knows $\Gamma$, and we will try a range.
#
# Take one step, with the outcome $Y$. By Bayes' rule, $P(u \mid s) = \xi\, P(u \mid s, a)$, where
# $\xi = e / \pi_b(a \mid s, u)$. So the true mean of $Y$ under the action $a$ is
# $\mathbb{E}[\xi Y \mid s, a]$, a reweighted mean of the rows that we have. Solving (14.2) for
# $\xi$ gives
#
# $$
# \xi = e + (1 - e)\, \eta, \qquad \frac{1}{\Gamma} \le \eta \le \Gamma, \qquad
# \mathbb{E}[\eta \mid s, a] = 1. \tag{14.3}
# $$
#
# The last condition says that $P(u \mid s)$ sums to one. There is a plain reading. A share $e$ of
# the cases took the action, and we saw their outcomes. For the others we borrow those same
# outcomes, with weights $\eta$ that may be tilted by up to $\Gamma$.

# %% [markdown]
# ### The sharp bounds
#
# How low can an adversary push the mean? He gives the weight $\Gamma$ to the lowest outcomes, and
# $1/\Gamma$ to the rest. For the weights to average 1, the low share $\tau$ must satisfy
# $\tau \Gamma + (1 - \tau) / \Gamma = 1$, and so $\tau = 1/(1 + \Gamma)$.
#
# > **Proposition 14.1 (the sharp bound; [Dorn and Guo, 2023](bibliography.md#dorn2023)).** For any
# > number $q$, define the *shortfall*
# >
# > $$d = (\Gamma - 1)\, (q - Y)_+ + (1 - 1/\Gamma)\, (Y - q)_+, \tag{14.4}$$
# >
# > where $x_+ = \max(x, 0)$. With all means taken given $s$ and $a$, every $\xi$ that (14.3) allows
# > has
# >
# > $$\mathbb{E}[\xi Y] \ge \mathbb{E}[Y] - (1 - e)\, \mathbb{E}[d]. \tag{14.5}$$
# >
# > If $q$ is the quantile of $Y$ at the level $1/(1 + \Gamma)$, some $\xi$ attains this.
#
# *Proof.* Since $\eta$ averages 1,
# $\mathbb{E}[\eta Y] = \mathbb{E}[Y] + \mathbb{E}[(\eta - 1)(Y - q)]$. Where $Y < q$, the product
# is least at $\eta = \Gamma$, and where $Y > q$ at $\eta = 1/\Gamma$. In both cases it is then
# $-d$. That gives (14.5). If $q$ is the quantile, those extreme weights average 1, with a value in
# between for any outcomes that equal $q$. So they are allowed, and attain the bound. ∎
#
# A bound that can be attained is called **sharp**: no better one follows from the log and (14.2).
# For the upper bound, negate $Y$. For a policy, average over its actions and over the states. That
# is still sharp for a deterministic policy or for two actions, and otherwise it may be loose.


# %%
def lower(y, probs, e, odds):
    """Equation (14.5), for outcomes y that have the probabilities `probs`."""
    order = y.argsort()
    q = y[order][(probs[order].cumsum(0) < 1 / (1 + odds)).sum()]
    d = (odds - 1) * (q - y).clamp(min=0) + (1 - 1 / odds) * (y - q).clamp(min=0)
    return probs @ y - (1 - e) * probs @ d


# %% tags=["hide-input"]
gaps = []
for _ in range(100):
    y, probs = (
        torch.as_tensor(rng.integers(5, size=6) * 1.0),
        torch.as_tensor(rng.dirichlet(np.ones(6))),
    )
    e, odds = rng.random(), rng.uniform(1, 6)
    limits = e + (1 - e) / odds, e + (1 - e) * odds
    program = optimize.linprog(probs * y, A_eq=probs[None], b_eq=[1], bounds=limits)
    ours = lower(y, probs, e, odds).item()
    gaps.append([ours - program.fun, ours - ope.worst_mean(y, probs, e, odds=odds).item()])
agree("Our bound is a linear program's least value, and the library's", gaps, 0, tolerance=1e-7)

# %% [markdown]
# In our example $Y$ is 1 in 66% of the rows, and $e = \tfrac12$. At $\Gamma = 2$ the lowest third
# of the outcomes are all zeros, so $q = 0$, and $d$ is $\tfrac12$ on the ones. The bound is
# $0.66 - \tfrac12 \times 0.33 = 0.495$.

# %% [markdown]
# ## Many steps: the robust Bellman operator
#
# Suppose that the confounder is **fresh**: given the state, it is independent of the past. Then
# averaging it out leaves an ordinary MDP over the logged states. In that MDP, the law of the reward
# and the next state is the logged law, reweighted by some allowed $\xi$. We do not know which, so
# we back up the worst. Write $\operatorname{lower}(Y)$ for the sharp bound (14.5), given $s$ and
# $a$:
#
# $$
# Q_t(s, a) = \operatorname{lower}\big(r + \gamma V_{t+1}(s')\big), \qquad
# V_t(s) = \sum_a \pi_e(a \mid s)\, Q_t(s, a), \qquad V_H = 0. \tag{14.6}
# $$
#
# > **Proposition 14.2 (the robust operator; [Bruns-Smith and Zhou,
# > 2023](bibliography.md#brunssmith2023)).** If the confounder is fresh and obeys (14.2), and
# > $\pi_e$ ignores it, then $V_0$ is at most the true value.
#
# *Proof.* Suppose that $V_{t+1}$ is at most the true value in every state. The true $Q_t$ is a
# $\xi$-weighted mean of $r$ plus $\gamma$ times the true next value. That is at least the same mean
# with $V_{t+1}$ in it, which by Proposition 14.1 is at least (14.6). Now go back one step. ∎
#
# The quantile is of the whole target, reward and future together, and is taken anew at every step.
# To see the bounds with no sampling noise, we run the operator on a list of every possible episode,
# with its probability.


# %%
def robust(problem, target, odds, sign=1):
    """The lower bound of (14.6) or, with sign = -1, the upper. It sees only logged states."""
    log, chances = problem.enumerate()
    chance, v = chances[log.episode], chances.new_zeros(len(target))
    for t in reversed(range(problem.horizon)):
        y, v = sign * log.reward + v[log.next_state], torch.zeros_like(v)
        for s, a in torch.stack([log.state, log.action], 1)[log.t == t].unique(dim=0):
            here = (log.t == t) & (log.state == s)
            took = here & (log.action == a)
            e = chance[took].sum() / chance[here].sum()
            v[s] += target[s, a] * lower(y[took], chance[took] / chance[took].sum(), e, odds)
    return sign * (chances @ v[log.state[log.first]]).item()


# %% tags=["hide-input"]
factors = [1, 1.5, 2, 4]
exact = pd.DataFrame(
    {
        f"{h} step{'s' * (h > 1)}: {side}": [
            robust(tasks.fresh_coin(h), always, x, sign) for x in factors
        ]
        for h in (1, 2)
        for side, sign in (("lower", 1), ("upper", -1))
    },
    pd.Index(factors, name="odds"),
)
record(exact_bounds=exact)
known = [
    [0.66, 0.66, 1.386, 1.386],
    [0.575, 43 / 60, 1.221875, 215 / 144],
    [0.495, 0.745, 1.061775, 1.545875],
    [0.4125, 0.7875, 0.85078125, 1.62421875],
]
agree("The operator gives the values that linear programs do", exact.to_numpy(), known)


def random_problem():
    """Two logged states, a fresh coin, random dynamics and a random logger; and its true odds."""
    seen = rng.dirichlet([0.5, 0.5], (4, 2))
    moves, rewards = np.repeat(seen, 2, -1) / 2, rng.random((4, 2, 2)).repeat(2, -1)
    parts = moves, rewards, np.array([0.5, 0.5, 0, 0]), np.zeros(4, bool)
    chance = torch.as_tensor(rng.uniform(0.1, 0.9, (2, 2)))
    odds = (chance.logit() - chance.mean(1, keepdim=True).logit()).abs().max().exp().item()
    logger = torch.stack([1 - chance.flatten(), chance.flatten()], 1)
    world = mdp.MDP(*map(torch.as_tensor, parts))
    return tasks.Confounded(world, logger, torch.arange(4) // 2, 2), odds


covers = []
for _ in range(n_problems):
    (problem, odds), target = random_problem(), torch.as_tensor(rng.dirichlet([0.3, 0.3], 2))
    value = problem.value(target).item()
    covers.append(
        {
            name: robust(problem, target, x) - 1e-12
            <= value
            <= robust(problem, target, x, -1) + 1e-12
            for name, x in {"the true odds": odds, "their fourth root": odds**0.25}.items()
        }
    )
covers = pd.DataFrame(covers).mean()
record(share_of_problems_covered_at=covers, digits=3)
claim(
    "On random problems with a fresh confounder, the bounds always cover",
    covers.iloc[0],
    above=0.9999,
)
claim("With odds that are too small they do not", covers.iloc[1], below=0.9, **full)

# %% [markdown]
# The true values are 0.45 and 0.945. The bounds take them in by $\Gamma = 4$, and not at 2. They
# are only as good as the $\Gamma$ that you give them. The second table says the same of random
# problems: at each one's true $\Gamma$ the bounds always hold the truth, and at $\Gamma^{1/4}$ they
# often miss it.
#
# > **Bounds are not confidence intervals.** These numbers have no sampling noise. More data of the
# > same kind would not narrow them at all. Only a better log would.

# %% [markdown]
# ## From a sample
#
# With a real log, $e$, the quantile $q$ and the mean shortfall $\bar d = \mathbb{E}[d \mid s, a]$
# must all be estimated, and each may be wrong. The **doubly valid** estimator ([Dorn et al.,
# 2021](bibliography.md#dorn2021)) is built like DR of [chapter 2](02_off_policy_evaluation.ipynb).
# Let $Z$ be 1 in the rows that took $a$, and otherwise 0, and let $\hat Q$ estimate
# $\mathbb{E}[Y \mid s, a]$. With estimates in place of $e$, $q$ and $\bar d$, average
#
# $$
# \underbrace{\hat Q + \frac{Z}{e}\, (Y - \hat Q)}_{\text{DR}}
# \ -\ (1 - Z)\, \bar d \ -\ Z\, \frac{1 - e}{e}\, (d - \bar d). \tag{14.7}
# $$
#
# The second term charges the predicted shortfall to each row that took another action. The third
# corrects that prediction, from the rows that took this one. If $e$ is right, $\bar d$ drops out of
# the mean, and $\hat Q$ does too. If $\hat Q$ and $\bar d$ are right, both corrections have mean
# zero, whatever $e$ is. Either way the mean is the right-hand side of (14.5). And that is a valid
# bound *for any* $q$. A poor quantile costs width, and nothing else.
#
# Let us try each mistake on the first step of our example, at $\Gamma = 2$.


# %%
def doubly_valid(z, y, e, q, mean, shortfall, odds=2):  # equation (14.7)
    d = (odds - 1) * (q - y).clamp(min=0) + (1 - 1 / odds) * (y - q).clamp(min=0)
    dr = mean + z * (y - mean) / e
    return dr - (1 - z) * shortfall - z * (1 - e) / e * (d - shortfall)


everything, chances = tasks.fresh_coin().enumerate()
guesses = {
    "all right": (0.5, 0, 0.66, 0.33),
    "wrong propensity": (0.3, 0, 0.66, 0.33),
    "wrong outcome models": (0.5, 0, 0.0, 0.0),
    "wrong quantile": (0.5, 1, 0.66, 0.34),
    "wrong propensity and models": (0.3, 0, 0.0, 0.0),
}
z, y = everything.action.double(), everything.reward
limits = pd.Series({k: (chances @ doubly_valid(z, y, *x)).item() for k, x in guesses.items()})

# %% tags=["hide-input"]
record(mean_of_the_estimator=limits, digits=3)
agree(
    "One kind of mistake leaves a valid bound, and two do not",
    limits.to_numpy(),
    [0.495, 0.495, 0.495, 0.49, 0.715],
)

# %% [markdown]
# The sharp bound is 0.495, and anything lower is valid too. Only the last row overshoots it.
#
# `orlbook.sensitivity` computes (14.7) with the cross-fitted models of `evaluate`, and reads $q$
# and $\bar d$ off groups of similar rows. For episodes it does so backwards, as in (14.6). It then
# puts a **confidence limit** outside each bound, which does shrink as the log grows.

# %%
bounds = orlbook.sensitivity(log, always, gamma=1, odds=[1, 1.5, 2, 4], device=device)
bounds

# %% tags=["hide-input"]
table = bounds.to_frame()
agree(
    "Identity: at odds of 1 both bounds are DR",
    table.loc[0, ["lower", "upper"]].to_numpy(),
    report.estimates["dr"].value,
)
claim(
    "The estimates are near the exact bounds",
    np.abs(table[["lower", "upper"]].to_numpy() - exact.iloc[:, 2:].to_numpy()).max(),
    below=0.03,
    **full,
)
hits = []
for _ in range(n_logs):
    found = orlbook.sensitivity(coin.collect(1000, rng), always, gamma=1, odds=[1, 4]).to_frame()
    hits.append((found.lower_limit < truth) & (truth < found.upper_limit))
hits = pd.Series(np.mean(hits, 0), ["the plain interval", "the limits at odds of 4"])
record(share_of_small_logs_covered=hits)
claim("On logs of 1,000 episodes, the limits at the true odds cover", hits.iloc[1], above=0.94)
claim("The plain interval does not", hits.iloc[0], below=0.05)

# %% [markdown]
# Our coin is not the most harmful one with odds of 4, so the truth lies well inside these limits.
# The manual's [measurements](../docs/benchmarks.md#hidden-confounding) include the hard case, where
# it lies on the bound itself.

# %% [markdown]
# ## The breakdown odds
#
# The first sentence that `sensitivity` printed turns the question around. We do not know $\Gamma$.
# But we can find the least $\Gamma$ at which the conclusion fails, the **breakdown odds**. The
# logger's own value needs no bound: it is the mean logged return, whatever the logger saw. So we
# raise $\Gamma$ until the target's lower bound falls to that mean. The bound only falls as $\Gamma$
# grows, so a search by halving finds the point.


# %%
def breakdown(problem, target):
    log, chances = problem.enumerate()
    logged = (chances @ log.returns()).item()
    return optimize.bisect(lambda odds: robust(problem, target, odds) - logged, 1, 100)


# %% tags=["hide-input"]
breakdowns = pd.Series(
    {f"{h} step{'s' * (h > 1)}": breakdown(tasks.fresh_coin(h), always) for h in (1, 2)}
)
record(
    exact_breakdown=breakdowns, from_the_log=bounds.breakdown_estimate, with_noise=bounds.breakdown
)
agree(
    "The gain breaks down at odds of 33/17, and of 2.0616",
    breakdowns.to_numpy(),
    [33 / 17, 2.0616],
    tolerance=1e-4,
)

# %% [markdown]
# From a sample, the library reports the slightly smaller odds at which the *confidence limit* of
# the gain reaches zero.
#
# Is a factor of 2 large? The log cannot say, but it offers a yardstick. Take a column that you *do*
# have, and fit the propensity with it and without it. For each row, take the ratio of the two odds,
# or its inverse if that is larger. The largest of these is the $\Gamma$ that you would have needed,
# had that column been hidden. This is called **calibration**. Noise inflates the largest, so the
# library also gives the median ratio, and the one that 1 row in 20 exceeds. To check the method, we
# reveal the coin, beside a column of pure noise.

# %%
seen = replace(coin, observation=torch.arange(4)).collect(n_episodes, rng)
columns = {
    "s": seen.state // 2,
    "coin": seen.state % 2,
    "noise": rng.integers(2, size=seen.n_steps),
}
frame = pd.DataFrame(columns | {"action": seen.action, "reward": seen.reward})
revealed = orlbook.read_log(frame, columns={"state": list(columns)})
yardstick = orlbook.sensitivity(revealed, orlbook.always(1), odds=1).calibrate()

# %% tags=["hide-input"]
record(odds_if_hidden=yardstick.sort_index().round(1))
claim("Hiding the coin takes odds of 4", (yardstick.loc["coin"] - 4).abs().max(), below=0.3, **full)
claim("Hiding the noise takes next to none", yardstick.largest["noise"], below=1.1, **full)

# %% [markdown]
# One more variable as strong as the coin would be more than enough to explain the gain, and we know
# that one did.

# %% [markdown]
# ## When the confounder lasts
#
# Frailty is not drawn afresh each hour. If $U$ **persists**, the logger's earlier actions carry
# news of it. Then the law of $U$ in a state depends on which policy led there, and no single MDP
# over the logged states describes both policies. Proposition 14.2 has lost its footing.
#
# Here is how badly. One coin is tossed for the whole episode. At the first step the logger takes
# action 1 with probability 0.2 or 0.8, by the coin, and the next state records that action. At the
# second step it repeats the action with probability 0.9, and does not look at the coin. The only
# reward is $U$ itself, at the end. So actions do nothing, and every policy earns 0.5. The odds obey
# (14.2) with $\Gamma = 4$.
#
# In the log, the state "took action 1" is worth 0.8, since lucky episodes go there. The first
# step's outcome is certain, so the adversary has nothing to tilt. At the second step he has only
# the tenth of the rows that switched. The operator hardly moves.
#
# The safe substitute gives up on steps. Assume that (14.2) holds at every step, *whatever the
# logger has seen so far*. Then a whole episode is reweighted by one $\xi$, the product of its
# steps' own. It lies between the products $\xi_-$ and $\xi_+$ of its steps' limits in (14.3). Let
# $W$ be the episode's importance weight, computed from $e$, and $G$ its return. The true weight is
# $W \xi$, which averages 1, so $J(\pi_e) = q + \mathbb{E}[W \xi\, (G - q)]$ for any $q$. Taking the
# worse limit on each side of $q$ gives
#
# $$
# J(\pi_e) \ \ge\ q + \mathbb{E}\big[ W \big( \xi_-\, (G - q)_+ - \xi_+\, (q - G)_+ \big) \big].
# \tag{14.8}
# $$


# %%
def whole_episode(problem, target, odds, sign=1):
    """Equation (14.8) at the best q, which is one of the returns."""
    log, chances = problem.enumerate()
    where, counts = (log.state, log.action), torch.zeros_like(target)
    counts.index_put_(where, chances[log.episode], accumulate=True)
    e = counts[where] / counts[log.state].sum(1)
    w, least, most = (
        x.view(len(chances), -1).prod(1)
        for x in (target[where] / e, e + (1 - e) / odds, e + (1 - e) * odds)
    )
    g = sign * log.returns()
    gap = g - g[:, None]
    return sign * (g + (w * torch.where(gap > 0, least, most) * gap) @ chances).max().item()


# %% tags=["hide-input"]
lasting, grid = tasks.lasting_coin(), np.geomspace(1, 8, 28)
fig, axes = plt.subplots(1, 2, figsize=(8.4, 3.3))
methods = {"robust operator": (robust, "#7FB8D8"), "whole episode": (whole_episode, "#F3D38C")}
for ax, problem, title in zip(
    axes, (coin, lasting), ("a fresh coin", "a lasting coin"), strict=True
):
    for name, (method, color) in reversed(methods.items()):
        low, high = ([method(problem, always, x, sign) for x in grid] for sign in (1, -1))
        ax.fill_between(grid, low, high, color=color, lw=0, label=name)
    ax.axhline(problem.value(always), color="k", ls="--", lw=1, label="true value")
    ax.axvline(4, color="k", ls=":", lw=1, label="true odds")
    ax.set(xscale="log", xlabel=r"assumed odds $\Gamma$", title=title)
    ax.set_xticks([1, 2, 4, 8], [1, 2, 4, 8])
    ax.minorticks_off()
axes[0].set_ylabel("value of always 1")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure(
    "14.2",
    "Exact bounds on two problems. A valid band holds the point where the two lines cross.",
    alt="For the fresh coin both bands hold the true value at the true odds, and the operator's "
    "is narrower. For the lasting coin the operator's band stays far above the true value, "
    "and only the whole-episode band reaches it.",
)
both = pd.DataFrame(
    {name: [f(lasting, always, x) for x in factors] for name, (f, _) in methods.items()},
    exact.index,
)
record(lower_bounds_for_the_lasting_coin=both)
agree(
    "The two bounds are those of linear programs",
    both.T.to_numpy(),
    [[0.8, 0.79, 0.78, 0.74], [0.8, 0.7375, 0.67, 0.4625]],
)
claim(
    "For the lasting coin the operator misses 0.5 even at odds of a million",
    robust(lasting, always, 1e6),
    above=0.7,
)
sampled = orlbook.sensitivity(
    lasting.collect(n_episodes, rng), always, gamma=1, odds=4, persistent=True
)
claim(
    "From a sample, persistent=True covers it at the true odds",
    sampled.to_frame().lower_limit[0],
    above=0.43,
    below=0.5,
    **full,
)

# %% [markdown]
# The operator is confidently wrong at every $\Gamma$. Nothing in this log gives the fault away,
# since its states are even Markov. So with episodes, you have to decide from what you know of the
# world whether the hidden cause lasts. If it may, pass `persistent=True`. The price is width: the
# products $\xi_\pm$ spread exponentially with the length of an episode. Nor is (14.8) sharp, since
# it allows weights that no logger could produce.

# %% [markdown]
# ## Real data: quitting smoking
#
# [Chapter 11](11_your_own_log.ipynb) met the NHEFS study of 1,566 smokers. Those who quit gained
# more weight over the next ten years. After adjusting for nine columns, [Hernán and Robins
# (2020)](bibliography.md#hernan2020) put the effect at 3.4 kg, with a 95% interval from 2.4 to 4.5.
# But nobody was assigned to quit. Something unrecorded, such as a change of diet, could go with
# both quitting and weight. Here the reward is the weight gained, so the "gain" is in kilograms.

# %%
smokers = tasks.nhefs()
quitting = orlbook.sensitivity(
    smokers, orlbook.always(1), baseline=orlbook.always(0), odds=np.linspace(1, 2.5, 13), seed=seed
)
together = {"age and years of smoking": ["age", "smokeyrs"]}
observed = pd.concat([quitting.calibrate(together), quitting.calibrate()])
print(quitting.finding)

# %% tags=["hide-input"]
table, color = quitting.to_frame(), plots.color("target")
fig, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.5))
for end, alpha in ("_limit", 0.2), ("", 0.45):
    edges = (table[f"difference_{side}{end}"] for side in ("lower", "upper"))
    left.fill_between(table.odds, *edges, color=color, alpha=alpha, lw=0)
left.errorbar(1, 3.4, [[1.0], [1.1]], fmt="ko", capsize=4, label="published")
left.axhline(0, color="k", lw=0.8)
left.set(xlabel=r"assumed odds $\Gamma$", ylabel="effect of quitting (kg)")
places = np.arange(len(observed))
right.hlines(places, observed["median"], observed["95%"], color="0.5")
right.plot(observed["median"], places, "o", color="0.3", label="median row")
right.plot(observed["95%"], places, "D", color="C1", label="1 row in 20")
right.set_yticks(places, observed.index)
right.invert_yaxis()
right.set_xlabel("odds, had it been hidden")
left.axvline(quitting.breakdown, color="k", ls=":")
right.axvline(quitting.breakdown, color="k", ls=":", label="breakdown")
fig.legend(loc="outside upper center", ncols=4)
figure(
    "14.3",
    "Left: bounds on the effect (dark) and their 95% limits (light). Right: the observed "
    "columns, as a yardstick.",
    alt="The band of effects starts at the published estimate, and its lower limit reaches zero "
    "at odds of about one and a half. Several observed columns have larger odds than that for "
    "one row in twenty, and none for the median row.",
)
summary = {
    "effect": table.difference_lower[0],
    "breakdown": quitting.breakdown,
    "breakdown of the estimate": quitting.breakdown_estimate,
}
record(nhefs=pd.Series(summary).round(1))
claim(
    "With no hidden cause the effect is the published one", summary["effect"], above=3.1, below=3.7
)
claim("It stops being shown at odds between 1.3 and 1.7", quitting.breakdown, above=1.3, below=1.7)
claim(
    "The strongest observed column has odds over 1.8, for one row in twenty",
    quitting.calibrate()["95%"].max(),
    above=1.8,
)

# %% [markdown]
# The effect survives a hidden cause that moves the odds of quitting by a factor of up to about 1.5.
# There the confidence limit reaches zero, and the bound itself does at about 1.8. Some of the
# observed columns exceed 1.5 for some people, so a hidden one of that strength is not far-fetched.
#
# The yardstick is itself an estimate, and a fitted model gives even a useless column odds above 1.
# To see how far above, we deal the states out to the wrong people, and measure again.

# %%
order = np.random.default_rng(seed).permutation(len(smokers.state))
dealt = replace(smokers, state=smokers.state[order])
by_chance = orlbook.sensitivity(dealt, orlbook.always(1), odds=[1], seed=seed).calibrate()
yardsticks = {"real": quitting.calibrate()["95%"], "shuffled": by_chance["95%"]}
record(odds_of_the_columns=pd.DataFrame(yardsticks).agg(["median", "max"]).round(1))

# %% [markdown]
# So the weaker columns of the figure are no more than chance, and only the strongest stand clear
# of it. In a small log, compare a breakdown with those.
#
# None of this shows the effect to be false. The bound is for the worst case, in which the hidden
# cause moves *everyone's* odds by the full factor, and is perfectly lined up with the weight that
# they would gain. The observed columns do far less for the typical row. What we have is a measure
# of how much the finding leans on its assumption, in a form that someone who knows about smoking
# can argue with.

# %% [markdown]
# ## A simulated ward, half seen
#
# For a last test we want a realistic problem whose truth we know. In ICU-Sepsis the clinicians act
# on 713 patient states. We hide most of that, and log only one of four bands of an organ-failure
# score. The target copies the clinicians' habits in each band, except that it raises the odds of
# giving no vasopressor, a drug that raises blood pressure, by a quarter. Survival pays 1.

# %%
sepsis = tasks.icu_sepsis()
band = torch.bucketize(sepsis.sofa, sepsis.sofa.new_tensor([5, 7, 9]))
ward = tasks.Confounded(sepsis.mdp, sepsis.clinicians, band, horizon=200)

pairs = mdp.visits(sepsis.mdp, sepsis.clinicians)[:, None] * sepsis.clinicians
habits = pairs.new_zeros(4, 25).index_add_(0, band, pairs)
withheld = torch.arange(25) % 5 == 0
sparing = torch.nn.functional.normalize(habits * (1 + 0.25 * withheld), p=1, dim=1)

stays = ward.collect(n_stays, rng)
found = orlbook.sensitivity(stays, sparing, gamma=1, odds=[1, 1.02, 1.1, 2], persistent=True)
found

# %% tags=["hide-input"]
gain = (
    ward.value(sparing) - mdp.expected_return(sepsis.mdp, sepsis.clinicians, gamma=1, horizon=200)
).item()
by_band, by_state = ((x * withheld).sum(1) / x.sum(1) for x in (habits, sepsis.clinicians))
moved = (by_state.logit(1e-9) - by_band[band].logit()).abs().exp()
table, visited = (
    found.to_frame(),
    stays.state.new_tensor(rng.choice(len(band), 20_000, p=pairs.sum(1) / pairs.sum())),
)
record(true_gain=gain, median_true_odds=moved[visited].median(), digits=2)
claim(
    "The plain interval shows a gain well above the true one",
    table.difference_lower_limit[0] - gain,
    above=0,
    **full,
)
claim(
    "The apparent gain breaks down at odds under 1.02", found.breakdown, above=1, below=1.02, **full
)
claim(
    "By odds of 1.02 the limits hold the truth",
    gain,
    above=table.difference_lower_limit[1],
    below=table.difference_upper_limit[1],
)

# %% [markdown]
# Within a band, the patients who get vasopressors are the sicker ones. So withholding them looks
# good, and the plain interval, in the first row, shows a gain that is more than ten times the true
# one. The verdict `reliable` does not vouch for that row: it does not judge the choice of $\Gamma$.
# The breakdown odds give the right warning: these bounds cannot defend the gain against even the
# faintest hidden cause. The true odds of withholding, for the median decision, are about 2.
#
# But look at the last row. At odds of 2, which is still less than the truth, the bounds span most
# of what a survival rate can be. Over long episodes the bound lets a small tilt at each step add up
# to almost anything, although the real cause moved the estimate by only about 0.003. There, a
# sensitivity analysis can tell you not to trust a gain, and will seldom tell you that you may.

# %% [markdown]
# ## Summary
#
# - If the logger saw something that the log lacks, all estimators can agree and be wrong, and no
#   check on the log can tell.
# - Logging the true probabilities rescues weighting and DR. It does not rescue a fitted model.
# - Otherwise, limit the hidden cause's effect on the odds by $\Gamma$. The value then lies between
#   bounds that do not shrink with more data.
# - Report the breakdown odds, beside the odds of columns that you have.
# - The stepwise bounds need a cause that is fresh at each step. One that lasts needs the far wider
#   bound on whole episodes.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 14.1: no limit at all
#
# *Derive.* What does the lower bound (14.5) become as $\Gamma \to \infty$? Can the breakdown odds
# be infinite?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The quantile falls to the least possible outcome $y_{\min}$, and $d$ becomes $Y - y_{\min}$. The
# bound is $e\, \mathbb{E}[Y] + (1 - e)\, y_{\min}$: everyone whom we did not see under the action
# gets the worst that it ever gives in the log. If even that beats the logger, no odds erase the
# gain. It happens when the action's worst outcome is better than the other actions' mean. In a
# small log, distrust such a result: a rare bad outcome may simply not have been drawn.
#
# </details>

# %% [markdown]
# ### Exercise 14.2: which ratio?
#
# *Derive.* Our logger's odds are 4 to 1 with a lucky coin, and 1 to 4 without. A colleague says
# that $\Gamma$ is therefore 16. Who is right?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# (14.2) compares each level of $U$ with the *average* that the log shows, so $\Gamma$ is 4. The
# ratio between two levels is the parameter of another model ([Rosenbaum,
# 2002](bibliography.md#rosenbaum2002)), and can be as large as $\Gamma^2$. Check which one a paper
# uses before you compare numbers.
#
# </details>

# %% [markdown]
# ### Exercise 14.3: a rate of success
#
# *Implement.* For an outcome that is 0 or 1, with the logged rate $m$, the lower bound has a closed
# form. Find it.


# %% tags=["exercise"]
def worst_rate(rate, propensity, odds):
    """[n] lower bounds, from [n] rates, [n] propensities and one number."""
    raise NotImplementedError


check(worst_rate)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The adversary can divide the successes' weight by $\Gamma$, but he can multiply the failures' by
# no more than $\Gamma$. So the unseen cases succeed at a rate of at least
# $\max\big(m / \Gamma,\ 1 - \Gamma (1 - m)\big)$.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def worst_rate(rate, propensity, odds):
        unseen = torch.maximum(rate / odds, 1 - odds * (1 - rate))
        return propensity * rate + (1 - propensity) * unseen

    check(worst_rate)

# %% [markdown]
# ### Exercise 14.4: a yardstick
#
# *Implement.* Given each row's propensity with a column and without it, find the $\Gamma$ that
# hiding the column would need.


# %% tags=["exercise"]
def odds_needed(informed, blind):
    """One number, from two sets of [n] probabilities."""
    raise NotImplementedError


check(odds_needed)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Take the largest distance between the two log-odds. One row decides it, so with fitted
# propensities it is inflated by noise. That is why the library also reports two quantiles.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def odds_needed(informed, blind):
        return (informed.logit() - blind.logit()).abs().max().exp()

    check(odds_needed)

# %% [markdown]
# ### Exercise 14.5: mending the direct method
#
# *Break, and mend.* True probabilities did not help fitted Q evaluation. Weight each row of its
# regression by $1 / \pi_b(a \mid s, U)$. Does that work for the fresh coin? For the lasting one?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The weights turn $P(u \mid s, a)$ into $P(u \mid s)$, which mends the fresh coin. For the lasting
# one, $P(u \mid s)$ is itself the logger's doing, since its first action chose the state. The
# answer stays at 0.8. Only a weight for the whole history undoes that.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def weighted_fqe(problem):
        log, chances = problem.enumerate(probs=True)
        weight, v = chances[log.episode] / log.behavior_prob * log.action, chances.new_zeros(3)
        for t in 1, 0:
            w = weight * (log.t == t)
            total, mass = (
                log.state.bincount(x, 3) for x in (w * (log.reward + v[log.next_state]), w)
            )
            v = (total / mass).nan_to_num()
        return v[0].item()

    record(weighted_fqe=pd.Series({"fresh": weighted_fqe(coin), "lasting": weighted_fqe(lasting)}))

# %% [markdown]
# ### Exercise 14.6: a yardstick that is too short
#
# *Break.* Give the log of the calibration two copies of the coin's column. What odds does each get?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# About 1. With one copy hidden the other tells the same, so neither seems to matter. Correlated
# columns make each other look weak, and make a finding look safer than it is. Hide them together,
# as we did with age and years of smoking.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    twins = orlbook.read_log(frame.assign(twin=frame.coin), columns={"state": ["coin", "twin"]})
    hidden = ["coin", "twin", ["coin", "twin"]]
    alike = orlbook.sensitivity(twins, orlbook.always(1), odds=1).calibrate(hidden)
    record(median_odds=alike["median"].sort_index().round(1))

# %% [markdown]
# ## Further reading
#
# Sensitivity analysis began with [Cornfield et al. (1959)](bibliography.md#cornfield1959), who
# asked how strong a hidden cause would have to be to explain away the link between smoking and lung
# cancer. [Kallus and Zhou (2020)](bibliography.md#kallus2020b) bound values over an infinite
# horizon, for a fresh confounder. [Namkoong et al. (2020)](bibliography.md#namkoong2020) show how
# fast bounds widen when every decision is confounded, and get useful ones when only a single
# decision is. [Bruns-Smith and Zhou (2023)](bibliography.md#brunssmith2023) also *learn* the policy
# whose lower bound is best, which is the pessimism of [chapter 12](12_pessimism.ipynb) aimed at
# another kind of ignorance.

# %% tags=["hide-input"]
conclude()
