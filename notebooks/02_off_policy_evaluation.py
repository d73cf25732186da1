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
# **Needs:** [chapter 1](01_mdp_basics.ipynb). **Reading time:** an hour and a half.
# The manual lists the [notation](../docs/notation.md).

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
from orlbook.book import agree, check, claim, conclude, figure, record, setup, sliders, solution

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
# J = \mathbb{E}_{\pi_e}\Big[\sum_{t=0}^{H-1} \gamma^t r_t\Big]. \tag{2.1}
# $$
#
# This is **off-policy evaluation**. One condition is unavoidable. If the target takes an action
# that the behavior policy never takes, the log says nothing about what follows. So we require
# **coverage**, also called *support*: $\pi_b(a \mid s) > 0$ wherever $\pi_e(a \mid s) > 0$.
#
# An *estimator* turns a log into a guess $\hat J$. Another log would give another guess, so it can
# be wrong in two ways. Its **bias** is how far the average guess is from $J$. Its **variance** is
# how much the guesses scatter, and the root of that is its *standard error*. The mean squared error
# is bias² + variance. An estimator is **consistent** if, as the log grows, the chance of missing
# $J$ by any given margin goes to zero.
#
# There are three families, and they differ in which risk they take.

# %% tags=["hide-input"]
fig, ax = plt.subplots(figsize=(7, 3.4))
plots.method_map(ax)
figure(
    "2.1",
    "The estimators of this chapter.",
    alt="From a log and a target policy, arrows lead to direct methods, which risk bias, and "
    "to reweighting, which risks variance. Both lead on to hybrids.",
)

# %% [markdown]
# Our running example is the *Graph* task of [Voloshin et al. (2019)](bibliography.md#voloshin2019).
# At each of ten steps the agent heads up, for a reward of +1, or down, for −1, and one time in ten
# it slips and goes the other way. (The tenth step just repeats the ninth's reward.) The discount is
# $\gamma = 0.98$. The behavior policy heads up 45% of the time, and the target 70%. Because we
# built the task, we know the answer.

# %%
task = tasks.graph(10, behavior=0.45, target=0.7, slip=0.1).to(device)
gamma, target, truth = task.gamma, task.target, task.value()

log = task.collect(n_episodes, rng)
record(mean_logged_return=log.returns(gamma).mean(), value_of_the_target=truth)

# %% [markdown]
# The mean return in the log has the wrong sign. It answers a different question: what $\pi_b$ is
# worth.

# %% [markdown]
# ## Direct methods
#
# ### Fit a model
#
# The obvious plan is to estimate the MDP and then use [chapter 1](01_mdp_basics.ipynb). For each
# state and action, let $\hat r$ be the mean logged reward, and $\hat P$ the logged frequency of
# each next state. Solve that model for the target's values $\hat Q$ and $\hat V$. The **direct
# method** then averages over the logged *first* states:
#
# $$
# \hat J_{\mathrm{DM}} = \frac1n \sum_i \hat V(s_0^i), \qquad
# \hat V(s) = \sum_a \pi_e(a \mid s)\, \hat Q(s, a). \tag{2.2}
# $$
#
# In Graph every episode starts in state 0, so the average is a single entry.

# %%
moves, paid = torch.zeros_like(task.mdp.transitions), torch.zeros_like(target)
moves.index_put_((log.state, log.action, log.next_state), torch.ones_like(log.reward), True)
paid.index_put_((log.state, log.action), log.reward, True)
counts = moves.sum(-1).clamp(min=1)

v_hat = torch.zeros_like(task.mdp.start)
for _ in range(task.horizon):
    v_hat = (target * (paid + gamma * moves @ v_hat) / counts).sum(-1)
record(dm=v_hat[0])

# %% tags=["hide-input"]
model = ope.fit_model(log, target, gamma=gamma)
if (model.counts[:-1] > 0).all():  # every pair was logged
    agree("Our counted model gives the library's estimate", v_hat[0], model.estimate.value)
record(dm_std_error=model.estimate.std_error, show=False)

# %% [markdown]
# The direct method (DM) never used the logged probabilities, and the behavior policy seems to have
# dropped out. It has not. It decides which entries of the model are well estimated. For a pair that
# was never logged, the model needs a guess; the library gives it the mean value of the actions that
# *were* logged in that state. Let us move the behavior policy away from the target, keep the log
# small, and draw many logs.


# %% tags=["hide-input"]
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
figure(
    "2.2",
    f"The error of the direct method over {n_repeats} logs of 50 episodes.",
    alt="As the behavior policy heads up less often, the band of errors first widens around "
    "zero and then sinks far below it.",
)
record(dm_bias=pd.Series(errors.mean(-1), shares), show=False)

# %% [markdown]
# At first the estimate only gets noisier. Then, as the target's favorite action goes missing from
# more and more states, it becomes *biased*, towards the value of the behavior policy. The estimate
# itself gives no sign of this. To see it, look for zeros among the counts of the pairs that the
# target needs.
#
# ### Fitted Q evaluation
#
# With many states, or continuous ones, we cannot count. But we do not need $\hat P$, only $\hat Q$,
# and the Bellman equation (1.3) turns that into a sequence of regressions. **Fitted Q evaluation**
# (FQE; [Le et al., 2019](bibliography.md#le2019)) starts from $\hat Q_0 = 0$. In round $k$ it
# computes a target for every logged row,
#
# $$
# y = r + \gamma \sum_{a'} \pi_e(a' \mid s')\, \hat Q_{k-1}(s', a'), \tag{2.3}
# $$
#
# or just $y = r$ if the episode terminated, and fits a new function to those targets:
#
# $$
# \hat Q_k = \operatorname*{argmin}_f \ \operatorname{mean}\ \big(f(s, a) - y\big)^2 . \tag{2.4}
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
    v_next = (target * q_hat).sum(-1)[log.next_state]
    y = log.reward + gamma * v_next * ~log.terminated
    q_hat = torch.zeros_like(target).index_put_((log.state, log.action), y, True) / counts

record(tabular_fqe=target[0] @ q_hat[0])

# %% tags=["hide-input"]
iterates = ope.tabular_fqe(log, target, gamma=gamma, n_iterations=task.horizon)
agree("Our tabular FQE gives the library's table", q_hat, iterates[-1])
agree("Identity: tabular FQE is the counted model", target[0] @ q_hat[0], v_hat[0])

