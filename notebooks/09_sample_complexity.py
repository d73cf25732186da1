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
# *no* method can value a policy over twenty steps from a trillion samples. You will then find the
# two conditions that rule such problems out, and leave with a test for your own features and logs.
#
# Needs: chapters 1 and 2, and eigenvalues. Reading time: one hour.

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
from orlbook.book import claim, conclude, record, setup, sliders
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
# answer.
#
# **Realizability.** At each level, $Q^\pi_h(s, a) = \phi(s, a)^\top \theta_h$ for some $\theta_h$,
# exactly.
#
# Second, that the data say something about every coordinate of $\theta_h$. The amount of data in a
# unit direction $x$ is the mean of $(\phi^\top x)^2$, which is $x^\top \Lambda_h x$ for the
# **covariance**
#
# $$
# \Lambda_h = \mathbb{E}_{\mu_h}\big[\phi\, \phi^\top\big].
# $$
#
# The worst direction has the smallest eigenvalue. The $d$ eigenvalues add up to the mean of
# $\|\phi\|^2$, which is at most 1, so the most that we can ask is an even split.
#
# **Coverage.** The smallest eigenvalue of $\Lambda_h$ is $1/d$.
#
# For a single regression these two wishes settle everything. If the noise has variance 1, the
# least-squares prediction at *any* $\phi$, logged or not, is unbiased, and its variance is
#
# $$
# \frac{\phi^\top \Lambda^{-1} \phi}{N} \le \frac{d}{N} .
# $$
#
# Valuing a policy is just $H$ such regressions, one after another. Predict first: does that cost
# $H$ times as many samples, or $H^2$ times, or more?
#
# ## The hard instance
#
# This construction is due to Wang, Foster and Kakade (2021). Let $m = d/2$. Each level has $m$
# *plain* states and one *starred* state, and episodes start in the first starred state. Action
# $a_1$ always leads to the next starred state, and $a_2$ leads straight ahead. The target policy
# always takes $a_1$.

# %%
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
plt.show()

# %% [markdown]
# Each of the $d$ plain pairs of a level has a unit vector to itself: $e_1, \dots, e_m$ for $a_1$,
# and $e_{m+1}, \dots, e_d$ for $a_2$. The data are spread evenly over those pairs, so
# $\Lambda_h = I/d$. The starred state is never logged. For both actions its feature is
#
# $$
# u = \frac{e_1 + \dots + e_m}{\sqrt m} .
# $$
#
# This innocent vector is the whole trick. It has length 1, like the others. But if a linear
# function equals $c$ at each of $e_1, \dots, e_m$, then at $u$ it equals $\sqrt m\, c$.
#
# The plain states pay nothing until the last level, where they toss a coin for $\pm 1$, with a tiny
# mean $r_0$. Now work backwards. At level $H$ the plain pairs are worth $r_0$, so linearity demands
# that the star be worth $\sqrt m\, r_0$. One level earlier the plain $a_1$ pairs lead to that star,
# so *they* are worth $\sqrt m\, r_0$, and linearity demands that their own star be worth
# $m\, r_0$. We give the starred states just the rewards that make this come true. At the start,
#
# $$
# J = m^{H/2}\, r_0 .
# $$
#
# So there are two worlds. In one, $r_0 = 0$ and the policy is worth 0. In the other,
# $r_0 = m^{-H/2}$ and it is worth 1. No reward in either exceeds 1 in size. Let us check that both
# wishes are granted, and not only for the target but for any policy.

# %%
problem = linear.hard_instance(d, 6).to(device)
others = (replace(problem, target=tasks.random_policy(problem.mdp, rng)) for _ in range(20))
misfit = max(map(linear.realizability_error, others))
least = torch.stack([linear.coverage(level.covariance) for level in problem.population()])

record(value=problem.value(), largest_reward=problem.mdp.rewards.abs().max(), coverage=least.min())
claim("For twenty random policies, regressing Q on the features leaves nothing", misfit, below=1e-9)
claim("Coverage is 1/d at every level", (least - 1 / d).abs().max(), below=1e-9)

