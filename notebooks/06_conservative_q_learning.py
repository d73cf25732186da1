# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Conservative Q-learning
#
# In [chapter 4](04_distribution_shift.ipynb) an actor chased the critic's errors until both were
# useless. [Chapter 5](05_policy_constraints.ipynb) constrained the actor. But the errors that do
# harm are only the *upward* ones. Could we leave the actor free, and train a critic that errs only
# downwards?
#
# You will build such a critic in three steps, and find out exactly what it bounds, which is less
# than is often said. Then you will use it to rescue the cheetah that SAC could not teach to run.
#
# **Needs:** chapters [4](04_distribution_shift.ipynb) and [5](05_policy_constraints.ipynb).
# **Reading time:** an hour and a quarter.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_problems: int = 200  # random MDPs on which the bounds are tried
n_logs: int = 100  # logs of each size, for sampled backups
n_stays: int = 5000  # episodes in the ICU-Sepsis log
discrete_steps: int = 1500  # updates of each learner on the cliff
n_logged: int = 100000  # rows of the HalfCheetah log
steps: int = 5000  # updates of each learner on it
n_seeds: int = 1  # learners of each kind on it
alpha: float = 5.0  # the weight of their penalty
penalty_threshold: float = -20.0  # for the Lagrange form
n_action_samples: int = 3
hidden_sizes: list[int] = [64, 64]
batch_size: int = 128
learning_rate: float = 1.0e-3
polyak: float = 0.1  # how fast the target network follows

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from orlbook import learners, mdp, plots, shift, tasks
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
    sliders,
    solution,
)
from orlbook.tasks import control

device = setup("06_conservative_q_learning", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Version 1: push down
#
# Start with evaluation in a table. A log was written by $\pi_b$, and we want the values of a policy
# $\pi$. For now, let $\pi_b$ give every action some probability. The usual iteration regresses $Q$
# on the *backup* of the previous estimate,
#
# $$
# (B^\pi Q_k)(s, a) = r(s, a) + \gamma\, \mathbb{E}_{s' \sim P,\ a' \sim \pi}\, Q_k(s', a').
# \tag{6.1}
# $$
#
# **Conservative Q-learning** (CQL; [Kumar et al., 2020](bibliography.md#kumar2020)) adds a term
# that pushes values down, on actions drawn from a distribution $\mu$ of our choosing. In each
# state, the next table minimizes
#
# $$
# \alpha\, \mathbb{E}_{a \sim \mu}\, Q(s, a)
# + \tfrac12\, \mathbb{E}_{a \sim \pi_b} \big(Q(s, a) - B^\pi Q_k(s, a)\big)^2 . \tag{6.2}
# $$
#
# Think of each entry as hanging from its backup by a spring. The stiffness is $\pi_b(a \mid s)$,
# the share of the data that holds it, and the load is $\alpha \mu(a \mid s)$. Setting the
# derivative $\alpha\mu + \pi_b (Q - B^\pi Q_k)$ to zero tells how far it sags:
#
# $$
# Q_{k+1} = B^\pi Q_k - \alpha\, \frac{\mu}{\pi_b}. \tag{6.3}
# $$
#
# With $\alpha = 0.1$, an action that gets half of the load and 90% of the data sags by 0.06. One
# that gets the other half and 10% of the data sags by 0.5. Actions that we ask about often and have
# seen seldom sag most, which is just what we wanted.
#
# This is ordinary evaluation with $\alpha\mu/\pi_b$ taken off the reward. With $P^\pi$ the matrix
# that leads from one state–action pair to the next, its fixed point is
#
# $$
# Q^{(1)} = Q^\pi - \alpha\, (I - \gamma P^\pi)^{-1} \Big[\frac{\mu}{\pi_b}\Big]. \tag{6.4}
# $$
#
# The inverse is $I + \gamma P^\pi + \gamma^2 (P^\pi)^2 + \cdots$, which has no negative entry. So
# $Q^{(1)} \le Q^\pi$ *at every pair*.

# %% [markdown]
# ## Version 2: push down, and push up on the data
#
# Version 1 is gloomier than it need be. Even if $\mu = \pi = \pi_b$, with no shift at all, it takes
# $\alpha/(1-\gamma)$ off every value. So give something back: push *up* on the logged actions, with
# the penalty $\mathbb{E}_\mu Q - \mathbb{E}_{\pi_b} Q$. The same derivative now gives
#
# $$
# Q_{k+1} = B^\pi Q_k - \alpha \Big(\frac{\mu}{\pi_b} - 1\Big). \tag{6.5}
# $$
#
# Where $\mu < \pi_b$ this is a bonus, so single entries can end up too high. But a policy is judged
# by its *average* over actions. Choose $\mu = \pi$, and the average penalty in a state is $\alpha$
# times
#
# $$
# \sum_a \pi \Big(\frac{\pi}{\pi_b} - 1\Big) = \sum_a \frac{(\pi - \pi_b)^2}{\pi_b}
# = \chi^2(\pi \,\|\, \pi_b) \ge 0 . \tag{6.6}
# $$
#
# This is the $\chi^2$ divergence between the two policies in that state. With $P_\pi$ the matrix
# that leads from one state to the next, $V^{(2)} = V^\pi - \alpha (I - \gamma P_\pi)^{-1} \chi^2$.
# That is at most $V^\pi$ *in every state*, with equality when $\pi = \pi_b$. We pay for pessimism
# in proportion to how far we stray.
#
# To check the algebra we use none of it: we descend the two losses by automatic differentiation, on
# a small random MDP, and compare with the library's closed forms.

# %%
world, gamma = tasks.random_mdp(4, 3, rng).to(device), 0.5
behavior = tasks.random_policy(world, rng, concentration=8)
target = tasks.random_policy(world, rng)


def descend(version, weight):
    q = torch.zeros_like(target, requires_grad=True)
    for _ in range(1500):
        y = mdp.backup(world, (target * q.detach()).sum(-1), gamma=gamma)
        penalty = (target * q).sum() - (version == 2) * (behavior * q).sum()
        loss = weight * penalty + (behavior * (q - y) ** 2).sum() / 2
        q.data -= torch.autograd.grad(loss, q)[0]
    return q.detach()


descended = {version: descend(version, 0.2) for version in (1, 2)}

# %% tags=["hide-input"]
q_true, q_low = mdp.q_values(world, target, gamma=gamma), {}
for version in 1, 2:
    options = {"alpha": 0.2, "gamma": gamma, "version": version}
    q_low[version] = shift.conservative_values(world, target, behavior, **options)
    statement = f"Descending version {version} reaches its closed form"
    agree(statement, descended[version], q_low[version], tolerance=1e-6)
agree("Identity: version 2 is version 1 plus alpha / (1 - gamma)", q_low[2] - q_low[1], 0.4)

looks = {1: ("v", "C1"), 2: ("o", "C0")}
fig, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.4), sharey=True, width_ratios=(2, 1))
for version, (marker, color) in looks.items():
    error = q_low[version] - q_true
    ratio, look = (target / behavior).cpu().flatten(), {"color": color, "clip_on": False}
    left.plot(ratio, error.cpu().flatten(), marker, **look, label=f"version {version}")
    right.plot((target * error).sum(-1).cpu(), marker, **look)
