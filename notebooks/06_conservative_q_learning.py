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
# In chapter 4 an actor chased the critic's errors until both were useless. Chapter 5 put the actor
# on a leash. But the errors that do harm are only the *upward* ones. Could we leave the actor free,
# and train a critic that errs only downwards?
#
# You will build such a critic in three steps, and prove each time exactly what it bounds, which is
# less than is often said. Then you will use it to rescue the cheetah that SAC could not teach to
# run.
#
# Needs: chapters 1 and 4. Reading time: 40 minutes.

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
from orlbook.book import claim, conclude, long_runs, record, setup, sliders
from orlbook.tasks import control

device = setup("06_conservative_q_learning", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Version 1: push down
#
# Start with evaluation in a table. A log was written by $\pi_b$, and we want the values of a policy
# $\pi$. The usual iteration regresses $Q$ on the *backup* of the previous estimate,
#
# $$
# (B^\pi Q_k)(s, a) = r(s, a) + \gamma\, \mathbb{E}_{s' \sim P,\ a' \sim \pi}\, Q_k(s', a').
# $$
#
# Conservative Q-learning (CQL; Kumar et al., 2020) adds a term that pushes values down, on actions
# drawn from a distribution $\mu$ of our choosing. In each state it solves
#
# $$
# Q_{k+1} = \arg\min_Q\ \alpha\, \mathbb{E}_{a \sim \mu}\, Q(s, a)
# + \tfrac12\, \mathbb{E}_{a \sim \pi_b} \big(Q(s, a) - B^\pi Q_k(s, a)\big)^2 .
# $$
#
# Think of each entry as hanging from its backup by a spring. The stiffness is $\pi_b(a \mid s)$,
# the share of the data that holds it, and the load is $\alpha \mu(a \mid s)$. Setting the
# derivative $\alpha\mu + \pi_b (Q - B^\pi Q_k)$ to zero tells how far it sags:
#
# $$
# Q_{k+1} = B^\pi Q_k - \alpha\, \frac{\mu}{\pi_b}.
# $$
#
# Actions that we ask about often and have seen seldom sag most, which is just what we wanted. And
# this is ordinary evaluation with $\alpha\mu/\pi_b$ taken off the reward. With $P^\pi$ the matrix
# that leads from one state–action pair to the next, its fixed point is
#
# $$
# Q^{(1)} = Q^\pi - \alpha\, (I - \gamma P^\pi)^{-1} \Big[\frac{\mu}{\pi_b}\Big].
# $$
#
# The inverse is $I + \gamma P^\pi + \gamma^2 (P^\pi)^2 + \cdots$, which has no negative entry. So
# **$Q^{(1)} \le Q^\pi$ at every pair.**
#
# ## Version 2: push down, and push up on the data
#
# Version 1 is gloomier than it need be. Even if $\mu = \pi = \pi_b$, with no shift at all, it takes
# $\alpha/(1-\gamma)$ off every value. So give something back: push *up* on the logged actions, with
# the penalty $\mathbb{E}_\mu Q - \mathbb{E}_{\pi_b} Q$. The same derivative now gives
#
# $$
# Q_{k+1} = B^\pi Q_k - \alpha \Big(\frac{\mu}{\pi_b} - 1\Big).
# $$
#
# Where $\mu < \pi_b$ this is a bonus, so single entries can end up too high. But a policy is judged
# by its *average* over actions. Choose $\mu = \pi$, and the average penalty in a state is $\alpha$
# times
#
# $$
# \sum_a \pi \Big(\frac{\pi}{\pi_b} - 1\Big) = \sum_a \frac{(\pi - \pi_b)^2}{\pi_b}
# = \chi^2(\pi \,\|\, \pi_b) \ge 0 .
# $$
#
# So **$V^{(2)} = V^\pi - \alpha (I - \gamma P_\pi)^{-1} \chi^2 \le V^\pi$ in every state**, with
# equality when $\pi = \pi_b$. We pay for pessimism in proportion to how far we stray.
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


q_true, q_low = mdp.q_values(world, target, gamma=gamma), {}
for version in 1, 2:
    options = {"alpha": 0.2, "gamma": gamma, "version": version}
    q_low[version] = shift.conservative_values(world, target, behavior, **options)
    torch.testing.assert_close(descend(version, 0.2), q_low[version])

# %%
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
plt.show()

# %% [markdown]
# The more the target favors an action over the log, the further that action sinks. Version 2 is
# version 1 lifted by $\alpha/(1-\gamma)$. That can carry a pair above the truth, but never a state.
# Here is the same test on many problems.

# %%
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
claim("Version 2's bound on V is tighter than version 1's", worst.v1_over_v2, below=0)
claim("Version 2 is above Q at some pair", worst.q2, above=0)

# %% [markdown]
# ## How large must $\alpha$ be?
#
# So far any $\alpha > 0$ has done, because the backups were exact and there was no error to cover.
# From a log we get a *sampled* backup $\hat B^\pi$, with averages in place of $r$ and $P$. Write
# its error as $e = (\hat B^\pi - B^\pi) Q^\pi$. It acts as one more change to the reward, in a tug
# of war with the penalty. The bounds survive if the penalty wins everywhere:
#
# $$
# \text{version 1:}\ \ \alpha\, \frac{\pi}{\pi_b} \ge e \ \text{ at every pair},
# \qquad
# \text{version 2:}\ \ \alpha\, \chi^2(\pi \,\|\, \pi_b) \ge \mathbb{E}_\pi\, e
# \ \text{ in every state}.
# $$
#
# Here $\pi_b$ means the frequencies in the log. Since $e$ shrinks like $1/\sqrt{n}$, so does the
# $\alpha$ that we need. We add noise to the rewards, draw many logs of three sizes, and count how
# often version 2 is a lower bound in all states at once.

# %%
noisy = mdp.MDP(world.transitions, world.rewards, world.start, world.terminal, reward_noise=1.0)
weights = np.geomspace(1e-3, 3, 12)


def trial(n_rows):
    """Whether the bound holds at each weight, and at the weight that the theory asks for."""
    while True:  # the theory needs every pair to be logged
        log = tasks.collect(noisy, behavior, n_rows // 5, rng, horizon=5)
        if len((3 * log.state + log.action).unique()) == 12:
            break
    model, counted = shift.empirical_mdp(log, n_states=4, n_actions=3)
    options = {"gamma": gamma, "version": 2}
    enough = shift.sufficient_alpha(world, model, target, counted, **options).item()
    tried = [*weights, enough]
    values = [shift.conservative_values(model, target, counted, alpha=a, **options) for a in tried]
    return ((target * (torch.stack(values) - q_true)).sum(-1).amax(-1) <= 1e-9).cpu().numpy()


holds = {n: np.mean([trial(n) for _ in range(n_logs)], 0) for n in (300, 3000, 30000)}

# %%
fig, ax = plt.subplots()
for (n, share), shade in zip(holds.items(), plt.cm.Blues([0.45, 0.7, 1.0]), strict=True):
    ax.semilogx(weights, share[:-1], "o-", color=shade, label=f"{n:,} rows")
ax.set(xlabel=r"$\alpha$", ylabel="share of logs where the bound holds", ylim=(0, 1.03))
ax.legend()
plt.show()

shares = pd.DataFrame(holds, index=[*(f"{a:.2g}" for a in weights), "sufficient"])
record(bound_holds=shares, show=False)
claim(
    "With sampled backups a small alpha often gives no bound",
    holds[300][0],
    below=0.5,
    needs_full_size=True,
)
claim("The sufficient alpha always gives one", shares.loc["sufficient"].min(), above=0.999)

# %% [markdown]
# With a small $\alpha$ the "lower bound" fails more often than it holds. A hundred times
# the data moves the curve left by a factor of ten. Notice what the condition needs: the error $e$,
# which takes the true MDP to compute. In practice $\alpha$ is tuned, and the guarantee is a guide.
#
# ## Version 3: let an adversary choose where to push
#
# When we are *learning* a policy there is no fixed $\pi$ to use for $\mu$. The policy will move
# towards whatever looks best, so that is where to push. Let an adversary choose $\mu$ to find high
# values, while paying for its distance from a prior $p$:
#
# $$
# \max_\mu\ \Big[\mathbb{E}_\mu Q - \mathrm{KL}(\mu \,\|\, p)\Big]
# = \log \mathbb{E}_{a \sim p}\, e^{Q(s, a)},
# \qquad\text{reached by}\qquad \mu \propto p\, e^{Q}.
# $$
#
# To see it, note that the bracket equals the right-hand side minus
# $\mathrm{KL}(\mu \,\|\, p e^Q / Z)$, where $Z$ normalizes. The inner problem has solved itself.
# Two priors are in use:
#
# $$
# \text{CQL(H), } p \text{ uniform:}\ \ \log \sum_a e^{Q(s, a)} - Q(s, a_{\text{log}}),
# \qquad
# \text{CQL(}\rho\text{), } p \text{ the previous policy:}\ \
# \log \mathbb{E}_{p}\, e^{Q(s, a)} - Q(s, a_{\text{log}}).
# $$
#
# You have met the penalty of CQL(H) before. It is the cross-entropy loss of a classifier that
# predicts the logged action, with $Q$ as its logits. **CQL(H) is Q-learning plus behavior cloning,
# in one network.** Its gradient is $\operatorname{softmax}(Q) - \pi_b$, so each step solves
#
# $$
# Q = \hat B Q_k - \alpha \Big(\frac{\operatorname{softmax}(Q)}{\pi_b} - 1\Big),
# $$
#
# which is version 2 with $\mu = \operatorname{softmax}(Q)$. Now $Q$ is on both sides, and the
# equation has to be solved, not just evaluated (exercise 2). Take one state with two actions that
# both pay nothing, and a log in which the first is nine times as common.

# %%
lopsided = torch.tensor([0.9, 0.1], dtype=torch.float64, device=device)
q = torch.zeros_like(lopsided, requires_grad=True)
for _ in range(300):
    loss = q.logsumexp(0) - lopsided @ q + lopsided @ q**2 / 2
    q.data -= torch.autograd.grad(loss, q)[0]
q = q.detach()

torch.testing.assert_close(q, shift.conservative_step(0 * q, lopsided, alpha=1.0))
record(q_common=q[0], q_rare=q[1], softmax_policy=q.softmax(0) @ q, greedy_policy=q.max())

# %% [markdown]
# > **Common mistake.** "CQL gives a lower bound", with no conditions. Every policy here is worth
# > exactly 0. The softmax policy, which is $\mu$, is valued below that, as promised. The *greedy*
# > policy is valued above it. The bound needs three things: a policy at or near $\mu$; an $\alpha$
# > large enough for the sampling error; and data on every action that is pushed down, or else that
# > entry falls for ever. With a neural network in place of the table, there is no guarantee at all.
#
# > **Common mistake.** Writing $+\mathrm{KL}$ inside the maximum. The adversary is then *paid* to
# > leave the prior. The objective is convex in $\mu$, so its maximum puts all the mass on one
# > action, and that need not even be the action with the highest value:

# %%
first = torch.linspace(0, 1, 1001, dtype=torch.float64, device=device)
mu = torch.stack([first, 1 - first], 1)
gain, distance = mu @ mu.new_tensor([1.0, 0.0]), shift.kl_divergence(mu, lopsided)
record(
    mass_on_best_action_with_minus=first[(gain - distance).argmax()],
    closed_form=0.9 * np.e / (0.9 * np.e + 0.1),
    mass_on_best_action_with_plus=first[(gain + distance).argmax()],
    digits=3,
)

# %% [markdown]
# ## The algorithm for discrete actions: Q-learning
#
# For control, replace the backup by $y = r + \gamma \max_{a'} \bar Q(s', a')$ and act greedily. The
# weight $\alpha$ is then a dial. At zero we have Q-learning on the log, and as it grows the
# cross-entropy takes over and we copy the most common action. Here is one state in which the
# rarest action was lucky. In JupyterLab the figure has a slider: find the range of $\alpha$ in
# which the choice is right.


# %%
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

# %% [markdown]
# In a real problem, is anywhere in between better than both ends? We ask ICU-Sepsis, where a few
# thousand episodes are spread over hundreds of states and 25 actions. We give Q-learning the
# benefit of never choosing an action that was not logged, and we value each resulting policy
# exactly.

# %%
sepsis = tasks.icu_sepsis(device=device)
icu = sepsis.mdp
stays = tasks.collect(icu, sepsis.clinicians, n_stays, rng)
model, counted = shift.empirical_mdp(stays, n_states=icu.n_states, n_actions=icu.n_actions)

dial = {}  # planning with gamma = 0.9 favors quick recoveries, and converges fast
for weight in 1e-4, 1e-3, 1e-2, 0.1, 1.0:
    policy = mdp.greedy(shift.conservative_q_learning(model, counted, alpha=weight, gamma=0.9))
    dial[weight] = {
        "promised by the log": mdp.expected_return(model, policy, gamma=1.0, horizon=100).item(),
        "achieved": mdp.expected_return(icu, policy, gamma=1.0, horizon=100).item(),
    }
dial = pd.DataFrame(dial).T

# %% tags=["nbval-ignore-output"]
fig, ax = plt.subplots()
ax.semilogx(dial["promised by the log"], "o--", color=plots.color("cql"), mfc="w", label="promised")
ax.semilogx(dial["achieved"], "o-", color=plots.color("cql"), label="achieved")
clinicians = mdp.expected_return(icu, sepsis.clinicians, gamma=1.0).item()
ax.axhline(clinicians, color=plots.color("behavior"), label="clinicians")
ax.set(xlabel=r"$\alpha$", ylabel="probability of survival")
ax.legend()
plt.show()
record(sepsis=dial, show=False, tolerance=0.01)  # actions that tie can fall either way

# %% [markdown]
# On the left the learner picks whichever action happened to be followed by recovery, and the log
# promises a near-certain cure. Almost none of that is real. As $\alpha$ grows, the promise comes
# down to earth. The true survival changes far less, and it is typically highest in between, where a
# rare action is believed only if its lead is large. Remember that this model is a benchmark, in
# which no dose is disastrous; it is not clinical evidence.
#
# With a network in place of the table, the loss is the same. Here it is on the cliff of chapter 1,
# with a log of an expert who walks the long way round and never tries anything else. Such a log
# defeated Q-learning. Setting $\alpha = 0$ turns the penalty off and changes nothing more.

# %% tags=["nbval-ignore-output"]
cliff = tasks.cliff_walking().to(device)
careful = torch.full((48,), 1, device=device)  # right along the top row,
careful[12::12], careful[11::12] = 0, 2  # after climbing the left edge, and down the right
walks = tasks.collect(cliff, mdp.greedy(torch.eye(4).to(cliff.start)[careful]), 1, rng)


def cliff_return(policy):
    chosen = torch.as_tensor(policy.act(np.arange(48)), device=device)
    table = torch.eye(4).to(cliff.start)[chosen]
    return mdp.expected_return(cliff, table, gamma=1.0, horizon=100)


warnings.simplefilter("ignore", learners.DivergenceWarning)  # some of our runs are meant to fail
forms = {"Q-learning": {"alpha": 0.0}, "CQL(H)": {}, "CQL(rho)": {"variant": "rho"}}
small = {"hidden_sizes": [32], "batch_size": 32, "n_seeds": 5, "seed": seed, "device": device}
on_cliff = {
    name: learners.Run("cql", walks, **small, **form)
    .train(discrete_steps, report_every=discrete_steps, score=cliff_return)
    .score
    for name, form in forms.items()
}
matched = (pd.DataFrame(on_cliff) >= walks.returns().item()).mean()
record(share_of_5_seeds_that_match_the_expert=matched, tolerance=0.3)
claim(
    "On the expert's cliff log, CQL(H) matches the expert in far more seeds than Q-learning",
    matched["CQL(H)"] - matched["Q-learning"],
    above=0.5,
    needs_full_size=True,
)

# %% [markdown]
# ## The algorithm for continuous actions: actor–critic
#
# With continuous actions the sum inside the logarithm is an integral, which we estimate by
# sampling. Draw actions $a_1, \dots, a_K$, each from a *proposal* of known density $q_k$, and
# weight each by the inverse of its own density:
#
# $$
# \log \int e^{Q(s, a)}\, da \;\approx\;
# \log \frac1K \sum_k \exp\big(Q(s, a_k) - \log q_k(a_k)\big).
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
    torch.testing.assert_close(estimates[name], learners.log_integral_exp(q, log_density))

table = pd.DataFrame(estimates).agg(["mean", "std"]).T
record(estimates=table, exact=6 * np.log(width * np.sqrt(2 * np.pi)), digits=3)

# %% [markdown]
# Uniform draws alone all but never land on the peak, and an error that is not found is not pushed
# down. The actor finds it for us. The rest is SAC from chapter 4, without the entropy bonus in the
# target. One update is:
#
# 1. **Critic:** descend $\alpha \cdot \text{penalty} + \frac12 (Q - y)^2$, with
#    $y = r + \gamma \min_j \bar Q_j(s', a')$ and $a' \sim \pi$.
# 2. **Actor:** with $\phi$ its weights and $\eta$ a step size,
#    $\phi \leftarrow \phi + \eta\, \nabla_\phi\, \mathbb{E}_{a \sim \pi_\phi}
#    \big[Q(s, a) - \beta \log \pi_\phi(a \mid s)\big]$.
#
# > **Common mistake.** The actor's update is sometimes printed without the $\nabla_\phi$. That
# > would add one number, the objective, to every weight. The gradient passes *through the action*:
# > we write $a = \tanh(m_\phi(s) + \sigma_\phi(s)\, z)$ with $z$ standard normal, and differentiate
# > $Q$ in $a$.
#
# The **Lagrange form** replaces the choice of $\alpha$ by a budget $\tau$ for the penalty:
#
# $$
# \min_Q\ \max_{\alpha \ge 0}\ \alpha\, (\text{penalty} - \tau) + \tfrac12\, \mathbb{E}(Q - y)^2 .
# $$
#
# So $\alpha$ rises while the penalty is over budget, and falls while it is under. The penalty is
# minus the log-density that $e^Q$, normalized, gives to the logged action, so $\tau$ says how well
# the critic must predict the log. It can be negative, since a density can exceed 1. This $\alpha$
# has nothing to do with the entropy weight $\beta$.
#
# Back to the cheetah, with the log and the settings under which SAC failed. The learners differ
# *only* in the penalty: none has LayerNorm, nor the weak cloning term that the library gives CQL's
# actor by default. As before, the data are our own, the run is scaled down, and the scores do not
# compare with D4RL tables. The library scales rewards to unit spread, and $\alpha$ is in those
# units.

# %%
cheetah, discount = "HalfCheetah-v5", 0.99
log = control.dataset(cheetah, "narrow", n_steps=n_logged, seed=seed)
shared = {"seed": seed, "n_seeds": n_seeds, "device": device, "gamma": discount, "polyak": polyak}
shared |= {"hidden_sizes": hidden_sizes, "batch_size": batch_size, "learning_rate": learning_rate}
shared |= {"entropy_in_backup": False, "learn_entropy_weight": False, "layer_norm": False}
penalized = shared | {"alpha": alpha, "n_action_samples": n_action_samples, "cloning_weight": 0}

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

# %%
ceiling, logged_return = 20 / (1 - discount), log.returns().mean().item()
lines = [("sac", "-"), ("cql", "-"), ("cql", "--"), ("cql", ":"), ("bc", "-")]

fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.9))
for (name, curve), (method, dashes) in zip(curves.items(), lines, strict=True):
    median, look = curve.groupby("step").median(), {"color": plots.color(method), "ls": dashes}
    left.plot(median.score, **look, label=name)
    if "q_policy" in median:
        right.semilogy(median.q_policy.abs(), **look)