# %% [markdown]
# The point of FQE is that $f$ can be anything. Here it is with a neural network, which maps a state
# to one value for each action. The outer loop freezes the targets, and the inner loop is ordinary
# regression. Each fit starts from the last one's weights, so a few gradient steps are enough. As no
# fit is exact, we run five more rounds than an episode has steps.

# %%
torch.manual_seed(seed)
inputs = torch.eye(len(target)).to(target)  # each state as a one-hot vector
network = torch.nn.Sequential(
    torch.nn.Linear(len(target), 32), torch.nn.ReLU(), torch.nn.Linear(32, 2)
).to(target)
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)

for _ in range(task.horizon + 5):
    with torch.no_grad():  # equation (2.3)
        v_next = (target * network(inputs)).sum(-1)[log.next_state]
        y = log.reward + gamma * v_next * ~log.terminated
    for _ in range(60):  # equation (2.4)
        loss = (network(inputs)[log.state, log.action] - y).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

by_network = (target[0] @ network(inputs)[0]).item()

# %% tags=["hide-input", "nbval-ignore-output"]
record(network_fqe=by_network, tolerance=0.1, digits=3)
claim(
    "On Graph, our network comes within 0.2 of tabular FQE",
    abs(by_network - v_hat[0]),
    below=0.2,
    needs_full_size=True,
)

# %% [markdown]
# This network can represent any table, so it finds nearly the same answer. The interesting case is
# a class that cannot. We try three classes on an 8 × 8 field with costly holes and a prize in the
# far corner: a table; a function that is linear in the row and the column, for each action; and the
# library's network, which sees the same two numbers.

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

by_place = replace(field_log, state=place[field_log.state], next_state=place[field_log.next_state])
table = field.target.cpu().numpy()
by_place, acts = policies.align(by_place, lambda xy: table[(xy @ [8, 1]).astype(int)])

neural = ope.neural_fqe(by_place, acts, rng, gamma=0.9, steps=fqe_steps)

# %% tags=["hide-input", "nbval-ignore-output"]
starts = field_log.state[field_log.first]
curves = {name: (field.target * q).sum(-1)[:, starts].mean(-1).cpu() for name, q in fits.items()}
curves["network"] = neural.history.mean(-1).cpu()
fig, ax = plt.subplots()
for (name, curve), dashes in zip(curves.items(), ("-", "--", ":"), strict=True):
    ax.plot(np.arange(1, len(curve) + 1), curve, dashes, color=plots.color("dm"), label=name)
ax.axhline(field.value().item(), lw=1, **plots.style("truth"))
ax.set(xlabel="FQE iteration $k$", ylabel="estimated value")
ax.legend(ncols=2, loc="lower right")
figure(
    "2.3",
    "FQE with three classes of functions, on one log of the field.",
    alt="Estimates by iteration. The table's dips and then climbs to near the exact value. The "
    "linear one settles far below it, and the network's climbs from below to near zero.",
)

by_counts = ope.fit_model(field_log, field.target, gamma=0.9).estimate
classes = {
    "exact": (field.value(), None),
    "table": (curves["table"][-1], by_counts.std_error),
    "linear": (curves["linear"][-1], None),
    "network": (neural.estimate.value, neural.estimate.std_error),
}
record(fqe=pd.DataFrame(classes, ["value", "std. error"]).T, digits=2, tolerance=0.05)

# %% [markdown]
# The table first sees only the nearby holes, and later the distant prize. (The library's network
# starts from a fit to the logged returns instead of zero, so its early curve means something else.)
# The linear function cannot draw a hole, so it settles on a wrong value, and more data would not
# mend that.
#
# The network comes closer, but read the numbers. The true value is a small difference between a
# prize and the costs of the holes. At the default seed the network finds only a third of it, and is
# within one standard error of zero. So it does not settle even the sign. That standard error comes
# from the disagreement among five networks, each fitted to four fifths of the log. It leaves out
# any error that they share, such as rounding off the edges of the holes. That is the price of a
# direct method: its bias depends on a choice of ours, and the standard error does not report it.
#
# > **Common mistake.** Letting the gradient flow through $y$. The target must be frozen. Otherwise
# > the fit also moves $\hat Q(s', \cdot)$ towards $\hat Q(s, a)$, and minimizes the *variance* of
# > the next value along with the error. With random transitions that gives a wrong answer even for
# > a table.
#
# Might FQE at least be safe when the class contains the true $Q$? No. A state with the feature ½
# leads to an absorbing state with the feature 1, and $\hat Q = \theta \times \text{feature}$. All
# rewards are zero, so $\theta = 0$ is exactly right. But only the first state is logged, and there
# the regression solves $\tfrac12\theta_k = \gamma\,\theta_{k-1}$. Any error is multiplied by
# $2\gamma$ in each round, which is 1.8 at $\gamma = 0.9$. We plant an error by logging a reward of
# 0.001.

# %% tags=["hide-input"]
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
# [Chapter 9](09_sample_complexity.ipynb) is about this.

