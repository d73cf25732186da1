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
# it never saw. As it stands, it runs on a *simulated* log, drawn from the ICU-Sepsis model of
# [chapter 1](01_mdp_basics.ipynb), where we can check each answer.
#
# To use your own file, edit the next cell and run all the cells again. For example:
#
# ```python
# log_file = "visits.csv"
# policy_file = "policy.csv"
# columns = {"episode": "patient", "state": "ward", "action": "dose", "reward": "recovered"}
# gamma = 0.99
# ```
#
# A file's name is looked for *in the folder that holds this notebook*, which is `notebooks/` unless
# you have moved it. Drag your file into JupyterLab's file browser beside the notebook, or write its
# full path. `columns` maps our name for each column to yours, and you can leave out those that
# already agree. A state of several columns is a list, such as `["age", "ward"]`.
#
# `policy_file` is a table with the columns `state`, `action` and `prob`, or the folder of a trained
# policy. To give everyone the same action, write `"always:low"`. If your rule has already scored
# each row, leave it empty, and map `target_prob` in `columns` to the chance that your rule would
# have taken the logged action. These last two suit any state.
#
# **Needs:** [chapter 2](02_off_policy_evaluation.ipynb) explains the estimators, but you can follow
# without it. **Reading time:** 40 minutes.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
log_file: str = ""  # empty for the simulated log; {data} stands for the bundled data's folder
policy_file: str = ""  # a table, a trained policy or always:ACTION; empty for target_prob
columns: dict[str, str | list[str]] = {}  # our column names, mapped to yours
kinds: dict[str, str] = {}  # "label" or "number", for a column that would be taken for the other
drop_missing: bool = False  # leave out the episodes that lack an action or a reward
group: str = ""  # a column, such as the person, whose episodes are not independent
gamma: float = 1.0
unconfounded: bool = False  # your word that the state holds all that the logger looked at
markov: bool = False  # and that it also holds all that matters for the future
reward_range: list[float] = []  # the least and greatest possible reward of a step, if known
algorithm: str = "cql"
train_steps: int = 3000
n_simulated: int = 10000  # episodes in the simulated log

# %%
import textwrap
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

import orlbook
from orlbook import logs, mdp, ope, plots, policies, tasks
from orlbook.book import check, claim, conclude, figure, record, remark, setup, solution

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
# | `episode`, `t` | which story a row belongs to, and its order | each row is an episode, unless flags end them |
# | `state` | what was known when the action was chosen | no model, and only one action for all |
# | `behavior_prob` | the chance with which that action was chosen | it is estimated, which assumes no unobserved confounder |
# | `terminated` | the story really ended here | a time limit cannot be told from an ending |
#
# You can also set `policy` in the next cell to a function of the state.
#
# In the simulated case our candidate follows the clinicians four times in five, and otherwise takes
# the best of the doses that they give at least 5% of the time in that state. We find "best" from
# the clinicians' exact action values in the simulator, which no analyst has. So this candidate was
# *built* to beat the logged policy, and the question is only whether the log can show it.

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
    path = log_file.replace("{data}", data)
    how = {"columns": columns, "kinds": kinds, "drop_missing": drop_missing}
    log = orlbook.read_log(path, group=group or None, **how)
    policy = policy_file.replace("{data}", data) or None

preview = log.to_frame().head()
preview.rename(columns=preview.attrs.get("own_names", {}))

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

# %% tags=["hide-input"]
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
figure(
    "11.1",
    "The lengths and the returns of the logged episodes.",
    alt="Two histograms, of the steps in an episode, on a logarithmic scale, and of its "
    "discounted return.",
)

# %% [markdown]
# Look for two kinds of trouble. A few very long episodes can come to dominate an estimate, as the
# next section explains. And a rare outcome needs many episodes.

# %% [markdown]
# ## 2. Check the overlap
#
# The log can speak about your policy only where the two agree often enough. For each row, divide
# your policy's probability of the logged action by the logger's. Ratios near 1 mean agreement.
# Their product along an episode is its *weight* $w$, and importance sampling counts each episode in
# proportion to it. If a few weights dwarf the rest, few episodes count. The *effective sample
# size*, $(\sum_i w_i)^2 / \sum_i w_i^2$, says about how many.