left.axhline(logged_return, color=plots.color("behavior"), lw=1, label="the logged runner")
right.axhline(ceiling, color="k", ls=":", lw=1, label="ceiling on any true value")
left.set(title="How well it does", xlabel="updates", ylabel="true return")
right.set(title="How well it thinks it does", xlabel="updates", ylabel="$|Q|$ of its own actions")
fig.legend(loc="outside lower center", ncols=4)
plt.show()

# %% [markdown]
# A cheetah that trips loses the rest of its episode, so the two episodes behind each point make a
# jagged curve. We score the last policies on ten. Beside $Q$ we put what it should be near, the
# discounted value of earning the log's mean reward for ever.

# %% tags=["nbval-ignore-output"]
last = pd.DataFrame({name: c[c.step == steps].median() for name, c in curves.items()}).T
final = pd.Series(
    {name: np.mean([true_return(p, 10) for p in run.policies()]) for name, run in runs.items()}
)
logged_value = log.reward.mean() / (1 - discount)
record(final_return=final, logged_return=logged_return, tolerance=2000)
record(q=last.q_policy.drop(["SAC", "cloning"]), logged_value=logged_value, tolerance=100)
record(last_lagrange_alpha=last.penalty_weight["CQL(H), Lagrange"], tolerance=2, digits=2)

