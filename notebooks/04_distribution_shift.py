# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Distribution shift
#
# Give a good reinforcement learning algorithm a log written by an expert, and forbid it to try
# anything itself. It has every advantage: no time wasted on exploring, and not one bad example. Why
# does it end up no better than acting at random, while believing that it is doing wonderfully?
#
# The new policy is not the one that wrote the log. This is called **distribution shift**, and it
# hurts twice. *At test time* the policy wanders into states that the log does not cover. *At
# training time* it asks about actions that the log does not hold. You will bound the first effect
# and build an alarm for it. Then you will write a deep learner from scratch, and watch the second
# effect destroy it.
#
# **Needs:** [chapter 1](01_mdp_basics.ipynb). **Reading time:** an hour and a quarter.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_problems: int = 300  # random MDPs on which the bounds are tried
n_episodes: int = 200  # Pendulum episodes for each detector, and for each test of it
data_sizes: list[int] = [1000, 10000, 100000]  # rows of the HalfCheetah logs
steps: int = 5000  # updates of each learner
n_seeds: int = 1  # learners on each log
hidden_sizes: list[int] = [64, 64]
batch_size: int = 128
learning_rate: float = 1.0e-3
polyak: float = 0.1  # how fast the target network follows

# %%
import copy
import warnings

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from orlbook import learners, mdp, plots, policies, shift, tasks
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
    solution,
)
from orlbook.fitting import MLP, Objective, Trainer
from orlbook.tasks import control

