"""The settings that every learner has, and the checking of a user's values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from orlbook._utils.errors import (
    InputError,
    check_gamma,
    check_positive,
    check_within,
    suggest,
    whole_number,
)


@dataclass(frozen=True)
class Within:
    """The range of a setting, as in `Annotated[float, Within(0, 1)]`. `positive` leaves out 0."""

    low: float
    high: float = math.inf
    positive: bool = False

    def check(self, name: str, value: float) -> None:
        if self.positive:
            check_positive(**{name: value})
        check_within(self.low, self.high, **{name: value})


Positive = Annotated[float, Within(0, positive=True)]
NonNegative = Annotated[float, Within(0)]
Share = Annotated[float, Within(0, 1)]
PositiveShare = Annotated[float, Within(0, 1, positive=True)]


def suited(rule: Callable[[Any], float]) -> Any:
    """A default that follows from the log's `coverage.Needs`. It is None until a run has a log."""
    return field(default=None, metadata={"suited": rule})


@dataclass(frozen=True, kw_only=True)
class DirectSettings:
    """The settings of a `DirectLearner`, which has no use for those of networks.

    Subclass it as a frozen, keyword-only dataclass. A user's values are checked by their types.
    An `int` is at least 1, unless its field has other `metadata={"least": ...}`.

    Attributes:
        gamma: The discount. The default, the field's usual one, looks about 100 steps ahead.
    """

    gamma: float = 0.99

    def __post_init__(self) -> None:
        check_gamma(self.gamma)


@dataclass(frozen=True, kw_only=True)
class Settings(DirectSettings):
    """Each learner adds its own. Weights and temperatures refer to rewards scaled to unit spread.

    Subclass it as a frozen, keyword-only dataclass. A user's values are checked by their types.

    Attributes:
        hidden_sizes: The widths of every network's hidden layers. The default is that of most of
            the papers. (64, 64) is several times faster, and enough for a small state.
        batch_size: Transitions for each seed in each step. The default is that of most papers.
        learning_rate: Adam's. Most papers take 3e-4 for a million updates, and the default is
            higher to suit runs of tens of thousands.
        polyak: The fraction of the way that a target network moves at each step. Most papers take
            0.005, and the default is higher for the same reason.
        layer_norm: Whether critics standardize their hidden layers. That bounds Q at actions far
            from the log's, where a plain network extrapolates without limit.
    """

    hidden_sizes: tuple[int, ...] = (256, 256)
    batch_size: int = 256
    learning_rate: Positive = 1e-3
    polyak: PositiveShare = 0.02
    layer_norm: bool = True


@dataclass(frozen=True, kw_only=True)
class ValueSettings(Settings):
    """The settings of a built-in learner that has a critic.

    Attributes:
        n_step: The logged rewards in a backup before it bootstraps. More carry a sparse reward back
            sooner, but value those steps as the behavior policy took them.
        reward_scaling: `spread` shifts and scales rewards so that values have about unit spread.
            `none` keeps the log's own. `returns` makes the logged returns span 1,000.
        published: Take the paper's losses, and its hyperparameters for any that you do not give.
    """

    n_step: int = 1
    reward_scaling: Literal["spread", "none", "returns"] = "spread"
    published: bool = False
    # What `published` sets. It holds only for the class that states it.
    paper: ClassVar[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(ValueSettings):
    """The settings of a built-in learner that has an actor beside its critics.

    Attributes:
        n_critics: The copies of Q for each seed. More make their minimum more pessimistic.
        actor_learning_rate: By default, `learning_rate`.
        start_share: Of each batch, this share is drawn from the first 20 steps of episodes. Every
            episode must get through those, yet in long ones they are too rare to be fitted well,
            and the policy stalls there. By default 0.1, or 0 over discrete actions.
    """

    n_critics: int = 2
    actor_learning_rate: Annotated[float | None, Within(0, positive=True)] = None
    start_share: Share = suited(lambda needs: 0.0 if needs.discrete else 0.1)


# Most of the papers share these.
USUAL_IN_PAPERS: dict[str, Any] = {
    "hidden_sizes": (256, 256),
    "batch_size": 256,
    "learning_rate": 3e-4,
    "polyak": 0.005,
    "layer_norm": False,
    "reward_scaling": "none",
    "n_critics": 2,
    "start_share": 0.0,
}


def parse_settings(kind: type[DirectSettings], algorithm: str, values: Mapping[str, Any]) -> Any:
    """A user's values, checked by name, by type and by range."""
    hints = get_type_hints(kind, include_extras=True)
    known = {x.name: (hints[x.name], x.metadata.get("least", 1)) for x in fields(kind)}
    for name in values.keys() - known.keys():
        raise InputError(f"{algorithm} has no setting {name!r}. {suggest(name, known)}")
    left_to_log = {x.name for x in fields(kind) if "suited" in x.metadata}
    values = {
        name: None if x is None and name in left_to_log else _convert(name, x, *known[name])
        for name, x in values.items()
    }
    if issubclass(kind, ValueSettings) and values.get("published"):
        if "paper" not in vars(kind):
            raise InputError(
                f"{algorithm} has no published form for such a log, since it departs from its "
                "paper in more than settings. The reference says how."
            )
        values = kind.paper | values
    return kind(**values)


def describe_settings(settings: DirectSettings) -> dict[str, Any]:
    """Fit for JSON. An object, such as a model, goes by the name of its class."""
    values = {x.name: getattr(settings, x.name) for x in fields(settings)}
    plain = Real | str | tuple | None
    return {name: x if isinstance(x, plain) else type(x).__name__ for name, x in values.items()}


def _convert(name: str, value: Any, kind: Any, least: int) -> Any:
    if get_origin(kind) is Annotated:
        plain, *notes = get_args(kind)
        value = _convert(name, value, plain, least)
        for note in notes:
            if isinstance(note, Within) and value is not None:
                note.check(name, value)
        return value
    if get_origin(kind) in (Union, UnionType) and get_args(kind)[1:] == (NoneType,):
        return None if value is None else _convert(name, value, get_args(kind)[0], least)
    if get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            raise InputError(f"{name} must be a list such as [64, 64], got {value!r}")
        return tuple(_convert(f"each of {name}", x, get_args(kind)[0], least) for x in value)
    if kind is bool or get_origin(kind) is Literal:
        choices = get_args(kind) or (True, False)
        if value not in choices:
            raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")
        return choices[choices.index(value)]
    if kind is int:
        return whole_number(name, value, least=least)
    if kind is float:
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{name} must be a finite number, got {value!r}")
        return float(value)
    if kind is str and not isinstance(value, str):
        raise InputError(f"{name} must be text, got {value!r}")
    return value
