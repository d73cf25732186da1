# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Collecting data, and choosing a policy
#
# If we have a say in how the log is written, what should we ask for?
#
# Until now the log was handed to us. But often there is one chance to collect: a week of traffic, a
# trial, a month on the test rig. In this chapter you will decide which actions to log and how many
# episodes, and then use a log to choose among policies that you have learned. We end with what
# nobody yet knows how to do.
#
# **Needs:** chapters [3](03_marginalized_importance_sampling.ipynb),
# [6](06_conservative_q_learning.ipynb) and [9](09_sample_complexity.ipynb). **Reading time:** an
# hour and a quarter.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_repeats: int = 100  # pilots, and fresh logs, behind each measured design or plan
n_pilot: int = 200  # episodes in a pilot
n_logs: int = 12  # fresh logs on which the tabular candidates are ranked
n_episodes: int = 1000  # in each log for ranking
steps: int = 400  # updates of each learner, and of neural FQE

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

import orlbook
from orlbook import fitting, learners, linear, mdp, ope, plots, policies, tasks
from orlbook.book import (
    agree,
    benchmark_runs,
    check,
    claim,
    conclude,
    figure,
    record,
    setup,
    solution,
)

device = setup("10_collecting_data", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Which actions to log
#
# A machine works five shifts. In each it may *rest*, which earns nothing; *run*, which earns 1; or
# go into *overdrive*, which earns 3, unless the machine breaks. That happens three times in ten,
# costs 40 and ends the episode. The operator's policy, our target, mostly runs it, and now and then
# takes the risk. We want to know what that policy is worth, and each episode on the test rig is
# expensive.

# %%
shifts, actions = 5, ["rest", "run", "overdrive"]
done, broken = shifts, shifts + 1
moves, pays = torch.zeros(2, shifts + 2, 3, shifts + 2, dtype=torch.float64, device=device)
for shift in range(shifts):
    moves[shift, :, shift + 1] = moves.new_tensor([1, 1, 0.7])
    pays[shift, :, shift + 1] = moves.new_tensor([0, 1, 3])
moves[:shifts, 2, broken], pays[:shifts, 2, broken] = 0.3, -40
moves[done:, :, done] = 1

states = torch.arange(shifts + 2, device=device)
machine = mdp.MDP(moves, pays, start=(states == 0).double(), terminal=states >= done)
target = moves.new_tensor([0.17, 0.8, 0.03]).repeat(shifts + 2, 1)
uniform = machine.uniform_policy()
truth = mdp.expected_return(machine, target, gamma=1.0)
record(value=truth)

# %% [markdown]
# Two answers suggest themselves. Try every action equally often, as a fair experiment would. Or
# simply run the target, so that no weights are needed. Predict first: which is better, and can
# anything beat both?
#
# ### One step
#
# Importance sampling is unbiased for any behavior policy $\pi_b$ with coverage. So only the
# variance is at stake, and since the mean is fixed, only the second moment. Write
# $\rho = \pi_e(a) / \pi_b(a)$ for the ratio, and $U(a)$ for the mean of $r^2$ after the action $a$.
# Coverage here means that $\pi_b > 0$ wherever $\pi_e U > 0$.
#
# > **Proposition 10.1 (the variance-optimal logger).** Among behavior policies with coverage, the
# > second moment of $\rho\, r$ is least when
# >
# > $$ \pi_b(a) \propto \pi_e(a) \sqrt{U(a)} , \tag{10.1} $$
# >
# > and it is then $\big(\sum_a \pi_e(a) \sqrt{U(a)}\big)^2$.
#
# *Proof.* Let $x = \rho(a) \sqrt{U(a)}$, with $a$ drawn from $\pi_b$. The second moment that we
# want is the mean of $x^2$. The mean of $x$ is $\sum_a \pi_e \sqrt U$, whichever such $\pi_b$ we
# use. A mean square is at least the squared mean, with equality when $x$ is constant, which is
# (10.1). ∎
#
# Sample an action in proportion to how often the target takes it, *times how much is at stake*.
# Suppose that the target takes a safe action, worth 1, nine times in ten, and otherwise one that
# costs 9. Then the two should be logged equally often. Running the target is best only when all its
# actions have the same $U$. An action that always pays zero need not be tried at all.
#
# ### Many steps
#
# From any state, [chapter 2](02_off_policy_evaluation.ipynb)'s per-decision estimate is
# $\rho\,(r + \gamma G')$, where $G'$ is the same estimate from the next state. $G'$ has the mean
# $V(s')$, the target's value. Call its second moment $M(s')$. Then what is at stake in an action is
#
# $$
# \begin{aligned}
# U(s, a) &= \mathbb{E}\big[r^2 + 2 \gamma\, r\, V(s') + \gamma^2 M(s')\big], \\
# M(s) &= \sum_a \frac{\pi_e(a \mid s)^2\, U(s, a)}{\pi_b(a \mid s)} .
# \end{aligned} \tag{10.2}
# $$
#
# A smaller $M$ later makes every $U$ smaller now. So, as in dynamic programming, we can solve the
# one-step problem at the last step and work backwards ([Liu and Zhang,
# 2024](bibliography.md#liu2024)).

# %%
v, m = torch.zeros(2, shifts + 2).to(moves)
by_hand = target.clone()
for s in reversed(range(shifts)):
    u = (moves[s] * (pays[s] ** 2 + 2 * pays[s] * v + m)).sum(-1)
    by_hand[s] = target[s] * u.sqrt() / (target[s] @ u.sqrt())
    v[s] = target[s] @ (moves[s] * (pays[s] + v)).sum(-1)
    m[s] = (target[s] @ u.sqrt()) ** 2


# %% tags=["hide-input"]
def variance(behavior, target=target):
    return ope.pdis_variance(machine, behavior, target, gamma=1.0).item()


best = ope.design_behavior(machine, target, gamma=1.0, defensive=0)
agree("Our design is the library's", by_hand, best)
agree("Its variance is the library's too", m[0] - v[0] ** 2, variance(best))

fig, axes = plt.subplots(1, 3, figsize=(9, 2.8), sharey=True)
designed_color = plots.color("pdwis")
for ax, name, theirs, ours in zip(axes, actions, target.T.cpu(), best.T.cpu(), strict=True):
    ax.bar(np.arange(1, 6) - 0.2, theirs[:shifts], 0.4, **plots.style("target"))
    ax.bar(np.arange(1, 6) + 0.2, ours[:shifts], 0.4, color=designed_color, label="designed")
    ax.set(title=name, xlabel="shift", xticks=range(1, 6))
axes[0].set(ylabel="probability")
axes[0].legend()
figure(
    "10.1",
    "How often the target and the design take each action, shift by shift.",
    alt="Three bar charts. The design rests and runs less often than the target, and goes into "
    "overdrive several times as often.",
)

# %% [markdown]
# The design goes looking for breakdowns, because their rare, large cost is most of what we do not
# know. In the last shift it never rests: nothing is earned and nothing follows.
#
# The variance of the mean of $n$ episodes is that of one, $\sigma^2$, over $n$. A 95% interval is
# about $2 \times 1.96\, \sigma / \sqrt n$ wide. So episodes are saved in proportion to the
# variance.

# %% tags=["hide-input"]
behaviors = {"uniform": uniform, "the target itself": target, "designed": best}
breakdowns = replace(machine, rewards=(states == broken).double().expand_as(pays))
costs = pd.DataFrame(
    {
        "variance": {name: variance(b) for name, b in behaviors.items()},
        "episodes for a width of 0.5": {
            name: np.ceil(variance(b) * (2 * 1.96 / 0.5) ** 2) for name, b in behaviors.items()
        },
        "chance of a breakdown": {
            name: mdp.expected_return(breakdowns, b, gamma=1.0).item()
            for name, b in behaviors.items()
        },
    }
)
record(costs=costs, digits=3)

# %% [markdown]
# Running the target needs about half the episodes of uniform logging. The design needs under a
# third of the target's.
#
# > **Common mistakes.** On-policy data are seldom the best data for importance sampling, even when
# > we value that very policy. Nor is a uniform policy its safe default: the ratios multiply, and
# > the curse of horizon returns. But the design minimizes *variance*, and nothing else. It breaks
# > machines far more often than the operator does. That may be fine on a test rig. It is not fine
# > on a ward.
#
# ### From a pilot
#
# There is a circle here: to design the experiment we used the very model that it should tell us
# about. The way out is a small **pilot** log, on which the expectation in $U$ becomes a mean over
# rows. An error in $U$ costs variance and adds no bias, since the new log records its true
# probabilities.
#
# One error would be fatal, though. A pilot that saw no reward after an action would drop that
# action, and coverage with it. So the library mixes in a tenth of the target itself, which keeps
# each step's ratio at or below 10. This is called *defensive* sampling ([Hesterberg,
# 1995](bibliography.md#hesterberg1995)).


# %% tags=["hide-input"]
def plain_ticks(axis, ticks):
    axis.set_ticks(ticks, map(str, ticks))
    axis.set_ticks([], minor=True)


def from_pilot(n):
    return ope.design_behavior(tasks.collect(machine, uniform, n, rng), target, gamma=1.0)


pilot_sizes = [5, 10, 20, 50, 100, 200, 500]
piloted = pd.DataFrame(
    {n: [variance(from_pilot(n)) for _ in range(n_repeats)] for n in pilot_sizes}
)
low, middle, high = piloted.quantile([0.05, 0.5, 0.95]).to_numpy()

fig, ax = plt.subplots()
ax.fill_between(
    pilot_sizes, low, high, color=designed_color, alpha=0.2, lw=0, label="90% of pilots"
)
ax.loglog(pilot_sizes, middle, "o-", color=designed_color, label="designed from a pilot, median")
for name, color in zip(behaviors, ("behavior", "target", "truth"), strict=True):
    ax.axhline(costs.variance[name], color=plots.color(color), ls="--", lw=1)
    text, color = ("designed from the true model", "k") if name == "designed" else (name, "0.3")
    ax.text(50, 0.94 * costs.variance[name], text, va="top", color=color)
ax.set(xlabel="episodes in a uniform pilot", ylabel="exact variance from one episode")
ax.set_ylim(bottom=0.7 * costs.variance["designed"])
plain_ticks(ax.xaxis, pilot_sizes)
plain_ticks(ax.yaxis, [25, 50, 100, 200, 400])
ax.legend(loc="upper right")
figure(
    "10.2",
    f"The variance of PDIS under a design from a pilot, over {n_repeats} pilots of each size.",
    alt="A falling curve with a band. The smallest pilots often do worse than the target, and from "
    "about a hundred episodes the curve is near the best possible.",
)
record(median_variance_by_pilot=piloted.median(), show=False)

# %% [markdown]
# A tiny pilot can do harm. If overdrive happened to go well in some shift, it looks safe there, and
# the design may take it even less often than the target does. A breakdown then carries a large
# weight. Twenty episodes usually get most of the gain, and a hundred nearly all of it.
#
# Those variances were computed. Let us also run the whole procedure, and charge it for its pilot.
# Each strategy gets the same total number of episodes, and the pilot's are spent on the design
# alone. The design was made for PDIS, so we also try the other obvious estimator, the fitted model.
# The table shows root mean squared errors. Halving one takes four times the episodes.


# %% tags=["hide-input"]
def errors_of(behavior, n):
    log = tasks.collect(machine, behavior, n, rng)
    pdis = ope.per_decision_is(ope.importance_weights(log, target), gamma=1.0)
    model = ope.fit_model(log, target, gamma=1.0).estimate
    return {"PDIS": (pdis.value - truth).item(), "model": (model.value - truth).item()}


budget, full = 10 * n_pilot, {"needs_full_size": True}
strategies = {
    "uniform": lambda: errors_of(uniform, budget),
    "the target itself": lambda: errors_of(target, budget),
    "pilot, then design": lambda: errors_of(from_pilot(n_pilot), budget - n_pilot),
}
errors = {k: pd.DataFrame([run() for _ in range(3 * n_repeats)]) for k, run in strategies.items()}
mse = pd.DataFrame({name: x.pow(2).mean() for name, x in errors.items()}).T
record(root_mean_squared_error=mse**0.5, digits=3)
relative = mse.PDIS / mse.PDIS["pilot, then design"]
claim(
    "For PDIS, uniform logging needs over twice the episodes of a design",
    relative["uniform"],
    above=2,
    **full,
)
claim(
    "For PDIS, running the target itself needs more too",
    relative["the target itself"],
    above=1,
    **full,
)
claim(
    "Yet the model on a uniform log beats PDIS on a designed one",
    mse.model["uniform"] / mse.PDIS["pilot, then design"],
    below=1,
    **full,
)

# %% [markdown]
# For PDIS the design wins clearly. But read the second column. With five Markov states the model
# beats PDIS on each kind of log. And it does best on the uniform one, since it needs many rows of
# overdrive and has no ratios to multiply. A design belongs to an estimator. Decide how you will
# analyze the data before you collect them.

# %% [markdown]
# ## Where to sample, with linear features
#
# That design served one target. Often we do not yet know which policy we will want to value, and
# need a fit that is good *everywhere*. With linear features there is a classical answer.
#
# Recall from (9.2) that a regression on $N$ samples with unit noise predicts at $\phi$ with the
# variance $\phi^\top \Lambda^{-1} \phi \,/ N$. The numerator is called the **leverage** of $\phi$.
# A *design* gives each candidate $i$, with its $d$ features $\phi_i$, a share $\mu_i$ of the
# samples, and so sets $\Lambda = \sum_i \mu_i\, \phi_i \phi_i^\top$. We want the design whose
# *largest* leverage is least. Under any design the mean leverage is
#
# $$
# \sum_i \mu_i\, \phi_i^\top \Lambda^{-1} \phi_i = \operatorname{tr}(\Lambda^{-1} \Lambda) = d ,
# \tag{10.3}
# $$
#
# so the largest is at least $d$. [Kiefer and Wolfowitz (1960)](bibliography.md#kiefer1960) proved
# that some design attains $d$, however many candidates there are. To find it, give more to whatever
# is predicted badly: multiply each share by its leverage over $d$, and repeat.
#
# Suppose that the response to a dose is a cubic, so $d = 4$, and that we may give any of 41 doses.

# %%
doses = torch.linspace(-1, 1, 41, dtype=torch.float64, device=device)
phi = torch.stack([doses**k for k in range(4)], 1)

shares = torch.full_like(doses, 1 / 41)
while (leverage := (phi @ torch.linalg.inv(phi.T * shares @ phi) * phi).sum(1)).max() > 4.004:
    shares = shares * leverage / 4

# %% tags=["hide-input"]
optimal = linear.optimal_design(phi, tolerance=0.001)
agree("Our shares are the library's", shares, optimal)
designs = {
    "habit": (-(doses**2) / 0.3).softmax(0),
    "uniform": 0 * doses + 1 / 41,
    "optimal": optimal,
}
leverages = {name: linear.leverage(phi, phi.T * mu @ phi).cpu() for name, mu in designs.items()}

fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.3))
for name, color in zip(
    designs, (plots.color("is"), plots.color("behavior"), designed_color), strict=True
):
    left.plot(doses.cpu(), designs[name].cpu(), drawstyle="steps-mid", color=color)
    right.semilogy(doses.cpu(), leverages[name], color=color, label=name)
