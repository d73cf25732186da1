# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Stitching: when RL beats imitation
#
# Nearly every learner so far has had a critic, and most of our trouble came from it. [Chapter
# 5](05_policy_constraints.ipynb) had a way to do without one: find the best episodes in the log,
# and imitate them. That is supervised learning, with nothing to diverge. On the benchmark of this
# book it does about as well as most of the methods that we worked so hard for. So when is offline
# RL worth its trouble?
#
# You will find two answers. Dynamic programming can join good *parts* of bad episodes, and it can
# tell skill from luck. Then you will meet the trouble that imitation has with a logger of several
# habits, and a recent method that mends it.
#
# **Needs:** [chapter 5](05_policy_constraints.ipynb). **Reading time:** an hour and a quarter.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_trips: int = 2000  # episodes in the maze's log
steps: int = 1000  # updates of each learner
flow_steps: int = 2000  # updates on the log with two habits
n_seeds: int = 3  # learners of each kind in the maze
hidden_sizes: list[int] = [32, 32]

# %%
from collections import Counter, defaultdict

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

import orlbook
from orlbook import fitting, learners, plots, tasks
from orlbook.book import (
    agree,
    benchmark_scores,
    check,
    claim,
    conclude,
    figure,
    record,
    setup,
    solution,
)

device = setup("13_stitching", globals())
rng = np.random.default_rng(seed)
small = {"hidden_sizes": hidden_sizes, "batch_size": 128, "learning_rate": 3e-3, "polyak": 0.1}
small |= {"seed": seed, "device": device}

# %% [markdown]
# ## Three episodes
#
# A traveler can quit at the start, for a reward of 7. Or she can go to a middle state, by the left
# road, which pays 4, or by the right, which pays nothing. From the middle, left pays nothing and
# right pays 4. Nothing is random, and nothing is discounted.
#
# The log was written by three travelers, equally often. One always goes left, and earns 4. One
# always goes right, and earns 4. One quits, and earns 7. The best way is left and then right, for
# 8. *Nobody took it*, although each of its two steps is in the log.
#
# Putting such a way together from parts of different episodes is called **stitching**. We will ask
# four methods to do it.

# %%
world = {  # (state, action): the chance, the reward and the next state of each outcome
    ("start", "left"): [(1, 4, "middle")],
    ("start", "right"): [(1, 0, "middle")],
    ("start", "quit"): [(1, 7, "end")],
    ("middle", "left"): [(1, 0, "end")],
    ("middle", "right"): [(1, 4, "end")],
}
episodes = [  # each is a list of (state, action, reward)
    [("start", "left", 4), ("middle", "left", 0)],
    [("start", "right", 0), ("middle", "right", 4)],
    [("start", "quit", 7)],
]


def worth(policy, world, state="start", to_go=0):
    """The exact return of policy(state, to_go), which gives a weight to each action."""
    weights = policy(state, to_go) if state != "end" else {}
    return sum(
        weight / sum(weights.values()) * chance * (r + worth(policy, world, after, to_go - r))
        for action, weight in weights.items()
        for chance, r, after in world[state, action]
    )


# %% [markdown]
# ## Imitating the best
#
# **Filtered cloning** keeps the episodes whose return $G$ is at least some $g$, and clones them. By
# Bayes' rule, with probabilities taken in the log, its policy is
#
# $$
# \pi(a \mid s) \ \propto\ \pi_b(a \mid s)\, P(G \ge g \mid s, a). \tag{13.1}
# $$
#
# It throws most of the log away. **Return conditioning** keeps it all, and tells the policy how
# well each episode went. The **return-to-go** $g_t = r_t + r_{t+1} + \cdots$ is what an episode
# still earned from step $t$ on. We fit the action to the state *and* that number. With enough data
# the fit is
#
# $$
# \pi(a \mid s, g) = \pi_b(a \mid s)\, \frac{P(g \mid s, a)}{P(g \mid s)}. \tag{13.2}
# $$
#
# To act, we ask for a return, and after each step we take its reward off the request. Both methods
# are just counting.


# %%
def cloned(episodes, least=-np.inf):  # equation (13.1)
    kept = [steps for steps in episodes if sum(r for *_, r in steps) >= least]
    return lambda state, to_go: Counter(a for steps in kept for s, a, _ in steps if s == state)


def conditioned(episodes):  # equation (13.2)
    seen = defaultdict(Counter)
    for steps in episodes:
        for t, (state, action, _) in enumerate(steps):
            seen[state, sum(r for *_, r in steps[t:])][action] += 1
    return lambda state, to_go: seen[state, to_go]


# %% [markdown]
# Plain cloning earns 5. The best third of the log quits, and earns 7. Ask the conditioned policy
# for 4 or for 7, and it delivers just that. Ask it for 8, and (13.2) is $0/0$: no episode from the
# start ever earned 8. A table has no answer, and a network has whatever its generalization gives.

