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
# Needs: chapters 2 and 9; chapters 5 and 6 for the learners. Reading time: 45 minutes.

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
from orlbook.book import claim, conclude, long_runs, record, setup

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
# variance is at stake, and since the mean is fixed, only the second moment. Write $U(a)$ for the
# mean of $r^2$ after the action $a$. Then
#
# $$
# \mathbb{E}_{\pi_b}\big[(\rho\, r)^2\big] = \sum_a \frac{\pi_e(a)^2\, U(a)}{\pi_b(a)}
# \ \ge\ \Big(\sum_a \pi_e(a) \sqrt{U(a)}\Big)^2
# $$
#
# by the Cauchy–Schwarz inequality, with equality when
#
# $$
# \pi_b(a) \propto \pi_e(a) \sqrt{U(a)} .
# $$
#
# Sample an action in proportion to how often the target takes it, *times how much is at stake*.
# Running the target is best only when all actions have the same $U$. An action that always pays
# zero need not be tried at all.
#
# ### Many steps
#
# From any state, chapter 2's per-decision estimate is $\rho\,(r + \gamma G')$, where $G'$ is the
# same estimate from the next state. $G'$ has the mean $V(s')$, the target's value. Call its second
# moment $M(s')$. Then what is at stake in an action is
#
# $$
# U(s, a) = \mathbb{E}\big[r^2 + 2 \gamma\, r\, V(s') + \gamma^2 M(s')\big],
# \qquad M(s) = \sum_a \frac{\pi_e(a \mid s)^2\, U(s, a)}{\pi_b(a \mid s)} .
# $$
#
# A smaller $M$ later makes every $U$ smaller now. So, as in dynamic programming, we can solve the
# one-step problem at the last step and work backwards (Liu and Zhang, 2024).

# %%
v, m = torch.zeros(2, shifts + 2).to(moves)
by_hand = target.clone()
for s in reversed(range(shifts)):
    u = (moves[s] * (pays[s] ** 2 + 2 * pays[s] * v + m)).sum(-1)
    by_hand[s] = target[s] * u.sqrt() / (target[s] @ u.sqrt())
    v[s] = target[s] @ (moves[s] * (pays[s] + v)).sum(-1)
    m[s] = (target[s] @ u.sqrt()) ** 2


def variance(behavior, target=target):
    return ope.pdis_variance(machine, behavior, target, gamma=1.0).item()


best = ope.design_behavior(machine, target, gamma=1.0, defensive=0)
torch.testing.assert_close(best, by_hand)
torch.testing.assert_close(variance(best), (m[0] - v[0] ** 2).item())

# %%
fig, axes = plt.subplots(1, 3, figsize=(9, 2.8), sharey=True)
designed_color = plots.color("pdwis")
for ax, name, theirs, ours in zip(axes, actions, target.T.cpu(), best.T.cpu(), strict=True):
    ax.bar(np.arange(1, 6) - 0.2, theirs[:shifts], 0.4, **plots.style("target"))
    ax.bar(np.arange(1, 6) + 0.2, ours[:shifts], 0.4, color=designed_color, label="designed")
    ax.set(title=name, xlabel="shift", xticks=range(1, 6))
axes[0].set(ylabel="probability")
axes[0].legend()
plt.show()

# %% [markdown]
# The design goes looking for breakdowns, because their rare, large cost is most of what we do not
# know. In the last shift it never rests: nothing is earned and nothing follows.
#
# The variance of the mean of $n$ episodes is that of one, $\sigma^2$, over $n$. A 95% interval is
# about $2 \times 1.96\, \sigma / \sqrt n$ wide. So episodes are saved in proportion to the
# variance.

# %%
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
# > **Common mistakes.** On-policy data are *not* the best data, even for valuing that very policy.
# > Nor is a uniform policy the safe default: its ratios multiply, and the curse of horizon returns.
# > But the design minimizes *variance*, and nothing else. It breaks machines far more often than
# > the operator does. That may be fine on a test rig. It is not fine on a ward.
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
# every ratio at or below 10. This is called *defensive* sampling (Hesterberg, 1995).


