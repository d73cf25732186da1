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
# does it end up worse than acting at random, while believing that it is doing wonderfully?
#
# The new policy is not the one that wrote the log, and that hurts twice. *At test time* it wanders
# into states that the log does not cover. *At training time* it asks about actions that the log
# does not hold. You will bound the first effect and build an alarm for it. Then you will watch the
# second destroy a deep learner, and rule out the two usual excuses.
#
# Needs: chapter 1. Reading time: 35 minutes.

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
import warnings

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from orlbook import learners, mdp, plots, shift, tasks
from orlbook.book import claim, conclude, long_runs, record, setup
from orlbook.fitting import MLP, Objective, Trainer
from orlbook.tasks import control

device = setup("04_distribution_shift", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## At test time: small errors compound
#
# Picture a tightrope. The *behavior policy* $\pi_b$, which wrote the log, never slips. We learn a
# policy $\pi$ that copies it almost perfectly: at each step it slips with a small probability
# $\epsilon$. In supervised learning that would be the end of the story, an error rate of
# $\epsilon$. Here one slip changes every later input. The log holds no example of lying on the
# ground, so nothing has taught $\pi$ how to climb back.
#
# To measure the damage we need a distance between distributions. The **total variation**
# $\mathrm{TV}(p, q) = \frac12 \sum_x |p(x) - q(x)|$ is the probability mass that must be moved to
# turn one into the other. Equivalently, it is the smallest chance that a draw from $p$ and a draw
# from $q$ differ, if we may couple the two draws as cleverly as we like.
#
# So run both policies side by side, with the same luck. They stay in the same state until their
# actions first differ. While they are together, they are in a state that $\pi_b$ visits, and they
# part with probability $\mathrm{TV}(\pi, \pi_b)$ at that state. A parting at step $t$ can spoil the
# steps $t+1, t+2, \dots$, whose discounts add up to $\gamma/(1-\gamma)$ times that of step $t$. For
# the occupancies $d^\pi$ and $d^{\pi_b}$ of chapter 1, this gives (Achiam et al., 2017)
#
# $$
# \mathrm{TV}\big(d^\pi, d^{\pi_b}\big) \le \frac{\gamma}{1-\gamma}\;
# \mathbb{E}_{s \sim d^{\pi_b}}\, \mathrm{TV}\big(\pi(\cdot \mid s), \pi_b(\cdot \mid s)\big).
# $$
#
# The error per step is multiplied by the horizon. Here is the tightrope, a rope of `length` states
# with the ground as one more, and the two sides of the bound.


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

bound = shift.tv_bound(rope, target, behavior, gamma=gamma)
torch.testing.assert_close((actual, limit), (bound.actual, bound.limit))
record(error_per_step=0.01, shift_in_states=actual, bound=limit)

# %%
horizons = np.geomspace(2, 100, 12)
bounds = [shift.tv_bound(rope, target, behavior, gamma=1 - 1 / h) for h in horizons]

fig, ax = plt.subplots()
ax.plot(horizons, [b.limit.item() for b in bounds], "k:", label="the bound")
ax.plot(horizons, [b.actual.item() for b in bounds], color=plots.color("target"), label="exact")
ax.axhline(0.01, color=plots.color("behavior"), label="the error per step")
ax.set(xlabel=r"horizon, $1/(1-\gamma)$", ylabel="TV between occupancies")
ax.set_title("One slip in a hundred steps")
ax.legend()
plt.show()
record(shift_at_horizon_100=bounds[-1].actual, show=False)

# %% [markdown]
# The bound is nearly exact at first, and loosens only because nobody can fall twice. A policy that
# is 99% right on the logged states spends half of a long episode in a state that the log never saw.
# And the return adds up rewards over the horizon once more, so the loss in return grows with the
# *square* of the horizon (Ross and Bagnell, 2010; exercise 1).
#
# ### Two more bounds
#
# Algorithms usually constrain the **Kullback–Leibler divergence**,
# $\mathrm{KL}(p \,\|\, q) = \sum_x p(x) \log \frac{p(x)}{q(x)}$, because it has a closed form for
# Gaussians. Pinsker's inequality, $\mathrm{TV} \le \sqrt{\mathrm{KL}/2}$, turns such a constraint
# into the bound above. KL also has a bound of its own. The KL between two distributions over
# *paths* is the sum of the expected KLs of their steps, and the environment's part of each step
# cancels. Looking only at the last state, and mixing over $t$, can only shrink a divergence. So
#
# $$
# \mathrm{KL}\big(d^\pi \,\|\, d^{\pi_b}\big) \le \frac{\gamma}{1-\gamma}\;
# \mathbb{E}_{s \sim d^{\pi}}\, \mathrm{KL}\big(\pi(\cdot \mid s) \,\|\, \pi_b(\cdot \mid s)\big).
# $$
#
# What we care about in the end is return. Let $A(s, a) = Q^{\pi_b}(s, a) - V^{\pi_b}(s)$ be the
# **advantage** of an action over the behavior policy's own choice. The gain from switching policy
# is exactly $\mathbb{E}_{s \sim d^\pi, a \sim \pi}[A] / (1-\gamma)$. A log can only give that
# expectation over *its* states, $d^{\pi_b}$, and the price of the swap is the shift that we have
# just bounded. The result is the bound behind TRPO (Schulman et al., 2015):
#
# $$
# J(\pi) \ge J(\pi_b) + \underbrace{\frac{\mathbb{E}_{s \sim d^{\pi_b},\, a \sim \pi}[A(s, a)]}
# {1-\gamma}}_{\text{the gain that the log promises}}
# - \underbrace{\frac{4 \gamma \max |A|}{(1-\gamma)^2} \max_s \mathrm{TV}(\pi, \pi_b)^2}
# _{\text{the risk}} .
# $$
#
# The gain is of first order in the size of the change and the risk of second order, so a small
# enough step is always safe. We try all three bounds on random MDPs, with changes from tiny to
# total.

# %%
rows = []
for _ in range(n_problems):
    world = tasks.random_mdp(6, 3, rng, concentration=0.1).to(device)
    old = tasks.random_policy(world, rng)
    new = old.lerp(tasks.random_policy(world, rng), 10 ** rng.uniform(-2.5, 0))
    discount = rng.uniform(0.5, 0.95)
    tv, kl, trpo = (
        f(world, new, old, gamma=discount)
        for f in (shift.tv_bound, shift.kl_bound, shift.trpo_bound)
    )
    before = mdp.expected_return(world, old, gamma=discount)
    numbers = tv.actual, tv.limit, kl.actual, kl.limit, trpo.actual - before, trpo.limit - before
    rows.append([x.item() for x in numbers])
names = ["tv", "tv_limit", "kl", "kl_limit", "gain", "gain_limit"]
trials = pd.DataFrame(rows, columns=names)

# %%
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
plt.show()

# %%
claim("The TV bound holds: largest exact / bound", (trials.tv / trials.tv_limit).max(), below=1)
claim("The KL bound holds: largest exact / bound", (trials.kl / trials.kl_limit).max(), below=1)
slack = (trials.gain - trials.gain_limit).min()
claim("The TRPO bound holds: least exact - bound", slack, above=0)
record(truly_better=(trials.gain > 0).mean(), certified_better=(trials.gain_limit > 0).mean())

# %% [markdown]
# Each dot is one problem, and none crosses the dotted line. The first two bounds are loose: unlike
# the tightrope, a random MDP forgives a slip. The TRPO bound is tight for small steps, but the arm
# at its upper left is made of real improvements that it cannot certify. Read these bounds as a
# reason to stay near the data, not as a recipe for how near.
#
# > **Common mistake.** The TV bound averages over the *logged* states, but the KL bound averages
# > over the *new policy's* states, and it is false with $d^{\pi_b}$ in their place. So keeping KL
# > small on the log does not keep the KL between occupancies small. Take a clumsy behavior policy
# > that falls half the time, and a target that hardly ever does. The log is mostly of the ground,
# > where the two agree.

# %%
short = tightrope(30)
clumsy, steady = walker(short, 0.5), walker(short, 0.01)
kl = shift.kl_bound(short, steady, clumsy, gamma=0.9)
on_the_log = mdp.occupancy(short, clumsy, gamma=0.9) @ shift.kl_divergence(steady, clumsy)
record(exact_kl=kl.actual, true_bound=kl.limit, false_bound=0.9 / 0.1 * on_the_log, digits=3)

# %% [markdown]
# ## An alarm for shift
#
# The bounds need the MDP. A deployed policy has only the log and the episode that it is living
# through, but that is enough to ask: *have I seen anything like this before?*
#
# Our example is a pendulum with a weak motor, which must be rocked to and fro until it can be
# balanced upright. We log an expert. Then we score each new step by how strange it is, in two ways:
#
# - **states:** the distance from $s$ to the nearest logged states;
# - **dynamics:** the error with which a model fitted to the log predicts $s'$ from $(s, a)$.
#
# A score means nothing until we know what is normal. So we fit it on half of the logged episodes,
# and compute each remaining episode's mean score: $c_1, \dots, c_n$. If a new episode comes from
# the same source, its score $c$ is equally likely to take any of the $n+1$ places in their ranking.
# Hence
#
# $$
# p = \frac{1 + \#\{i : c_i \ge c\}}{n + 1}
# \qquad\text{satisfies}\qquad \Pr(p \le \delta) \le \delta .
# $$
#
# Sounding the alarm when $p \le \delta$ gives false alarms at the rate $\delta$ at most, however
# poor the score. A good score buys only the power to catch real shifts. This is *split conformal*
# testing (Vovk et al., 2005). Note that it ranks whole episodes. Steps will not do, because those
# of one episode are far from independent (exercise 3).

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
# the policy is new: it pumps the swing as the expert does, and never balances. In the third the
# expert is back, but gravity is a fifth stronger.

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

# %%
fig, ax = plt.subplots()
for name, look, marker in zip(futures, (plots.color("behavior"), "C0", "C1"), "o^s", strict=True):
    x, y = scores["states"][name], scores["dynamics"][name]
    ax.loglog(x, y, marker, color=look, alpha=0.6, markersize=4, label=name)
ax.set(xlabel="distance to logged states", ylabel="error of the dynamics model")
ax.set_title("Each mark is an episode")
ax.legend()
plt.show()

# %% [markdown]
# How often does each alarm ring? The 5% is an average over logs. For one log the rate scatters,
# because the threshold and the test both rest on a limited number of episodes. We allow four
# standard errors.

# %% tags=["nbval-ignore-output"]
alarms = pd.DataFrame(
    {
        watch: {name: detector.alarms(new).double().mean().item() for name, new in episodes.items()}
        for watch, detector in detectors.items()
    }
)
record(share_of_episodes_with_an_alarm=alarms, tolerance=0.05, digits=2)

scatter = (0.05 * 0.95 * (2 / n_episodes + 1 / n_episodes)) ** 0.5
claim(
    "With nothing changed, both detectors keep near their 5% false-alarm rate",
    alarms.loc["nothing changed"].max(),
    below=0.05 + 4 * scatter,
)
for watch, future in ("states", "new policy"), ("dynamics", "new gravity"):
    caught = alarms.loc[future, watch]
    claim(f"The {watch} detector catches the {future}", caught, above=0.6, needs_full_size=True)

# %% [markdown]
# Each detector catches the change that it was built for. The two are not cleanly separated, though.
# A model is also wrong in states that it has never seen, so a new policy can trip the dynamics
# alarm in a world that has not changed. The clear sign of new physics is a large model error *in
# familiar states*: the upper left of the figure.
#
# > **Common mistake.** "Shift at test time means that the environment has changed." The new policy
# > above ran in exactly the world of the log, and the alarm rang all the same. In offline RL the
# > shift is of our own making: it comes from acting differently. Changed dynamics are a separate
# > problem, and from here on we assume that they do not happen.
#
# ## At training time: the actor hunts for errors
#
# The second kind of shift strikes before the policy has taken a single step.
#
# With continuous actions we cannot list the actions to take a maximum. An **actor–critic** method
# keeps two networks instead. The *critic* $Q$ is regressed on targets that evaluate the current
# policy, and the *actor* $\pi$ climbs the critic:
#
# $$
# y = r + \gamma\, \mathbb{E}_{a' \sim \pi(\cdot \mid s')}\, \bar Q(s', a'),
# \qquad
# \pi \leftarrow \arg\max_\pi\; \mathbb{E}_{s \sim \text{log},\, a \sim \pi}\, Q(s, a).
# $$
#
# Here $\bar Q$, the *target network*, is a copy of $Q$ that trails behind it to steady the
# regression.
#
# > **Common mistake.** A target with $\max_{a'} \bar Q(s', a')$ in it is Q-learning, not
# > actor–critic. The critic evaluates the policy that the actor *has*. The two coincide only when
# > the actor is perfectly greedy.
#
# Look at where each symbol comes from. The states $s$ and $s'$ are in the log. But $a'$ is the
# actor's choice, and the critic is trained only at logged actions. Elsewhere its values are
# whatever the network happens to extrapolate, and the actor is an optimizer pointed straight at
# them.
#
# One state is enough to see it. The action is a number in $[-1, 1]$, the reward is a hill with its
# top at $0.3$, and the log holds only actions near $0$, on the way up. No reward exceeds zero, so
# no value can. We let the actor be perfect: it takes the critic's best action on a fine grid.


# %%
def reward(action):
    return -4 * (action - 0.3) ** 2


logged = torch.as_tensor(rng.uniform(-0.2, 0.1, (64, 1)), dtype=torch.float32, device=device)
grid = torch.linspace(-1, 1, 201, device=device)[:, None]
critic, gamma = MLP([1, 64, 64, 1], rng).to(device), 0.9


def regression_loss(y):
    return (critic(logged) - y).square().mean((1, 2))


fitting = [Objective("critic", regression_loss, list(critic.parameters()), 3e-3)]
targets, beliefs = [reward(logged)], []
trainer = Trainer(fitting, lambda: targets[-1])
for _ in range(12):
    trainer.run(150)
    beliefs.append(critic(grid).detach().flatten())
    targets.append(reward(logged) + gamma * beliefs[-1].max())

# %% tags=["nbval-ignore-output"]
fig, axes = plt.subplots(1, 3, figsize=(9, 3.3), sharey=True)
for ax, k in zip(axes, (0, 3, 11), strict=True):
    belief, actions = beliefs[k].cpu(), grid.cpu().flatten()
    ax.axvspan(-0.2, 0.1, color=plots.color("behavior"), alpha=0.25, lw=0, label="logged actions")
    ax.plot(actions, reward(actions), "k--", label="true $Q^*$")
    ax.plot(actions, belief, color=plots.color("sac"), label="critic")
    ax.plot(actions[belief.argmax()], belief.max(), "k*", ms=11, clip_on=False, label="actor")
    ax.set(title=f"Round {k + 1}", xlabel="action")
axes[0].set(ylabel="value", ylim=(-4, None))
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
plt.show()
record(believed_value=beliefs[-1].max(), best_true_value=0.0, tolerance=10)

# %% [markdown]
# In the first round the critic fits the logged actions well, and carries their slope on past the
# top of the hill. The actor runs to the edge. Its made-up value goes into the next target, which
# lifts the critic *on the logged actions too*; the slope carries on from there, and the edge rises
# again. The critic fits its targets in every round. Nothing in the training loss says that anything
# is wrong. (How a network extrapolates is an accident, and with some seeds this one is lucky. With
# many states and many actions, some accident always points upwards.)
#
# Online, the actor would try the action at the edge, be paid badly, and pull the curve down.
# Offline, the loop is open.
#
# ## Soft actor–critic on a running cheetah
#
# Now at full scale. **Soft actor–critic** (SAC; Haarnoja et al., 2018) is a standard online
# learner, and it already has two defenses against overestimation. It trains two critics and
# believes the smaller. And it pays the actor a bonus, of weight $\beta$, for staying random:
#
# $$
# y = r + \gamma \Big[\min_j \bar Q_j(s', a') - \beta \log \pi(a' \mid s')\Big],\ a' \sim \pi,
# \qquad
# \text{the actor minimizes}\quad
# \mathbb{E}_{a \sim \pi}\Big[\beta \log \pi(a \mid s) - \min_j Q_j(s, a)\Big].
# $$
#
# The task is HalfCheetah, a planar robot with six motors that is paid for its speed. The logs come
# from one fast runner with a little noise on its actions. They are this book's own: the experiment
# follows Kumar et al. (2019), but the data are not theirs nor D4RL's, and the scores do not compare
# with published tables. It is also scaled down, with small networks, few updates and a target
# network that follows quickly. The `paper` preset has the usual sizes.

# %% tags=["nbval-ignore-output"]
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
# Two excuses come to mind when $Q$ grows large, and the experiment is built to rule out both.
# Perhaps there are *too few data*: so we try logs of several sizes. Perhaps it is the *entropy
# bonus*, which adds up inside $Q$: so we leave the bonus out of the target, and hold $\beta$ fixed.
# $Q$ then estimates plain discounted reward. One more run, on the largest log, is SAC as published,
# with the bonus in the target and $\beta$ tuned as it goes.
#
# The library has two protections of its own, and we turn both off. Its critics use **LayerNorm**,
# which rescales each hidden layer to a fixed size, so that $Q$ cannot grow merely because an action
# is far from the log's (Ball et al., 2023). And it warns as soon as $Q$ leaves the range that the
# log's rewards allow. Here that is the very thing that we have come to see.
#
# Predict first: how much does a hundred times more data help?

# %%
warnings.simplefilter("ignore", learners.DivergenceWarning)


def true_return(policy):
    return control.rollout(cheetah, policy, 1, np.random.default_rng(seed)).returns().mean()


def train_sac(log, **entropy):
    sizes = {"hidden_sizes": hidden_sizes, "batch_size": batch_size, "n_seeds": n_seeds}
    rates = {"learning_rate": learning_rate, "polyak": polyak, "gamma": gamma, "layer_norm": False}
    run = learners.Run("sac", log, seed=seed, device=device, **sizes, **rates, **entropy)
    return run.train(steps, report_every=steps // (10 if full_size else 2), score=true_return)


no_bonus = {"entropy_in_backup": False, "learn_entropy_weight": False}
curves = {f"{n:,} rows": train_sac(log, **no_bonus) for n, log in logs.items()}
curves[f"{max(data_sizes):,} rows, with bonus"] = train_sac(largest)

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6))
shades = [*plt.cm.Oranges(np.linspace(0.4, 1, len(logs))), plots.color("sac")]
for (name, curve), shade in zip(curves.items(), shades, strict=True):
    median = curve.groupby("step").median()
    look = {"color": shade, "ls": "--" if "bonus" in name else "-"}
    left.plot(median.score, **look, label=name)
    right.semilogy(median.q_policy.abs(), **look)