# %% [markdown]
# ## One step of improvement, or many
#
# A critic sees more, because it values a step by *where it leads*, and not by what happened next in
# that episode. The mildest use of one is **one-step RL** ([Brandfonbrener et al.,
# 2021](bibliography.md#brandfonbrener2021)). It estimates $Q^{\pi_b}$, the values of the logger
# itself, and improves on the logger once: greedily among the logged actions, or softly, by
#
# $$
# \pi(a \mid s) \ \propto\ \pi_b(a \mid s)\, \exp\big(Q^{\pi_b}(s, a) / \lambda\big). \tag{13.3}
# $$
#
# A high *temperature* $\lambda$ clones the log, and a low one is greedy. No value is ever asked of
# an action outside the log, and no error can feed back from the actor into the critic.
#
# > **Proposition 13.1 (one step is safe).** With the exact $Q^{\pi_b}$, both the greedy policy and
# > (13.3) have $J(\pi) \ge J(\pi_b)$.
#
# *Proof.* Both move probability towards higher $Q^{\pi_b}$, so
# $\sum_a \pi\, Q^{\pi_b} \ge V^{\pi_b}$ in every state. By the performance difference lemma of
# [chapter 1](01_mdp_basics.ipynb), $J(\pi) - J(\pi_b)$ is a sum of such advantages, with weights
# that are not negative. ∎
#
# Q-learning differs in one word. Where one-step RL takes the *mean* over the logged actions of the
# next state, it takes their *maximum*.


# %%
def greedy_by(combine, episodes):
    """Greedy in the Q whose backup `combine`s the values of the next state's rows."""
    rows = [
        (s, a, r, steps[t + 1][0] if t + 1 < len(steps) else "end")
        for steps in episodes
        for t, (s, a, r) in enumerate(steps)
    ]

    def q(state, action):
        return np.mean([r + v(after) for s, a, r, after in rows if (s, a) == (state, action)])

    def v(state):
        return combine([q(s, a) for s, a, *_ in rows if s == state] or [0])

    def policy(state, to_go):
        return {max((a for s, a, *_ in rows if s == state), key=lambda a: q(state, a)): 1}

    return policy


# %% tags=["hide-input"]
earned = pd.Series(
    {
        "cloning": worth(cloned(episodes), world),
        "cloning the best third": worth(cloned(episodes, 7), world),
        "conditioning on 4": worth(conditioned(episodes), world, to_go=4),
        "conditioning on 7": worth(conditioned(episodes), world, to_go=7),
        "one-step RL": worth(greedy_by(np.mean, episodes), world),
        "Q-learning": worth(greedy_by(max, episodes), world),
    }
)
record(earned=earned)
agree("Of the six, only Q-learning earns 8", earned.to_numpy(), [5, 7, 4, 7, 7, 8])
agree(
    "With no quitter in the log, one-step RL earns 8 too",
    worth(greedy_by(np.mean, episodes[:2]), world),
    8,
)

# %% [markdown]
# One-step RL values the left road at $4 + 2 = 6$, since it expects the logger to take over in the
# middle and to go wrong half of the time. So it quits, for 7. Q-learning plans for its *own* next
# choice, values the left road at 8, and takes it.
#
# Do not conclude that one-step RL never stitches. Take the quitter out of the log, and 6 is enough
# to win: it goes left, and then right. It stitches whenever the logger's values already rank the
# actions correctly.

# %% [markdown]
# ## The Decision Transformer
#
# The **Decision Transformer** ([Chen et al., 2021](bibliography.md#chen2021)) is return
# conditioning with a memory. It treats an episode as a sentence, whose words are returns-to-go,
# states and actions, and predicts each action from the last $K$ steps. Its loss is that of cloning:
#
# $$
# -\mathbb{E} \log \pi(a_t \mid g_{t-K+1}, s_{t-K+1}, a_{t-K+1}, \dots, g_t, s_t). \tag{13.4}
# $$
#
# A transformer reads those steps by **attention**. Each step makes a *query*, a vector that says
# what it is looking for. It scores that against a *key* from each earlier step, and takes a mean of
# those steps' *values*, weighted by the softmax of the scores. (These values are just vectors, and
# have nothing to do with returns.) Later steps are masked, so one pass over a window trains all of
# its positions without letting any see its own answer.


# %%
def attend(query, key, value):
    """[K, d] each. Row t of the result depends only on rows 0 to t."""
    scores = query @ key.T / key.shape[1] ** 0.5
    later = torch.ones_like(scores).triu(1).bool()
    return scores.masked_fill(later, -torch.inf).softmax(-1) @ value


# %% tags=["hide-input"]
parts = torch.as_tensor(rng.normal(size=(3, 5, 4)))
theirs = torch.nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
agree("Our attention is torch's", attend(*parts), theirs)

# %% [markdown]
# The library's `dt` is a small one, with one token for each step. A policy with a memory cannot be
# handed a lone state, so it acts through an *episode*, which is told each reward. Here it learns
# from our three travelers.