# %%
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
    text = "designed from the true model" if name == "designed" else name
    ax.text(pilot_sizes[-1], 0.97 * costs.variance[name], text, va="top", ha="right")
ax.set(xlabel="episodes in a uniform pilot", ylabel="exact variance from one episode")
ax.set_ylim(bottom=0.7 * costs.variance["designed"])
plain_ticks(ax.xaxis, pilot_sizes)
plain_ticks(ax.yaxis, [25, 50, 100, 200, 400])
ax.legend(loc="upper right")
plt.show()
record(median_variance_by_pilot=piloted.median(), show=False)

# %% [markdown]
# A tiny pilot can do harm: it has seen no breakdown in some shift, and steers away from overdrive
# there. A hundred episodes get most of the gain.
#
# Those variances were computed. Let us also run the whole procedure, and charge it for its pilot.
# Each strategy gets the same total number of episodes, and the pilot's are spent on the design
# alone.


# %%
def error(behavior, n):
    weights = ope.importance_weights(tasks.collect(machine, behavior, n, rng), target)
    return (ope.per_decision_is(weights, gamma=1.0).value - truth).item()


budget = 10 * n_pilot
errors = {
    "uniform": [error(uniform, budget) for _ in range(3 * n_repeats)],
    "the target itself": [error(target, budget) for _ in range(3 * n_repeats)],
    "pilot, then design": [
        error(from_pilot(n_pilot), budget - n_pilot) for _ in range(3 * n_repeats)
    ],
}
mse = pd.DataFrame(errors).pow(2).mean()
record(root_mean_squared_error=mse**0.5, digits=3)
full = {"needs_full_size": True}
claim(
    "On the machine, uniform logging needs over twice the episodes of a design, pilot included",
    mse["uniform"] / mse["pilot, then design"],
    above=2,
    **full,
)
claim(
    "On the machine, the design also needs fewer episodes than running the target itself",
    mse["the target itself"] / mse["pilot, then design"],
    above=1,
    **full,
)

# %% [markdown]
# ## Where to sample, with linear features
#
# That design served one target. Often we do not yet know which policy we will want to value, and
# need a fit that is good *everywhere*. With linear features there is a classical answer.
#
# Recall from chapter 9 that a regression on $N$ samples with unit noise predicts at $\phi$ with the
# variance $\phi^\top \Lambda^{-1} \phi \,/ N$. The numerator is called the **leverage** of $\phi$.
# A *design* gives each candidate $i$ a share $\mu_i$ of the samples, and so sets $\Lambda = \sum_i
# \mu_i\, \phi_i \phi_i^\top$. We want the design whose *largest* leverage is least.
#
# Under any design the mean leverage is
# $\sum_i \mu_i\, \phi_i^\top \Lambda^{-1} \phi_i = \operatorname{tr}(\Lambda^{-1} \Lambda) = d$, so
# the largest is at least $d$. Kiefer and Wolfowitz (1960) proved that some design attains $d$,
# however many candidates there are. To find it, give more to whatever is predicted badly: multiply
# each share by its leverage over $d$, and repeat.
#
# Suppose that the response to a dose is a cubic, and that we may give any of 41 doses.

# %%
doses = torch.linspace(-1, 1, 41, dtype=torch.float64, device=device)
phi = torch.stack([doses**k for k in range(4)], 1)

shares = torch.full_like(doses, 1 / 41)
while (leverage := (phi @ torch.linalg.inv(phi.T * shares @ phi) * phi).sum(1)).max() > 4.004:
    shares = shares * leverage / 4

optimal = linear.optimal_design(phi, tolerance=0.001)
torch.testing.assert_close(optimal, shares)

