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
# with it. The method is that of Ebert et al. (2018). They used a real arm and days of video; we use
# a table of 16 × 16 pixels, and a minute of training.
#
# Needs: chapter 7, and an idea of what a convolution is. Reading time: 30 minutes.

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
from orlbook.book import claim, conclude, record, setup
from orlbook.tasks import control

device = setup("08_visual_foresight", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## A log of pictures
#
# A round *hand* (blue) and a *puck* (orange) lie on a table, seen from above. An action moves the
# hand by up to two and a half pixels each way. The puck moves only when it is pushed, and since
# both are round, a push that is off center sends it sideways. A *frame* has one channel for each of
# the two colors. The log is a set of short videos of uniformly random actions.

# %%
table = control.Pushing()
frames, actions = (x.to(device) for x in table.film(n_videos, rng))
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
plt.show()
touched = frames[:, :, 1].diff(dim=1).abs().sum((-2, -1)) > 0.5
record(transitions=touched.numel(), share_in_which_the_puck_moves=touched.double().mean(), digits=2)

# %% [markdown]
# Most of the time the hand just waves in the air. Nobody would want to imitate this log, and it
# holds nothing for a critic to learn. But it is *broad*. Every kind of push is in it somewhere, and
# that is what a model needs.
#
# ## Predicting by moving pixels
#
# A network could paint the next frame from scratch. But then it would have to learn what a puck
# looks like, and we could not ask it *which* blob in the new frame is the old one.
#
# Instead, let it predict a **flow**: for each pixel $x$, the vector $f(x)$ by which that pixel
# moves. The new frame is made by sending each pixel's content there. What lands between pixels is
# shared among the nearest four, in proportion to how near they are:
#
# $$
# \hat I_{t+1}(y) = \sum_x k\big(y - x - f(x)\big)\, \hat I_t(x),
# \qquad k(z) = (1 - |z_1|)_+\, (1 - |z_2|)_+ .
# $$
#
# Here $(\cdot)_+$ is the positive part, and $f$ depends on the frame and the action. The sharing
# makes the new frame a differentiable function of the flow. And the weights $k$ add up to 1, so
# nothing is created and nothing lost.

# %%
frame = frames[0, 0]
flow = torch.as_tensor(rng.uniform(-1, 1, (2, 16, 16))).to(frame)

pixels = torch.cartesian_prod(*2 * [torch.arange(16.0, device=device)]).flip(1)  # each (x, y)
lands = (pixels + flow.flatten(1).T).clamp(0, 15)
k = (1 - (pixels[:, None] - lands).abs()).clamp(min=0).prod(-1)
by_hand = (frame.flatten(1) @ k.T).view_as(frame)

torch.testing.assert_close(by_hand, model_based.move_pixels(frame[None], flow[None])[0])
torch.testing.assert_close(by_hand.sum((1, 2)), frame.sum((1, 2)))

# %% [markdown]
# The flow comes from a small convolutional network, and the action enters as a bias in each of its
# layers. A convolution suits the job, because a push works the same way wherever on the table it
# happens.
#
# We never tell the network the true flow. Its loss is the squared difference between predicted and
# true frames, with a blurred copy of that difference added, so that an object which misses its
# place entirely still feels a pull. And it predicts three frames in a row, *each from its own last
# prediction*. That is how the planner will use it, so it had better learn to live with its own
# smudges.

# %%
predictor = model_based.fit_predictor(frames, actions, rng, steps=steps, width=width)

truth, taken = (x.to(device) for x in table.film(1000, rng))
predicted = torch.cat([truth[:, :1], predictor(truth[:, 0], taken)], 1)

pushes = (truth[:, :, 1].diff(dim=1).abs().sum((-2, -1)) > 2).sum(1)
strips = {}
for number, i in enumerate(pushes.argsort(descending=True, stable=True)[:2], 1):
    strips |= {f"true {number}": truth[i], f"predicted {number}": predicted[i]}
film_strip(strips, range(7))
plt.show()

# %% [markdown]
# These are the two new videos, of a thousand, with the most pushes in them. The predictor saw only
# the first frame and the six actions. It has worked out from pictures that the hand obeys the
# action, and that the puck gets out of the hand's way.
#
# How good is that? The baseline to beat is *copying* the last frame that was seen. For the puck
# this is harder than it sounds, because the puck mostly does stay put.


# %% tags=["nbval-ignore-output"]
def squared_error(guess):
    return (guess - truth)[:, 1:].square().sum((-2, -1)).cpu()  # [videos, steps, channels]


errors = {"predictor": squared_error(predicted), "copying": squared_error(truth[:, :1])}

fig, axes = plt.subplots(1, 2, figsize=(8.4, 3.2))
for channel, (ax, name) in enumerate(zip(axes, ("The hand", "The puck"), strict=True)):
    for (label, error), method in zip(errors.items(), ("target", "behavior"), strict=True):
        plots.band(ax, range(1, 7), error[..., channel], method, marker="o", label=label)
    ax.set(title=name, xlabel="steps ahead", ylim=(0, None))
axes[0].set(ylabel="squared error of a frame")
axes[0].legend(title="mean ± 2 standard errors", loc="center right", alignment="left")
plt.show()

ours, copied = (error.mean(0) for error in errors.values())
share = pd.DataFrame(ours / copied, range(1, 7), ["hand", "puck"])
record(error_as_a_share_of_copying=share, show=False, tolerance=0.2)
full = {"needs_full_size": True}
claim(
    "For both objects, at every step, prediction has under half the error of copying",
    share.max().max(),
    below=0.5,
    **full,
)
claim(
    "Its error grows with the horizon: step 6 over step 1",
    ours[-1].sum() / ours[0].sum(),
    above=1.5,
    **full,
)

# %% [markdown]
# The error grows with every step, as chapter 7 said it must. So we shall keep our plans short, and
# look again often.
#
# ## A goal in two clicks
#
# There is no reward, so we must say what we want. The user clicks on a point of the object, the
# **designated pixel**, and then on the place where it should go, the goal $g$.
#
# Now the flow pays off. Make a picture $p_0$ that is 1 at the designated pixel and 0 elsewhere, and
# move it with the very same flows as the frames:
#
# $$
# p_{t+1}(y) = \sum_x k\big(y - x - f_t(x)\big)\, p_t(x).
# $$
#
# Since nothing is created or lost, $p_t$ is a probability distribution: where the model thinks that
# our point will be. Nobody labeled an object, and nothing was trained to track one.

# %%
video = pushes.argsort(descending=True, stable=True)[0]
puck = truth[video, 0, 1]
p = torch.zeros(256, device=device).index_fill(0, puck.argmax(), 1).view(1, 16, 16)
carried = predictor(torch.cat([truth[video, 0], p])[None], taken[video, None])[0, :, 2]
beliefs = torch.cat([p, carried])
torch.testing.assert_close(beliefs.sum((1, 2)), torch.ones(7, device=device))

axes = film_strip({"true": truth[video], "$p_t$": 0 * truth[video]}, range(7))
for ax, belief in zip(axes[1], beliefs.cpu(), strict=True):
    ax.imshow(belief, cmap="Purples", vmin=0)
plt.show()

# %% [markdown]
# Each frame is shaded relative to its own peak. The distribution goes where the puck goes, and
# spreads as it does. The cost of a sequence of $H$
# actions is how far from the goal we expect the point to be, summed over the steps, so that sooner
# is better:
#
# $$
# c(a_1, \dots, a_H) = \sum_{t=1}^{H} \sum_x p_t(x)\, \lVert x - g \rVert .
# $$
#
# > **Common mistake.** That is the expected distance, not the distance of the expected position.
# > Suppose that a head-on push sends the puck three pixels to the left or to the right, and the
# > goal is in the middle. On average the puck is on the goal, and it never is. (With a predictor
# > that can lose mass off the edge, $p_t$ must also be renormalized, or the cheapest plan is to
# > push the pixel out of the picture.)

# %%
split, goal = torch.zeros(16, 16, device=device), pixels.new_tensor([8, 8])
split[8, 5] = split[8, 11] = 0.5

expected = split.flatten() @ (pixels - goal).norm(dim=-1)
torch.testing.assert_close(expected, model_based.expected_distance(split, goal))
record(expected_distance=expected, distance_of_mean=(split.flatten() @ pixels - goal).norm())

# %% [markdown]
# ## Searching for a plan
#
# We could descend the cost by its gradient, but until the hand touches the puck that gradient is
# zero. The **cross-entropy method** needs none. Draw many plans from a normal distribution, keep
# the few best, fit a new normal to those, and repeat. Here it is on a cost that we can see, for a
# plan of two numbers.


# %% tags=["nbval-ignore-output"]
def bumpy(plans):
    return (plans - 0.5).norm(dim=-1) - 0.15 * (12 * (plans - 0.5)).cos().sum(-1)


mean, spread, rounds = torch.zeros(2), torch.full((2,), 0.8), []
for _ in range(4):
    plans = (mean + spread * torch.as_tensor(rng.normal(size=(200, 2))).float()).clamp(-1, 1)
    elites = plans[bumpy(plans).argsort()[:8]]
    mean, spread = elites.mean(0), elites.std(0)
    rounds.append((plans, elites))

square = torch.linspace(-1, 1, 101)
heights = bumpy(torch.cartesian_prod(square, square)).view(101, 101)
fig, axes = plt.subplots(1, 4, figsize=(9, 2.5))
for number, (ax, (plans, elites)) in enumerate(zip(axes, rounds, strict=True), 1):
    ax.contourf(square, square, heights, 20, cmap="Greys", alpha=0.5)
    ax.plot(*plans.T, ".", color="C0", ms=3, label="tried")
    ax.plot(*elites.T, "o", color="C3", ms=4, label="kept")
    ax.set(title=f"round {number}", xticks=[], yticks=[], aspect="equal")
fig.legend(*ax.get_legend_handles_labels(), loc="outside right center", title="lighter is better")
plt.show()

search = {"n_samples": 200, "n_iterations": 6}
best = model_based.cross_entropy_method(bumpy, torch.zeros(1, 2), rng, **search)
record(
    miss_by_hand=(mean - 0.5).norm(),
    miss_of_the_library=(best - 0.5).norm(),
    digits=1,
    tolerance=0.01,
)

# %% [markdown]
# The planner runs three such rounds, takes only the *first* action of the best plan, looks at the
# new frame, and plans again. This is called **model-predictive control**. A mistake of the model
# then costs one step, and is seen and corrected at the next.
#
# After each step the designated pixel must be found again. Ebert et al. train a second network for
# that. We weight the predicted $p$ by how well each place in the new frame matches the pixel's
# first color, which is enough for a plain puck on a plain table.
#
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

# %%
toward = torch.cosine_similarity(starts[:, 1] - starts[:, 0], goals - starts[:, 1])
order = toward.argsort(descending=True)
chosen = {"behind": order[0], "beside": order[n_goals // 2], "in front": order[-1]}
times = [0, 1, 2, 3, 4, 6, 8, 12]
axes = film_strip({k: table.render(paths["foresight"][:, i]) for k, i in chosen.items()}, times)
for row, i in zip(axes, chosen.values(), strict=True):
    for ax in row:
        ax.plot(*goals[i], "x", color="k", ms=8, mew=2)
plt.show()

# %% [markdown]
# The cross is the goal. We picked these three scenes by where the hand *starts*, and not by how
# they end: behind the puck, beside it, and in front of it, on the goal's side. Nobody showed the
# planner how to circle round. It finds that by imagining.
#
# A goal counts as reached if the center of the puck is within one pixel of it *after the last
# step*. Passing through is not enough.


# %% tags=["nbval-ignore-output"]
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
ax.legend(title="± 2 standard errors", loc="center right", alignment="left")
plt.show()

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
# One log, with no reward in it, has served for every one of these goals. The curve does level off.
# In the scenes that are left, the hand would have to go all the way round for a small gain, and a
# short search through a blurry model finds nothing better than to leave the puck alone.
#
# Notice what this method does *not* have: any pessimism. It gets away with that because random
# actions covered everything that the planner can think of, and because it looks again after every
# step. On a narrow log it would exploit its model just as MBPO did. Our table is also kinder than a
# real one. Nothing is hidden, nothing slides on after a push, and so one frame is a Markov state.
# The original predictor is recurrent for just those reasons.
#
# ## Summary
#
# - A model needs no rewards, so one undirected log can serve goals that are set afterwards.
# - A predictor that moves pixels can carry any other picture along. A distribution over one
#   designated pixel turns a video model into a cost.
# - Train it on its own predictions, since that is how it will be used.
# - The cross-entropy method searches without gradients, and replanning keeps the model's errors
#   from adding up.
# - Breadth of data stood in for pessimism.
#
# Both chapters of this part worked when the data covered what the policy wanted to do. How much
# data does that take, in general? The next chapter has an uncomfortable answer.
#
# ## Exercises
#
# **1. Derive.** Show that moving a distribution by a constant flow $f$ shifts its mean by exactly
# $f$, and adds $\phi(1 - \phi)$ to its variance along an axis, where $\phi$ is the fractional part
# of $f$ on that axis. What does this say about the spreading of $p_t$?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# Along an axis, the mass goes floor(f) steps, and one more with the probability phi: a coin toss,
# with the mean f and the variance phi (1 - phi). So p_t spreads even when the model is sure. Much
# of the blur is the grid's doing, and is no measure of uncertainty.
spot = torch.zeros(1, 1, 16, 16).index_fill(3, torch.tensor(4), 1 / 16)
for _ in range(4):
    spot = model_based.move_pixels(spot, torch.tensor([1.25, 0]).view(1, 2, 1, 1))
along, x = spot.sum((0, 1, 2)), torch.arange(16.0)
record(shift=along @ x - 4, variance=along @ (x - along @ x) ** 2, formula=4 * 0.25 * 0.75)

# %% [markdown]
# **2. Break.** Plan only one step ahead. What is lost?

# %% jupyter={"source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
# Less than you might think. From the wrong side no push helps, and going round gains nothing within
# one step, so the hand just wanders. But the table is small, and luck soon brings it to a side from
# which a push does help. Here, looking ahead mainly buys time.
outcomes = {
    "one step": reached(run(foresight(1).act, starts), goals),
    "full plan": hits["foresight"],
}
wrong_side = {name: hit[toward < 0].mean(0)[[4, 8, 12]] for name, hit in outcomes.items()}
by_step = pd.DataFrame(wrong_side, pd.Index([4, 8, 12], name="steps"))
record(success_from_the_wrong_side=by_step, digits=2, tolerance=0.4)

# %% [markdown]
# **3. Break.** Do not look again: plan once, and take all the plan's actions blindly. Compare that
# with replanning, after the same number of steps.

# %% jupyter={"source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
# A round hand on a round puck is unstable, so a small error in one push becomes a large one in the
# next. Replanning also continues the search, since it starts from the previous plan.
planner, states = foresight(horizon), starts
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
# **4. Implement.** Every logged video has one puck. Put a second in the frame, and have the hand
# push it. Does the predictor cope, and why might it?

# %% jupyter={"source_hidden": true} tags=["hide-cell"]
# It sees only a small neighborhood of each pixel, and there a second puck looks like the first. A
# network that took the two objects' coordinates as its input could not even be asked. (The pushed
# puck smears, as it does alone: a head-on push could go either way.)
near, far = torch.tensor([[[[3.0, 4], [6.2, 4]]], [[[3.0, 4], [11, 12]]]])
right, scenes = torch.tensor([[0.8, 0.0]]), []
for _ in range(5):
    scenes.append(torch.maximum(table.render(near), table.render(far))[0])
    near, far = table.step(near, right), table.step(far, right)
imagined = predictor(scenes[0][None].to(device), right.expand(1, 4, 2).to(device))[0]
film_strip({"true": scenes, "predicted": [scenes[0], *imagined]}, range(5))
plt.show()

# %% [markdown]
# ## References
#
# - de Boer, P.-T., Kroese, D. P., Mannor, S. and Rubinstein, R. Y. (2005). A tutorial on the
#   cross-entropy method. *Annals of Operations Research*, 134.
# - Ebert, F. et al. (2018). Visual foresight: model-based deep reinforcement learning for
#   vision-based robotic control. arXiv:1812.00568. Note: their network fetches each new pixel from
#   the old frame. Ours sends each old pixel forward, which keeps $p_t$ a distribution.
# - Finn, C., Goodfellow, I. and Levine, S. (2016). Unsupervised learning for physical interaction
#   through video prediction. arXiv:1605.07157.

# %%
conclude()
