# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # MDP basics
#
# A hospital holds ten years of records: the state each patient was in, what the doctors did, and
# who went home. Could those records alone tell us of a better way to treat the next patient?
#
# That is the question of *offline reinforcement learning*. This chapter builds the vocabulary to
# ask it precisely. You will value a policy and find the best one when the world is known, learn by
# trial and error when it is not, and then watch the same learning rule fail when trials are
# forbidden and only a log is left.
#
# Needs: probability, a little linear algebra, Python. Reading time: 40 minutes.

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_runs: int = 100  # independent learners on the cliff
n_episodes: int = 500  # episodes for each learner
epsilon: float = 0.1  # how often a learner acts at random
step_size: float = 0.5
n_logged: int = 1000  # episodes in each frozen log
n_updates: int = 60000  # updates on a frozen log

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from orlbook import mdp, plots, tasks
from orlbook.book import claim, conclude, record, setup

device = setup("01_mdp_basics", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# Two helpers appear throughout the book. `record` shows a result and keeps it for batch runs.
# `claim` states something that the text asserts, measures it, and says whether it held.
#
# ## The agent and its environment
#
# Decisions come in a loop. At step $t$ an *agent* sees the *state* $s_t$ of its environment and
# chooses an *action* $a_t$. The environment pays a *reward* $r_t$ and moves to the state $s_{t+1}$.

# %%
fig, ax = plt.subplots(figsize=(5.5, 2.4))
plots.agent_loop(ax)
plt.show()

# %% [markdown]
# A **Markov decision process** (MDP) makes one assumption about this loop: the state is all that
# matters. Given $s_t$ and $a_t$, the earlier past says nothing more about what comes next. Three
# tables then describe the whole environment:
#
# - $d_0(s)$, the probability of starting in state $s$;
# - $P(s' \mid s, a)$, the probability that action $a$ in state $s$ leads to $s'$;
# - $r(s, a)$, the expected reward for that action.
#
# The agent is a fourth table, its **policy** $\pi(a \mid s)$: the probability of choosing $a$ in
# $s$. One pass through the loop, from a start state until it stops, is an **episode**. It stops
# when it enters a *terminal* state, or when a time limit, the *horizon*, runs out.
#
# Our first example is a 5 × 5 grid from Sutton and Barto (2018). The agent moves up, right, down or
# left, for ever. Walking into the edge costs 1. Two cells in the top row are special: from the
# second, any action pays 10 and drops the agent to the bottom row; from the fourth, any action pays
# 5 and drops it two rows. Here are a few steps of a policy that moves at random. Cells are
# numbered row by row from 0.

# %%
grid = tasks.jump_grid().to(device)
uniform = grid.uniform_policy()

walk = tasks.collect(grid, uniform, 1, rng, horizon=6)
walk.to_frame()[["t", "state", "action", "reward", "next_state", "behavior_prob"]]

# %% [markdown]
# A table like this is a **log**, and from the next chapter on it is all that we will have. The last
# column is the probability with which the policy chose the logged action.
#
# ## What a policy is worth
#
# We score an episode by its **return**, $G = \sum_{t \ge 0} \gamma^t r_t$. The *discount*
# $\gamma \in [0, 1]$ says how much less a reward counts for coming one step later. You can also
# read it as a chance $1 - \gamma$ that the world ends at each step, so that the agent looks about
# $1/(1-\gamma)$ steps ahead.
#
# The **value** of a state is the return to expect from there, and the **action value** fixes the
# first action too:
#
# $$
# V^\pi(s) = \mathbb{E}_\pi\Big[\sum_{k \ge 0} \gamma^k r_{t+k} \,\Big|\, s_t = s\Big],
# \qquad
# Q^\pi(s, a) = \mathbb{E}_\pi\Big[\sum_{k \ge 0} \gamma^k r_{t+k} \,\Big|\, s_t = s,\ a_t = a\Big].
# $$
#
# The worth of the policy as a whole is the value of where it starts,
# $J(\pi) = \sum_s d_0(s) V^\pi(s)$.
#
# These infinite sums have a short description. Split off the first reward. What remains is $\gamma$
# times the same sum begun at the next state, and by the Markov assumption its expectation depends
# on that state alone. So
#
# $$
# Q^\pi(s, a) = r(s, a) + \gamma \sum_{s'} P(s' \mid s, a)\, V^\pi(s'),
# \qquad
# V^\pi(s) = \sum_a \pi(a \mid s)\, Q^\pi(s, a).
# $$
#
# This is the **Bellman expectation equation**: *value now is reward plus discounted value next*. It
# is linear. Average the rewards and the transitions over the policy's actions, to get a vector
# $r_\pi$ and a state-to-state matrix $P_\pi$. Then $V^\pi = r_\pi + \gamma P_\pi V^\pi$, that is,
#
# $$
# V^\pi = (I - \gamma P_\pi)^{-1} r_\pi .
# $$
#
# In code that is three lines. We check them against the library, and use the library from then on.

# %%
gamma = 0.9
identity = torch.eye(grid.n_states, dtype=torch.float64, device=device)

p_pi = torch.einsum("sa,sat->st", uniform, grid.transitions)
r_pi = (uniform * grid.mean_rewards).sum(-1)
v_uniform = torch.linalg.solve(identity - gamma * p_pi, r_pi)

torch.testing.assert_close(v_uniform, mdp.state_values(grid, uniform, gamma=gamma))

# %% [markdown]
# ## The best policy
#
# Suppose that we already knew the best value $V^*$ of every next state. The best action now would
# be the one with the highest reward plus discounted next value. So the average over actions becomes
# a maximum, and we have the **Bellman optimality equation**:
#
# $$
# Q^*(s, a) = r(s, a) + \gamma \sum_{s'} P(s' \mid s, a) \max_{a'} Q^*(s', a').
# $$
#
# A policy that is *greedy* for $Q^*$, always taking an action with the highest value, is optimal.
#
# The maximum makes the equation nonlinear, but it suggests an algorithm. **Value iteration** starts
# from any guess and applies the right-hand side, a *backup*, again and again. If two guesses differ
# by at most $\delta$ anywhere, their backups differ by at most $\gamma\delta$, because neither an
# average nor a maximum can widen a gap. Take $Q^*$ itself as one of the two, and you see that the
# error shrinks by the factor $\gamma$ at each backup.

# %%
q = torch.zeros_like(grid.mean_rewards)
for _ in range(300):
    q = grid.mean_rewards + gamma * grid.transitions @ q.amax(-1)

by_values = mdp.value_iteration(grid, gamma=gamma)
torch.testing.assert_close(q, by_values.q)

# %%
best_actions = by_values.q > by_values.v[:, None] - 1e-9

fig, (left, right) = plt.subplots(1, 2, figsize=(7.4, 3.9))
plots.grid_values(left, v_uniform.view(5, 5))
plots.grid_values(right, by_values.v.view(5, 5), actions=best_actions)
left.set_title("Value of moving at random")
right.set_title("Best value, and the best moves")
plt.show()

# %% [markdown]
# Look at the cell that pays 10. Under the random policy it is worth *less* than 10, because it
# drops the agent beside the bottom edge, where random moves lose money. Under the best policy it is
# worth far more, because the agent walks straight back and collects again. A value belongs to a
# state *and* a policy. Much of this book is about the trouble that follows when data come from one
# policy and the question is about another.
#
# Sutton and Barto print both tables, to one decimal. Ours should round to theirs.

# %%
published_uniform = [
    [3.3, 8.8, 4.4, 5.3, 1.5],
    [1.5, 3.0, 2.3, 1.9, 0.5],
    [0.1, 0.7, 0.7, 0.4, -0.4],
    [-1.0, -0.4, -0.4, -0.6, -1.2],
    [-1.9, -1.3, -1.2, -1.4, -2.0],
]
gap = (v_uniform.view(5, 5) - v_uniform.new_tensor(published_uniform)).abs().max()
claim("The random policy's 25 gridworld values round to the published ones", gap, below=0.05)

# %%
published_best = [
    [22.0, 24.4, 22.0, 19.4, 17.5],
    [19.8, 22.0, 19.8, 17.8, 16.0],
    [17.8, 19.8, 17.8, 16.0, 14.4],
    [16.0, 17.8, 16.0, 14.4, 13.0],
    [14.4, 16.0, 14.4, 13.0, 11.7],
]
gap = (by_values.v.view(5, 5) - v_uniform.new_tensor(published_best)).abs().max()
claim("The 25 optimal gridworld values round to the published ones", gap, below=0.05)

# %% [markdown]
# ### Policy iteration
#
# A second algorithm takes bigger steps. **Policy iteration** values the current policy exactly,
# with the linear solve, and then replaces it by the policy that is greedy for those values. This
# cannot hurt. Acting greedily for one step and then following the old policy is at least as good as
# the old policy; so is doing it for two steps, and so on for ever. There are finitely many greedy
# policies, so the improvements must stop, and when they do the optimality equation holds.

# %%
by_policies = mdp.policy_iteration(grid, gamma=gamma)
solutions = {"value iteration": by_values, "policy iteration": by_policies}
errors = {name: (s.history - by_policies.v).abs().amax(-1).cpu() for name, s in solutions.items()}
k = np.arange(1, 61)

fig, ax = plt.subplots()
guarantee = by_policies.v.max().item() * gamma**k
ax.plot(k, guarantee, color="0.85", lw=8, label=r"the guarantee, $\gamma^k \max V^*$")
for name, error in errors.items():
    ax.plot(k[: len(error)], error[:60], "o-", markersize=3, label=name)
ax.set(xlabel="iteration $k$", ylabel="largest error in $V$")
ax.legend()
plt.show()
record(policy_iterations=len(by_policies.history))

# %% [markdown]
# Value iteration closes in just as fast as guaranteed. Policy iteration lands on the answer after
# a handful of costlier steps. Both rest on one move: look at *every* action's value and take the
# largest. Remember that move. It is safe here because every value is computed from the true $P$.
#
# ## Where a policy spends its time
#
# Values look forward from each state. There is a second way to compute $J$, which looks at where
# the policy goes. Let $d_t$ be the distribution of the state at step $t$. The **occupancy** mixes
# those distributions with discounted weights that sum to one:
#
# $$
# d^\pi = (1-\gamma) \sum_{t \ge 0} \gamma^t d_t = (1-\gamma)\,(I - \gamma P_\pi^\top)^{-1} d_0 .
# $$
#
# The second form follows from $d_{t+1} = P_\pi^\top d_t$ and the geometric series. Since
# $J = \sum_t \gamma^t\, d_t \cdot r_\pi$, the worth of a policy is the mean reward under its
# occupancy, times the number of steps that count:
#
# $$
# J(\pi) = \frac{1}{1-\gamma} \sum_s d^\pi(s)\, r_\pi(s).
# $$

# %%
d_uniform = (1 - gamma) * torch.linalg.solve(identity - gamma * p_pi.T, grid.start)
torch.testing.assert_close(d_uniform, mdp.occupancy(grid, uniform, gamma=gamma))

record(from_values=grid.start @ v_uniform, from_occupancy=d_uniform @ r_pi / (1 - gamma))

# %%
d_best = mdp.occupancy(grid, by_policies.policy, gamma=gamma)

fig, (left, right) = plt.subplots(1, 2, figsize=(7.4, 3.9))
plots.grid_values(left, 100 * d_uniform.view(5, 5), limits=(0, 100 * d_best.max().item()))
plots.grid_values(right, 100 * d_best.view(5, 5), limits=(0, 100 * d_best.max().item()))
left.set_title("Occupancy of the random policy (%)")
right.set_title("Occupancy of a best policy (%)")
plt.show()

# %% [markdown]
# Both policies start anywhere with equal probability, yet they live in different worlds. The random
# one is spread over the grid, and the best one runs up the second column again and again. A log is
# a sample from one such picture. What it can teach about another policy depends on how well the two
# pictures overlap.
#
# > **Common mistakes.** Test a formula on the smallest MDP: one state that pays 1 at every step,
# > with $\gamma = 0.9$. Its value is 10 and its occupancy is 1. Starting the sum at $k = 1$ gives
# > 9. Writing $1/(1-\gamma)$ in front of the occupancy gives a "distribution" of mass 100.
# > Forgetting to divide the mean reward by $1-\gamma$ gives $J = 1$. And an episode of $H$ steps
# > has the rewards $r_0, \dots, r_{H-1}$: summing up to $t = H$ counts one too many.

# %%
tiny = tasks.one_state((1.0, 1.0)).mdp
discounts = gamma ** np.arange(500)
value = mdp.expected_return(tiny, tiny.uniform_policy(), gamma=gamma).item()
mass = mdp.occupancy(tiny, tiny.uniform_policy(), gamma=gamma).sum().item()
three_steps = mdp.expected_return(tiny, tiny.uniform_policy(), gamma=gamma, horizon=3).item()

slips = {
    "value, summed from k = 1": (value, discounts[1:].sum()),
    "occupancy, with 1 / (1 - gamma)": (mass, discounts.sum() / (1 - gamma)),
    "value, as the mean reward": (value, mass * 1.0),
    "three steps, summed to t = 3": (three_steps, discounts[:4].sum()),
}
record(slips=pd.DataFrame(slips, index=["right", "wrong"]).T)

# %% [markdown]
# ## Learning by trial and error
#
# So far we have been handed $P$ and $r$. Without them an agent can still act, and each step
# $(s, a, r, s')$ is one sample of the right-hand side of a Bellman equation. *Temporal-difference*
# learning nudges a table $Q$ a fraction $\eta$, the step size, towards that sample:
#
# $$
# Q(s, a) \leftarrow Q(s, a) + \eta\,\big[\,y - Q(s, a)\,\big].
# $$
#
# The target $y$ contains the table's own estimate for the next state. Leaning on one estimate to
# improve another is called *bootstrapping*. The two Bellman equations give two algorithms:
#
# - **SARSA** samples the expectation equation: $y = r + \gamma\, Q(s', a')$, where $a'$ is the
#   action that the agent really takes next.
# - **Q-learning** samples the optimality equation: $y = r + \gamma \max_{a'} Q(s', a')$, whatever
#   the agent does next.
#
# If $s'$ is terminal, $y$ is just $r$. An episode that is merely cut short by a time limit is
# different: the world would have gone on, so the bootstrap stays. Logs keep the two apart, as
# `terminated` and `truncated`.
#
# To learn about an action the agent has to try it. Both learners *explore* by acting at random with
# probability $\varepsilon$, and greedily otherwise. We put them on a cliff edge. Each step costs 1,
# a step over the edge costs 100 and leads back to the start, and there is no discount. The shortest
# path takes 13 steps, right along the edge.
#
# Predict first: which learner earns more?

# %%
cliff = tasks.cliff_walking().to(device)
options = {"n_runs": n_runs, "n_episodes": n_episodes, "epsilon": epsilon, "step_size": step_size}
learned = {
    "sarsa": mdp.sarsa(cliff, rng, gamma=1.0, **options),
    "q_learning": mdp.q_learning(cliff, rng, gamma=1.0, **options),
}


def greedy_return(q):
    """The exact return of acting greedily. A walk that is still going after 100 steps is cut."""
    return mdp.expected_return(cliff, mdp.greedy(q), gamma=1.0, horizon=100).item()


greedy_returns = {
    name: np.array([greedy_return(q) for q in run.q]) for name, run in learned.items()
}

# %%
fig, (top, bottom) = plt.subplots(2, 1, figsize=(6.4, 5.4), height_ratios=(2, 3))
for offset, (name, run) in zip((-0.08, 0.08), learned.items(), strict=True):
    typical = run.q[np.argsort(greedy_returns[name], kind="stable")[n_runs // 2]]
    path = tasks.collect(cliff, mdp.greedy(typical), 1, rng, horizon=100)
    plots.cliff_path(top, torch.cat([path.state, path.next_state[-1:]]), name, offset=offset)
    plots.band(bottom, np.arange(1, n_episodes + 1), run.returns, name, lw=1)
top.set_title("The greedy path of the median run")
bottom.set_title(f"Reward while learning: mean of {n_runs} runs ± 2 standard errors")
bottom.set(xlabel="episode", ylabel="return", ylim=(-120, 0))
bottom.legend(loc="lower right")
plt.show()

# %%
late = {name: run.returns[:, n_episodes // 2 :].mean(-1).cpu() for name, run in learned.items()}
table = {
    plots.label(name): {
        "return while learning": late[name].mean(),
        "standard error": late[name].std() / n_runs**0.5,
        "median greedy return": np.median(greedy_returns[name]),
        "share on the shortest path": np.mean(greedy_returns[name] == -13),
    }
    for name in learned
}
record(cliff=pd.DataFrame(table), digits=3)

# %%
claim(
    "On the cliff, over 95% of Q-learning runs end with the 13-step path",
    np.mean(greedy_returns["q_learning"] == -13),
    above=0.95,
    needs_full_size=True,
)
claim(
    "On the cliff, SARSA earns over 10 more per episode in the second half of learning",
    late["sarsa"].mean() - late["q_learning"].mean(),
    above=10,
    needs_full_size=True,
)

# %% [markdown]
# Q-learning finds the best path and earns less. Its maximum assumes that the next action will be
# the best one, so it learns to hug the edge, and then its own random steps throw it over. SARSA's
# target includes those random steps. It learns the value of the clumsy policy that it really
# follows, and keeps its distance. With a fixed $\varepsilon$ it never reaches $Q^*$; for that,
# exploration has to fade.
#
# ## On-policy, off-policy, offline
#
# The two learners differ in how they *use* data. SARSA is **on-policy**: it learns about the policy
# that is acting. Q-learning is **off-policy**: it learns about one policy, the greedy one, from
# data written by another. We call the policy that writes the data the **behavior policy** $\pi_b$,
# and the one that we want to know about the **target policy** $\pi_e$.
#
# A separate question is how data are *generated*. Both learners were *online*: they could always go
# and get more. In **offline** learning the log was written in the past, and that is all there is.

# %%
fig, axes = plt.subplots(1, 3, figsize=(8, 3))
for ax, regime in zip(axes, ("on-policy", "off-policy", "offline"), strict=True):
    plots.data_regime(ax, regime)
plt.show()

# %% [markdown]
# Only one arrow is missing on the right. And since Q-learning does not care who wrote its data, it
# looks as if it should work offline unchanged. Let us try.
#
# We freeze two logs. The *narrow* one comes from a careful expert who always takes the same safe
# route along the top, in 17 steps. The *broad* one comes from the same expert acting at random
# three times in four. The narrow log is by far the better behaved. Which is the better to learn
# from?

# %%
up, right, down = 0, 1, 2
row, column = np.divmod(np.arange(48), 12)
route = np.where(column == 11, down, np.where(row == 0, right, up))
expert = torch.as_tensor(np.eye(4)[route], device=device)

behaviors = {"narrow": expert, "broad": 0.25 * expert + 0.75 * cliff.uniform_policy()}
logs = {
    name: tasks.collect(cliff, pi, n_logged, rng, horizon=100) for name, pi in behaviors.items()
}
sizes = {"n_states": 48, "n_actions": 4, "n_updates": n_updates, "n_runs": n_runs}
offline = {
    name: mdp.offline_q_learning(log, rng, gamma=1.0, step_size=step_size, **sizes)
    for name, log in logs.items()
}

# %%
start = 36
table = {
    f"{name} log": {
        "return in the log": logs[name].returns().mean(),
        "pairs in the log, of 148": len((4 * logs[name].state + logs[name].action).unique()),
        "return that Q promises": q[:, start].amax(-1).median(),
        "true return, 100 steps": np.median([greedy_return(table) for table in q]),
    }
    for name, q in offline.items()
}
outcome = pd.DataFrame(table).map(float)
record(offline=outcome, digits=3)

# %%
truth, promise = outcome.loc["true return, 100 steps"], outcome.loc["return that Q promises"]
claim(
    "From the narrow log, Q-learning promises over 80 more than its policy earns",
    promise["narrow log"] - truth["narrow log"],
    above=80,
)
claim(
    "From the broad log, the same Q-learning beats the expert's return of -17",
    truth["broad log"],
    above=-17,
    needs_full_size=True,
)

# %% [markdown]
# The table gives medians over the runs. From the broad log, a record of disasters, Q-learning finds
# a better path than the expert's. From the expert's own log it learns a policy that never arrives,
# and believes that policy to be better than any that exists. The values at the start state show
# why.

# %%
true_q = mdp.policy_iteration(cliff, gamma=1.0).q[start]
at_start = {"optimal": true_q, **{f"{name} log": q[0, start] for name, q in offline.items()}}
moves = ["up", "right (the cliff)", "down", "left"]
record(q_at_start=pd.DataFrame({k: q.tolist() for k, q in at_start.items()}, index=moves), digits=3)

# %% [markdown]
# The expert never stepped off the cliff, so the narrow log holds no evidence that doing so is bad.
# That entry keeps its initial value of zero, and zero beats every real value here. The maximum in
# the target picks such entries at *every* state, so even the value of the logged action is wrong.
# The greedy policy then does the one thing that nobody ever did.
#
# The broad log works only because it holds *every* pair: cut `n_logged` until one is missing, and
# it can fail in the same way. Online, this error is harmless and even useful: the agent tries the
# overrated action, falls, and corrects the table. **Offline, nothing corrects it.** A table lets us
# patch the problem by starting from a gloomy guess (exercise 4). A neural network has no separate
# entry to set: it makes up values for unseen actions, some of them high, and the maximum finds
# those.
#
# ## Why learn offline at all?
#
# Because trials can be
#
# - **costly.** Teaching robots to grasp has taken hundreds of thousands of real attempts, over
#   months (Levine et al., 2018; Kalashnikov et al., 2018), and learning to push and grasp together
#   takes hours of robot time even with care (Zeng et al., 2018). In education and in health care,
#   one episode is a pupil's term or a patient's stay.
# - **dangerous.** A car cannot explore at random (Yurtsever et al., 2020), and neither can a doctor
#   (Gottesman et al., 2018, 2019).
# - **needed in bulk.** In advertising and recommendation a click is so rare that comparing two
#   policies takes a great deal of traffic, while old logs lie unused.
#
# ### A real example: treating sepsis
#
# ICU-Sepsis (Choudhary, Gupta and Thomas, 2024) is an MDP estimated from intensive-care records. A
# state is one of 713 clusters of vital signs and laboratory results. An action is one of 25
# combinations of doses of intravenous fluids and of drugs that raise blood pressure. The only
# reward is 1 for surviving, and there is no discount, so $J$ is the probability of survival.
#
# It also comes with the clinicians' own policy. With the model in hand, everything in this chapter
# applies. We find the worst policy by negating the rewards.

# %%
sepsis = tasks.icu_sepsis(device=device)
icu = sepsis.mdp
inverted = mdp.MDP(icu.transitions, -icu.mean_rewards, icu.start, icu.terminal)
policies = {
    "random": icu.uniform_policy(),
    "clinicians": sepsis.clinicians,
    "optimal": mdp.policy_iteration(icu, gamma=1.0).policy,
    "worst": mdp.policy_iteration(inverted, gamma=1.0).policy,
}
survival = {name: mdp.expected_return(icu, pi, gamma=1.0).item() for name, pi in policies.items()}
stay = {name: mdp.visits(icu, pi).sum().item() for name, pi in policies.items()}
ours = pd.DataFrame({"survival": survival, "steps": stay})
record(sepsis=ours)

# %%
published = pd.DataFrame(
    {"survival": [0.78, 0.78, 0.88], "steps": [9.45, 9.22, 10.99]},
    index=["random", "clinicians", "optimal"],
)
gaps = (ours - published).abs().max()
claim("ICU-Sepsis survival rates round to the authors' table", gaps["survival"], below=0.005)
claim("ICU-Sepsis episode lengths are within 0.02 of the authors' table", gaps["steps"], below=0.02)

# %%
patients = ~icu.terminal
sofa = sepsis.sofa[patients].round().clamp(2, 13).cpu()

fig, ax = plt.subplots()
for name, look in ("optimal", "target"), ("clinicians", "behavior"), ("worst", "truth"):
    v = pd.Series(mdp.state_values(icu, policies[name], gamma=1.0)[patients].cpu())
    ax.plot(v.groupby(sofa.numpy()).mean(), "o-", color=plots.color(look), label=name)
ax.set_xlabel("organ-failure (SOFA) score of the state; the ends include all beyond")
ax.set_ylabel("mean probability of survival")
ax.legend()
plt.show()

# %% [markdown]
# Sicker patients fare worse under every policy, as they should, and the choice of policy matters
# most for them. But should we believe that the optimal policy would save so many more lives? Notice
# something odd in the table: *random* dosing does as well as the clinicians. That is a warning
# about the model, not a fact about medicine.

# %%
seen = sepsis.admissible[patients]
record(pairs=seen.numel(), seen_often_enough=seen.sum(), share=seen.double().mean())

# %% [markdown]
# The records held enough cases for only about one pair of state and action in eight. The authors
# gave every other action the *average* outcome of the well-recorded ones. So in this model a
# reckless dose is average, never fatal. The optimal policy, for its part, is free to exploit any
# luck in the counts. The model also assumes that a cluster captures all that the doctors knew,
# which it does not.
#
# We will use ICU-Sepsis because it has the size, the sparsity and the rare rewards of a real
# problem and we can still compute exact answers in it. Episodes drawn from it are simulated. **It
# is a benchmark, not clinical evidence.**
#
# ## Four difficulties
#
# Taking away that one arrow causes four problems, and they are the plan of this book.
#
# 1. **No exploration.** What the log never tried cannot be learned, only avoided. Chapter 10 asks
#    how to collect a log that will be worth having.
# 2. **Evaluation is hard.** We cannot run a policy to see how good it is. Chapters 2 and 3 estimate
#    its value from the log, and chapter 11 does so for a log of your own.
# 3. **Distribution shift.** A new policy asks about actions and states that the log hardly covers,
#    as on the cliff. Chapter 4 shows the failure in deep learners; chapters 5 to 8 give the
#    remedies.
# 4. **Many samples.** Even with good features and well-spread data, the number of episodes needed
#    can grow exponentially with the horizon. Chapter 9 shows when.
#
# ## Summary
#
# - An MDP is $d_0$, $P$ and $r$. A policy's values solve a linear Bellman equation, and the best
#   values solve one with a maximum in it.
# - $J$ can be computed backwards, from values, or forwards, from the occupancy.
# - SARSA learns about the policy that acts. Q-learning learns about the greedy policy, from
#   anyone's data.
# - Off-policy is not enough for offline. A maximum seeks out overrated actions, and without new
#   trials nothing corrects them.
# - A log of good behavior can be a bad log to learn from. Coverage matters.
#
# Before we try to improve on a log, we had better be able to tell whether we have. That is the next
# chapter.
#
# ## Exercises
#
# **1. Derive.** Add a constant $c$ to every reward of the gridworld. Show that every value rises by
# $c/(1-\gamma)$, so that the best policy is unchanged. Why does the same shift change the best
# policy on the cliff? Try $c = 2$ on both, with $\gamma = 0.9$.


# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# The shift adds c (1 + gamma + gamma^2 + ...) to every return, but only if all episodes are equally
# long. On the cliff the agent decides when to stop; once each step pays, it never goes to the goal.
def shifted(world, c):
    return mdp.MDP(world.transitions, world.mean_rewards + c, world.start, world.terminal)


rise = mdp.value_iteration(shifted(grid, 2), gamma=gamma).v - by_values.v
torch.testing.assert_close(rise, torch.full_like(rise, 2 / (1 - gamma)))

loiterer = mdp.policy_iteration(shifted(cliff, 2), gamma=gamma).policy
record(grid_rise=rise.mean(), cliff_steps_of_1000=mdp.visits(cliff, loiterer, horizon=1000).sum())

# %% [markdown]
# **2. Implement.** With a horizon $H$, the best action depends on how many steps are left. Write
# *backward induction*: start from $V_H = 0$ and apply one backup for each of $t = H-1, \dots, 0$.
# In how many cells of the gridworld would it be a mistake to take an action that is best in the
# long run when only three steps are left?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
v = torch.zeros_like(grid.start)
for _ in range(3):
    q_now = grid.mean_rewards + gamma * grid.transitions @ v
    v = q_now.amax(-1)
torch.testing.assert_close(q_now, mdp.backward_induction(grid, gamma=gamma, horizon=3)[0])

# Near the smaller prize, with no time left to reach the larger, the agent should take what it can.
regrets = best_actions & (q_now < v[:, None] - 1e-9)
record(cells_where_the_plan_changes=regrets.any(-1).sum())

# %% [markdown]
# **3. Implement.** Q-learning's poor return on the cliff can be computed with no learning at all.
# Value the $\varepsilon$-greedy policy for $Q^*$ exactly, and do the same for the careful expert's
# route with the same share of random steps. At about which $\varepsilon$ does the long way round
# start to pay?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
q_star = mdp.policy_iteration(cliff, gamma=1.0).q.round(decimals=9)


def compare_routes(noise):
    safe = (1 - noise) * expert + noise * cliff.uniform_policy()
    routes = {"edge": mdp.epsilon_greedy(q_star, noise), "long way": safe}
    return {name: mdp.expected_return(cliff, pi, gamma=1.0).item() for name, pi in routes.items()}


# The four extra steps pay for themselves once one or two steps in a hundred are random.
record(routes=pd.DataFrame({e: compare_routes(e) for e in (0.0, 0.01, 0.02, 0.1)}).T, digits=3)

# %% [markdown]
# **4. Repair, then break.** Run Q-iteration on the narrow log with every entry starting at $-1000$
# rather than 0. What policy do you get? Can any starting value make it find the 13-step path?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
narrow = logs["narrow"]
q = torch.full_like(cliff.mean_rewards, -1000.0)
for _ in range(30):
    ahead = q[narrow.next_state].amax(-1) * ~narrow.terminated
    q[narrow.state, narrow.action] = narrow.reward + ahead

# Pessimism keeps the learner on the logged route, so it matches the expert. No starting value can
# reliably do better: the log would look exactly the same if the shorter path were a second cliff.
record(pessimistic_return=greedy_return(q))

# %% [markdown]
# **5. Break.** Treat the clinicians' log as a world of its own. Draw 2,000 episodes from
# ICU-Sepsis, count an MDP from them, and find its optimal policy, allowing only logged actions.
# Compare the survival that it promises with what it achieves in the true model.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
log = tasks.collect(icu, sepsis.clinicians, 2000, rng)
counts = torch.zeros_like(icu.transitions)
counts.index_put_((log.state, log.action, log.next_state), torch.ones_like(log.reward), True)
death = 713
counts[..., death] += counts.sum(-1) == 0  # an action never logged is assumed fatal
counted = mdp.MDP(counts / counts.sum(-1, keepdim=True), icu.rewards, icu.start, icu.terminal)
plan = mdp.policy_iteration(counted, gamma=0.999).policy

# An action tried once, on a patient who recovered, looks like a cure. Being pessimistic about
# unseen actions is not enough: rarely seen ones mislead too.
record(
    promised=mdp.expected_return(counted, plan, gamma=1.0, horizon=500),
    achieved=mdp.expected_return(icu, plan, gamma=1.0),
)

# %% [markdown]
# ## References
#
# - Choudhary, K., Gupta, D. and Thomas, P. S. (2024). ICU-Sepsis: a benchmark MDP built from real
#   medical data. *Reinforcement Learning Conference*.
# - Gottesman, O. et al. (2018). Evaluating reinforcement learning algorithms in observational
#   health settings. arXiv:1805.12298.
# - Gottesman, O. et al. (2019). Guidelines for reinforcement learning in healthcare. *Nature
#   Medicine* 25.
# - Kalashnikov, D. et al. (2018). Scalable deep reinforcement learning for vision-based robotic
#   manipulation. *CoRL*.
# - Levine, S. et al. (2018). Learning hand-eye coordination for robotic grasping with deep learning
#   and large-scale data collection. *International Journal of Robotics Research* 37.
# - Levine, S., Kumar, A., Tucker, G. and Fu, J. (2020). Offline reinforcement learning: tutorial,
#   review, and perspectives on open problems. arXiv:2005.01643.
# - Sutton, R. S. and Barto, A. G. (2018). *Reinforcement Learning: An Introduction*, second
#   edition. MIT Press. Note: the gridworld is example 3.5 and the cliff example 6.6.
# - Yang (2021). *Offline Reinforcement Learning*. Lecture, Peking University. Note: this book
#   follows its order of topics.
# - Yurtsever, E. et al. (2020). A survey of autonomous driving: common practices and emerging
#   technologies. *IEEE Access* 8.
# - Zeng, A. et al. (2018). Learning synergies between pushing and grasping with self-supervised
#   deep reinforcement learning. *IROS*.

# %%
conclude()
