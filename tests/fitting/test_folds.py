from dataclasses import replace

import torch

from orlbook.fitting.folds import Folds


def test_a_member_trains_on_every_row_outside_its_fold_and_no_other(ragged_task, rng):
    log = ragged_task.collect(20, rng)
    folds = Folds(log, 3, rng)
    for fold, rows in enumerate(folds.sampler(5000, rng)()):
        assert torch.equal(rows.unique(), (folds.of_row != fold).nonzero()[:, 0])


def test_a_group_stays_in_one_fold(ragged_task, rng):
    log = replace(ragged_task.collect(40, rng), group=torch.arange(40) % 10 * 7)
    folds = Folds(log, 5, rng).of_episode.view(4, 10)
    assert (folds == folds[0]).all()
    assert folds[0].bincount().tolist() == [2] * 5