# %% [markdown]
# ### Watching it bite
#
# The natural method is **least-squares policy evaluation** (LSPE), which is chapter 2's FQE with
# one linear fit for each level. Write $\bar\phi = \phi(s', \pi(s'))$ for the **next features**.
# Starting from $\hat\theta_{H+1} = 0$,
#
# $$
# \hat\theta_h = \Big(\sum \phi\, \phi^\top + \lambda I\Big)^{-1}
# \sum \phi\, \big(r + \bar\phi^\top \hat\theta_{h+1}\big),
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

torch.testing.assert_close(theta, linear.lspe(levels)[0, 0])
record(one_estimate=problem.start_features @ theta, exact=problem.value())

# %% [markdown]
# We can say exactly what this estimate is. The last regression averages coin tosses, and every
# earlier one passes the result on, times $\sqrt m$. So $\hat J$ is $m^{H/2}$ times the mean of the
# $N/2$ tosses that follow $a_1$. It is unbiased. But what magnifies the signal magnifies the noise:
#
# $$
# \operatorname{Var} \hat J = \frac{2\, m^H\, (1 - r_0^2)}{N} .
# $$


# %%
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
plt.show()

# %%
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
# Whoever can estimate $J$ to within ½ can tell which coin it is. And the best way to tell two coins
# apart is known (Neyman and Pearson, 1933). The **likelihood-ratio test** picks the one under which
# the tosses are more probable. With $k$ heads in $N$ tosses, it picks the biased coin when
#
# $$
# k \log(1 + r_0) + (N - k) \log(1 - r_0) > 0 .
# $$
#
# No rule is wrong less often, on average over the two worlds. The count $k$ is binomial, so the
# library can compute that error exactly. Here it is beside a simulation.

# %%
r0, wrong = m**-2, []
for value, world in enumerate(two_worlds(d, 4)):
    last = world.sample(800, rng, n_repeats=n_repeats)[-1]
    log_ratio = (last.counts * torch.log1p(r0 * last.rewards)).sum(-1)
    wrong.append((log_ratio > 0) != value)

simulated, exact = torch.cat(wrong).double().mean(), linear.likelihood_ratio_error(800, bias=r0)
assert abs(simulated - exact) < 5 * (exact * (1 - exact) / (2 * n_repeats)) ** 0.5
record(simulated_error=simulated, exact_error=exact, digits=3)

# %% [markdown]
# The mean of $N$ tosses wobbles by $1/\sqrt N$, so a bias of $r_0$ shows only when $N$ is about
# $1/r_0^2 = m^H$. That is the theorem.
#
# **Lower bound** (Wang, Foster and Kakade, 2021, Theorem 4.1). *Even with coverage at every level,
# and realizability for every policy, any algorithm needs on the order of $(d/2)^H$ samples, on some
# MDP, to find a policy's value to within a constant with probability 0.9.*
#
# Let us measure it. For each method we search for the least $N$ at which it names the right world
# nine times in ten. LSPE says "worth 1" when its estimate exceeds ½.


# %%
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

# %%
fig, ax = plt.subplots()
for k, table in sizes.items():
    ax.semilogy(table["LSPE"], "o-", color=plots.color("dm"))
    ax.semilogy(table["best test"], "s-", color=plots.color("truth"))
    ax.semilogy(horizons, (k / 2) ** horizons, ":", color="0.4")
    ax.text(horizons[-1] + 0.25, table["best test"].iloc[-1], f"$d = {k}$", va="center")
ax.legend(["LSPE", "likelihood-ratio test (exact)", "$(d/2)^H$"])
ax.set(xlabel="horizon $H$", ylabel="samples needed at each level", xlim=(1.5, 13.3))
plt.show()

# %%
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

# %% [markdown]
# On a logarithmic axis the lines are straight, and parallel. LSPE needs about twice the samples of
# the best test, because it ignores the tosses that follow $a_2$. That factor of two is all that
# cleverness can win. The information is not in the data.
#
# In JupyterLab the next figure has sliders for $d$ and $H$. Choose a budget of samples that you
# could really collect, and see how soon it stops being better than a guess.


# %%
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