right.axhline(4, color="k", ls=":", lw=1, label="$d$")
for ax in left, right:
    ax.set(xlabel="dose", xticks=[-1, -0.5, 0, 0.5, 1])
left.set(ylabel="share of the samples", title="Where we sample")
right.set(ylabel="leverage", title="$N$ times the variance of the fit")
plain_ticks(right.yaxis, [2, 4, 10, 20, 50])
right.legend(loc="upper center", ncols=2)
figure(
    "10.3",
    "Three ways to spend the samples on a cubic, and the variance that each leaves.",
    alt="The optimal design is four spikes, two of them at the ends, and its leverage never "
    "exceeds 4. The other two have high leverage at the ends.",
)

# %% [markdown]
# The habit of giving moderate doses is excellent in the middle and nearly blind at the ends. The
# optimal design puts nearly everything on four doses, the two extremes among them, and is nowhere
# worse than $d$. We check the promise by fitting pure noise, many times over.


# %% tags=["hide-input"]
def worst_variance(mu, n=1000):
    x = phi.repeat_interleave((n * mu).round().long(), 0)
    noise = torch.as_tensor(rng.normal(size=(len(x), 20 * n_repeats)), device=device)
    return len(x) * (phi @ fitting.least_squares(x, noise)).var(1).max().item()


