"""How an answer is judged."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

Function = Callable[..., Any]
_TRIALS, _RIGHT = 4, ("right", "right.")


@dataclass(frozen=True, kw_only=True)
class Exercise:
    """
    Attributes:
        trial: Calls a function on a problem that it draws, and returns the numbers to compare.
        right: A right answer. Where it can it calls the library, and so gives nothing away.
        mistakes: Likely wrong answers, each under the hint for a reader whose results equal its.
        hint: For any other wrong answer.
    """

    trial: Callable[[Function, np.random.Generator], Any]
    right: Function
    mistakes: Mapping[str, Function]
    hint: str

    def judge(self, answer: Function) -> tuple[str, str]:
        """The outcome, and what to tell the reader. It may be right for tensors or for arrays.

        If it is right for neither, what is said or raised is for the library that it names.
        """
        names = getattr(getattr(answer, "__code__", None), "co_names", ())
        copies = [_for_numpy, _for_torch][:: 1 if {"np", "numpy"} & {*names} else -1]
        outcomes, errors = [], []
        for copy in copies:
            try:
                with warnings.catch_warnings(action="ignore"):
                    outcomes.append(self._outcome(partial(_on_copies, answer, copy)))
            except Exception as error:
                errors.append(error)
            if _RIGHT in outcomes:
                return _RIGHT
        if not outcomes:
            raise errors[0]
        return outcomes[0]

    def _outcome(self, answer: Function) -> tuple[str, str]:
        try:
            found = self._results(answer)
        except NotImplementedError:
            return "not started", "not started. Write the function, and run this cell again."
        except _OverwroteError as error:
            return "wrong", f"not yet. {error}"
        expected = self._results(self.right)
        if _same(found, expected):
            return _RIGHT
        for hint, mistake in self.mistakes.items():
            if _same(found, self._results(mistake)):
                return "wrong", f"not yet. {hint}"
        return "wrong", f"not yet. {_difference(found, expected)} {self.hint}"

    def _results(self, function: Function) -> list[np.ndarray | None]:
        return [_numbers(self.trial(function, np.random.default_rng(x))) for x in range(_TRIALS)]


class _OverwroteError(Exception):
    pass


def _on_copies(answer: Function, copy: Function, *given: Any) -> Any:
    copies = [*map(copy, given)]
    result = answer(*copies)
    for name, before, after in zip(signature(answer).parameters, given, copies, strict=False):
        if isinstance(before, Tensor) and before.tolist() != after.tolist():
            raise _OverwroteError(f"It changed `{name}`, which its caller still needs. Use a copy.")
    return result


def _for_torch(x: Any) -> Any:
    return x.clone() if isinstance(x, Tensor) else x


def _for_numpy(x: Any) -> Any:
    if callable(x):
        return lambda first, *rest: x(torch.as_tensor(first), *rest).numpy()
    return x.detach().numpy().copy() if isinstance(x, Tensor) else x


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.as_tensor(rng.normal(size=shape))


def positive(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.as_tensor(rng.uniform(0.2, 2, shape))


def distribution(rng: np.random.Generator, *shape: int) -> Tensor:
    """It sums to 1 along the last axis."""
    weights = positive(rng, *shape)
    return weights / weights.sum(-1, keepdim=True)


def _numbers(result: Any) -> np.ndarray | None:
    def plain(x: Any) -> Any:
        if isinstance(x, tuple | list):
            return list(map(plain, x))
        return x.tolist() if hasattr(x, "tolist") else x

    try:
        return None if result is None else np.asarray(plain(result), dtype=float)
    except (TypeError, ValueError):
        return None


def _close(ours: np.ndarray | None, theirs: np.ndarray | None) -> bool:
    if ours is None or theirs is None or ours.squeeze().shape != theirs.squeeze().shape:
        return False
    return np.allclose(ours.squeeze(), theirs.squeeze(), rtol=1e-4, atol=1e-5)


def _same(ours: list[np.ndarray | None], theirs: list[np.ndarray | None]) -> bool:
    return all(map(_close, ours, theirs))


def _difference(found: list[np.ndarray | None], expected: list[np.ndarray | None]) -> str:
    ours, theirs = next(pair for pair in zip(found, expected, strict=True) if not _close(*pair))
    assert theirs is not None
    if ours is None:
        return "It should return a number, an array or a tensor. Is there a `return`?"
    if ours.squeeze().shape != theirs.squeeze().shape:
        return f"It gave the shape {list(ours.shape)} where {list(theirs.shape)} is right."
    worst = np.abs(ours.ravel() - theirs.ravel()).argmax()
    return f"It gave {ours.flat[worst]:.4g} where {theirs.flat[worst]:.4g} is right."
