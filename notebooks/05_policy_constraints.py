# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Policy constraints
#
# A critic can be trusted near the logged actions and nowhere else. So keep the policy near the
# logged actions. But a policy that stays *exactly* there can only repeat what was done before. How
# near is near enough, and what should "near" mean?
#
# You will solve the constrained problem in closed form, and meet five deep learners as five answers
# to that question. You will see that the right length of leash depends on the log. At the end the
# learner is let back into the world, to see what its offline start was worth.
#
# Needs: chapters 1 and 4. Reading time: 45 minutes.

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_logged: int = 20000  # rows in each Pendulum log
steps: int = 4000  # offline updates of each learner
online_steps: int = 5000  # steps in the simulator, with one update for each
n_seeds: int = 3  # learners of each kind, trained together
n_test_episodes: int = 20  # for scoring each policy
hidden_sizes: list[int] = [64, 64]
batch_size: int = 64
learning_rate: float = 2.0e-3
gamma: float = 0.95

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from orlbook import learners, plots, shift
from orlbook.book import claim, conclude, long_runs, record, setup
from orlbook.tasks import control

device = setup("05_policy_constraints", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## The constrained problem
#
# The actor of chapter 4 maximized $Q$ over the logged states, and nothing else. We add a budget
# $\epsilon$ for its distance from the behavior policy $\pi_b$:
#
# $$
# \max_\pi\ \mathbb{E}_{s \sim \text{log},\, a \sim \pi}\, Q(s, a)
# \qquad\text{subject to}\qquad
# \mathbb{E}_{s \sim \text{log}}\ \mathrm{div}\big(\pi(\cdot \mid s), \pi_b(\cdot \mid s)\big)
# \le \epsilon .
# $$
#
# This treats both kinds of shift. The critic's targets now use actions like those that it was
# trained on. And by the TV bound of chapter 4, the policy visits states like the logged ones.
#
# Take the KL divergence for $\mathrm{div}$, and move the constraint into the objective with a
# Lagrange multiplier $\lambda$, the *temperature*. Each state is then a problem of its own. Define
#
# $$
# \pi^*(a \mid s) = \frac{1}{Z(s)}\, \pi_b(a \mid s)\, e^{Q(s, a)/\lambda},
# $$
#
# where $Z(s)$ makes it sum to one. Substituting $Q = \lambda \log (Z \pi^* / \pi_b)$ into the
# objective gives
#
# $$
# \mathbb{E}_\pi Q - \lambda\, \mathrm{KL}(\pi \,\|\, \pi_b)
# = \lambda \log Z - \lambda\, \mathrm{KL}(\pi \,\|\, \pi^*).
# $$
#
# A divergence is smallest at zero, so $\pi^*$ is the solution: **the behavior policy, tilted
# towards high values.** Where $\pi_b$ is zero, so is $\pi^*$, however good the critic claims that
# action to be.
#
# Here is one state with a continuous action, on a fine grid. The log has two habits, a common one
# and a rarer, better one. The critic is right where there are data and wildly wrong at the far
# right.

# %%
actions = torch.linspace(-1, 1, 401, dtype=torch.float64, device=device)


def bump(center, width):
    height = (1 - ((actions - center) / width) ** 2).clamp(min=0) ** 2
    return height / height.sum()


behavior = 0.8 * bump(-0.5, 0.3) + 0.2 * bump(0.3, 0.25)
hill, beyond = 1 - 2 * (actions - 0.3) ** 2, (actions - 0.6).clamp(min=0) ** 2
q_true, q = hill - 15 * beyond, hill + 30 * beyond

tilted = behavior * (q / 0.5).exp()
tilted /= tilted.sum()
torch.testing.assert_close(tilted, shift.tilt(behavior, q, temperature=0.5))

# %%
x, cell = actions.cpu(), (actions[1] - actions[0]).item()
policies = {t: shift.tilt(behavior, q, temperature=t) for t in (2.0, 0.5, 0.01)}

fig, (top, bottom) = plt.subplots(2, 1, figsize=(6.4, 4.8), sharex=True, height_ratios=(2, 3))
top.plot(x, q_true.cpu(), "k--", label="true value")
top.plot(x, q.cpu(), color=plots.color("sac"), label="critic")
bottom.fill_between(x, behavior.cpu() / cell, alpha=0.4, lw=0, **plots.style("behavior"))
for (t, policy), shade in zip(policies.items(), plt.cm.Blues([0.45, 0.7, 1.0]), strict=True):
    bottom.plot(x, policy.cpu() / cell, color=shade, label=rf"$\lambda = {t:g}$")
top.set(ylabel="value")
bottom.set(xlabel="action", ylabel="density")
top.legend(ncols=2)
bottom.legend()
plt.show()

values = {"behavior": behavior @ q_true, "no constraint": q_true[q.argmax()]}
values |= {f"temperature {t:g}": policy @ q_true for t, policy in policies.items()}
record(true_value=pd.Series({name: v.item() for name, v in values.items()}), digits=2)

# %% [markdown]
# As the temperature falls, the mass moves to the better habit, and none of it ever goes to the
# mirage. Here the lowest temperature is the best, because the critic is exact wherever $\pi_b$ is
# positive and we know $\pi_b$ exactly. In practice neither holds. The critic is shaky wherever data
# are *few*, and $\pi_b$ has to be estimated, with tails that never quite reach zero (exercise 2).
#
# ## Match the distribution, or only its support?
#
# Suppose that the log is uniformly random. Every action is covered, the critic is good everywhere,
# and there is nothing to fear. Yet a KL constraint charges the policy for being decisive, and so
# forces it to stay nearly random. What we really want to ask is weaker: *take only actions that the
# log has*, in any proportions. That is a constraint on the **support** (Kumar et al., 2019).
#
# Supports are hard to estimate, and BEAR uses a stand-in. The **maximum mean discrepancy** (MMD)
# compares samples $x_1, \dots, x_n$ from $\pi$ with samples $y_1, \dots, y_n$ from $\pi_b$ through
# a *kernel* $k$, a measure of similarity such as $k(x, y) = e^{-|x - y|/\sigma}$:
#
# $$
# \mathrm{MMD}^2 = \operatorname{mean} k(x, x') - 2 \operatorname{mean} k(x, y)
# + \operatorname{mean} k(y, y').
# $$
#
# It is small when samples resemble the other side as much as they resemble their own. We compute it
# between a uniform behavior on $[-1, 1]$ and three policies.


# %%
def mmd(x, y, bandwidth=2.0):
    """Between [n, trials] samples."""

    def mean_kernel(a, b):
        return (-(a[:, None] - b).abs() / bandwidth).exp().mean((0, 1))

    return (mean_kernel(x, x) - 2 * mean_kernel(x, y) + mean_kernel(y, y)).sqrt()


def draw(low, high, n):
    return torch.as_tensor(rng.uniform(low, high, (n, 500)), device=device)


ours, theirs = draw(0, 1, 4), draw(-1, 1, 4)
squared = learners.squared_mmd(ours[..., None], theirs[..., None], bandwidth=2.0)
torch.testing.assert_close(mmd(ours, theirs), squared.sqrt())

# %%
ranges = {"the same": (-1, 1), "decisive, inside": (0.1, 0.3), "decisive, outside": (1.5, 1.7)}
counts = [1, 2, 4, 8, 16, 32, 64]
distances = pd.DataFrame(
    {
        name: {n: mmd(draw(*limits, n), draw(-1, 1, n)).mean().item() for n in counts}
        for name, limits in ranges.items()
    }
)

fig, ax = plt.subplots()
for name, look in zip(ranges, (plots.color("behavior"), "C0", "C1"), strict=True):
    ax.semilogx(distances[name], "o-", color=look, label=name)
ax.set(xlabel="samples from each side", ylabel="mean MMD", ylim=(0, None))
ax.set_xticks(counts, counts)
ax.minorticks_off()
ax.legend(loc="lower left")
plt.show()
record(mmd=distances, show=False)

# %% [markdown]
# With a handful of samples, a decisive policy inside the support is hard to tell from the behavior
# policy itself, while one outside stands out. That is the heuristic.
#
# > **Common mistake.** "MMD constrains only the support." Follow the curves to the right. With many
# > samples MMD is zero only for equal *distributions*, and it charges for decisiveness as KL does.
# > The leniency comes from using few samples. So does a floor: on the left, even $\pi_b$ is far
# > from itself, and a budget $\epsilon$ below that floor can never be met.
#
# ## Cloning, and five ways to do better
#
# **Behavior cloning** is the shortest leash of all. It maximizes the likelihood of the logged
# actions, $\mathbb{E}_{\text{log}} \log \pi(a \mid s)$, and never looks at a reward. It is the
# baseline to beat.
#
# ### BEAR: a constraint on samples
#
# BEAR (Kumar et al., 2019) fits a model of $\pi_b$ by cloning, and draws a few actions from the
# model and from the actor in each state. The actor minimizes
#
# $$
# -\mathbb{E}_{a \sim \pi} \min_j Q_j(s, a) + \lambda\, (\mathrm{MMD} - \epsilon),
# $$
#
# while $\lambda$ is raised whenever the budget is exceeded, and lowered otherwise. This is *dual
# ascent*. The critic's target takes the best of several actions that the policy proposes, each
# valued by a cautious blend of the two critics, $0.75 \min_j \bar Q_j + 0.25 \max_j \bar Q_j$.
#
# ### ABM: choose what to stay near
#
# Siegel et al. (2020) clone the log into a *prior* $p$, and let a second network maximize $Q$
# subject to $\mathrm{KL}(\pi \,\|\, p) \le \epsilon$. If the log is mostly bad, that ties the
# policy to bad behavior. Their remedy is to clone only what worked. Follow the log for $N$ steps
# from $s_t$, and finish with the current policy's value $V$:
#
# $$
# R_t = \sum_{j=0}^{N-1} \gamma^j r_{t+j} + \gamma^N V(s_{t+N}),
# \qquad
# p \leftarrow \arg\max_p\ \mathbb{E}_{\text{log}}\ \mathbf{1}\big[R_t \ge V(s_t)\big]
# \log p(a_t \mid s_t).
# $$
#
# This is the **advantage-weighted behavior model**. A logged action is kept if what followed was at
# least as good as the policy expects of itself. As the policy improves, the bar rises, and the
# prior narrows to the best of the log (exercise 3). Our version leaves the rejected rows a tenth of
# their weight. Where $V$ is too high, *every* row is rejected, and the prior would be fitted to
# nothing.
#
# ### AWAC: never model the behavior at all
#
# We know the solution $\pi^*$, so we could simply fit the actor to it, by maximizing
# $\mathbb{E}_{a \sim \pi^*} \log \pi(a \mid s)$. We cannot sample $\pi^*$. But the log samples
# $\pi_b$, and the importance weight $\pi^*/\pi_b = e^{Q/\lambda}/Z$ has no $\pi_b$ left in it. AWAC
# (Nair et al., 2020) maximizes
#
# $$
# \mathbb{E}_{\text{log}}\Big[e^{A(s, a)/\lambda} \log \pi(a \mid s)\Big],
# \qquad A(s, a) = Q(s, a) - \mathbb{E}_{a' \sim \pi}\, Q(s, a').
# $$
#
# It is cloning with weights. The advantage $A$ stands in for dividing by $Z(s)$: a factor that
# depends only on the state changes how much that state counts, but not its best policy. Let us
# check on the one-state example that the weighted log is the tilted policy.

# %%
logged = torch.as_tensor(rng.choice(401, 100_000, p=behavior.cpu().numpy()), device=device)
weights = ((q[logged] - behavior @ q) / 0.5).exp()
fitted = torch.bincount(logged, weights, minlength=401) / weights.sum()

error = shift.total_variation(fitted, shift.tilt(behavior, q, temperature=0.5))
claim("Advantage-weighted cloning recovers the tilted policy: TV", error, below=0.04)

# %% [markdown]
# > **Common mistake.** The two directions of KL are not interchangeable. ABM's constraint,
# > $\mathrm{KL}(\pi \,\|\, p)$, averages over the *policy's* actions and punishes any that $p$
# > lacks. Cloning, weighted or not, minimizes $\mathrm{KL}(\text{data} \,\|\, \pi)$, which punishes
# > *missing* any logged action. A single Gaussian fitted that way to two habits puts its mean
# > between them, on an action that nobody took (exercise 1).
#
# ### TD3+BC: just add the cloning loss
#
# Fujimoto and Gu (2021) asked how little would do. They take a deterministic actor and add the
# squared distance to the logged action:
#
# $$
# \max_\pi\ \mathbb{E}_{\text{log}}\Big[w\, \frac{Q(s, \pi(s))}{\operatorname{mean} |Q|}
# - \big(\pi(s) - a\big)^2\Big].
# $$
#
# Dividing by the size of $Q$ frees the weight $w$ from the units of the reward.
#
# ### IQL: never ask about an unlogged action
#
# All the critics so far are still evaluated at the actor's actions. Implicit Q-learning (Kostrikov
# et al., 2022) avoids even that. It wants the best value among the *logged* actions, and gets it by
# a lopsided regression. With $u = Q(s, a) - V(s)$ and an *expectile* $\tau$ above one half,
#
# $$
# V \leftarrow \arg\min_V\ \mathbb{E}_{\text{log}}\ \big|\tau - \mathbf{1}[u < 0]\big|\, u^2,
# \qquad
# Q \leftarrow \arg\min_Q\ \mathbb{E}_{\text{log}} \big(r + \gamma V(s') - Q(s, a)\big)^2 .
# $$
#
# Falling short of an action's value costs $\tau$, and overshooting only $1 - \tau$, so $V$ is drawn
# upwards. The policy is extracted as in AWAC, with $u$ as the advantage. In our one state, the
# minimum is a weighted mean whose weights depend on the answer, and a few rounds find it.


# %%
def expectile_of(values, expectile):
    v = values.mean()
    for _ in range(30):
        weight = (expectile - (values < v).double()).abs()
        v = weight @ values / weight.sum()
    return v.item()


levels = pd.Series({t: expectile_of(q[logged], t) for t in (0.5, 0.7, 0.9, 0.99, 0.999)})
record(value_by_expectile=levels, best_logged=q[logged].max(), best_anywhere=q.max(), digits=3)

# %% [markdown]
# At one half, $V$ is the value of the behavior policy. Towards one it is the value of the best
# logged action, and the mirage never enters.
#
# ## Two logs, two leashes
#
# We return to the pendulum of chapter 4, with two logs of the same size. The **narrow** log is all
# from the expert. The **mixed** log is one quarter expert, one quarter a medium policy that swings
# up but never balances, and half random.

# %% tags=["nbval-ignore-output"]
pendulum = "Pendulum-v1"
logs = {
    kind: control.dataset(pendulum, kind, n_steps=n_logged, seed=seed)
    for kind in ("narrow", "mixed", "medium")
}

fig, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharex=True, sharey=True)
for ax, kind in zip(axes, ("narrow", "mixed"), strict=True):
    cos, sin, speed = logs[kind].state.T
    torque = logs[kind].action[:, 0]
    dots = ax.scatter(torch.atan2(sin, cos), speed, 2, torque, cmap="coolwarm", vmin=-2, vmax=2)
    ax.set(title=f"The {kind} log", xlabel="angle from upright")