worst = pd.DataFrame(
    {
        "largest leverage": {name: x.max().item() for name, x in leverages.items()},
        "measured": {name: worst_variance(mu) for name, mu in designs.items()},
    }
)
record(designs=worst, digits=3)
claim("The optimal design's largest leverage is down to d = 4", worst.iloc[2, 0], below=4.01)
claim(
    "For the cubic, uniform sampling needs over 2.5 times the samples for the same worst error",
    worst.measured["uniform"] / worst.measured["optimal"],
    above=2.5,
    **full,
)

# %% [markdown]
# If no feature vector has a leverage above $d$, then [chapter 9](09_sample_complexity.ipynb)'s
# shift coefficient is at most $d$, for *every* policy. The reason is Cauchy–Schwarz: for any error
# $x$, $(x^\top \phi)^2$ is at most $x^\top \Lambda x$ times the leverage of $\phi$. That is the
# best that one data set can promise to all policies at once.
#
# > **Common mistake.** It does not follow that a good design makes evaluation easy. The bound is
# > $d$ for *each level*, and the levels multiply. The data of the hard instance are already an
# > optimal design.

# %% tags=["hide-input"]
hard = linear.hard_instance(8, 6).to(device)
every_pair = hard.features[hard.states_by_level[0]].flatten(0, 1)
record(largest_leverage=linear.leverage(every_pair, hard.population()[0].covariance).max(), d=8)

# %% [markdown]
# A design also assumes that we may put the system in any state we like, as in a simulator or a
# one-step trial. If states must be *reached*, it only tells us what to aim for.