left.axhline(logged_return, color=plots.color("behavior"), label="the logged runner")
right.axhline(ceiling, color="k", ls=":", label="ceiling on any true value")
left.set(title="How well it does", xlabel="updates", ylabel="true return")
right.set(title="How well it thinks it does", xlabel="updates", ylabel="$|Q|$ of its own actions")
left.legend(loc="center left")
right.legend(loc="upper left")
plt.show()

# %% tags=["nbval-ignore-output"]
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
# robot gets nowhere. It happens without the entropy bonus, so the bonus is not the cause. And more
# data do not cure it, so it is not overfitting in the usual sense. A larger log from the same
# runner fills in the same thin sheet of state–action space more densely, and says nothing new about
# the actions off that sheet.
#
# The blow-up is an observation, not a theorem. A slower target network delays it, and on broad data
# it may never start (exercise 4). The dashed run shows another way to hide it. With $\beta$ tuned
# and the bonus in the target, an actor that presses against the limits of its motors has little
# entropy, so the "bonus" is a fine, and it can hold $Q$ down. The robot fails all the same. An
# absurd $Q$ proves that something is wrong, but a plausible one proves nothing.
#
# Do longer runs on broader logs help? These results are **stored**. They are SAC, again without
# LayerNorm, beside plain copying of the log (`bc`), on a slower runner's log and on one that is
# half random. Each row is the last policy of three seeds, with a 95% interval.