# %% [markdown]
# > **Common mistakes.** The instance is often called a *deterministic* MDP. Its transitions are,
# > but its rewards are not: replace the coin by its mean, and one sample of each pair gives the
# > exact value. *Feature* coverage is not *state* coverage: the target spends all its time in
# > states that have no data. And the data are *not* episodes from the start state. Those would run
# > along the stars, and a single one would give the answer away.

# %%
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
# \bar\Lambda_{h+1} = \mathbb{E}_{\mu_h}\big[\bar\phi\, \bar\phi^\top\big] .
# $$
#
# ($\bar\Lambda_1$ comes from the start.) If $\hat\theta_h$ is off by a vector $x$, its mean squared
# error is $x^\top \Lambda_h x$ where it was fitted, and $x^\top \bar\Lambda_h x$ where it is used.
# The **shift coefficient** is the worst ratio of the two,
#
# $$
# C_h = \max\Big(1,\ \max_x \frac{x^\top \bar\Lambda_h\, x}{x^\top \Lambda_h\, x}\Big),
# \qquad \text{so that} \qquad \bar\Lambda_h \preceq C_h \Lambda_h .
# $$
#
# It plays the part of chapter 3's density ratio, for directions instead of states. The ratio is
# largest at the top eigenvector of $\Lambda_h^{-1} \bar\Lambda_h$.

# %%
population = problem.population()
fitted_on, used_on = population[1].covariance, population[0].next_covariance
by_hand = torch.linalg.eigvals(torch.linalg.solve(fitted_on, used_on)).real.max()

shifts = linear.shift_coefficients(population, problem.start_features)
torch.testing.assert_close(shifts[1], by_hand)
record(shift=pd.Series(shifts.cpu(), [f"C_{h}" for h in range(1, 7)]))
claim(
    "On the hard instance C_1 = d, and every later C_h = m + 1",
    (shifts - shifts.new_tensor([d] + 5 * [m + 1])).abs().max(),
    below=1e-9,
)

# %% [markdown]
# Half of all successors are the starred state, so the next features pile up along $u$, where the
# data have only their even share. A factor of five sounds harmless. But follow an error backwards.
# Moving from where it was fitted to where it is used multiplies its mean square by at most $C_h$.
# The next regression is a projection, and cannot enlarge it. Then it moves again. The factors
# *multiply*, and so noise of variance 1 at the last level reaches the start with
#
# $$
# \operatorname{Var} \hat J \le \frac{C_1 C_2 \cdots C_H}{N} .
# $$
#
# This suggests a dial. Move a share of each level's data onto the target's own pair, the starred
# state with $a_1$, and the $C_h$ fall towards 1. We use the world that is worth 0, so that all that
# we see is noise.


# %%
def turn(dial, settings):
    """LSPE's error at each horizon, and the product of the shift coefficients."""
    errors, products = {}, {}
    for setting in settings:
        worlds = [linear.hard_instance(d, h, value=0, **{dial: setting}).to(device) for h in depths]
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
    plt.show()


depths = [2, 4, 8, 12, 16]
by_share, share_products = turn("starred_share", [0, 0.05, 0.2, 0.5, 0.9])
draw_dial(by_share, "share of data on the target's pair")

# %%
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
    "At every share and horizon, N times the mean squared error is below the product of the C_h",
    (8000 * by_share**2 / share_products).max().max(),
    below=1,
    **full,
)

# %% [markdown]
# The dial changes the *base* of the exponential. Any fixed $C_h > 1$ allows trouble at some
# horizon, and we are safe when $C_h$ is within about $1/H$ of 1. That is a strong demand: the data
# must look almost like the target's own. (This dial is about LSPE only. A method that knew our
# construction could read the answer off a single starred reward.)
#
# The general theorem allows random features and noise at every level, and pays for that with a
# ridge and a slower rate.
#
# **Upper bound** (the same paper, Theorem 5.2). *Let $\pi$ be realizable by
# $\theta_1, \dots, \theta_H$, each of length at most $H \sqrt d$, and let
# $\lambda = c'\, H \sqrt{d \log(dH/\delta)\, N}$. With probability at least $1 - \delta$,*
#
# $$
# (\hat J - J)^2 \le c\, \Big(\prod_h C_h\Big)\, d\, H^5 \sqrt{\frac{d \log(dH/\delta)}{N}} .
# $$
#
# The constants $c$ and $c'$ are not specified, so no experiment can confirm or refute the bound
# itself. We can look only at its *scaling*. Take $c' = 1$, $\delta = 0.1$ and six levels, in the
# world that is worth 1.