# %% [markdown]
# ## How many episodes
#
# Back to the machine, with the behavior policy settled. We want a 95% interval of width $w$. A
# pilot from that policy, of $n_0$ episodes, gives an estimate $\hat\sigma$ of one episode's
# standard deviation. So the textbook plan is
#
# $$
# n = (2 \times 1.96\, \hat\sigma / w)^2 . \tag{10.4}
# $$
#
# This aims *at* the width, so it misses about half the time, or more. The pilot's variance is only
# an estimate, and so is the one that the new log will report. How unsure is a variance? That
# depends on the tails. If the episodes' terms have the kurtosis $k$, their fourth central moment
# over the squared variance, then the logarithm of a variance from $n$ episodes has a variance of
# about $(k - 1)/n$. The library allows for both logs:
#
# $$
# \log \frac{n_{\text{plan}}}{n} = 1.645\, \sqrt{\frac{k - 1}{n_0} + \frac{k - 1}{n} + 0.06^2}
# + 0.74\, \sqrt{\frac{k - 1}{n}} . \tag{10.5}
# $$
#
# The 1.645 is the normal's 95% point, and aims to succeed 95 times in 100. The two extras are for
# our bootstrap intervals. They are a little random themselves: between two bootstraps of one log,
# we measured a standard deviation of 0.06 in the logarithm of the squared width. And they are wider
# when the terms are skewed. To first order (the Cornish–Fisher expansion), one end moves out from
# its quantile $z$ by the fraction $(2z^2 + 1)/(6z)$, times the skewness over $\sqrt n$. The squared
# width grows by the same fraction. The factor is 0.74 at $z = 1.96$, and the skewness is at most
# $\sqrt{k - 1}$.

# %%
behavior, width = ope.design_behavior(machine, target, gamma=1.0), 0.6
options = {"gamma": 1.0, "estimators": ["pdis"], "device": device}
pilot = tasks.collect(machine, behavior, n_pilot, rng)
plan = orlbook.plan_episodes(pilot, target, width=width, **options)

x = ope.per_decision_is(ope.importance_weights(pilot, target), gamma=1.0).per_episode
n = (2 * 1.96 * x.std().item() / width) ** 2
k = ((x - x.mean()) ** 4).mean().item() / x.var(correction=0).item() ** 2
margin = 1.645 * ((k - 1) / n_pilot + (k - 1) / n + 0.06**2) ** 0.5 + 0.74 * ((k - 1) / n) ** 0.5
print(plan)

# %% tags=["hide-input"]
if n_pilot < min(n, 1000):  # a larger pilot is resampled in blocks, or is enough already
    agree(
        "Our plan is the library's, to 1%",
        plan.n_episodes / (n * np.exp(margin)),
        1,
        tolerance=0.01,
    )

# %% [markdown]
# A plan passes on any doubt about its pilot, and at the default seed there is one: the heaviest
# weights met only dull rewards. In an ordinary log that may be luck, and then the interval is too
# narrow. Here we arranged it, by seldom taking the actions that matter least, but the rows cannot
# show which it was. The experiment below counts how often these intervals hold the truth.
#
# A plan is a prediction, so we can test it. Draw a pilot, make the plan, collect that many fresh
# episodes, and measure the interval. Then do it all again, with and without the margin.


# %% tags=["hide-input"]
def trial(behavior, n_pilot, width):
    pilot = tasks.collect(machine, behavior, n_pilot, rng)
    plan = orlbook.plan_episodes(pilot, target, width=width, **options)
    found = {}
    for name, n in ("no margin", plan.n_without_margin), ("planned", plan.n_episodes):
        log = tasks.collect(machine, behavior, max(n, n_pilot), rng)
        estimate = ope.per_decision_is(ope.importance_weights(log, target), gamma=1.0)
        low, high = ope.Bootstrap(log, rng).interval(estimate)
        found[name] = {"episodes": n, "width": high - low, "covers": low < truth < high}
    return pd.DataFrame(found, dtype=float).unstack()


trials = pd.DataFrame([trial(behavior, n_pilot, width) for _ in range(n_repeats)])
widths = trials.xs("width", axis=1, level=1)

fig, ax = plt.subplots()
bins = width * np.arange(0.7, 1.3, 0.02)
for name, color in zip(widths, (plots.color("behavior"), designed_color), strict=True):
    ax.hist(widths[name].clip(bins[0], bins[-1]), bins, color=color, alpha=0.7, label=name)
ax.axvline(width, color="k", ls="--", lw=1, label="wanted")
ax.set(xlabel="width of the new log's interval", ylabel=f"plans, of {n_repeats}")
ax.legend()
figure(
    "10.4",
    f"The widths that {n_repeats} plans achieved.",
    alt="Two histograms. Without the margin the widths straddle the wanted one, and with it "
    "nearly all are narrower.",
)

outcome = pd.DataFrame(
    {
        "median episodes": trials.xs("episodes", axis=1, level=1).median(),
        "narrow enough": (widths <= width).mean(),
        "holds the truth": trials.xs("covers", axis=1, level=1).mean(),
    }
)
record(plans=outcome, digits=3)
claim(
    "The planned size gives the wanted width in over 87% of repetitions",
    outcome["narrow enough"]["planned"],
    above=0.87,  # the promised 95%, less three and a half standard errors
    **full,
)
claim(
    "Without the margin, under 70% are narrow enough",
    outcome["narrow enough"]["no margin"],
    below=0.7,
    **full,
)
claim(
    "The plan asks for under twice the episodes that the true variance calls for",
    outcome["median episodes"]["planned"] / (variance(behavior) * (2 * 1.96 / width) ** 2),
    below=2,
    **full,
)

# %% [markdown]
# The textbook size often gives too wide an interval. With the margin it seldom does, for about a
# third more episodes. Either way the intervals hold the truth about as often as they should, so the
# doubt was unfounded here. The margin is mostly the price of a small pilot, and a larger one lowers
# it. No margin helps with an outcome that the pilot never saw (exercise 10.5).

# %% [markdown]
# ## Choosing a policy from the log
#
# [Chapter 5](05_policy_constraints.ipynb) left us with an awkward problem. Every learner has
# settings, the right ones depend on the data, and we chose them by peeking at a simulator. Without
# one, we must train several candidates and let an estimator pick. That asks less than evaluation
# does: an estimator may be badly biased, as long as it gets the *order* right. So we score it
# differently ([Paine et al., 2020](bibliography.md#paine2020)).
#
# - **Rank correlation** is the correlation between the candidates' estimated ranks and their true
#   ones: 1 for the right order, 0 for a random one.
# - **Regret** is the true value of the best candidate, minus that of the one picked. We divide it
#   by the *blind* regret, that of a pick at random: 0 is perfect, and 1 is no better than chance.
#
# ### Few states
#
# We start where all our estimators apply and the truth is exact: a random MDP with twenty states,
# four actions and up to six steps. On one small log we train four learners, two of them with two
# settings, and stop each run both early and late. That makes twelve candidates. Each always takes
# its most probable action.