# %%
rows = [(i, *step) for i, steps in enumerate(episodes) for step in steps]
table = pd.DataFrame(rows, columns=["episode", "state", "action", "reward"])
transformer = orlbook.train("dt", table, steps=300, progress=False, **small)


def travel(asked):
    episode, state, total = transformer.start_episode(target_return=asked), "start", 0
    while state != "end":
        action = episode.act(state, allowed={"quit": state == "start"})
        ((_, reward, state),) = world[state, action]
        episode.observe(reward)
        total += reward
    return total


# %% tags=["hide-input"]
delivered = pd.Series({f"asked for {x}": travel(x) for x in (4, 7, 8)})
record(delivered=delivered)
agree(
    "The transformer delivers 4 and 7 on request, and 7 when asked for 8",
    delivered.to_numpy(),
    [4, 7, 7],
)

# %% [markdown]
# Asked for 8, it does what came nearest to 8 in its log, and quits. Another network might guess
# otherwise, but nothing in the loss would tell it to. That left-then-right is possible follows from
# the Markov property, which a Bellman backup uses and (13.4) does not.

# %% [markdown]
# ## A maze of short trips
#
# Now for a log in which stitching is the whole task. Someone runs errands in a maze. Each trip
# starts in a random cell, and goes by a shortest way to a random cell at most six steps off. We
# then name a goal. Entering it pays 1, and nothing else pays. So a few trips happen to end there,
# but *none comes from more than six steps away*.
#
# We train three supervised learners, one-step RL, and two learners that do dynamic programming, IQL
# and CQL ([chapter 6](06_conservative_q_learning.ipynb)), with three seeds each. Filtered cloning
# keeps just the trips that arrived, and the transformer is asked for a return of 1. Then we start
# each policy in every cell, and let it take its likeliest action for up to 40 steps. We do it all
# for two goals, since a policy that ignores the rewards can reach one goal by accident.

# %%
settings = {
    "bc": {},
    "filtered_bc": {"top_share": 0.001},  # and all that tie with those
    "dt": {"context": 6},
    "one_step": {},
    "iql": {"expectile": 0.9},
    "cql": {"alpha": 0.1},
}
mazes, walks = [tasks.maze(goal=(6, 8)), tasks.maze(goal=(6, 0))], {}
for number, maze in enumerate(mazes):
    log, starts = maze.trips(n_trips, rng), (~maze.mdp.terminal).nonzero()[:, 0]
    for name, own in settings.items():
        run = learners.Run(name, log, n_seeds=n_seeds, gamma=0.9, **small | own)
        run.train(steps, progress=False)
        walks[number, name] = [maze.walk(policy, starts) for policy in run.policies()]


# %% tags=["hide-input", "nbval-ignore-output"]
def draw(ax, maze, walk, name):
    ground = torch.zeros(7, 9).index_put(tuple(maze.cells.T), torch.tensor(1.0))
    ax.imshow(ground, cmap="gray", vmin=-1.2, vmax=1)
    arrived = maze.cells[walk.state[walk.first][walk.returns() > 0]]
    ax.plot(*arrived.T.flip(0), "o", color=plots.color(name), ms=5, alpha=0.6, mew=0)
    first = walk.select(torch.tensor([0]))
    ax.plot(*maze.cells[torch.cat([first.state, first.next_state[-1:]])].T.flip(0), "k", lw=1.6)
    ax.plot(*maze.cells[maze.start].flip(0), "ks", ms=6)
    ax.plot(*maze.cells[maze.goal].flip(0), "k*", ms=11)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(True)


shown = ["filtered_bc", "dt", "one_step", "iql"]
fig, axes = plt.subplots(2, 4, figsize=(8.4, 3.7))
for (number, column), ax in np.ndenumerate(axes):
    draw(ax, mazes[number], walks[number, shown[column]][0], shown[column])
    ax.set_title(plots.label(shown[column]) if number == 0 else "")
figure(
    "13.1",
    "The first seed of four learners, for two goals (stars). The line is the walk from the "
    "square. A dot marks each cell from which the policy arrives.",
    alt="Eight small mazes. Under filtered cloning, the transformer and one-step RL, dots cover "
    "only part of the maze, mostly near the goal. Under IQL they cover all of it, and the "
    "line runs from the start to the goal.",
)
arrivals = pd.DataFrame(
    {"learner": name, "near": bool(far <= 6), "start": int(cell) == 0, "arrived": float(paid)}
    for (number, name), own in walks.items()
    for walk in own
    for cell, paid in zip(walk.state[walk.first], walk.returns(), strict=True)
    for far in [mazes[number].distances[cell, mazes[number].goal]]
)
groups = {"within six steps": arrivals.near, "farther": ~arrivals.near, "the start": arrivals.start}
success = pd.DataFrame(
    {k: arrivals[x].groupby("learner", sort=False).arrived.mean() for k, x in groups.items()}
)


def wanders(maze, cell):
    """A baseline that learns nothing: it never turns back unless it must, for 40 steps."""
    before = cell
    for _ in range(40):
        ways = [x for x in maze.moves[cell].tolist() if x not in (cell, before)] or [before]
        before, cell = cell, ways[rng.integers(len(ways))]
        if cell == maze.goal:
            return 1.0
    return 0.0