q_sac, q_cql = last.q_policy[["SAC", "CQL(H)"]]
share, full = final / logged_return, {"needs_full_size": True}
claim("SAC's Q is over 10 times the ceiling", q_sac / ceiling, above=10, **full)
claim("SAC earns under a fifth of the logged return", share["SAC"], below=0.2, **full)
claim("CQL(H)'s Q is positive and under the ceiling", q_cql, above=0, below=ceiling, **full)
claim("CQL(H) recovers most of the logged return", share["CQL(H)"], above=0.5, **full)

# %% [markdown]
# One term in the critic's loss has turned a divergence into a runner about as good as the log's.
# The values stay near what the log earns, and typically a little below it.
#
# Keep two things in proportion. Plain cloning does as well here, as it should on the log of a
# single good policy. What CQL has shown is that a value-based learner can *survive* such a log, and
# it can gain only where the log offers a choice. And the Lagrange form does
# not abolish tuning. It trades $\alpha$ for $\tau$, whose scale depends on the task and on the
# number of draws. We set $\tau$ a little above the penalty that the fixed $\alpha$ reaches, so the
# weight first rises and then sinks to the little that holds the budget. With a budget that is
# always met, it would decay to nothing and leave us with SAC.
#
# Here are two harder logs, in longer runs. These results are **stored**: the same bare learners
# with $\alpha = 1$, and the last policy of each of three seeds, with a 95% interval.