device = setup("04_distribution_shift", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## At test time: small errors compound
#
# Picture a tightrope. The behavior policy $\pi_b$, which wrote the log, never slips. We learn a
# policy $\pi$ by **behavior cloning**, that is, by training it to predict the logged action from
# the state. It copies almost perfectly: at each step it slips with a small probability $\epsilon$.
# In supervised learning that would be the end of the story, an error rate of $\epsilon$. Here one
# slip changes every later input. The log holds no example of lying on the ground, so nothing has
# taught $\pi$ how to climb back.
#
# To measure the damage we need a distance between distributions. The **total variation**
#
# $$
# \mathrm{TV}(p, q) = \tfrac12 \sum_x |p(x) - q(x)| \tag{4.1}
# $$
#
# is the probability mass that must be moved to turn one into the other. For $(0.9, 0.1)$ and
# $(0.6, 0.4)$ it is 0.3. If a function lies between 0 and 1, its means under $p$ and $q$ differ by
# at most that much. Write
#
# $$
# \epsilon = \mathbb{E}_{s \sim d^{\pi_b}}\, \mathrm{TV}\big(\pi(\cdot \mid s),\ \pi_b(\cdot \mid
# s)\big) \tag{4.2}
# $$
#
# for the error per step *on the logged states*, which is what a held-out test of the clone would
# report. As in [chapter 1](01_mdp_basics.ipynb), $d^\pi$ is the occupancy of $\pi$, and $J(\pi)$ is
# its return.
#
# > **Proposition 4.1 (the shift in states).** For any two policies and $\gamma < 1$,
# >
# > $$ \mathrm{TV}\big(d^\pi, d^{\pi_b}\big) \le \frac{\gamma}{1-\gamma}\; \epsilon . \tag{4.3} $$
# >
# > If the rewards lie between 0 and 1, then also
# >
# > $$ |J(\pi) - J(\pi_b)| \le \frac{\epsilon}{(1-\gamma)^2} . \tag{4.4} $$
#
# *Proof.* Both occupancies obey (1.8). Subtract one equation from the other, and call the
# difference of the occupancies $\Delta$:
#
# $$
# \Delta = \gamma P_\pi^\top \Delta + \gamma\, (P_\pi - P_{\pi_b})^\top d^{\pi_b} .
# $$
#
# Take half the sum of the absolute values on each side. A Markov chain cannot enlarge that sum, so
# the first term gives at most $\gamma\, \mathrm{TV}(d^\pi, d^{\pi_b})$. In the second, next states
# differ no more than the actions that cause them, which gives at most $\gamma \epsilon$. Solve for
# the TV, and you have (4.3). For the return, use (1.9). The mean reward changes by at most
# $\gamma\epsilon/(1-\gamma)$ because of the states, and by at most $\epsilon$ because of the
# actions. Those add up to $\epsilon/(1-\gamma)$, and the return is $1/(1-\gamma)$ times the mean
# reward. ∎
#
# The error per step is multiplied by the horizon once, because every step is a chance to fall, and
# a second time because a fall spoils all the later steps. Here is the tightrope, a rope of `length`
# states with the ground as one more, and the two sides of (4.3).


# %%
def tightrope(length):
    """Action 0 steps forward and pays 1; action 1 falls. The rope ends on the ground."""
    states = torch.arange(length + 1, device=device)
    ahead = torch.stack([(states + 1).clamp(max=length), torch.full_like(states, length)], 1)
    transitions = torch.nn.functional.one_hot(ahead).double()
    rewards = (ahead < length).double()
    return mdp.MDP(transitions, rewards, (states == 0).double(), states < 0)


def walker(rope, slip):
    """Slips with this probability on the rope. On the ground all walkers act alike."""
    policy = rope.uniform_policy()
    policy[:-1] = policy.new_tensor([1 - slip, slip])
    return policy


# %%
rope, gamma = tightrope(500), 0.95
behavior, target = walker(rope, 0.0), walker(rope, 0.01)

d_behavior, d_target = (mdp.occupancy(rope, pi, gamma=gamma) for pi in (behavior, target))
actual = (d_target - d_behavior).abs().sum() / 2
limit = gamma / (1 - gamma) * d_behavior @ ((target - behavior).abs().sum(-1) / 2)
record(error_per_step=0.01, shift_in_states=actual, bound=limit)

# %% tags=["hide-input"]
bound = shift.tv_bound(rope, target, behavior, gamma=gamma)
agree(
    "Both sides are the library's",
    [actual.item(), limit.item()],
    [bound.actual.item(), bound.limit.item()],
)

horizons = np.geomspace(2, 100, 12)
bounds = [shift.tv_bound(rope, target, behavior, gamma=1 - 1 / h) for h in horizons]

fig, ax = plt.subplots()
ax.plot(horizons, [b.limit.item() for b in bounds], "k:", label="the bound")
ax.plot(horizons, [b.actual.item() for b in bounds], color=plots.color("target"), label="exact")
ax.axhline(0.01, color=plots.color("behavior"), label="the error per step")
ax.set(xlabel=r"horizon, $1/(1-\gamma)$", ylabel="TV between occupancies")
ax.set_title("One slip in a hundred steps")
ax.legend()
figure(
    "4.1",
    "The shift in states on the tightrope, against the horizon.",
    alt="The exact shift follows its bound for short horizons, and reaches one half at a "
    "horizon of 100. The error per step is a flat line at 0.01.",
)
record(shift_at_horizon_100=bounds[-1].actual, show=False)

# %% [markdown]
# The bound is nearly exact at first, and loosens only because nobody can fall twice. At a horizon
# of 100, a policy that is 99% right on the logged states has half of its occupancy on the ground,
# where the behavior policy arrives only when the rope ends. The square in (4.4) is real too
# (exercise 4.1).
#
# ### Two more bounds
#
# Algorithms usually constrain the **Kullback–Leibler divergence**,
#
# $$
# \mathrm{KL}(p \,\|\, q) = \sum_x p(x) \log \frac{p(x)}{q(x)} , \tag{4.5}
# $$
#
# because it has a closed form for Gaussians. It is zero if $p = q$, positive otherwise, and
# infinite if $p$ has mass where $q$ has none. **Pinsker's inequality**,
# $\mathrm{TV} \le \sqrt{\mathrm{KL}/2}$, turns such a constraint into the bound above.
#
# KL also has a bound of its own, which we only sketch. The KL between two distributions over
# *paths* is the sum of the expected KLs of their steps, and the environment's part of each step
# cancels. Looking only at the last state, and mixing over $t$, can only shrink a divergence. So
#
# $$
# \mathrm{KL}\big(d^\pi \,\|\, d^{\pi_b}\big) \le \frac{\gamma}{1-\gamma}\;
# \mathbb{E}_{s \sim d^{\pi}}\, \mathrm{KL}\big(\pi \,\|\, \pi_b\big). \tag{4.6}
# $$
#
# What we care about in the end is improvement. By Proposition 1.2 the gain is the horizon times the
# behavior policy's advantage $A$, averaged over the *new* policy's states and actions. A log can
# only average over *its* states. The price of that swap is the shift in states, times the size of
# the mean advantage, and each of those is of the order of $\max_s \mathrm{TV}(\pi, \pi_b)$. The
# result is the bound behind TRPO ([Schulman et al., 2015](bibliography.md#schulman2015)):
#
# $$
# \begin{aligned}
# J(\pi) - J(\pi_b) \ge{} & \frac{1}{1-\gamma}\, \mathbb{E}_{s \sim d^{\pi_b},\, a \sim \pi}\, A(s,
# a) \\
# & - \frac{4 \gamma \max |A|}{(1-\gamma)^2}\, \max_s \mathrm{TV}(\pi, \pi_b)^2 .
# \end{aligned} \tag{4.7}
# $$
#
# The first term is the gain that the log promises, and the second is the risk. The promise is of
# first order in the size of the step, and the risk of second order. So a small enough step is safe
# *if its promise is positive*, and if we know $A$ exactly. A small step in a random direction loses
# about as often as it gains.
#
# We try all three bounds on random MDPs, with changes from tiny to total. A random MDP forgives a
# slip, and would let a false bound pass, so a third of the problems are tightropes.

# %% tags=["hide-input"]
rows = []
for trial in range(n_problems):
    if trial % 3:
        world = tasks.random_mdp(6, 3, rng, concentration=0.1).to(device)
        old, far = (tasks.random_policy(world, rng) for _ in range(2))
    else:
        world = tightrope(30)
        old, far = (walker(world, 10 ** rng.uniform(-3, -0.1)) for _ in range(2))
    new, discount = old.lerp(far, 10 ** rng.uniform(-2.5, 0)), rng.uniform(0.5, 0.95)
    tv, kl, trpo = (
        f(world, new, old, gamma=discount)
        for f in (shift.tv_bound, shift.kl_bound, shift.trpo_bound)
    )
    before = mdp.expected_return(world, old, gamma=discount)
    numbers = tv.actual, tv.limit, kl.actual, kl.limit, trpo.actual - before, trpo.limit - before
    rows.append([x.item() for x in numbers])
names = ["tv", "tv_limit", "kl", "kl_limit", "gain", "gain_limit"]
trials = pd.DataFrame(rows, columns=names)

fig, axes = plt.subplots(1, 3, figsize=(9, 3.1))
titles = {"tv": "TV: at most", "kl": "KL: at most", "gain": "Gain in return: at least"}
for ax, (name, title) in zip(axes, titles.items(), strict=True):
    limits = trials[f"{name}_limit"]
    ax.plot(limits, trials[name], ".", color=plots.color("target"), alpha=0.5)
    diagonal = np.sort([*trials[name], 0 if name == "gain" else limits.max()])
    ax.plot(diagonal, diagonal, "k:", label="equality")
    ax.set(title=title, xlabel="the bound", ylabel="exact")
    if name == "gain":
        for scale in ax.set_xscale, ax.set_yscale:
            scale("symlog", linthresh=1e-3)
        ax.set(xticks=[-100, -0.1, 0, 0.1], yticks=[-1, -0.01, 0, 0.01, 1])
    else:
        ax.set(xscale="log", yscale="log")
axes[0].legend()
figure(
    "4.2",
    f"Three bounds, with one dot for each of {n_problems} problems.",
    alt="Three scatter plots of the exact quantity against its bound. No dot crosses the line "
    "of equality, and some lie on it.",
)

full = {"needs_full_size": True}
claim("The TV bound holds: largest exact / bound", (trials.tv / trials.tv_limit).max(), below=1)
claim(
    "The KL bound holds: largest exact / bound", (trials.kl / trials.kl_limit).max(), below=1 + 1e-6
)
tightness = min((trials.tv / trials.tv_limit).max(), (trials.kl / trials.kl_limit).max())
claim("Neither could be cut by a fifth: each comes that near", tightness, above=0.8, **full)
claim("The TRPO bound holds: least exact - bound", (trials.gain - trials.gain_limit).min(), above=0)
record(truly_better=(trials.gain > 0).mean(), certified_better=(trials.gain_limit > 0).mean())

# %% [markdown]
# The dots on the dotted line of the first two panels are tightropes, and the loose ones are mostly
# random MDPs. The TRPO bound is tight for small steps, but the arm at its upper left is made of
# real improvements that it cannot certify. Read these bounds as a reason to stay near the data, not
# as a recipe for how near.
#
# > **Common mistake.** The TV bound averages over the *logged* states, but the KL bound averages
# > over the *new policy's* states, and it is false with $d^{\pi_b}$ in their place. So keeping KL
# > small on the log does not keep the KL between occupancies small. Take a clumsy behavior policy
# > that falls half the time, and a target that hardly ever does. The log is mostly of the ground,
# > where the two agree.

# %% tags=["hide-input"]
short = tightrope(30)
clumsy, steady = walker(short, 0.5), walker(short, 0.01)
kl = shift.kl_bound(short, steady, clumsy, gamma=0.9)
on_the_log = mdp.occupancy(short, clumsy, gamma=0.9) @ shift.kl_divergence(steady, clumsy)
record(exact_kl=kl.actual, true_bound=kl.limit, false_bound=0.9 / 0.1 * on_the_log, digits=3)
claim("With the logged states in its place, the KL bound fails", kl.actual, above=9 * on_the_log)

# %% [markdown]
# ## An alarm for shift
#
# The bounds need the MDP. A deployed policy has only the log and the episode that it is living
# through, but that is enough to ask: *have I seen anything like this before?*
#
# Our example is a pendulum with a weak motor, which must be rocked to and fro until it can be
# balanced upright. We log an expert. Then we score each new step by how strange it is, in two ways:
#
# - *states:* the distance from $s$ to the nearest logged states;
# - *dynamics:* the error with which a model fitted to the log predicts $s'$ from $(s, a)$.
#
# A score means nothing until we know what is normal. So we fit it on half of the logged episodes,
# and compute each remaining episode's mean score: $c_1, \dots, c_n$. If a new episode comes from
# the same source, its score $c$ is equally likely to take any of the $n+1$ places in their ranking,
# ties aside. Hence
#
# $$
# p = \frac{1 + \#\{i : c_i \ge c\}}{n + 1}
# \quad\text{satisfies}\quad \Pr(p \le \delta) \le \delta . \tag{4.8}
# $$
#
# Sounding the alarm when $p \le \delta$ gives false alarms at the rate $\delta$ at most, however
# poor the score. A good score buys only the power to catch real shifts. This is **split conformal**
# testing ([Vovk et al., 2005](bibliography.md#vovk2005)). Note that it ranks whole episodes. Steps
# will not do, because those of one episode are far from independent (exercise 4.4).

# %%
pendulum = "Pendulum-v1"
expert = control.logging_policy(pendulum, "expert")
log = control.dataset(pendulum, "narrow", n_steps=200 * n_episodes, seed=seed).to(device)
detectors = {
    watch: shift.Detector(log, rng, watch=watch, false_alarm_rate=0.05)
    for watch in ("states", "dynamics")
}

# %% [markdown]
# We try three futures. In the first nothing has changed. In the second the world is the same but
# the policy is new: it pumps the swing with a shakier hand than the expert's, and never balances.
# In the third the expert is back, but gravity is a fifth stronger.

# %%
futures = {
    "nothing changed": (pendulum, expert, n_episodes),
    "new policy": (pendulum, control.logging_policy(pendulum, "medium"), n_episodes // 4),
    "new gravity": (lambda: gymnasium.make(pendulum, g=12.0), expert, n_episodes // 4),
}
episodes = {
    name: control.rollout(*future, rng, sample=True).to(device) for name, future in futures.items()
}
scores = {
    watch: {name: detector.scores(new).cpu() for name, new in episodes.items()}
    for watch, detector in detectors.items()
}

# %% tags=["hide-input"]
fig, ax = plt.subplots()
for name, look, marker in zip(futures, (plots.color("behavior"), "C0", "C1"), "o^s", strict=True):
    x, y = scores["states"][name], scores["dynamics"][name]
    ax.loglog(x, y, marker, color=look, alpha=0.6, markersize=4, label=name)
ax.set(xlabel="distance to logged states", ylabel="error of the dynamics model")
ax.set_title("Each mark is an episode")
ax.legend()
figure(
    "4.3",
    "The two scores of each new episode.",
    alt="Unchanged episodes form a band along the bottom, and those under new gravity a parallel "
    "band above it. Those of the new policy are a tight cluster at the far right, with more "
    "model error than the unchanged ones.",
)

# %% [markdown]
# How often does each alarm ring? The 5% is a promise about the average over logs. For one log the
# rate scatters, because the threshold rests on a limited number of episodes. The first row of the
# table tests our two detectors on fresh episodes. To see the average, we then split the unchanged
# episodes at random into a part that sets the threshold and a part that meets it, many times over.
# That illustrates (4.8), and would come out the same for any score without ties.

# %% tags=["hide-input", "nbval-ignore-output"]
alarms = pd.DataFrame(
    {
        watch: {name: detector.alarms(new).double().mean().item() for name, new in episodes.items()}
        for watch, detector in detectors.items()
    }
)
record(share_of_episodes_with_an_alarm=alarms, tolerance=0.05, digits=2)
for watch, future in ("states", "new policy"), ("dynamics", "new gravity"):
    caught = alarms.loc[future, watch]
    claim(f"The {watch} detector catches the {future}", caught, above=0.6, **full)


def false_alarms(unchanged):
    usual, new = np.array_split(rng.permutation(unchanged.numpy()), 2)
    return np.mean((1 + (usual >= new[:, None]).sum(1)) / (len(usual) + 1) <= 0.05)


rates = {
    k: np.mean([false_alarms(x["nothing changed"]) for _ in range(2000)]) for k, x in scores.items()
}
record(mean_false_alarm_rate=pd.Series(rates), tolerance=0.005, digits=2)
claim("Over many calibrations, the false-alarm rate keeps to 5%", max(rates.values()), below=0.053)

# %% [markdown]
# Each detector catches the change that it was built for. The two are not cleanly separated, though.
# A model is also wrong in states that it has never seen, so the new policy trips the dynamics alarm
# too, in a world that has not changed. The clear sign of new physics is a large model error *in
# familiar states*: the upper left of the figure.
#
# > **Common mistake.** "Shift at test time means that the environment has changed." The new policy
# > above ran in exactly the world of the log, and the alarm rang all the same. In offline RL the
# > shift is of our own making: it comes from acting differently. Changed dynamics are a separate
# > problem, and from here on we assume that they do not happen.

# %% [markdown]
# ## At training time: the actor hunts for errors
#
# The second kind of shift strikes before the policy has taken a single step.
#
# With continuous actions we cannot list the actions to take a maximum. An **actor–critic** method
# keeps two networks instead. The *critic* $Q$ is regressed on targets that evaluate the current
# policy, and the *actor* $\pi$ climbs the critic:
#
# $$
# \begin{aligned}
# y &= r + \gamma\, \mathbb{E}_{a' \sim \pi(\cdot \mid s')}\, \bar Q(s', a'), \\
# \pi &\leftarrow \arg\max_\pi\; \mathbb{E}_{s \sim \text{log},\, a \sim \pi}\, Q(s, a).
# \end{aligned} \tag{4.9}
# $$
#
# Here $\bar Q$, the **target network**, is a copy of $Q$ that trails behind it to steady the
# regression.
#
# > **Common mistake.** A target with $\max_{a'} \bar Q(s', a')$ in it is Q-learning, not
# > actor–critic. The critic evaluates the policy that the actor *has*. The two coincide only when
# > the actor is perfectly greedy.
#
# Look at where each symbol comes from. The states $s$ and $s'$ are in the log. But $a'$ is the
# actor's choice, and it may be an **out-of-distribution action**, one that the log does not hold in
# such a state. The critic is trained only at logged actions. Elsewhere its values are whatever the
# network happens to extrapolate, and their error is called **extrapolation error** ([Fujimoto et
# al., 2019](bibliography.md#fujimoto2019)). The actor is an optimizer pointed straight at it.
#
# One state is enough to see it. The action is a number in $[-1, 1]$, the reward is a hill with its
# top at $0.3$, and the log holds only actions near $0$, on the way up. Every action leads back to
# the same state, and $\gamma = 0.9$. The best reward is zero, so the best value is zero too, and
# $Q^*$ is the hill itself. We let the actor be perfect: it takes the critic's best action on a fine
# grid.


# %%
def reward(action):
    return -4 * (action - 0.3) ** 2


logged = torch.as_tensor(rng.uniform(-0.2, 0.1, (64, 1)), dtype=torch.float32, device=device)
grid = torch.linspace(-1, 1, 201, device=device)[:, None]


def chase(logged, critic, n_rounds=12):
    """In each round: the targets, the critic at the logged actions, and the critic everywhere."""
    y, rounds = reward(logged), []
    loss = Objective(
        "critic", lambda y: (critic(logged) - y).square().mean((1, 2)), [*critic.parameters()], 3e-3
    )
    trainer = Trainer([loss], lambda: y)
    for _ in range(n_rounds):
        trainer.run(150)
        rounds.append([x.detach().flatten().cpu() for x in (y, critic(logged), critic(grid))])
        y = reward(logged) + 0.9 * critic(grid).detach().max()
    return rounds


rounds = chase(logged, MLP([1, 64, 64, 1], rng).to(device))

# %% tags=["hide-input", "nbval-ignore-output"]
fig, axes = plt.subplots(1, 3, figsize=(9, 3.3))
actions = grid.cpu().flatten()
for ax, k in zip(axes, (0, 3, 11), strict=True):
    y, _, belief = rounds[k]
    ax.axvspan(-0.2, 0.1, color=plots.color("behavior"), alpha=0.25, lw=0, label="logged actions")
    ax.plot(actions, reward(actions), "k--", label="true $Q^*$")
    ax.plot(logged.cpu(), y, "o", color="C0", ms=4, label="targets")
    ax.plot(actions, belief, color=plots.color("sac"), label="critic")
    ax.plot(actions[belief.argmax()], belief.max(), "k*", ms=11, clip_on=False, label="actor")
    ax.set(title=f"Round {k + 1}", xlabel="action", ylim=(-3, None))
axes[0].set(ylabel="value")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5)
figure(
    "4.4",
    "A critic and a perfect actor in one state. Each panel has its own scale.",
    alt="In every round the critic passes through its targets on the logged actions and keeps "
    "rising to the right, where the actor sits. The whole curve climbs from round to "
    "round, far above the true values.",
)
y, fitted, belief = rounds[-1]
record(believed_value=belief.max(), best_true_value=0.0, tolerance=10)
record(error_on_the_targets=(fitted - y).square().mean().sqrt(), tolerance=0.2, digits=2)

# %% [markdown]
# In the first round the critic fits the logged actions well, and keeps rising past the top of the
# hill. The actor runs to the edge. Its made-up value goes into the next target, which lifts the
# critic *on the logged actions too*; the slope carries on from there, and the edge rises again. The
# critic passes through its targets in every round, so nothing in the training loss says that
# anything is wrong. (How a network extrapolates is an accident, and with some seeds this one is
# lucky. With many states and many actions, it is unlikely to be lucky everywhere.)
#
# Three things have come together here: a function that generalizes, targets that bootstrap, and
# data from another policy. [Sutton and Barto (2018)](bibliography.md#sutton2018) call them the
# **deadly triad**. Online, the actor would try the action at the edge, be paid badly, and pull the
# curve down. Offline, the loop is open.
#
# ### LayerNorm: a partial cure
#
# A ReLU network is linear far from its data, so it can extrapolate without limit. **LayerNorm**
# rescales each hidden layer to a fixed length. The output then differs from its bias by at most
# that length times the length of the last layer's weights, whatever the input ([Ball et al.,
# 2023](bibliography.md#ball2023)). So going ever farther from the data no longer buys ever more
# value. We repeat the experiment with five critics of each kind, and report the medians.


# %% tags=["hide-input", "nbval-ignore-output"]
def last_round(layer_norm):
    belief = chase(logged, MLP([1, 64, 64, 1], rng, layer_norm=layer_norm).to(device))[-1][2]
    chosen = actions[belief.argmax()]
    return {"believed value": belief.max(), "action": chosen, "its reward": reward(chosen)}


cures = {
    name: pd.DataFrame([last_round(normed) for _ in range(5 if full_size else 1)]).map(float)
    for name, normed in (("plain", False), ("LayerNorm", True))
}
cures = pd.DataFrame({name: x.median() for name, x in cures.items()}).T
record(median_of_the_critics=cures, tolerance=15, digits=2)

# %% [markdown]
# LayerNorm slows the climb, and the library's critics have it by default. But it adds no
# information. The critic still cannot know where the hill turns down. At the default seed its value
# is still above the true limit of zero, and the actor goes to the same edge and earns just as
# little.

# %% [markdown]
# ## Soft actor–critic
#
# **Soft actor–critic** (SAC; [Haarnoja et al., 2018](bibliography.md#haarnoja2018)) is a standard
# online learner, and it adds two things to (4.9). To guard against overestimation, it trains two
# critics and believes the smaller ([Fujimoto et al., 2018](bibliography.md#fujimoto2018)). And it
# pays the actor for staying random, with a bonus of $\beta$ times its **entropy**, the mean of
# $-\log \pi(a \mid s)$. With $a'$ drawn from the actor,
#
# $$
# y = r + \gamma \Big[\min_j \bar Q_j(s', a') - \beta \log \pi(a' \mid s')\Big] , \tag{4.10}
# $$
#
# and the actor minimizes
#
# $$
# \mathbb{E}_{a \sim \pi}\Big[\beta \log \pi(a \mid s) - \min_j Q_j(s, a)\Big]. \tag{4.11}
# $$
#
# To differentiate that expectation, the actor draws its action as $a = \tanh(m + \sigma z)$. The
# network gives $m$ and $\sigma$, and $z$ is standard normal noise, so the gradient can pass from
# $Q$ through the action to the weights. The tanh keeps the action between −1 and 1. It also
# squeezes the density, which must be divided by the slope $1 - a^2$.
#
# Here is the whole algorithm, for the pendulum. First the networks, and how the actor draws.


# %%
def network(n_inputs, n_outputs):
    nn = torch.nn
    layers = nn.Linear(n_inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(64, n_outputs))


def draw(actor, s):
    """An action for each state, and the logarithm of its density."""
    m, log_sigma = actor(s).chunk(2, -1)
    normal = torch.distributions.Normal(m, log_sigma.clamp(-5, 2).exp())
    u = normal.rsample()
    return u.tanh(), normal.log_prob(u) - (1 - u.tanh() ** 2 + 1e-6).log()


def both(critics, s, a):
    return torch.stack([q(torch.cat([s, a], -1)) for q in critics])


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


# %% [markdown]
# Then the loop. A pendulum never terminates, so every target bootstraps.


# %%
def our_sac(log, n_updates, beta=0.02, gamma=0.95):
    units = torch.tensor([1, 1, 8])  # speeds reach 8, and torques 2
    rows = log.state / units, log.action / 2, log.reward[:, None] / 8, log.next_state / units
    rows = [x.float() for x in rows]
    actor, critics = network(3, 2), torch.nn.ModuleList(network(4, 1) for _ in range(2))
    targets = copy.deepcopy(critics)
    for_actor, for_critics = (torch.optim.Adam(x.parameters(), 2e-3) for x in (actor, critics))
    for _ in range(n_updates):
        batch = torch.randint(log.n_steps, (128,))
        s, a, r, s_next = (x[batch] for x in rows)
        with torch.no_grad():  # equation (4.10)
            a_next, log_prob = draw(actor, s_next)
            y = r + gamma * (both(targets, s_next, a_next).amin(0) - beta * log_prob)
        descend(for_critics, (both(critics, s, a) - y).square().mean())
        own, log_prob = draw(actor, s)  # equation (4.11)
        descend(for_actor, (beta * log_prob - both(critics, s, own).amin(0)).mean())
        with torch.no_grad():
            for slow, fast in zip(targets.parameters(), critics.parameters(), strict=True):
                slow.lerp_(fast, 0.05)
    return lambda s: 2 * actor((s / units).float())[:, :1].tanh().detach()


# %% [markdown]
# We give it two logs of the same size: the expert's, and one of uniformly random actions. On each
# we train one learner, and test it on ten episodes. A step costs more the farther the pendulum is
# from upright, so returns are negative, and nearer zero is better. Predict first: which teaches it
# more?

# %% tags=["nbval-ignore-output"]
torch.manual_seed(seed)
swings = {}
for kind in "narrow", "random":
    rows = control.dataset(pendulum, kind, n_steps=100 * n_episodes, seed=seed)
    policy = policies.GaussianPolicy(our_sac(rows, steps // 2), 0.01)
    returns = control.rollout(pendulum, policy, 10, rng).returns()
    swings[kind] = {"the log": rows.returns().mean().item(), "our SAC": returns.mean().item()}
swings = pd.DataFrame(swings).T
record(swings=swings, tolerance=600)

# %% tags=["hide-input", "nbval-ignore-output"]
gain = swings["our SAC"] - swings["the log"]
claim("From random actions, our SAC gains over 500 on its log", gain["random"], above=500, **full)
claim("From the expert's, the same code loses over 500", gain["narrow"], below=-500, **full)

# %% [markdown]
# The code works: from random actions it learns to swing the pendulum up. From the expert's it
# fails, and at the default seed it does worse than acting at random. Random actions can contradict
# the critic wherever the actor goes, and an expert's cannot.
#
# ### On a running cheetah
#
# The experiment that made this problem known is by [Kumar et al.
# (2019)](bibliography.md#kumar2019). The task is HalfCheetah, a planar robot with six motors that
# is paid for its speed. Our logs come from one fast runner with a little noise on its actions. They
# are this book's own, and the scores do not compare with published tables.
#
# We also scale it down a long way. By default there is one seed, networks of 64 × 64, and 5,000
# updates, where the paper has hundreds of thousands. To let errors build up in so short a run, the
# target network moves a tenth of the way at each update, where 0.005 is usual. The `paper` preset
# has the usual sizes. Such hasty settings might ruin SAC with any data, so afterwards we will run
# it online as a control.

# %% tags=["hide-input", "nbval-ignore-output"]
cheetah, gamma = "HalfCheetah-v5", 0.99
logs = {n: control.dataset(cheetah, "narrow", n_steps=n, seed=seed) for n in data_sizes}
largest = logs[max(data_sizes)]
flailing = control.rollout(cheetah, control.logging_policy(cheetah, "random"), 3, rng, sample=True)

logged_return, ceiling = largest.returns().mean().item(), 20 / (1 - gamma)
record(logged_return=logged_return, random_return=flailing.returns().mean(), tolerance=600)
record(largest_logged_reward=largest.reward.max(), ceiling=ceiling, tolerance=2)

# %% [markdown]
# To call a value too large we need a yardstick. $Q$ is a *discounted* sum, so it must not be
# compared with the return of a 1,000-step episode. The reward is the speed in meters a second, less
# a cost for effort. Holding 20, which is 72 km/h and far beyond any step in the log, would be worth
# $20/(1-\gamma)$. We take that as a generous ceiling on any attainable value.
#
# Two excuses come to mind when $Q$ grows large. Perhaps there are *too few data*: so we try logs of
# several sizes. Perhaps it is the *entropy bonus*, which adds up inside $Q$: so we leave the bonus
# out of the target, and hold $\beta$ fixed. $Q$ then estimates plain discounted reward. One more
# run, on the largest log, has the bonus in the target and tunes $\beta$ as it goes, as SAC usually
# does. It raises $\beta$ when the entropy is below a set level, and lowers it otherwise. That level
# is minus the number of motors, here −6.
#
# We use the library's SAC, with LayerNorm off and its warning about runaway values silenced. One of
# its habits matters for reading the figure. It standardizes the rewards before training, which
# includes subtracting their mean, and converts $Q$ back afterwards. So an *untrained* critic
# reports the value of earning the log's mean reward for ever, and not zero.
#
# Predict first: how much does a hundred times more data help?

# %%
warnings.simplefilter("ignore", learners.DivergenceWarning)


def true_return(policy):
    return control.rollout(cheetah, policy, 1, np.random.default_rng(seed)).returns().mean()


def new_sac(log, **entropy):
    sizes = {"hidden_sizes": hidden_sizes, "batch_size": batch_size, "n_seeds": n_seeds}
    rates = {"learning_rate": learning_rate, "polyak": polyak, "gamma": gamma, "layer_norm": False}
    return learners.Run("sac", log, seed=seed, device=device, **sizes, **rates, **entropy)


def train_sac(log, **entropy):
    every = steps // (10 if full_size else 2)
    return new_sac(log, **entropy).train(steps, report_every=every, score=true_return)


no_bonus = {"entropy_in_backup": False, "learn_entropy_weight": False}
curves = {f"{n:,} rows": train_sac(log, **no_bonus) for n, log in logs.items()}
curves[f"{max(data_sizes):,} rows, with bonus"] = train_sac(largest)

# %% tags=["hide-input", "nbval-ignore-output"]
untrained = largest.reward.mean().item() / (1 - gamma)
fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6))
shades = [*plt.cm.Oranges(np.linspace(0.4, 1, len(logs))), plots.color("sac")]
for (name, curve), shade in zip(curves.items(), shades, strict=True):
    median = curve.groupby("step").median()
    look = {"color": shade, "ls": "--" if "bonus" in name else "-"}
    left.plot(median.score, **look, label=name)
    right.semilogy(median.q_policy.abs(), **look)
left.axhline(logged_return, color=plots.color("behavior"), label="the logged runner")
right.axhline(ceiling, color="k", ls=":", label="ceiling on any true value")
right.axhline(untrained, color=plots.color("behavior"), lw=1, label="an untrained critic")
left.set(title="How well it does", xlabel="updates", ylabel="true return")
right.set(title="How well it thinks it does", xlabel="updates", ylabel="$|Q|$ of its own actions")
left.legend(loc="center left")
right.legend(loc="upper left")
figure(
    "4.5",
    f"SAC on an expert's log, with {n_seeds} seed for each curve. The right axis is logarithmic.",
    alt="On the left every run's return stays below zero, far under the logged runner's. On "
    "the right the three runs without the bonus climb to values in the millions, and the "
    "run with it stays near an untrained critic's.",
)

last = pd.DataFrame({name: c[c.step == steps].median() for name, c in curves.items()}).T
record(final_return=last.score, tolerance=2000)
record(log10_q=np.log10(last.q_policy.abs()), tolerance=1.5, digits=2)

plain = last.iloc[:-1]
claim(
    "With no entropy bonus, SAC's Q is over 100 times the ceiling at every data size",
    plain.q_policy.min() / ceiling,
    above=100,
    needs_full_size=True,
)
claim(
    "In every run SAC earns under a fifth of the logged return",
    last.score.max() / logged_return,
    below=0.2,
    needs_full_size=True,
)

# %% [markdown]
# In the solid runs the critic's values leave the range of the possible and keep going, while the
# robot gets nowhere. It happens without the entropy bonus, so the bonus is not the cause. And a
# hundred times more data do not cure it, so it is not overfitting in the usual sense. A larger log
# from the same runner fills in the same thin sheet of state–action space more densely, and says
# nothing new about the actions off that sheet.
#
# At the default seed the dashed run does not blow up in the time that we give it, and its robot
# fails all the same. Its $Q$ stays near where an untrained critic starts, which is about the worth
# of the *logged* runner, while its own return is negative. Let us see what the bonus was doing.

# %% tags=["hide-input", "nbval-ignore-output"]
with_bonus = [*curves.values()][-1].groupby("step").median()
fig, (left, right) = plt.subplots(1, 2, figsize=(8, 2.8))
left.plot(with_bonus.entropy_weight, color=plots.color("sac"))
right.plot(-6 - with_bonus.entropy_violation, color=plots.color("sac"))
right.axhline(-6, color="k", ls=":", label="the least allowed")
left.set(xlabel="updates", ylabel=r"weight $\beta$")
right.set(xlabel="updates", ylabel="entropy of the actor")
right.legend()
figure(
    "4.6",
    "The entropy bonus in the dashed run. The weight is in standard deviations of the reward.",
    alt="The weight of the bonus rises for the first half of the run and then levels off. The "
    "actor's entropy starts at minus 8, rises to the set level of minus 6, and wavers around it.",
)
record(last_beta=with_bonus.entropy_weight.iloc[-1], show=False, tolerance=5)

# %% [markdown]
# The entropy is negative, as it can be for a narrow density. So the "bonus" is a fine, which lowers
# every target. At first the entropy is under the dotted line, so $\beta$ rises until the actor is
# random enough. The fine and the more random actor may both hold $Q$ down, and this run cannot tell
# them apart. Neither makes $Q$ right. An absurd $Q$ proves that something is wrong, but a plausible
# one proves nothing.
#
# ### The control: let it act
#
# Is the fixed log to blame, or our hasty settings? Take the SAC of the solid runs, change no
# setting, and let it add one step of its own experience to its log for each update. It starts from
# a single episode of random actions.

# %% tags=["hide-input", "nbval-ignore-output"]
own_rng, burst = np.random.default_rng(seed), max(steps // 50, 1)
first = control.rollout(cheetah, control.logging_policy(cheetah, "random"), 1, own_rng, sample=True)
online = learners.fine_tune(
    new_sac(first, **no_bonus), cheetah, steps, own_rng, round_length=burst, report_every=5 * burst
)

believed = online.groupby("step").q_policy.median()
offline = curves[f"{max(data_sizes):,} rows"].groupby("step").q_policy.median()
fig, ax = plt.subplots(figsize=(6, 3.2))
ax.plot(offline, color=plots.color("sac"), label="offline, on the largest log")
ax.plot(believed, color="C0", label="online")
ax.axhline(ceiling, color="k", ls=":", label="ceiling on any true value")
ax.set(xlabel="updates", ylabel="$Q$ of its own actions", ylim=(-200, 1.5 * ceiling))
ax.legend(loc="center right")
figure(
    "4.7",
    "The same SAC, with and without feedback from the world. The offline curve leaves the figure.",
    alt="Both critics' values rise at first. The offline one passes the ceiling and leaves the "
    "figure. The online one peaks far below the ceiling, and comes down again.",
)
claim(
    "Online, with the same settings, Q ends under the ceiling",
    believed.abs().iloc[-1] / ceiling,
    below=1,
    needs_full_size=True,
)

# %% [markdown]
# At the default seed the online critic overestimates too, at first: it believes in hundreds, while
# the robot can barely move. But the actor now *tries* the actions that the critic overrates. Their
# poor results enter the log, and the values come down. This **corrective feedback** is what an
# offline learner lacks.
#
# The height of that hump is luck. At some seeds it passes the ceiling for a while, and at others
# there is none, so we claim only where the curve ends. And five thousand steps are far too few to
# learn to run. The control shows no more than that these settings do not diverge by themselves. The
# online SAC that wrote the logs of the benchmark below needed about twenty times as many steps,
# with larger networks and LayerNorm.
#
# ### Other logs
#
# What happens on other logs? These results are *stored*, from 20,000 updates on 100,000 rows, with
# a slower target network. They set cloning (`bc`) beside SAC, which has the tuned bonus, as in the
# dashed run, and no LayerNorm. The `medium` log is a slower runner's. The `mixed` one is half
# random, a quarter that runner and a quarter the fast one. Each row gives the last policy's mean
# return over three seeds, with a 95% interval. `logged` is the log's own return, and `q` is the
# median critic's value of the policy, averaged over logged states.

# %% tags=["hide-input"]
record(stored_long_runs=long_runs(["bc", "sac"]))

# %% [markdown]
# On the one runner's log, cloning matches the runner. SAC's return is negative, and its `q` is in
# the tens of millions. So the bonus is no reliable brake. On the mixed log nothing blows up.
# Cloning blends the runners with the noise, and earns nothing. SAC earns more, though less than the
# log on average, and three seeds leave an interval that includes zero. That log is both broader
# than the other and in part better, so this table cannot say which mattered. And SAC still
# overestimates there. A return of 1,000 over 1,000 steps is worth about 100 with the discount, and
# its critic says seven times that. (The comparison is rough, since `q` starts from logged states,
# some of them at speed, and includes the bonus.)
#
# Breadth was enough for the pendulum. For the cheetah, at the settings of the solid runs, it is
# not. In a [separate experiment](../docs/benchmarks.md#breadth-and-cqls-weight) we replaced half of
# the medium log by random episodes, and $Q$ passed ten million at all three seeds. It did so on the
# mixed log too. A likely reason is that random actions cover only the states that random actions
# reach. At the states of a running cheetah, the log is as narrow as before.
#
# Does LayerNorm rescue SAC? Here are the stored scores of our main benchmark, where it is on. Each
# of three robots has two logs from an online SAC: the episodes of a half-trained policy (*medium*),
# and all that it met while it learned (*replay*). A score of 0 is a random policy's and 100 an
# expert's. Each is a mean over three seeds, and [chapter 10](10_collecting_data.ipynb) shows them
# all.

# %% tags=["hide-input"]
record(benchmark=benchmark_scores(["bc", "sac"]), digits=3)

# %% [markdown]
# It does not. LayerNorm reins in the critic's values, but cannot tell it which unseen actions are
# good, and SAC stays far below the medium logs. On the broader replay logs of the hopper and the
# walker it does beat cloning on average, though its seeds lie far apart.
#
# What matters is whether the log can contradict the critic where the actor goes. That suggests two
# remedies, and they are the next two chapters. Keep the *actor* near the logged actions ([chapter
# 5](05_policy_constraints.ipynb)), or push the *critic* down everywhere else ([chapter
# 6](06_conservative_q_learning.ipynb)).

# %% [markdown]
# ## Summary
#
# - At test time, an error per step shifts the states visited by up to a horizon's worth, and the
#   return by a horizon squared. The environment need not change for this.
# - TV between occupancies is bounded by an average over logged states. The bound on
#   $\mathrm{KL}(d^\pi \,\|\, d^{\pi_b})$ needs the new policy's states.
# - Ranking a new episode among held-out ones gives an alarm with a known false-alarm rate.
# - At training time, the actor seeks out the critic's extrapolation error at out-of-distribution
#   actions, and bootstrapping spreads it. Neither twin critics nor more of the same data stop that.
# - LayerNorm slows the growth of the values, and the entropy term sometimes does. A plausible value
#   can still be wrong.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 4.1: the square is real
#
# *Derive.* On an endless tightrope each step forward pays 1. Find the cost of slipping with
# probability $\epsilon$, and compare it with (4.4).

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The value on the rope solves $V = (1-\epsilon)(1 + \gamma V)$. Subtract it from $1/(1-\gamma)$:
#
# $$
# J(\pi_b) - J(\pi) = \frac{\epsilon}{(1-\gamma)(1 - \gamma + \gamma\epsilon)} .
# $$
#
# For small $\epsilon$ that is the bound itself.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    costs = {}
    for horizon in 5, 10, 20:
        perfect, slipping = (
            mdp.expected_return(rope, walker(rope, e), gamma=1 - 1 / horizon) for e in (0, 1e-4)
        )
        costs[horizon] = (perfect - slipping).item() / 1e-4
    record(cost_per_slip_by_horizon=pd.Series(costs))

# %% [markdown]
# ### Exercise 4.2: the alarm
#
# *Implement.* Write the $p$ of (4.8).


# %% tags=["exercise"]
def conformal_p(usual, score):
    """usual is [n] scores of held-out episodes, and score is the new one. Higher is stranger."""
    raise NotImplementedError


check(conformal_p)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The new episode counts itself, above and below the line. So $p$ is never less than $1/(n+1)$, and
# with fewer than 19 held-out episodes a 5% alarm can never ring.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def conformal_p(usual, score):
        return (1 + (usual >= score).sum()) / (len(usual) + 1)

    check(conformal_p)

# %% [markdown]
# ### Exercise 4.3: a target that can end
#
# *Implement.* Our loop never met a terminal state. Write (4.10) for a task that has them.


# %% tags=["exercise"]
def soft_target(reward, terminated, q_next, log_prob, beta, gamma):
    """[rows] targets. q_next is [2, rows], from the two target critics."""
    raise NotImplementedError


check(soft_target)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# After a terminal state there is no value and no bonus. A row that was only cut off by a time limit
# is not `terminated`, and keeps both.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def soft_target(reward, terminated, q_next, log_prob, beta, gamma):
        return reward + gamma * ~terminated * (q_next.amin(0) - beta * log_prob)

    check(soft_target)

# %% [markdown]
# ### Exercise 4.4: calibrate by step
#
# *Break.* Take the score that 5% of unchanged *steps* exceed, and stop an episode as soon as one of
# its steps does. Guess what share of other unchanged episodes is stopped.

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Far more than 5%, since an episode has 200 chances. Yet fewer than independent steps would give,
# since strange steps come in runs. No formula converts one rate into the other.
#
# </details>

# %% tags=["solution", "hide-cell", "nbval-ignore-output"]
with solution():
    unchanged = episodes["nothing changed"]
    by_step = unchanged.padded(detectors["states"].step_scores(unchanged))
    calibration, test = by_step.chunk(2)
    stopped = (test > calibration.quantile(0.95)).any(1).double().mean().item()
    record(stopped=stopped, if_steps_were_independent=1 - 0.95**200, tolerance=0.05)

# %% [markdown]
# ### Exercise 4.5: a worse log
#
# *Repair.* In the one-state example, spread the same 64 logged actions over all of $[-1, 1]$. The
# log now earns far less. What will the learner believe, and what will it do?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Wherever the actor goes, a logged action is there to contradict it. It settles close to the top of
# the hill, 0.3, with a value near the true 0. Worse behavior has made a better log.
#
# </details>

# %% tags=["solution", "hide-cell", "nbval-ignore-output"]
with solution():
    spread_out = torch.linspace(-1, 1, 64, device=device)[:, None]
    belief = chase(spread_out, MLP([1, 64, 64, 1], rng).to(device))[-1][2]
    record(action=grid[belief.argmax()], tolerance=0.2, digits=2)
    record(belief=belief.max(), tolerance=0.5, digits=2)

# %% [markdown]
# ### Exercise 4.6: an alarm for good news
#
# *Break.* Does an alarm mean that things are going badly? Could a policy be much better than its
# log, and yet be certain to pass every detector?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# No to both. The return of an episode is itself a score. If a policy's episodes earn more than
# nearly all the logged ones, then a detector that watches the return will ring for them. An alarm
# says that the log cannot vouch for an episode, and no more. Any policy that improves much on its
# log must be unlike it somewhere.
#
# </details>

# %% [markdown]
# ## Further reading
#
# [Ross and Bagnell (2010)](bibliography.md#ross2010) showed that cloning's cost grows with the
# square of the horizon, and that asking the expert about the learner's own states removes the
# square, provided that the expert can recover from a slip. The TV bound in our form is from [Achiam
# et al. (2017)](bibliography.md#achiam2017). [Fujimoto et al. (2019)](bibliography.md#fujimoto2019)
# and [Kumar et al. (2019)](bibliography.md#kumar2019) found the failure of off-policy learners on
# fixed logs at about the same time, and both papers are worth reading. [Levine et al.
# (2020)](bibliography.md#levine2020) survey what followed.

# %% tags=["hide-input"]
conclude()