designs = {
    "habit": (-(doses**2) / 0.3).softmax(0),
    "uniform": 0 * doses + 1 / 41,
    "optimal": optimal,
}
leverages = {name: linear.leverage(phi, phi.T * mu @ phi).cpu() for name, mu in designs.items()}

# %%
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
plt.show()

# %% [markdown]
# The habit of giving moderate doses is excellent in the middle and nearly blind at the ends. The
# optimal design uses only four places, the two extremes among them, and is nowhere worse than $d$.
# We check the promise by fitting pure noise, many times over.


# %%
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
# If no feature vector has a leverage above $d$, then chapter 9's shift coefficient is at most $d$,
# for *every* policy. That is the best that one data set can promise to all policies at once.
#
# > **Common mistake.** It does not follow that a good design makes evaluation easy. The bound is
# > $d$ for *each level*, and the levels multiply. The data of the hard instance are already an
# > optimal design.

# %%
hard = linear.hard_instance(8, 6).to(device)
every_pair = hard.features[hard.states_by_level[0]].flatten(0, 1)
record(largest_leverage=linear.leverage(every_pair, hard.population()[0].covariance).max(), d=8)

# %% [markdown]
# A design also assumes that we may put the system in any state we like, as in a simulator or a
# one-step trial. If states must be *reached*, it only tells us what to aim for.
#
# ## How many episodes
#
# Back to the machine, with the behavior policy settled. We want a 95% interval of width $w$. A
# pilot from that policy, of $n_0$ episodes, gives an estimate $\hat\sigma$ of one episode's
# standard deviation. So the textbook plan is
#
# $$
# n = (2 \times 1.96\, \hat\sigma / w)^2 .
# $$
#
# This aims *at* the width, so it misses at least as often as it hits. The pilot's variance is only
# an estimate, and so is the one that the new log will report. How unsure is a variance? That
# depends on the tails. If the episodes' terms have the kurtosis $k$, their fourth central moment
# over the squared variance, then the logarithm of a variance from $n$ episodes has a variance of
# about $(k - 1)/n$. The library allows for both logs:
#
# $$
# \log \frac{n_{\text{plan}}}{n} = 1.645\, \sqrt{\frac{k - 1}{n_0} + \frac{k - 1}{n} + 0.06^2}
# + 0.74\, \sqrt{\frac{k - 1}{n}} .
# $$
#
# The 1.645 aims to succeed 95 times in 100. The two small extras are for our bootstrap intervals,
# which are a little random themselves, and wider when the terms are skewed.

# %%
behavior, width = ope.design_behavior(machine, target, gamma=1.0), 0.6
options = {"gamma": 1.0, "estimators": ["pdis"], "device": device}
pilot = tasks.collect(machine, behavior, n_pilot, rng)
plan = orlbook.plan_episodes(pilot, target, width=width, **options)

x = ope.per_decision_is(ope.importance_weights(pilot, target), gamma=1.0).per_episode
n = (2 * 1.96 * x.std().item() / width) ** 2
k = ((x - x.mean()) ** 4).mean().item() / x.var(correction=0).item() ** 2
margin = 1.645 * ((k - 1) / n_pilot + (k - 1) / n + 0.06**2) ** 0.5 + 0.74 * ((k - 1) / n) ** 0.5

if n_pilot < min(n, 1000):  # a larger pilot is resampled in blocks, or is enough already
    assert abs(plan.n_episodes / (n * np.exp(margin)) - 1) < 0.01
print(plan)

# %% [markdown]
# A plan passes on any doubt about its pilot, and a designed log often raises one: its heaviest
# weights met only dull rewards. In an ordinary log that is luck, and the interval is too narrow.
# Here we arranged it, by seldom taking the actions that matter least, but the rows cannot show
# which it was. The experiment below counts how often these intervals hold the truth.
#
# A plan is a prediction, so we can test it. Draw a pilot, make the plan, collect that many fresh
# episodes, and measure the interval. Then do it all again, with and without the margin.