axes[0].set(ylabel="angular speed")
fig.colorbar(dots, label="logged torque")
plt.show()
record(mean_return=pd.Series({k: x.returns().mean().item() for k, x in logs.items()}), tolerance=30)

# %% [markdown]
# In the narrow log each state has in effect one action, so the data say almost nothing about what
# another would do. In the mixed log, red and blue lie side by side nearly everywhere.
#
# Each learner has one setting that acts as the length of its leash. We try a short leash on the
# narrow log and a long one on the mixed log; in the next section we swap them. All else is equal,
# and SAC, with no leash at all, runs beside them. These are short runs of small networks on the
# book's own data: they show mechanisms, and they do not rank the methods.
#
# The library adds safeguards to the formulas above. Critics have LayerNorm, BEAR's budget is
# counted from its floor and its actor has a weak cloning term, and AWAC's weights are kept between
# 0.3 and 5. We take those out, so that the leash alone is at work. Some runs are meant to fail, so
# we silence the warning that a diverging critic draws.

# %%
warnings.simplefilter("ignore", learners.DivergenceWarning)
leashes = {  # name: (algorithm, setting, short, long)
    "BEAR": ("bear", "mmd_threshold", 0.05, 0.3),
    "KL, plain prior": ("abm", "kl_threshold", 0.02, 0.5),
    "ABM": ("abm", "kl_threshold", 0.02, 0.5),
    "AWAC": ("awac", "temperature", 3.0, 0.1),
    "TD3+BC": ("td3bc", "q_weight", 0.1, 50.0),
    "IQL": ("iql", "temperature", 3.0, 0.1),
}
extras = {
    "BEAR": {"n_target_samples": 4, "above_floor": False, "cloning_weight": 0},
    "KL, plain prior": {"prior": "plain"},
    "AWAC": {"min_weight": 0, "max_weight": 100},
}
algorithms = {"cloning": "bc"} | {name: row[0] for name, row in leashes.items()} | {"SAC": "sac"}
shared = {"seed": seed, "n_seeds": n_seeds, "device": device, "gamma": gamma, "layer_norm": False}
shared |= {"hidden_sizes": hidden_sizes, "batch_size": batch_size, "learning_rate": learning_rate}


