# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Visual foresight
#
# A robot has flailed about at random in front of a camera, and nobody told it what for. Can that
# film alone teach it to put an object wherever we point?
#
# This log has no rewards, and no states but pictures. You will train a network to predict the next
# picture by *moving pixels*, see why that one choice lets us state a goal with two clicks, and plan
# with it. The method is that of [Ebert et al. (2018)](bibliography.md#ebert2018). They used a real
# arm and days of video; we use a table of 16 × 16 pixels, and a minute of training.
#
# **Needs:** [chapter 7](07_model_based.ipynb), and an idea of what a convolution is. **Reading
# time:** 45 minutes.
# The manual lists the [notation](../docs/notation.md).

# %% tags=["parameters"]
seed: int = 0
device: str = "cpu"
full_size: bool = True  # false skips the claims that need the sizes below
n_videos: int = 8000  # of six random actions each
steps: int = 3000  # updates of the predictor
width: int = 24  # its channels
n_goals: int = 60  # new scenes, each with a goal
n_samples: int = 96  # plans tried in each round of the search
horizon: int = 6  # actions in a plan

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.colors import to_rgb

from orlbook import model_based, plots
from orlbook.book import agree, check, claim, conclude, figure, record, setup, solution
from orlbook.tasks import control

device = setup("08_visual_foresight", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## A log of pictures
#
# A round *hand* (blue) and a *puck* (orange) lie on a table, seen from above. An action moves the
# hand by up to two and a half pixels each way. The puck moves only when it is pushed, and since
# both are round, a push that is off center sends it sideways. The log is a set of short videos of
# uniformly random actions.
#
# A *frame* has one channel for each of the two colors. That is a gift which a real camera does not
# make: the objects come already told apart.

# %%
table = control.Pushing()
frames, actions = (x.to(device) for x in table.film(n_videos, rng))

# %% tags=["hide-input"]
inks = 1 - torch.tensor([to_rgb("C0"), to_rgb("C1")])


def show(ax, frame):
    ax.imshow((1 - frame[:2].permute(1, 2, 0).cpu() @ inks).clamp(0, 1))
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(visible=True, color="0.8")


def film_strip(strips, times):
    shape = len(strips), len(times)
    _, axes = plt.subplots(*shape, figsize=(1.2 * shape[1] + 0.4, 1.2 * shape[0] + 0.3))
    for row, (name, strip) in zip(axes, strips.items(), strict=True):
        for ax, t in zip(row, times, strict=True):
            show(ax, strip[t])
        row[0].set_ylabel(name)
    for ax, t in zip(axes[0], times, strict=True):
        ax.set_title(f"$t = {t}$", loc="center")
    return axes


film_strip({f"video {i + 1}": frames[i] for i in range(3)}, range(7))
touched = frames[:, :, 1].diff(dim=1).abs().sum((-2, -1)) > 0.5
figure(
    "8.1",
    "Three logged videos.",
    alt="Three rows of seven small frames, in which a blue disc wanders about and now and then "
    "nudges an orange one.",
)
record(transitions=touched.numel(), share_in_which_the_puck_moves=touched.double().mean(), digits=2)

# %% [markdown]
# Most of the time the hand just waves in the air. Nobody would want to imitate this log, and
# without rewards our critics have nothing to learn from it. But it is *broad*. Every kind of push
# is in it somewhere, and that is what a model needs.

# %% [markdown]
# ## Predicting by moving pixels
#
# A network could paint the next frame from scratch. But then it would have to learn what a puck
# looks like, and we could not ask it *which* blob in the new frame is the old one.
#
# Instead, let it predict a **flow**: for each pixel $x$, the vector $f(x)$ by which that pixel
# moves. The new frame is made by sending each pixel's content there. Suppose that a pixel moves
# 1.25 places to the right. It lands between two pixels, so we give three quarters of it to the
# nearer and a quarter to the farther. In two dimensions it is shared among four:
#
# $$
# \begin{aligned}
# \hat I_{t+1}(y) &= \sum_x k\big(y - x - f(x)\big)\, \hat I_t(x), \\
# k(z) &= (1 - |z_1|)_+\, (1 - |z_2|)_+ .
# \end{aligned} \tag{8.1}
# $$
#
# Here $(\cdot)_+$ is the positive part, and $f$ depends on the frame and the action. The sharing
# makes the new frame a differentiable function of the flow. And the weights $k$ add up to 1, so
# nothing is created and nothing lost. (What would leave the picture is kept at its edge.)

# %%
frame = frames[0, 0]
flow = torch.as_tensor(rng.uniform(-1, 1, (2, 16, 16))).to(frame)

pixels = torch.cartesian_prod(*2 * [torch.arange(16.0, device=device)]).flip(1)  # each (x, y)
lands = (pixels + flow.flatten(1).T).clamp(0, 15)
k = (1 - (pixels[:, None] - lands).abs()).clamp(min=0).prod(-1)
by_hand = (frame.flatten(1) @ k.T).view_as(frame)

# %% tags=["hide-input"]
moved = model_based.move_pixels(frame[None], flow[None])[0]
agree("Our moved frame is the library's", by_hand, moved, tolerance=1e-4)
agree(
    "Identity: moving keeps each channel's sum",
    by_hand.sum((1, 2)),
    frame.sum((1, 2)),
    tolerance=1e-4,
)

# %% [markdown]
# The flow comes from a small convolutional network, and the action enters as a bias in each of its
# layers. A convolution suits the job, because a push works the same way wherever on the table it
# happens.
#
# We never tell the network the true flow. Its loss is the squared difference between predicted and
# true frames. And it predicts three frames in a row, *each from its own last prediction*. That is
# how the planner will use it, so it had better learn to live with its own smudges. Here is that
# loss, in a short run of training.


# %%
def video_loss(network, clips, taken):
    image, loss = clips[:, 0], 0
    for t in range(3):
        image = model_based.move_pixels(image, network.flow(image, taken[:, t]))  # equation (8.1)
        loss = loss + (image - clips[:, t + 1]).square().sum((1, 2, 3)).mean()
    return loss


novice = model_based.VideoPredictor(2, 2, rng, width=width).to(device)
optimizer = torch.optim.Adam(novice.parameters(), 5e-3)
for batch in rng.integers(n_videos, size=(steps // 10, 32)):
    optimizer.zero_grad()
    video_loss(novice, frames[batch].float(), actions[batch].float()).backward()
    optimizer.step()

# %% [markdown]
# The library trains ten times as long. It also adds a blurred copy of the difference to the loss,
# so that an object which misses its place entirely still feels a pull.

# %%
predictor = model_based.fit_predictor(frames, actions, rng, steps=steps, width=width)

truth, taken = (x.to(device).float() for x in table.film(1000, rng))
predicted = torch.cat([truth[:, :1], predictor(truth[:, 0], taken)], 1)

# %% tags=["hide-input", "nbval-ignore-output"]
pushes = (truth[:, :, 1].diff(dim=1).abs().sum((-2, -1)) > 2).sum(1)
strips = {}
for number, i in enumerate(pushes.argsort(descending=True, stable=True)[:2], 1):
    strips |= {f"true {number}": truth[i], f"predicted {number}": predicted[i]}
film_strip(strips, range(7))
figure(
    "8.2",
    "Two new videos, and what the predictor makes of their first frames and their actions.",
    alt="Pairs of film strips. The predicted hand follows the true one. The predicted puck "
    "goes roughly the right way, and smears into a faint cloud.",
)
full = {"needs_full_size": True}
losses = {
    "copying": (truth[:, 1:4] - truth[:, :1]).square().sum() / len(truth),
    "our short run": video_loss(novice, truth, taken).detach(),
    "the library's": video_loss(predictor, truth, taken),
}
record(loss_on_new_videos=pd.Series(losses).map(float), digits=2, tolerance=10)
claim(
    "Even our short run has under half the loss of copying",
    losses["our short run"] / losses["copying"],
    below=0.5,
    **full,
)

# %% [markdown]
# These are the two new videos, of a thousand, with the most pushes in them. The predictor saw only
# the first frame and the six actions. It has worked out from pictures that the hand obeys the
# action, and that the puck gets out of the hand's way. It is less sure where the puck goes: after a
# few pushes the puck is a smear.
#
# How good is that? The baseline to beat is *copying* the last frame that was seen. For the puck
# this is harder than it sounds, because the puck mostly does stay put. And even the true motion
# does not give a perfect prediction, since the sharing in (8.1) blurs whatever it moves (exercise
# 8.1). We measure that blur with an *exact flow*, which moves all of an object's pixels as far as
# the object really went.


# %% tags=["hide-input", "nbval-ignore-output"]
def squared_error(guess):
    return (guess - truth)[:, 1:].square().sum((-2, -1)).cpu()  # [videos, steps, channels]


objects = truth.transpose(1, 2).flatten(0, 1)  # each object's own film
centers = objects.flatten(2) @ pixels / objects.sum((2, 3))[..., None]
exact = [objects[:, :1]]
for step in centers.diff(dim=1).unbind(1):
    exact.append(model_based.move_pixels(exact[-1], step[..., None, None]))
exact = torch.cat(exact, 1).unflatten(0, (-1, 2)).transpose(1, 2)
guesses = {"predictor": predicted, "copying": truth[:, :1], "exact flow": exact}
errors = {name: squared_error(guess) for name, guess in guesses.items()}

fig, axes = plt.subplots(1, 2, figsize=(8.4, 3.2))
for channel, (ax, name) in enumerate(zip(axes, ("The hand", "The puck"), strict=True)):
    for (label, error), method in zip(errors.items(), ("target", "behavior", "truth"), strict=True):
        plots.band(ax, range(1, 7), error[..., channel], method, marker="o", label=label)
    ax.set(title=name, xlabel="steps ahead", ylim=(0, None))
axes[0].set(ylabel="squared error of a frame")
axes[0].legend(loc="center right")
figure(
    "8.3",
    "The error of three predictions: means over 1,000 videos, with two standard errors.",
    alt="For both objects copying is worst. For the hand the predictor ends below an "
    "exact flow, and for the puck its error grows well above that.",
)

ours, copied, _ = (error.mean(0) for error in errors.values())
share = pd.DataFrame(ours / copied, range(1, 7), ["hand", "puck"])
record(error_as_a_share_of_copying=share, show=False, tolerance=0.2)
claim(
    "For both objects, at every step, prediction has under half the error of copying",
    share.max().max(),
    below=0.5,
    **full,
)

# %% [markdown]
# For the hand, the predictor even beats the exact flow after a few steps. It can, because it gives
# each pixel its own vector, and so is free to pull a blurred disc together again.
#
# For the puck, blur explains only a small part of the error, and the rest grows with the horizon. A
# push that is a little misjudged changes where the next one lands, so errors may compound, as in
# [chapter 7](07_model_based.ipynb). The figure does not prove that they do. The error of copying
# grows just as fast, because more and more of the pucks have been pushed. Either way, a far
# prediction is worse than a near one. So we shall keep our plans short, and look again often.

# %% [markdown]
# ## A goal in two clicks
#
# There is no reward, so we must say what we want. The user clicks on a point of the object, the
# **designated pixel**, and then on the place where it should go, the goal $g$.
#
# Now the flow pays off. Make a picture $p_0$ that is 1 at the designated pixel and 0 elsewhere, and
# move it with the very same flows as the frames:
#
# $$
# p_{t+1}(y) = \sum_x k\big(y - x - f_t(x)\big)\, p_t(x). \tag{8.2}
# $$
#
# Since nothing is created or lost, $p_t$ is a probability distribution: where the model thinks that
# our point will be. Nothing was trained to track it. (With a channel for each object, we could have
# read the puck's place off the frame. The trick matters when a real picture does not say which
# pixels belong together.)

# %%
video = pushes.argsort(descending=True, stable=True)[0]
puck = truth[video, 0, 1]
p = torch.zeros(256, device=device).index_fill(0, puck.argmax(), 1).view(1, 16, 16)
carried = predictor(torch.cat([truth[video, 0], p])[None], taken[video, None])[0, :, 2]
beliefs = torch.cat([p, carried])

# %% tags=["hide-input"]
axes = film_strip({"true": truth[video], "$p_t$": 0 * truth[video]}, range(7))
for ax, belief, real in zip(axes[1], beliefs.cpu(), truth[video, :, 1].cpu(), strict=True):
    ax.imshow(belief, cmap="Purples", vmin=0)
    ax.contour(real, [0.5], colors="C1", linewidths=1)
figure(
    "8.4",
    "The designated pixel, carried along by the predicted flows. The ring is the real puck. "
    "Each frame is shaded relative to its own peak.",
    alt="A film strip, and under it a purple spot that starts inside the outline of the "
    "puck, spreads, and ends partly outside it.",
)

# %% [markdown]
# The spot follows the first pushes well. After several, much of it can lie off the puck.
#
# The cost of a sequence of $H$ actions is how far from the goal we expect the point to be, summed
# over the steps, so that sooner is better:
#
# $$
# c(a_1, \dots, a_H) = \sum_{t=1}^{H} \sum_x p_t(x)\, \lVert x - g \rVert . \tag{8.3}
# $$
#
# > **Common mistake.** That is the expected distance, not the distance of the expected position.
# > Suppose that a head-on push sends the puck three pixels to the left or to the right, and the
# > goal is in the middle. On average the puck is on the goal, and it never is. (With a predictor
# > that can lose mass off the edge, $p_t$ must also be renormalized, or the cheapest plan is to
# > push the pixel out of the picture.)

# %% [markdown]
# ## Searching for a plan
#
# We could descend the cost by its gradient, but if a plan never touches the puck, a small change to
# it changes nothing. There the true gradient is zero. The **cross-entropy method** ([de Boer et
# al., 2005](bibliography.md#deboer2005)) needs none. Draw many plans from a normal distribution,
# keep the few best, fit a new normal to those, and repeat.


# %%
def search(cost, shape, n_plans, n_rounds):
    """The plans tried in each round, best first."""
    mean, spread, rounds = torch.zeros(shape), 0.8, []
    for _ in range(n_rounds):
        noise = torch.as_tensor(rng.normal(size=(n_plans, *shape))).float()
        plans = (mean + spread * noise).clamp(-1, 1)
        rounds.append(plans[cost(plans).argsort().cpu()])
        mean, spread = rounds[-1][:8].mean(0), rounds[-1][:8].std(0)
    return rounds


# %% [markdown]
# Here it is on a cost that we can see, for a plan of two numbers.


# %% tags=["hide-input", "nbval-ignore-output"]
def bumpy(plans):
    return (plans - 0.5).norm(dim=-1) - 0.15 * (12 * (plans - 0.5)).cos().sum(-1)


rounds = [(plans, plans[:8]) for plans in search(bumpy, (2,), 200, 4)]
square = torch.linspace(-1, 1, 101)
heights = bumpy(torch.cartesian_prod(square, square)).view(101, 101)
fig, axes = plt.subplots(1, 4, figsize=(9, 2.5))
for number, (ax, (plans, elites)) in enumerate(zip(axes, rounds, strict=True), 1):
    ax.contourf(square, square, heights, 20, cmap="Greys", alpha=0.5)
    ax.plot(*plans.T, ".", color="C0", ms=3, label="tried")
    ax.plot(*elites.T, "o", color="C3", ms=4, label="kept")
    ax.set(title=f"round {number}", xticks=[], yticks=[], aspect="equal")
fig.legend(*ax.get_legend_handles_labels(), loc="outside right center", title="lighter is better")
figure(
    "8.5",
    "Four rounds of the cross-entropy method.",
    alt="Four contour maps. The tried plans first cover the square, and then gather ever more "
    "tightly at the lowest point.",
)
record(miss_by_hand=(rounds[-1][0][0] - 0.5).norm(), digits=1, tolerance=0.05)

# %% [markdown]
# And here is one whole step of planning. We set up a new scene, click on the puck and on a goal,
# and search for the plan with the least cost (8.3).

# %%
scene = table.reset(1, rng)
goal = table.goals(scene, rng)[0].to(pixels)
click = (pixels == scene[0, 1].round().to(pixels)).all(-1).view(1, 16, 16)
present = torch.cat([table.render(scene)[0].to(pixels), click.float()])


def cost(plans):
    beliefs = predictor(present.expand(len(plans), -1, -1, -1), plans)[:, :, 2]
    return (beliefs.flatten(2) @ (pixels - goal).norm(dim=-1)).sum(-1)


rounds = search(cost, (horizon, 2), n_samples, 3)
first_action = rounds[-1][0, 0]

# %% tags=["hide-input", "nbval-ignore-output"]
costs = {
    "a typical random plan": cost(rounds[0]).median(),
    "the best found": cost(rounds[-1]).min(),
}
record(plan_costs=pd.Series(costs).map(float), digits=3, tolerance=10)

# %% [markdown]
# To read these costs, note that the goal is three to four pixels away. Leaving the puck alone costs
# about that much at every step, or 18 to 24 for six steps. So at the default seed this one search
# has gained little. It will get more chances.
#
# The planner takes only the *first* action of the best plan, looks at the new frame, and plans
# again, starting from what is left of the old plan. This is called **model-predictive control**.
# Every plan starts from a real frame, so the error of one prediction is not handed on to the next
# plan. The model itself is not corrected, and can make the same mistake again.
#
# After each step the designated pixel must be found again. [Ebert et al.
# (2018)](bibliography.md#ebert2018) train a second network for that. We weight the predicted $p$ by
# how well each place in the new frame matches the pixel's first color, which is enough for a plain
# puck on a plain table. The library's `Foresight` does both jobs, for many scenes at once.

# %% [markdown]
# ## Does it work?
#
# We set up new scenes. The hand starts on any side of the puck, and the goal is three to four
# pixels from the puck in any direction, so the hand must often go *round* before it can push. The
# planner gets frames and the two clicks. Only the loop below touches the simulator's state.

# %%
starts = table.reset(n_goals, rng)
goals, n_steps = table.goals(starts, rng), 12


def run(act, states):
    """[steps + 1, scenes, 2, 2]: where the hand and the puck went."""
    path = [states]
    for _ in range(n_steps):
        path.append(table.step(path[-1], act(table.render(path[-1]).to(device)).cpu()))
    return torch.stack(path)


def foresight(horizon):
    first, sizes = table.render(starts).to(device), {"horizon": horizon, "n_samples": n_samples}
    return model_based.Foresight(predictor, first, starts[:, 1], goals, rng, **sizes)


def flail(frames):
    return torch.as_tensor(rng.uniform(-1, 1, (len(frames), 2)))


paths = {
    "foresight": run(foresight(horizon).act, starts),
    "random actions": run(flail, starts.repeat(20, 1, 1)),
}

# %% tags=["hide-input"]
toward = torch.cosine_similarity(starts[:, 1] - starts[:, 0], goals - starts[:, 1])
order = toward.argsort(descending=True)
chosen = {"behind": order[0], "beside": order[n_goals // 2], "in front": order[-1]}
times = [0, 1, 2, 3, 4, 6, 8, 12]
axes = film_strip({k: table.render(paths["foresight"][:, i]) for k, i in chosen.items()}, times)
for row, i in zip(axes, chosen.values(), strict=True):
    for ax in row:
        ax.plot(*goals[i], "x", color="k", ms=8, mew=2)
figure(
    "8.6",
    "Three scenes, in which the hand starts behind the puck, beside it, and in front of it. "
    "The cross is the goal.",
    alt="Three film strips in which the blue hand moves to the far side of the puck and pushes "
    "it towards a cross.",
)

# %% [markdown]
# We picked these three scenes by where the hand *starts*, and not by how they end. Nobody showed
# the planner how to circle round. It finds that by imagining.
#
# A goal counts as reached if the center of the puck is within one pixel of it *after the last
# step*. Passing through is not enough.


# %% tags=["hide-input", "nbval-ignore-output"]
def reached(path, wanted):
    return ((path[:, :, 1] - wanted).norm(dim=-1) < 1).double().T  # [scenes, steps + 1]


hits = {
    "foresight": reached(paths["foresight"], goals),
    "random actions": reached(paths["random actions"], goals.repeat(20, 1)),
}
fig, ax = plt.subplots()
for (label, hit), method in zip(hits.items(), ("target", "behavior"), strict=True):
    plots.band(ax, range(n_steps + 1), hit, method, marker="o", label=label)
ax.set(xlabel="steps taken", ylabel="share of pucks on their goal", ylim=(0, 1))
ax.legend(loc="center right")
figure(
    "8.7",
    f"Success over {n_goals} scenes, with two standard errors.",
    alt="The planner's share of pucks on their goal rises over the first steps and levels off "
    "near 0.8. That of random actions stays near zero.",
)

success = pd.Series({name: hit[:, -1].mean().item() for name, hit in hits.items()})
record(success=success, digits=2, tolerance=0.25)
claim(
    "From pictures alone, the planner reaches over 70% of new goals",
    success.iloc[0],
    above=0.7,
    **full,
)
claim("Random actions reach under 10%", success.iloc[1], below=0.1, **full)

# %% [markdown]
# One log, with no reward in it, has served for most of these goals. The band covers the choice of
# scenes only: we trained one predictor, and another would score differently. The curve levels off
# below 1, so more time would not help. Let us look at the scenes that end farthest from their
# goals. We say that the hand begins on the *wrong side* if pushing straight at the puck would send
# it away from the goal. About half of all scenes begin so.

# %% tags=["hide-input", "nbval-ignore-output"]
distances = (paths["foresight"][:, :, 1] - goals).norm(dim=-1)  # [steps + 1, scenes]
fig, axes = plt.subplots(1, 6, figsize=(9.6, 2), sharex=True, sharey=True)
for ax, i in zip(axes, distances[-1].argsort(descending=True), strict=False):
    for thing, color in enumerate(("C0", "C1")):
        path = paths["foresight"][:, i, thing] - goals[i]
        ax.plot(*path.T, ".-", color=color, lw=0.8, ms=3)
        ax.plot(*path[-1], "o", color=color, mec="k")
    ax.add_patch(plt.Circle((0, 0), 1, fill=False, color="k", zorder=5))
    ax.set(title=f"off by {distances[-1, i]:.1f}", xticks=[], yticks=[], aspect="equal")
figure(
    "8.8",
    "The six worst scenes: the paths of the hand, in blue, and of the puck, in orange. Large "
    "dots are where they end, and the ring is the goal.",
    alt="Six small plots in which the puck stays where it began, three to four pixels from the "
    "ring, while the hand circles or moves away.",
)
failed = distances[-1] >= 1
kinds = {"scenes failed": failed, "of those, once on the goal": failed & (distances < 1).any(0)}
kinds["of those, begun on the wrong side"] = failed & (toward < 0)
record(failures=pd.Series({name: x.sum().item() for name, x in kinds.items()}), tolerance=15)

# %% [markdown]
# At the default seed these are not near misses. In all six the puck stays where it began. The hand
# circles, or moves off and slides along the table's edge. Of all the failures, nearly all began on
# the wrong side, and none had the puck on its goal and lost it again. So what goes wrong is going
# round.
#
# There are two suspects. One is the search. From the wrong side a careless touch makes things
# worse, and few random plans go round and then push well, so the search may settle for keeping
# clear. The other is the model. It may blur a long plan until that plan seems no better than
# waiting, or promise that the puck will creep to the goal untouched. To tell them apart, we keep
# the search and give it the simulator as its model.

# %% tags=["hide-input", "nbval-ignore-output"]
states, plan, draws = starts, torch.zeros(n_goals, horizon, 2), np.random.default_rng(seed + 1)


def true_cost(plans):
    imagined, wanted = (x.repeat_interleave(n_samples, 0) for x in (states, goals))
    total = 0
    for action in plans.flatten(0, 1).unbind(1):
        imagined = table.step(imagined, action)
        total = total + (imagined[:, 1] - wanted).norm(dim=-1)
    return total.view(n_goals, n_samples)


for _ in range(n_steps):
    rest = torch.nn.functional.pad(plan[:, 1:], (0, 0, 0, 1))
    plan = model_based.cross_entropy_method(true_cost, rest, draws, n_samples=n_samples)
    states = table.step(states, plan[:, 0])
with_simulator = reached(states[None], goals).mean()
record(success_with_the_simulator=with_simulator, digits=2, tolerance=0.15)
claim("With a true model, the same search reaches over 85%", with_simulator, above=0.85, **full)

# %% [markdown]
# With a true model and the true state, the same search seldom fails. So the search alone is not to
# blame. Most failures come from predicting and tracking in pictures.
#
# Notice what this method does *not* have: any pessimism. We suppose that it mostly gets away with
# that because random actions covered most of what the planner can think of, and because it looks
# again after every step. On a narrow log we would expect it to exploit its model as MBPO did,
# though we have not tried. Our table is also kinder than a real one. Nothing is hidden, nothing
# slides on after a push, and so one frame is a Markov state. On a real table it is not, and the
# original predictor has a memory.

# %% [markdown]
# ## Summary
#
# - A model needs no rewards, so one undirected log can serve goals that are set afterwards.
# - A predictor that moves pixels can carry any other picture along. A distribution over one
#   designated pixel turns a video model into a cost.
# - Train it on its own predictions, since that is how it will be used.
# - The cross-entropy method searches without gradients, and replanning starts each prediction from
#   a real frame. Neither makes sure that a good plan is found.
#
# Both chapters of this part worked when the data covered what the policy wanted to do. How much
# data does that take, in general? The next chapter has an uncomfortable answer.

# %% [markdown]
# ## Exercises

# %% [markdown]
# ### Exercise 8.1: the blur of the grid
#
# *Derive.* Ignore the edges of the picture. Show that moving a distribution by a constant flow $f$
# shifts its mean by exactly $f$, and adds $\phi\,(1 - \phi)$ to its variance along an axis, where
# $\phi$ is the fractional part of $f$ on that axis. What does this say about the spreading of
# $p_t$?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Along an axis, the mass goes $\lfloor f \rfloor$ steps, and one more with the probability $\phi$.
# That is a coin toss, with the mean $f$ and the variance $\phi\,(1-\phi)$. So $p_t$ spreads even
# when the model is sure. Part of its width is the grid's doing, so that width is a poor measure of
# uncertainty.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    spot = torch.zeros(1, 1, 16, 16).index_fill(3, torch.tensor(4), 1 / 16)
    for _ in range(4):
        spot = model_based.move_pixels(spot, torch.tensor([1.25, 0]).view(1, 2, 1, 1))
    along, x = spot.sum((0, 1, 2)), torch.arange(16.0)
    record(shift=along @ x - 4, variance=along @ (x - along @ x) ** 2, formula=4 * 0.25 * 0.75)

# %% [markdown]
# ### Exercise 8.2: the cost of a plan
#
# *Implement.* Write (8.3) for one plan.


# %% tags=["exercise"]
def plan_cost(beliefs, places, goal):
    """beliefs is [steps, pixels], places is [pixels, 2], and goal is [2]."""
    raise NotImplementedError


check(plan_cost)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Take each pixel's distance first, and the expectation afterwards.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def plan_cost(beliefs, places, goal):
        return (beliefs @ (places - goal).norm(dim=-1)).sum()

    check(plan_cost)

# %% [markdown]
# ### Exercise 8.3: one round of the search
#
# *Implement.* Write the step that fits the next normal distribution.


# %% tags=["exercise"]
def next_normal(plans, costs, n_elites):
    """The mean and the standard deviation of the best plans. plans is [n, d], and costs [n]."""
    raise NotImplementedError


check(next_normal)

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Sort by cost, lowest first, and take the moments of each coordinate by itself.
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():

    def next_normal(plans, costs, n_elites):
        elites = plans[costs.argsort()[:n_elites]]
        return elites.mean(0), elites.std(0)

    check(next_normal)

# %% [markdown]
# ### Exercise 8.4: one step ahead
#
# *Break.* Suppose that the planner looks only one step ahead. What is lost when the hand starts on
# the wrong side?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# The reason to go round is lost. That gains nothing within one step, so only chance, or an error of
# the model, takes the hand there. But the table is small, and the hand often does reach a side from
# which a push helps.
#
# At the default seed the full plan leads by only two or three scenes, both early and at the last
# step. With some thirty scenes, two standard errors of a share are about 0.17, which is more than
# the lead. So this run does not show that looking ahead helps. The full plan, too, often fails to
# go round (figure 8.8).
#
# </details>

# %% tags=["solution", "hide-cell", "nbval-ignore-output"]
with solution():
    outcomes = {
        "one step": reached(run(foresight(1).act, starts), goals),
        "full plan": hits["foresight"],
    }
    wrong_side = {name: hit[toward < 0].mean(0)[[4, 8, 12]] for name, hit in outcomes.items()}
    by_step = pd.DataFrame(wrong_side, pd.Index([4, 8, 12], name="steps"))
    record(success_from_the_wrong_side=by_step, digits=2, tolerance=0.4)

# %% [markdown]
# ### Exercise 8.5: do not look again
#
# *Break.* Plan once, and take all the plan's actions blindly. Give that one search as many rounds
# as replanning has over the same number of steps. Is it as good?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Not at the default seed, though the blind plan still reaches over half of the goals. Each share
# has a standard error of about 0.06, and replanning leads by about 0.2.
#
# Pushing a round puck with a round hand is unstable: a push that is a little off center leaves the
# next one further off. Only replanning sees that happen. But this may not be the whole lead,
# because equal rounds are not quite an equal search. One long search soon narrows to a point
# (figure 8.5), while replanning widens its normal again at every step.
#
# </details>

# %% tags=["solution", "hide-cell", "nbval-ignore-output"]
with solution():
    sizes = {"horizon": horizon, "n_samples": n_samples, "n_iterations": 3 * horizon}
    first = table.render(starts).to(device)
    planner, states = (
        model_based.Foresight(predictor, first, starts[:, 1], goals, rng, **sizes),
        starts,
    )
    planner.act(table.render(starts).to(device))
    for action in planner.plan.cpu().unbind(1):
        states = table.step(states, action)
    record(
        blind=reached(states[None], goals).mean(),
        replanning=hits["foresight"][:, min(horizon, n_steps)].mean(),
        digits=2,
        tolerance=0.3,
    )

# %% [markdown]
# ### Exercise 8.6: a second puck
#
# *Predict.* Every logged video has one puck. If we put two in the frame, and have the hand push
# one, will the predictor cope?

# %% [markdown] tags=["answer"]
# *Your answer:* double-click this cell to write it.

# %% [markdown] tags=["solution"]
# <details>
# <summary>Solution</summary>
#
# Yes, if they are far apart. The flow at a pixel depends only on a window 12 pixels wide, and
# within it each puck looks like the only one. The idle puck stays put. The pushed one smears, as in
# figure 8.2, and here the predicted hand lags too. A head-on push is a hard case, since the least
# offset sends the puck to one side. (A network that took the two objects' coordinates as its input
# could not even be asked.)
#
# </details>

# %% tags=["solution", "hide-cell"]
with solution():
    near, far = torch.tensor([[[[3.0, 4], [6.2, 4]]], [[[3.0, 4], [11, 12]]]])
    right, scenes = torch.tensor([[0.8, 0.0]]), []
    for _ in range(5):
        scenes.append(torch.maximum(table.render(near), table.render(far))[0])
        near, far = table.step(near, right), table.step(far, right)
    imagined = predictor(scenes[0][None].to(device), right.expand(1, 4, 2).to(device))[0]
    film_strip({"true": scenes, "predicted": [scenes[0], *imagined]}, range(5))
    figure(
        "8.9",
        "Two pucks, of which the hand pushes one.",
        alt="True and predicted film strips. In both, the pushed puck moves right and the other "
        "stays where it is. In the prediction the pushed puck smears, and the hand lags.",
    )

# %% [markdown]
# ## Further reading
#
# [Finn et al. (2016)](bibliography.md#finn2016) introduced prediction by moving pixels, and [Ebert
# et al. (2018)](bibliography.md#ebert2018) gather the work on planning with it, including ways to
# state a goal by a picture or a classifier. Their network fetches each new pixel from the old
# frame. Ours sends each old pixel forward, which keeps $p_t$ a distribution.

# %% tags=["hide-input"]
conclude()
