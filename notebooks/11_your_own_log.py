# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own log
#
# You have a file of decisions and an idea for making them better. What is the idea worth, and
# should anyone believe you?
#
# This chapter is a template. It inspects a log, checks whether the log can speak about your policy,
# estimates its value, reads the verdict, and then learns a new policy and tests it on episodes that
# it never saw. Give it your own file:
#
# ```sh
# orlbook run 11 -p log_file visits.csv -p policy_file policy.csv -p gamma 0.99 \
#     -p columns '{episode: patient, action: dose}'
# ```
#
# With no file it runs on a **simulated** log, drawn from the ICU-Sepsis model of chapter 1, where
# we can check each answer. For a real one:
#
# ```sh
# orlbook run --params params/11_your_own_log_open_bandit.yaml
# ```
#
# Needs: chapter 2 explains the estimators, but you can follow without it. Reading time: 25 minutes.

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
log_file: str = ""  # empty for the simulated log; {data} stands for the bundled data's folder
policy_file: str = ""  # a table of state, action and prob; empty to use the column target_prob
columns: dict[str, str] = {}  # our column names, mapped to yours
group: str = ""  # a column, such as the person, whose episodes are not independent
gamma: float = 1.0
markov: bool = False  # your word that the state holds all that matters
reward_range: list[float] = []  # the least and greatest possible reward of a step, if known
algorithm: str = "cql"
train_steps: int = 3000
n_simulated: int = 10000  # episodes in the simulated log

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

import orlbook
from orlbook import logs, mdp, ope, plots, policies, tasks
from orlbook.book import claim, conclude, record, setup

device = setup("11_your_own_log", globals())
rng = np.random.default_rng(seed)
simulated = not log_file

# %% [markdown]
# ## 1. Read the log
#
# A log has one row per decision. Only `action` and `reward` are required, and each further column
# lets you ask more.
#
# | Column | Says | Without it |
# |---|---|---|
# | `episode`, `t` | which story a row belongs to, and its order | each row is an episode |
# | `state` | what was known when the action was chosen | no model, no learning |
# | `behavior_prob` | the chance with which that action was chosen | it is estimated, and you must vouch for the state |
# | `terminated` | the story really ended here | a time limit cannot be told from an ending |
#
# A policy is a table with the columns `state`, `action` and `prob`. In the simulated case our
# candidate is a modest one. It follows the clinicians four times in five, and otherwise takes the
# best of the doses that they commonly use.

# %%
if simulated:
    sepsis = tasks.icu_sepsis()
    q = mdp.q_values(sepsis.mdp, sepsis.clinicians, gamma=1.0).round(decimals=9)
    better = mdp.greedy(q.masked_fill(sepsis.clinicians < 0.05, -1))
    policy = 0.8 * sepsis.clinicians + 0.2 * better
    log = tasks.collect(sepsis.mdp, sepsis.clinicians, n_simulated, rng)
    log, reward_range = replace(log, source="a SIMULATED ICU-Sepsis log"), [0.0, 1.0]
else:
    data = str(tasks.data_folder())
    log = orlbook.read_log(log_file.replace("{data}", data), columns=columns, group=group or None)
    policy = policy_file.replace("{data}", data) or None

log.to_frame().head()

# %% [markdown]
# Look before you estimate. Most wrong answers come from a misread file: episodes split in the wrong
# place, or a reward filed under the next step. Check that these counts are the ones that you
# expect.

# %%
summary = logs.summarize(log)
counts = ["n_episodes", "n_steps", "mean_length", "mean_return", "n_terminated", "n_truncated"]
record(log=pd.Series({name: summary[name] for name in counts}))
for note in log.notes:
    print("Note:", note)

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(8, 2.8))
left.hist(
    log.lengths,
    bins=np.linspace(0.5, log.max_length + 0.5, min(log.max_length, 100) + 1),
    color=plots.color("behavior"),
    log=True,
    lw=0,
)
left.set(xlabel="steps in an episode", ylabel="episodes")
right.hist(log.returns(gamma), bins=20, color=plots.color("behavior"))
right.set(xlabel="discounted return", ylabel="episodes")
plt.show()

# %% [markdown]
# A few very long episodes will carry extreme weights, and a rare outcome will need many episodes.
# Both show here first.
#
# ## 2. Check the overlap
#
# The log can speak about your policy only where the two agree often enough. For each row, divide
# your policy's probability of the logged action by the logger's. Ratios near 1 mean agreement. They
# multiply along an episode, and the *effective sample size* says how many episodes still count once
# they have.