# %%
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
plt.show()
record(log10_squared_error=np.log10(by_n), show=False)
claim(
    "With the theorem's ridge, the squared error ends up falling faster than 1 / sqrt(N)",
    np.log10(by_n.iloc[-1] / by_n.iloc[-3]).max() / 2,
    below=-0.5,
)

# %% [markdown]
# On small samples the ridge shrinks the estimate to nothing, and the error is the whole value.
# Later the squared error falls like $1/N$, which is faster than the bound promises. Lower shift
# moves the whole curve down.
#
# > **Common mistakes.** The bound is on the *squared* error, and it has one $\theta_h$ for each of
# > the $H$ levels, not for each of the $d$ features. And $\bar\Lambda \preceq C \Lambda$ compares
# > the two matrices in every *direction*, not entry by entry. Here $\Lambda$ is zero off its
# > diagonal and $\bar\Lambda$ is not, so entry by entry no $C$ would do.

# %%
slack = shifts[1] * fitted_on - used_on
record(least_entry_of_slack=slack.min(), its_least_eigenvalue=torch.linalg.eigvalsh(slack)[0])

# %% [markdown]
# ## Second way out: completeness
#
# Instead of better data, we can ask for better features. Realizability says that the backup of the
# *true* $Q_{h+1}$ is linear. But LSPE backs up an *estimate*, error and all. So ask for more.
#
# **Policy completeness.** For *every* $\theta$, the backup
# $r(s, a) + \gamma\, \mathbb{E}[\bar\phi^\top \theta \mid s, a]$ is again linear in $\phi(s, a)$.
#
# Then each regression, given enough data, returns the true backup at every pair, logged or not. A
# true backup averages the next values, and an average is never larger than its largest term. Errors
# may add up, but they cannot multiply.
#
# The hard instance is not complete. Under $a_1$, plain and starred states all lead to the same
# place, so an error there changes all their backups by the same $c$. Yet a linear function that
# rises by $c$ at the plain pairs must rise by $\sqrt m\, c$ at the star. This gives a second dial.
# Let the starred feature be $\kappa$ times the *mean* of $e_1, \dots, e_m$, and adjust the starred
# rewards to keep $Q$ linear. The hard instance has $\kappa = \sqrt m = 2$, and at $\kappa = 1$ the
# features are complete. The data are never touched.

# %%
by_stretch, stretch_products = turn("stretch", [2, 1.5, 1.25, 1.1, 1])
draw_dial(by_stretch, "stretch $\\kappa$")

# %%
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
# way out. But see how little it takes to lose it. And to measure either distance we needed the
# whole MDP: a log cannot tell what happens at the pairs that it lacks.
#
# ## Error amplification
#
# The hard instance was built to be nasty. Does the same thing happen by accident? We follow Wang,
# Wu, Salakhutdinov and Kakade (2021) to the usual setting, with a discount, one sample and one
# $\theta$. Stack the $N$ features as the rows of $\Phi$, and the next features in $\bar\Phi$.
# **Fitted Q-iteration** for a fixed policy, which is linear FQE, repeats
#
# $$
# \theta_t = \hat\Lambda^{-1}\, \frac{\Phi^\top (r + \gamma\, \bar\Phi\, \theta_{t-1})}{N},
# \qquad \hat\Lambda = \frac{\Phi^\top \Phi}{N} + \lambda I .
# $$
#
# (This $\lambda$ is added after averaging, unlike LSPE's.) Let $\theta^*$ be the truth, and
# $\xi = r + \gamma \bar\Phi \theta^* - \Phi \theta^*$ the noise in the targets. Subtract $\theta^*$
# from both sides:
#
# $$
# \theta_t - \theta^* = \gamma L\, (\theta_{t-1} - \theta^*) + b,
# \qquad L = \hat\Lambda^{-1}\, \frac{\Phi^\top \bar\Phi}{N},
# \qquad b = \hat\Lambda^{-1} \Big(\frac{\Phi^\top \xi}{N} - \lambda\, \theta^*\Big).
# $$
#
# Each round multiplies the old error by $\gamma L$ and adds the same small $b$. After $T$ rounds,
#
# $$
# \theta_T - \theta^* = \sum_{t=0}^{T-1} (\gamma L)^t\, b + (\gamma L)^T (\theta_0 - \theta^*) .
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