for ax in left, right:
    ax.axhline(0, color="k", ls=":")
left.set(title="$Q$ of each pair", xlabel=r"$\pi / \pi_b$", ylabel="estimate − truth")
right.set(title="$V$ of each state", xlabel="state", xticks=range(4))
left.legend()
figure(
    "6.1",
    "The error of the two versions in one random MDP, with exact backups.",
    alt="On the left, errors of pairs fall as the ratio of the two policies grows, and version "
    "2 lies above version 1, at some pairs near or above zero. On the right every state's "
    "error is negative.",
)

# %% [markdown]
# The more the target favors an action over the log, the further that action sinks. Version 2 is
# version 1 lifted by $\alpha/(1-\gamma)$. That can carry a pair above the truth, but never a state.
# Here is the same test on many problems.

# %% tags=["hide-input"]
rows = []
for _ in range(n_problems):
    other = tasks.random_mdp(4, 3, rng).to(device)
    pi, pi_b = tasks.random_policy(other, rng), tasks.random_policy(other, rng, concentration=8)
    first, second = (
        shift.conservative_values(other, pi, pi_b, alpha=0.2, gamma=gamma, version=version)
        - mdp.q_values(other, pi, gamma=gamma)
        for version in (1, 2)
    )
    v_first, v_second = (pi * first).sum(-1), (pi * second).sum(-1)
    rows.append([x.max().item() for x in (first, second, v_second, v_first - v_second)])
worst = pd.DataFrame(rows, columns=["q1", "q2", "v2", "v1_over_v2"]).max()

claim("With exact backups, version 1 is below Q at every pair", worst.q1, below=0)
claim("With mu = pi, version 2 is below V in every state", worst.v2, below=0)
claim("Version 2 is above Q at some pair", worst.q2, above=0)

# %% [markdown]
# ## How large must the penalty be?
#
# So far any $\alpha > 0$ has done, because the backups were exact and there was no error to cover.
# From a log we get a *sampled* backup $\hat B^\pi$, with averages in place of $r$ and $P$, and
# $\pi_b$ means the frequencies in the log. Write the error of that backup, at the true values, as
# $e = (\hat B^\pi - B^\pi) Q^\pi$. Let $c$ be the penalty: $\mu/\pi_b$ in version 1, and
# $\mu/\pi_b - 1$ in version 2.
#
# > **Proposition 6.1 (lower bounds from a log).** Let every pair be logged, and let $\mu = \pi$.
# > The fixed point $\hat Q$ obeys
# >
# > $$ \hat Q - Q^\pi = (I - \gamma \hat P^\pi)^{-1} (e - \alpha\, c) . \tag{6.7} $$
# >
# > So version 1 is at most $Q^\pi$ at every pair if $\alpha\, \pi/\pi_b \ge e$ at every pair.
# > Version 2 is at most $V^\pi$ in every state if $\alpha\, \chi^2 \ge \mathbb{E}_\pi\, e$ in every
# > state.
#
# *Proof.* The fixed point has $\hat Q = \hat B^\pi \hat Q - \alpha c$. The truth has
# $Q^\pi = B^\pi Q^\pi = \hat B^\pi Q^\pi - e$. Subtract. The sampled rewards cancel, and
# $\hat Q - Q^\pi = \gamma \hat P^\pi (\hat Q - Q^\pi) + e - \alpha c$ is left, which is (6.7). The
# inverse has no negative entry, so it keeps the sign of $e - \alpha c$. For version 2, first
# average over $\pi$, and use (6.6). ∎
#
# We do not know $e$, but we can bound it. At a pair with $n$ rows it is the error of a mean of $n$
# targets. If those scatter by about $\sigma$, with tails no heavier than a normal's, then with the
# probability $1 - \delta$, at all $K$ pairs at once,
#
# $$
# e \le \sigma\, \sqrt{\frac{2 \log (K/\delta)}{n}} . \tag{6.8}
# $$
#
# Put this limit in place of $e$, and take the smallest $\alpha$ that meets the proposition's
# condition. The lower bound then holds with the probability $1 - \delta$. This rule needs only
# $\sigma$ and the counts, and its $\alpha$ shrinks like $1/\sqrt{n}$. Notice where the rule fails.
# In a state where $\pi = \pi_b$, version 2 has no penalty, and no $\alpha$ can cover an upward
# error.
#
# We add noise to the rewards, draw many logs of three sizes, and count how often version 2 is a
# lower bound in all states at once. For the rule we take $\delta = 0.05$, and $\sigma^2 = 1 + 1/4$
# for noise of variance 1 and values that span at most 2, at a discount of ½.