tries = [(x, cell) for x in mazes for cell in range(len(x.cells)) if cell != x.goal] * 50
blind = pd.Series([wanders(*x) for x in tries])
near = np.array([x.distances[cell, x.goal] <= 6 for x, cell in tries])
at_start = np.array([cell == 0 for _, cell in tries])
success = success.rename(plots.label)
success.loc["wandering, never back"] = [blind[x].mean() for x in (near, ~near, at_start)]
record(share_arriving_from=success, digits=2, tolerance=0.51)
full = {"needs_full_size": True}
claim(
    "IQL and CQL arrive from over 90% of the far cells",
    success.farther[["IQL", "CQL"]].min(),
    above=0.9,
    **full,
)
claim("No supervised learner does from half", success.farther.iloc[:3].max(), below=0.5, **full)
claim(
    "Yet the filter and the transformer mostly arrive from nearby",
    success.iloc[1:3, 0].min(),
    above=0.5,
    **full,
)

# %% [markdown]
# Plain cloning ignores the reward, and seldom arrives at all. Filtered cloning and the transformer
# have learned what the log shows: from nearby they mostly arrive. Farther out, no logged step ever
# had a return-to-go of 1, and they are guessing. Dynamic programming hands the goal's value back
# from trip to trip, wherever two trips share a cell, until it reaches the whole maze.
#
# The transformer's guesses are not always wrong. It remembers which way it came, so it can keep
# going down a corridor, and in 40 steps that may bring it near a goal. The figure has one such
# walk, and it would be easy to call it stitching. The column "the start" flatters it in the same
# way: that is the square alone, so it holds just two routes, one to each goal. Judge by all the far
# cells, and against the table's last row. A walker that learns nothing, and only avoids turning
# back, arrives from them at least about as often.
#
# One-step RL is held back by something else. The logger's errands lead every which way, so
# $Q^{\pi_b}$ falls off steeply with the distance from the goal. Far away the advantages are tiny.
# The critic's errors can hide them, and at the temperature in (13.3) they hardly move the policy
# from a clone. Exercise 13.5 asks what exact values and a greedy step would do.

# %% [markdown]
# ### Goals in hindsight
#
# Only one or two trips in a hundred reached our goal. But every trip reached *something*.
# **Hindsight relabelling** ([Andrychowicz et al., 2017](bibliography.md#andrychowicz2017)) treats
# each cell that a trip came to as the goal that it was meant for. Then every episode is a success,
# and we can clone a policy $\pi(a \mid s, \text{goal})$ from all of them ([Ghosh et al.,
# 2021](bibliography.md#ghosh2021)).
#
# That needs no rewards at all, but does it stitch? Compare it with relabelling for a critic. There
# each single *step* can be replayed for every goal, with a reward if it enters that goal. Both fit
# in a table.

# %%
maze = mazes[0]
log, n = maze.trips(n_trips, rng), len(maze.cells)

votes = torch.zeros(n, n, 4)  # state, goal, action
for ahead in range(log.max_length):
    rows = (log.t + ahead < log.lengths[log.episode]).nonzero()[:, 0]
    where = log.state[rows], log.next_state[rows + ahead], log.action[rows]
    votes.index_put_(where, torch.ones(len(rows)), accumulate=True)

q, entered = torch.zeros(n, n, 4), log.next_state[:, None] == torch.arange(n)
for _ in range(n):
    q[log.state, :, log.action] = torch.where(entered, 1, 0.9 * q.amax(-1)[log.next_state])


# %% tags=["hide-input"]
def reaches(table):
    state, goal = torch.meshgrid(torch.arange(n), torch.arange(n), indexing="ij")
    for _ in range(n):
        state = torch.where(state == goal, goal, maze.moves[state, table[state, goal].argmax(-1)])
    return state == goal


asked = (maze.distances > 0) & ~maze.mdp.terminal[:, None]
tables = {"cloning in hindsight": votes, "Q-learning in hindsight": q}
pairs = pd.DataFrame({k: reaches(x)[asked] for k, x in tables.items()})
by_distance = pairs.groupby(maze.distances[asked].numpy()).mean()
fig, ax = plt.subplots(figsize=(6.4, 3))
for name, method in zip(tables, ("bc", "q_learning"), strict=True):
    ax.plot(by_distance[name], "o-", color=plots.color(method), label=name)
ax.axvline(6.5, color="k", ls=":")
ax.set(xlabel="steps from the cell to the goal", ylabel="share of pairs solved")
ax.locator_params(axis="x", integer=True)
ax.legend(loc="center right")
figure(
    "13.2",
    "Every pair of a cell and a goal. No logged trip is longer than the dotted line.",
    alt="Q-learning solves all pairs at every distance. Cloning solves nearly all of them up to "
    "six steps, and few beyond.",
)
record(pairs_solved=by_distance, show=False)
far = pairs[(maze.distances[asked] > 6).numpy()].mean()
claim(
    "Cloning in hindsight solves the near pairs", by_distance.iloc[:6, 0].min(), above=0.9, **full
)
claim("It solves under a tenth of the far ones", far.iloc[0], below=0.1)
claim("Q-learning in hindsight solves the far ones too", far.iloc[1], above=0.99, **full)