noisy = replace(sample, rewards=sample.rewards + noise)
thetas = linear.fitted_q_iteration(noisy, gamma=gamma, n_iterations=10, ridge=ridge)
torch.testing.assert_close(step, gamma * linear.amplification(sample, ridge=ridge)[0])
claim("The error identity holds to rounding", (thetas[0, -1] - star - error).norm(), below=1e-9)

# %% [markdown]
# Everything depends on the powers of $\gamma L$. They die out exactly when its **spectral radius**,
# the largest modulus of an eigenvalue, is below 1.
#
# The simulation looks as safe as can be. There is no noise and no shift: features and next features
# have the same distribution. They are also independent, so with unlimited data $L$ would be zero.
# Predict first: with 100 unknowns, are 150 noiseless samples enough?


# %%
def simulate(n, rounds=60):
    options = {"gamma": gamma, "n_repeats": n_simulations, "device": device}
    sample, star = linear.gaussian_sample(n, 100, rng, **options)
    thetas = linear.fitted_q_iteration(sample, gamma=gamma, n_iterations=rounds, ridge=ridge)
    powers = [linear.amplification(sample, ridge=ridge)]
    for _ in range(rounds - 1):
        powers.append(powers[-1] @ powers[0])
    return {
        "error": (thetas - star[:, None]).norm(dim=-1).cpu(),
        "power": torch.stack([torch.linalg.matrix_norm(x) for x in powers], 1).cpu(),
        "radius": gamma * linear.spectral_radius(powers[0]).cpu(),
        "norm": gamma * torch.linalg.matrix_norm(powers[0], 2).cpu(),
    }


runs = {n: simulate(n) for n in (100, 150, 200, 400)}

# %%
fig, axes = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True)
for (n, run), shade in zip(runs.items(), plt.cm.viridis(np.linspace(0, 0.85, 4)), strict=True):
    for ax, name in zip(axes, ("error", "power"), strict=True):
        lines = ax.semilogy(np.arange(1, 61), run[name].T, color=shade, lw=0.9)
    lines[0].set_label(f"$N = {n}$")
axes[0].set(title="The error $\\|\\theta_t - \\theta^*\\|$", ylim=(1e-6, 1e14), xlabel="round $t$")
axes[0].set(ylabel=f"size, in each of {n_simulations} runs")
axes[1].set(title="The operator $\\|L^t\\|_F$", xlabel="round $t$")
fig.legend(loc="outside right center")
plt.show()

# %%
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
# > is as bad. The hard instance stops after $H$ rounds, so its radius is zero, and we saw what
# > happens to an error before then. The radius decides *whether* the iteration settles. The largest
# > power decides what becomes of the noise.
#
# ### Completeness, with a discount
#
# With complete features and unlimited data, each round is a true Bellman backup, which shrinks the
# largest error by $\gamma$. From $\theta_0 = 0$, and for *any* data with an invertible $\Lambda$,
#
# $$
# \max_{s, a} \big|\hat Q_T - Q^\pi\big| \le \frac{\gamma^T\, r_{\max}}{1 - \gamma} .
# $$
#
# Lemma 4.2 of the second paper carries this over to finite samples: with coverage, a polynomial
# number of them gives a small error with high probability. Its constants are open too, so we test
# the exact statement. A *linear MDP*, whose rewards and transitions are linear in $\phi$, is always
# complete. We draw twenty, each with very lopsided data.


# %%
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


