# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Sample complexity
#
# If our features are as good as we could wish, how much data does it take to value a policy?
#
# In supervised learning the answer is comforting: a few samples for each feature, however many
# inputs there are. In this chapter you will build a problem with eight perfect features, on which
# *no* method can value a policy over twenty steps from a trillion samples. You will then find two
# conditions, either of which rules such problems out, and leave with a test for your own features
# and logs.
#
# **Needs:** [chapter 2](02_off_policy_evaluation.ipynb), and eigenvalues. **Reading time:** an hour
# and a half.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_repeats: int = 2000  # fresh samples behind each measured error
n_simulations: int = 10  # runs of the Gaussian simulation at each size
n_episodes: int = 25  # the target's own Pendulum episodes; up to nine times as many foreign ones
n_maps: int = 7  # feature maps of each kind
steps: int = 1000  # gradient steps of the networks that supply features

# %%
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

import orlbook
from orlbook import fitting, linear, mdp, plots, tasks
from orlbook.book import agree, check, claim, conclude, figure, record, setup, sliders, solution
from orlbook.tasks import control

device = setup("09_sample_complexity", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Two wishes
#
# With too many states for a table, we describe each state and action by $d$ numbers, its
# **features** $\phi(s, a)$, and look for a $Q$ of the form $\phi^\top \theta$. Scale them so that
# $\|\phi\| \le 1$. Episodes have $H$ steps, called *levels* here and numbered $h = 1, \dots, H$.
# For each level we are given $N$ independent transitions $(s, a, r, s')$, whose pairs $(s, a)$ come
# from some distribution $\mu_h$.
#
# What would we ask of the features, if we could ask for anything? First, that they can express the
# answer. They are **realizable** if at each level $Q^\pi_h(s, a) = \phi(s, a)^\top \theta_h$ for
# some $\theta_h$, exactly.
#
# Second, that the data say something about every coordinate of $\theta_h$. The amount of data in a
# unit direction $x$ is the mean of $(\phi^\top x)^2$, which is $x^\top \Lambda_h x$ for the
# **covariance**
#
# $$
# \Lambda_h = \mathbb{E}_{\mu_h}\big[\phi\, \phi^\top\big]. \tag{9.1}
# $$
#
# The worst direction has the smallest eigenvalue. The $d$ eigenvalues add up to the mean of
# $\|\phi\|^2$, which is at most 1, so the most that we can ask is an even split. That is our second
# wish, **feature coverage**: the smallest eigenvalue of $\Lambda_h$ is $1/d$.
#
# For a single regression these two wishes settle everything. Let the noise have variance 1, and
# take a *balanced* sample, whose own covariance is exactly $\Lambda$. The least-squares prediction
# at *any* $\phi$, logged or not, is then unbiased, and its variance is
#
# $$
# \frac{\phi^\top \Lambda^{-1} \phi}{N} \le \frac{d}{N} . \tag{9.2}
# $$
#
# A random sample is nearly balanced once $N$ is well above $d$.
#
# Valuing a policy is just $H$ such regressions, one after another. Predict first: does that cost
# $H$ times as many samples, or $H^2$ times, or more?

# %% [markdown]
# ## The hard instance
#
# This construction is due to [Wang, Foster and Kakade (2021)](bibliography.md#wang2021limits). Let
# $m = d/2$. Each level has $m$ *plain* states and one *starred* state, and episodes start in the
# first starred state. Action $a_1$ always leads to the next starred state, and $a_2$ leads straight
# ahead. The target policy always takes $a_1$.

# %% tags=["hide-input"]
d, m = 8, 4
drawn = linear.hard_instance(d, 4)
level, row = np.divmod(np.arange(4 * (m + 1)), m + 1)
places = np.column_stack([level + 1, np.where(row == m, -0.4, m - row)])
looks = [{"color": plots.color("target"), "lw": 1.4}, {"color": "0.6", "lw": 1, "ls": "--"}]

fig, ax = plt.subplots(figsize=(7.5, 3.9))
for state, action, after in drawn.mdp.transitions[: 3 * (m + 1)].nonzero().tolist():
    bend = f"arc3,rad={0.15 * (row[state] == m and action)}"
    arrow = {"arrowstyle": "-|>", "shrinkA": 11, "shrinkB": 11, "connectionstyle": bend}
    ax.annotate("", places[after], places[state], arrowprops=arrow | looks[action])
ax.scatter(*places[row < m].T, 300, "0.85", edgecolors="0.3")
ax.scatter(*places[row == m].T, 550, plots.color("target"), marker="*")
for y, text in (
    ((m + 1) / 2, "plain states:\nall the data"),
    (-0.4, "starred states:\nthe episodes"),
):
    ax.text(0.8, y, text, ha="right", va="center")
for y in range(1, m + 1):
    ax.text(4.16, y, "pays ±1", va="center")
ax.legend([plt.Line2D([], [], **look) for look in looks], ["$a_1$", "$a_2$"], loc="upper left")
ax.set(xlim=(0, 4.7), ylim=(-1.1, m + 0.5), xticks=[1, 2, 3, 4], yticks=[], xlabel="level $h$")
ax.spines[["left", "bottom"]].set_visible(False)
figure(
    "9.1",
    "The hard instance, with eight features and four levels.",
    alt="Four columns of four plain states, with a starred state under each. From every state "
    "one arrow leads to the next star, and another straight ahead. The data lie on the "
    "plain states, and the episodes on the stars.",
)

# %% [markdown]
# Each of the $d$ plain pairs of a level has a unit vector to itself: $e_1, \dots, e_m$ for $a_1$,
# and $e_{m+1}, \dots, e_d$ for $a_2$. The data are spread evenly over those pairs, so
# $\Lambda_h = I/d$. The starred state is never logged. For both actions its feature is
#
# $$
# u = \frac{e_1 + \dots + e_m}{\sqrt m} . \tag{9.3}
# $$
#
# This innocent vector is the whole trick. It has length 1, like the others. But if a linear
# function equals $c$ at each of $e_1, \dots, e_m$, then at $u$ it equals $\sqrt m\, c$.
#
# The plain states pay nothing until the last level, where they toss a coin for $\pm 1$, with a tiny
# mean $r_0$. Now work backwards. At level $H$ the plain pairs are worth $r_0$, so linearity demands
# that the star be worth $\sqrt m\, r_0$. One level earlier the plain $a_1$ pairs lead to that star,
# so *they* are worth $\sqrt m\, r_0$, and linearity demands that their own star be worth $m\, r_0$.
# In general the star of level $h$ must be worth $m^{(H-h+1)/2}\, r_0$. We make that come true by
# having each star pay the difference between its own worth and the next one's:
#
# $$
# r_h = r_0\, \big(m^{(H-h+1)/2} - m^{(H-h)/2}\big) \ \text{ for } h < H,
# \qquad r_H = \sqrt m\; r_0 . \tag{9.4}
# $$
#
# The target's value is the worth of the first star, $J = m^{H/2}\, r_0$.
#
# So there are two worlds. In one, $r_0 = 0$ and the policy is worth 0. In the other,
# $r_0 = m^{-H/2}$ and it is worth 1. No reward in either exceeds 1 in size. Let us check that both
# wishes are granted, and not only for the target but for any policy.

# %%
problem = linear.hard_instance(d, 6).to(device)
worth = [m ** ((6 - h + 1) / 2) * m**-3 for h in range(1, 7)]
starred_rewards = -np.diff(worth, append=0)  # equation (9.4)
record(starred_rewards=pd.Series(starred_rewards, range(1, 7)).rename_axis("level"))

# %% tags=["hide-input"]
agree("Those are the library's rewards", starred_rewards, problem.mdp.mean_rewards[m :: m + 1, 0])
others = (replace(problem, target=tasks.random_policy(problem.mdp, rng)) for _ in range(20))
misfit = max(map(linear.realizability_error, others))
least = torch.stack([linear.coverage(level.covariance) for level in problem.population()])

record(value=problem.value(), largest_reward=problem.mdp.rewards.abs().max(), coverage=least.min())
claim("For twenty random policies, regressing Q on the features leaves nothing", misfit, below=1e-9)
claim("Coverage is 1/d at every level", (least - 1 / d).abs().max(), below=1e-9)

# %% [markdown]
# ### Watching it bite
#
# The natural method is **least-squares policy evaluation** (LSPE), which is [chapter
# 2](02_off_policy_evaluation.ipynb)'s FQE with one linear fit for each level. Write
# $\bar\phi = \phi(s', \pi(s'))$ for the **next features**. Starting from $\hat\theta_{H+1} = 0$,
#
# $$
# \hat\theta_h = \Big(\sum \phi\, \phi^\top + \lambda I\Big)^{-1}
# \sum \phi\, \big(r + \bar\phi^\top \hat\theta_{h+1}\big), \tag{9.5}
# $$
#
# where the sums run over the level's $N$ samples, and the *ridge* $\lambda$ is zero for now. We
# draw exactly $N/d$ samples of each pair. (The library stores each distinct transition once, with a
# count. That will let us afford a billion samples later.)

# %%
levels = problem.sample(800, rng, balanced=True)

theta = problem.features.new_zeros(d)
for level in reversed(levels):
    phi, counts = level.features, level.counts[0]
    y = level.rewards[0] + level.next_features @ theta
    theta = torch.linalg.solve(phi.T * counts @ phi, phi.T * counts @ y)
record(one_estimate=problem.start_features @ theta, exact=problem.value())

# %% [markdown]
# We can say exactly what this estimate is. The last regression averages coin tosses, and every
# earlier one passes the result on, times $\sqrt m$. So $\hat J$ is $m^{H/2}$ times the mean of the
# $N/2$ tosses that follow $a_1$. It is unbiased. But what magnifies the signal magnifies the noise:
#
# $$
# \operatorname{Var} \hat J = \frac{2\, m^H\, (1 - r_0^2)}{N} . \tag{9.6}
# $$

# %% tags=["hide-input"]
agree("Our LSPE is the library's", theta, linear.lspe(levels)[0, 0])


def estimates(problem, n, ridge=0.0):
    levels = problem.sample(n, rng, n_repeats=n_repeats, balanced=True)
    return (linear.lspe(levels, ridge=ridge)[:, 0] @ problem.start_features).cpu()


def two_worlds(d, horizon):
    return [linear.hard_instance(d, horizon, value=value).to(device) for value in (0, 1)]


found = {h: [estimates(world, 800) for world in two_worlds(d, h)] for h in (2, 4, 6)}

fig, axes = plt.subplots(1, 3, figsize=(9, 2.9))
for ax, (horizon, pair) in zip(axes, found.items(), strict=True):
    bins = m ** (horizon / 2) / 200 * (np.arange(-42, 93 if horizon == 2 else 56, 3) + 0.5)
    for value, (x, color) in enumerate(zip(pair, ("0.5", plots.color("dm")), strict=True)):
        ax.hist(x, bins, color=color, alpha=0.6, lw=0, label=f"worth {value}")
        ax.axvline(value, color=color, lw=1)
    ax.set(title=f"$H = {horizon}$", xlabel="LSPE's estimate", yticks=[])
axes[0].set(ylabel=f"{n_repeats:,} samples of $N = 800$")
axes[2].legend(loc="upper right", handlelength=1)
figure(
    "9.2",
    "LSPE's estimates in the two worlds, with a line at each true value. Each panel has its "
    "own scale.",
    alt="Three pairs of histograms. With two levels they are well apart, with four they "
    "overlap, and with six they nearly coincide.",
)

spread = pd.DataFrame(
    {
        "mean": {h: pair[1].mean().item() for h, pair in found.items()},
        "std. deviation": {h: pair[1].std().item() for h, pair in found.items()},
        "closed form": {h: (2 * m**h * (1 - m**-h) / 800) ** 0.5 for h in found},
    }
).rename_axis("horizon")
record(lspe=spread, digits=3)
claim(
    "LSPE's standard deviation is within 8% of its closed form at H = 2, 4 and 6",
    (spread["std. deviation"] / spread["closed form"] - 1).abs().max(),
    below=0.08,
    needs_full_size=True,
)
claim(
    "LSPE's mean is within 4.5 standard errors of the true value",
    ((spread["mean"] - 1).abs() / spread["closed form"]).max() * n_repeats**0.5,
    below=4.5,
)

# %% [markdown]
# Mind the axes. With two levels the worlds are easy to tell apart. With six, the same amount of
# data at each level says next to nothing.
#
# ### No method does better
#
# Perhaps LSPE is just a poor method? Look at what *any* method gets to see. The two worlds have the
# same features and the same transitions. Their starred rewards differ, but those are never logged.
# The only difference in the data is the bias of a coin.
#
# > **Proposition 9.1 (the lower bound).** Let $m^H \ge 4$. Any method that finds $J$ to within less
# > than ½, with the probability 0.9 in both worlds, needs more than $m^H = (d/2)^H$ samples at the
# > last level.
#
# *Proof.* Such a method names the right world nine times in ten. So the event "it says 1" has the
# probability at least 0.9 in one world and at most 0.1 in the other, and the two distributions of
# the data are at least 0.8 apart in total variation. But the data differ only in $N$ independent
# tosses. The KL divergence of a fair coin from one with the mean $r_0$ is
# $-\frac12 \log(1 - r_0^2)$, which is at most $0.58\, r_0^2$ for $r_0^2 \le 1/4$, and divergences
# of independent draws add up. Pinsker's inequality ([chapter 4](04_distribution_shift.ipynb))
# bounds the total variation by the divergence:
#
# $$
# 0.8 \le \mathrm{TV} \le \sqrt{\mathrm{KL}/2} \le \sqrt{0.29\, N r_0^2} .
# $$
#
# So $N \ge 2.2/r_0^2$, and $1/r_0^2 = m^H$. ∎
#
# This is Theorem 4.1 of [Wang, Foster and Kakade (2021)](bibliography.md#wang2021limits). It is a
# statement about the data, so no cleverness can get round it.
#
# For two coins we can do better than a bound, because the best rule is known ([Neyman and Pearson,
# 1933](bibliography.md#neyman1933)). The **likelihood-ratio test** picks the coin under which the
# tosses are more probable. With $k$ heads in $N$ tosses, it picks the biased one when
#
# $$
# k \log(1 + r_0) + (N - k) \log(1 - r_0) > 0 . \tag{9.7}
# $$
#
# No rule is wrong less often, on average over the two worlds. The count $k$ is binomial, so the
# library can compute that error exactly. Here it is beside a simulation, for $H = 4$ and $N = 800$.

# %%
r0, wrong = m**-2, []
for value, world in enumerate(two_worlds(d, 4)):
    last = world.sample(800, rng, n_repeats=n_repeats)[-1]
    log_ratio = (last.counts * torch.log1p(r0 * last.rewards)).sum(-1)
    wrong.append((log_ratio > 0) != value)

simulated, exact = torch.cat(wrong).double().mean(), linear.likelihood_ratio_error(800, bias=r0)
record(simulated_error=simulated, exact_error=exact, digits=3)

# %% [markdown]
# Let us measure the cost. For each method we search for the least $N$ at which it names the right
# world nine times in ten, on average over the two. LSPE says "worth 1" when its estimate exceeds ½.


# %% tags=["hide-input"]
def lspe_error(worlds, n):
    zero, one = (estimates(world, n) for world in worlds)
    # An estimate of exactly 1/2 is common on small samples, and rounding must not decide it.
    return torch.cat([zero > 0.5 + 1e-9, one <= 0.5 + 1e-9]).double().mean()


def needed(d, horizon):
    best = partial(linear.likelihood_ratio_error, bias=(d / 2) ** (-horizon / 2))
    lspe = partial(lspe_error, two_worlds(d, horizon))
    return {
        "LSPE": linear.samples_needed(lspe, multiple=d, precision=0.03),
        "best test": linear.samples_needed(best),
    }


horizons = np.array([2, 4, 6, 9, 12])
sizes = {k: pd.DataFrame([needed(k, h) for h in horizons.tolist()], horizons) for k in (4, 8)}

fig, axes = plt.subplots(1, 2, figsize=(8.4, 3.3), sharey=True)
for ax, (k, table) in zip(axes, sizes.items(), strict=True):
    ax.semilogy(table["LSPE"], "o-", color=plots.color("dm"), label="LSPE")
    ax.semilogy(table["best test"], "s-", color=plots.color("truth"), label="the best test")
    ax.semilogy(horizons, 2.2 * (k / 2) ** horizons, ":", color="0.4", label="the lower bound")
    ax.set(title=f"$d = {k}$", xlabel="horizon $H$")
axes[0].set(ylabel="samples needed at each level")
axes[0].legend()
figure(
    "9.3",
    "The samples that it takes to tell the two worlds apart. The dotted line is the bound in "
    "the proof of Proposition 9.1, with its factor of 2.2.",
    alt="In each panel three straight, parallel lines on a logarithmic axis, with LSPE highest "
    "and the bound lowest. They are twice as steep for eight features as for four.",
)

slopes = pd.DataFrame(
    {f"d = {k}": np.polyfit(horizons, np.log(x), 1)[0] / np.log(k / 2) for k, x in sizes.items()},
    sizes[8].columns,
)
at_twenty = linear.samples_needed(partial(linear.likelihood_ratio_error, bias=m**-10))
record(samples_needed=pd.concat(sizes), show=False)
record(slope_over_log_half_d=slopes, best_test_at_twenty_levels=at_twenty, digits=3)
claim(
    "For d = 4 and 8, and both methods, log(samples needed) rises by log(d/2) a level, within 10%",
    (slopes - 1).abs().max().max(),
    below=0.1,
    needs_full_size=True,
)
claim("With 8 features and 20 levels the best test needs over a trillion", at_twenty, above=1e12)
margin = min((x["best test"] / (k / 2) ** horizons).min() for k, x in sizes.items())
claim("The best test needs over 2.2 times (d/2)^H, as the proof says", margin, above=2.2)

# %% [markdown]
# On a logarithmic axis the lines are straight, and parallel. LSPE needs about twice the samples of
# the best test, because it ignores the tosses that follow $a_2$. That factor of two is all that
# cleverness can win. The information is not in the data.
#
# In JupyterLab the next figure has sliders for $d$ and $H$. Choose a budget of samples that you
# could really collect, and see how soon it stops being better than a guess.


# %% tags=["hide-input"]
def chance_of_error(d, horizon):
    samples = [10**k for k in range(1, 16)]
    wrong = [linear.likelihood_ratio_error(n, bias=(d / 2) ** (-horizon / 2)) for n in samples]
    _, ax = plt.subplots(figsize=(6.4, 3))
    ax.semilogx(samples, wrong, "s-", color=plots.color("truth"), label="the best test")
    ax.axvline((d / 2) ** horizon, color="0.4", ls=":", label="$(d/2)^H$")
    ax.set(xlabel="samples at each level", ylabel="chance of the wrong world", xlim=(5, 2e15))
    ax.set(ylim=(-0.02, 0.52), title=f"$d = {d}$, $H = {horizon}$")
    ax.legend(loc="center right")


sliders(chance_of_error, d=[4, 6, 8, 12, 16], horizon=[2, 4, 6, 8, 10, 12, 16, 20])
figure(
    "9.4",
    "The error of the best test, against the number of samples.",
    alt="A curve that stays at one half until the samples near the dotted line, and then falls "
    "to zero.",
)

# %% [markdown]
# > **Common mistakes.** The instance is often called a *deterministic* MDP. Its transitions are,
# > but its rewards are not: replace the coin by its mean, and one sample of each pair gives the
# > exact value. *Feature* coverage is not *state* coverage: the target spends all its time in
# > states that have no data. And the data are *not* episodes from the start state. Those would run
# > along the stars, and a single one would give the answer away.

# %% tags=["hide-input"]
mean_rewards = replace(problem.mdp, rewards=problem.mdp.mean_rewards)
one_each = replace(problem, mdp=mean_rewards).sample(d, rng, balanced=True)
one_episode = tasks.collect(problem.mdp, problem.target, 1, rng)
record(
    without_the_coin=linear.lspe(one_each)[0, 0] @ problem.start_features,
    data_in_the_targets_states=problem.data[one_episode.state].sum(),
    return_of_one_episode=one_episode.returns()[0],
)

# %% [markdown]
# ## First way out: low shift
#
# What did the two wishes leave out? A regression is accurate *on average over its own data*. But
# the next regression does not use it there. It uses it at the next features, which have a
# covariance of their own:
#
# $$
# \bar\Lambda_{h+1} = \mathbb{E}_{\mu_h}\big[\bar\phi\, \bar\phi^\top\big] . \tag{9.8}
# $$
#
# ($\bar\Lambda_1$ comes from the start.) If $\hat\theta_h$ is off by a vector $x$, its mean squared
# error is $x^\top \Lambda_h x$ where it was fitted, and $x^\top \bar\Lambda_h x$ where it is used.
# The **shift coefficient** is the worst ratio of the two,
#
# $$
# C_h = \max\Big(1,\ \max_x \frac{x^\top \bar\Lambda_h\, x}{x^\top \Lambda_h\, x}\Big) . \tag{9.9}
# $$
#
# It plays the part of [chapter 3](03_marginalized_importance_sampling.ipynb)'s density ratio, for
# directions instead of states. A bound on such ratios is often called **concentrability**. The
# ratio is largest at the top eigenvector of $\Lambda_h^{-1} \bar\Lambda_h$.

# %%
population = problem.population()
fitted_on, used_on = population[1].covariance, population[0].next_covariance
by_hand = torch.linalg.eigvals(torch.linalg.solve(fitted_on, used_on)).real.max()
record(second_shift=by_hand)

# %% tags=["hide-input"]
shifts = linear.shift_coefficients(population, problem.start_features)
record(shift=pd.Series(shifts.cpu(), [f"C_{h}" for h in range(1, 7)]))
claim(
    "On the hard instance C_1 = d, and every later C_h = m + 1",
    (shifts - shifts.new_tensor([d] + 5 * [m + 1])).abs().max(),
    below=1e-9,
)

# %% [markdown]
# Half of all successors are the starred state, so the next features pile up along $u$, where the
# data have only their even share. A factor of five sounds harmless. But the factors *multiply*.
#
# > **Proposition 9.2 (the error of LSPE).** Take realizable features, balanced samples with
# > invertible $\Lambda_h$, and no ridge. Let the transitions be deterministic, and the only noise
# > be in the last level's rewards, with the variance 1. Then
# >
# > $$ \operatorname{Var} \hat J \le \frac{C_1 C_2 \cdots C_H}{N} . \tag{9.10} $$
#
# *Proof.* Let $x$ be the error of $\hat\theta_H$, and follow it backwards. Moving it from where it
# was fitted to where it is used multiplies its mean square by at most $C_H$. The next regression is
# a projection, and cannot enlarge it. Then it moves again. At the start it has become a number
# $w^\top x$, for some fixed $w$, with $(w^\top x)^2 \le C_1 \cdots C_H\; x^\top \Lambda_H x$. That
# holds for *every* $x$. Put in $\Lambda_H^{-1} w$ for $x$, and cancel one factor:
# $w^\top \Lambda_H^{-1} w \le C_1 \cdots C_H$. By (9.2), the left side is $N$ times the variance of
# the estimate. ∎
#
# This suggests a dial. Move a share of each level's data onto the target's own pair, the starred
# state with $a_1$, and the $C_h$ fall towards 1. We use the world that is worth 0, so that all that
# we see is noise. We also give the last star a coin to toss, like the plain states. Otherwise the
# dial would remove noise as well as shift.


# %% tags=["hide-input"]
def worthless(horizon, **dial):
    world = linear.hard_instance(d, horizon, value=0, **dial)
    moves, rewards = world.mdp.transitions.clone(), world.mdp.rewards.clone()
    moves[-3], rewards[-3] = moves[-4], rewards[-4]  # the last star, and a plain state beside it
    return replace(world, mdp=replace(world.mdp, transitions=moves, rewards=rewards)).to(device)


def turn(dial, settings):
    """LSPE's error at each horizon, and the product of the shift coefficients."""
    errors, products = {}, {}
    for setting in settings:
        worlds = [worthless(h, **{dial: setting}) for h in depths]
        errors[setting] = [estimates(x, 8000).square().mean().item() ** 0.5 for x in worlds]
        shifts = (linear.shift_coefficients(x.population(), x.start_features) for x in worlds)
        products[setting] = [c.prod().item() for c in shifts]
    return pd.DataFrame(errors, depths), pd.DataFrame(products, depths)


def draw_dial(errors, title):
    _, ax = plt.subplots()
    shades = plt.cm.viridis(np.linspace(0, 0.85, errors.shape[1]))
    for setting, shade in zip(errors, shades, strict=True):
        ax.semilogy(errors[setting], "o-", color=shade, label=f"{setting:g}")
    ax.set(xlabel="horizon $H$", ylabel="root mean squared error, $N$ = 8,000")
    ax.legend(title=title, loc="upper left", alignment="left")


depths = [2, 4, 8, 12, 16]
by_share, share_products = turn("starred_share", [0, 0.05, 0.2, 0.5, 0.9])
draw_dial(by_share, "share of data on the target's pair")
figure(
    "9.5",
    "The error of LSPE as the data move towards the target's own pair.",
    alt="Five lines on a logarithmic axis. With no starred data the error climbs steeply with "
    "the horizon, and with 90% it is nearly flat.",
)

growth = by_share.loc[16] / by_share.loc[2]
table = {"C_h": (share_products.loc[4] / share_products.loc[2]) ** 0.5, "error, 16 over 2": growth}
record(error_by_share=by_share, show=False)
record(low_shift=pd.DataFrame(table).rename_axis("share"), digits=3)
full = {"needs_full_size": True}
claim(
    "With no starred data, 14 more levels multiply the error by over 10,000",
    growth[0],
    above=1e4,
    **full,
)
claim("With 90% starred data they multiply it by under 1.5", growth[0.9], below=1.5, **full)
claim(
    "N times the mean squared error is within the product of the C_h, up to sampling error",
    (8000 * by_share**2 / share_products).max().max(),
    below=1 + 4 * (2 / n_repeats) ** 0.5,
    **full,
)

# %% [markdown]
# The dial changes the *base* of the exponential. Any fixed $C_h > 1$ allows trouble at some
# horizon, and we are safe when $C_h$ is within about $1/H$ of 1. That is a strong demand: the data
# must look almost like the target's own. (This dial is about LSPE only. A method that knew our
# construction could read the answer off a single starred reward.)
#
# The general theorem, 5.2 in the same paper, allows random features and noise at every level. It
# pays for that with a ridge and a slower rate, and we state it without proof.
#
# > **Proposition 9.3 (the upper bound).** Let the rewards lie in $[-1, 1]$. Let $Q^\pi$ be
# > realizable by $\theta_1, \dots, \theta_H$, each of length at most $H \sqrt d$, and let
# > $\lambda = c'\, H \sqrt{d \log(dH/\delta)\, N}$. With probability at least $1 - \delta$,
# >
# > $$ (\hat J - J)^2 \le c\, \Big(\prod_h C_h\Big)\, d\, H^5 \sqrt{\frac{d \log(dH/\delta)}{N}} . \tag{9.11} $$
#
# The constants $c$ and $c'$ are not specified, so no experiment can confirm or refute the bound
# itself. We can look only at its *scaling*. Take $c' = 1$, $\delta = 0.1$ and six levels, in the
# world that is worth 1.


# %% tags=["hide-input"]
def squared_error(share, n):
    world = linear.hard_instance(d, 6, starred_share=share).to(device)
    ridge = 6 * (d * np.log(d * 6 / 0.1) * n) ** 0.5
    return (estimates(world, n, ridge) - 1).square().quantile(0.9).item()


ns = [8 * 10**k for k in range(2, 11)]
by_n = pd.DataFrame({p: [squared_error(p, n) for n in ns] for p in (0, 0.9)}, ns)

fig, ax = plt.subplots()
for share, shade in zip(by_n, plt.cm.viridis([0, 0.85]), strict=True):
    ax.loglog(by_n[share], "o-", color=shade, label=f"starred share {share:g}")
ax.loglog(ns, 3000 / np.sqrt(ns), "k:", label="slope of the bound (its height is arbitrary)")
ax.set(xlabel="samples at each level, $N$", ylabel="squared error, 90th percentile")
ax.legend()
figure(
    "9.6",
    "The squared error of LSPE with the theorem's ridge.",
    alt="Two curves that start near 1 and end up falling more steeply than the dotted slope of "
    "the bound. With no starred data the curve stays flat until about a million samples. With "
    "90% it falls from the start.",
)
record(log10_squared_error=np.log10(by_n), show=False)
claim(
    "With the theorem's ridge, the squared error ends up falling faster than 1 / sqrt(N)",
    np.log10(by_n.iloc[-1] / by_n.iloc[-3]).max() / 2,
    below=-0.5,
)

# %% [markdown]
# With no starred data and a small sample, the ridge shrinks the estimate to nothing, and the error
# is the whole value. Later the squared error falls like $1/N$, which is faster than the bound
# promises. Most of it is the *bias* of so large a ridge, and not noise. So the gap between
# the curves does not measure the product of the $C_h$. Starred data help here because they put more
# samples along $u$, where the ridge then shrinks less, and because they show the starred rewards.
#
# > **Common mistake.** The shift coefficient compares two matrices in every *direction*, not entry
# > by entry. On the hard instance $\Lambda$ is zero off its diagonal and $\bar\Lambda$ is not, so
# > entry by entry no $C$ would do.

# %% [markdown]
# ## Second way out: completeness
#
# Instead of better data, we can ask for better features. Realizability says that the backup of the
# *true* $Q_{h+1}$ is linear. But LSPE backs up an *estimate*, error and all. So ask for more. The
# features have **policy completeness** if for *every* $\theta$, the backup
# $r(s, a) + \gamma\, \mathbb{E}[\bar\phi^\top \theta \mid s, a]$ is again linear in $\phi(s, a)$.
# (So far our discount $\gamma$ has been 1.)
#
# Then each regression, given coverage and enough data, returns the true backup at every pair,
# logged or not. A true backup averages the next values, and an average is never larger than its
# largest term. Errors may add up, but they cannot multiply.
#
# The hard instance is not complete. Under $a_1$, plain and starred states all lead to the same
# place, so an error there changes all their backups by the same $c$. Yet a linear function that
# rises by $c$ at the plain pairs must rise by $\sqrt m\, c$ at the star. This gives a second dial.
# Let the starred feature be $\kappa$ times the *mean* of $e_1, \dots, e_m$, and adjust the starred
# rewards to keep $Q$ linear. The hard instance has $\kappa = \sqrt m = 2$, and at $\kappa = 1$ the
# features are complete. The logged pairs stay the same.

# %% tags=["hide-input"]
by_stretch, stretch_products = turn("stretch", [2, 1.5, 1.25, 1.1, 1])
draw_dial(by_stretch, "stretch $\\kappa$")
figure(
    "9.7",
    "The error of LSPE as the features become complete.",
    alt="Five lines on a logarithmic axis, each less steep than the last, and flat at a "
    "stretch of 1.",
)

worlds = {k: linear.hard_instance(d, 16, value=0.5, stretch=k).to(device) for k in by_stretch}
completeness = pd.DataFrame(
    {
        "from realizable": {k: linear.realizability_error(x).item() for k, x in worlds.items()},
        "from complete": {k: linear.completeness_error(x).item() for k, x in worlds.items()},
        "product of C_h": stretch_products.loc[16],
        "error, 16 over 2": by_stretch.loc[16] / by_stretch.loc[2],
    }
).rename_axis("stretch")
record(error_by_stretch=by_stretch, show=False)
record(completeness=completeness, digits=3)
claim(
    "Along the dial, 14 more levels multiply the error by stretch^14, within 12%",
    (completeness["error, 16 over 2"] / completeness.index**14 - 1).map(abs).max(),
    below=0.12,
    **full,
)

# %% [markdown]
# The first two columns are distances: the root mean square by which the best linear fit misses $Q$,
# and misses the worst backup. Every row is realizable. Only the last is complete, and only there
# does the horizon cost nothing. Its product of $C_h$ is still huge, so this really is a different
# way out. But it is easily lost: each level multiplies the error by $\kappa$, so any stretch above
# 1 brings the exponential back. And to measure either distance we needed the whole MDP: a log
# cannot tell what happens at the pairs that it lacks.

# %% [markdown]
# ## Error amplification
#
# The hard instance was built to be nasty. Does the same thing happen by accident? We follow [Wang,
# Wu, Salakhutdinov and Kakade (2021)](bibliography.md#wang2021instabilities) to the usual setting,
# with a discount, one sample and one $\theta$. Stack the $N$ features as the rows of $\Phi$, and
# the next features in $\bar\Phi$. **Fitted Q-iteration** for a fixed policy, which is linear FQE,
# repeats
#
# $$
# \theta_t = \hat\Lambda^{-1}\, \frac{\Phi^\top (r + \gamma\, \bar\Phi\, \theta_{t-1})}{N},
# \qquad \hat\Lambda = \frac{\Phi^\top \Phi}{N} + \lambda I . \tag{9.12}
# $$
#
# (This $\lambda$ is added after averaging, unlike LSPE's.) Let $\theta^*$ be the truth, and
# $\xi = r + \gamma \bar\Phi \theta^* - \Phi \theta^*$ the noise in the targets. Subtract $\theta^*$
# from both sides:
#
# $$
# \begin{gathered}
# \theta_t - \theta^* = \gamma L\, (\theta_{t-1} - \theta^*) + b, \\
# L = \hat\Lambda^{-1}\, \frac{\Phi^\top \bar\Phi}{N},
# \qquad b = \hat\Lambda^{-1} \Big(\frac{\Phi^\top \xi}{N} - \lambda\, \theta^*\Big).
# \end{gathered} \tag{9.13}
# $$
#
# Each round multiplies the old error by $\gamma L$ and adds the same small $b$. After $T$ rounds,
#
# $$
# \theta_T - \theta^* = \sum_{t=0}^{T-1} (\gamma L)^t\, b + (\gamma L)^T (\theta_0 - \theta^*) .
# \tag{9.14}
# $$
#
# This is an identity, not a bound. We check it on the paper's simulation, where $\theta^*$ and all
# the rows of $\Phi$ and $\bar\Phi$ are independent Gaussian vectors in 100 dimensions, and the
# rewards are set so that $\theta^*$ is exactly right. For this check only, we add noise.

# %%
gamma, ridge = 0.99, 1e-4
sample, (star,) = linear.gaussian_sample(300, 100, rng, gamma=gamma, device=device)
noise = torch.as_tensor(rng.normal(size=300), device=device)
phi, phi_bar = sample.features[0], sample.next_features[0]

inverse = torch.linalg.inv(phi.T @ phi / 300 + ridge * torch.eye(100).to(phi))
step = gamma * inverse @ phi.T @ phi_bar / 300
b = inverse @ (phi.T @ noise / 300 - ridge * star)
error = sum(step.matrix_power(t) @ b for t in range(10)) - step.matrix_power(10) @ star

# %% tags=["hide-input"]
noisy = replace(sample, rewards=sample.rewards + noise)
thetas = linear.fitted_q_iteration(noisy, gamma=gamma, n_iterations=10, ridge=ridge)
agree("Identity: the sum of powers is the error of fitted Q-iteration", thetas[0, -1] - star, error)

# %% [markdown]
# Everything depends on the powers of $\gamma L$. They die out exactly when its **spectral radius**,
# the largest modulus of an eigenvalue, is below 1.
#
# The simulation looks as safe as can be. There is no noise and no shift: features and next features
# have the same distribution. They are also independent, so with unlimited data $L$ would be zero.
# Predict first: with 100 unknowns, are 150 noiseless samples enough?


# %% tags=["hide-input"]
def simulate(n, rounds=60):
    options = {"gamma": gamma, "n_repeats": n_simulations, "device": device}
    sample, star = linear.gaussian_sample(n, 100, rng, **options)
    thetas = linear.fitted_q_iteration(sample, gamma=gamma, n_iterations=rounds, ridge=ridge)
    powers = [gamma * linear.amplification(sample, ridge=ridge)]
    for _ in range(rounds - 1):
        powers.append(powers[-1] @ powers[0])
    return {
        "error": (thetas - star[:, None]).norm(dim=-1).cpu(),
        "power": torch.stack([torch.linalg.matrix_norm(x) for x in powers], 1).cpu(),
        "radius": linear.spectral_radius(powers[0]).cpu(),
        "norm": torch.linalg.matrix_norm(powers[0], 2).cpu(),
    }


runs = {n: simulate(n) for n in (100, 150, 200, 400)}

fig, axes = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True)
for (n, run), shade in zip(runs.items(), plt.cm.viridis(np.linspace(0, 0.85, 4)), strict=True):
    for ax, name in zip(axes, ("error", "power"), strict=True):
        lines = ax.semilogy(np.arange(1, 61), run[name].T, color=shade, lw=0.9)
    lines[0].set_label(f"$N = {n}$")