# %%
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
plt.show()

# %%
outcome = pd.DataFrame(
    {
        "median episodes": trials.xs("episodes", axis=1, level=1).median(),
        "narrow enough": (widths <= width).mean(),
        "holds the truth": trials.xs("covers", axis=1, level=1).mean(),
    }
)
record(plans=outcome, digits=3)
claim(
    "The planned size gives the wanted width in over 80% of repetitions",
    outcome["narrow enough"]["planned"],
    above=0.8,
    **full,
)
claim(
    "The plan asks for under twice the episodes that the true variance calls for",
    outcome["median episodes"]["planned"] / (variance(behavior) * (2 * 1.96 / width) ** 2),
    below=2,
    **full,
)

# %% [markdown]
# The margin is the price of a small pilot, and a larger one lowers it. No margin helps with an
# outcome that the pilot never saw (exercise 3).
#
# ## Choosing a policy from the log
#
# Chapter 5 ended on an awkward note. Every learner has settings, the right ones depend on the data,
# and we chose them by peeking at a simulator. Without one, we must train several candidates and let
# an estimator pick. That asks less than evaluation does: an estimator may be badly biased, as long
# as it gets the *order* right. So we score it differently (Paine et al., 2020).
#
# - **Rank correlation** is the correlation between the candidates' estimated ranks and their true
#   ones: 1 for the right order, 0 for a random one.
# - **Regret** is the true value of the best candidate, minus that of the one picked.
#
# ### Few states
#
# We start where all our estimators apply and the truth is exact: a random MDP with twenty states,
# four actions and up to six steps. On one small log we train the four learners that take discrete
# actions, with different settings, and stop each both early and late.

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
# We repeat this with several logs.

# %%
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

# %%
fig, axes = plt.subplots(1, 3, figsize=(9, 3.3), sharex=True, sharey=True)
ends = np.array([values.min().item() - 0.3, values.max().item() + 0.3])
for ax, method in zip(axes, ("pdis", "wdr", "dm"), strict=True):
    ax.plot(ends, ends, "k--", lw=1)
    for name, value, each in zip(
        names, values.cpu(), estimates[:, methods.index(method)].T.cpu(), strict=True
    ):
        ax.plot(value.expand(n_logs), each, "o", ms=4, alpha=0.6, **plots.style(name))
    ax.set(title=plots.label(method), xlabel="true value")
axes[0].set(ylabel=f"estimate, on each of {n_logs} logs", ylim=(ends[0] - 1, ends[1] + 1))
handles, labels = axes[2].get_legend_handles_labels()
by_label = dict(zip(labels, handles, strict=True))
axes[2].legend(by_label.values(), by_label.keys(), loc="lower right", ncols=2, columnspacing=0.3)
plt.show()

# %% tags=["nbval-ignore-output"]
first = pd.Series(estimates[0, -1].cpu())
by_hand = first.rank().corr(pd.Series(values.cpu()).rank())
assert abs(ope.rank_correlation(estimates[0, -1], values) - by_hand) < 1e-9


def scores(estimates, values, methods):
    """Regret is a share of what a blind choice would lose."""
    blind = values.max() - values.mean()
    columns = {
        "rank correlation": ope.rank_correlation(estimates, values).nan_to_num(0).mean(0).cpu(),
        "regret / blind regret": ope.regret(estimates, values).mean(0).cpu() / blind.item(),
    }
    return pd.DataFrame(columns, [plots.label(name) for name in methods])


tabular = scores(estimates, values, methods)
record(tabular=tabular, digits=2, tolerance=0.6)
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
    tabular.iloc[:, 1]["DM"],
    below=0.5,
    **full,
)