# %%
aligned, target = (log, None) if policy is None else policies.align(log, policy)
if aligned.behavior_prob is None and target is not None:
    aligned = ope.estimate_behavior(aligned, target, rng).log

if getattr(target, "has_density", True):
    weights = ope.importance_weights(aligned, target)
    steps = torch.arange(aligned.n_steps + 1)  # each row as an episode of its own
    ratios = ope.importance_weights(replace(aligned, offsets=steps), target).log_w.exp()

    fig, (left, right) = plt.subplots(1, 2, figsize=(8, 2.8))
    left.hist(ratios, bins=40, color=plots.color("target"), log=True)
    left.set(xlabel="ratio of the two probabilities", ylabel="rows")
    right.plot(weights.ess_by_step().nan_to_num(), ".-", color=plots.color("target"))
    right.set(xlabel="step", ylabel="effective sample size", ylim=(0, 1.05 * log.n_episodes))
    plt.show()
    record(mean_ratio=ratios.mean(), ess=weights.ess())

# %% [markdown]
# The ratios must average 1. If they fall clearly short, your policy takes actions that the logger
# never does, or the logged probabilities are wrong. An effective sample size in the hundreds is
# comfortable; under about 15, no interval from these weights can be trusted.
#
# ## 3. Estimate, and read the verdict
#
# One call runs the estimators of chapter 2, chooses among them, and checks what can be checked.
# From a shell it is `orlbook evaluate`.

# %%
options = {"gamma": gamma, "markov": markov, "seed": seed, "device": device}
report = orlbook.evaluate(log, policy, reward_range=tuple(reward_range) or None, **options)
report

# %%
fig, ax = plt.subplots()
rows = {**report.estimates, "behavior": report.behavior}
exact = mdp.expected_return(sepsis.mdp, policy, gamma=gamma).item() if simulated else None
plots.intervals(ax, {name: (row.value, row.interval) for name, row in rows.items()}, truth=exact)
ax.set_xlabel("expected return, with 95% intervals")
plt.show()
record(
    estimates=report.to_frame(), value=report.value, difference=report.difference.value, show=False
)

# %% [markdown]
# Read the report from the top.
#
# - **The verdict.** `reliable` means that no check failed; in our tests, such intervals hold the
#   truth about as often as they promise. `caution` gives a value and a reason to doubt it.
#   `unsupported` gives no value, because any number would mislead. The verdict is about the
#   *estimate*: a policy can be reliably bad, and a reliable interval can be uselessly wide.
# - **The difference** from the logged policy is usually the number that you want. It is computed
#   episode by episode, so luck that the two share cancels. If its interval includes zero, the log
#   has not shown that your policy is any better.
# - **The lower bound** appears if you declared a reward range. It holds whatever the weights do,
#   and pays for that by being low.
# - **The table** is there for comparison. Do not shop in it for the value that you like.
#
# Some things no check can see. The verdict assumes that the logged probabilities are the real ones,
# that episodes are independent (set `group` if one person has several), and that the world has not
# changed since.

# %%
if simulated:
    record(exact=exact)
    headline = report.estimates["wdr"]
    claim(
        "On simulated ICU-Sepsis, WDR is within four standard errors of the exact value",
        abs(headline.value - exact) / headline.std_error,
        below=4,
    )
    claim(
        "On simulated ICU-Sepsis, the lower bound is below the exact value",
        exact - report.lower_bound,
        above=0,
    )

# %% [markdown]
# ## 4. Learn a policy
#
# Perhaps the log can suggest a better policy than yours. A learner will exploit every piece of luck
# in the episodes that it sees, so those episodes can no longer judge it. We set half of them aside
# first, and keep each group on one side. (`orlbook.improve` does this section and the next in one
# call, with several learners.)
#
# The default learner is conservative Q-learning (chapter 6), which distrusts actions that were
# rarely logged.

# %% tags=["nbval-ignore-output"]
unit = torch.arange(log.n_episodes) if log.group is None else log.group
held = torch.as_tensor(rng.permutation(int(unit.max()) + 1) % 2 == 1)[unit]
training, held_out = log.select(~held), log.select(held)