axes[0].set(title="The error $\\|\\theta_t - \\theta^*\\|$", ylim=(1e-6, 1e14), xlabel="round $t$")
axes[0].set(ylabel=f"size, in each of {n_simulations} runs")
axes[1].set(title=r"The operator $\|(\gamma L)^t\|_F$", xlabel="round $t$")
fig.legend(loc="outside right center")
figure(
    "9.8",
    "Fitted Q-iteration with 100 Gaussian features and no noise.",
    alt="Two alike panels. With 100 or 150 samples every line climbs steeply, with 200 they go "
    "either way, and with 400 all fall.",
)

radii = pd.DataFrame(
    {
        "median radius": {n: run["radius"].median().item() for n, run in runs.items()},
        "rule of thumb": {n: gamma * (100 / (n - 100)) ** 0.5 for n in runs if n > 100},
        "median norm": {n: run["norm"].median().item() for n, run in runs.items()},
    }
).rename_axis("N")
record(gaussian=radii, digits=3)
few = torch.cat([runs[100]["error"], runs[150]["error"]])
claim("With N <= 150 every run diverges: least log10 error", few[:, -1].min().log10(), above=4)
claim(
    "With N = 400 every run converges: largest error", runs[400]["error"][:, -1].max(), below=0.01
)
claim(
    "For N > d the radius is within 15% of gamma sqrt(d / (N - d))",
    (radii["median radius"] / radii["rule of thumb"] - 1).abs().max(),
    below=0.15,
    **full,
)