# %% tags=["hide-input"]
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
    figure(
        "11.2",
        "How far your policy is from the logger. Left: the ratio of each row. Right: the "
        "effective sample size of the weights, multiplied up to each step.",
        alt="A histogram of the ratios of the two probabilities, and a curve of the effective "
        "sample size by step.",
    )
    record(mean_ratio=ratios.mean(), ess=weights.ess())
    remark("""The ratios should average 1, up to sampling noise. If they fall clearly short, your
        policy takes actions that the logger never does, or the logged probabilities are wrong.
        Under an effective sample size of about 15, no interval from these weights can be trusted.
        A large one is no guarantee.""")
else:
    remark("A deterministic rule for a continuous action has no ratios, so there is none to check.")

# %% [markdown]
# ## 3. Estimate, and read the verdict
#
# One call runs the estimators of [chapter 2](02_off_policy_evaluation.ipynb), chooses among them,
# and checks what can be checked.

# %%
options = {"gamma": gamma, "seed": seed, "device": device}
options |= {"unconfounded": unconfounded, "markov": markov}
options["reward_range"] = tuple(reward_range) or None
report = orlbook.evaluate(log, policy, **options)
report

# %% tags=["hide-input"]
exact = mdp.expected_return(sepsis.mdp, policy, gamma=gamma).item() if simulated else None
if report.verdict != "unsupported":
    fig, ax = plt.subplots()
    rows = {**report.estimates, "behavior": report.behavior}
    plots.intervals(ax, {name: (x.value, x.interval) for name, x in rows.items()}, truth=exact)
    ax.set_xlabel("expected return, with 95% intervals")
    figure(
        "11.3",
        "Each estimator's value of your policy, and the logged policy's own, with 95% intervals."
        + " A dashed line marks the candidate's exact value." * simulated,
        alt="A dot and a 95% interval for each estimator.",
    )
record(
    estimates=report.to_frame(), value=report.value, difference=report.difference.value, show=False
)

# %% [markdown]
# Read the report from the top.
#
# - *The verdict.* `reliable` means that no check failed; in our tests, such intervals hold the
#   truth about as often as they promise. `caution` gives a value and a reason to doubt it.
#   `unsupported` gives no value, because any number would mislead. The verdict is about the
#   *estimate*: a policy can be reliably bad, and a reliable interval can be uselessly wide.
# - *The difference* from the logged policy is usually the number that you want. It is computed
#   episode by episode, so luck that the two share cancels. If its interval includes zero, the log
#   has not shown that your policy is any better.
# - *The lower bound* is on your policy's value, not on the difference. It appears if you declared a
#   `reward_range` and the probabilities were logged. It holds with a probability of at least 95%,
#   however heavy the weights, provided that those probabilities are right and the episodes
#   independent. It pays for that by being low.
# - *The table* under *Technical details* is there for comparison. Do not shop
#   in it for the value that you like. An interval can reach past what is possible, such as a
#   probability of 1, since a few heavy weights can carry a sum of weighted rewards that far.
#
# The diagnostics at the foot say what the verdict rests on.
#
# | Diagnostic | Means |
# |---|---|
# | mean weight | 1 in expectation; far less means that the episodes which should count most were not drawn, or cannot be |
# | Pareto shape | the tail index: how heavy the largest weights are ([chapter 2](02_off_policy_evaluation.ipynb)); it is for your information, and decides nothing |
# | units behind the variance | about how many episodes make up the standard error; if few do, the interval is itself uncertain |
# | expected spread, over that drawn | how much wider the interval would be, had the heaviest episodes met large residuals as often as the others |
# | share without support | the share of your policy's decisions that the logger never makes |
# | disagreement | the gap between estimators that should agree, in standard errors |
# | FQE converged | whether fitted Q evaluation, the model behind `dm`, `dr` and `wdr`, settled |
#
# The verdict also rests on an [audit](../docs/audit.md) of the log itself. It tests whether the
# actions follow the logged probabilities, whether episodes depend on one another through a column
# such as the person, and whether the gain has changed over time. It cannot see what the table
# leaves out, nor any change since the log ended.