# %% tags=["nbval-ignore-output"]
gamma = 0.95
world = tasks.random_mdp(20, 4, rng, concentration=0.1, stop=0.1, reward_noise=0.5).to(device)
logger = tasks.random_policy(world, rng, concentration=5)
training_log = tasks.collect(world, logger, 200, rng, horizon=6)

shared = {"seed": seed, "device": device, "gamma": gamma, "batch_size": 64, "learning_rate": 3e-3}
recipes = [("bc", {}), ("awac", {"temperature": 0.1}), ("iql", {"temperature": 0.1})]
recipes += [("iql", {"temperature": 1.0}), ("cql", {"alpha": 0.1}), ("cql", {"alpha": 3.0})]
names, candidates = [], []
for algorithm, settings in recipes:
    run = learners.Run(algorithm, training_log, hidden_sizes=[32], **shared, **settings)
    for more in steps // 4, steps - steps // 4:
        run.train(more, progress=False)
        names.append(algorithm)
        candidates.append(run.policies()[0].deterministic().probs(torch.arange(21, device=device)))

values = torch.stack([mdp.expected_return(world, c, gamma=gamma, horizon=6) for c in candidates])
logged_value = mdp.expected_return(world, logger, gamma=gamma, horizon=6)
record(logged=logged_value, worst=values.min(), best=values.max(), digits=3, tolerance=1.0)

# %% [markdown]
# Each estimator now values every candidate on a *fresh* log, which played no part in the training.
# It is larger than the training log, which is generous. We repeat this with several logs. The MDP
# and the candidates stay the same, so the standard errors cover only the luck of these logs. DM is
# the direct method, here the fitted model.

# %% tags=["hide-input"]
ranking_rng = np.random.default_rng([seed, 1])
reweighting = {
    "is": ope.ordinary_is,
    "wis": ope.weighted_is,
    "pdis": ope.per_decision_is,
    "pdwis": ope.per_decision_wis,
}


def all_estimates(log, policy, direct, critic):
    weights = ope.importance_weights(log, policy)
    found = {name: estimator(weights, gamma=gamma) for name, estimator in reweighting.items()}
    found["dr"] = ope.doubly_robust(weights, critic, gamma=gamma)
    found["wdr"] = ope.weighted_dr(weights, critic, gamma=gamma)
    return {name: e.value.item() for name, e in (found | {"dm": direct}).items()}


def tabular_estimates(log, policy):
    direct = ope.fit_model(log, policy, gamma=gamma).estimate
    critic = ope.cross_fit_model(log, policy, ranking_rng, gamma=gamma)
    marginal = ope.marginal_is(log, policy, gamma=gamma).value.item()
    return all_estimates(log, policy, direct, critic) | {"forward": marginal}


logs = [tasks.collect(world, logger, n_episodes, ranking_rng, horizon=6) for _ in range(n_logs)]
tables = [pd.DataFrame([tabular_estimates(log, c) for c in candidates]) for log in logs]
methods = list(tables[0])
estimates = torch.as_tensor(np.stack(tables), device=device).mT  # [logs, estimators, candidates]

fig, axes = plt.subplots(1, 3, figsize=(9, 3.6), sharex=True, sharey=True)
ends = np.array([values.min().item() - 0.3, values.max().item() + 0.3])
nudges = [{"bc": 0.0, "iql": -0.02}.get(name, 0.02) for name in names]  # so that ties show
for ax, method in zip(axes, ("pdis", "wdr", "dm"), strict=True):
    ax.plot(ends, ends, "k--", lw=1)
    found = estimates[:, methods.index(method)].T.cpu()
    shown = found.clamp(ends[0] - 1, ends[1] + 1)
    for name, value, each in zip(names, values.cpu() + torch.tensor(nudges), shown, strict=True):
        ax.plot(value.expand(n_logs), each, "o", ms=4, alpha=0.6, **plots.style(name))
    ax.set(title=f"{plots.label(method)}: {(shown != found).sum()} clipped", xlabel="true value")
axes[0].set(ylabel="estimate")
handles, labels = ax.get_legend_handles_labels()
by_label = dict(zip(labels, handles, strict=True))
fig.legend(by_label.values(), by_label.keys(), loc="outside lower center", ncols=4)
figure(
    "10.5",
    f"Twelve candidates, each valued on {n_logs} logs. Estimates beyond the axis are drawn at "
    "its edge. Learners are shifted a little sideways, so that ties show.",
    alt="Three scatter plots of estimate against true value. PDIS is spread widely, WDR less "
    "so, and the direct method lies close to the diagonal.",
)


# %% tags=["hide-input", "nbval-ignore-output"]
def scores(estimates, values, methods):
    """Regret is a share of what a blind choice would lose."""
    correlations = ope.rank_correlation(estimates, values).nan_to_num(0).cpu()
    columns = {"rank correlation": correlations.mean(0)}
    if len(correlations) > 1:
        columns["its std. error"] = correlations.std(0) / len(correlations) ** 0.5
    blind = (values.max() - values.mean()).item()
    columns["regret / blind regret"] = ope.regret(estimates, values).mean(0).cpu() / blind
    return pd.DataFrame(columns, [plots.label(name) for name in methods])


tabular = scores(estimates, values, methods)
agreement = [(logger * c).sum(-1)[:-1].mean() for c in candidates]
likeness = ope.rank_correlation(torch.stack(agreement), values)
record(
    tabular=tabular, rank_correlation_of_likeness_to_the_logger=likeness, digits=2, tolerance=0.6
)
correlation = tabular["rank correlation"]
claim(
    "With few Markov states the model ranks well: its rank correlation",
    correlation["DM"],
    above=0.7,
    **full,
)
claim("It ranks better than IS: its lead", correlation["DM"] - correlation["IS"], above=0.2, **full)
claim(
    "Its choice has under half the regret of a blind one",
    tabular["regret / blind regret"]["DM"],
    below=0.5,
    **full,
)