# %% [markdown]
# The error follows the operator, up or down. (Where it levels off, what is left is the bias of the
# ridge.) The *distributions* have no shift, but a small *sample* does: by chance it is thin in some
# direction, and the next features are not. The radius is roughly $\gamma \sqrt{d / (N - d)}$, so
# the tide turns near $N = 2d$.
#
# > **Common mistake.** A *norm* above 1 does not prove divergence. At $N = 400$ one round can
# > lengthen an error, as the last column shows, and still every run converges. The opposite mistake
# > is as bad. On the hard instance each round moves an error one level back. After $H$ rounds it
# > is gone, so the radius is zero, and we saw how it grows before then. The radius decides
# > *whether* the iteration settles. The size of the powers decides what becomes of the noise.
#
# ### Completeness, with a discount
#
# With complete features and unlimited data, each round is a true Bellman backup, which shrinks the
# largest error by $\gamma$. From $\theta_0 = 0$, with no ridge, and for *any* data with an
# invertible $\Lambda$,
#
# $$
# \max_{s, a} \big|\hat Q_T - Q^\pi\big| \le \frac{\gamma^T\, r_{\max}}{1 - \gamma} . \tag{9.15}
# $$
#
# Lemma 4.2 of [Wang, Wu, Salakhutdinov and Kakade (2021)](bibliography.md#wang2021instabilities)
# carries this over to finite samples: with coverage, a polynomial number of them gives a small
# error with high probability. Its constants are not specified either, so we test (9.15) instead. A
# *linear MDP*, whose rewards and transitions are linear in $\phi$, is always complete. We draw
# twenty, each with five features and very lopsided data.