# %% [markdown]
# Relabelling cures the shortage of successes, and leaves the reach of cloning where it was, at the
# length of one trip. (Where the table is empty our clone goes up, which now and then brings it into
# range.) A network would guess at the far pairs from the look of the near ones, with no more
# guarantee than before.

# %% [markdown]
# ## Luck
#
# So far nothing was random. Now take one step and two actions, each logged half of the time. *Safe*
# pays 1. *Gamble* pays 5, 1 or $-3$, with the chances 0.1, 0.4 and 0.5, which makes $-0.6$ on
# average. The example is modelled on those of [Paster et al. (2022)](bibliography.md#paster2022).
# Twenty episodes give the exact frequencies.

# %%
casino = {
    ("start", "safe"): [(1, 1, "end")],
    ("start", "gamble"): [(0.1, 5, "end"), (0.4, 1, "end"), (0.5, -3, "end")],
}
nights = [[("start", "safe", 1)]] * 10 + [
    [("start", "gamble", r)] for r in [5] + [1] * 4 + [-3] * 5
]

# %% tags=["hide-input"]
won = pd.Series(
    {
        "cloning": worth(cloned(nights), casino),
        "cloning the best 5%": worth(cloned(nights, 5), casino),
        "conditioning on 5": worth(conditioned(nights), casino, to_go=5),
        "conditioning on 1": worth(conditioned(nights), casino, to_go=1),
        "Q-learning": worth(greedy_by(max, nights), casino),
    }
)
record(won=won, digits=3)
agree(
    "Imitating the best nights loses, and no request earns Q-learning's 1",
    won.to_numpy(),
    [0.2, -0.6, -0.6, 19 / 35, 1],
)

# %% [markdown]
# The best episodes are all gambles, so imitating them is worse than plain cloning. Even the modest
# request for 1 goes wrong. Of the fourteen episodes that earned 1, four were gambles, and so (13.2)
# gambles two times in seven. More data would change none of these numbers.
#
# The fault is in the question. "What did those who ended well do?" is not "what makes one end
# well?". Conditioning on an outcome selects the environment's luck along with the agent's choices.
# A critic averages over the luck first, and chooses afterwards.
#
# > **Proposition 13.2 (when conditioning delivers; [Brandfonbrener et al.,
# > 2022](bibliography.md#brandfonbrener2022)).** Let rewards lie in $[0, 1]$, episodes last $H$
# > steps, the state include the step's number, and the logger be Markov. Let each step depart from
# > some fixed, deterministic reward and next state with probability at most $\varepsilon$. Let the
# > logger earn exactly $g$ with probability at least $p$, from every start. Then (13.2), asked for
# > $g$, has
# >
# > $$g - J(\pi) \le \varepsilon\, (1/p + 2)\, H^2. \tag{13.5}$$
#
# We prove only the case $\varepsilon = 0$. Then (13.2) takes only actions after which some logged
# episode, with as many steps left, earned exactly what remains to be asked. The step goes as it did
# in that episode, so the new request is again one that the log has met, and by induction the policy
# earns $g$. ∎
#
# The conditions on $\varepsilon$ and $p$ are this chapter's two failures. The casino breaks the
# first, near-determinism. The travelers and the maze break the second: the return that we want must
# already be in the log, from where we start.

# %% [markdown]
# ## A logger with two habits
#
# Imitation has one more trouble, and it is shared by learners that pull a single action towards the
# logged ones. Say that drivers steer around an obstacle, half to the left and half to the right.
# The action is $-0.6$ or $+0.6$, give or take a little, and anything within 0.3 of zero is a crash.
# The right is a little quicker: it pays 1, and the left 0.8. A Gaussian clone fits the mean action,
# and drives straight into the obstacle. Sampling from it is no cure, since its likeliest draws are
# crashes.
#
# We need a policy that can have several **modes**, or peaks. A **flow** is a simple one ([Lipman et
# al., 2023](bibliography.md#lipman2023)). Draw noise $z$ from a standard normal and an action $a$
# from the log. Join them by a straight line, $x_t = (1 - t)\, z + t\, a$, which is traveled at the
# velocity $a - z$ as $t$ goes from 0 to 1. (In this section $t$ is that fraction, and not a step of
# an episode.) **Flow matching** trains a network to guess the velocity from the position and $t$,
# without seeing either end of the line:
#
# $$
# \min_v\ \mathbb{E}\, \big\| v(s, x_t, t) - (a - z) \big\|^2, \qquad t \sim \text{Uniform}(0, 1).
# \tag{13.6}
# $$
#
# Many lines pass through one point, and the best guess is the mean of their velocities:
#
# $$
# v(s, x, t) = \frac{\mathbb{E}[a \mid s, x_t = x] - x}{1 - t}. \tag{13.7}
# $$
#
# Think of the lines as a crowd on the move. How its density changes depends only on the net flow at
# each point, which is the density times the *mean* velocity. So a second crowd that follows (13.7)
# has the same density at every $t$, and at $t = 1$ that is $\pi_b$. To draw an action, then, start
# at a fresh $z$ and follow $v$, in $M$ steps of Euler's method: each adds $v/M$ to $x$, and $1/M$
# to $t$. Call the end point $F(s, z)$.