# %% [markdown]
# Choosing from the log can work, but the estimator matters. Each candidate is deterministic, so
# only about one logged episode in $4^t$ follows it for $t$ steps. Whole-episode weights are left
# with almost nothing, and PDIS can leave the chart.
#
# IS can even do *worse* than chance. An episode that does not follow a candidate counts as zero,
# and the returns here are positive. Rare, huge weights make up for the zeros on average, but a
# typical log holds too few of them. So IS usually falls short, and least for the candidates most
# like the logger, which more episodes follow. The output also gives the rank correlation between
# that likeness and the true value. At the default seed it is negative, so IS favors the poor
# candidates.
#
# The model, like [chapter 3](03_marginalized_importance_sampling.ipynb)'s forward equation, uses
# every row for every candidate. Remember, though, that this task is their home ground. Without a
# Markov state they would be just as confident, and wrong.
#
# ### Deep policies
#
# Many of our learners need continuous actions, so here is such a task, and eight learners. A level
# $x$ should be held at zero for four steps. The action pushes it, at a cost, and large pushes
# overshoot. The log comes from a timid, noisy controller. Importance weights need a density, so we
# deploy each candidate with a little noise of its own. The direct method is now FQE with a network,
# and the true return is the mean of a large simulation.

# %% tags=["hide-input"]
control_rng = np.random.default_rng([seed, 2])


def regulate(policy, n):
    def noise(scale):
        return torch.as_tensor(control_rng.normal(0, scale, (n, 1)), device=device)

    x, rows = noise(1.0), []
    for t in range(4):
        a = policy.sample(x, control_rng)
        after = x + a + 0.3 * a**3 + noise(0.2)
        row = {
            "state_0": x,
            "action_0": a,
            "next_state_0": after,
            "reward": -after.abs() - 0.3 * a**2,
        }
        row["behavior_prob"] = policy.log_prob(x, a).exp()
        columns = {name: column.flatten().cpu().numpy() for name, column in row.items()}
        rows.append(
            pd.DataFrame(columns).assign(episode=range(n), t=t, terminated=False, truncated=t == 3)
        )
        x = after
    return orlbook.read_log(pd.concat(rows).sort_values(["episode", "t"])).to(device)


timid = policies.GaussianPolicy(lambda x: -0.3 * x.tanh(), 0.5)
control_log, held_out = regulate(timid, 200), regulate(timid, n_episodes)

# %%
rows = {}
for algorithm in "bc", "sac", "bear", "abm", "awac", "td3bc", "iql", "cql":
    run = learners.Run(algorithm, control_log, hidden_sizes=[32, 32], **shared)
    run.train(steps, progress=False)
    deployed = policies.GaussianPolicy(run.policies()[0].mode, 0.3)
    sizes = {"steps": steps, "hidden_sizes": [32, 32], "n_folds": 2, "learning_rate": 0.01}
    fqe = ope.neural_fqe(held_out, deployed, control_rng, gamma=gamma, **sizes)
    rows[algorithm] = all_estimates(held_out, deployed, fqe.estimate, fqe.values)
    rows[algorithm]["truth"] = regulate(deployed, 10 * n_episodes).returns(gamma).mean().item()

# %% tags=["hide-input", "nbval-ignore-output"]
table = pd.DataFrame(rows)
returns, guesses = (torch.tensor(x.to_numpy()) for x in (table.loc["truth"], table.drop("truth")))
continuous = scores(guesses[None], returns, table.index[:-1])
record(continuous=continuous, digits=2, tolerance=1.0)
claim(
    "On the regulator, FQE and WDR both rank the eight learners well: the lower correlation",
    continuous["rank correlation"][["DM", "WDR"]].min(),
    above=0.5,
    **full,
)

fig, ax = plt.subplots(figsize=(7, 3.8))
order = table.loc["truth"].sort_values().index
for method, marker, offset in ("pdwis", "v", 0.22), ("wdr", "s", 0), ("dm", "o", -0.22):
    ax.plot(table.loc[method, order], np.arange(8) + offset, marker, **plots.style(method))
ax.plot(table.loc["truth", order], range(8), "|", ms=20, mew=2, color="k", label="true return")
ax.set_yticks(range(8), [plots.label(name) for name in order])
ax.set(xlabel=f"estimates from one log of {n_episodes:,} episodes")
ax.grid(axis="y", alpha=0.4)
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
figure(
    "10.6",
    "Eight trained policies: their true returns, and three estimates of each.",
    alt="For each learner a tick at the true return, with three markers near it. The markers "
    "mostly keep the order of the ticks.",
)

# %% [markdown]
# With four steps and a noisy logger the weights stay moderate, and at the default seed every
# estimator ranks well. Their errors tend to fall on one side,
# since all candidates share the log's luck, and a shared error does not change the order. The
# leaders lie too close together to be sure of, but for that very reason a wrong pick among them
# costs little. This is one log and one short run of each learner. It is no league table, and
# another `seed` may reshuffle it. Over a thousand steps, as on the cheetah, no weights would
# survive, and only FQE would be left.
#
# ### The winner's curse
#
# One trap remains. Even if every estimate is unbiased, the *largest* is not: the winner is partly
# chosen for its luck. This is the **winner's curse**. In this version of [chapter
# 2](02_off_policy_evaluation.ipynb)'s Graph task, each move is a coin toss whatever we do, so every
# policy is worth exactly zero. We pick the best of twenty anyway.

# %%
coin = tasks.graph(4, behavior=0.5, slip=0.5).to(device)
equals = [tasks.random_policy(coin.mdp, rng, concentration=3) for _ in range(20)]


def pdis(log, policy):
    return ope.per_decision_is(ope.importance_weights(log, policy), gamma=coin.gamma).value.item()


def winner():
    choosing, confirming = coin.collect(200, rng), coin.collect(200, rng)
    found = [pdis(choosing, policy) for policy in equals]
    return {
        "on the same log": max(found),
        "on a new one": pdis(confirming, equals[np.argmax(found)]),
    }


winners = pd.DataFrame([winner() for _ in range(n_repeats)])
record(winners_estimate=winners.agg(["mean", "sem"]).T, digits=2)

# %% tags=["hide-input"]
z = winners.mean() / winners.sem()
claim("The winner's own estimate is too high, in standard errors", z.iloc[0], above=5, **full)
claim("On a new log it is not", abs(z.iloc[1]), below=4, **full)