# %% tags=["hide-input"]
def share_of_bound(problem):
    weights = torch.as_tensor(rng.dirichlet(np.full(60, 0.3)), device=device).view(20, 3)
    (exact,) = replace(problem, data=weights).population()
    thetas = linear.fitted_q_iteration(exact, gamma=0.9, n_iterations=50)
    q = mdp.q_values(problem.mdp, problem.target, gamma=0.9)
    errors = (problem.features @ thetas.T - q[..., None]).abs().amax((0, 1))
    return (errors / (0.9 ** torch.arange(1, 51).to(q) * problem.mdp.rewards.max() / 0.1)).max()


complete = [linear.linear_mdp(20, 3, 5, rng, gamma=0.9).to(device) for _ in range(20)]
claim(
    "In linear MDPs the error stays within gamma^T r_max / (1 - gamma): largest share of it",
    max(map(share_of_bound, complete)),
    below=1,
)

# %% [markdown]
# > **Common mistake.** The lemma is not a certainty, and it does not hold without coverage.
# > Completeness is a property of expectations, and a small sample can still diverge. Data that miss
# > a direction do not determine $\theta$ at all, and the library says so instead of guessing.
#
# Here are both failures in those linear MDPs: the share of samples of $N$ rows whose radius is
# above 1, and then a sample of only four rows.