# %% [markdown]
# Choosing from the log works, and the estimator matters. A trained policy is deterministic, so only
# about one logged episode in $4^t$ follows it for $t$ steps. Whole-episode weights are left with
# almost nothing, and PDIS can leave the chart. The model, like chapter 3's forward equation, uses
# every row for every candidate. Remember, though, that this task is their home ground. Without a
# Markov state they would be just as confident, and wrong.
#
# ### Continuous actions
#
# The other four learners need continuous actions, so here is a task for all eight. A level $x$
# should be held at zero for four steps. The action pushes it, at a cost, and large pushes
# overshoot. The log comes from a timid, noisy controller. Importance weights need a density, so we
# deploy each candidate with a little noise of its own.

# %%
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

# %% tags=["nbval-ignore-output"]
rows = {}
for algorithm in "bc", "sac", "bear", "abm", "awac", "td3bc", "iql", "cql":
    run = learners.Run(algorithm, control_log, hidden_sizes=[32, 32], **shared)
    run.train(steps, progress=False)
    deployed = policies.GaussianPolicy(run.policies()[0].mode, 0.3)
    sizes = {"steps": steps, "hidden_sizes": [32, 32], "n_folds": 2, "learning_rate": 0.01}
    fqe = ope.neural_fqe(held_out, deployed, control_rng, gamma=gamma, **sizes)
    rows[algorithm] = all_estimates(held_out, deployed, fqe.estimate, fqe.values)
    rows[algorithm]["truth"] = regulate(deployed, 10 * n_episodes).returns(gamma).mean().item()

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

# %%
fig, ax = plt.subplots(figsize=(7, 3.8))
order = table.loc["truth"].sort_values().index
for method, marker, offset in ("pdwis", "v", 0.22), ("wdr", "s", 0), ("dm", "o", -0.22):
    ax.plot(table.loc[method, order], np.arange(8) + offset, marker, **plots.style(method))
ax.plot(table.loc["truth", order], range(8), "|", ms=20, mew=2, color="k", label="true return")
ax.set_yticks(range(8), [plots.label(name) for name in order])
ax.set(xlabel=f"estimates from one log of {n_episodes:,} episodes")
ax.grid(axis="y", alpha=0.4)
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()

# %% [markdown]
# With four steps and a noisy logger the weights stay moderate, and every estimator is useful. Their
# errors tend to fall on one side, since all candidates share the log's luck, and a shared error
# does not change the order. The leaders lie too close together to be sure of, but for that very
# reason a wrong pick among them costs little. This is one log and one short run of each learner. It
# is no league table, and another `seed` reshuffles it.
#
# ### The winner's curse
#
# One trap remains. Even if every estimate is unbiased, the *largest* is not: the winner is partly
# chosen for its luck. In this Graph task each move is a coin toss whatever we do, so every policy
# is worth exactly zero. We pick the best of twenty anyway.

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
z = winners.mean() / winners.sem()
claim("The winner's own estimate is too high, in standard errors", z.iloc[0], above=5, **full)
claim("On a new log it is not", abs(z.iloc[1]), below=4, **full)

# %% [markdown]
# So a log has three jobs, and they need three parts: one to train on, one to choose with, and one
# to report from. `orlbook.rank` does the choosing. Its `gap_low` is a lower limit on how far the
# leader is ahead of each rival, widened for the number of comparisons. Where it is not above zero,
# the log cannot tell the two apart. These four are equal, so any lead is a false alarm, and about
# one log in twenty raises one.

# %%
four = {f"policy {i}": policy for i, policy in enumerate(equals[:4])}
ranking = orlbook.rank(coin.collect(500, rng), four, gamma=coin.gamma, device=device)
record(ranking=ranking[["verdict", "value", "gap_low", "gap_high"]], digits=2)

# %% [markdown]
# ## A leaderboard
#
# With a simulator we can skip the estimators, and rank eleven learners by their true return.
# These results are **stored**. Every learner is untuned, and lacks the library's LayerNorm and its
# other safeguards. All have the same small networks, and take the same number of updates on two
# HalfCheetah logs. The score is the *last* policy's, since picking the best checkpoint would be
# peeking. The logs are this book's own and the runs are far shorter than a paper's, so the scores
# do not compare with D4RL tables.