# %%
def true_return(policy):
    """Every policy is tested from the same starts."""
    starts = np.random.default_rng([seed, 1])
    return control.rollout(pendulum, policy, n_test_episodes, starts).returns().mean().item()


def trained(name, kind, leash):
    settings = shared | extras.get(name, {})
    if name in leashes:
        _, setting, short, long = leashes[name]
        settings[setting] = short if leash == "short" else long
    run = learners.Run(algorithms[name], logs[kind], **settings)
    run.train(steps, report_every=steps, score=true_return)
    return run


narrow = pd.DataFrame({n: trained(n, "narrow", "short").curves.score for n in algorithms})
mixed = pd.DataFrame({n: trained(n, "mixed", "long").curves.score for n in algorithms})

# %%
expert_return = true_return(control.logging_policy(pendulum, "expert"))
panels = {"Narrow log, short leash": narrow, "Mixed log, long leash": mixed}

fig, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharex=True, sharey=True)
for ax, (title, scores) in zip(axes, panels.items(), strict=True):
    for row, (name, algorithm) in enumerate(algorithms.items()):
        look = {"color": plots.color(algorithm), "ms": 8, "alpha": 0.7}
        ax.plot(scores[name], row + np.linspace(-0.15, 0.15, n_seeds), "o", **look)
    ax.axvline(expert_return, color="k", ls="--", lw=1, label="expert")
    ax.set(title=title, xlabel="true return; one dot for each seed", xticks=[-1500, -1000, -500, 0])
    ax.grid(axis="y", alpha=0.4)