# %%
side = rng.choice([-1, 1], 2000)
steering = 0.6 * side + 0.05 * rng.normal(size=2000)
logged = torch.tensor(steering, dtype=torch.float32, device=device)[:, None]
velocity = fitting.MLP((2, *hidden_sizes, 1), rng).to(device)
optimizer = torch.optim.Adam(velocity.parameters(), lr=3e-3)

for _ in range(flow_steps):  # equation (13.6), in a single state
    a = logged[rng.integers(len(logged), size=256)]
    z, t = a.new_tensor(rng.normal(size=a.shape)), a.new_tensor(rng.random(a.shape))
    guess = velocity(torch.cat([(1 - t) * z + t * a, t], 1))[0]
    optimizer.zero_grad()
    (guess - (a - z)).square().mean().backward()
    optimizer.step()


@torch.no_grad()
def paths(z, n_steps):
    points = [z]
    for k in range(n_steps):
        x = points[-1]
        points.append(x + velocity(torch.cat([x, 0 * x + k / n_steps], 1))[0] / n_steps)
    return torch.cat(points, 1)


# %% tags=["hide-input", "nbval-ignore-output"]
noise = torch.special.ndtri((torch.arange(400, device=device)[:, None] + 0.5) / 400)
fig, axes = plt.subplots(1, 3, figsize=(8.4, 3), sharey=True)
crashes = {}
for ax, m in zip(axes, (1, 2, 10), strict=True):
    lines = paths(noise, m).cpu()
    ax.plot(np.linspace(0, 1, m + 1), lines[6::13].T, color=plots.color("fql"), lw=0.8)
    ax.plot([1, 1], [-0.3, 0.3], "k", lw=5, solid_capstyle="butt")
    ax.set(xlabel="$t$", title=f"$M = {m}$")
    crashes[f"M = {m}"] = (lines[:, -1].abs() < 0.3).double().mean().item()
axes[0].set_ylabel("from noise to steering")
figure(
    "13.3",
    "The learned flow, followed in 1, 2 and 10 steps. The bar is the obstacle.",
    alt="With one step all lines meet at the obstacle. With two they fan out across it. With ten "
    "they part into two bundles, one on each side of it.",
)
record(share_crashing=pd.Series(crashes), digits=2, tolerance=0.15)
claim(
    "In one step the flow gives the mean action, and crashes", crashes["M = 1"], above=0.9, **full
)
claim("In ten it seldom does", crashes["M = 10"], below=0.1, **full)
right = (lines[:, -1] > 0).double().mean()
claim("And it keeps both habits", min(right, 1 - right), above=0.35, **full)

# %% [markdown]
# At $t = 0$ the position says nothing about the action, so every line heads for the mean. One Euler
# step goes all the way there. With more, each point drifts to the side that it already leans
# towards, and the crowd parts.

# %% [markdown]
# ### Flow Q-learning
#
# A flow clones well, but it is awkward to improve: the critic's gradient would have to pass back
# through all $M$ steps. **Flow Q-learning** (FQL; [Park et al., 2025](bibliography.md#park2025))
# leaves the flow to clone, and trains a second network $f(s, z)$ that turns noise into an action in
# one pass. It minimizes
#
# $$
# \mathbb{E}_{s, z} \Big[ \alpha\, \big\| f(s, z) - F(s, z) \big\|^2 - Q\big(s, f(s, z)\big) \Big],
# \tag{13.8}
# $$
#
# while $Q$ learns the values of $f$ by the usual backup. This is TD3+BC of [chapter
# 5](05_policy_constraints.ipynb) with one change, and the library divides $Q$ by its mean size here
# too. TD3+BC holds one action near *all* the logged ones, and so near their mean. In (13.8) *the
# same $z$* enters both networks, so each draw is held near one mode. We give both the same strong
# pull towards the log: $\alpha = 10$, which is $w = 0.1$ in (5.8).

# %%
table = pd.DataFrame({"state_0": rng.normal(size=2000), "action_0": steering})
table["reward"] = np.where(side > 0, 1.0, 0.8)
drivers = {
    "Gaussian clone": ("bc", {}),
    "TD3+BC": ("td3bc", {"q_weight": 0.1}),
    "FQL": ("fql", {"alpha": 10.0}),
    "IQL": ("iql", {}),
}
actions, states = {}, rng.normal(size=(2000, 1))
for name, (algorithm, own) in drivers.items():
    policy = orlbook.train(algorithm, table, steps=flow_steps, progress=False, **small | own)
    actions[name] = policy.act(states, sample=algorithm in ("bc", "fql"), seed=rng)[:, 0]