# %% [markdown]
# ## Importance sampling
#
# The second family fits nothing. Take one state, and two actions that pay 1 and 0. The behavior
# policy tosses a coin, and the target takes the first action three times in four, so $J = 3/4$. In
# the log, the first action appears too rarely by a factor $\tfrac{3/4}{1/2} = 1.5$. So count each
# of its rows 1.5 times, and each row of the other 0.5 times. In general,
#
# $$
# \sum_a \pi_e(a)\, r(a)
# = \sum_a \pi_b(a)\, \frac{\pi_e(a)}{\pi_b(a)}\, r(a) . \tag{2.5}
# $$
#
# The left side is a mean under the target, and the right side a mean under the behavior policy,
# which a log can estimate. The same trick works for a whole episode. Define the *ratio* of a step,
# and the **importance weight** of all the steps so far:
#
# $$
# \rho_t = \frac{\pi_e(a_t \mid s_t)}{\pi_b(a_t \mid s_t)}, \qquad
# w_t = \rho_0\, \rho_1 \cdots \rho_t . \tag{2.6}
# $$
#
# > **Proposition 2.1 (importance sampling is unbiased).** Assume coverage. If $x$ is any function
# > of the episode up to and including $r_t$ and $s_{t+1}$, then
# >
# > $$ \mathbb{E}_{\pi_b}[\,w_t\, x\,] = \mathbb{E}_{\pi_e}[\,x\,] . \tag{2.7} $$
#
# *Proof.* The probability of such a history $h$ is a product, with a factor for the start, one for
# each action, and one for each reply of the environment:
#
# $$
# p_\pi(h) = d_0(s_0)\, \pi(a_0 \mid s_0)\, P(r_0, s_1 \mid s_0, a_0)\, \pi(a_1 \mid s_1) \cdots
# $$
#
# Divide $p_{\pi_e}(h)$ by $p_{\pi_b}(h)$. The unknown $d_0$ and $P$ cancel, and $w_t$ is left. So
# $\sum_h p_{\pi_b}(h)\, w_t\, x = \sum_h p_{\pi_e}(h)\, x$. The sum runs over the histories that
# $\pi_b$ can produce, and by coverage those include all of the target's. ∎
#
# The environment's factors would cancel just the same if they depended on the whole past. So this
# needs no Markov state, only the true probabilities of the logged actions.
#
# Write $W$ for an episode's last weight and $G$ for its return. With $x = G$ we get **importance
# sampling** (IS), the mean of $W G$. Two refinements follow ([Precup et al.,
# 2000](bibliography.md#precup2000)).
#
# *A reward cannot depend on later actions.* Take $x = r_t$ in (2.7), and only the ratios up to step
# $t$ are needed. Each later one has mean 1, and adds noise and nothing else. This is **per-decision
# importance sampling** (PDIS).
#
# *The weights should average 1,* as $x = 1$ shows, and in a finite log they do not. **Weighted
# importance sampling** (WIS) divides by their sum instead of by $n$, which makes the estimate a
# true average of logged returns. That gives four estimators, with sums over the episodes $i$:
#
# $$
# \begin{aligned}
# \text{IS} &= \frac1n \sum_i W G, &
# \text{PDIS} &= \sum_t \gamma^t\, \frac1n \sum_i w_t\, r_t, \\
# \text{WIS} &= \frac{\sum_i W G}{\sum_i W}, &
# \text{PDWIS} &= \sum_t \gamma^t\, \frac{\sum_i w_t\, r_t}{\sum_i w_t} .
# \end{aligned} \tag{2.8}
# $$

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

# %% tags=["hide-input"]
reweighting = {
    "is": ope.ordinary_is,
    "wis": ope.weighted_is,
    "pdis": ope.per_decision_is,
    "pdwis": ope.per_decision_wis,
}
weights = ope.importance_weights(log, target)
estimates = {name: estimator(weights, gamma=gamma) for name, estimator in reweighting.items()}
agree(
    "Our four weighted estimates are the library's",
    torch.stack(list(by_hand.values())),
    torch.stack([e.value for e in estimates.values()]),
)
table = {
    plots.label(k): {"value": e.value, "std. error": e.std_error} for k, e in estimates.items()
}
record(reweighted=pd.DataFrame(table).T, exact=truth)

# %% [markdown]
# Note the `fill=1.0`. When episodes differ in length, one that has ended goes on with reward 0 and
# ratio 1, so its weight stays in every later denominator of PDWIS (exercise 2.3).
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

# %% tags=["hide-input"]
claim("IS and PDIS are unbiased, by enumeration", exact.loc["bias"].map(abs).max(), below=1e-9)

# %% [markdown]
# > **Common mistake.** "PDIS always has less variance than IS." It usually does. But if every
# > episode pays +1 and then −1, then $G = 0$ and IS is exactly right, while PDIS weights the two
# > rewards differently and spoils the cancellation.