# %%
record(stored_long_runs=long_runs(["bc", "sac", "cql"]))

# %% [markdown]
# On the medium log CQL's `q` is close to the log's own value, a tenth of its return, and the
# cheetah runs at least as well as the logged one. On the mixed log the values are as sober, and the
# cheetah barely moves. The penalty pulls towards *all* the logged actions, half of which are
# random, and here plain SAC does better. Like the leashes of chapter 5, $\alpha$ has to suit the
# log.
#
# ## Summary
#
# - Pushing $Q$ down under $\mu$ is evaluation with $\alpha\mu/\pi_b$ taken off the reward. It
#   bounds $Q$ at every pair.
# - Pushing up on the data as well gives a tighter bound, but on $V$ alone, and only for the policy
#   $\mu$. Its cost is the $\chi^2$ divergence from the log.
# - With sampled backups, both need $\alpha$ to outweigh the sampling error.
# - An adversarial $\mu$ turns the penalty into a log-sum-exp: the cross-entropy of the logged
#   action.
# - With networks nothing is guaranteed, but this one term is the difference between a critic that
#   diverges and a robot that runs.
#
# CQL distrusts whatever the log lacks. The next part tries to fill some of it in, by learning a
# model of the world.
#
# ## Exercises
#
# **1. Derive.** Some implementations leave the $\frac12$ off the squared error. Show that this is
# the same as halving $\alpha$, and check it on the lopsided example.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# alpha penalty + error^2 is twice (alpha/2) penalty + error^2 / 2, and has the same minimum.
q = torch.zeros_like(lopsided, requires_grad=True)
for _ in range(300):
    loss = q.logsumexp(0) - lopsided @ q + lopsided @ q**2
    q.data -= 0.5 * torch.autograd.grad(loss, q)[0]