# %%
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
# expert that swings up the pendulum of chapter 4. We run it, and train networks to predict its
# discounted return from the state and the action. Then we freeze each network's last hidden layer.
# These features were made for the very function that we want, so $Q^\pi$ is nearly linear in them.
#
# For comparison we take **random Fourier features** (Rahimi and Recht, 2007), cosines of random
# projections, which are trained for nothing. The experiment follows the second paper, on a much
# smaller task and with far fewer samples.

# %% tags=["nbval-ignore-output"]
pendulum_rng = np.random.default_rng([seed, 1])
expert = control.logging_policy("Pendulum-v1", "expert").deterministic()
flail = control.logging_policy("Pendulum-v1", "random")


def episodes(policy, n):
    return control.rollout("Pendulum-v1", policy, n, pendulum_rng, sample=True, max_steps=120)


def inputs(state, action):
    return torch.as_tensor(np.hstack([state, action]) / [1, 1, 4, 2], device=device)


def labeled(log):
    """The expert soon balances, at no further cost, so the rest of an episode gives Q."""
    rewards = log.padded(log.discounted(log.reward, gamma))
    q = rewards.flip(1).cumsum(1).flip(1).flatten() / gamma ** log.t.double()
    return inputs(log.state, log.action), q.to(device)


(x_train, q_train), (x_test, q_test) = (labeled(episodes(expert, 2 * n_episodes)) for _ in range(2))
record(spread_of_q=q_test.std(), tolerance=20)

# %%
network = fitting.MLP([4, 64, 64, 1], pendulum_rng, members=n_maps).to(device)


def loss(rows):
    return (network(x_train[rows].float())[..., 0] - q_train[rows].float() / 50).square().mean(-1)


def batch():
    return torch.as_tensor(pendulum_rng.integers(len(x_train), size=128), device=device)


objective = fitting.Objective("Q", loss, list(network.parameters()), learning_rate=0.01)
fitting.Trainer([objective], batch, decay_steps=steps).run(steps)
maps = {
    "Trained network": [linear.network_features(network, member=i) for i in range(n_maps)],
    "Random Fourier": [linear.fourier_features(4, 64, pendulum_rng) for _ in range(n_maps)],
}

# %% [markdown]
# We give fitted Q-iteration a log of the expert's own episodes. Then we *add* foreign episodes, of
# random actions, and take nothing away. Every added row is a true transition of the same pendulum,
# and it can only widen the span of the features. We score each result on fresh episodes of the
# expert. Predict first: does more data help?

# %%
own, foreign = episodes(expert, n_episodes).to_frame(), episodes(flail, 9 * n_episodes).to_frame()
foreign["episode"] += n_episodes
mixed = orlbook.read_log(pd.concat([own, foreign])).to(device)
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

# %%
fig, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True)
shades = plt.cm.viridis(np.linspace(0.85, 0, 4))
for ax, (kind, errors) in zip(axes, curves.items(), strict=True):
    for k, shade, each in zip(added, shades, errors.unbind(1), strict=True):
        ax.semilogy(np.arange(1, 301), each.T, color=shade, lw=0.6, alpha=0.35)
        ax.semilogy(np.arange(1, 301), each.median(0).values, color=shade, lw=2.4, label=k)
    ax.axhline(q_test.std().item(), color="k", ls=":", lw=1, label="a constant guess")
    ax.set(title=f"{kind}: {n_maps} maps and their median", xlabel="round $t$")
axes[0].set(ylabel="root mean squared error of $\\hat Q$", ylim=(2, 2e4))
axes[1].legend(title="foreign episodes for each own one", alignment="left", ncols=3)
plt.show()

# %% tags=["nbval-ignore-output"]
final = {kind: errors[..., -1].median(0).values for kind, errors in curves.items()}
final = pd.DataFrame(final, pd.Index(added, name="foreign data"))
record(log10_median_error=np.log10(final), digits=2, tolerance=1.5)
claim(
    "On the expert's own log, both kinds of features have under half the error of a constant",
    final.loc[0].max() / q_test.std(),
    below=0.5,
    **full,
)
claim(
    "Adding nine times as much foreign data more than triples the error of both",
    (final.loc[9] / final.loc[0]).min(),
    above=3,
    **full,
)