axes[0].set_yticks(range(len(algorithms)), algorithms)
axes[0].invert_yaxis()
axes[1].legend(loc="center left")
plt.show()

# %% tags=["nbval-ignore-output"]
means = pd.DataFrame({"narrow": narrow.mean(), "mixed": mixed.mean()})
record(mean_over_seeds=means, tolerance=450)

constrained = means.loc[list(leashes)]
claim(
    "On the narrow log every constrained learner beats SAC: the smallest lead",
    constrained.narrow.min() - means.narrow["SAC"],
    above=200,
    needs_full_size=True,
)
claim(
    "On the mixed log the best constrained learner beats cloning: its lead",
    constrained.mixed.max() - means.mixed["cloning"],
    above=400,
    needs_full_size=True,
)

# %% [markdown]
# The two panels are nearly mirror images. On the narrow log SAC fails, as it did on the cheetah,
# and cloning is as good as the expert. There is nothing to improve, so the most that a constraint
# can do is to get out of cloning's way. The learners that fit logged actions directly manage it.
# BEAR and the two KL learners copy a *model* of the log, which is a copy of a copy, and in so short
# a run they tend to lag.
#
# On the mixed log it is cloning that fails. It averages the expert's torque with the random ones,
# and is left too weak to lift the pendulum. The others use the rewards to pick out the good
# actions, from whichever episode they came. Here the order is reversed. Those that climb the critic
# directly get there first, while AWAC and IQL can only reweight the logged actions, most of which
# are random, and lag. Plain SAC does as well as any: where the log covers everything, no leash is
# needed.
#
# ### The wrong leash
#
# Predict first: which mistake costs more, a long leash on the narrow log or a short one on the
# mixed log? We ask TD3+BC, the quickest of the five to train.