q = q.detach()
torch.testing.assert_close(q, shift.conservative_step(0 * q, lopsided, alpha=0.5))
record(without_the_half=pd.Series(q.tolist(), index=["common", "rare"]))

# %% [markdown]
# **2. Break.** Try to solve the CQL(H) step by substitution: start from $Q = 0$, and put the
# current $Q$ into the right-hand side again and again. For which $\alpha$ does it work on the
# lopsided example?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
misses = {}
for weight in 0.1, 0.3, 1.0, 3.0:
    q = torch.zeros_like(lopsided)
    for _ in range(200):
        q = -weight * (q.softmax(0) / lopsided - 1)
    solved = shift.conservative_step(0 * q, lopsided, alpha=weight)
    misses[weight] = (q - solved).abs().max().item()

# A change in Q comes back reversed, and multiplied by alpha mu_1 mu_2 / (0.9 * 0.1). Once that
# factor exceeds 1 at the solution, the iterates swing from side to side. Rare actions make it
# large.
record(miss_by_alpha=pd.Series(misses), digits=2)

# %% [markdown]
# **3. Break.** Version 2 bounds $V^\pi$ when $\mu = \pi$. In the small random MDP, find a $\mu$ for
# which it *over*estimates the value of the target in every state.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Push down only on the action that the target favors least, relative to the log. Then the mean
# penalty is alpha (min_a pi / pi_b - 1), which is negative: pessimism aimed at the wrong place is
# optimism.
elsewhere = mdp.greedy(-target / behavior)
q = shift.conservative_values(
    world, target, behavior, alpha=0.2, gamma=gamma, version=2, push=elsewhere
)
record(least_overestimate=(target * (q - q_true)).sum(-1).min())