# %% [markdown]
# So a log has three jobs, and they need three parts: one to train on, one to choose with, and one
# to report from. `orlbook.rank` does the choosing. Its `gap_low` is a lower limit on how far the
# leader is ahead of each rival, widened for the number of comparisons. Where it is not above zero,
# the log cannot tell the two apart. These four policies are equal, so any positive `gap_low` is a
# false alarm. We show the first ranking, which at the default seed happens to be one, and count the
# alarms over many.

# %%
four = {f"policy {i}": policy for i, policy in enumerate(equals[:4])}
how = {"gamma": coin.gamma, "estimators": ["pdis"], "device": device}
rankings = [orlbook.rank(coin.collect(500, rng), four, **how) for _ in range(n_repeats)]
false_alarms = np.mean([(ranking.gap_low > 0).any() for ranking in rankings])
record(ranking=rankings[0][["verdict", "value", "gap_low", "gap_high"]], digits=2)
record(share_of_logs_with_a_false_alarm=false_alarms)

# %% tags=["hide-input"]
claim(
    "Among equal policies, under one log in eight raises a false alarm",
    false_alarms,
    below=1 / 8,
    **full,
)

# %% [markdown]
# ## A leaderboard
#
# With a simulator we can skip the estimators, and score learners by their true return. The usual
# benchmark is D4RL ([Fu et al., 2020](bibliography.md#fu2020)), and we made six logs by its recipe.
# For each of three robots, an online SAC was trained until it was a third as good as an expert. The
# *medium* log is that policy's episodes, and the *replay* log is all that it met while it learned.
# A score of 0 is a random policy's return, and 100 an expert's.
#
# These results are *stored*, from `make long-runs`. Every learner has the library's defaults,
# safeguards included, with one setting for all six logs. The score is the *last* policy's, since
# picking the best checkpoint would be peeking. But we did peek once: the defaults were chosen in
# the simulator, on the HalfCheetah and Hopper logs, at another seed. Only Walker2d is a fresh test.
#
# Each log has about 100,000 rows, where D4RL's medium logs have a million. The networks are 64 ×
# 64, and there are 20,000 updates where papers take a million. Every learner has three seeds on
# each log. One-step RL, the Decision Transformer and FQL are the subject of [chapter
# 13](13_stitching.ipynb).

# %% tags=["hide-input"]
runs = benchmark_runs().fillna({"score": 0})
overall = runs.pivot_table("score", "algorithm", "log").mean(axis=1)
order = overall.sort_values(ascending=False).index

fig, axes = plt.subplots(2, 3, figsize=(9.6, 8), sharey=True)
for ax, (name, rows) in zip(axes.T.flat, runs.groupby("log"), strict=True):
    for run in rows.itertuples():
        look = {"color": plots.color(run.algorithm), "marker": "o" if run.status == "ok" else "x"}
        ax.plot(run.score, order.get_loc(run.algorithm), alpha=0.8, **look)
    ax.axvline(rows.logged_score.iloc[0], ls="--", lw=1, color=plots.color("behavior"))
    ax.set(title=name.replace("-v5/sac-", ", ").replace("medium-", ""), xlabel="score")
    ax.grid(axis="y", alpha=0.4)
axes[0, 0].set_yticks(range(len(order)), map(plots.label, order))
axes[0, 0].invert_yaxis()
figure(
    "10.7",
    "The benchmark, with a mark for each seed and the best mean at the top. Each panel has its "
    "own scale, and the dashed line is the log's own score. A run that diverged or failed would "
    "be a cross.",
    alt="Six panels of scores by learner. On the medium logs most learners lie near the log's "
    "own score, and SAC and MBPO far below. On the replay logs many lie well above it, "
    "and some have wide gaps between seeds.",
)

published = {"bc": 1.0, "filtered_bc": 1.3, "td3bc": 1.6, "rebrac": 2.0, "iql": 1.7, "awac": 1.7}
published |= {"cql": 1.6, "mopo": 1.9, "combo": 2.0}
board = {"mean score": overall, "times cloning": overall / overall["bc"]}
board["published"] = pd.Series(published).reindex(order)
record(leaderboard=pd.DataFrame(board).loc[order].rename(index=plots.label), digits=3)

# %% [markdown]
# The last column is the same multiple of cloning on D4RL's own six logs, from [Tarasov et al.
# (2022)](bibliography.md#tarasov2022) and, for the model-based learners, from the OfflineRL-Kit
# library. Those runs often have a setting for each log. Compare with care: their cloning scores 41,
# about twice ours, so an equal multiple is a far lower score. Even in multiples, MOPO and COMBO
# fall well short of their published results.
#
# Three things stand out. SAC and MBPO, which neither constrain the policy nor penalize its value,
# are at the bottom. Most of the gain over cloning is on the replay logs. There a clone averages
# early flailing with late skill, and the cloned cheetah may not move at all. Cloning only the best
# tenth gets much of that gain too. And the seeds of one learner can lie as far apart as the
# learners do. Three seeds can show that a learner fails, but seldom which one is best.

# %% [markdown]
# ## Open problems
#
# **Guarantees for the algorithms in use.** Each guarantee in this book was checked in a table, or
# with linear features. CQL's lower bound needs a large enough $\alpha$, and data on every action
# that it pushes down ([chapter 6](06_conservative_q_learning.ipynb)). The model-based bounds need
# to know the model's error, for which an ensemble is only a stand-in ([chapter
# 7](07_model_based.ipynb)). The neural learners keep the formulas and lose the proofs. [Chapter
# 9](09_sample_complexity.ipynb) shows that this is not for want of effort: even linear features
# that can express $Q$ are not enough. Of its two ways out, low shift rules out the policies that we
# most want to try, and completeness cannot be checked from a log. What we lack is a condition that
# can be checked, that networks meet, and that is enough.
#
# **New algorithms and benchmarks.** In [chapter 5](05_policy_constraints.ipynb) the best strength
# of constraint depended on the log, and cloning went from hard to beat to easy. A benchmark score
# found by tuning in the simulator therefore measures the learner *and* a resource that its users
# will not have. A fairer test scores a learner together with its own way of choosing settings, on
# logs that people wrote. Such logs are scarce, and their truth is noisy: [chapter
# 2](02_off_policy_evaluation.ipynb)'s real one could not even rank two policies.
#
# **Guidance for practice.** [Chapter 3](03_marginalized_importance_sampling.ipynb) found no
# estimator that wins on every task, and here the best one for ranking was the one whose assumption
# happened to hold. Our tools warn of what a log can reveal: a small effective sample, missing
# support, an unstable iteration. None can reveal an outcome that was never logged, or something
# that the logging policy saw and the log left out. [Chapter 14](14_hidden_confounding.ipynb) can
# only bound the harm of the second. The sure remedies come before the data: randomize, record the
# probabilities, and record all that the decision was based on.