# %% tags=["hide-input", "nbval-ignore-output"]
fig, axes = plt.subplots(1, 4, figsize=(8.4, 2.6), sharey=True)
for ax, (name, (algorithm, _)) in zip(axes, drivers.items(), strict=True):
    look = {"bins": np.linspace(-0.9, 0.9, 31), "weights": np.full(2000, 1 / 2000)}
    ax.axvspan(-0.3, 0.3, color="0.9")
    ax.hist(steering, **look, histtype="step", color="k")
    ax.hist(actions[name], **look, color=plots.color(algorithm))
    ax.set(title=name, xlabel="steering")
axes[0].set_ylabel("share of actions")
figure(
    "13.4",
    "What four learners do. The outline is the log, and the grey band the obstacle. The "
    "actions of the clone and of FQL are sampled.",
    alt="The clone's actions spread thinly across the obstacle, and those of TD3+BC all lie inside "
    "it. FQL's form two heaps where the log's do. IQL's form one heap, on the right.",
)
steers = pd.DataFrame(
    {
        k: {"left": (a < -0.3).mean(), "crash": (abs(a) <= 0.3).mean(), "right": (a > 0.3).mean()}
        for k, a in actions.items()
    }
).T
record(share_of_actions=steers, digits=2, tolerance=0.15)
claim("The Gaussian clone crashes in over 30% of draws", steers.crash.iloc[0], above=0.3, **full)
claim("TD3+BC nearly always does", steers.crash["TD3+BC"], above=0.9, **full)
claim("FQL keeps both habits", steers.iloc[2][["left", "right"]].min(), above=0.3, **full)
claim("It seldom crashes", steers.crash.iloc[2], below=0.15, **full)
claim("IQL's weights pick the better habit", steers.right["IQL"], above=0.9, **full)

# %% [markdown]
# No driver ever crashed, so no critic knows of the obstacle, and only the way that a policy is
# fitted to the log can keep it out. FQL's few crashes are mostly the price of a continuous $f$,
# which has to cross the gap somewhere. Unless you ask it to sample, the library's policy takes the
# most typical of 32 fixed draws, and so stays clear of that.
#
# Notice also what FQL did not do. It goes left as often as right, although the right pays more. The
# hold that keeps each draw near its mode also keeps it from moving to a better one. So here FQL is
# only a good clone, and its most typical draw may well be on the worse side.
#
# IQL, with a plain Gaussian actor, does best of all here. One habit is clearly better, its weights
# pick that one, and a single mode is left to fit. A flow matters when several habits are about
# equally good, or when you want to keep them all. Exercise 13.6 takes IQL's advantage away.

# %% [markdown]
# ## On the benchmark
#
# These are the stored runs of `make long-runs`, on the six logs of simulated robots that [chapter
# 10](10_collecting_data.ipynb) describes. A score of 0 is a random policy's, and 100 an expert's.

# %% tags=["hide-input"]
scores = benchmark_scores(["bc", "filtered_bc", "dt", "one_step", "iql", "td3bc", "fql"])
record(benchmark=scores.assign(mean=scores.mean(axis=1)), digits=3)

# %% [markdown]
# Each number is a mean of three seeds, which can differ by ten points or more, so read only the
# large gaps. Filtered cloning, the transformer and one-step RL all do about as well as IQL. That
# should no longer surprise you. The robots are nearly deterministic, every step is rewarded, and
# the success of the filter shows that the replay logs hold good episodes whole. There is
# little to stitch, and little luck to be fooled by. The clearest gain from many steps of
# improvement is TD3+BC's, on the walker's medium log.
#
# FQL does little better than cloning on average, and clearly worse on the cheetah's medium log. The
# medium logs were each written by one Gaussian policy, so a flow has no modes to keep. And we gave
# it one $\alpha$ for all logs, with small networks and a short run, where its authors tune $\alpha$
# for each.

# %% [markdown]
# ## Which family for which log
#
# | If the log… | Start with | Because |
# |---|---|---|
# | comes from an expert | cloning | there is nothing to improve, and it is the surest ([chapter 12](12_pessimism.ipynb)) |
# | holds some whole good episodes, in a nearly deterministic world | filtered cloning, or `dt` | the answer is already there, and no critic can diverge |
# | comes from one fair logger, and rewards come soon | `one_step` | its values already rank the actions |
# | holds only parts of a solution, or a rare and late reward | `iql`, `cql`, `td3bc` | the parts must be stitched |
# | has outcomes that are largely luck | any learner with a critic | the best episodes are the luckiest |
# | mixes several good habits, with continuous actions | `fql`, `bcq` | their mean may be a bad action |