# %% tags=["hide-input"]
noisy = mdp.MDP(world.transitions, world.rewards, world.start, world.terminal, reward_noise=1.0)
weights = np.geomspace(1e-3, 3, 12)


def trial(n_rows):
    """Whether the bound holds at each weight; whether it does at the rule's; and that weight."""
    while True:  # the theory needs every pair to be logged
        log = tasks.collect(noisy, behavior, n_rows // 5, rng, horizon=5)
        if (counts := torch.bincount(3 * log.state + log.action, minlength=12).view(4, 3)).all():
            break
    model, counted = shift.empirical_mdp(log, n_states=4, n_actions=3)
    limit = (1.25 * 2 * np.log(12 / 0.05) / counts.double()).sqrt()
    rule = ((target * limit).sum(-1) / ((target - counted) ** 2 / counted).sum(-1)).max().item()
    options, tried = {"gamma": gamma, "version": 2}, [*weights, rule]
    values = [shift.conservative_values(model, target, counted, alpha=a, **options) for a in tried]
    return [*((target * (torch.stack(values) - q_true)).sum(-1).amax(-1) <= 0).tolist(), rule]


results = {n: np.array([trial(n) for _ in range(n_logs)]) for n in (300, 3000, 30000)}
holds = {n: x[:, :-1].mean(0) for n, x in results.items()}

fig, ax = plt.subplots()
for (n, share), shade in zip(holds.items(), plt.cm.Blues([0.45, 0.7, 1.0]), strict=True):
    ax.semilogx(weights, share[:-1], "o-", color=shade, label=f"{n:,} rows")
    ax.plot(np.median(results[n][:, -1]), 1.07, "v", color=shade, ms=9)
ax.set(xlabel=r"$\alpha$", ylabel="share of logs where the bound holds", ylim=(0, 1.12))
ax.legend(loc="lower right")
figure(
    "6.2",
    f"How often version 2 is a lower bound, over {n_logs} logs of each size. The triangles mark "
    "the median weight that the rule from counts asks for.",
    alt="Three rising curves, each further left for a larger log. The triangles lie to the "
    "right of where each curve reaches 1.",
)

shares = pd.DataFrame(holds, index=[*(f"{a:.2g}" for a in weights), "rule"])
record(bound_holds=shares, show=False)
full = {"needs_full_size": True}
claim("With sampled backups a tiny alpha often gives no bound", holds[300][0], below=0.7, **full)
claim("The rule from counts gives one in 95% of logs", shares.loc["rule"].min(), above=0.95, **full)

# %% [markdown]
# With a small $\alpha$ the "lower bound" often fails. A hundred times the data moves the curve left
# by a factor of about ten. The rule is safe, and asks for several times more than is needed. In
# practice $\alpha$ is tuned, and the guarantee is a guide.
#
# ### What the bound buys
#
# Two more results of [Kumar et al. (2020)](bibliography.md#kumar2020) follow from the same step. We
# derive the first, and sketch the second.
#
# The first is called **gap expansion**. Compare the logged actions with those of $\mu$. By (6.5),
# the penalty adds nothing to the mean under $\pi_b$, and takes $\alpha \chi^2(\mu \,\|\, \pi_b)$
# off the mean under $\mu$. So the logged actions lead by that much more in $Q_{k+1}$ than in the
# backup. An error that flatters the actions of $\mu$ by less cannot make them look better, on
# average, when they are worse.
#
# The second is **safe improvement**. With $\mu = \pi$, the conservative value of a policy is its
# value in the counted model, less $\alpha$ times its discounted sum of $\chi^2$. Let $\pi$ maximize
# that. The behavior policy pays no penalty, so
#
# $$
# \hat J(\pi) - \hat J(\pi_b) \ge \frac{\alpha}{1-\gamma}\; \mathbb{E}_{s \sim \hat d^\pi}\,
# \chi^2(\pi \,\|\, \pi_b) , \tag{6.9}
# $$
#
# where $\hat J$ is the expected discounted return in the model, and $\hat d^\pi$ is the discounted
# distribution of states there. CQL departs from the log only for a gain that pays for the
# departure. The true gain is this one less the model's errors for the two policies. Those shrink
# like $1/\sqrt{n}$, and the paper shows that the one for $\pi$ grows only like $\sqrt{1 + \chi^2}$.
# So with enough data the new policy cannot be much worse than the old.

# %% [markdown]
# ## Version 3: let an adversary choose where to push
#
# When we are *learning* a policy there is no fixed $\pi$ to use for $\mu$. The policy will move
# towards whatever looks best, so that is where to push. Let an adversary choose $\mu$ to find high
# values, while paying for its distance from a prior $p$:
#
# $$
# \max_\mu\ \Big[\mathbb{E}_\mu Q - \mathrm{KL}(\mu \,\|\, p)\Big]
# = \log \mathbb{E}_{a \sim p}\, e^{Q(s, a)} . \tag{6.10}
# $$
#
# This is Proposition 5.1 with a temperature of 1, and the maximum is reached by
# $\mu \propto p\, e^{Q}$. The inner problem has solved itself. Two priors are in use. CQL(H) takes
# the uniform one, and CQL($\rho$) the previous policy. Up to a constant, their penalties for a
# logged pair $(s, a)$ are
#
# $$
# \begin{aligned}
# \text{CQL(H):} \quad & \log \textstyle\sum_{b} e^{Q(s, b)} - Q(s, a), \\
# \text{CQL}(\rho)\text{:} \quad & \log \mathbb{E}_{b \sim p}\, e^{Q(s, b)} - Q(s, a).
# \end{aligned} \tag{6.11}
# $$
#
# You may have met the first before. It is the cross-entropy loss of a classifier that predicts the
# logged action, with $Q$ as its logits. *CQL(H) is Q-learning plus behavior cloning, in one
# network.* Averaged over the log, its gradient is $\operatorname{softmax}(Q) - \pi_b$, so each step
# solves
#
# $$
# Q = \hat B Q_k - \alpha \Big(\frac{\operatorname{softmax}(Q)}{\pi_b} - 1\Big) . \tag{6.12}
# $$
#
# That is version 2 with $\mu = \operatorname{softmax}(Q)$. Suppose that the backup evaluates a
# policy $\pi$. By the proof of Proposition 6.1, we get a lower bound on $V^\pi$ if the mean penalty
# $\alpha\, \mathbb{E}_\pi[\mu/\pi_b - 1]$ outweighs the sampling error in every state. For
# $\pi = \mu$ that penalty is $\alpha \chi^2$, as before. For the greedy policy it can be negative,
# and then it is a bonus.
#
# Now $Q$ is on both sides, and the equation has to be solved, not just evaluated (exercise 6.4).
# Take one state with two actions that both pay nothing and end the episode. In the log the first is
# nine times as common, and $\alpha = 1$.

# %%
lopsided = torch.tensor([0.9, 0.1], dtype=torch.float64, device=device)
q = torch.zeros_like(lopsided, requires_grad=True)
for _ in range(300):
    loss = q.logsumexp(0) - lopsided @ q + lopsided @ q**2 / 2
    q.data -= torch.autograd.grad(loss, q)[0]
q = q.detach()
record(q_common=q[0], q_rare=q[1], softmax_policy=q.softmax(0) @ q, greedy_policy=q.max())

# %% tags=["hide-input"]
solved = shift.conservative_step(0 * q, lopsided, alpha=1.0)
agree("Our step of CQL(H) is the library's", q, solved, tolerance=1e-6)

# %% [markdown]
# > **Common mistake.** "CQL gives a lower bound", with no conditions. Every policy here is worth
# > exactly 0. The softmax policy, which is $\mu$, is valued below that, as promised. The *greedy*
# > policy is valued above it. The bound needs three things: a policy at or near $\mu$; an $\alpha$
# > large enough for the sampling error; and data on every action that is pushed down, or else that
# > entry falls for ever. With a neural network in place of the table, even these three guarantee
# > nothing.

# %% [markdown]
# ## The algorithm for discrete actions
#
# For control, replace the backup by $y = r + \gamma \max_{a'} \bar Q(s', a')$ and act greedily.
# That gives up the bound, as we just saw. The weight $\alpha$ is then a dial. At zero we have
# Q-learning on the log, and as it grows the cross-entropy takes over and we copy the most common
# action. Here is one state in which the rarest action was lucky. In JupyterLab the figure has a
# slider: find the range of $\alpha$ in which the choice is right.


# %% tags=["hide-input"]
def values_of_five_actions(alpha):
    visits = lopsided.new_tensor([60, 25, 10, 4, 1])
    true = lopsided.new_tensor([0.4, 1.0, 0.7, 0.2, 0.1])
    sampled = true + lopsided.new_tensor([0.0, -0.1, 0.1, 0.4, 1.5])
    q = shift.conservative_step(sampled, visits / 100, alpha=alpha).cpu()
    _, ax = plt.subplots(figsize=(6.4, 3.2))
    ax.plot(true.cpu(), "k_", ms=30, mew=2, label="true value")
    ax.plot(sampled.cpu(), "o", color=plots.color("sac"), mfc="w", label="mean in the log")
    ax.plot(q, "o", **plots.style("cql"))
    ax.plot(q.argmax(), q.max(), "*", color=plots.color("cql"), ms=16, label="its choice")
    ax.set_xticks(range(5), visits.int().tolist())
    ax.set(xlabel="times that the action was logged", ylabel="value", xlim=(-0.5, 4.5))
    ax.set(ylim=(-3, 2), title=f"$\\alpha = {alpha:g}$")
    ax.legend(loc="lower left", ncols=2)


sliders(values_of_five_actions, alpha=[0.001, 0.01, 0.03, 0.1, 0.3, 1, 3])
figure(
    "6.3",
    "One step of CQL(H) in a state with five actions. The rarest was lucky.",
    alt="For each action, its true value, its mean in the log and its conservative value. The "
    "rarest action has the highest mean, but CQL pushes it down and chooses the second, "
    "which is truly best.",
)

# %% [markdown]
# In a real problem, is anywhere in between better than both ends? We ask ICU-Sepsis, where a few
# thousand episodes are spread over hundreds of states and 25 actions. We give Q-learning the
# benefit of never choosing an action that was not logged, and we value each resulting policy
# exactly.

# %% tags=["hide-input", "nbval-ignore-output"]
sepsis = tasks.icu_sepsis(device=device)
icu = sepsis.mdp


def turn_the_dial():
    stays = tasks.collect(icu, sepsis.clinicians, n_stays, rng)
    model, counted = shift.empirical_mdp(stays, n_states=icu.n_states, n_actions=icu.n_actions)
    rows = {}  # planning with gamma = 0.9 favors quick recoveries, and converges fast
    for weight in 1e-4, 1e-3, 1e-2, 0.1, 1.0:
        q = shift.conservative_q_learning(model, counted, alpha=weight, gamma=0.9)
        policy = mdp.greedy(q)
        rows[weight] = {
            name: mdp.expected_return(x, policy, gamma=1.0, horizon=100).item()
            for name, x in (("promised by the log", model), ("achieved", icu))
        }
        rows[weight]["its own value"] = (model.start @ q.amax(-1)).item()
        rows[weight]["true value"] = mdp.expected_return(icu, policy, gamma=0.9).item()
    return pd.DataFrame(rows).T


dials = [turn_the_dial() for _ in range(3 if full_size else 1)]
clinicians = mdp.expected_return(icu, sepsis.clinicians, gamma=1.0).item()
fig, axes = plt.subplots(1, 2, figsize=(8.4, 3.3))
for ax, name in zip(axes, dials[0].columns[:2], strict=True):
    for dial in dials:
        ax.semilogx(dial[name], "o-", color=plots.color("cql"), lw=1)
    ax.axhline(clinicians, color=plots.color("behavior"), label="clinicians")
    ax.set(xlabel=r"$\alpha$", title=name.capitalize())
axes[0].set(ylabel="probability of survival")
axes[0].legend()
figure(
    "6.4",
    f"Greedy CQL(H) on ICU-Sepsis, with a line for each log of {n_stays:,} stays. The promise "
    "is the counted model's, without the penalty. Mind the two scales.",
    alt="The promised survival falls from near certainty towards the clinicians' as alpha "
    "grows. The achieved survival peaks at alpha 0.1, under two points above theirs.",
)
dial = sum(dials) / len(dials)
record(sepsis=dial.iloc[:, :2], show=False, tolerance=0.01)  # ties can fall either way
gain = dial.achieved[[1e-2, 0.1]].mean() - dial.achieved[[1e-4, 1.0]].max()
claim("On ICU-Sepsis, middling weights beat both ends of the dial", gain, above=0, **full)

# %% [markdown]
# On the left of each panel the learner is all but plain Q-learning. It picks whichever action
# happened to be followed by recovery, and the log promises a near-certain cure. Almost none of that
# is real. As $\alpha$ grows, the promise comes down to earth. The true survival moves far less. At
# the default seed it peaks in between in all three logs, about a point above Q-learning and under
# two above the clinicians. Even there the log promises about six times the real gain. Remember that
# this model is a benchmark, in which no dose is disastrous; it is not clinical evidence.
#
# That promise leaves out the penalty. Is CQL's *own* value, $\max_a Q$ at the start, a lower bound?
# We planned with a discount of 0.9, so we set it beside the policy's true value at that discount.
# Each row is one $\alpha$, averaged over the logs.

# %% tags=["hide-input", "nbval-ignore-output"]
discounted = dial[["its own value", "true value"]].rename_axis("alpha")
record(sepsis_discounted=discounted, tolerance=0.05, digits=3)
excess = (discounted["its own value"] - discounted["true value"]).min()
claim("On ICU-Sepsis, greedy CQL(H) overvalues its policy at every weight", excess, above=0, **full)

# %% [markdown]
# It is too high at every weight. A small $\alpha$ does not cover the sampling error. A large one
# makes the greedy policy take the commonest action, which is the one that gets pushed *up*, and the
# backups add up that bonus. At $\alpha = 1$ the value exceeds 1, the most that any stay can earn. A
# middling penalty improves the *choice* of action, but gives no bound on its worth.
#
# With a network in place of the table, the loss is the same. Here is the whole algorithm, on the
# cliff of [chapter 1](01_mdp_basics.ipynb). The log is one walk of an expert who goes the long way
# round, and such a log defeated Q-learning. Setting $\alpha = 0$ turns the penalty off and changes
# nothing more.

# %%
cliff = tasks.cliff_walking().to(device)
careful = torch.full((48,), 1, device=device)  # right along the top row,
careful[12::12], careful[11::12] = 0, 2  # after climbing the left edge, and down the right
walks = tasks.collect(cliff, mdp.greedy(torch.eye(4).to(cliff.start)[careful]), 1, rng)


def our_cql(log, alpha, gamma=0.9):
    nn, states = torch.nn, torch.eye(48, device=device)
    critic = nn.Sequential(nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 4)).to(device)
    optimizer = torch.optim.Adam(critic.parameters(), 0.01)
    for k in range(discrete_steps):
        if k % 25 == 0:  # the targets are frozen in between
            ahead = critic(states[log.next_state]).detach().amax(-1)
            y = log.reward.float() + gamma * ~log.terminated * ahead
        q = critic(states[log.state])
        q_logged = q.gather(1, log.action[:, None])[:, 0]
        penalty = q.logsumexp(-1) - q_logged  # equation (6.11)
        optimizer.zero_grad()
        (alpha * penalty + (q_logged - y) ** 2 / 2).mean().backward()
        optimizer.step()
    return critic(states).detach()