can_learn = log.state is not None
if can_learn:
    learned = orlbook.train(
        algorithm,
        training,
        steps=train_steps,
        seed=seed,
        device=device,
        gamma=min(gamma, 0.99),
        hidden_sizes=(64, 64),
    )
record(training_episodes=training.n_episodes, held_out_episodes=held_out.n_episodes)

# %% [markdown]
# (Training uses a discount of at most 0.99, which keeps its values bounded. Evaluation uses yours.)
#
# ## 5. Compare on the held-out episodes
#
# A trained policy goes straight into `evaluate`, and is valued as it would be deployed: always
# taking its best action.

# %% tags=["nbval-ignore-output"]
if can_learn:
    trial = orlbook.evaluate(held_out, learned, **options)
    print(trial)
record(logged_on_held_out=held_out.returns(gamma).mean())

# %% [markdown]
# Be ready for a disappointment. A deterministic policy gives weight only to episodes in which the
# logger happened to agree with it at *every* step. If episodes are long, those are few, and the
# report shows it: by an interval too wide to settle anything, or by a verdict that withholds trust.
# That is no fault of the learner: the log cannot tell.
#
# It can often tell about a smaller step. Suppose that we follow the new policy only for a share
# $\alpha$ of the decisions, and otherwise carry on as before. The probability of a logged action is
# then $(1-\alpha)\,\pi_b + \alpha\,\pi_{\text{new}}$, which we can compute for every row and pass
# as `target_prob`.

# %% tags=["nbval-ignore-output"]
shares, blends = [0.1, 0.2, 0.4, 0.7, 1.0], {}
if can_learn and log.discrete_actions and log.behavior_prob is not None:
    coded, chosen = policies.align(held_out, learned.deterministic())
    agrees = chosen.log_prob(coded.state, coded.action).exp()
    for share in shares:
        blend = replace(coded, target_prob=(1 - share) * coded.behavior_prob + share * agrees)
        blends[share] = orlbook.evaluate(blend, estimators=["wis"], **options)
    table = {
        share: {
            "value": r.estimates["wis"].value,
            "ESS": r.diagnostics["ess"],
            "verdict": r.verdict,
        }
        for share, r in blends.items()
    }
    print(pd.DataFrame.from_dict(table, orient="index").rename_axis("share").round(3))
    record(value_of_the_smallest_blend=blends[shares[0]].estimates["wis"].value, tolerance=0.03)


# %%
def exact_gain(share):
    actions = torch.as_tensor(learned.act(np.arange(sepsis.mdp.n_states)))
    new = torch.nn.functional.one_hot(actions, sepsis.mdp.n_actions).double()
    pair = sepsis.clinicians, sepsis.clinicians.lerp(new, share)
    before, after = (mdp.expected_return(sepsis.mdp, pi, gamma=gamma) for pi in pair)
    return (after - before).item()


if blends:
    fig, ax = plt.subplots()
    for share, r in blends.items():
        if r.difference.interval:
            look = {"color": plots.color("wis"), "alpha": 1 if r.verdict == "reliable" else 0.3}
            ax.vlines(share, *r.difference.interval, **look)
            ax.plot(share, r.difference.value, "o", **look)
    if simulated:
        ax.plot(shares, [exact_gain(share) for share in shares], "--", lw=1, **plots.style("truth"))
        ax.legend(loc="upper left")
    ax.axhline(0, color="0.7", lw=1)
    ax.set(xlabel=r"share $\alpha$ of decisions left to the new policy", ylabel="gain over the log")
    ax.set_title("WIS with 95% intervals; faded where the verdict is not reliable")
    plt.show()