# %% tags=["hide-input"]
def share_diverging(n):
    samples = (problem.sample(n, rng, n_repeats=100)[0] for problem in complete)
    operators = torch.cat([linear.amplification(sample, ridge=1e-6) for sample in samples])
    return (0.9 * linear.spectral_radius(operators) > 1).double().mean().item()


record(share_diverging=pd.Series({f"N = {n}": share_diverging(n) for n in (6, 12, 100)}))
try:
    linear.fitted_q_iteration(complete[0].sample(4, rng)[0], gamma=0.9, n_iterations=50)
except orlbook.InputError as refusal:
    print(refusal)

# %% [markdown]
# ### Features from a trained network
#
# Now a control problem, and features that a practitioner would be proud of. The target is the
# expert that swings up the pendulum of [chapter 4](04_distribution_shift.ipynb). We give fitted
# Q-iteration a log of the expert's own episodes. Then we *add* foreign episodes, of random actions,
# and take nothing away. Every added row is a true transition of the same pendulum.
#
# The pendulum is deterministic, so we can find the true $Q^\pi$ of any row by playing on from it.
# We train networks to predict that, and freeze each one's last hidden layer as the features. Some
# see only the expert's rows. As a control, others see all the rows. For comparison we also take
# **random Fourier features** ([Rahimi and Recht, 2007](bibliography.md#rahimi2007)), cosines of
# random projections, which are trained for nothing. The experiment follows [Wang, Wu, Salakhutdinov
# and Kakade (2021)](bibliography.md#wang2021instabilities), on a much smaller task and with far
# fewer samples.