# %% tags=["hide-input", "nbval-ignore-output"]
def cliff_return(q):
    return mdp.expected_return(cliff, mdp.greedy(q.double()), gamma=1.0, horizon=100).item()


def the_librarys(weight):
    small = {"hidden_sizes": [32], "batch_size": 32, "n_seeds": 3, "seed": seed, "device": device}
    run = learners.Run("cql", walks, alpha=weight, **small)
    run.train(discrete_steps)
    return [torch.eye(4, device=device)[policy.act(np.arange(48))] for policy in run.policies()]


torch.manual_seed(seed)
warnings.simplefilter("ignore", learners.DivergenceWarning)  # some of our runs are meant to fail
tables = {
    "ours": {weight: [our_cql(walks, weight) for _ in range(3)] for weight in (0.0, 1.0)},
    "the library's": {weight: the_librarys(weight) for weight in (0.0, 1.0)},
}
matched = pd.DataFrame(tables).map(lambda qs: sum(cliff_return(q) >= -17 for q in qs))
record(seeds_of_3_that_match_the_expert=matched.rename_axis("alpha"), tolerance=1)
claim(
    "On the expert's cliff log, both versions match the expert in more seeds with the penalty",
    (matched.loc[1.0] - matched.loc[0.0]).min(),
    above=1,
    **full,
)