# %%
record(stored_long_runs=long_runs(["bc", "sac"]))

# %% [markdown]
# Time does not help: on the one runner's log, SAC's `q` is in the millions and it runs backwards.
# Breadth does. With random episodes in the log its values stay possible, and it beats copying,
# which averages the runners with the noise and stands still. It is still well short of the runners.
#
# What matters is whether the log can contradict the critic where the actor goes. That suggests two
# remedies, and they are the next two chapters. Keep the *actor* near the logged actions (chapter
# 5), or push the *critic* down everywhere else (chapter 6).
#
# ## Summary
#
# - At test time, an error per step shifts the states visited by up to a horizon's worth, and the
#   return by a horizon squared. The environment need not change for this.
# - TV between occupancies is bounded by an average over logged states. KL is not.
# - Ranking a new episode among held-out ones gives an alarm with a known false-alarm rate.
# - At training time, the actor seeks out the critic's upward errors on unlogged actions, and
#   bootstrapping spreads them. Neither twin critics nor more of the same data stop it.
#
# ## Exercises
#
# **1. Derive.** On an endless tightrope each step forward pays 1. Show that slipping with
# probability $\epsilon$ costs $\epsilon / \big((1-\gamma)(1-\gamma+\gamma\epsilon)\big)$, which for
# small $\epsilon$ is $\epsilon$ times the horizon squared. Check it.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# The value on the rope solves V = (1 - eps)(1 + gamma V). Subtract it from 1 / (1 - gamma).
slip, costs = 1e-4, {}
for horizon in 5, 10, 20:
    g = 1 - 1 / horizon
    perfect, slipping = (mdp.expected_return(rope, walker(rope, e), gamma=g) for e in (0, slip))
    costs[horizon] = (perfect - slipping).item() / slip
    assert np.isclose(costs[horizon], 1 / ((1 - g) * (1 - g + g * slip)))