# %% tags=["nbval-ignore-output"]
swapped = {
    kind: trained("TD3+BC", kind, leash).curves.score.mean()
    for kind, leash in (("narrow", "long"), ("mixed", "short"))
}
by_leash = pd.DataFrame(
    {
        "short leash": {"narrow": means.narrow["TD3+BC"], "mixed": swapped["mixed"]},
        "long leash": {"narrow": swapped["narrow"], "mixed": means.mixed["TD3+BC"]},
    }
)
record(td3bc=by_leash, tolerance=450)

# %% [markdown]
# Both are costly, and no one setting serves both logs. This is the uncomfortable part of offline
# RL. We chose those settings with a simulator at hand, and a real user has none. Choosing from the
# log alone is a problem of off-policy evaluation, which chapter 10 takes up.
#
# ### On the cheetah
#
# What do the bare formulas give, with no LayerNorm, no safeguard and no tuning? These results are
# **stored**: each learner with one setting for two HalfCheetah logs, and the last policy of each of
# three seeds, with a 95% interval.

# %%
record(stored_long_runs=long_runs(["bc", "bear", "abm", "awac", "td3bc", "iql"]).drop(columns="q"))

# %% [markdown]
# On the medium log four of the five improve on the runner that wrote it. TD3+BC does not. Its
# leash is too long for data so narrow, and its plain critic diverges as SAC's did. The mixed log
# is far harder. Cloning stands still, and so does BEAR, which stays near a clone. The three that
# weight logged actions by their advantage can pick out the runners, in some seeds and not in
# others. Look at those intervals before you rank anything.
#
# ## Offline first, then online
#
# Often we *may* experiment in the end, only not from scratch: a robot that flails at random breaks.
# The log then serves as a start. AWAC was designed for this. It has no behavior model that would
# have to keep up with new data, so fine-tuning changes nothing in the algorithm. Act, add the step
# to the log, and update.
#
# We start from the medium log, whose policy never once balances, and compare with two learners that
# start from nothing but five episodes of random actions, which the figure does not count: AWAC
# itself, and SAC.