# %% [markdown]
# The table counts the seeds, out of three, whose greedy policy earns at least the expert's −17. At
# the default seed none does without the penalty, and all do with it. The library's learner chooses
# only among the three actions that appear somewhere in the log. That does not save it, since each
# state has seen just one of them. Cloning would pass this test too. It shows only that the penalty
# keeps the untried actions down.
#
# ## The algorithm for continuous actions
#
# With continuous actions the sum inside the logarithm is an integral, which we estimate by
# importance sampling. Draw actions $a_1, \dots, a_K$, each from a *proposal* of known density
# $q_k$, and weight each by the inverse of its own density:
#
# $$
# \log \int e^{Q(s, a)}\, da \;\approx\;
# \log \frac1K \sum_k \frac{e^{Q(s, a_k)}}{q_k(a_k)} . \tag{6.13}
# $$
#
# A third of the draws are uniform, to look everywhere. The others come from the policy, at $s$ and
# at $s'$, to look where $Q$ is high. All are scored at $s$. We try it on a narrow peak in six
# dimensions, whose integral we know, with a proposal that roughly covers the peak.

# %%
width, shape = 0.1, (30, 1000, 6)  # 30 draws, in each of 1,000 trials
near = torch.distributions.Normal(0.0, 1.5 * width)
anywhere = torch.as_tensor(rng.uniform(-1, 1, shape))
close = torch.as_tensor(rng.normal(0, 1.5 * width, shape))
proposals = {
    "uniform": (anywhere, torch.full(shape[:2], -6 * np.log(2))),
    "near the peak": (close, near.log_prob(close).sum(-1)),
}
estimates = {}
for name, (actions, log_density) in proposals.items():
    q = -(actions**2).sum(-1) / (2 * width**2)
    estimates[name] = (q - log_density).exp().mean(0).log()

