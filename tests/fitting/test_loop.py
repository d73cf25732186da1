import pytest
import torch
from torch import nn

from orlbook.fitting import Objective, Trainer


def sliding(name="slope", **options):
    """A constant gradient, down which Adam moves by exactly its learning rate."""
    x = nn.Parameter(torch.zeros(1))
    return x, Objective(name, lambda batch: -batch * x, [x], 0.1, **options)


def test_each_objective_takes_its_share_of_exactly_the_steps_asked_for():
    (x, always), (y, seldom) = sliding("always"), sliding("seldom", every=3)
    trainer = Trainer([always, seldom], lambda: 5.0)
    losses = trainer.run(4)
    trainer.run(3)
    assert (trainer.step, x.item(), y.item()) == pytest.approx((7, 0.7, 0.3))
    assert losses["always"].item() == pytest.approx(-5 * 0.15)
    assert losses["seldom"].item() == pytest.approx(-5 * 0.05)


def test_the_learning_rate_follows_a_cosine_to_zero():
    x, objective = sliding()
    Trainer([objective], lambda: 1.0, decay_steps=3).run(9)
    assert x.item() == pytest.approx(0.1 * (1 + 0.75 + 0.25))


def test_a_loss_that_is_not_finite_stops_the_run_and_is_named():
    trainer = Trainer([sliding("critic")[1]], iter([1.0, 1.0, 1.0, torch.nan]).__next__)
    trainer.run(2)
    with pytest.raises(FloatingPointError, match="critic loss .* between steps 2 and 4"):
        trainer.run(2)


def test_the_state_holds_adams_moments_and_shares_no_memory():
    (x, first), (y, second) = sliding(), sliding()
    original = Trainer([first], iter([9.0, -4.0, 1.0]).__next__)
    original.run(2)
    restored = Trainer([second], lambda: 1.0)
    restored.load_state_dict(original.state_dict())
    y.data.copy_(x)
    for trainer in original, restored:
        trainer.run(1)
    assert restored.step == 3 and torch.equal(x, y)