# %% [markdown]
# **4. Derive.** In one state, a common action (90% of the log) pays 0 and a rare one pays 1. Show
# that greedy CQL(H) takes the better action only if $\alpha < 1/(0.5/0.1 - 0.5/0.9) = 0.225$. Does
# the answer depend on the size of the log?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# At the tipping point the two values are equal, so softmax(Q) = (1/2, 1/2). Put that in the step.
# Only frequencies appear. A million rows would prove the rare action better, and CQL with the same
# alpha would still refuse it: alpha has to shrink as the log grows.
pays = lopsided.new_tensor([0.0, 1.0])
choices = {
    a: shift.conservative_step(pays, lopsided, alpha=a).argmax().item() for a in (0.22, 0.23)
}
record(action_by_alpha=pd.Series(choices))

# %% [markdown]
# **5. Implement.** CQL($\rho$) is often coded as the mean of $Q$ under weights proportional to
# $p\, e^Q$. Check that this has the gradient of $\log \mathbb{E}_p\, e^Q$ only if the weights are
# held constant.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
q = lopsided.new_tensor([0.0, 3.0]).requires_grad_()
tilted = (q + lopsided.log()).softmax(0)
penalties = {
    "log E exp Q": (q + lopsided.log()).logsumexp(0),
    "weights detached": tilted.detach() @ q,
    "weights not detached": tilted @ q,
}
# Left attached, the weights give a negative gradient to the low value: it is pushed up.
gradients = {name: torch.autograd.grad(x, q)[0].tolist() for name, x in penalties.items()}
record(gradients=pd.DataFrame(gradients).T, digits=3)

# %% [markdown]
# ## References
#
# - Choudhary, K., Gupta, D. and Thomas, P. S. (2024). ICU-Sepsis: a benchmark MDP built from real
#   medical data. *Reinforcement Learning Conference*.
# - Haarnoja, T. et al. (2018). Soft actor-critic algorithms and applications. arXiv:1812.05905.
# - Kumar, A., Zhou, A., Tucker, G. and Levine, S. (2020). Conservative Q-learning for offline
#   reinforcement learning. arXiv:2006.04779. Note: our versions 1 to 3 are its equations 1 to 3. We
#   keep the factor $1/K$ in the sampled integral, which shifts the threshold $\tau$ and nothing
#   else.

# %%
conclude()