table = pd.DataFrame(estimates).agg(["mean", "std"]).T
record(estimates=table, exact=6 * np.log(width * np.sqrt(2 * np.pi)), digits=3)

# %% tags=["hide-input"]
theirs = learners.log_integral_exp(q, log_density)
agree("Our sampled integral is the library's", estimates["near the peak"], theirs)

# %% [markdown]
# Uniform draws alone all but never land on the peak, so their estimate is far too low. A peak of
# error that no draw finds is not pushed down. The actor climbs $Q$, so its draws find such peaks
# for us. The rest is SAC from [chapter 4](04_distribution_shift.ipynb), without the entropy bonus
# in the target. The critic descends $\alpha \cdot \text{penalty} + \frac12 (Q - y)^2$, and the
# actor's loss (4.11) is unchanged.
#
# The **Lagrange form** replaces the choice of $\alpha$ by a budget $\tau$ for the penalty:
#
# $$
# \min_Q\ \max_{\alpha \ge 0}\ \alpha\, (\text{penalty} - \tau) + \tfrac12\, \mathbb{E}(Q - y)^2 .
# \tag{6.14}
# $$
#
# So $\alpha$ rises while the penalty is over budget, and falls while it is under. The penalty is
# minus the log-density that $e^Q$, normalized, gives to the logged action, so $\tau$ says how well
# the critic must predict the log. It can be negative, since a density can exceed 1. This $\alpha$
# has nothing to do with the entropy weight $\beta$.
#
# Back to the cheetah, with the log and the settings under which SAC failed. SAC and the three forms
# of CQL differ *only* in the penalty: none has LayerNorm, nor the other safeguards that the
# library gives CQL by default. As before, the data are our own, the run is scaled down, and
# the scores do not compare with D4RL tables. The library centers the rewards and scales them to
# unit spread, and $\alpha$ is in those units. So an untrained critic again starts at the value of
# the log's mean reward.

# %%
cheetah, discount = "HalfCheetah-v5", 0.99
log = control.dataset(cheetah, "narrow", n_steps=n_logged, seed=seed)
shared = {"seed": seed, "n_seeds": n_seeds, "device": device, "gamma": discount, "polyak": polyak}
shared |= {"hidden_sizes": hidden_sizes, "batch_size": batch_size, "learning_rate": learning_rate}
shared |= {"entropy_in_backup": False, "learn_entropy_weight": False, "layer_norm": False}
penalized = shared | {"alpha": alpha, "n_action_samples": n_action_samples, "cloning_weight": 0}
penalized |= {"start_share": 0}

runs = {
    "SAC": learners.Run("sac", log, **shared),
    "CQL(H)": learners.Run("cql", log, **penalized),
    "CQL(rho)": learners.Run("cql", log, **penalized, variant="rho"),
    "CQL(H), Lagrange": learners.Run("cql", log, **penalized, penalty_threshold=penalty_threshold),
    "cloning": learners.Run("bc", log, **{k: x for k, x in shared.items() if "entropy" not in k}),
}


def true_return(policy, n_episodes=2):
    starts = np.random.default_rng(seed)
    return control.rollout(cheetah, policy, n_episodes, starts).returns().mean()