# %% tags=["hide-input"]
episodes, probs = tasks.one_state(horizon=2).to(device).enumerate()
seesaw = replace(episodes, reward=1.0 - 2 * episodes.t.double())
seesaw_weights = ope.importance_weights(seesaw, tasks.one_state().target.to(device))
record(
    seesaw_variance_is=probs @ ope.ordinary_is(seesaw_weights, gamma=1).per_episode ** 2,
    seesaw_variance_pdis=probs @ ope.per_decision_is(seesaw_weights, gamma=1).per_episode ** 2,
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
# \mathbb{E}[W] = 1, \qquad \mathbb{E}[W^2] = 1.25^H . \tag{2.9}
# $$
#
# Doubling the horizon *squares* the second moment. The typical weight, meanwhile, shrinks to
# nothing, since the two ratios are equally likely and their product is less than 1. The mean stays
# at 1 thanks to a few enormous weights.
#
# A useful summary is the **effective sample size**,
#
# $$
# \mathrm{ESS} = \frac{\big(\sum_i W\big)^2}{\sum_i W^2} . \tag{2.10}
# $$
#
# It is $n$ if all weights are equal, and 1 if a single episode has all the weight. If the returns
# were unrelated to the weights, their weighted mean would be as noisy as a plain mean of that many.
# They are related, so the ESS is only a rough guide. By (2.9) we expect it to be near $n / 1.25^H$.

# %% tags=["hide-input"]
short = range(1, 15)
variances = [moments(tasks.one_state(horizon=h).to(device), ope.ordinary_is) for h in short]
variances = pd.Series([float(m["variance"]) for m in variances], short)
growth = (variances / variances.shift()).dropna()

coin = tasks.one_state(horizon=80).to(device)
logs = (coin.collect(1000, rng) for _ in range(max(n_repeats // 5, 2)))
ess = torch.stack([ope.importance_weights(x, coin.target).ess_by_step() for x in logs]).cpu()

fig, (left, right) = plt.subplots(1, 2, figsize=(8, 3.3))
left.semilogy(variances, "o-", color=plots.color("is"))
left.set(xlabel="horizon $H$", ylabel="variance from one episode", title="Exact variance of IS")

steps = np.arange(1, 81)
right.semilogy(steps, ess.T, color=plots.color("is"), lw=0.6, alpha=0.5)
right.semilogy(steps, 1000 / 1.25**steps, "k--", lw=1, label="$n \\,/\\, 1.25^H$")
right.set(xlabel="horizon $H$", ylabel="effective sample size", ylim=(0.8, 1300))
right.set_title("Logs of 1,000 episodes, one line each")
right.legend()
figure(
    "2.4",
    "The curse of horizon in one state. Both vertical axes are logarithmic.",
    alt="On the left the variance of IS climbs from under 1 to over 3,000 in 14 steps. On the "
    "right the effective sample size of each log falls from near 1,000 to a handful. It follows "
    "the dashed prediction for about ten steps, and then falls more slowly.",
)
record(is_variance=variances, median_ess=pd.Series(ess.median(0).values[9::10]), show=False)
claim(
    "In one state, each added step multiplies the variance of IS by over 1.25",
    growth.min(),
    above=1.25,
)

# %% [markdown]
# This is the **curse of horizon**: a modest difference between two policies, repeated, leaves a log
# of a thousand episodes worth a handful. See also how the measured ESS leaves the dashed line. The
# giant weights are too rare to appear in the log, so the log looks healthier than it is. *A small
# ESS is a warning, but a moderate one does not rule out trouble.*
#
# Nor does the ESS see a lack of coverage. Suppose that in the one-state task the behavior policy
# never takes the first action. Every ratio is the same, so the ESS is perfect.

# %%
blind = tasks.one_state(behavior=0.0).to(device)
blind_weights = ope.importance_weights(blind.collect(1000, rng), blind.target)
record(
    blind_ess=blind_weights.ess(),
    blind_wis=ope.weighted_is(blind_weights, gamma=1.0).value,
    blind_truth=blind.value(),
    blind_mean_weight=blind_weights.log_final.exp().mean(),
)

# %% [markdown]
# Only the *mean weight* warns us: it should be 1, and here it is 1/4, the share of the target's
# behavior that the log covers (exercise 2.1). Always look at both.
#
# ### Weighted importance sampling
#
# WIS cannot leave the range of the logged returns, however wild the weights. The price is bias.
# From a single episode the weight cancels, and WIS returns $G$ itself, whose mean is the value of
# the *behavior* policy. The bias fades as the log grows. Here are both estimators on a long
# horizon.

# %% tags=["hide-input"]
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
figure(
    "2.5",
    f"IS and WIS on each of {10 * n_repeats} logs.",
    alt="Two histograms. WIS is a narrow peak just below the true value. IS is spread from "
    "near zero to beyond 60, with most of its mass below the truth.",
)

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
# IS is unbiased: the bias in its row is the noise of averaging a finite number of logs. Yet it is
# seldom close. Most logs fall short, and a rare one overshoots many times over. WIS is usually too
# low, pulled from the true 22.5 towards the behavior policy's 15. Even so, its total error is far
# smaller.
#
# Try it yourself. In JupyterLab this figure has two sliders: the horizon, and the target's chance
# of the first action, which the behavior policy takes half the time. How long an episode can you
# afford at 0.6, and how long at 0.9?


# %% tags=["hide-input"]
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
figure(
    "2.6",
    "The four estimators on 100 logs of the one-state task.",
    alt="Four rows of dots around the truth. The rows of WIS and PDWIS are tight, and those of "
    "PDIS and, above all, IS are wider.",
)

# %% [markdown]
# ### When the variance is infinite
#
# [Sutton and Barto (2018)](bibliography.md#sutton2018) give two examples. In the first we evaluate
# one hand of blackjack, a soft 13 against a dealer's 2, for a player who stands only on 20 or 21.
# The log comes from a player who tosses a coin. A hand is short, so the variance is finite.
#
# In the second, the target goes round a loop, which ends with a reward of 1 one time in ten. The
# behavior policy tosses a coin at each step, to go on or to quit. An episode that follows the
# target for $k$ steps and is then paid has the weight $2^k$, and the probability
# $0.05 \times 0.45^{k-1}$. An episode that quits has the weight 0. So the mean of $W$ is 1, as it
# must be, but its second moment is $0.2 \sum_k 1.8^{k-1}$, which is infinite.


# %% tags=["hide-input"]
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
figure(
    "2.7",
    "Two examples from the textbook.",
    alt="On the left WIS has far less error than IS over the first episodes, and the two meet "
    "later. On the right eight IS curves sag and jump, and most lie below the true value of 1 "
    "even after tens of thousands of episodes.",
)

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
# On the left, WIS wins by far on small logs, and the two become alike on large ones. Part of its
# early lead is a convention: WIS reports 0 until some weight is positive, and 0 is not far from the
# truth. On the right, the estimate sags between rare jumps. Its mean is finite, so by the law of
# large numbers it does converge. But it converges very slowly, and the central limit theorem does
# not apply, so the usual error bar has no justification.
#
# How heavy a tail is can be put in one number. If the chance that a weight exceeds $x$ falls like
# $x^{-1/\kappa}$, then $\kappa$ is the **tail index**. The variance is finite if $\kappa < 1/2$,
# and the mean if $\kappa < 1$. In the loop, each doubling of the weight multiplies the chance by
# $0.45$, so $\kappa = \log 2 / \log(1/0.45) \approx 0.87$. A log can estimate $\kappa$ from its
# largest weights ([Vehtari et al., 2024](bibliography.md#vehtari2024)), though only roughly.
#
# With the MDP in hand we can decide the matter exactly. One step from $s$ to $s'$ multiplies the
# second moment of the weight by
#
# $$
# M(s, s') = \sum_a \frac{\pi_e(a \mid s)^2}{\pi_b(a \mid s)}\, P(s' \mid s, a) . \tag{2.11}
# $$
#
# So the second moment of long episodes grows or fades with the powers of $M$, taken over the states
# that are not terminal. Without a time limit, it is finite if the largest eigenvalue of $M$ is
# below 1, and otherwise infinite, provided that episodes can reach the states responsible.


# %%
def growth_of_the_second_moment(task):
    squares = (task.target**2 / task.behavior).nan_to_num()
    m = torch.einsum("sa,sat->st", squares, task.mdp.transitions)
    live = ~task.mdp.terminal
    return torch.linalg.eigvals(m[live][:, live]).abs().max()


record(growth_in_the_loop=growth_of_the_second_moment(loop))

# %% [markdown]
# ## Doubly robust estimators
#
# One family is steady but can be biased, and the other is unbiased but noisy. We can have much of
# both. Let the model make its prediction, and use importance sampling only for *the model's error*.
# For one step ([Dudík et al., 2011](bibliography.md#dudik2011)),
#
# $$
# \hat J_{\mathrm{DR}} = \hat V(s) + \rho\,\big(r - \hat Q(s, a)\big). \tag{2.12}
# $$
#
# Return to the two actions that pay 1 and 0, and let the model guess 0.8 and 0.2. Then
# $\hat V = 0.65$. After the first action we report $0.65 + 1.5 \times 0.2 = 0.95$, and after the
# second $0.65 - 0.5 \times 0.2 = 0.55$. The mean is exactly $3/4$, although the model is wrong. And
# the two outcomes lie much closer together than those of IS, which were 1.5 and 0.
#
# For an episode, apply the same step backwards from the end, with the estimate $D_{t+1}$ for the
# rest of the episode standing in for the future reward ([Jiang and Li,
# 2016](bibliography.md#jiang2016)). Start from $D_H = 0$:
#
# $$
# D_t = \hat V(s_t) + \rho_t\,\big(r_t + \gamma D_{t+1} - \hat Q(s_t, a_t)\big) . \tag{2.13}
# $$
#
# The **doubly robust** (DR) estimate is the mean of $D_0$ over the episodes. With $\hat Q = 0$ it
# is PDIS.
#
# > **Proposition 2.2 (either half suffices).** Let $\hat Q$ be fixed before the log is drawn, and
# > let $\hat V$ be its mean under $\pi_e$. Then $D_0$ is unbiased if (a) the ratios are right and
# > coverage holds, or if (b) the state is Markov and $\hat Q$ is the target's true $Q$, at each
# > step.
#
# *Proof.* We go backwards. Suppose that, given everything up to $s_{t+1}$, the mean of $D_{t+1}$ is
# the target's value from there. That is true at the end, where both are 0. Then, given $a_t$ as
# well as the past, $r_t + \gamma D_{t+1}$ has the mean $Q(s_t, a_t)$, and the bracket in (2.13) has
# the mean $Q - \hat Q$. In case (b) that is zero, whatever multiplies it, and $\hat V = V$ is left.
# In case (a) the ratio turns the mean over the logged action into a mean under $\pi_e$, which gives
# $\hat V + (V - \hat V) = V$. Either way the supposition holds for $t$. ∎
#
# In case (a), $Q$ may stand for a value given the whole history, so again no Markov state is
# needed. Case (b) does need one, since a table over states can be right only if the state is all
# that matters.
#
# Unrolled, and with $w_{-1} = 1$, the recursion reads
#
# $$
# D_0 = \sum_t \gamma^t \Big[\, w_t\,\big(r_t - \hat Q(s_t, a_t)\big) + w_{t-1}\, \hat V(s_t) \Big].
# \tag{2.14}
# $$
#
# **Weighted DR** (WDR; [Thomas and Brunskill, 2016](bibliography.md#thomas2016)) divides each $w_t$
# by its sum over the episodes instead of by $n$, as PDWIS does.
#
# ### Prior knowledge in the model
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

# %% tags=["hide-input"]
dr = ope.doubly_robust(weights, prior, gamma=gamma)
agree("Our recursion gives the library's DR for every episode", d, dr.per_episode)
rows = {"simulator alone": ope.direct_method(prior), "PDIS": estimates["pdis"], "DR": dr}
table = {name: {"value": e.value, "std. error": e.std_error} for name, e in rows.items()}
record(with_a_prior=pd.DataFrame(table).T, exact_again=truth)

# %% [markdown]
# The simulator alone is wrong, yet its standard error is 0, since it gives the same answer for
# every log. DR removes the bias, and has a smaller standard error than PDIS.
#
# ### Right when either half is
#
# Back to the small MDP, where we can be exact. We spoil $\hat Q$ with noise, spoil the logged
# probabilities by distorting them, and try all four combinations. Under a time limit the true $Q$
# depends on the step, so the exact table has one layer for each $t$.

# %% tags=["hide-input"]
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

sizes = biases.abs().to_numpy().flatten()
claim(
    "DR is unbiased if the probabilities or Q are right, by enumeration",
    sizes[:3].max(),
    below=1e-9,
)
claim("DR is biased if both are wrong", sizes[3], above=0.01)

# %% [markdown]
# ### Where the variance goes
#
# Unbiased does not mean better. To see what a model can buy, let $v_t(s)$ be the variance of $D_t$
# from the state $s$, and let $\sigma^2(s, a)$ be the variance of $r + \gamma V(s')$, the noise that
# the environment adds in one step.
#
# > **Proposition 2.3 (the variance of DR).** With a fixed $\hat Q$, the right ratios and a Markov
# > state, and with $a$ drawn from $\pi_b$,
# >
# > $$ v_t(s) = \operatorname{Var}\big[\rho\, (Q - \hat Q)\big] + \mathbb{E}\Big[\rho^2 \big(\sigma^2 + \gamma^2\, v_{t+1}(s')\big)\Big] . \tag{2.15} $$
#
# *Proof.* A variance is the variance of a conditional mean plus the mean of the conditional
# variance. Condition on the action. By the last proof, the mean of $D_t$ is then
# $\hat V(s) + \rho\,(Q - \hat Q)$, which gives the first term. Its variance is $\rho^2$ times that
# of $r + \gamma D_{t+1}$. Split this in the same way, given $r$ and $s'$: the mean is
# $r + \gamma V(s')$, whose variance is $\sigma^2$, and the variance is $\gamma^2 v_{t+1}(s')$. ∎
#
# We check the recursion against a listing of every episode, on a Graph of four steps with a noisy
# $\hat Q$.

# %%
four = tasks.graph(4, slip=0.25).to(device)
p, pi_b, ratios = four.mdp.transitions, four.behavior, four.target / four.behavior
q_exact = mdp.q_values(four.mdp, four.target, gamma=four.gamma)
v_exact = (four.target * q_exact).sum(-1)
error = torch.as_tensor(rng.normal(size=q_exact.shape), device=device)  # Q minus its estimate

outcomes = four.mdp.rewards + four.gamma * v_exact
noise = (p * (outcomes - q_exact[..., None]) ** 2).sum(-1)
from_actions = (pi_b * (ratios * error) ** 2).sum(-1) - (four.target * error).sum(-1) ** 2
variance = torch.zeros_like(v_exact)
for _ in range(four.horizon):  # equation (2.15)
    from_the_world = (pi_b * ratios**2 * (noise + four.gamma**2 * p @ variance)).sum(-1)
    variance = (from_actions + from_the_world) * ~four.mdp.terminal


# %% tags=["hide-input"]
def dr_variance(task, q):
    def estimator(weights, gamma):
        values = ope.table_values(weights.log, task.target, q)
        return ope.doubly_robust(weights, values, gamma=gamma)

    return float(moments(task, estimator)["variance"])


listed = dr_variance(four, q_exact - error)
record(variance_by_recursion=variance[0], variance_by_listing=listed)
agree("Identity: the recursion gives the variance of DR", variance[0], listed)

# %% [markdown]
# At each step, the model enters only the first term of (2.15). An exact $\hat Q$ removes it, and
# with it the noise that comes from the choice of actions. The second term stays, and it multiplies
# all later variance by $\rho^2$ at every step. So DR softens the curse of horizon without lifting
# it.
#
# A poor model can do harm. PDIS is the case $\hat Q = 0$, so in a one-step problem a model helps
# just when $\rho\,(Q - \hat Q)$ varies less than $\rho\, Q$ does. That is *not* the same as being
# closer to the truth than zero is. Here are some guesses for the one-state problem.

# %% tags=["hide-input"]
cases = [((1, 1), (0, 0)), ((1, 1), (1, 1)), ((1, 1), (4, 4)), ((1, 1), (0.2, 1.8))]
cases += [((1, 0), (0, 0)), ((1, 0), (2.5, 2.5))]
rows = {}
for rewards, guess in cases:
    one = tasks.one_state(tuple(map(float, rewards))).to(device)
    rows[str(rewards), str(guess)] = {
        "largest error": np.abs(np.subtract(rewards, guess)).max(),
        "variance of DR": dr_variance(one, one.target.new_tensor([guess])),
    }
guesses = pd.DataFrame(rows).T.rename_axis(["true Q", "guess"])
record(guesses=guesses)
against_is = guesses["variance of DR"].to_numpy()
claim("A guess that is closer than zero can raise the variance", against_is[3], above=against_is[0])
claim("One that is farther than zero can lower it", against_is[5], below=against_is[4])

# %% [markdown]
# The fourth guess is closer than zero, but its errors have opposite signs. The two values of
# $\rho\,(Q - \hat Q)$ are 1.2 and −0.4, which lie farther apart than the 1.5 and 0.5 of $\rho\, Q$.
# The last guess is far too high for both actions, and still helps: −2.25 and −1.25 lie closer
# together than 1.5 and 0.
#
# ### Cross-fitting
#
# Proposition 2.2 treats $\hat Q$ as fixed. If it was fitted to the very episodes that it corrects,
# its errors there are too small, and the correction is too. A table fitted to a one-step log has
# *no* mean error on any logged pair, so DR collapses into DM, bias and all (exercise 2.6).
#
# The cure is **cross-fitting**. Split the episodes into a few folds, and score each fold with a
# $\hat Q$ fitted on the others. Every episode is still used for both jobs, but never for both at
# once. `ope.cross_fit_model` does this for the fitted model, and `ope.neural_fqe` for networks. The
# first also shrinks the values of rarely seen actions towards their state's mean: DR corrects the
# bias, and is spared the noise.
#
# ### Fitting the model for the job: MRDR
#
# If $\hat Q$ is only there to cut the variance, why fit it to be accurate? **More robust doubly
# robust** (MRDR; [Farajtabar et al., 2018](bibliography.md#farajtabar2018)) chooses the $\hat Q$
# that minimizes the variance of DR. By (2.14), DR is PDIS minus a term that is linear in $\hat Q$
# and has mean zero, so the best $\hat Q$ comes from a least-squares regression. (The paper expands
# the variance using all of $\pi_b$. We minimize the sample variance, which needs only the logged
# probabilities.)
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

# %% [markdown]
# ## Trading bias for variance
#
# We care about the total error, so a little bias is a fair price for a lot of variance.
#
# The bluntest trade is **clipping**: replace each weight by $\min(w_t, \text{cap})$. Clipped
# weights average less than 1, so with positive rewards the estimate is too low.

# %% tags=["hide-input"]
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
figure(
    "2.8",
    "What clipping does to PDIS over 20 steps of the one-state task.",
    alt="As the cap rises the bias falls and the spread grows. The total error is least at a "
    "cap in between.",
)
record(clipping=pd.DataFrame(parts, caps.round(1)), show=False)

# %% [markdown]
# Here a cap in the middle beats both extremes, but finding it took the true value, which in
# practice we lack.
#
# **MAGIC** ([Thomas and Brunskill, 2016](bibliography.md#thomas2016)) makes the trade from the log
# alone. Let $g_j$ be the estimate that corrects the model with weights for the first $j$ steps and
# trusts it after that. Then $g_0$ is DM and $g_H$ is WDR. MAGIC estimates the covariance of the
# $g_j$ from the episodes, takes each one's bias to be its distance from a confidence interval
# around WDR, and returns the blend with the least estimated error.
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


# %% tags=["hide-input"]
def root_mean_squared_error(n):
    runs = [all_estimates(task.collect(n, rng), target, gamma) for _ in range(n_repeats)]
    errors = pd.DataFrame([{k: (e.value - truth).item() for k, e in run.items()} for run in runs])
    return errors.pow(2).mean() ** 0.5


rmse = pd.DataFrame({n: root_mean_squared_error(n) for n in (30, 100, 300, 1000)}).T
looks = {"is": "o-", "wis": "s--", "pdis": "^:", "pdwis": "v-.", "dr": "o-", "wdr": "s--"}
looks |= {"mrdr": "^:", "dm": "o-", "magic": "x:"}

fig, ax = plt.subplots(figsize=(6.4, 4))
for name, look in looks.items():
    ax.loglog(rmse[name], look, ms=10 if name == "magic" else 5, **plots.style(name))
ax.set(xlabel="episodes in the log", ylabel="root mean squared error")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
figure(
    "2.9",
    f"Nine estimators on Graph, with {n_repeats} logs for each point. Lower is better.",
    alt="Nine falling lines on logarithmic axes. IS is highest. The direct method and MAGIC lie "
    "together at the bottom, with DR and WDR next. MRDR starts second highest and ends near DR.",
)
record(rmse=rmse, show=False)

# %% [markdown]
# Three ideas each lower the error of IS: dividing by the sum of the weights, weighting per
# decision, and putting a model inside DR. Here the model itself is best, because a table with the
# true states is exactly the right class and every pair is logged. MAGIC finds no sign of bias in
# the model, and gives nearly the model's own answer. MRDR does worse than plain DR on small logs.
# It must estimate a variance from heavy-tailed weights, which takes a large log. [Chapter
# 3](03_marginalized_importance_sampling.ipynb) adds tasks on which the model is the *worst* choice.

# %% [markdown]
# ## Real data
#
# ### Recommendations: the Open Bandit Dataset
#
# In November 2019 the fashion shop ZOZOTOWN ran two recommenders side by side: one chose among 80
# items at random, and the other by Bernoulli Thompson sampling (BTS), which favors items that have
# been clicked. Both logged their probabilities ([Saito et al., 2020](bibliography.md#saito2020)).
# An episode is one step, the state is the position on the page, and the reward is a click.
#
# So we can estimate each policy from the *other's* log, and compare with what it really earned.

# %% tags=["hide-input"]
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

lift = clicks.iloc[0, 0] / (100 * shop["random"].reward.mean().item())
record(bts_over_random=lift, digits=7)
claim(
    "IS puts BTS at the published 1.198126 times the random policy's click rate",
    abs(lift - 1.198126),
    below=1e-6,
)

# %% [markdown]
# We reproduce the figure that the data's authors print: BTS looks about 20% better than random. Now
# look at the standard errors. Each log has some forty clicks, and that gain is far inside the
# noise. Ignoring the weights, and reporting each log's own click rate, would come about as close or
# closer. These samples check our arithmetic, and cannot rank the policies or the estimators. (The
# live BTS also kept learning during the week, so its own rate is not quite that of the fixed policy
# that we valued.)
#
# ### Treatment: ICU-Sepsis
#
# For a sequential test we draw a log of the clinicians from the ICU-Sepsis model. The episodes are
# simulated, so the exact value is known. The target follows the clinicians half of the time.
# Otherwise it takes, by the true $Q$, the best of the doses that they use at least 5% of the time.
# That keeps it within coverage, and it looks like a modest change. But a single ratio can be as
# large as 10. Before we estimate anything, let us apply the test of (2.11).

# %%
sepsis = tasks.icu_sepsis(device=device)
q_clinicians = mdp.q_values(sepsis.mdp, sepsis.clinicians, gamma=1.0)
better = mdp.greedy(q_clinicians.round(decimals=9).masked_fill(sepsis.clinicians < 0.05, -1))
ward = tasks.Task(sepsis.mdp, sepsis.clinicians, (sepsis.clinicians + better) / 2)
ward_growth = growth_of_the_second_moment(ward)
record(growth_on_the_ward=ward_growth, digits=2)

# %% [markdown]
# It is well above 1. Stays last about nine steps, but they have no limit, and *the weights have
# infinite variance*, as in the textbook's loop. We go ahead all the same, as an analyst without the
# MDP would. The intervals come from the **bootstrap**, which resamples whole episodes from the log
# and looks at how the estimate varies. Ours follows the skew of the weights, and does not know that
# a probability ends at 1.

# %% tags=["hide-input"]
records = ward.collect(n_patients, rng)
found = all_estimates(records, ward.target, 1.0, with_mrdr=False)
found["behavior"] = ope.Estimate.of_mean(records.returns())
bootstrap, survival = ope.Bootstrap(records, rng), ward.value().item()

fig, ax = plt.subplots()
bars = {name: (e.value.item(), bootstrap.interval(e)) for name, e in found.items()}
plots.intervals(ax, bars, truth=survival)
ax.set(xlabel="probability of survival")
figure(
    "2.10",
    f"Estimates from one log of {n_patients:,} simulated stays, with 95% bootstrap intervals. "
    "The last row is the clinicians' own mean.",
    alt="A dot and an interval for each estimator, beside a dashed line at the exact value. "
    "The intervals of IS, PDIS and PDWIS are by far the widest, and reach well above 1. The "
    "direct method's is so narrow that its dot hides it.",
)
record(sepsis=pd.Series({name: e.value for name, e in found.items()}), show=False)
final = ope.importance_weights(records, ward.target)
record(
    sepsis_exact=ward.value(),
    sepsis_ess=final.ess(),
    sepsis_mean_weight=final.log_final.exp().mean(),
)
missed = [k for k, (_, (low, high)) in bars.items() if not low < survival < high]
print("Miss the truth:", ", ".join(plots.label(k) for k in missed if k != "behavior") or "none")

# %% [markdown]
# IS and PDIS coincide, because the only reward comes at the end of a stay. At the default seed the
# 10,000 stays have an ESS of about 30. Yet the mean weight is near 1, and every estimator's
# interval holds the truth, though some are too wide to be of use.
#
# But one log cannot tell us whether an interval works, and its weighted estimators all share the
# same few heavy weights. So we draw more logs, and count.


# %% tags=["hide-input"]
def holds_the_truth():
    stays = ward.collect(n_patients, rng)
    ratios, resampled = ope.importance_weights(stays, ward.target), ope.Bootstrap(stays, rng)
    each = {plots.label(k): reweighting[k](ratios, gamma=1.0) for k in ("is", "wis")}
    ends = {name: resampled.interval(e) for name, e in each.items()}
    return {name: low < survival < high for name, (low, high) in ends.items()}


covered = pd.DataFrame([holds_the_truth() for _ in range(max(n_repeats // 2, 2))])
record(coverage=pd.DataFrame({"logs": covered.count(), "intervals that hold": covered.sum()}))
claim("On the ward the weights' second moment grows with each step", ward_growth, above=1)
claim(
    "There the 95% interval of IS holds the truth in under 90% of logs",
    covered["IS"].mean(),
    below=0.9,
    needs_full_size=True,
)

# %% [markdown]
# IS misses far more often than once in twenty. A long stay that happens to follow the target is too
# rare to appear in most logs, while its weight would be huge. So the mean weight usually falls
# short of 1, IS falls short with it, and resampling cannot invent the missing episodes. WIS divides
# the shortfall away, but it lacks those episodes too. At the default seed it misses half as often
# as IS, and still more than once in twenty, though forty logs give only a rough count. We have not
# counted the other estimators' misses. The model's interval rests on a Markov state and on the
# guesses for unlogged doses.
#
# The remedy is to ask an easier question. A target near enough to the clinicians brings the
# eigenvalue below 1. A fixed horizon also makes the variance finite, though it may still be huge.
# [Chapter 11](11_your_own_log.ipynb) turns these checks into a verdict.

# %% [markdown]
# ## Summary
#
# | Estimator | Unbiased? | Needs | Fails when |
# |---|---|---|---|
# | model, FQE | not in general | a Markov state, a good class | the class is wrong, or pairs are missing |
# | IS, PDIS | yes | logged probabilities | episodes are long |
# | WIS, PDWIS | no, but consistent | logged probabilities | the ESS is tiny |
# | DR, MRDR | if either half is right | logged probabilities, and a $\hat Q$ fitted on other episodes | $\hat Q$ is poor, or episodes are long |
# | WDR, MAGIC | no, but consistent | the same | the ESS is tiny and the model wrong |
#
# - Every method needs coverage. Its absence shows in a mean weight below 1, as do heavy tails.
#   Neither the ESS nor a model's estimate shows it.
# - The variance of importance sampling can grow geometrically with the horizon, and without a
#   horizon it can be infinite.
# - An exact model inside DR removes the noise of the actions, and leaves that of the world.
# - Cross-fitted WDR is a sound default. Report the effective sample size and the mean weight beside
#   it.
#
# All the weighted methods ask how likely a whole *history* is under the target. The next chapter
# asks a smaller question, which escapes the curse on some tasks.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 2.1: the mean weight
#
# *Derive.* Proposition 2.1 gives $\mathbb{E}_{\pi_b}[w_t] = 1$ under coverage. What does the mean
# weight equal without coverage?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The proof still shows that $\mathbb{E}_{\pi_b}[w_t] = \sum_h p_{\pi_e}(h)$, but the sum runs only
# over the histories that $\pi_b$ can produce. So it is the probability that the target keeps to
# actions which the behavior policy can take. The code checks this on the small MDP, with a behavior
# policy that never takes action 1 in state 0.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    narrow = small.behavior.clone()
    narrow[0] = narrow.new_tensor([1.0, 0.0])
    listing, chances = replace(small, behavior=narrow).enumerate()
    mean_weight = chances @ ope.importance_weights(listing, small.target).log_final.exp()

    own, chances = replace(small, behavior=small.target).enumerate()
    strays = own.sum_by_episode(((own.state == 0) & (own.action == 1)).double()) > 0
    record(mean_weight=mean_weight, chance_of_keeping_to_the_log=chances[~strays].sum())

# %% [markdown]
# ### Exercise 2.2: no variance at all
#
# *Derive.* With the exact $\hat Q$, when is the variance of DR zero?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The first term of (2.15) vanishes, and the rest is built from $\sigma^2$. So $v_0 = 0$ if
# $r + \gamma V(s')$ is certain after every action of the target, as it is when rewards and
# transitions are deterministic. The value of the start state must be certain too. Then every
# episode returns $J$, whatever its weights.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    least = {}
    for slip in 0.0, 0.25:
        graph = tasks.graph(4, slip=slip).to(device)
        least[slip] = dr_variance(graph, mdp.q_values(graph.mdp, graph.target, gamma=graph.gamma))
    record(variance_with_the_exact_q=pd.Series(least).rename_axis("slip"))

# %% [markdown]
# ### Exercise 2.3: episodes of different lengths
#
# *Implement.* Write PDWIS for episodes that end at different times. Entries after an episode's end
# hold rubbish, and `alive` marks the real ones.


# %% tags=["exercise"]
def ragged_pdwis(ratios, rewards, alive, gamma):
    """The estimate, from three [episodes, steps] tensors. ratios holds each step's own rho."""
    raise NotImplementedError


check(ragged_pdwis)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# An ended episode goes on with the ratio 1 and the reward 0, so its weight stays in the
# denominator. Dividing by the running episodes alone would estimate each reward *given* survival to
# that step, as if no episode ever ended, and more data would not help.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def ragged_pdwis(ratios, rewards, alive, gamma):
        w = ratios.where(alive, 1.0).cumprod(-1)
        by_step = (w * rewards * alive).sum(0) / w.sum(0)
        return by_step @ gamma ** torch.arange(len(by_step)).to(w)

    check(ragged_pdwis)

# %% [markdown]
# ### Exercise 2.4: weighted DR
#
# *Implement.* Write WDR from (2.14), for episodes of one length.


# %% tags=["exercise"]
def wdr_estimate(ratios, rewards, q, v, gamma):
    """The estimate. q and v are the model's values of each logged pair and state."""
    raise NotImplementedError


check(wdr_estimate)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Normalize the weights of each step, and shift them by one step for the term in $\hat V$. Before
# the first step every episode has the weight $1/n$.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def wdr_estimate(ratios, rewards, q, v, gamma):
        w = ratios.cumprod(-1)
        w = w / w.sum(0)
        before = torch.cat([torch.full_like(w[:, :1], 1 / len(w)), w[:, :-1]], 1)
        by_step = (w * (rewards - q) + before * v).sum(0)
        return by_step @ gamma ** torch.arange(len(by_step)).to(w)

    check(wdr_estimate)

# %% [markdown]
# ### Exercise 2.5: move the zero
#
# *Break.* Add 100 to every reward of the running example. The true value rises by a known constant.
# Which of the four estimates in (2.8) rise by exactly that much?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# WIS and PDWIS do. IS and PDIS multiply the constant by weights that only *average* 1, so their
# error depends on where the zero of the reward scale happens to be. Subtracting a typical reward
# first is the simplest form of DR.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    raised = ope.importance_weights(replace(log, reward=log.reward + 100), target)
    extra = {
        plots.label(name): estimator(raised, gamma=gamma).value
        - by_hand[name]
        - 100 * discounts.sum()
        for name, estimator in reweighting.items()
    }
    record(extra_error=pd.Series(extra))

# %% [markdown]
# ### Exercise 2.6: no cross-fitting
#
# *Break.* In the one-state problem with rewards 1 and 0, let the behavior policy take the first
# action only one time in ten, and log five episodes. Is DR still unbiased if $\hat Q$ is a table
# fitted to those same five?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# No. The residuals of each logged action sum to zero, so DR equals DM. Most such logs lack the
# first action, and DM then reports 0. Cross-fitted, DR is exactly unbiased. The code lists all 32
# logs, as episodes of five steps that it then cuts apart.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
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
# ## Further reading
#
# Importance sampling came to reinforcement learning with [Precup et al.
# (2000)](bibliography.md#precup2000). Proposition 2.3 is the first theorem of [Jiang and Li
# (2016)](bibliography.md#jiang2016), who also show that on tree-like MDPs no unbiased estimator
# beats DR with an exact model. [Chernozhukov et al. (2018)](bibliography.md#chernozhukov2018)
# explain why cross-fitting lets slowly converging models give valid intervals, and [Hernán and
# Robins (2020)](bibliography.md#hernan2020) teach the same estimators as a statistician meets them.
# [Voloshin et al. (2019)](bibliography.md#voloshin2019) compare some thirty estimators, and
# supplied our Graph and our field. The two textbook examples are 5.4 and 5.5 in [Sutton and Barto
# (2018)](bibliography.md#sutton2018).

# %% tags=["hide-input"]
conclude()