# %% [markdown]
# On the expert's own log the iteration settles near the truth. The same features, with the same
# rows *and more*, end up worse than a constant guess. See how every curve first falls, while the
# rewards spread backwards, and only then turns. The regression must now fit the foreign rows as
# well. What it gets wrong at the expert's actions is fed back as the next target, round after
# round. Most runs settle on a wrong answer, and the odd one keeps climbing.
#
# > **Common mistake.** "Good pre-trained features make offline evaluation stable." Training buys
# > realizability at best, and that was never enough. Stability belongs to the features, the policy
# > and the data *together*.
#
# ## Checking your own features
#
# There is good news in the identity. $L$ holds no rewards and no unknown $\theta^*$, so we can
# compute it from a log before we believe any estimate. `orlbook.check_stability` takes a log, a
# policy and features. It reports the spectral radius of $\gamma L$, the shift coefficient, and the
# **amplification**: the most that any number of rounds can multiply an error in $Q$ by, as a root
# mean square over the logged rows.

# %% tags=["nbval-ignore-output"]
logs = {"own": mixed.select(slice(n_episodes)), "mixed": mixed}
check = partial(orlbook.check_stability, gamma=gamma, ridge=1e-6, device=device)
every_map = [phi for phis in maps.values() for phi in phis]
checks = {k: [check(log, expert, on_pairs(phi)) for phi in every_map] for k, log in logs.items()}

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
# The amplification separates the two logs cleanly: it is about 1 on the expert's own, and well
# above on the mixed one. The verdict is coarser. `stable` says only that no error is blown up
# *tenfold*, and many maps earn it on the mixed log although their estimates are useless (the first
# number is the logarithm of their median error). Features that misfit make a fresh error in every
# round, and with $\gamma = 0.99$ some hundred of those add up. The check can reject features. It
# cannot certify them.
#
# Here is the whole report for the worst map. When a check fails, it names the rows after which the
# policy's action is least like anything in the log. That is where to collect more.

# %% tags=["nbval-ignore-output"]
worst = max(checks["mixed"], key=lambda c: c.spectral_radius)
print(worst)
record(worst_radius=worst.spectral_radius, tolerance=0.2, show=False)

# %% [markdown]
# ## Summary
#
# | We assume | Samples needed | Can a log check it? |
# |---|---|---|
# | realizability and coverage | $(d/2)^H$ on some problems, for any method | coverage only |
# | those, and low shift | polynomial, if $\prod_h C_h$ is | yes: $C_h$ |
# | coverage and completeness | polynomial | no |
#
# - A regression is accurate where it was fitted, and bootstrapping uses it somewhere else. The
#   losses multiply from level to level.
# - The lower bound is about information. No algorithm escapes it, only a stronger assumption.
# - Fitted Q-iteration multiplies its error by $\gamma L$ in each round. Small samples and foreign
#   data can both make that grow, even with features trained for the task.
# - $L$ can be computed from the log. Look at it first.
#
# Low shift is a property of the data, and sometimes the data are ours to choose. That is the next
# chapter.
#
# ## Exercises
#
# **1. Derive.** With a share $p$ of the data on the starred pair, find $C_h$ for $h \ge 2$. Which
# share keeps $C_2 \cdots C_H$ below $e$, whatever the horizon?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Only the direction u is shifted. Along it the data have p + (1 - p) / d, and the successors have
# (1 - p) / 2 more, from the plain pairs with a_1. So C = 1 + (1 - p) / (2 p + 2 (1 - p) / d), which
# is below 1 + (1 - p) / (2 p). That is 1 + 1 / H at p = H / (H + 2), and (1 + 1 / H)^H < e.
products = {}
for horizon in 3, 10, 30:
    p = horizon / (horizon + 2)
    world = linear.hard_instance(d, horizon, starred_share=p).to(device)
    later = linear.shift_coefficients(world.population(), world.start_features)[1:]
    assert (later - 1 - (1 - p) / (2 * p + 2 * (1 - p) / d)).abs().max() < 1e-9
    products[horizon] = {"share": p, "product": later.prod().item()}