# %%
board = long_runs()
fig, axes = plt.subplots(1, 2, figsize=(9, 4.2), sharex=True)
for ax, (kind, rows) in zip(axes, board.groupby("kind"), strict=True):
    ranked = rows.droplevel("kind").sort_values("mean", ascending=False)
    plots.intervals(ax, {name: (x["mean"], (x.low, x.high)) for name, x in ranked.iterrows()})
    ax.axvline(ranked.logged.iloc[0], ls="--", lw=1, **plots.style("behavior"))
    ax.set(title=f"The {kind} log", xlabel="return; 95% interval over three seeds")
axes[1].legend(loc="lower right")
plt.show()
record(stored_long_runs=board, show=False)

# %% [markdown]
# On the medium log five learners edge past the runner that wrote it, and these data cannot order
# them. On the mixed log the order is different, SAC has gone from last to the upper half, and the
# leaders' intervals span the chart. Three seeds can show that a learner fails. They can seldom show
# which one is best. And each failure is one of *untuned settings* in a short run, not a verdict on
# the method.
#
# ## Open problems
#
# **Guarantees for the algorithms in use.** Each guarantee in this book was checked in a table, or
# with linear features. CQL's lower bound needs a large enough $\alpha$, and data on every action
# that it pushes down (chapter 6). The model-based bounds need to know the model's error, for which
# an ensemble is only a stand-in (chapter 7). The neural learners keep the formulas and lose the
# proofs. Chapter 9 shows that this is not for want of effort: even linear features that can express
# $Q$ are not enough. Of its two ways out, low shift rules out the policies that we most want to
# try, and completeness cannot be checked from a log. What we lack is a condition that can be
# checked, that networks meet, and that is enough.
#
# **New algorithms and benchmarks.** In chapter 5 no one setting served both logs, and cloning went
# from hard to beat to easy. A benchmark score found by tuning in the simulator therefore measures
# the learner *and* a resource that its users will not have. A fairer test scores a learner together
# with its own way of choosing settings, on logs that people wrote. Such logs are scarce, and their
# truth is noisy: chapter 2's real one could not even rank two policies.
#
# **Guidance for practice.** Chapter 3 found no estimator that wins on every task, and here the best
# one for ranking was the one whose assumption happened to hold. Our tools warn of what a log can
# reveal: a small effective sample, missing support, an unstable iteration. None can reveal an
# outcome that was never logged, or something that the logging policy saw and the log left out. The
# only sure remedies come before the data: randomize, record the probabilities, and record all that
# the decision was based on.
#
# ## Summary
#
# - To value one policy, log each action in proportion to $\pi_e \sqrt{U}$: how often it is taken,
#   times how much is at stake. A pilot is enough to find that, if it is mixed with the target.
# - To fit linear features everywhere, make the largest leverage equal $d$. That bounds the shift at
#   each level, and does not lift the lower bound.
# - Plan the size from a pilot, with a margin for the pilot's own error.
# - Choosing needs only the order, and is easier than valuing. Train, choose and report on separate
#   episodes.
#
# The next chapter puts these tools to work on a log of your own.
#
# ## Exercises
#
# **1. Derive.** Show that if rewards are positive and nothing but the choice of action is random,
# the design makes the variance *zero*. What is $\sqrt{U}$ then? Check it on one state with the
# rewards 1 and 5, over four steps.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# If the estimate from the next state is exact, then M = V^2 there, and U = (r + gamma V)^2 = Q^2.
# So pi_b = pi_e Q / V, the ratio is V / Q, and the estimate from this state is V, whichever action
# is drawn. Of course, finding that policy takes the very Q that we wanted.
sure = tasks.one_state((1.0, 5.0)).to(device)
ideal = ope.design_behavior(sure.mdp, sure.target, gamma=1.0, horizon=4, defensive=0)
wanted = sure.target * mdp.q_values(sure.mdp, sure.target, gamma=1.0, horizon=4)
torch.testing.assert_close(ideal, wanted / wanted.sum(-1, keepdim=True))
record(
    on_policy=ope.pdis_variance(sure.mdp, sure.target, sure.target, gamma=1.0, horizon=4),
    designed=ope.pdis_variance(sure.mdp, ideal, sure.target, gamma=1.0, horizon=4),
)