record(cost_per_slip_by_horizon=pd.Series(costs))

# %% [markdown]
# **2. Implement.** The TRPO bound starts from an exact identity, the *performance difference
# lemma*: $J(\pi) - J(\pi_b) = \mathbb{E}_{s \sim d^\pi, a \sim \pi}[A(s, a)] / (1-\gamma)$. Check
# it for the steady and the clumsy walker. How far off is the version that a log can compute?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
q = mdp.q_values(short, clumsy, gamma=0.9)
gain_by_state = ((steady - clumsy) * q).sum(-1) / (1 - 0.9)
exact, promised = (mdp.occupancy(short, pi, gamma=0.9) @ gain_by_state for pi in (steady, clumsy))
after, before = (mdp.expected_return(short, pi, gamma=0.9) for pi in (steady, clumsy))
torch.testing.assert_close(exact, after - before)

# Shift can hide a gain as well as a loss: the log sees little of the rope, where the gain is.
record(exact_gain=exact, gain_on_logged_states=promised)

# %% [markdown]
# **3. Break.** Calibrate by step instead. Take the score that 5% of unchanged *steps* exceed, and
# stop an episode as soon as one of its steps does. What share of other unchanged episodes is
# stopped?

# %% jupyter={"source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
unchanged = episodes["nothing changed"]
by_step = unchanged.padded(detectors["states"].step_scores(unchanged))
calibration, test = by_step.chunk(2)
stopped = (test > calibration.quantile(0.95)).any(1).double().mean().item()