record(safe_share=pd.DataFrame(products).T.rename_axis("horizon"))

# %% [markdown]
# **2. Implement.** If the iteration has a fixed point, we can solve for it instead of iterating.
# That method is called LSTD. Try it on the Gaussian simulation with $N = 150$, where the iteration
# diverges. Does this beat the lower bound?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# The fixed point solves (I - gamma L) theta = theta_1, which needs only that no eigenvalue of
# gamma L equals 1. With no noise it is exact. So divergence belongs to the algorithm. But on the
# hard instance LSPE already is the fixed point, and its variance belongs to the problem.
sample, star = linear.gaussian_sample(150, 100, rng, gamma=gamma, device=device)
thetas = linear.fitted_q_iteration(sample, gamma=gamma, n_iterations=30)[0]
system = torch.eye(100).to(star) - gamma * linear.amplification(sample)[0]
solved = torch.linalg.solve(system, thetas[0])
record(
    error_of_iterating=(thetas[-1] - star).norm(), lstd_is_exact=solved.allclose(star, atol=1e-6)
)

# %% [markdown]
# **3. Break.** A ridge shrinks every $\hat\theta_h$, so surely it can cancel the amplification. Try
# several on the hard instance with $H = 8$ and $N = 800$, and report the error in *both* worlds.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# It removes the noise and the signal alike. With a large ridge the estimate is always 0, which is
# perfect in one world and off by 1 in the other. No ridge is good in both, as the theorem says.
ridged = {
    strength: {
        f"worth {value}": (estimates(world, 800, strength) - value).square().mean().item() ** 0.5
        for value, world in enumerate(two_worlds(d, 8))
    }
    for strength in (0, 20, 50, 100, 200)
}
record(error_by_ridge=pd.DataFrame(ridged).T.rename_axis("ridge"), digits=3)

# %% [markdown]
# **4. Derive, then check.** In chapter 2, a state with the feature ½ led to an absorbing state with
# the feature 1, and FQE diverged because only the first was logged. With $\gamma = 0.9$ and ten
# rows from the first state, how many rows from the second does it take to repair that?


# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# With k such rows, L = (10 / 2 + k) / (10 / 4 + k), and 0.9 L < 1 needs k > 20. The policy's own
# episodes spend nearly all their time in the second state, and the log must begin to resemble them.
def radius_with(k):
    rows = pd.DataFrame({"state": [0] * 10 + [1] * k, "action": 0, "reward": 0.0, "next_state": 1})
    log = orlbook.read_log(rows.assign(terminated=False, truncated=True))
    found = orlbook.check_stability(log, [[1.0], [1.0]], [[[0.5]], [[1.0]]], gamma=0.9)
    return {"radius": found.spectral_radius, "verdict": found.verdict}


record(repair=pd.DataFrame({k: radius_with(k) for k in (0, 10, 19, 21, 90)}).T.rename_axis("k"))

# %% [markdown]
# **5. Break.** Adding a feature can never spoil realizability. Can it spoil completeness? Take a
# random MDP in which every reward is 1, start with the constant feature alone, and add a random
# one.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Yes. Q is constant, and so is the backup of a constant. The new feature is not needed, but its
# backup must now be linear too, and it is not. A richer class can be further from complete.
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
# ## References
#
# - Neyman, J. and Pearson, E. S. (1933). On the problem of the most efficient tests of statistical
#   hypotheses. *Philosophical Transactions of the Royal Society A*, 231.
# - Rahimi, A. and Recht, B. (2007). Random features for large-scale kernel machines. *NeurIPS*.
# - Wang, R., Foster, D. P. and Kakade, S. M. (2021). What are the statistical limits of offline RL
#   with linear function approximation? *ICLR*. arXiv:2010.11895. Note: the two dials are ours.
# - Wang, R., Wu, Y., Salakhutdinov, R. and Kakade, S. M. (2021). Instabilities of offline RL with
#   pre-trained neural representation. arXiv:2103.04947.

# %%
conclude()
