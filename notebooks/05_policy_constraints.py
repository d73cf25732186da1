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
# You will solve the constrained problem in closed form, meet the main deep learners as different
# answers to that question, and write two of them from scratch. You will see that the right strength
# of constraint depends on the log. At the end the learner is let back into the world, to see what
# its offline start was worth.
#
# **Needs:** [chapter 4](04_distribution_shift.ipynb). **Reading time:** an hour and a half.
# The manual lists the [notation](../docs/notation.md).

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
import copy
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from orlbook import learners, plots, policies, shift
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
from orlbook.tasks import control

device = setup("05_policy_constraints", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## The constrained problem
#
# The actor of [chapter 4](04_distribution_shift.ipynb) maximized $Q$ over the logged states, and
# nothing else. We add a budget $\epsilon$ for its distance from the behavior policy $\pi_b$:
#
# $$
# \begin{aligned}
# \max_\pi\quad & \mathbb{E}_{s \sim \text{log},\, a \sim \pi}\, Q(s, a) \\
# \text{subject to}\quad & \mathbb{E}_{s \sim \text{log}}\ \mathrm{div}\big(\pi(\cdot \mid s),
# \pi_b(\cdot \mid s)\big) \le \epsilon .
# \end{aligned} \tag{5.1}
# $$
#
# This **policy constraint** treats both kinds of shift. The critic's targets now use actions like
# those that it was trained on, which limits extrapolation error. And a small total variation or KL
# keeps the policy in states like the logged ones, by Proposition 4.1.
#
# Take the KL divergence for $\mathrm{div}$, and move the constraint into the objective with a
# Lagrange multiplier $\lambda$, the **temperature**. A high temperature is a strong constraint.
# With $Q$ held fixed, each state is then a problem of its own, with a short answer.
#
# > **Proposition 5.1 (the best policy near another).** For $\lambda > 0$, the policy that maximizes
# > $\mathbb{E}_\pi Q - \lambda\, \mathrm{KL}(\pi \,\|\, \pi_b)$ is
# >
# > $$ \pi^*(a \mid s) = \frac{1}{Z(s)}\, \pi_b(a \mid s)\, e^{Q(s, a)/\lambda} , \tag{5.2} $$
# >
# > where $Z(s)$ makes it sum to one. The maximum is $\lambda \log Z(s)$.
#
# *Proof.* A policy that takes an action which $\pi_b$ does not has an infinite KL, so consider only
# the others. Solve (5.2) for $Q = \lambda \log (Z \pi^* / \pi_b)$, and put that in the objective.
# The logarithms of $\pi_b$ cancel:
#
# $$
# \mathbb{E}_\pi Q - \lambda\, \mathrm{KL}(\pi \,\|\, \pi_b)
# = \lambda \log Z - \lambda\, \mathrm{KL}(\pi \,\|\, \pi^*).
# $$
#
# A divergence is smallest, at zero, when its two sides are equal. ∎
#
# So the answer is *the behavior policy, tilted towards high values*. Let two actions be logged nine
# times to one, and let the rare one be better by 1. At $\lambda = 1$ its odds rise from 1/9 to
# $e/9$, which is a probability of 0.23. At $\lambda = 0.2$ they are $e^5/9$, a probability of 0.94.
# And where $\pi_b$ is zero, so is $\pi^*$, however good the critic claims that action to be.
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

# %% tags=["hide-input"]
agree("Our tilted policy is the library's", tilted, shift.tilt(behavior, q, temperature=0.5))
x, cell = actions.cpu(), (actions[1] - actions[0]).item()
tilts = {t: shift.tilt(behavior, q, temperature=t) for t in (2.0, 0.5, 0.01)}

fig, (top, bottom) = plt.subplots(2, 1, figsize=(6.4, 4.8), sharex=True, height_ratios=(2, 3))
top.plot(x, q_true.cpu(), "k--", label="true value")
top.plot(x, q.cpu(), color=plots.color("sac"), label="critic")
bottom.fill_between(x, behavior.cpu() / cell, alpha=0.4, lw=0, **plots.style("behavior"))
for (t, policy), shade in zip(tilts.items(), plt.cm.Blues([0.45, 0.7, 1.0]), strict=True):
    bottom.plot(x, policy.cpu() / cell, color=shade, label=rf"$\lambda = {t:g}$")
top.set(ylabel="value")
bottom.set(xlabel="action", ylabel="density")
top.legend(ncols=2)
bottom.legend()
figure(
    "5.1",
    "The tilted policy at three temperatures.",
    alt="Above, the critic follows the true value except at the far right, where it soars. "
    "Below, the behavior policy has two bumps, and as the temperature falls the policy "
    "gathers in the smaller, better one.",
)

values = {"behavior": behavior @ q_true, "no constraint": q_true[q.argmax()]}
values |= {f"temperature {t:g}": policy @ q_true for t, policy in tilts.items()}
record(true_value=pd.Series({name: v.item() for name, v in values.items()}), digits=2)

# %% [markdown]
# As the temperature falls, the mass moves to the better habit, and none of it ever goes to the
# critic's error. The table gives each policy's true value: with no constraint the actor picks the
# far right, and does much worse than the log. Here the lowest temperature is the best, because the
# critic is exact wherever $\pi_b$ is positive and we know $\pi_b$ exactly. In practice neither
# holds. The critic is shaky wherever data are *few*, and $\pi_b$ has to be estimated, with tails
# that never quite reach zero (exercise 5.6).
#
# ### The same formula in language models
#
# A language model is often tuned to please its users while staying near the model that it started
# from. That is our problem with one step: the prompt is the state, the answer is the action,
# $\pi_b$ is the starting model, and $Q$ is a reward $r$. The data, though, are *preferences*: of
# two answers $a$ and $a'$, a person chose one. Suppose that $a$ wins with the probability
# $\sigma(r(a) - r(a'))$, where $\sigma$ is the logistic function.
#
# We could fit $r$, and then tilt. But (5.2) can be read backwards: the reward is
# $\lambda \log (\pi^*/\pi_b)$ plus $\lambda \log Z$, which is the same for both answers and cancels
# in their difference. So we can write the likelihood of the preferences in terms of the policy, and
# maximize it directly:
#
# $$
# \max_\pi\ \mathbb{E}\, \log \sigma\Big(\lambda \log
# \frac{\pi(\text{winner})}{\pi_b(\text{winner})} - \lambda \log
# \frac{\pi(\text{loser})}{\pi_b(\text{loser})}\Big) . \tag{5.3}
# $$
#
# This is **direct preference optimization** (DPO; [Rafailov et al.,
# 2023](bibliography.md#rafailov2023)). With four answers and the exact chances of winning, it
# should find the tilted policy without ever seeing a reward.

# %%
reference, pleasure = q.new_tensor([0.5, 0.3, 0.15, 0.05]), q.new_tensor([0.0, 0.5, 1.0, 0.2])
wins = reference[:, None] * reference * (pleasure[:, None] - pleasure).sigmoid()  # [winner, loser]

logits = reference.log().requires_grad_()
for _ in range(2000):
    implied = 0.5 * (logits.log_softmax(0) - reference.log())
    likelihood = (wins * (implied[:, None] - implied).sigmoid().log()).sum()  # equation (5.3)
    logits.data += 20 * torch.autograd.grad(likelihood, logits)[0]

# %% tags=["hide-input"]
best_answers = shift.tilt(reference, pleasure, temperature=0.5)
agree("DPO finds the tilted policy", logits.softmax(0), best_answers, tolerance=1e-6)

# %% [markdown]
# ## Match the distribution, or only its support?
#
# Suppose that the log is uniformly random. Every action is covered, the critic is good everywhere,
# and there is nothing to fear. Yet a KL constraint charges the policy for being decisive, and so
# forces it to stay nearly random. What we really want to ask is weaker: *take only actions that the
# log has*, in any proportions. That is a constraint on the **support** ([Kumar et al.,
# 2019](bibliography.md#kumar2019)).
#
# Supports are hard to estimate, and BEAR, the learner of that paper, uses a stand-in. The **maximum
# mean discrepancy** (MMD) compares samples $x_1, \dots, x_n$ from $\pi$ with samples
# $y_1, \dots, y_n$ from $\pi_b$ through a *kernel* $k$, a measure of similarity such as
# $k(x, y) = e^{-|x - y|/h}$ for some bandwidth $h$:
#
# $$
# \mathrm{MMD}^2 = \operatorname{mean} k(x, x') - 2 \operatorname{mean} k(x, y)
# + \operatorname{mean} k(y, y'). \tag{5.4}
# $$
#
# Each mean is over all $n^2$ pairs, those of a sample with itself included. MMD is small when
# samples resemble the other side as much as they resemble their own ([Gretton et al.,
# 2012](bibliography.md#gretton2012)). The hope is that, with only a few samples, it cannot tell a
# decisive policy inside the support from the behavior policy, but notices one outside. Our
# two-habit log can test that hope, because it has an empty gap between its habits.


# %%
def mmd(x, y, bandwidth=2.0):
    """Between [n, trials] samples."""

    def mean_kernel(a, b):
        return (-(a[:, None] - b).abs() / bandwidth).exp().mean((0, 1))

    return (mean_kernel(x, x) - 2 * mean_kernel(x, y) + mean_kernel(y, y)).clamp(min=0).sqrt()


def draw(policy, n):
    return actions[rng.choice(len(actions), (n, 1000), p=policy.cpu().numpy())]


candidates = {
    "the behavior policy": behavior,
    "on the common habit": bump(-0.5, 0.05),
    "on the rare habit": bump(0.3, 0.05),
    "in the empty gap": bump(-0.08, 0.05),
    "far outside": bump(0.9, 0.05),
}

# %% tags=["hide-input"]
ours, theirs = draw(behavior, 4), draw(behavior, 4)
squared = learners.squared_mmd(ours[..., None], theirs[..., None], bandwidth=2.0)
agree("Our MMD is the library's", mmd(ours, theirs) ** 2, squared)

counts = [1, 2, 4, 8, 16, 32]
distances = pd.DataFrame(
    {
        name: {n: mmd(draw(policy, n), draw(behavior, n)).mean().item() for n in counts}
        for name, policy in candidates.items()
    }
)
fig, ax = plt.subplots(figsize=(7.4, 3.4))
looks = [(plots.color("behavior"), "o-"), ("C0", "o-"), ("C0", "^-"), ("C3", "s--"), ("C3", "D--")]
for name, (color, look) in zip(candidates, looks, strict=True):
    ax.semilogx(distances[name], look, color=color, label=name)
ax.set(xlabel="samples from each side", ylabel="mean MMD", ylim=(0, None))
ax.set_xticks(counts, counts)
ax.minorticks_off()
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
figure(
    "5.2",
    "The MMD of five policies from the two-habit log, as a mean of 1,000 trials. Dashed "
    "policies take only actions that the log never does.",
    alt="Five curves. The policy far outside is highest, but the one in the empty gap lies "
    "below the one on the rare habit at every number of samples.",
)
record(mmd=distances, show=False)
claim(
    "With four samples, MMD prefers the empty gap to the rare habit",
    distances.loc[4, "on the rare habit"] - distances.loc[4, "in the empty gap"],
    above=0.05,
)

# %% [markdown]
# Half of the hope comes true. With a handful of samples, a decisive policy on the common habit
# has about as small an MMD as the behavior policy itself, and one far outside stands out. But the
# policy in the gap, whose actions were *never* logged, has a smaller MMD than the one on the rare
# habit, which is nearly the best policy that the log supports. MMD measures distance, and knows
# nothing of support.
#
# Note also the gray curve. With few samples even $\pi_b$ is far from itself, and we call that
# distance the *floor*. A more decisive policy can dip a little below it, but a budget $\epsilon$
# far below it can never be met (exercise 5.2).

# %% [markdown]
# ## Cloning, and ways to do better
#
# Behavior cloning is the strongest constraint of all. It maximizes the likelihood of the logged
# actions, $\mathbb{E}_{\text{log}} \log \pi(a \mid s)$, and never looks at a reward. **Filtered
# cloning** does the same on the tenth of the episodes with the highest returns. Both are plain
# supervised learning, and they are the baselines to beat.
#
# ### BCQ: choose among the clone's proposals
#
# Batch-constrained Q-learning (**BCQ**; [Fujimoto et al., 2019](bibliography.md#fujimoto2019)) was
# one of the first deep learners made for logs. It fits a generative model of $\pi_b$, draws several
# actions from it, and takes the one that the critic likes best, both when it acts and inside the
# target. A small network may nudge each proposal a little way uphill. With discrete actions it
# simply forbids those that the clone finds much less likely than its favorite. This constrains the
# support, as far as the model has it right.
#
# ### BEAR: a constraint on samples
#
# Bootstrapping error accumulation reduction (**BEAR**; [Kumar et al.,
# 2019](bibliography.md#kumar2019)) also fits a model of $\pi_b$, and draws a few actions from the
# model and from the actor in each state. The actor minimizes
#
# $$
# -\mathbb{E}_{a \sim \pi} \min_j Q_j(s, a) + \lambda\, (\mathrm{MMD} - \epsilon), \tag{5.5}
# $$
#
# while $\lambda$ is raised whenever the budget is exceeded, and lowered otherwise. This is *dual
# ascent*. The critic's target takes the best of several actions that the policy proposes, each
# valued by a cautious blend of the two target critics,
# $0.75 \min_j \bar Q_j + 0.25 \max_j \bar Q_j$. The paper also *acts* by the best of several draws.
# The library's BEAR can, but in this chapter it takes the actor's median action.
#
# ### ABM: choose what to stay near
#
# [Siegel et al. (2020)](bibliography.md#siegel2020) clone the log into a *prior* $p$, and let a
# second network maximize $Q$ subject to $\mathrm{KL}(\pi \,\|\, p) \le \epsilon$. If the log is
# mostly bad, that ties the policy to bad behavior. Their remedy is to clone only what worked.
# Follow the log for $N$ steps from $s_t$, and finish with the current policy's value $V$:
#
# $$
# R_t = \sum_{j=0}^{N-1} \gamma^j r_{t+j} + \gamma^N V(s_{t+N}) . \tag{5.6}
# $$
#
# The prior is fitted to the rows with $R_t \ge V(s_t)$. This is the **advantage-weighted behavior
# model** (ABM). A logged action is kept if what followed was at least as good as the policy expects
# of itself. As the policy improves, the bar rises, and the prior narrows to the best of the log
# (exercise 5.4). The library's version leaves the rejected rows a tenth of their weight. Otherwise,
# where $V$ is too high, *every* row is rejected, and the prior would be fitted to nothing.
#
# ### AWAC: never model the behavior at all
#
# We know the solution $\pi^*$, so we could simply fit the actor to it, by maximizing
# $\mathbb{E}_{a \sim \pi^*} \log \pi(a \mid s)$. We cannot sample $\pi^*$. But the log samples
# $\pi_b$, and by (5.2) the importance weight $\pi^*/\pi_b = e^{Q/\lambda}/Z$ has no $\pi_b$ left in
# it. The advantage-weighted actor-critic (**AWAC**; [Nair et al., 2020](bibliography.md#nair2020))
# maximizes
#
# $$
# \mathbb{E}_{\text{log}}\Big[e^{A(s, a)/\lambda} \log \pi(a \mid s)\Big] , \tag{5.7}
# $$
#
# with $A(s, a) = Q(s, a) - \mathbb{E}_{a' \sim \pi}\, Q(s, a')$. It is cloning with weights. The
# advantage stands in for dividing by $Z(s)$: a factor that depends only on the state changes how
# much that state counts, but not its best policy. Let us check on the one-state example that the
# weighted log is the tilted policy.

# %%
logged = torch.as_tensor(rng.choice(401, 100_000, p=behavior.cpu().numpy()), device=device)
weights = ((q[logged] - behavior @ q) / 0.5).exp()
fitted = torch.bincount(logged, weights, minlength=401) / weights.sum()

# %% tags=["hide-input"]
error = shift.total_variation(fitted, tilted)
claim("Advantage-weighted cloning recovers the tilted policy: TV", error, below=0.04)

# %% [markdown]
# > **Common mistake.** The two directions of KL are not interchangeable. ABM's constraint,
# > $\mathrm{KL}(\pi \,\|\, p)$, averages over the *policy's* actions and punishes any that $p$
# > lacks. Cloning, weighted or not, minimizes $\mathrm{KL}(\text{data} \,\|\, \pi)$, which punishes
# > *missing* any logged action. A single Gaussian fitted that way to two habits stretches over
# > both, and puts much of its mass on actions that nobody took (exercise 5.5).
#
# ### TD3+BC: just add the cloning loss
#
# [Fujimoto and Gu (2021)](bibliography.md#fujimoto2021) asked how little would do. **TD3+BC** takes
# a deterministic actor and adds the squared distance to the logged action:
#
# $$
# \max_\pi\ \mathbb{E}_{\text{log}}\Big[w\, \frac{Q(s, \pi(s))}{\operatorname{mean} |Q|}
# - \big(\pi(s) - a\big)^2\Big]. \tag{5.8}
# $$
#
# Dividing by the size of $Q$ frees the weight $w$ from the units of the reward. The rest is TD3, an
# online learner with two critics, a little noise on the next action so that the target cannot sit
# on a sharp peak, and an actor that moves only every second step. **ReBRAC** ([Tarasov et al.,
# 2023](bibliography.md#tarasov2023)) is the same learner after careful tuning. Its changes include
# deeper networks, LayerNorm in the critics, and a second cloning penalty, on the next action inside
# the target.
#
# ### IQL: never ask about an unlogged action
#
# All the critics so far are still evaluated at the actor's actions. **Implicit Q-learning** (IQL;
# [Kostrikov et al., 2022](bibliography.md#kostrikov2022)) avoids even that. Q-learning wants the
# value of the best action in the next state. IQL asks an easier question: how good are the *better
# logged* actions there?
#
# Take a state in which two actions were logged equally often, worth 0 and 1. Their mean, ½,
# minimizes the squared error. Now count the squared error nine times as much when our guess is too
# low as when it is too high. The minimizer moves up to 0.9. This is the 0.9 **expectile**. In
# general, for $\tau$ between 0 and 1,
#
# $$
# V(s) = \arg\min_v\ \mathbb{E}_{a \sim \pi_b}\Big[\, \big|\tau - \mathbf{1}[Q < v]\big|\, (Q(s, a)
# - v)^2 \Big] . \tag{5.9}
# $$
#
# > **Proposition 5.2 (an expectile tends to the best logged value).** Let $Q(s, \cdot)$ be bounded.
# > As $\tau \to 1$, $V(s)$ rises to the largest value $m$ among the actions that $\pi_b$ takes.
#
# *Proof.* At the minimum the derivative is zero, so the pull from above balances the pull from
# below: $\tau\, \mathbb{E}(Q - V)_+ = (1-\tau)\, \mathbb{E}(V - Q)_+$, where $(\cdot)_+$ is the
# positive part. A larger $\tau$ needs a larger $V$ to balance. $V$ cannot pass $m$, where the left
# side vanishes. As $\tau \to 1$ the right side goes to zero, so $\mathbb{E}(Q - V)_+$ does too.
# That cannot happen while $V$ stays a fixed distance below $m$, since the actions in the upper half
# of that gap keep a fixed share of the log. ∎
#
# In our one state, the minimizer is a weighted mean whose weights depend on the answer, and a few
# rounds find it.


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
# logged action, and the critic's error at the far right never enters. So IQL regresses $Q$ on
# $r + \gamma V(s')$, fits $V$ by (5.9), and needs no actor to do either. The policy is extracted at
# the side, by (5.7) with $Q - V$ as the advantage.

# %% [markdown]
# ## Two learners from scratch
#
# We return to the pendulum of [chapter 4](04_distribution_shift.ipynb), with two logs of the same
# size. The *narrow* log is all from the expert. The *mixed* log is one quarter expert, one quarter
# a medium policy that swings up but never balances, and half random.

# %% tags=["hide-input", "nbval-ignore-output"]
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
figure(
    "5.3",
    "The two logs. Each dot is a row, colored by its action.",
    alt="Two scatter plots of angle against speed. In the narrow log each region has one "
    "color. The mixed log fills a similar bow tie, with red and blue side by side.",
)
record(mean_return=pd.Series({k: x.returns().mean().item() for k, x in logs.items()}), tolerance=30)

# %% [markdown]
# In the narrow log each state has in effect one action, so the data say almost nothing about what
# another would do. In the mixed log, red and blue lie side by side nearly everywhere.
#
# Both learners need the same few tools. We shrink the states and the torques to about unit size,
# and standardize the rewards. That shifts their zero, and so changes $\operatorname{mean} |Q|$ in
# (5.8). The library's TD3+BC keeps the log's own zero, so a given $w$ is not the same strength
# there.


# %%
def network(n_inputs, n_outputs=1):
    nn = torch.nn
    layers = nn.Linear(n_inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(64, n_outputs))


def batches(log):
    r = (log.reward - log.reward.mean()) / log.reward.std()
    rows = [
        x.float() for x in (log.state / units, log.action / 2, r[:, None], log.next_state / units)
    ]
    for batch in torch.randint(log.n_steps, (steps, 128)):
        yield [x[batch] for x in rows]


def both(critics, s, a):
    return torch.stack([q(torch.cat([s, a], -1)) for q in critics])


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@torch.no_grad()
def trail(slow, fast):
    for old, new in zip(slow.parameters(), fast.parameters(), strict=True):
        old.lerp_(new, 0.05)


units = torch.tensor([1, 1, 8])

# %% [markdown]
# Here is TD3+BC. Its target actor is left out, to keep it short.


# %%
def our_td3bc(log, w):
    actor, critics = network(3), torch.nn.ModuleList(network(4) for _ in range(2))
    targets = copy.deepcopy(critics)
    for_actor, for_critics = (torch.optim.Adam(x.parameters(), 2e-3) for x in (actor, critics))
    for k, (s, a, r, s_next) in enumerate(batches(log)):
        with torch.no_grad():
            noise = (0.2 * torch.randn_like(a)).clamp(-0.5, 0.5)
            a_next = (actor(s_next).tanh() + noise).clamp(-1, 1)
            y = r + gamma * both(targets, s_next, a_next).amin(0)
        descend(for_critics, (both(critics, s, a) - y).square().mean())
        trail(targets, critics)
        if k % 2:  # equation (5.8)
            own = actor(s).tanh()
            value = both(critics[:1], s, own)
            descend(for_actor, ((own - a) ** 2 - w * value / value.abs().mean().detach()).mean())
    return actor


# %% [markdown]
# And here is IQL. Look for an action that does not come from the log: the critics never see one.
# Its three losses train separate networks, so one optimizer can descend their sum. For a Gaussian
# of fixed width, the log-likelihood in (5.7) is a squared error.


# %%
def our_iql(log, expectile, temperature):
    actor, value = network(3), network(3)
    critics = torch.nn.ModuleList(network(4) for _ in range(2))
    targets = copy.deepcopy(critics)
    optimizer = torch.optim.Adam(torch.nn.ModuleList([actor, value, critics]).parameters(), 2e-3)
    for s, a, r, s_next in batches(log):
        with torch.no_grad():
            q_logged, y = both(targets, s, a).amin(0), r + gamma * value(s_next)
        u = q_logged - value(s)
        value_loss = torch.where(u > 0, expectile, 1 - expectile) * u**2  # equation (5.9)
        critic_loss = (both(critics, s, a) - y) ** 2
        weight = (u.detach() / temperature).exp().clamp(max=100)
        actor_loss = weight * (actor(s).tanh() - a) ** 2  # equation (5.7)
        descend(optimizer, value_loss.mean() + critic_loss.mean() + actor_loss.mean())
        trail(targets, critics)
    return actor


# %% tags=["hide-input", "nbval-ignore-output"]
def true_return(policy):
    """Every policy is tested from the same starts."""
    starts = np.random.default_rng([seed, 1])
    return control.rollout(pendulum, policy, n_test_episodes, starts).returns().mean().item()


def deployed(actor):
    return policies.GaussianPolicy(lambda s: 2 * actor((s / units).float()).tanh().detach(), 0.01)


torch.manual_seed(seed)
actors = {"our TD3+BC": our_td3bc(logs["mixed"], 50.0), "our IQL": our_iql(logs["mixed"], 0.7, 0.1)}
from_scratch = pd.Series({name: true_return(deployed(x)) for name, x in actors.items()})
mixed_return = logs["mixed"].returns().mean().item()
record(on_the_mixed_log=from_scratch, tolerance=700)
full = {"needs_full_size": True}
claim(
    "Our TD3+BC beats the mixed log by over 200",
    from_scratch["our TD3+BC"] - mixed_return,
    above=200,
    **full,
)

# %% [markdown]
# TD3+BC turns a log that is mostly failure into a policy about as good as the expert. Of IQL we
# claim less, because one run of it says little. On four other seeds it returned between −170 and
# −610, where the logs earned about −830. And our setting was the best of seven variants that we
# tried on those seeds: at a temperature of 0.03, IQL did worse than the log in two of the four. A
# likely reason is that its actor can only average logged actions, with weights that are the
# exponential of a small and noisy difference. TD3+BC's actor can follow the critic's slope.
#
# Cloning this log does worse than the log itself, as the next section shows. From here on we use
# the library's versions, which train several seeds at once.

# %% [markdown]
# ## How strong a constraint?
#
# BEAR, ABM, AWAC, TD3+BC and IQL each have a setting that acts as the strength of the constraint.
# (IQL has two. We vary its temperature, and keep its expectile at 0.7.) We try a strong constraint
# on the narrow log and a weak one on the mixed log. All else is equal. Both kinds of cloning run
# beside them, and so does SAC, with no constraint at all. These are short runs of small networks,
# with settings that we chose by hand: they show mechanisms, and they do not rank the methods.
#
# The library adds safeguards to the formulas above. Critics have LayerNorm and come in fours,
# batches favor an episode's first steps, BEAR's actor has a cloning term, and AWAC's weights have
# limits. We take those out, so that the constraint alone is at work. Some runs are meant to fail,
# so we silence the warning that a diverging critic draws.

# %%
warnings.simplefilter("ignore", learners.DivergenceWarning)
bare = {"n_critics": 2, "start_share": 0, "n_step": 1}
bear = {"n_target_samples": 4, "min_weight": 0.75, "above_floor": False, "cloning_weight": 0}
awac = {"min_weight": 0, "max_weight": 100}
recipes = {  # name: (algorithm, strong constraint, weak constraint)
    "cloning": ("bc", {}, {}),
    "filtered cloning": ("filtered_bc", {}, {}),
    "BEAR": ("bear", bear | {"mmd_threshold": 0.05}, bear | {"mmd_threshold": 0.3}),
    "ABM": ("abm", {"kl_threshold": 0.02}, {"kl_threshold": 0.5}),
    "AWAC": ("awac", awac | {"temperature": 3.0}, awac | {"temperature": 0.1}),
    "TD3+BC": ("td3bc", {"q_weight": 0.1}, {"q_weight": 50.0}),
    "IQL": ("iql", {"temperature": 3.0}, {"temperature": 0.3}),
    "SAC": ("sac", {}, {}),
}
shared = {"seed": seed, "n_seeds": n_seeds, "device": device, "gamma": gamma, "layer_norm": False}
shared |= {"hidden_sizes": hidden_sizes, "batch_size": batch_size, "learning_rate": learning_rate}


def scores_of(algorithm, kind, settings):
    own = settings if algorithm in ("bc", "filtered_bc") else bare | settings
    run = learners.Run(algorithm, logs[kind], **shared, **own)
    return run.train(steps, report_every=steps, score=true_return).score


narrow = pd.DataFrame({k: scores_of(x, "narrow", strong) for k, (x, strong, _) in recipes.items()})
mixed = pd.DataFrame({k: scores_of(x, "mixed", weak) for k, (x, _, weak) in recipes.items()})

# %% tags=["hide-input", "nbval-ignore-output"]
algorithms = {name: recipe[0] for name, recipe in recipes.items()}
expert_return = true_return(control.logging_policy(pendulum, "expert"))
panels = {"Narrow log, strong constraint": narrow, "Mixed log, weak constraint": mixed}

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
figure(
    "5.4",
    f"Eight learners on two Pendulum logs, after {steps:,} updates.",
    alt="Dots for each learner's seeds. On the narrow log cloning, ABM, AWAC, TD3+BC and IQL "
    "match the expert, and SAC and filtered cloning are worst. On the mixed log cloning is "
    "worst, IQL is next, and most other dots are near the expert.",
)

means = pd.DataFrame({"narrow": narrow.mean(), "mixed": mixed.mean()})
record(mean_over_seeds=means, tolerance=450)
constrained = means.loc[["BEAR", "ABM", "AWAC", "TD3+BC", "IQL"]]
claim(
    "On the narrow log every constrained learner beats SAC: the smallest lead",
    constrained.narrow.min() - means.narrow["SAC"],
    above=200,
    **full,
)
claim(
    "There AWAC, TD3+BC and IQL each come within 150 of the expert",
    expert_return - constrained.narrow[2:].min(),
    below=150,
    **full,
)
claim(
    "On the mixed log every constrained learner beats cloning: the smallest lead",
    constrained.mixed.min() - means.mixed["cloning"],
    above=200,
    **full,
)

# %% [markdown]
# Cloning and SAC change places between the panels. On the narrow log SAC fails, as it did in
# [chapter 4](04_distribution_shift.ipynb), and cloning is as good as the expert. There is nothing
# to improve, so the most that a constrained learner can do is to match cloning. AWAC, TD3+BC and
# IQL, which fit logged actions directly, manage it. So does ABM, whose actor is here a shift from
# its prior, in the prior's own standard deviations, so that it can keep a small budget. BEAR does
# not, and this experiment does not say whether its model of the log is to blame, or its budget.
#
# On the mixed log it is cloning that fails. It averages the expert's torque with the random ones,
# and is left too weak to lift the pendulum. The five constrained learners use the rewards to pick
# out the good actions, from whichever episode they came. But so does plain SAC: this log is so
# broad that it needs no constraint.
#
# At the default seed IQL gains the least of the five, and it is sensitive to its settings. On
# another seed's log we tried four settings, and an expectile of 0.9 did far worse than the 0.7 that
# we use.
#
# Filtered cloning is nearly as good as any on the mixed log, whose best tenth is the expert's. On
# the narrow log it falls into a trap. All the episodes there are equally skilled, so the best tenth
# is the *luckiest* tenth: those that happened to start nearly upright. It never sees a pendulum
# swung up.
#
# ### One setting for both logs?
#
# We chose each setting knowing its log. Is there one that serves both? We try three values of
# TD3+BC's weight $w$ on each log. A larger $w$ is a weaker constraint, and the usual value is 2.5.

# %% tags=["hide-input", "nbval-ignore-output"]
by_weight = {
    0.1: {"narrow": narrow["TD3+BC"], "mixed": scores_of("td3bc", "mixed", {"q_weight": 0.1})},
    2.5: {kind: scores_of("td3bc", kind, {"q_weight": 2.5}) for kind in ("narrow", "mixed")},
    50: {"narrow": scores_of("td3bc", "narrow", {"q_weight": 50.0}), "mixed": mixed["TD3+BC"]},
}
by_weight = pd.DataFrame({w: {k: x.mean() for k, x in row.items()} for w, row in by_weight.items()})
record(td3bc=by_weight.rename_axis(columns="w"), tolerance=600)
claim(
    "Each end of the range loses over 400 on one of the two logs",
    (by_weight.max(axis=1) - by_weight[[0.1, 50]].T).max(axis=1).min(),
    above=400,
    **full,
)

# %% [markdown]
# Each end of the range is ruinous on one log, and in these short runs the usual value is poor on
# both. This is the uncomfortable part of offline RL. We can read the table because we have a
# simulator, and a real user has none. The library's default $w$ follows what the log does show: the
# share of the range of actions that it covers in a typical state. Choosing among trained policies
# is a problem of off-policy evaluation, which [chapter 10](10_collecting_data.ipynb) takes up.
#
# ### On the cheetah
#
# What do the bare formulas give, with no LayerNorm, no safeguard and no tuning? These results are
# *stored*: each learner with one setting for the medium and the mixed HalfCheetah log of [chapter
# 4](04_distribution_shift.ipynb). Each row gives the last policy's mean return over three seeds,
# with a 95% interval. `logged` is the log's own return, and `q` is the median critic's value of the
# policy.

# %% tags=["hide-input"]
record(stored_long_runs=long_runs(["bc", "bear", "abm", "awac", "td3bc", "iql"]))

# %% [markdown]
# On the medium log four of the five constrained learners improve on the runner that wrote it. The
# fifth is TD3+BC, whose critic diverges. On the mixed log it diverges further and the cheetah runs
# backwards, so narrow data are not the cause. A constraint on the actor need not keep a plain
# critic stable. The division by $\operatorname{mean} |Q|$ in (5.8) only rescales the actor's loss,
# and does nothing to pull the critic's values back.
#
# On the mixed log cloning stands still, and so does BEAR. Its budget of 0.05 is far below the floor
# of MMD for such broad actions, which turns it into cloning (exercise 5.2). ABM, AWAC and IQL,
# which weight logged actions by their advantage, do move forward. But only AWAC's mean passes the
# log's, and their seeds differ so much that all three intervals include zero. Look at those
# intervals before you rank anything.
#
# Failures like TD3+BC's and BEAR's are why the library has its safeguards. Here are the stored
# scores with them, at the library's defaults, on the six logs of [chapter
# 4](04_distribution_shift.ipynb)'s benchmark. A score of 0 is a random policy's and 100 an
# expert's. Each is a mean of three seeds. ABM's are with a separate actor, `shifted=False`.

# %% tags=["hide-input"]
kept = ["bc", "filtered_bc", "bcq", "bear", "abm", "awac", "iql", "td3bc", "rebrac"]
record(benchmark=benchmark_scores(kept), digits=3)

# %% [markdown]
# On the medium logs of the cheetah and the hopper there is little to gain: one policy wrote each,
# and cloning is already about as good as it. There is something to lose, though. In the run of ABM
# that we looked into, the cheetah never got going in 5 episodes of 20, and ran as well as the clone
# in the rest. An episode's first steps are rare in the log, and a constraint on the average
# protects them little. The replay logs hold good and bad behavior, and there most learners go far
# beyond cloning. So does cloning only the best episodes, which needs no critic. That is the
# baseline to beat. [Chapter 10](10_collecting_data.ipynb) shows each seed.

# %% [markdown]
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
pretrained = learners.Run("awac", logs["medium"], **shared, **bare | awac, temperature=1.0)
pretrained.train(steps)
starts = {
    "AWAC, from the medium log": pretrained,
    "AWAC, from scratch": learners.Run("awac", warm_up, **shared, **bare | awac, temperature=1.0),
    "SAC, from scratch": learners.Run("sac", warm_up, **shared),
}
online = {}
for name, run in starts.items():
    before, offline_steps = [true_return(policy) for policy in run.policies()], run.step
    curves = learners.fine_tune(run, pendulum, online_steps, rng, score=true_return)
    scores = curves.pivot(index="step", columns="member", values="score").dropna()
    scores.loc[offline_steps] = before
    online[name] = scores.set_axis(scores.index - offline_steps).sort_index()

# %% tags=["hide-input", "nbval-ignore-output"]
fig, ax = plt.subplots(figsize=(6.4, 4))
looks = [("awac", "-"), ("awac", "--"), ("sac", "--")]
for (name, scores), (method, dashes) in zip(online.items(), looks, strict=True):
    ax.plot(scores, color=plots.color(method), ls=dashes, lw=1.2)[0].set_label(name)
ax.axhline(expert_return, color="k", ls=":", lw=1, label="expert")
ax.set(xlabel="steps in the simulator", ylabel="true return")
fig.legend(loc="outside lower center", ncols=2)
figure(
    "5.5",
    f"Learning online, with a line for each of {n_seeds} seeds.",
    alt="The pretrained AWAC starts far above the other two and climbs. SAC from scratch "
    "overtakes it within two thousand steps, and AWAC from scratch is slowest.",
)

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
# thousands of steps just to reach that start, and at the default seed it is still behind when we
# stop.
#
# But SAC from scratch *overtakes* it, within a thousand steps or two. A pendulum is so small a
# problem that SAC solves it in a few episodes, and AWAC's pull towards its past actions is only a
# brake. What the log buys here is a decent *first* episode. The largest savings in time that [Nair
# et al. (2020)](bibliography.md#nair2020) report come from tasks, such as dexterous hands, on which
# random actions almost never earn a reward.

# %% [markdown]
# ## Summary
#
# - Under a KL constraint the best policy is the behavior policy tilted by $e^{Q/\lambda}$. AWAC,
#   IQL and DPO all rest on that formula.
# - Matching the distribution is timid, and matching only the support allows more. MMD on a few
#   samples is lenient, but it measures distance and not support.
# - BCQ, BEAR and ABM stay near a *model* of the behavior. AWAC and IQL reweight the logged actions
#   themselves. TD3+BC and ReBRAC add a cloning term.
# - The right strength depends on the log. On the pendulum, the narrow expert log needed a strong
#   constraint and the broad mixed one a weak one.
# - Always compare with cloning, and with cloning of the best episodes.
# - The same losses can go on learning online.
#
# All of these learners restrain the actor. The next chapter leaves it free, and mends the critic.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 5.1: a rare good action
#
# *Derive.* The behavior policy takes an action worth 1 with probability $p$, and otherwise one
# worth 0. Find the expectile. How high must $\tau$ be for $V$ to get halfway to the best action, if
# the log takes it once in a hundred times?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The two pulls balance when $\tau p\, (1 - V) = (1-\tau)(1-p)\, V$, so
#
# $$
# V = \frac{\tau p}{\tau p + (1-\tau)(1-p)} .
# $$
#
# Halfway needs $\tau = 1 - p$, which is 0.99. The usual 0.7 barely notices an action so rare.
# Proposition 5.2 speaks of a limit, and short of it IQL too depends on frequencies.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    rare = (torch.arange(100) == 0).double()
    record(at_0_7=expectile_of(rare, 0.7), at_0_99=expectile_of(rare, 0.99), digits=3)

# %% [markdown]
# ### Exercise 5.2: the floor of MMD
#
# *Derive.* Let $\pi$ and $\pi_b$ be the same distribution, and let $\bar k$ be the mean kernel
# between two independent draws. Find the expected $\mathrm{MMD}^2$ with $n$ samples a side. What
# does BEAR's multiplier do if $\epsilon$ is far below the root of that?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Each mean within a side holds $n$ diagonal terms, equal to 1, among its $n^2$. All the other terms
# average $\bar k$, and cancel. What is left is $2\,(1 - \bar k)/n$. A policy that never varies
# removes its own half of that, but no policy can remove the half that comes from $\pi_b$. So a
# budget far below the floor cannot be met: $\lambda$ grows without end, $Q$ loses its say, and BEAR
# becomes a slow way of cloning.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    k_bar = (-(draw(behavior, 200) - draw(behavior, 200)).abs() / 2).exp().mean()
    measured = (mmd(draw(behavior, 4), draw(behavior, 4)) ** 2).mean()
    record(measured=measured, formula=2 * (1 - k_bar) / 4, digits=2)

# %% [markdown]
# ### Exercise 5.3: discrete BCQ
#
# *Implement.* Write the choice of discrete BCQ: the action with the highest $Q$, among those whose
# probability under the clone is at least `threshold` times that of its likeliest action. What do
# the thresholds 0 and 1 give?


# %% tags=["exercise"]
def bcq_choice(q, clone, threshold):
    """[S] actions, from [S, A] values and [S, A] probabilities."""
    raise NotImplementedError


check(bcq_choice)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The threshold 0 gives Q-learning, and 1 gives cloning. Forbidden actions must get minus infinity.
# Multiplying by a mask would give them 0, which wins whenever the real values are negative, as on
# the cliff of [chapter 1](01_mdp_basics.ipynb).
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def bcq_choice(q, clone, threshold):
        allowed = clone >= threshold * clone.amax(-1, keepdim=True)
        return q.masked_fill(~allowed, -torch.inf).argmax(-1)

    check(bcq_choice)

# %% [markdown]
# ### Exercise 5.4: the rising bar
#
# *Implement.* Run ABM's prior in one state, with the rewards for $R_t$ and the prior itself as the
# policy. Start from the mean of all the rewards. In each round, keep those that are at least the
# current value, and take their mean as the new value. Where does it end, and what is the price?


# %% tags=["exercise"]
def rising_bar(rewards, n_rounds):
    """The value after n_rounds, for [rows] rewards. After no round it is their mean."""
    raise NotImplementedError


check(rising_bar)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# It climbs to the best logged action, and fits the prior to ever fewer rows. With noisy rewards,
# those rows would be the lucky ones rather than the good ones.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def rising_bar(rewards, n_rounds):
        value = rewards.mean()
        for _ in range(n_rounds):
            value = rewards[rewards >= value].mean()
        return value

    check(rising_bar)
    paid = q_true[logged]
    bars = pd.Series([rising_bar(paid, k).item() for k in range(5)])
    kept = bars.map(lambda bar: (paid >= bar).double().mean().item())
    record(rounds=pd.DataFrame({"value": bars, "share kept next": kept}), digits=3)

# %% [markdown]
# ### Exercise 5.5: one Gaussian for two habits
#
# *Predict.* Fit one Gaussian to the two-habit behavior policy, once by minimizing
# $\mathrm{KL}(\pi_b \,\|\, \pi)$ and once by minimizing $\mathrm{KL}(\pi \,\|\, \pi_b)$. Sketch
# what you expect. Why must a trace of the uniform distribution be mixed into $\pi_b$ first?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Every Gaussian has some mass where $\pi_b$ has none, so without the trace the second KL is
# infinite. Cloning stretches over both habits and the gap between them. The other direction picks
# one habit, the common one.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    smoothed = 0.999 * behavior + 0.001 / len(actions)
    shapes = torch.cartesian_prod(actions[::4], torch.linspace(0.04, 0.6, 29).to(actions))
    gaussians = (-(((actions - shapes[:, :1]) / shapes[:, 1:]) ** 2) / 2).softmax(-1)
    divergences = {
        "cloning, KL(b || pi)": shift.kl_divergence(smoothed, gaussians),
        "constraint, KL(pi || b)": shift.kl_divergence(gaussians, smoothed),
    }
    fits = {name: shapes[kl.argmin()].tolist() for name, kl in divergences.items()}
    record(fits=pd.DataFrame(fits, index=["mean", "std"]).T, digits=2)

# %% [markdown]
# ### Exercise 5.6: tilt a model
#
# *Break.* Suppose that we tilt the cloned Gaussian in place of the true $\pi_b$. What happens to
# the true value as the temperature falls?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# It rises, and then falls towards −2.4, the true value of the action that the critic overrates
# most. The model's tail is thin but not empty, and $e^{Q/\lambda}$ can lift any tail. A constraint
# is only as good as the model that it refers to.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    cloned = (-(((actions + 0.38) / 0.38) ** 2) / 2).softmax(-1)
    by_temperature = {
        t: (shift.tilt(cloned, q, temperature=t) @ q_true).item() for t in (10, 2, 1, 0.5, 0.1)
    }
    record(value_by_temperature=pd.Series(by_temperature), digits=2)

# %% [markdown]
# ## Further reading
#
# Each learner's paper is cited where it appears, and the library's docstring for each lists where
# we depart from it. [Fujimoto and Gu (2021)](bibliography.md#fujimoto2021) is the best one to start
# with, since it asks how much of the earlier methods' complexity is needed. [Tarasov et al.
# (2023)](bibliography.md#tarasov2023) add small choices of design back to TD3+BC, and find that
# together they count for a great deal. [Tarasov et al. (2022)](bibliography.md#tarasov2022) compare
# single-file versions of most of these learners on the D4RL data of [Fu et al.
# (2020)](bibliography.md#fu2020).

# %% tags=["hide-input"]
conclude()