# %%
warm_up = control.dataset(pendulum, "random", n_steps=1000, seed=seed)
awac = shared | extras["AWAC"] | {"temperature": 1.0}
pretrained = learners.Run("awac", logs["medium"], **awac)
pretrained.train(steps)
starts = {
    "AWAC, from the medium log": pretrained,
    "AWAC, from scratch": learners.Run("awac", warm_up, **awac),
    "SAC, from scratch": learners.Run("sac", warm_up, **shared),
}
online = {}
for name, run in starts.items():
    before, offline_steps = [true_return(policy) for policy in run.policies()], run.step
    curves = learners.fine_tune(run, pendulum, online_steps, rng, score=true_return)
    scores = curves.pivot(index="step", columns="member", values="score").dropna()
    scores.loc[offline_steps] = before
    online[name] = scores.set_axis(scores.index - offline_steps).sort_index()

# %%
fig, ax = plt.subplots(figsize=(6.4, 4))
looks = [("awac", "-"), ("awac", "--"), ("sac", "--")]
for (name, scores), (method, dashes) in zip(online.items(), looks, strict=True):
    plots.band(ax, scores.index, scores.T, method, label=name, ls=dashes)
ax.axhline(expert_return, color="k", ls=":", lw=1, label="expert")
ax.set(xlabel="steps in the simulator", ylabel="true return")
ax.set_title("Mean over seeds, with two standard errors")
fig.legend(loc="outside lower center", ncols=2)
plt.show()