# %% tags=["hide-input"]
if simulated:
    remark("""On the simulated log we can look up the answer, and compare the estimated difference
        with the exact gain. As a control we repeat the comparison with the clinicians' own policy
        in the candidate's place, which is what an estimator that ignored the candidate would
        value.""")
    gain = exact - mdp.expected_return(sepsis.mdp, sepsis.clinicians, gamma=gamma).item()
    record(exact=exact, exact_gain=gain)
    control = orlbook.evaluate(log, sepsis.clinicians, **options)
    misses = [abs(x.difference.value - gain) / x.difference.std_error for x in (report, control)]
    claim("The difference is within four standard errors of the exact gain", misses[0], below=4)
    claim("That of the clinicians from themselves is not", misses[1], above=4, needs_full_size=True)
    claim("The lower bound is below the exact value", exact - report.lower_bound, above=0)

# %% [markdown]
# ## 4. Learn a policy
#
# Perhaps the log can suggest a better policy than yours. A learner will exploit every piece of luck
# in the episodes that it sees, so those episodes can no longer judge it. We set half of them aside
# first, and keep each group on one side.
#
# The default learner is conservative Q-learning ([chapter 6](06_conservative_q_learning.ipynb)),
# which distrusts actions that were rarely logged.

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
else:
    remark("This log has no states, so there is nothing to learn a policy from.")
record(training_episodes=training.n_episodes, held_out_episodes=held_out.n_episodes)

# %% [markdown]
# (Training uses a discount of at most 0.99, which keeps its values bounded. Evaluation uses yours.)

# %% [markdown]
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
# Be ready for a disappointment. A deterministic policy gives an episode weight only for as long as
# the logger happened to agree with it at *every* step. If episodes are long, few keep any weight to
# the end, and the report shows it: by an interval too wide to settle anything, or by a verdict that
# withholds trust. The log then cannot tell whether the learner did well or badly.
#
# A smaller step has milder weights. Suppose that at each decision we follow the new policy
# $\pi_{\text{new}}$ with probability $\alpha$, and otherwise the logged policy $\pi_b$. This
# *blend* takes a logged action with probability
#
# $$
# (1-\alpha)\,\pi_b + \alpha\,\pi_{\text{new}} , \tag{11.1}
# $$
#
# which we can compute for every row and pass as `target_prob`. A row does not give $\pi_b$ for the
# actions that were *not* taken, and `dm`, `dr` and `wdr` would need it. So we use weighted
# importance sampling (WIS), which does not. At $\alpha = 1$ the blend is the learned policy itself,
# which we then value by `wis`, and not as the report above does.

# %% tags=["nbval-ignore-output"]
shares, blends = [0.1, 0.2, 0.4, 0.7, 1.0], {}
if not (can_learn and log.discrete_actions and log.behavior_prob is not None):
    remark("Blending needs states, discrete actions and logged probabilities. This log lacks one.")
else:
    coded, chosen = policies.align(held_out, learned.deterministic())
    agrees = chosen.log_prob(coded.state, coded.action).exp()
    for share in shares:
        blend = replace(coded, target_prob=(1 - share) * coded.behavior_prob + share * agrees)
        blends[share] = found = orlbook.evaluate(blend, estimators=["wis"], **options)
        worth = "no value" if found.value is None else f"value {found.value:.3f}"
        size = found.diagnostics["ess"]
        print(f"share {share}: {worth}, effective size {size:,.0f}, {found.verdict}")
        for problem, _ in found.reasons[:1]:
            print(textwrap.fill(problem, 90, initial_indent="    ", subsequent_indent="    "))
    record(value_of_the_smallest_blend=blends[shares[0]].estimates["wis"].value, tolerance=0.03)