# Far more than 5%, since an episode has 200 chances. Yet fewer than independent steps would give,
# since strange steps come in runs. No formula converts one rate into the other.
record(stopped=stopped, if_steps_were_independent=1 - 0.95**200, tolerance=0.05)

# %% [markdown]
# **4. Repair.** In the one-state example, spread the same 64 logged actions over all of $[-1, 1]$.
# The log now earns far less. What does the learner believe, and what does it do?

# %% jupyter={"source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
logged = torch.linspace(-1, 1, 64, device=device)[:, None]
targets.append(reward(logged))
for _ in range(12):
    trainer.run(150)
    belief = critic(grid).detach().flatten()
    targets.append(reward(logged) + 0.9 * belief.max())

# Wherever the actor goes, a logged action is there to contradict it. It finds the top of the hill,
# at 0.3, with a value near the true 0. Worse behavior has made a better log.
record(action=grid[belief.argmax()], tolerance=0.2, digits=2)
record(belief=belief.max(), tolerance=0.5, digits=2)

# %% [markdown]
# **5. Break.** Does an alarm mean that things are going badly? Fit the state detector to a log of
# the policy that never balances, and show it the expert.

# %% jupyter={"source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
poor = episodes["new policy"]
detector = shift.Detector(poor, rng, false_alarm_rate=0.2)