# %% tags=["nbval-ignore-output"]
progress = pd.DataFrame(
    {
        name: {"start": x.iloc[0].mean(), "end": x.iloc[-1].mean(), "throughout": x.stack().mean()}
        for name, x in online.items()
    }
).T
record(online=progress, tolerance=450)

start, end, _ = progress.loc["AWAC, from the medium log"]
claim(
    "From the medium log, fine-tuning improves on the offline policy: its gain",
    end - start,
    above=100,
    needs_full_size=True,
)

# %% [markdown]
# The offline start is already about as good as the policy that wrote the log, or better, and
# practice supplies what the log lacked: the balancing. The same algorithm from scratch needs
# thousands of steps to catch up.
#
# But look at SAC. A pendulum is so small a problem that a few random episodes cover it, and an
# unconstrained learner catches up almost at once. What the log buys here is a decent *first*
# episode. The savings in time that Nair et al. report come from tasks, such as dexterous hands, on
# which random actions almost never earn a reward.
#
# ## Summary
#
# - Under a KL constraint the best policy is the behavior policy tilted by $e^{Q/\lambda}$.
# - Matching the distribution is safe and timid. Matching only the support allows more, and MMD on a
#   few samples approximates it.
# - BEAR and ABM stay near a *model* of the behavior. AWAC and IQL reweight the logged actions
#   themselves. TD3+BC adds a cloning term.
# - Narrow data need a short leash and broad data a long one. Cloning is hard to beat on an expert's
#   log, and easy to beat on a mixed one.
# - The same losses can go on learning online.
#
# All of these learners restrain the actor. The next chapter leaves it free, and mends the critic.
#
# ## Exercises
#
# **1. Implement.** Fit one Gaussian to the two-habit behavior policy, once by minimizing
# $\mathrm{KL}(\pi_b \,\|\, \pi)$ and once by minimizing $\mathrm{KL}(\pi \,\|\, \pi_b)$. A grid
# search will do. Mix a trace of the uniform distribution into $\pi_b$ first. Why is that needed?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Every Gaussian has some mass where pi_b has none, so without the trace KL(pi || pi_b) is infinite.
smoothed = 0.999 * behavior + 0.001 / len(actions)
shapes = torch.cartesian_prod(actions[::4], torch.linspace(0.04, 0.6, 29).to(actions))
gaussians = (-(((actions - shapes[:, :1]) / shapes[:, 1:]) ** 2) / 2).softmax(-1)
divergences = {
    "cloning, KL(b || pi)": shift.kl_divergence(smoothed, gaussians),
    "constraint, KL(pi || b)": shift.kl_divergence(gaussians, smoothed),
}

# Cloning stretches over both habits and the gap between them. The other direction picks one habit.
fits = {name: shapes[kl.argmin()].tolist() for name, kl in divergences.items()}
record(fits=pd.DataFrame(fits, index=["mean", "std"]).T, digits=2)

# %% [markdown]
# **2. Break.** Tilt the cloned Gaussian of exercise 1 in place of the true $\pi_b$. What happens to
# the true value as the temperature falls?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
cloned = gaussians[divergences["cloning, KL(b || pi)"].argmin()]
by_temperature = {
    t: (shift.tilt(cloned, q, temperature=t) @ q_true).item() for t in (10, 2, 1, 0.5, 0.1)
}