# %% [markdown]
# Small steps are measured precisely and can gain only a little. Large ones might gain more, and
# cannot be measured: a faded interval may well miss the truth. If a *reliable* interval lies wholly
# above zero, that blend is a candidate for a careful live trial, which will also write a better
# log. (We have just looked at five intervals, so one that barely clears zero is weak evidence.) If
# none does, the honest report is that this log does not show an improvement. That is a result too,
# and far cheaper than finding it out in production.
#
# > **Common mistakes.** Valuing a policy on the episodes that it was trained on. Trying many
# > policies and reporting the best one's interval as if it were the only one. Treating one person's
# > many episodes as independent. And logging the probability of *treating*, when `behavior_prob`
# > must be the probability of *the action that was taken*.
#
# ## Summary
#
# - Inspect first, then check the overlap, and only then estimate.
# - Report the paired difference from the logged policy, with its interval and its verdict.
# - Judge a learned policy on episodes that it never saw.
# - A log can vouch only for policies near the one that wrote it, so improve in small steps.
#
# ## Exercises
#
# These use a small simulated problem, so that they run whatever your log holds.
#
# **1. Derive.** Why is the interval of the difference narrower than the two separate intervals
# suggest? Check on a policy that is almost the logged one.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Var(A - B) = Var A + Var B - 2 Cov(A, B). Two similar policies share nearly all of their luck, so
# the covariance cancels almost everything.
toy = tasks.graph(6, behavior=0.5, target=0.52, slip=0.2)
toy_log = toy.collect(1000, rng)
near = orlbook.evaluate(toy_log, toy.target, gamma=toy.gamma, estimators=["pdwis"])
parts = {
    "policy": near.estimates["pdwis"],
    "logged policy": near.behavior,
    "difference": near.difference,
}
record(std_errors=pd.Series({name: part.std_error for name, part in parts.items()}))

# %% [markdown]
# **2. Implement.** Rank four candidates with `orlbook.rank`. Which of them can the log tell apart
# from the leader?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# A candidate is shown to be worse only if gap_low is above zero.
candidates = {f"up {p:.0%}": tasks.graph(6, target=p).target for p in (0.3, 0.5, 0.68, 0.7)}
ranking = orlbook.rank(toy_log, candidates, gamma=toy.gamma)
record(ranking=ranking[["verdict", "value", "gap_low", "gap_high"]], digits=3)

# %% [markdown]
# **3. Break.** Copy every episode ten times, as a careless join of two tables would. What happens
# to the interval? Repair it with a group column.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# The copies look like new evidence, and the standard error shrinks by about the root of ten. Told
# which episodes belong together, the bootstrap resamples them together.
frame = toy_log.to_frame()
joined = pd.concat(
    frame.assign(person=frame.episode, episode=10 * frame.episode + k) for k in range(10)
)
versions = {
    "original": toy_log,
    "copied": orlbook.read_log(joined),
    "copied, grouped": orlbook.read_log(joined, group="person"),
}
reports = {name: orlbook.evaluate(x, toy.target, gamma=toy.gamma) for name, x in versions.items()}
record(copies=pd.Series({name: r.estimates["wdr"].std_error for name, r in reports.items()}))

# %% [markdown]
# **4. Break.** Doctors treat the patients who look ill, and the log does not record how they
# looked. Treatment helps everyone by 0.1. Estimate the value of treating everyone, with the logged
# probabilities and without them.

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Without the probabilities, the treated seem to do worse, since they were sicker. No diagnostic can
# see this, which is why estimated probabilities never earn "reliable" unless you vouch for the
# state.
ill = rng.random(5000) < 0.5
chance = np.where(ill, 0.9, 0.1)
treated = rng.random(5000) < chance
survived = rng.random(5000) < np.where(ill, 0.3, 0.8) + 0.1 * treated
ward = pd.DataFrame({"state": 0, "action": treated, "reward": survived})
known = ward.assign(behavior_prob=np.where(treated, chance, 1 - chance))

reports = {
    "logged": orlbook.evaluate(known, [[0, 1]], gamma=1),
    "estimated": orlbook.evaluate(ward, [[0, 1]], gamma=1),
}
table = {name: {"value": r.value, "verdict": r.verdict} for name, r in reports.items()}
record(treating_everyone=pd.DataFrame(table).T, true_value=0.55 + 0.1)

# %% [markdown]
# ## References
#
# - Choudhary, K., Gupta, D. and Thomas, P. S. (2024). ICU-Sepsis: a benchmark MDP built from real
#   medical data. *Reinforcement Learning Conference*.
# - Gottesman, O. et al. (2019). Guidelines for reinforcement learning in healthcare. *Nature
#   Medicine* 25.
# - Saito, Y., Aihara, S., Matsutani, M. and Narita, Y. (2020). Open Bandit Dataset and Pipeline.
#   arXiv:2008.07146.
# - Thomas, P. S., Theocharous, G. and Ghavamzadeh, M. (2015). High-confidence off-policy
#   evaluation. *AAAI*. Note: our lower bound shifts rewards as they do, and bounds the mean by
#   betting instead of truncation.

# %%
conclude()