# It often objects to the better policy. An alarm says that the log cannot vouch for an episode,
# and no more. Any policy that improves much on its log must be unlike it somewhere.
record(alarms_on_the_expert=detector.alarms(unchanged).double().mean(), tolerance=0.2)
record(logged=poor.returns().mean(), expert=unchanged.returns().mean(), tolerance=30)

# %% [markdown]
# ## References
#
# - Achiam, J., Held, D., Tamar, A. and Abbeel, P. (2017). Constrained policy optimization. *ICML*.
# - Ball, P. J., Smith, L., Kostrikov, I. and Levine, S. (2023). Efficient online reinforcement
#   learning with offline data. arXiv:2302.02948.
# - Haarnoja, T. et al. (2018). Soft actor-critic algorithms and applications. arXiv:1812.05905.
# - Kumar, A., Fu, J., Tucker, G. and Levine, S. (2019). Stabilizing off-policy Q-learning via
#   bootstrapping error reduction. arXiv:1906.00949.
# - Levine, S., Kumar, A., Tucker, G. and Fu, J. (2020). Offline reinforcement learning: tutorial,
#   review, and perspectives on open problems. arXiv:2005.01643.
# - Ross, S. and Bagnell, J. A. (2010). Efficient reductions for imitation learning. *AISTATS*.
# - Schulman, J., Levine, S., Moritz, P., Jordan, M. and Abbeel, P. (2015). Trust region policy
#   optimization. *ICML*.
# - Vovk, V., Gammerman, A. and Shafer, G. (2005). *Algorithmic Learning in a Random World*.
#   Springer.

# %%
conclude()