# %% tags=["hide-input", "nbval-ignore-output"]
def exact_gain(share):
    actions = torch.as_tensor(learned.act(np.arange(sepsis.mdp.n_states)))
    new = torch.nn.functional.one_hot(actions, sepsis.mdp.n_actions).double()
    pair = sepsis.clinicians, sepsis.clinicians.lerp(new, share)
    before, after = (mdp.expected_return(sepsis.mdp, pi, gamma=gamma) for pi in pair)
    return (after - before).item()


if any(x.difference.interval for x in blends.values()):
    fig, axes = plt.subplots(1, 2, figsize=(8.4, 3.3), width_ratios=(3, 2))
    for ax, some in zip(axes, (shares, shares[:2]), strict=True):
        for share in (x for x in some if blends[x].difference.interval):
            r = blends[share]
            look = {"color": plots.color("wis"), "alpha": 1 if r.verdict == "reliable" else 0.3}
            ax.vlines(share, *r.difference.interval, **look)
            ax.plot(share, r.difference.value, "o", **look)
        if simulated:
            ax.plot(
                some, [exact_gain(share) for share in some], "x--", lw=1, **plots.style("truth")
            )
        ax.axhline(0, color="0.7", lw=1)
        ax.set(xlabel=r"share $\alpha$ left to the new policy", xticks=some)
    axes[0].set(ylabel="gain over the log", title="All shares")
    axes[1].set(title="The two smallest", xlim=(0.05, 0.25))
    if simulated:
        axes[0].legend(loc="lower left")
        record(exact_gain_of_the_learned_policy=exact_gain(1.0), tolerance=0.02, digits=2)
    figure(
        "11.4",
        "The gain of each blend by WIS, with 95% intervals. They are faded where the verdict "
        "is not reliable. The right panel enlarges the two smallest shares."
        + " Crosses mark the exact gains."
        * simulated,
        alt="Intervals that are narrow for small shares and very wide for large ones.",
    )
    remark(r"""Large steps might gain more, but their intervals are wide, and a faded one may miss
        the truth. Small steps have narrow intervals, which are more often `reliable`. That does not
        make a gain easy to see: for small $\alpha$, the gain and the width of its interval both
        shrink in proportion to $\alpha$. Only more episodes reveal a faint gain.""")
if simulated:
    remark("""The learned policy's exact gain is printed above the figure. At the default seed it is
        about one percentage point of survival, where the optimal policy of chapter 1 gains more
        than nine.""")

# %% [markdown]
# If a *reliable* interval lies wholly above zero, that policy is a candidate for a careful live
# trial, which will also write a better log. (Among several intervals, one that barely clears zero
# is weak evidence.) If none does, the honest report is that this log does not show an improvement.
# That is a result too, and far cheaper than finding it out in production.
#
# > **Common mistakes.** Valuing a policy on the episodes that it was trained on. Trying many
# > policies and reporting the best one's interval as if it were the only one. Treating one person's
# > many episodes as independent. And logging the probability of *treating*, when `behavior_prob`
# > must be the probability of *the action that was taken*.

# %% [markdown]
# ## 6. A table with named columns
#
# Many logs have one decision for each person, and a state made of several columns: numbers, labels
# and gaps. This section does not depend on your file, so that you can copy from it.
#
# ### A real study
#
# Our table from NHEFS, a health survey, follows 1,629 American smokers from 1971 to 1982 ([Hernán
# and Robins, 2020](bibliography.md#hernan2020)). Some quit. How much weight does quitting add? That
# is the difference between two policies, "everyone quits" and "nobody does". The action is `qsmk`,
# which is 1 for those who quit, and the reward is `wt82_71`, the kilograms gained. We name the
# columns of the state, and say which numbers are really labels.

# %%
labels, numbers = ["sex", "race", "education", "exercise", "active"], ["age", "wt71"]
smokers = orlbook.read_log(
    tasks.data_folder() / "nhefs.csv",
    columns={
        "state": [*labels, *numbers, "smokeintensity", "smokeyrs"],
        "action": "qsmk",
        "reward": "wt82_71",
    },
    kinds=dict.fromkeys(labels, "label"),
    drop_missing=True,  # 63 people were not weighed
)
quitting = orlbook.evaluate(smokers, orlbook.always(1), baseline=orlbook.always(0), seed=seed)