# %% [markdown]
# **2. Implement.** After the log is collected, someone asks about a cautious policy that rests
# 70% of the time and otherwise runs. How well does our designed log serve it? Find a behavior
# policy that is decent for both.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# A design is a specialist, and for another target it can be far worse than uniform logging. The
# average of the two designs gives up something on each, and is ruinous for neither.
cautious = moves.new_tensor([0.7, 0.3, 0.0]).repeat(shifts + 2, 1)
blend = (behavior + ope.design_behavior(machine, cautious, gamma=1.0)) / 2
rivals = {"uniform": uniform, "designed for the operator": behavior, "average of designs": blend}
both = {k: {"operator": variance(b), "cautious": variance(b, cautious)} for k, b in rivals.items()}
record(two_targets=pd.DataFrame(both).T, digits=3)

# %% [markdown]
# **3. Break.** Plan from a pilot of only 40 episodes of the target itself, for a width of 1.5.
# When does the plan fail?


# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# About one such pilot in six has no breakdown. Its returns look tame and its kurtosis ordinary, so
# it asks for a small fraction of what is needed. Only knowing what can happen would have warned us.
# The other pilots rest on one or two breakdowns, and their margin makes them ask for far too much.
def planned_from_a_small_pilot():
    pilot = tasks.collect(machine, target, 40, rng)
    plan = orlbook.plan_episodes(pilot, target, width=1.5, **options)
    return {"saw a breakdown": bool(pilot.reward.min() < 0), "episodes": plan.n_episodes}


small = pd.DataFrame([planned_from_a_small_pilot() for _ in range(n_repeats // 2)])
record(
    small_pilots=small.groupby("saw a breakdown").episodes.agg(["count", "median"]),
    really_needed=np.ceil(variance(target) * (2 * 1.96 / 1.5) ** 2),
)

# %% [markdown]
# **4. Break.** Suppose that the response to the dose is not a cubic after all, but $x^4$. Fit the
# cubic under the uniform design and under the optimal one, with no noise. Which would let you
# notice?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# A cubic passes through any four points, so under the optimal design the fit looks all but perfect
# however wrong it is in between. Keep some samples away from the optimum, to test the model.
noticed = {}
for name in "uniform", "optimal":
    misfit = doses**4 - phi @ fitting.least_squares(phi, doses**4, weights=designs[name])
    noticed[name] = {
        "misfit on its own samples": (designs[name] @ misfit**2).sqrt().item(),
        "misfit over all doses": misfit.square().mean().sqrt().item(),
    }
record(wrong_model=pd.DataFrame(noticed).T, digits=2)

# %% [markdown]
# ## References
#
# - Hesterberg, T. (1995). Weighted average importance sampling and defensive mixture
#   distributions. *Technometrics*, 37.
# - Kiefer, J. and Wolfowitz, J. (1960). The equivalence of two extremum problems. *Canadian Journal
#   of Mathematics*, 12.
# - Levine, S., Kumar, A., Tucker, G. and Fu, J. (2020). Offline reinforcement learning: tutorial,
#   review, and perspectives on open problems. arXiv:2005.01643.
# - Liu, S. and Zhang, S. (2024). Efficient policy evaluation with offline data informed behavior
#   policy design. *ICML*. Note: we use the exact optimum, where they go on to a cheaper
#   approximation.
# - Paine, T. L. et al. (2020). Hyperparameter selection for offline reinforcement learning.
#   arXiv:2007.09055.

# %%
conclude()