# It rises, and then falls to the value of the mirage. The model's tail is thin but not empty, and
# exp(Q / lambda) can lift any tail. A constraint is only as good as the model that it refers to.
record(value_by_temperature=pd.Series(by_temperature), digits=2)

# %% [markdown]
# **3. Implement.** Run ABM's prior in the one state, with true rewards for $R_t$ and the prior
# itself as the policy. Keep the logged actions that are at least as good as the current value, take
# the mean of their rewards as the new value, and repeat. Where does it end, and what is the price?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
rewards, rounds = q_true[logged], {}
kept = torch.ones_like(logged, dtype=torch.bool)
for k in range(6):
    value = rewards[kept].mean()
    rounds[k] = {"value": value.item(), "share of the log kept": kept.double().mean().item()}
    kept = rewards >= value

# It climbs to the best logged action, and fits the prior to ever fewer rows. With noisy rewards,
# those rows would be the lucky ones rather than the good ones.
record(rounds=pd.DataFrame(rounds).T, digits=3)

# %% [markdown]
# **4. Derive.** An action is worth 1 with probability $p$ under the behavior policy, and 0
# otherwise. Show that the expectile is $\tau p / \big(\tau p + (1-\tau)(1-p)\big)$. How high must
# $\tau$ be for $V$ to get halfway to the best action, if the log takes it once in a hundred times?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# At the minimum the two pulls balance: tau p (1 - V) = (1 - tau)(1 - p) V. So V = 1/2 needs
# tau = 1 - p. The usual 0.7 barely notices an action so rare: IQL too depends on frequencies.
rare = (torch.arange(100) == 0).double()
for t in 0.7, 0.99:
    assert np.isclose(expectile_of(rare, t), t * 0.01 / (t * 0.01 + (1 - t) * 0.99))
record(at_0_7=expectile_of(rare, 0.7), at_0_99=expectile_of(rare, 0.99), digits=3)

# %% [markdown]
# **5. Derive.** Let $\pi$ and $\pi_b$ be the same distribution, and let $\bar k$ be the mean kernel
# between two independent draws. Show that with $n$ samples a side, the expected $\mathrm{MMD}^2$ is
# $2 (1 - \bar k)/n$. What does BEAR's multiplier do if $\epsilon$ is below this floor?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Each mean within a side holds n diagonal terms, equal to 1, among its n^2. All other terms average
# k-bar and cancel. Below the floor the constraint is always violated, so lambda grows without end,
# Q loses its say, and BEAR becomes a slow way of cloning.
k_bar = (-(draw(-1, 1, 200) - draw(-1, 1, 200)).abs() / 2).exp().mean()
measured = (mmd(draw(-1, 1, 4), draw(-1, 1, 4)) ** 2).mean()
record(measured=measured, formula=2 * (1 - k_bar) / 4, digits=2)

# %% [markdown]
# ## References
#
# The library's docstring for each learner lists where it departs from its paper.
#
# - Fujimoto, S. and Gu, S. (2021). A minimalist approach to offline reinforcement learning.
#   arXiv:2106.06860.
# - Gretton, A., Borgwardt, K., Rasch, M., Schölkopf, B. and Smola, A. (2012). A kernel two-sample
#   test. *Journal of Machine Learning Research* 13.
# - Kostrikov, I., Nair, A. and Levine, S. (2022). Offline reinforcement learning with implicit
#   Q-learning. arXiv:2110.06169.
# - Kumar, A., Fu, J., Tucker, G. and Levine, S. (2019). Stabilizing off-policy Q-learning via
#   bootstrapping error reduction. arXiv:1906.00949.
# - Nair, A., Gupta, A., Dalal, M. and Levine, S. (2020). AWAC: accelerating online reinforcement
#   learning with offline datasets. arXiv:2006.09359.
# - Siegel, N. et al. (2020). Keep doing what worked: behavioral modelling priors for offline
#   reinforcement learning. *ICLR*.

# %%
conclude()