# %% tags=["hide-input", "nbval-ignore-output"]
naive = smokers.reward[smokers.action == 1].mean() - smokers.reward[smokers.action == 0].mean()
low, high = quitting.difference.interval
kilograms = {
    "plain difference": naive,
    "estimate": quitting.difference.value,
    "low": low,
    "high": high,
}
record(kilograms=pd.Series(kilograms).map(float), digits=2, tolerance=0.3)
print("Verdict:", quitting.verdict, textwrap.fill(quitting.reasons[0][0], 90), sep="\n")
claim(
    "The effect of quitting is within 0.4 kg of the published 3.4",
    abs(quitting.difference.value - 3.4),
    below=0.4,
)

# %% [markdown]
# The plain difference between quitters and the rest is nearly a kilogram below the estimate. Much
# of that gap is age: quitters were older, and older people gained less. The published 3.4 kg comes
# from the same table and the same nine columns, so agreeing with it checks our computation, and not
# our assumptions.
#
# The verdict is not `reliable`, and no amount of such data would make it so, unless you assumed
# *unconfoundedness*, with `unconfounded=True`: that these nine columns hold whatever bears on both
# quitting and weight. Nobody was randomized, so the probabilities are estimated from them.
# [Chapter 14](14_hidden_confounding.ipynb) asks how much it would take to overturn it.
#
# ### From a log to a rule
#
# Where actions *were* randomized, `orlbook.improve` learns and tests a policy in one call. It
# chooses among learners on one half of the log, tests the winner once on the other, and returns a
# policy only if the gain is shown. We have no real table to share on which that happens, so these
# 4,000 customers are simulated. Each got no offer, a mail or a call, at random, and the file has
# the probabilities in its column `behavior_prob`. The state is an age, a plan and a satisfaction
# score `nps`, which is sometimes missing. The entry `allowed_call` says that only those with a
# phone can be called.

# %% tags=["nbval-ignore-output"]
offers = orlbook.read_log(
    tasks.data_folder() / "offers.csv",
    columns={
        "state": ["age", "plan", "nps"],
        "action": "offer",
        "reward": "spend",
        "allowed_call": "has_phone",
    },
)
result = orlbook.improve(offers, candidates=["constant", "tree"], seed=seed)
print(textwrap.fill(result.finding, 90), result.candidate.rules(), sep="\n\n")
record(gain_of_the_rule=result.report.difference.value, tolerance=1, digits=2)

# %% [markdown]
# The rule can be read, and argued with. In the simulation, the right offer adds 6 to a customer's
# spending: a mail on the gold plan, otherwise a call under the age of 45, and otherwise nothing.
# At the default seed the tree has found that rule, whose exact gain over the logged policy is about
# 3.6. The log can judge this deterministic policy because each episode has one step, so about a
# third of them agree with it.
#
# `result.candidate` is the winner, whether or not it passed the test. `result.policy` is the same
# rule if it passed, and `None` if not. The rule acts on any table that has those columns. To hand
# it to another program, `result.policy.export("offers.onnx")` writes it as one file, if the `onnx`
# extra is installed.

# %%
customers = pd.DataFrame(
    {
        "age": [30, 60, 30],
        "plan": ["basic", "basic", "gold"],
        "nps": [7, None, 9],
        "has_phone": True,
    }
)
customers.assign(offer=result.candidate.act(customers))

# %% tags=["hide-input"]
best_offers = result.candidate.act(customers) == ["call", "none", "mail"]
claim(
    "The rule gives these three the offers that the simulation makes best",
    best_offers.sum(),
    above=2,
)

# %% [markdown]
# ## Summary
#
# - Inspect first, then check the overlap, and only then estimate.
# - Report the paired difference from the logged policy, with its interval and its verdict.
# - Judge a learned policy on episodes that it never saw.
# - The longer the episodes, the nearer to the logger a policy must stay to be judged.

# %% [markdown]
# ## Exercises
#
# These use a small simulated problem, so that they run whatever your log holds.