# %% [markdown]
# ## Summary
#
# - To value one policy by importance sampling, log each action in proportion to $\pi_e \sqrt{U}$:
#   how often it is taken, times how much is at stake. A pilot is enough to find that, if it is
#   mixed with the target. A model wants another design.
# - To fit linear features everywhere, make the largest leverage equal $d$. That bounds the shift at
#   each level, and does not lift the lower bound.
# - Plan the size from a pilot, with a margin for the pilot's own error.
# - Choosing needs only the order, so an error that all candidates share does no harm. Train, choose
#   and report on separate episodes.
#
# The next chapter puts these tools to work on a log of your own.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 10.1: no variance
#
# *Derive.* Show that if rewards are positive and nothing but the choice of action is random, the
# design makes the variance *zero*. What is $\sqrt{U}$ then?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# If the estimate from the next state is exact, then $M = V^2$ there, and
# $U = (r + \gamma V)^2 = Q^2$. So $\pi_b = \pi_e Q / V$, the ratio is $V/Q$, and the estimate from
# this state is $V$, whichever action is drawn. Of course, finding that policy takes the very $Q$
# that we wanted.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    sure = tasks.one_state((1.0, 5.0)).to(device)
    ideal = ope.design_behavior(sure.mdp, sure.target, gamma=1.0, horizon=4, defensive=0)
    record(
        on_policy=ope.pdis_variance(sure.mdp, sure.target, sure.target, gamma=1.0, horizon=4),
        designed=ope.pdis_variance(sure.mdp, ideal, sure.target, gamma=1.0, horizon=4),
    )

# %% [markdown]
# ### Exercise 10.2: a defensive design
#
# *Implement.* Write the one-step design (10.1), mixed with a share of the target.


# %% tags=["exercise"]
def defensive_design(target, second_moments, share):
    """[A] probabilities. second_moments holds U for each action."""
    raise NotImplementedError


check(defensive_design)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Normalize first, and mix afterwards, so that no ratio can exceed one over the share.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def defensive_design(target, second_moments, share):
        best = target * second_moments.sqrt()
        return (1 - share) * best / best.sum() + share * target

    check(defensive_design)

# %% [markdown]
# ### Exercise 10.3: regret
#
# *Implement.* Write the regret of choosing by the estimates.


# %% tags=["exercise"]
def regret_of(estimates, truths):
    """One number, from two [candidates] tensors."""
    raise NotImplementedError


check(regret_of)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Both of its terms are true values. The estimates only pick.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def regret_of(estimates, truths):
        return truths.max() - truths[estimates.argmax()]

    check(regret_of)

# %% [markdown]
# ### Exercise 10.4: another target
#
# *Predict.* After the log is collected, someone asks about a cautious policy that rests 70% of the
# time and otherwise runs. How well will our designed log serve it? What would be decent for both?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# A design is a specialist, and for another target it can be far worse than uniform logging. The
# average of the two designs gives up something on each, and is ruinous for neither.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    cautious = moves.new_tensor([0.7, 0.3, 0.0]).repeat(shifts + 2, 1)
    blend = (behavior + ope.design_behavior(machine, cautious, gamma=1.0)) / 2
    rivals = {
        "uniform": uniform,
        "designed for the operator": behavior,
        "average of designs": blend,
    }
    both = {
        k: {"operator": variance(b), "cautious": variance(b, cautious)} for k, b in rivals.items()
    }
    record(two_targets=pd.DataFrame(both).T, digits=3)

# %% [markdown]
# ### Exercise 10.5: a pilot that is too small
#
# *Break.* Suppose that we plan from a pilot of only 40 episodes of the target itself. When does the
# plan fail?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# About one such pilot in six has no breakdown. Its returns look tame and its kurtosis ordinary, so
# it asks for a small fraction of what is needed. Only knowing what can happen would have warned us.
# The other pilots rest on a few breakdowns at most, and their margin typically makes them ask for
# far too much. (A rare pilot has no overdrive at all, and the library refuses to plan from it.)
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    small = []
    for _ in range(n_repeats // 2):
        pilot = tasks.collect(machine, target, 40, rng)
        if (pilot.action == 2).any():
            plan = orlbook.plan_episodes(pilot, target, width=1.5, **options)
            small.append(
                {"saw a breakdown": bool(pilot.reward.min() < 0), "episodes": plan.n_episodes}
            )
    record(
        small_pilots=pd.DataFrame(small)
        .groupby("saw a breakdown")
        .episodes.agg(["count", "median"]),
        really_needed=np.ceil(variance(target) * (2 * 1.96 / 1.5) ** 2),
    )

# %% [markdown]
# ### Exercise 10.6: the wrong model
#
# *Break.* Suppose that the response to the dose is not a cubic after all, but $x^4$, with no noise.
# Which design would let you notice, the uniform or the optimal one?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The uniform one. A cubic passes through any four points, so under the optimal design the fit looks
# all but perfect, however wrong it is in between. Keep some samples away from the optimum, to test
# the model.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    noticed = {}
    for name in "uniform", "optimal":
        misfit = doses**4 - phi @ fitting.least_squares(phi, doses**4, weights=designs[name])
        noticed[name] = {
            "misfit on its own samples": (designs[name] @ misfit**2).sqrt().item(),
            "misfit over all doses": misfit.square().mean().sqrt().item(),
        }
    record(wrong_model=pd.DataFrame(noticed).T, digits=2)

# %% [markdown]
# ## Further reading
#
# [Liu and Zhang (2024)](bibliography.md#liu2024) design the logger for PDIS. We use the exact
# optimum, where they go on to a cheaper approximation. [Paine et al.
# (2020)](bibliography.md#paine2020) choose among deep policies by FQE on tasks as long as the
# cheetah, and find that it beats trusting each learner's own critic. The last section of [Levine et
# al. (2020)](bibliography.md#levine2020) lists open problems, most of which still are.

# %% tags=["hide-input"]
conclude()