curves = {
    name: run.train(steps, report_every=steps // (10 if full_size else 2), score=true_return)
    for name, run in runs.items()
}

# %% tags=["hide-input"]
ceiling, logged_return = 20 / (1 - discount), log.returns().mean().item()
logged_value = log.reward.mean().item() / (1 - discount)
lines = [("sac", "-"), ("cql", "-"), ("td3bc", "--"), ("iql", ":"), ("bc", "-")]

fig, axes = plt.subplots(1, 3, figsize=(10, 3.7))
for (name, curve), (method, dashes) in zip(curves.items(), lines, strict=True):
    median, look = curve.groupby("step").median(), {"color": plots.color(method), "ls": dashes}
    axes[0].plot(median.score, **look, label=name)
    if "q_policy" in median:
        axes[1].semilogy(median.q_policy.abs(), **look)
    if name.startswith("CQL"):
        axes[2].plot(median.q_policy, **look)
axes[0].axhline(logged_return, color=plots.color("behavior"), lw=1, label="the logged runner")
axes[1].axhline(ceiling, color="k", ls=":", lw=1, label="ceiling on any true value")
axes[2].axhline(logged_value, color="k", ls="--", lw=1, label="an untrained critic")
axes[0].set(title="How well it does", xlabel="updates", ylabel="true return")
axes[1].set(title="How well it thinks it does", xlabel="updates", ylabel="$|Q|$ of its own actions")
axes[2].set(title="CQL alone, on a linear axis", xlabel="updates")
fig.legend(loc="outside lower center", ncols=4)
figure(
    "6.5",
    f"SAC, three forms of CQL, and cloning on an expert's log, with {n_seeds} seed each.",
    alt="Cloning and all forms of CQL reach the logged runner's return, and SAC stays below "
    "zero. SAC's values climb to the millions, while those of CQL sink up to a fifth below "
    "where they began.",
)

# %% [markdown]
# A value near the log's own would prove little, since that is where the critic starts. The test of
# a critic is what its policy really earns from the same states. So we run each last policy for ten
# episodes. At every tenth step of the first half, which leaves time for the discount to run out, we
# add up the discounted rewards that followed. The critic's figure is its mean over logged states,
# and these policies visit much the same ones if they run as the logged one does.


# %% tags=["hide-input", "nbval-ignore-output"]
def measure(policy):
    episodes = control.rollout(cheetah, policy, 10, np.random.default_rng(seed))
    windows = episodes.padded(episodes.reward).unfold(1, 500, 10)
    followed = windows @ discount ** torch.arange(500).to(windows)
    return {"return": episodes.returns().mean().item(), "measured value": followed.mean().item()}


last = pd.DataFrame({name: c[c.step == steps].median() for name, c in curves.items()}).T
final = pd.DataFrame(
    {k: pd.DataFrame(map(measure, x.policies())).mean() for k, x in runs.items()}
).T
record(final_return=final["return"], logged_return=logged_return, tolerance=2000)
values = pd.DataFrame({"critic": last.q_policy, "measured": final["measured value"]})
record(q=values.drop(["SAC", "cloning"]), logged_value=logged_value, tolerance=200)
record(last_lagrange_alpha=last.penalty_weight["CQL(H), Lagrange"], tolerance=2, digits=2)

share = final["return"] / logged_return
claim("SAC's Q is over 10 times the ceiling", last.q_policy["SAC"] / ceiling, above=10, **full)
claim("SAC earns under a fifth of the logged return", share["SAC"], below=0.2, **full)
claim("CQL(H) recovers most of the logged return", share["CQL(H)"], above=0.5, **full)
claim(
    "CQL(H)'s critic ends below an untrained one, by under half",
    last.q_policy["CQL(H)"] / logged_value,
    above=0.5,
    below=0.95,
    **full,
)

# %% [markdown]
# One term in the critic's loss has turned a divergence into a runner about as good as the log's.
# At the default seed, each critic's value lies a tenth to a fifth below what its policy earns. That
# is an observation, and no bound: one fall of the cheetah lowers the measured value. Nor need all
# of the gap be the penalty's, since the smaller of two critics is biased downwards too.
#
# Keep two things in proportion. Plain cloning does as well here, as it should on the log of a
# single good policy. What CQL has shown is that a value-based learner can *survive* such a log, and
# it can gain only where the log offers a choice. And the Lagrange form does not abolish tuning. It
# trades $\alpha$ for $\tau$, whose scale depends on the task and on the number of draws. With our
# $\tau$ the weight ends far below where it began, and the right panel shows the values rising
# again. With a budget that is always met, the weight would decay to nothing and leave us with SAC.
#
# Here are [chapter 4](04_distribution_shift.ipynb)'s `medium` and `mixed` logs, in longer runs with
# a slower target network. These results are *stored*. CQL(H) is as bare as above, but has $\alpha =
# 1$, and SAC has its tuned entropy bonus. Each row gives the last policy's mean return over three
# seeds, with a 95% interval, and `q` is the critic's value.

# %% tags=["hide-input"]
record(stored_long_runs=long_runs(["bc", "sac", "cql"]))

# %% [markdown]
# With this discount, a steady runner's value is a tenth of its return. On the medium log CQL's `q`
# is a little under that, and the cheetah runs at least as well as the logged one. On the mixed log
# the cheetah barely moves, and that rule gives about 14, where `q` is about 260. Part of that may
# be real, since `q` is a mean over logged states, and a quarter of those are at full gallop. But it
# is no lower bound on what the policy earns from the start. The penalty pulls towards *all* the
# logged actions, half of which are random, and cloning fails here too. Plain SAC has the higher
# mean, though the intervals overlap.
#
# That shows that CQL can fail, and not that it must. In a [separate
# experiment](../docs/benchmarks.md#breadth-and-cqls-weight) we swept $\alpha$ on the mixed log,
# with the short runs and fast target network of this chapter's own cheetah. At 1 and below, the
# critic diverges as SAC's does. At 5 and at 20 it stays sane, and the cheetah runs at every seed,
# where a clone stands still. The returns range from about 800 to 3,500, around the log's 1,774. So
# at these settings the weight decides whether CQL works at all. Whether a larger one would also
# mend the stored run, we did not try. Nor did we try cloning this log's best episodes.
#
# The library's defaults add LayerNorm and the weak cloning term. Here are their stored scores on
# the six logs of [chapter 4](04_distribution_shift.ipynb)'s benchmark, each a mean of three seeds.
# These are other logs, so the table does not say whether the defaults would mend that failure.
# `filtered_bc` clones the best tenth of the episodes.

# %% tags=["hide-input"]
record(benchmark=benchmark_scores(["bc", "filtered_bc", "cql"]), digits=3)

# %% [markdown]
# CQL is within a few points of cloning on the medium logs, and ahead on the replay logs. But
# cloning the best episodes is as good on the cheetah's, and better on the other two. With small
# networks and short runs, we cannot show that the critic adds anything to that.

# %% [markdown]
# ## Summary
#
# - Pushing $Q$ down under $\mu$ is evaluation with $\alpha\mu/\pi_b$ taken off the reward. With
#   exact backups, it bounds $Q$ from below at every pair.
# - Pushing up on the data as well gives a tighter bound, but on $V$ alone, and only for the policy
#   $\mu$. Its cost is the $\chi^2$ divergence from the log.
# - With sampled backups, both need $\alpha$ to outweigh the sampling error.
# - An adversarial $\mu$ turns the penalty into a log-sum-exp: the cross-entropy of the logged
#   action. The greedy policy's value can then be too high.
# - With networks nothing is guaranteed, but on an expert's log this one term is the difference
#   between a critic that diverges and a robot that runs. On a half-random log it works only
#   if the weight is large enough.
#
# CQL distrusts whatever the log lacks. The next part tries to fill some of it in, by learning a
# model of the world.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 6.1: the missing half
#
# *Derive.* Some implementations leave the $\frac12$ off the squared error in (6.2). What does that
# do to $\alpha$?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# $\alpha \cdot \text{penalty} + \text{error}^2$ is twice
# $\frac{\alpha}{2} \cdot \text{penalty} + \frac12\, \text{error}^2$, and has the same minimum. So
# it halves $\alpha$. Rescaling the rewards changes its meaning too, so a value of $\alpha$ copied
# from other code means little.
#
# </details>

# %% [markdown]
# ### Exercise 6.2: the tipping point
#
# *Derive.* In one state, a common action (90% of the log) pays 0 and a rare one pays 1. For which
# $\alpha$ does greedy CQL(H) take the better action? Does the answer depend on the size of the log?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# At the tipping point the two values are equal, so
# $\operatorname{softmax}(Q) = (\frac12, \frac12)$. Put that in (6.12):
#
# $$
# 1 - \alpha \Big(\frac{0.5}{0.1} - 1\Big) = -\alpha \Big(\frac{0.5}{0.9} - 1\Big), \qquad \alpha =
# 0.225 .
# $$
#
# Below that weight it takes the better action. Only frequencies appear. A million rows would prove
# the rare action better, and CQL with a larger $\alpha$ would still refuse it. So $\alpha$ has to
# shrink as the log grows, as (6.8) allows.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    pays = lopsided.new_tensor([0.0, 1.0])
    choices = {
        a: shift.conservative_step(pays, lopsided, alpha=a).argmax().item() for a in (0.22, 0.23)
    }
    record(action_by_alpha=pd.Series(choices))

# %% [markdown]
# ### Exercise 6.3: the penalty
#
# *Implement.* Write the penalty of CQL(H) for a batch.


# %% tags=["exercise"]
def cql_penalty(q, action):
    """One number, the mean over the rows. q is [rows, A], and action is [rows]."""
    raise NotImplementedError


check(cql_penalty)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# It is the cross-entropy of the logged actions, and torch has it under that name too.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def cql_penalty(q, action):
        return (q.logsumexp(-1) - q.gather(1, action[:, None])[:, 0]).mean()

    check(cql_penalty)

# %% [markdown]
# ### Exercise 6.4: an implicit step
#
# *Implement.* Solve (6.12) in one state. First try the obvious way, and put the current $Q$ into
# the right-hand side again and again. When the check objects, find out why, and mend it.


# %% tags=["exercise"]
def cql_step(backup, behavior, alpha):
    """[A] values, from [A] backups and [A] frequencies."""
    raise NotImplementedError


check(cql_step)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# A change in $Q$ comes back reversed, and with two actions logged 90% and 10% of the time it is
# multiplied by $\alpha\, \mu_1 \mu_2 / (0.9 \times 0.1)$. Once that factor exceeds 1 at the
# solution, the iterates swing from side to side. Rare actions make it large. Moving only part of
# the way at each round is a descent on a convex loss. It converges if that part is small enough.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def cql_step(backup, behavior, alpha):
        q = backup
        for _ in range(500):
            q = q.lerp(backup - alpha * (q.softmax(0) / behavior - 1), 0.1)
        return q

    check(cql_step)

# %% [markdown]
# ### Exercise 6.5: push in the wrong place
#
# *Break.* Version 2 bounds $V^\pi$ when $\mu = \pi$. Find a $\mu$ for which it *over*estimates the
# value of the target in every state.

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Push down only on the action that the target favors least, relative to the log. The mean penalty
# is then $\alpha\, (\min_a \pi/\pi_b - 1)$, which is negative. Pessimism aimed at the wrong place
# is optimism.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    elsewhere = mdp.greedy(-target / behavior)
    q = shift.conservative_values(
        world, target, behavior, alpha=0.2, gamma=gamma, version=2, push=elsewhere
    )
    record(least_overestimate=(target * (q - q_true)).sum(-1).min())

# %% [markdown]
# ### Exercise 6.6: weights with a gradient
#
# *Break.* CQL($\rho$) is often coded as the mean of $Q$ under weights proportional to $p\, e^Q$.
# Does that have the gradient of $\log \mathbb{E}_p\, e^Q$?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Only if the weights are held constant. The gradient of the logarithm is the weights $\mu$
# themselves. Left attached, they add $\mu\,(Q - \mathbb{E}_\mu Q)$, which is negative for a low
# value, and can push it *up*.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    q = lopsided.new_tensor([0.0, 3.0]).requires_grad_()
    tilted = (q + lopsided.log()).softmax(0)
    penalties = {
        "log E exp Q": (q + lopsided.log()).logsumexp(0),
        "weights detached": tilted.detach() @ q,
        "weights not detached": tilted @ q,
    }
    gradients = {name: torch.autograd.grad(x, q)[0].tolist() for name, x in penalties.items()}
    record(gradients=pd.DataFrame(gradients).T, digits=3)

# %% [markdown]
# ## Further reading
#
# Our versions 1 to 3 are the first three equations of [Kumar et al.
# (2020)](bibliography.md#kumar2020), and Proposition 6.1 with (6.8) is our form of its first two
# theorems. The authors' code omits the factor $1/K$ in the sampled integral, which shifts the
# threshold $\tau$ and nothing else. [Jin et al. (2021)](bibliography.md#jin2021) take a penalty
# like (6.8) off each reward directly, and prove that in linear MDPs such pessimism is close to the
# best that any method can do. [Nakamoto et al. (2023)](bibliography.md#nakamoto2023) show that
# values which are too low hurt when learning goes on online, and how to put a floor under them.

# %% tags=["hide-input"]
conclude()