# %%
toy = tasks.graph(6, behavior=0.5, target=0.52, slip=0.2)
toy_log = toy.collect(1000, rng)

# %% [markdown]
# ### Exercise 11.1: a paired difference
#
# *Derive.* Why is the interval of the difference narrower than the two separate intervals suggest?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# $\operatorname{Var}(A - B) = \operatorname{Var} A + \operatorname{Var} B - 2 \operatorname{Cov}(A,
# B)$. Two similar policies share nearly all of their luck, so the covariance cancels almost
# everything. The toy's target is almost the logged policy.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    near = orlbook.evaluate(toy_log, toy.target, gamma=toy.gamma, estimators=["pdwis"])
    parts = {
        "policy": near.estimates["pdwis"],
        "logged policy": near.behavior,
        "difference": near.difference,
    }
    record(std_errors=pd.Series({name: part.std_error for name, part in parts.items()}))

# %% [markdown]
# ### Exercise 11.2: the probability of what was done
#
# *Implement.* A trial recorded each patient's chance of being *treated*. Turn that into the column
# `behavior_prob`.


# %% tags=["exercise"]
def taken_probability(chance_of_treating, treated):
    """[rows] probabilities. treated is [rows] booleans."""
    raise NotImplementedError


check(taken_probability)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# For an untreated patient, the action that was taken had the other chance.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def taken_probability(chance_of_treating, treated):
        return torch.where(treated, chance_of_treating, 1 - chance_of_treating)

    check(taken_probability)

# %% [markdown]
# ### Exercise 11.3: a careless join
#
# *Break.* Copy every episode ten times, as a careless join of two tables would. What happens to the
# interval, and what repairs it?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The copies look like new evidence, and the standard error shrinks by about the root of ten. The
# audit notices that episodes of one `person` are alike, and withholds `reliable`. Told by `group`
# which episodes belong together, the bootstrap resamples them together.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    frame = toy_log.to_frame()
    joined = pd.concat(
        frame.assign(person=frame.episode, episode=10 * frame.episode + k) for k in range(10)
    )
    versions = {
        "original": toy_log,
        "copied": orlbook.read_log(joined),
        "copied, grouped": orlbook.read_log(joined, group="person"),
    }
    reports = {
        name: orlbook.evaluate(x, toy.target, gamma=toy.gamma) for name, x in versions.items()
    }
    record(copies=pd.Series({name: r.estimates["wdr"].std_error for name, r in reports.items()}))
    print(textwrap.fill(reports["copied"].findings[0].problem, 70))

# %% [markdown]
# ### Exercise 11.4: what the doctor saw
#
# *Break.* Doctors treat the patients who look ill, and the log does not record how they looked.
# Half of the patients are ill. Doctors treat 90% of those, and 10% of the others. Untreated, the
# ill survive with probability 0.3 and the others with 0.8, and treatment adds 0.1 for everyone.
# What will we estimate for treating everyone, with the logged probabilities and without them?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The true value is $0.5 \times 0.4 + 0.5 \times 0.9 = 0.65$, and the logged probabilities recover
# it, up to noise. Without them, every patient seems to have had the same chance of treatment, so we
# get the mean of the treated. Nine in ten of those were ill, so that is
# $0.9 \times 0.4 + 0.1 \times 0.9 = 0.45$. The log's own mean is 0.6, so a treatment that helps
# seems to harm. No diagnostic can see this, which is why estimated probabilities earn `reliable`
# only if you assume unconfoundedness.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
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
# ## Further reading
#
# [Gottesman et al. (2018)](bibliography.md#gottesman2018) show how each step of this chapter can go
# wrong on real sepsis records, and [Gottesman et al. (2019)](bibliography.md#gottesman2019) turn
# that into advice. Our lower bound shifts rewards as [Thomas et al.
# (2015)](bibliography.md#thomas2015) do, and bounds the mean by betting instead of truncation. To
# run this chapter on many files without opening it, see `orlbook run` in the manual.

# %% tags=["hide-input"]
conclude()
