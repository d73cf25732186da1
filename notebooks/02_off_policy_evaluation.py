# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Off-policy evaluation
#
# What is a policy worth, if we may never run it?
#
# Before anyone lets a new dosing rule near a patient, or a new recommender near a customer, they
# will ask how well it would do. All we have is a log written by the old one. In this chapter you
# will derive the standard answers, see exactly when each is right, and make each one fail.
#
# Needs: chapter 1. Reading time: one hour.

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_episodes: int = 500  # in the running example's log
n_repeats: int = 80  # fresh logs behind each measured error
n_patients: int = 10000  # simulated ICU-Sepsis episodes
fqe_steps: int = 2000  # gradient steps of neural FQE

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from orlbook import mdp, ope, plots, policies, tasks
from orlbook.book import claim, conclude, record, setup, sliders

device = setup("02_off_policy_evaluation", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## The problem
#
# A behavior policy $\pi_b$ has written $n$ independent episodes. Each row of the log holds a state,
# an action, a reward, and the probability $\pi_b(a_t \mid s_t)$ with which that action was chosen.
# We want the expected return of a different, target policy $\pi_e$ over episodes of $H$ steps:
#
# $$
# J = \mathbb{E}_{\pi_e}\Big[\sum_{t=0}^{H-1} \gamma^t r_t\Big].
# $$
#
# One condition is unavoidable. If the target takes an action that the behavior policy never takes,
# the log says nothing about what follows. So we require **coverage**, also called *support*:
# $\pi_b(a \mid s) > 0$ wherever $\pi_e(a \mid s) > 0$.
#
# An *estimator* turns a log into a guess $\hat J$. Another log would give another guess, so it can
# be wrong in two ways. Its **bias** is how far the average guess is from $J$. Its **variance** is
# how much the guesses scatter. The mean squared error is bias² + variance. An estimator is
# **consistent** if that error vanishes as the log grows. There are three families, and they differ
# in which risk they take.

# %%
fig, ax = plt.subplots(figsize=(7, 3.4))
plots.method_map(ax)
plt.show()

# %% [markdown]
# Our running example is the *Graph* task. At each of ten steps the agent heads up, for a reward of
# +1, or down, for −1, and one time in ten it slips and goes the other way. The behavior policy
# heads up 45% of the time, and the target 70%. Because we built the task, we know the answer.

# %%
task = tasks.graph(10, behavior=0.45, target=0.7, slip=0.1).to(device)
gamma, target, truth = task.gamma, task.target, task.value()

log = task.collect(n_episodes, rng)
record(mean_logged_return=log.returns(gamma).mean(), value_of_the_target=truth)

# %% [markdown]
# The mean return in the log has the wrong sign. It answers a different question: what $\pi_b$ is
# worth.
#
# ## Direct methods
#
# ### Fit a model
#
# The obvious plan is to estimate the MDP and then use chapter 1. For each state and action, let
# $\hat r$ be the mean logged reward, and $\hat P$ the logged frequency of each next state. Solve
# that model for the target's values $\hat Q$ and $\hat V$. The **direct method** then averages over
# the logged *first* states:
#
# $$
# \hat J_{\mathrm{DM}} = \frac1n \sum_i \hat V(s_0^i), \qquad
# \hat V(s) = \sum_a \pi_e(a \mid s)\, \hat Q(s, a).
# $$

# %%
moves, paid = torch.zeros_like(task.mdp.transitions), torch.zeros_like(target)
moves.index_put_((log.state, log.action, log.next_state), torch.ones_like(log.reward), True)
paid.index_put_((log.state, log.action), log.reward, True)
counts = moves.sum(-1).clamp(min=1)

v_hat = torch.zeros_like(task.mdp.start)
for _ in range(task.horizon):
    v_hat = (target * (paid + gamma * moves @ v_hat) / counts).sum(-1)

model = ope.fit_model(log, target, gamma=gamma)
if (model.counts[:-1] > 0).all():  # every pair was logged
    torch.testing.assert_close(model.estimate.value, v_hat[0])
record(dm=model.estimate.value, dm_std_error=model.estimate.std_error)

# %% [markdown]
# It never used the logged probabilities, and the behavior policy seems to have dropped out. It has
# not. It decides which entries of the model are well estimated. For a pair that was never logged,
# the model needs a guess; the library gives it the mean value of the actions that *were* logged in
# that state. Let us move the behavior policy away from the target, keep the log small, and draw
# many logs.


# %%
def direct_error(behavior):
    shifted = tasks.graph(10, behavior=behavior, target=0.7, slip=0.1).to(device)
    logs = (shifted.collect(50, rng) for _ in range(n_repeats))
    values = [ope.fit_model(small, target, gamma=gamma).estimate.value for small in logs]
    return torch.stack(values) - truth


shares = [0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02]
errors = torch.stack([direct_error(share) for share in shares]).cpu()

fig, ax = plt.subplots()
low, middle, high = errors.quantile(errors.new_tensor([0.05, 0.5, 0.95]), dim=1)
ax.fill_between(shares, low, high, color=plots.color("dm"), alpha=0.2, lw=0, label="90% of logs")
ax.plot(shares, middle, "o-", color=plots.color("dm"), label="median")
ax.axhline(0, color="k", lw=1)
ax.set(xlabel="how often the behavior policy heads up (the target: 0.7)", ylabel="error of DM")
ax.invert_xaxis()
ax.legend(loc="lower left")
plt.show()
record(dm_bias=pd.Series(errors.mean(-1), shares), show=False)

# %% [markdown]
# At first the estimate only gets noisier. Then, as the target's favorite action goes missing from
# more and more states, it becomes *biased*, towards the value of the behavior policy. Nothing in
# the model's output announces this. A model suffers from the gap between two policies like any
# other method; it just suffers quietly.
#
# ### Fitted Q evaluation
#
# With many states, or continuous ones, we cannot count. But we do not need $\hat P$, only $\hat Q$,
# and the Bellman equation turns that into a sequence of regressions. **Fitted Q evaluation** (FQE;
# Le, Voloshin and Yue, 2019) starts from $\hat Q_0 = 0$, computes a target for every logged row,
# and fits a new function to those targets:
#
# $$
# y = r + \gamma\,(1 - \text{terminated}) \sum_{a'} \pi_e(a' \mid s')\, \hat Q_{k-1}(s', a'),
# \qquad
# \hat Q_k = \operatorname*{argmin}_f \ \operatorname{mean}\ \big(f(s, a) - y\big)^2 .
# $$
#
# The squared loss matters, since its minimizer is the conditional *mean* of $y$, and that mean is
# the Bellman backup. Each round looks one step further ahead, so $\hat Q_k$ estimates the value of
# $k$ more steps. The target policy enters only through the sum over $a'$. There is no maximum, and
# the logged next action is not used.
#
# With a table for $f$, the regression is an average for each pair, and FQE is the fitted model
# again.

# %%
q_hat = torch.zeros_like(target)
for _ in range(task.horizon):
    y = log.reward + gamma * ~log.terminated * (target * q_hat).sum(-1)[log.next_state]
    q_hat = torch.zeros_like(target).index_put_((log.state, log.action), y, True) / counts

iterates = ope.tabular_fqe(log, target, gamma=gamma, n_iterations=task.horizon)
torch.testing.assert_close(q_hat, iterates[-1])
torch.testing.assert_close(target[0] @ q_hat[0], v_hat[0])

# %% [markdown]
# The point of FQE is that $f$ can be anything. We try three classes on an 8 × 8 field with costly
# holes and a prize in the far corner: a table; a function that is linear in the row and the column,
# for each action; and a neural network that sees the same two numbers.

# %%
field = tasks.gridworld(horizon=None, gamma=0.9, slip=0.2).to(device)
field_log = field.collect(n_episodes, rng)
place = torch.as_tensor(np.stack(np.divmod(np.arange(64.0), 8), 1), device=device)

line = torch.nn.functional.pad(place, (0, 1), value=1.0)  # row, column, 1
features = torch.einsum("ab,sd->sabd", torch.eye(4).to(line), line).flatten(2)
fits = {
    "table": ope.tabular_fqe(field_log, field.target, gamma=0.9, n_iterations=60),
    "linear": ope.linear_fqe(field_log, field.target, features, gamma=0.9, n_iterations=60),
}
starts = field_log.state[field_log.first]
curves = {name: (field.target * q).sum(-1)[:, starts].mean(-1).cpu() for name, q in fits.items()}
record(fqe=pd.Series({"exact": field.value(), **{name: v[-1] for name, v in curves.items()}}))

# %% tags=["nbval-ignore-output"]
by_place = replace(field_log, state=place[field_log.state], next_state=place[field_log.next_state])
table = field.target.cpu().numpy()
by_place, acts = policies.align(by_place, lambda xy: table[(xy @ [8, 1]).astype(int)])

neural = ope.neural_fqe(by_place, acts, rng, gamma=0.9, steps=fqe_steps)
curves["network"] = neural.history.mean(-1).cpu()
record(neural_fqe=neural.estimate.value, tolerance=0.05)

# %%
fig, ax = plt.subplots()
for (name, curve), dashes in zip(curves.items(), ("-", "--", ":"), strict=True):
    ax.plot(np.arange(1, len(curve) + 1), curve, dashes, color=plots.color("dm"), label=name)
ax.axhline(field.value().item(), lw=1, **plots.style("truth"))
ax.set(xlabel="FQE iteration $k$", ylabel="estimated value")
ax.legend(ncols=2, loc="lower right")
plt.show()

# %% [markdown]
# The table first sees only the nearby holes, and later the distant prize. (The network starts from
# a fit to the logged returns instead of zero, so its early curve means something else.) The linear
# function cannot draw a hole, so it settles on a wrong value, and more data would not move it. That
# is the price of a direct method: its bias depends on a choice of ours, and the log does not report
# it.
#
# > **Common mistakes.** The regression is over a *new* function $f$, with $\hat Q_{k-1}$ frozen
# > inside $y$; fitting $\hat Q_{k-1}$ on both sides is another algorithm. $\hat Q_k$ is the
# > minimizer (argmin), not the minimum. DM averages $\hat V$ over *first* states only, never over
# > all logged ones. And FQE's error is *not* always bounded, even when the class contains the true
# > $Q$.
#
# The last point deserves a demonstration. A state with the feature ½ leads to an absorbing state
# with the feature 1. All rewards are zero, so $\theta = 0$ is exactly right. But only the first
# state is logged, and there the regression solves $\tfrac12\theta_k = \gamma\,\theta_{k-1}$. Any
# error is multiplied by $2\gamma$ in each round. We seed one by logging a reward of 0.001.

# %%
two_states = mdp.MDP(
    transitions=truth.new_tensor([[[0, 1]], [[0, 1]]]),
    rewards=truth.new_tensor([[0.001], [0]]),
    start=truth.new_tensor([1, 0]),
    terminal=torch.zeros(2, dtype=torch.bool, device=device),
)
only = two_states.uniform_policy()
one_row = tasks.collect(two_states, only, 1, rng, horizon=1)
phi = truth.new_tensor([[[0.5]], [[1.0]]])
blow_up = ope.linear_fqe(one_row, only, phi, gamma=0.9, n_iterations=30)[:, 0, 0]
record(diverging=pd.Series({f"iteration {k}": blow_up[k - 1] for k in (1, 10, 20, 30)}))

# %% [markdown]
# FQE needs data where the target goes, *and* a class that can represent each backup along the way.
# Chapter 9 is about this.
#
# ## Importance sampling
#
# The second family fits nothing. Take one state, and two actions that pay 1 and 0. The behavior
# policy tosses a coin, and the target takes the first action three times in four, so $J = 3/4$. In
# the log, the first action appears too rarely by a factor $\tfrac{3/4}{1/2} = 1.5$. So count each
# of its rows 1.5 times, and each row of the other 0.5 times. In general,
#
# $$
# \mathbb{E}_{\pi_e}[r] = \sum_a \pi_e(a)\, r(a)
# = \sum_a \pi_b(a)\, \frac{\pi_e(a)}{\pi_b(a)}\, r(a)
# = \mathbb{E}_{\pi_b}[\rho\, r], \qquad \rho = \frac{\pi_e(a)}{\pi_b(a)} .
# $$
#
# The same trick works for a whole episode. Its probability is a product,
# $d_0(s_0)\,\pi(a_0 \mid s_0)\,P(s_1 \mid s_0, a_0)\,\pi(a_1 \mid s_1) \cdots$. When we divide its
# probability under $\pi_e$ by that under $\pi_b$, the unknown $d_0$ and $P$ *cancel*. What is left
# is the **importance weight**
#
# $$
# w_t = \rho_0\, \rho_1 \cdots \rho_t,
# \qquad \rho_t = \frac{\pi_e(a_t \mid s_t)}{\pi_b(a_t \mid s_t)} .
# $$
#
# Write $W$ for an episode's last weight and $G$ for its return. **Importance sampling** (IS) is the
# mean of $W G$. It is unbiased, and assumes nothing about the world, not even that the state is
# Markov.
#
# Two refinements follow (Precup, Sutton and Singh, 2000).
#
# *A reward cannot depend on later actions.* Each later ratio has mean 1 whatever came before, so it
# adds noise and nothing else. **Per-decision** IS weights $r_t$ by $w_t$ only.
#
# *The weights should average 1,* and in a finite log they do not. **Weighted** IS divides by their
# sum instead of by $n$, which makes the estimate a true average of logged returns. That gives four
# estimators:
#
# | | plain | weighted |
# |---|---|---|
# | whole episode | IS $= \frac1n \sum_i W G$ | WIS $= \sum_i W G \,/ \sum_i W$ |
# | per decision | PDIS $= \frac1n \sum_i \sum_t \gamma^t w_t r_t$ | PDWIS $= \sum_t \gamma^t \big(\sum_i w_t r_t \,/ \sum_i w_t\big)$ |

# %%
rho = log.padded(target[log.state, log.action] / log.behavior_prob, fill=1.0)  # [episodes, steps]
w = rho.cumprod(-1)
discounts = gamma ** torch.arange(task.horizon).to(w)
r = discounts * log.padded(log.reward)

by_hand = {
    "is": (w[:, -1] * r.sum(-1)).mean(),
    "wis": (w[:, -1] * r.sum(-1)).sum() / w[:, -1].sum(),
    "pdis": (w * r).sum(-1).mean(),
    "pdwis": ((w * r).sum(0) / w.sum(0)).sum(),
}

# %%
reweighting = {
    "is": ope.ordinary_is,
    "wis": ope.weighted_is,
    "pdis": ope.per_decision_is,
    "pdwis": ope.per_decision_wis,
}
weights = ope.importance_weights(log, target)
estimates = {name: estimator(weights, gamma=gamma) for name, estimator in reweighting.items()}
for name, estimate in estimates.items():
    torch.testing.assert_close(estimate.value, by_hand[name])

table = {
    plots.label(k): {"value": e.value, "std. error": e.std_error} for k, e in estimates.items()
}
record(reweighted=pd.DataFrame(table).T, exact=truth)

# %% [markdown]
# Note the `fill=1.0`. When episodes differ in length, one that has ended goes on with reward 0 and
# ratio 1, so its weight stays in every later denominator of PDWIS (exercise 3).
#
# ### Unbiased, exactly
#
# A simulation could only suggest that an estimator is unbiased. On a small problem we can *list
# every possible episode* with its probability, and compute the mean and variance of the estimate
# exactly. We use a random MDP whose episodes end at random times, or after four steps.

# %%
world = tasks.random_mdp(3, 2, rng, stop=0.15).to(device)
pair = [tasks.random_policy(world, rng, concentration=c) for c in (20, 1)]
small = tasks.Task(world, *pair, gamma=0.9, horizon=4)


def moments(task, estimator):
    """The exact bias and variance of an estimate that is made from one episode."""
    episodes, probs = task.enumerate()
    x = estimator(ope.importance_weights(episodes, task.target), gamma=task.gamma).per_episode
    return pd.Series({"bias": probs @ x - task.value(), "variance": probs @ (x - probs @ x) ** 2})


exact = pd.DataFrame({plots.label(k): moments(small, reweighting[k]) for k in ("is", "pdis")})
record(enumerated=exact, episodes_listed=small.enumerate()[0].n_episodes)
claim("IS and PDIS are unbiased, by enumeration", exact.loc["bias"].map(abs).max(), below=1e-9)

# %% [markdown]
# > **Common mistakes.** The weight $w_t$ has no $1/n$ in it. Some texts fold one in; put another in
# > front of PDIS and you estimate $J/n$. And PDIS does not *always* have less variance than IS. If
# > every episode pays +1 and then −1, then $G = 0$ and IS is exactly right, while PDIS weights the
# > two rewards differently and spoils the cancellation.

# %%
episodes, probs = tasks.one_state(horizon=2).to(device).enumerate()
seesaw = replace(episodes, reward=1.0 - 2 * episodes.t.double())
seesaw_weights = ope.importance_weights(seesaw, tasks.one_state().target.to(device))
record(
    seesaw_variance_is=probs @ ope.ordinary_is(seesaw_weights, gamma=1).per_episode ** 2,
    seesaw_variance_pdis=probs @ ope.per_decision_is(seesaw_weights, gamma=1).per_episode ** 2,
    pdis_divided_by_n_twice=(w / n_episodes * r).sum(-1).mean(),
)

# %% [markdown]
# ### The curse of horizon
#
# Predict first: what happens to the variance of IS when episodes become twice as long?
#
# In the one-state example each ratio is 1.5 or 0.5, with mean 1 and mean square 1.25. The ratios of
# successive steps are independent, so
#
# $$
# \mathbb{E}[W] = 1, \qquad \mathbb{E}[W^2] = 1.25^H .
# $$
#
# Doubling the horizon *squares* the second moment. The typical weight, meanwhile, shrinks to
# nothing, since the product of 1.5 and 0.5 is less than 1. The mean stays at 1 thanks to a few
# enormous weights.
#
# A useful summary is the **effective sample size**, $\mathrm{ESS} = (\sum_i W)^2 / \sum_i W^2$. It
# is $n$ if all weights are equal, and 1 if a single episode has all the weight.

# %%
short = range(1, 15)
variances = [moments(tasks.one_state(horizon=h).to(device), ope.ordinary_is) for h in short]
variances = pd.Series([float(m["variance"]) for m in variances], short)
growth = (variances / variances.shift()).dropna()

coin = tasks.one_state(horizon=80).to(device)
logs = (coin.collect(1000, rng) for _ in range(max(n_repeats // 5, 2)))
ess = torch.stack([ope.importance_weights(x, coin.target).ess_by_step() for x in logs]).cpu()

record(is_variance=variances, median_ess=pd.Series(ess.median(0).values[9::10]), show=False)
claim(
    "In one state, each added step multiplies the variance of IS by over 1.25",
    growth.min(),
    above=1.25,
)

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(8, 3.3))
left.semilogy(variances, "o-", color=plots.color("is"))
left.set(xlabel="horizon $H$", ylabel="variance from one episode", title="Exact variance of IS")

steps = np.arange(1, 81)
right.semilogy(steps, ess.T, color=plots.color("is"), lw=0.6, alpha=0.5)
right.semilogy(steps, 1000 / 1.25**steps, "k--", lw=1, label="$n \\,/\\, 1.25^H$")
right.set(xlabel="horizon $H$", ylabel="effective sample size", ylim=(0.8, 1300))
right.set_title("Logs of 1,000 episodes, one line each")
right.legend()
plt.show()

# %% [markdown]
# This is the **curse of horizon**: a modest difference between two policies, repeated, leaves a log
# of a thousand episodes worth a handful. See also how the measured ESS leaves the dashed line. The
# giant weights are too rare to appear in the log, so the log looks healthier than it is. *A small
# ESS proves trouble; a moderate one does not rule it out.*
#
# ### Weighted importance sampling
#
# WIS cannot leave the range of the logged returns, however wild the weights. The price is bias.
# From a single episode the weight cancels, and WIS returns $G$ itself, whose mean is the value of
# the *behavior* policy. The bias fades as the log grows. Here are both estimators on a long
# horizon.

# %%
long = tasks.one_state(horizon=30).to(device)
draws = {"is": [], "wis": []}
for _ in range(10 * n_repeats):
    long_weights = ope.importance_weights(long.collect(100, rng), long.target)
    for name, values in draws.items():
        values.append(reweighting[name](long_weights, gamma=1.0).value.item())
draws = pd.DataFrame(draws)

fig, ax = plt.subplots()
for name in draws:
    ax.hist(draws[name].clip(upper=60), np.arange(0, 62), alpha=0.7, **plots.style(name))
ax.axvline(long.value().item(), ls="--", lw=1, **plots.style("truth"))
ax.set(xlabel="estimate from 100 episodes of 30 steps (the last bar: 60 or more)", ylabel="logs")
ax.legend()
plt.show()

# %%
bias = draws.mean() - long.value().item()
record(
    long_horizon=pd.DataFrame({"bias": bias, "its std. error": draws.sem(), "spread": draws.std()})
)
claim(
    "Over 30 steps WIS is biased towards the behavior policy, by more than five standard errors",
    bias["wis"] / draws["wis"].sem(),
    below=-5,
    needs_full_size=True,
)
claim(
    "Over 30 steps WIS has under a tenth of the variance of IS",
    draws["wis"].var() / draws["is"].var(),
    below=0.1,
    needs_full_size=True,
)

# %% [markdown]
# IS is right on average, and hardly ever right: most logs fall short, and a rare one overshoots by
# a mile. WIS is usually a little low, and always close. Being unbiased is worth less than it
# sounds.
#
# Try it yourself. In JupyterLab this figure has two sliders: the horizon, and the target's chance
# of the first action, which the behavior policy takes half the time. How long an episode can you
# afford at 0.6, and how long at 0.9?


# %%
def scatter_of_estimates(horizon, target):
    coin, own_rng = tasks.one_state(horizon=horizon, target=target), np.random.default_rng(seed)
    logs = [ope.importance_weights(coin.collect(100, own_rng), coin.target) for _ in range(100)]
    _, ax = plt.subplots(figsize=(6.4, 2.8))
    for row, (name, estimator) in enumerate(reweighting.items()):
        shares = [estimator(x, gamma=1.0).value.item() / (horizon * target) for x in logs]
        heights = row + own_rng.uniform(-0.25, 0.25, 100)
        ax.plot(np.minimum(shares, 3), heights, ".", color=plots.color(name), clip_on=False)
    ax.axvline(1, color="k", ls="--", lw=1)
    ax.set_yticks(range(4), map(plots.label, reweighting))
    ax.set(xlim=(0, 3), xlabel="estimate / truth, for each of 100 logs (the edge: 3 or more)")
    ax.set_title(f"Horizon {horizon}, target {target}, 100 episodes a log")


sliders(scatter_of_estimates, horizon=[1, 2, 5, 10, 20, 40, 80], target=[0.5, 0.6, 0.7, 0.8, 0.9])

# %% [markdown]
# ### Two examples from the textbook
#
# Sutton and Barto (2018) evaluate one hand of blackjack, a soft 13 against a dealer's 2, for a
# player who stands only on 20 or 21. The log comes from a player who tosses a coin. In their second
# example, the target loops until it collects a reward of 1, while the behavior policy may quit at
# every step. An episode of $k$ steps has the weight $2^k$, and the second moment,
# $0.2 \sum_k 1.8^k$, is infinite.


# %%
def running(task, n_logs, n):
    """IS and WIS after each episode, in several logs. WIS is 0 until a weight is positive."""
    episodes = task.collect(n_logs * n, rng)
    final = ope.importance_weights(episodes, task.target).log_final.exp().view(n_logs, n)
    totals = (final * episodes.returns().view(n_logs, n)).cumsum(-1)
    plain, weighted = totals / torch.arange(1, n + 1).to(totals), totals / final.cumsum(-1)
    return {"is": plain.cpu(), "wis": weighted.nan_to_num().cpu()}


cards, loop = tasks.blackjack().to(device), tasks.infinite_variance().to(device)
card_runs = running(cards, 4 * n_repeats, 1000)
card_errors = {name: (x - cards.value().item()).square().mean(0) for name, x in card_runs.items()}
loop_runs = running(loop, 8, 500 * n_repeats)

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(8, 3.3))
for name, error in card_errors.items():
    left.loglog(np.arange(1, 1001), error, **plots.style(name))
left.set(xlabel="episodes", ylabel="mean squared error", title=f"Blackjack, {4 * n_repeats} logs")
left.legend()

n = np.arange(1, loop_runs["is"].shape[1] + 1)
right.semilogx(n, loop_runs["is"].T, color=plots.color("is"), lw=0.8)
right.axhline(loop.value().item(), ls="--", lw=1, **plots.style("truth"))
right.set(xlabel="episodes", ylabel="IS estimate", ylim=(0, 3), title="Infinite variance, 8 logs")
right.legend()
plt.show()

# %%
record(blackjack=cards.value(), digits=7)
claim(
    "The blackjack hand is worth the published -0.27726, to 1e-4",
    abs(cards.value() + 0.27726),
    below=1e-4,
)
claim(
    "On blackjack WIS has a smaller mean squared error than IS over the first ten episodes",
    card_errors["wis"][:10].mean() / card_errors["is"][:10].mean(),
    below=1,
    needs_full_size=True,
)
last = card_runs["is"][:, -1]
claim(
    "On blackjack the mean IS estimate is within four standard errors of the published value",
    abs(last.mean() + 0.27726) / (last.std() / len(last) ** 0.5),
    below=4,
)

# %% [markdown]
# On the left, WIS wins by far on small logs, and the two become alike on large ones. On the right,
# the estimate sags between rare jumps and never settles, although it is unbiased. No error bar
# computed from such a log means anything.
#
# ## Doubly robust estimators
#
# One family is steady but can be biased, and the other is unbiased but noisy. We can have much of
# both. Let the model make its prediction, and use importance sampling only for *the model's error*.
# For one step,
#
# $$
# \hat J_{\mathrm{DR}} = \hat V(s) + \rho\,\big(r - \hat Q(s, a)\big).
# $$
#
# If the ratio is right, then $\mathbb{E}_{\pi_b}[\rho\, \hat Q(s, a)] = \hat V(s)$. The two model
# terms cancel on average, whatever $\hat Q$ is, and we are left with IS. If instead $\hat Q$ is
# right, the bracket has mean zero, whatever $\rho$ is, and we are left with DM. *Either* suffices:
# hence **doubly robust** (DR). And when $\hat Q$ is merely good, the weights multiply small errors
# instead of whole rewards, so the variance falls.
#
# For an episode, apply the same step backwards from the end, with the estimate $D_{t+1}$ for the
# rest of the episode standing in for the future reward (Jiang and Li, 2016):
#
# $$
# D_t = \hat V(s_t) + \rho_t\,\big(r_t + \gamma D_{t+1} - \hat Q(s_t, a_t)\big), \qquad D_H = 0 .
# $$
#
# Unrolled, and with $w_{-1} = 1$, that is
#
# $$
# \hat J_{\mathrm{DR}} = \frac1n \sum_i \sum_t \gamma^t
# \Big[\, w_t\,\big(r_t - \hat Q(s_t, a_t)\big) + w_{t-1}\, \hat V(s_t) \Big].
# $$
#
# With $\hat Q = 0$ it is PDIS. **Weighted DR** (WDR; Thomas and Brunskill, 2016) divides each $w_t$
# by its sum over the episodes instead of by $n$, as PDWIS does.
#
# ### Prior knowledge in $\hat Q$
#
# $\hat Q$ need not come from the log at all. Suppose that we have a simulator of the Graph task,
# but it is wrong: it slips one time in four. Its values are badly biased, and still useful.

# %%
simulator = tasks.graph(10, slip=0.25).mdp.to(device)
prior = ope.table_values(log, target, mdp.q_values(simulator, target, gamma=gamma))
q, v = log.padded(prior.q), log.padded(prior.v)

d = torch.zeros_like(q[:, 0])
for t in reversed(range(task.horizon)):
    d = v[:, t] + rho[:, t] * (log.padded(log.reward)[:, t] + gamma * d - q[:, t])

dr = ope.doubly_robust(weights, prior, gamma=gamma)
torch.testing.assert_close(dr.per_episode, d)
rows = {"simulator alone": ope.direct_method(prior), "PDIS": estimates["pdis"], "DR": dr}
table = {name: {"value": e.value, "std. error": e.std_error} for name, e in rows.items()}
record(with_a_prior=pd.DataFrame(table).T, exact_again=truth)

# %% [markdown]
# The simulator alone is wrong, with no doubt at all. DR removes its bias and keeps some of its
# steadiness.
#
# ### Right when either half is
#
# Back to the small MDP, where we can be exact. We spoil $\hat Q$ with noise, spoil the logged
# probabilities by distorting them, and try all four combinations. Under a time limit the true $Q$
# depends on the step, so the exact table has one layer for each $t$.

# %%
episodes, probs = small.enumerate()
q_true = mdp.q_values(world, small.target, gamma=small.gamma, horizon=small.horizon)
tables = {
    "right Q": q_true,
    "wrong Q": q_true + torch.as_tensor(rng.uniform(1, 2, (4, 2))).to(q_true),
}
distorted = replace(episodes, behavior_prob=episodes.behavior_prob.sqrt())


def dr_bias(episodes, q):
    values = ope.table_values(episodes, small.target, q)
    weights = ope.importance_weights(episodes, small.target)
    return (
        probs @ ope.doubly_robust(weights, values, gamma=small.gamma).per_episode - small.value()
    ).item()


logs = {"right probabilities": episodes, "wrong probabilities": distorted}
biases = pd.DataFrame({a: {b: dr_bias(x, q) for b, q in tables.items()} for a, x in logs.items()})
record(dr_bias=biases)

# %%
sizes = biases.abs().to_numpy().flatten()
claim(
    "DR is unbiased if the probabilities or Q are right, by enumeration",
    sizes[:3].max(),
    below=1e-9,
)
claim("DR is biased if both are wrong", sizes[3], above=0.01)

# %% [markdown]
# ### Not a free lunch
#
# Unbiased does not mean better. Let both actions of the one-state problem pay 1, and take the
# constant $\hat Q = c$. Then $\hat J_{\mathrm{DR}} = c + \rho\,(1 - c)$, whose variance is
# $(1-c)^2/4$.

# %%
flat = tasks.one_state((1.0, 1.0)).to(device)


def constant_dr(c):
    def estimator(weights, gamma):
        values = ope.table_values(weights.log, flat.target, torch.full_like(flat.target, c))
        return ope.doubly_robust(weights, values, gamma=gamma)

    return float(moments(flat, estimator)["variance"])


guesses = np.linspace(-1, 4, 51)
is_variance = float(moments(flat, ope.ordinary_is)["variance"])
fig, ax = plt.subplots()
ax.plot(guesses, [constant_dr(c) for c in guesses], **plots.style("dr"))
ax.axhline(is_variance, **plots.style("is"))
ax.set(xlabel="the guess $c$ (the true $Q$ is 1)", ylabel="exact variance")
ax.legend()
plt.show()
claim(
    "With Q = 4 for a reward of 1, DR has nine times the variance of IS",
    constant_dr(4) / is_variance,
    above=8.999,
    below=9.001,
)

# %% [markdown]
# DR helps if $\hat Q$ is closer to the truth than zero is, and hurts otherwise. Even an exact
# $\hat Q$ removes only the noise that comes from the choice of actions. Noise in rewards and
# transitions is still multiplied by the weights, so DR softens the curse of horizon without lifting
# it.
#
# > **Common mistakes.** "DR always has lower variance than IS" is false, as above. And the sign
# > before $w_{t-1}\hat V$ is a plus. With a minus, this example has the mean $1 - 2c$ instead of 1.

# %%
both = flat.target[0] / flat.behavior[0]
record(
    mean_with_plus=flat.behavior[0] @ (both * (1 - 4) + 4),
    mean_with_minus=flat.behavior[0] @ (both * (1 - 4) - 4),
)

# %% [markdown]
# ### Cross-fitting
#
# The proof that DR is unbiased treats $\hat Q$ as fixed. If it was fitted to the very episodes that
# it corrects, its errors there are too small, and the correction is too. A table fitted to a
# one-step log has *no* mean error on any logged pair, so DR collapses into DM, bias and all
# (exercise 4).
#
# The cure is **cross-fitting**. Split the episodes into a few folds, and score each fold with a
# $\hat Q$ fitted on the others. Every episode is still used for both jobs, but never for both at
# once. `ope.cross_fit_model` does this for the fitted model, and `ope.neural_fqe` for networks. The
# first also shrinks the values of rarely seen actions towards their state's mean: DR corrects the
# bias, and is spared the noise.
#
# ### Fitting $\hat Q$ for the job: MRDR
#
# If $\hat Q$ is only there to cut the variance, why fit it to be accurate? **More robust doubly
# robust** (MRDR; Farajtabar, Chow and Ghavamzadeh, 2018) chooses the $\hat Q$ that minimizes the
# variance of DR. DR is PDIS minus a term that is linear in $\hat Q$ and has mean zero, so the best
# $\hat Q$ comes from a least-squares regression. (The paper expands the variance using all of
# $\pi_b$. We minimize the sample variance, which needs only the logged probabilities.)
#
# Try it with rewards of 1 and 0, and a constant $\hat Q = c$.

# %%
lopsided = tasks.one_state((1.0, 0.0)).to(device)
episodes, _ = lopsided.enumerate()
two_weights = ope.importance_weights(episodes, lopsided.target)
constant = torch.ones_like(lopsided.target)[..., None]

q_mrdr = ope.mrdr(two_weights, lopsided.target, gamma=1.0, features=constant, ridge=0.0)
values = ope.table_values(episodes, lopsided.target, q_mrdr)
after_first, after_second = ope.doubly_robust(two_weights, values, gamma=1.0).per_episode
record(best_c=q_mrdr[0, 0], dr_after_action_0=after_first, dr_after_action_1=after_second)

# %% [markdown]
# With this $c$, DR returns exactly $3/4$ whichever action was logged.
#
# > **Common mistake.** MRDR is often listed among the direct methods. Its $\hat Q$ is no estimate
# > of $Q$: here it is larger than any reward, and DM would report double the true value. Use it
# > inside DR only.
#
# ## Trading bias for variance
#
# We care about the total error, so a little bias is a fair price for a lot of variance.
#
# The bluntest trade is **clipping**: replace each weight by $\min(w_t, \text{cap})$. Clipped
# weights average less than 1, so with positive rewards the estimate is too low.

# %%
caps = np.geomspace(1, 1000, 13)
medium = tasks.one_state(horizon=20).to(device)
clipped = []
for _ in range(5 * n_repeats):
    full = ope.importance_weights(medium.collect(100, rng), medium.target)
    clipped.append([ope.per_decision_is(full.clip(cap), gamma=1.0).value.item() for cap in caps])
errors = np.array(clipped) - medium.value().item()
parts = {"error": (errors**2).mean(0) ** 0.5, "bias": abs(errors.mean(0)), "spread": errors.std(0)}

fig, ax = plt.subplots()
ax.semilogx(
    caps, parts["error"], "o-", color=plots.color("pdis"), lw=3, label="root mean squared error"
)
ax.semilogx(caps, parts["bias"], "k--", lw=1, label="size of the bias")
ax.semilogx(caps, parts["spread"], "k:", lw=1, label="standard deviation")
ax.set(
    xlabel="cap on the weights",
    ylabel="error of PDIS",
    title=f"{5 * n_repeats} logs of 100 episodes",
)
ax.legend()
plt.show()
record(clipping=pd.DataFrame(parts, caps.round(1)), show=False)

# %% [markdown]
# Some cap beats no cap, but finding it took the true value, which in practice we lack.
#
# **MAGIC** (Thomas and Brunskill, 2016) makes the trade from the log alone. Let $g_j$ be the
# estimate that corrects the model with weights for the first $j$ steps and trusts it after that.
# Then $g_0$ is DM and $g_H$ is WDR. MAGIC estimates the covariance of the $g_j$ from the episodes,
# takes each one's bias to be its distance from a confidence interval around WDR, and returns the
# blend with the least estimated error.
#
# Now all of them together, on the running example, with every $\hat Q$ fitted from the log. MAGIC
# leans on the model's own estimate, so it gets one without shrinkage.


# %%
def all_estimates(log, target, gamma, with_mrdr=True):
    weights = ope.importance_weights(log, target)
    values = ope.cross_fit_model(log, target, rng, gamma=gamma)
    found = {name: estimator(weights, gamma=gamma) for name, estimator in reweighting.items()}
    found["dm"] = ope.fit_model(log, target, gamma=gamma).estimate
    found["dr"] = ope.doubly_robust(weights, values, gamma=gamma)
    found["wdr"] = ope.weighted_dr(weights, values, gamma=gamma)
    unshrunk = ope.cross_fit_model(log, target, rng, gamma=gamma, shrinkage=0)
    found["magic"] = ope.magic(weights, unshrunk, gamma=gamma)
    if with_mrdr:
        tuned = ope.cross_fit_mrdr(weights, target, rng, gamma=gamma)
        found["mrdr"] = ope.doubly_robust(weights, tuned, gamma=gamma)
    return found


def root_mean_squared_error(n):
    runs = [all_estimates(task.collect(n, rng), target, gamma) for _ in range(n_repeats)]
    errors = pd.DataFrame([{k: (e.value - truth).item() for k, e in run.items()} for run in runs])
    return errors.pow(2).mean() ** 0.5


# %%
rmse = pd.DataFrame({n: root_mean_squared_error(n) for n in (30, 100, 300, 1000)}).T

fig, ax = plt.subplots(figsize=(6.4, 4))
for name in rmse.iloc[-1].sort_values(ascending=False).index:
    ax.loglog(rmse[name], "o-", **plots.style(name))
ax.set(xlabel="episodes in the log", ylabel="root mean squared error")
ax.set_title(f"Graph, {n_repeats} logs for each point")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()
record(rmse=rmse, digits=2)

# %% [markdown]
# Each idea buys something: weighting, per-decision weights, a model inside DR. Here the model
# itself is best, because a table with the true states is exactly the right class and every pair is
# logged. MAGIC notices this, and its line lies under the model's. MRDR has the right goal, but it
# must estimate a variance from heavy-tailed weights, which takes a large log. Chapter 3 adds tasks
# on which the model is the *worst* choice.
#
# ## Real data
#
# ### Recommendations: the Open Bandit Dataset
#
# In November 2019 the fashion shop ZOZOTOWN ran two recommenders side by side: one chose among 80
# items at random, and the other by Bernoulli Thompson sampling (BTS), which favors items that have
# been clicked. Both logged their probabilities (Saito et al., 2020). An episode is one step, the
# state is the position on the page, and the reward is a click.
#
# So we can estimate each policy from the *other's* log, and compare with what it really earned.

# %%
shop = {name: tasks.open_bandit(name).to(device) for name in ("random", "bts")}
table = {}
for policy, logger in ("bts", "random"), ("random", "bts"):
    shop_weights = ope.importance_weights(shop[logger], tasks.open_bandit_policy(policy).to(device))
    plain, own = ope.ordinary_is(shop_weights, gamma=1.0), ope.Estimate.of_mean(shop[policy].reward)
    table[f"{policy}, from the {logger} log"] = {
        "IS, clicks in %": 100 * plain.value.item(),
        "its std. error": 100 * plain.std_error.item(),
        "WIS": 100 * ope.weighted_is(shop_weights, gamma=1.0).value.item(),
        "really earned": 100 * own.value.item(),
        "that one's std. error": 100 * own.std_error.item(),
        "ESS, of 10,000": shop_weights.ess().item(),
    }
clicks = pd.DataFrame(table)
record(open_bandit=clicks, digits=3)

# %%
lift = clicks.iloc[0, 0] / (100 * shop["random"].reward.mean().item())
record(bts_over_random=lift, digits=7)
claim(
    "IS puts BTS at the published 1.198126 times the random policy's click rate",
    abs(lift - 1.198126),
    below=1e-6,
)

gaps = (clicks.iloc[0] - clicks.iloc[3]).abs() / np.hypot(clicks.iloc[1], clicks.iloc[4])
claim(
    "Both Open Bandit estimates are within two standard errors of the live rates",
    gaps.max(),
    below=2,
)

# %% [markdown]
# We reproduce the figure that the data's authors print: BTS looks about 20% better than random. Now
# look at the standard errors. Each log has some forty clicks, and that gain is far inside the
# noise. These samples check our arithmetic, and cannot rank the policies or the estimators. (The
# live BTS also kept learning during the week, so its own rate is not quite that of the fixed policy
# that we valued.)
#
# ### Treatment: ICU-Sepsis
#
# For a sequential test we draw a log of the clinicians from the ICU-Sepsis model. The episodes are
# simulated, so the exact value is known. The target follows the clinicians half of the time.
# Otherwise it takes the best of the doses that they use at least 5% of the time, which keeps it
# within coverage.

# %%
sepsis = tasks.icu_sepsis(device=device)
q_clinicians = mdp.q_values(sepsis.mdp, sepsis.clinicians, gamma=1.0)
better = mdp.greedy(q_clinicians.round(decimals=9).masked_fill(sepsis.clinicians < 0.05, -1))
ward = tasks.Task(sepsis.mdp, sepsis.clinicians, (sepsis.clinicians + better) / 2)

records = ward.collect(n_patients, rng)
found = all_estimates(records, ward.target, 1.0, with_mrdr=False)
found["behavior"] = ope.Estimate.of_mean(records.returns())
bootstrap = ope.Bootstrap(records, rng)

fig, ax = plt.subplots()
bars = {name: (e.value.item(), bootstrap.interval(e)) for name, e in found.items()}
plots.intervals(ax, bars, truth=ward.value().item())
ax.set(xlabel="probability of survival, with 95% bootstrap intervals")
plt.show()
record(sepsis=pd.Series({name: e.value for name, e in found.items()}), show=False)
final = ope.importance_weights(records, ward.target)
record(
    sepsis_exact=ward.value(),
    sepsis_ess=final.ess(),
    sepsis_mean_weight=final.log_final.exp().mean(),
)

# %% [markdown]
# The intervals come from resampling whole episodes. The target really is better than the
# clinicians, by a few points. Do the estimators see that?
#
# Look at the mean weight first. It should be 1, and in most logs it is well below. Stays last about
# nine steps, but some run far longer, and a long stay that happens to follow the target is too rare
# to appear, while its weight would be huge. So IS comes out too low by the same factor, and *its
# interval can miss the truth*, since resampling cannot invent the missing episodes. (PDIS is the
# same here: the only reward comes at the last step.) WIS divides the shortfall away, and DR lets
# the model fill it in. The model's own interval is the tightest, but it can be believed only
# because here, by construction, the state is Markov.
#
# If several intervals miss the dashed line, that is one piece of bad luck and not several: they all
# come from the same log, and the same few heavy weights. A 95% interval should miss once in twenty
# logs, and with such weights it misses more often. Chapter 11 turns these checks into a verdict.
#
# ## Summary
#
# | Estimator | Unbiased? | Needs | Fails when |
# |---|---|---|---|
# | model, FQE | if $\hat Q$ is right | a Markov state, a good class | the class is wrong, or pairs are missing |
# | IS, PDIS | yes | logged probabilities | episodes are long |
# | WIS, PDWIS | no, but consistent | logged probabilities | the ESS is tiny |
# | DR, MRDR | if either half is right | a $\hat Q$ fitted on other episodes | $\hat Q$ is poor, or episodes are long |
# | WDR, MAGIC | no, but consistent | the same | the ESS is tiny and the model wrong |
#
# - Every method needs coverage. Weights show its absence loudly, and models hide it.
# - The variance of importance sampling grows geometrically with the horizon.
# - Cross-fitted WDR is a sound default. Always report the effective sample size beside it.
#
# All the weighted methods ask how likely a whole *history* is under the target. The next chapter
# asks a smaller question, and escapes the curse.
#
# ## Exercises
#
# **1. Derive.** Show that $\mathbb{E}_{\pi_b}[w_t] = 1$ under coverage. What does it equal without
# coverage? Check on the small MDP, with a behavior policy that never takes action 1 in state 0.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Given s_t, the mean of rho_t is the sum of pi_e over the actions that pi_b can take, which is 1
# under coverage. Peel off one ratio at a time. Without coverage, what remains is the probability
# that the target keeps to such actions, so a mean weight well below 1 is a warning.
blind = small.behavior.clone()
blind[0] = blind.new_tensor([1.0, 0.0])


def mean_weight(task):
    episodes, probs = task.enumerate()
    return probs @ ope.importance_weights(episodes, task.target).log_final.exp()


record(with_coverage=mean_weight(small), without=mean_weight(replace(small, behavior=blind)))

# %% [markdown]
# **2. Implement.** Add 100 to every reward of the running example. The true value rises by a known
# constant. Which of the four importance-sampling estimates rise by exactly that much?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# The weighted ones do. IS and PDIS multiply the constant by weights that only average 1, so their
# error depends on where the zero of the reward scale happens to be.
raised = ope.importance_weights(replace(log, reward=log.reward + 100), target)
extra = {
    plots.label(name): estimator(raised, gamma=gamma).value - by_hand[name] - 100 * discounts.sum()
    for name, estimator in reweighting.items()
}
record(extra_error=pd.Series(extra))

# %% [markdown]
# **3. Break.** In PDWIS, divide at each step by the weights of the episodes that are *still
# running*. Compare with the right version on a large log of the small MDP.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# The wrong version estimates each reward given survival to that step, as if no episode ever ended.
# More data do not help.
big = small.collect(50_000, rng)
big_weights = ope.importance_weights(big, small.target)
alive = big.padded(big_weights.log_w.exp(), fill=0.0)
dropped = (
    (alive * big.padded(big.discounted(big.reward, small.gamma))).sum(0) / alive.sum(0)
).sum()
record(
    small_exact=small.value(),
    keeping_ended=ope.per_decision_wis(big_weights, gamma=small.gamma).value,
    dropping_ended=dropped,
)

# %% [markdown]
# **4. Break.** In the one-state problem with rewards 1 and 0, let the behavior policy take the
# first action only one time in ten, and log five episodes. Compute the exact mean of DR when
# $\hat Q$ is a table fitted to those same five, and when it is cross-fitted.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Five one-step episodes are listed as one episode of five steps, and then cut apart. Most such logs
# lack the first action. Fitted in sample, DR equals DM and inherits its bias; cross-fitted, it is
# exactly unbiased.
rare = tasks.one_state(behavior=0.1, horizon=5).to(device)
listing, probs = rare.enumerate()
means = {"in sample": 0.0, "cross-fitted": 0.0}
for i, prob in enumerate(probs):
    five = listing.select([i])
    five = replace(
        five, offsets=torch.arange(6, device=device), truncated=torch.ones_like(five.truncated)
    )
    own = ope.table_values(five, rare.target, ope.fit_model(five, rare.target, gamma=1.0).q)
    crossed = ope.cross_fit_model(five, rare.target, rng, gamma=1.0)
    for name, values in zip(means, (own, crossed), strict=True):
        five_weights = ope.importance_weights(five, rare.target)
        means[name] += prob * ope.doubly_robust(five_weights, values, gamma=1.0).value
record(mean_of_dr=pd.Series({**means, "exact": 0.75}))

# %% [markdown]
# **5. Derive, then check.** With the exact $\hat Q$, when is the variance of DR zero? Test your
# answer on a four-step Graph, with and without slipping.


# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Each bracket r + gamma V(s') - Q(s, a) is then pure noise from the environment. If rewards,
# transitions and the start are deterministic, all brackets vanish and every episode returns J.
def best_variance(slip):
    graph = tasks.graph(4, slip=slip).to(device)
    q = mdp.q_values(graph.mdp, graph.target, gamma=graph.gamma)

    def estimator(weights, gamma):
        return ope.doubly_robust(
            weights, ope.table_values(weights.log, graph.target, q), gamma=gamma
        )

    return moments(graph, estimator)["variance"]


record(deterministic=best_variance(0.0), slipping=best_variance(0.25))

# %% [markdown]
# ## References
#
# - Farajtabar, M., Chow, Y. and Ghavamzadeh, M. (2018). More robust doubly robust off-policy
#   evaluation. *ICML*.
# - Jiang, N. and Li, L. (2016). Doubly robust off-policy value evaluation for reinforcement
#   learning. arXiv:1511.03722.
# - Le, H., Voloshin, C. and Yue, Y. (2019). Batch policy learning under constraints. *ICML*.
# - Precup, D., Sutton, R. S. and Singh, S. (2000). Eligibility traces for off-policy policy
#   evaluation. *ICML*.
# - Saito, Y., Aihara, S., Matsutani, M. and Narita, Y. (2020). Open Bandit Dataset and Pipeline:
#   towards realistic and reproducible off-policy evaluation. arXiv:2008.07146.
# - Sutton, R. S. and Barto, A. G. (2018). *Reinforcement Learning: An Introduction*, second
#   edition. MIT Press. Note: examples 5.4 and 5.5.
# - Thomas, P. S. and Brunskill, E. (2016). Data-efficient off-policy policy evaluation for
#   reinforcement learning. *ICML*.
# - Voloshin, C., Le, H., Jiang, N. and Yue, Y. (2019). Empirical study of off-policy policy
#   evaluation for reinforcement learning. arXiv:1911.06854. Note: the source of the Graph and the 8
#   × 8 field.

# %%
conclude()