# %% tags=["hide-input", "nbval-ignore-output"]
pendulum_rng = np.random.default_rng([seed, 1])
expert = control.logging_policy("Pendulum-v1", "expert").deterministic()
flail = control.logging_policy("Pendulum-v1", "random")


def episodes(policy, n):
    return control.rollout("Pendulum-v1", policy, n, pendulum_rng, sample=True, max_steps=120)


def inputs(state, action):
    return torch.as_tensor(np.hstack([state, action]) / [1, 1, 4, 2], device=device)


def labeled(log):
    """Inputs, and Q by Gymnasium's equations. The expert soon balances, at no further cost."""
    (cos, sin, speed), torque, q = log.state.double().T, log.action[:, 0].double(), 0
    angle = torch.atan2(sin, cos)
    for t in range(120):
        q = q - gamma**t * (torch.atan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed = (speed + 0.05 * (15 * sin + 3 * torque)).clamp(-8, 8)
        angle = angle + 0.05 * speed
        cos, sin = angle.cos(), angle.sin()
        torque = expert.mode(torch.stack([cos, sin, speed], 1))[:, 0].clamp(-2, 2)
    return inputs(log.state, log.action), q.to(device)


own, foreign = episodes(expert, n_episodes).to_frame(), episodes(flail, 9 * n_episodes).to_frame()
foreign["episode"] += n_episodes
mixed = orlbook.read_log(pd.concat([own, foreign]))
(x_own, q_own), (x_test, q_test) = (labeled(episodes(expert, 2 * n_episodes)) for _ in range(2))
(x_mixed, q_mixed), mixed = labeled(mixed), mixed.to(device)


def trained_features(x, q):
    network = fitting.MLP([4, 64, 64, 1], pendulum_rng, members=n_maps).to(device)

    def loss(rows):
        return (network(x[rows].float())[..., 0] - q[rows].float() / 50).square().mean(-1)

    def batch():
        return torch.as_tensor(pendulum_rng.integers(len(x), size=128), device=device)

    objective = fitting.Objective("Q", loss, list(network.parameters()), learning_rate=0.01)
    fitting.Trainer([objective], batch, decay_steps=steps).run(steps)
    return [linear.network_features(network, member=i) for i in range(n_maps)]


def misfit(phi, x, q):
    return (phi(x) @ fitting.least_squares(phi(x), q, ridge=1e-6) - q).square().mean().sqrt().item()


maps = {
    "Trained on the expert's rows": trained_features(x_own, q_own),
    "Trained on all rows": trained_features(x_mixed, q_mixed),
    "Random Fourier": [linear.fourier_features(4, 64, pendulum_rng) for _ in range(n_maps)],
}
tests = {"misfit on the expert's rows": (x_test, q_test), "on the mixed log": (x_mixed, q_mixed)}
misfits = {
    kind: {name: np.median([misfit(phi, *test) for phi in phis]) for name, test in tests.items()}
    for kind, phis in maps.items()
}
record(misfit=pd.DataFrame(misfits).T, spread_of_q=q_test.std(), digits=2, tolerance=25)

# %% [markdown]
# The table says how far each kind is from realizable: the root mean squared error of the best
# linear fit to the *true* $Q$. None is exact, and all fit the mixed log less well. For scale,
# `spread_of_q` is the error of the best constant guess on the expert's rows. Now we let fitted
# Q-iteration find its own weights, and score them on fresh episodes of the expert. Predict first:
# does more data help?

# %% tags=["hide-input", "nbval-ignore-output"]
added = [0, 1, 3, 9]  # foreign episodes for each of the expert's


def on_pairs(phi):
    return lambda state, action: phi(inputs(state, action))


def errors_by_round(phi):
    whole, _ = linear.from_log(mixed, expert, on_pairs(phi), pendulum_rng)
    columns, thetas = (whole.features, whole.rewards, whole.next_features), []
    for k in added:
        sample = linear.Sample(*(x[: (1 + k) * len(own)] for x in columns))
        thetas.append(linear.fitted_q_iteration(sample, gamma=gamma, n_iterations=300, ridge=1e-6))
    return (torch.stack(thetas) @ phi(x_test).T - q_test).square().mean(-1).sqrt().cpu()


curves = {kind: torch.stack(list(map(errors_by_round, phis))) for kind, phis in maps.items()}

fig, axes = plt.subplots(1, 3, figsize=(10, 3.8), sharey=True)
shades = plt.cm.viridis(np.linspace(0.85, 0, 4))
for ax, (kind, errors) in zip(axes, curves.items(), strict=True):
    for k, shade, each in zip(added, shades, errors.unbind(1), strict=True):
        ax.semilogy(np.arange(1, 301), each.T, color=shade, lw=0.6, alpha=0.35)
        ax.semilogy(np.arange(1, 301), each.median(0).values, color=shade, lw=2.4, label=k)
    ax.axhline(q_test.std().item(), color="k", ls=":", lw=1, label="a constant guess")
    ax.set(title=kind, xlabel="round $t$")
axes[0].set(ylabel="root mean squared error of $\\hat Q$", ylim=(2, 2e4))
title = "foreign episodes for each own one"
fig.legend(*ax.get_legend_handles_labels(), title=title, loc="outside lower center", ncols=5)
figure(
    "9.9",
    f"Fitted Q-iteration on the pendulum, with {n_maps} feature maps of each kind. Thick lines "
    "are medians.",
    alt="Three panels. With no foreign data the error falls and stays low. With foreign data "
    "it falls at first and then turns upwards. Only for features trained on all the rows does "
    "it stay well below the error of a constant guess.",
)

final = {kind: errors[..., -1].median(0).values for kind, errors in curves.items()}
final = pd.DataFrame(final, pd.Index(added, name="foreign data"))
record(log10_median_error=np.log10(final), digits=2, tolerance=1.5)
claim(
    "On the expert's own log, every kind of features has under half the error of a constant",
    final.loc[0].max() / q_test.std(),
    below=0.5,
    **full,
)
claim(
    "Nine times as much foreign data more than triples the error, unless the features saw it",
    (final.loc[9] / final.loc[0]).drop("Trained on all rows").min(),
    above=3,
    **full,
)
claim(
    "Features trained on all the rows end there with under half the error of either other kind",
    final.loc[9, "Trained on all rows"] / final.loc[9].drop("Trained on all rows").min(),
    below=0.5,
    **full,
)

# %% [markdown]
# On the expert's own log the iteration settles near the truth. In the outer panels the same
# features, with the same rows *and more*, do far worse. At the default seed, with nine foreign
# episodes for each own one, their medians end above a constant guess. See how the curves first
# fall, while the rewards spread backwards, and only then turn. The regression must now fit the
# foreign rows as well. What it gets wrong at the expert's actions is fed back as the next target,
# round after round.
#
# Foreign rows bring both more shift and more misfit, so this is not a failure of *exactly*
# realizable features. But neither is it misfit alone. At the default seed, the outer panels'
# largest median errors are several times the misfits in the table. The iteration has built them up.
#
# The middle panel is the control. Features that were trained on all the rows escape most of the
# harm, on the very same log. They fit it somewhat better, and being other features they also have
# another $L$. This experiment does not separate the two effects. Nor is it a cure: their teacher
# was the true $Q$ of every foreign row, and whoever has that has no need to estimate it.
#
# > **Common mistake.** "Good pre-trained features make offline evaluation stable." The features in
# > the left panel work on the data that they were trained for, and fail on a wider log. Even exact
# > realizability is no guarantee, as the Gaussian simulation showed. Stability belongs to the
# > features, the policy and the data *together*.

# %% [markdown]
# ## Checking your own features
#
# There is good news in (9.14). $L$ holds no rewards and no unknown $\theta^*$, so we can
# compute it from a log before we believe any estimate. `orlbook.check_stability` takes a log, a
# policy and features. It reports the spectral radius of $\gamma L$, the shift coefficient, and the
# **amplification**: the most that any number of rounds can multiply an error in $Q$ by, as a root
# mean square over the logged rows.
#
# It also gives a verdict. That is `diverges` if the radius is 1 or more, `uncovered` if the policy
# needs a direction that the log lacks, `amplifies` if an error can grow over tenfold, and otherwise
# `stable`. We run it for every feature map, on both logs.

# %% tags=["hide-input", "nbval-ignore-output"]
logs = {"own": mixed.select(slice(n_episodes)), "mixed": mixed}
examine = partial(orlbook.check_stability, gamma=gamma, ridge=1e-6, device=device)
every_map = [phi for phis in maps.values() for phi in phis]
checks = {k: [examine(log, expert, on_pairs(phi)) for phi in every_map] for k, log in logs.items()}

peaks = pd.DataFrame({k: [c.amplification or np.inf for c in x] for k, x in checks.items()})
verdicts = {k: pd.Series([c.verdict for c in x]).value_counts() for k, x in checks.items()}
verdicts = (
    pd.DataFrame(verdicts).reindex(["stable", "amplifies", "diverges", "uncovered"]).fillna(0)
)
on_mixed = torch.cat([errors[:, -1, -1] for errors in curves.values()]).log10().numpy()
passed = pd.Series(on_mixed)[[c.verdict == "stable" for c in checks["mixed"]]]
record(log10_error_where_stable=passed.median(), digits=2, tolerance=1.5)
record(verdicts=verdicts, tolerance=0.7 * len(every_map))
claim(
    "On the expert's own log no map amplifies an error by 1.5", peaks.own.max(), below=1.5, **full
)
claim(
    "On the mixed log every map can: the least amplification", peaks.mixed.min(), above=1.5, **full
)

# %% [markdown]
# The amplification separates the two logs: it is about 1 on the expert's own, and well above on the
# mixed one. But it is above 1 there even for the features trained on all the rows, whose estimates
# were good. It is a worst case over all errors, and not a forecast.
#
# The verdict can miss in the other direction. At the default seed most maps are `stable` on the
# mixed log, and yet their median error is worse than a constant guess. (The first number above is
# its logarithm, to base 10.) Features that misfit make a fresh error in every round, and with
# $\gamma = 0.99$ some hundred of those add up. The check can warn against features. It cannot
# certify them.
#
# Here is the whole report for the worst map. When a check fails, it names the rows after which the
# policy's action is least like anything in the log. That is where to collect more.

# %% tags=["hide-input", "nbval-ignore-output"]
worst = max(checks["mixed"], key=lambda c: c.spectral_radius)
print(worst)
record(worst_radius=worst.spectral_radius, tolerance=0.2, show=False)

# %% [markdown]
# ## Summary
#
# | We assume | Samples needed | Can a log check it? |
# |---|---|---|
# | realizability and coverage | $(d/2)^H$ on some problems, for any method | coverage only |
# | those, and low shift | polynomial, if $\prod_h C_h$ is | coverage and shift only |
# | coverage and completeness | polynomial | coverage only |
#
# - A regression is accurate where it was fitted, and bootstrapping uses it somewhere else. The
#   losses multiply from level to level.
# - The lower bound is about information. No algorithm escapes it, only a stronger assumption.
# - Fitted Q-iteration multiplies its error by $\gamma L$ in each round. Small samples and foreign
#   data can both make that grow, even with features trained for the task.
# - $L$ can be computed from the log. Look at it first.
#
# All of this is about valuing a policy that someone else chose. A *learner* may choose, and can
# prefer the policies whose shift is low. That is what the pessimism of chapters
# [6](06_conservative_q_learning.ipynb) and [7](07_model_based.ipynb) does, and it needs the log to
# cover only one good policy (Proposition 7.2). That weaker demand is called **single-policy
# concentrability**, and [chapter 12](12_pessimism.ipynb) proves why it is enough. And sometimes the
# data are ours to choose. That is the next chapter.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 9.1: how much starred data
#
# *Derive.* With a share $p$ of the data on the starred pair, find $C_h$ for $h \ge 2$. Then find a
# share, depending on $H$, that keeps $C_2 \cdots C_H$ below $e$.

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The ratio in (9.9) is largest in the direction $u$. Along it the data have $p + (1-p)/d$. The
# successors have $(1-p)/2$ more, from the plain pairs with $a_1$. So
#
# $$
# C = 1 + \frac{1-p}{2p + 2(1-p)/d} < 1 + \frac{1-p}{2p} .
# $$
#
# The right side is $1 + 1/H$ at $p = H/(H+2)$, and $(1 + 1/H)^H < e$. No fixed share below 1 will
# do for every horizon.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    products = {}
    for horizon in 3, 10, 30:
        p = horizon / (horizon + 2)
        world = linear.hard_instance(d, horizon, starred_share=p).to(device)
        later = linear.shift_coefficients(world.population(), world.start_features)[1:]
        formula = 1 + (1 - p) / (2 * p + 2 * (1 - p) / d)
        products[horizon] = {
            "C": later[0].item(),
            "formula": formula,
            "product": later.prod().item(),
        }
    record(safe_share=pd.DataFrame(products).T.rename_axis("horizon"))

# %% [markdown]
# ### Exercise 9.2: rows that repair
#
# *Derive.* In [chapter 2](02_off_policy_evaluation.ipynb), a state with the feature ½ led to an
# absorbing state with the feature 1, and FQE diverged because only the first was logged. With
# $\gamma = 0.9$ and ten rows from the first state, how many rows from the second does it take to
# repair that?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# With $k$ such rows, (9.13) gives $L = (10/2 + k)/(10/4 + k)$, and $0.9\, L < 1$ needs $k > 20$.
# The policy's own episodes spend nearly all their time in the second state, and the log must begin
# to resemble them.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def radius_with(k):
        rows = pd.DataFrame(
            {"state": [0] * 10 + [1] * k, "action": 0, "reward": 0.0, "next_state": 1}
        )
        log = orlbook.read_log(rows.assign(terminated=False, truncated=True))
        found = orlbook.check_stability(log, [[1.0], [1.0]], [[[0.5]], [[1.0]]], gamma=0.9)
        return {"radius": found.spectral_radius, "verdict": found.verdict}

    record(repair=pd.DataFrame({k: radius_with(k) for k in (0, 10, 19, 21, 90)}).T.rename_axis("k"))

# %% [markdown]
# ### Exercise 9.3: will it settle?
#
# *Implement.* Write the spectral radius of $\gamma L$, with no ridge.


# %% tags=["exercise"]
def iteration_radius(phi, phi_bar, gamma):
    """phi and phi_bar are [N, d] features and next features."""
    raise NotImplementedError


check(iteration_radius)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The factors $1/N$ cancel. $L$ is not symmetric, so its eigenvalues can be complex, and it is their
# modulus that counts.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def iteration_radius(phi, phi_bar, gamma):
        operator = torch.linalg.solve(phi.T @ phi, phi.T @ phi_bar)
        return gamma * torch.linalg.eigvals(operator).abs().max()

    check(iteration_radius)

# %% [markdown]
# ### Exercise 9.4: solve, do not iterate
#
# *Implement.* If (9.12) has a fixed point, we can solve for it. That method is called LSTD. Write
# it, with no ridge, and try it on the Gaussian simulation with $N = 150$, where the iteration
# diverges. Does this beat the lower bound?


# %% tags=["exercise"]
def lstd(phi, rewards, phi_bar, gamma):
    """[d] weights."""
    raise NotImplementedError


check(lstd)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The fixed point solves $\Phi^\top (\Phi - \gamma \bar\Phi)\, \theta = \Phi^\top r$, which needs
# only that no eigenvalue of $\gamma L$ equals 1. With no noise it is exact. So divergence belongs
# to the algorithm. But this does not beat the lower bound. On the hard instance LSPE already is the
# fixed point, and its variance belongs to the problem.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def lstd(phi, rewards, phi_bar, gamma):
        return torch.linalg.solve(phi.T @ (phi - gamma * phi_bar), phi.T @ rewards)

    check(lstd)
    sample, star = linear.gaussian_sample(150, 100, rng, gamma=gamma, device=device)
    iterated = linear.fitted_q_iteration(sample, gamma=gamma, n_iterations=30)[0, -1]
    solved = lstd(sample.features[0], sample.rewards[0], sample.next_features[0], gamma)
    record(
        error_of_iterating=(iterated - star).norm(), lstd_is_exact=solved.allclose(star, atol=1e-6)
    )

# %% [markdown]
# ### Exercise 9.5: a ridge to the rescue
#
# *Break.* A ridge shrinks every $\hat\theta_h$, so surely it can cancel the amplification. What
# will it do on the hard instance with $H = 8$ and $N = 800$, in *both* worlds?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# It removes the noise and the signal alike. With a large ridge the estimate is always near 0, which
# is perfect in one world and off by 1 in the other. No choice of ridge is good in both, as
# Proposition 9.1 says.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    ridged = {
        strength: {
            f"worth {value}": (estimates(world, 800, strength) - value).square().mean().item()
            ** 0.5
            for value, world in enumerate(two_worlds(d, 8))
        }
        for strength in (0, 20, 50, 100, 200)
    }
    record(error_by_ridge=pd.DataFrame(ridged).T.rename_axis("ridge"), digits=3)