# %% [markdown]
# ## Summary
#
# - Filtered cloning and return conditioning can repeat the best that the log has done. Dynamic
#   programming can do what no episode did, by joining steps where they share a state.
# - In a random world, imitating good outcomes imitates gambling.
# - One-step RL lies between. It averages over luck and sometimes stitches, but it plans for the
#   logger to take over.
# - A policy with one mode averages a logger's habits. A flow keeps them apart.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 13.1: a Markov logger
#
# *Derive.* Replace the three travelers by one logger who, in each state, picks evenly among the
# actions there. The frequencies of all pairs stay the same. What does conditioning on 8 earn from a
# large log? What does that say about long episodes?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# It earns 8. A Markov logger goes left and then right in one episode of six, so the logger has done
# the stitching. But with $H$ choices to get right, the best path has a chance that falls
# exponentially in $H$. That is the $p$ of (13.5). Dynamic programming needs only each step to be
# logged.
#
# </details>

# %% [markdown]
# ### Exercise 13.2: the flow of two points
#
# *Derive.* Let $a = \pm 1$ equally often. Find (13.7). What does one Euler step give?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Given $a$, the point $x_t$ is normal, with the mean $t a$ and the variance $(1 - t)^2$. So the
# log-odds of $a = 1$ are $2 t x / (1 - t)^2$, and
# $\mathbb{E}[a \mid x_t = x] = \tanh\big(t x / (1 - t)^2\big)$. At $t = 0$ this is zero, so
# $v = -x$, and a single step takes every $z$ to 0.
#
# </details>

# %% [markdown]
# ### Exercise 13.3: returns-to-go
#
# *Implement.* Label each step of an episode with what was still to come.


# %% tags=["exercise"]
def returns_to_go(rewards):
    """[H] sums, from the [H] rewards of one episode."""
    raise NotImplementedError


check(returns_to_go)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# It is a running sum from the end. Each step's own reward counts, since the action is chosen before
# it is paid.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def returns_to_go(rewards):
        return rewards.flip(0).cumsum(0).flip(0)

    check(returns_to_go)

# %% [markdown]
# ### Exercise 13.4: following a flow
#
# *Implement.* Write Euler's method, for a `velocity(x, t)`.


# %% tags=["exercise"]
def follow_flow(velocity, z, n_steps):
    """The points at t = 1 that the points z at t = 0 flow to."""
    raise NotImplementedError


check(follow_flow)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The times are $0, 1/M, \dots, (M - 1)/M$. We never ask at $t = 1$, where (13.7) divides by zero.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def follow_flow(velocity, z, n_steps):
        for k in range(n_steps):
            z = z + velocity(z, k / n_steps) / n_steps
        return z

    check(follow_flow)

# %% [markdown]
# ### Exercise 13.5: one exact step in the maze
#
# *Break.* Our one-step learner failed far from the goal. Is that the fault of taking one step?
# Compute the exact $Q^{\pi_b}$ of the Markov policy with the log's frequencies, and act greedily.

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# It arrives from every cell. Unless it borders the goal, a cell's value is $\gamma$ times a
# weighted mean of its neighbors' values. So some neighbor is worth more, and climbing must end at
# the goal. But see how small the values are at the start, where the optimal value is
# $0.9^{15} \approx 0.2$. A fitted critic would have to be very accurate to follow them.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    from orlbook import mdp, shift

    model, behavior = shift.empirical_mdp(log, n_states=n, n_actions=4)
    values = mdp.q_values(model, behavior, gamma=0.9)
    step = orlbook.policies.TabularPolicy(mdp.greedy(values))
    walked = maze.walk(step, (~maze.mdp.terminal).nonzero()[:, 0])
    record(arrives=walked.returns().mean(), value_at_the_start=values[maze.start].max(), digits=2)

# %% [markdown]
# ### Exercise 13.6: two equally good habits
#
# *Break.* Make both sides pay the same, give or take some noise. What does IQL do now?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Neither side has an advantage, so the weights are about even, and the Gaussian actor is back near
# the mean. Errors in the critic may still tip it to one side in some states.
#
# </details>

# %% tags=["solution", "hide-cell", "nbval-ignore-output"]
with solution():
    even = table.assign(reward=1 + 0.1 * rng.normal(size=len(table)))
    policy = orlbook.train("iql", even, steps=flow_steps // 4, progress=False, **small)
    record(iql_crashes=(abs(policy.act(states)) < 0.3).mean(), digits=2, tolerance=0.3)

# %% [markdown]
# ## Further reading
#
# [Kumar et al. (2022)](bibliography.md#kumar2022) ask when offline RL should beat cloning even on
# an expert's log. [Emmons et al. (2022)](bibliography.md#emmons2022) find that a plain network,
# conditioned on a return or a goal, matches the transformer on common benchmarks. [Ghugare et al.
# (2024)](bibliography.md#ghugare2024) treat stitching as a kind of generalization, and build logs
# like our maze's to test it. [Paster et al. (2022)](bibliography.md#paster2022) repair conditioning
# in random worlds, by conditioning only on what the agent controls.

# %% tags=["hide-input"]
conclude()