# %% [markdown]
# ### Exercise 9.6: one more feature
#
# *Break.* Adding a feature can never spoil realizability. Can it spoil completeness? Think of an
# MDP in which every reward is 1, and start with the constant feature alone.

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Yes. $Q$ is constant, and so is the backup of a constant. A new, random feature is not needed, but
# its backup must now be linear too, and it is not. A richer class can be further from complete.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    world = tasks.random_mdp(10, 2, rng).to(device)
    world = replace(world, rewards=torch.ones_like(world.rewards))
    both = torch.as_tensor(np.dstack([np.ones((10, 2)), rng.normal(size=(10, 2))]), device=device)
    uniform, distances = world.uniform_policy(), {}
    for k in 1, 2:
        richer = linear.Problem(world, both[..., :k], uniform, uniform, gamma=0.9)
        distances[k] = {
            "from realizable": linear.realizability_error(richer).item(),
            "from complete": linear.completeness_error(richer).item(),
        }
    record(one_more_feature=pd.DataFrame(distances).T.rename_axis("features"), digits=3)

# %% [markdown]
# ## Further reading
#
# The chapter follows [Wang, Foster and Kakade (2021)](bibliography.md#wang2021limits) and [Wang,
# Wu, Salakhutdinov and Kakade (2021)](bibliography.md#wang2021instabilities), though the two dials
# are ours. [Chen and Jiang (2019)](bibliography.md#chen2019) give the standard analysis of fitted
# Q-iteration under completeness and concentrability, and conjecture that realizability cannot
# replace completeness. [Foster et al. (2022)](bibliography.md#foster2022) prove it: without
# completeness, even good coverage of the *states* is not enough.

# %% tags=["hide-input"]
conclude()
