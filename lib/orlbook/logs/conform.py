"""A second log, held as a first one is, so that whatever was fitted on the first can take it."""

from dataclasses import replace

from torch import Tensor

from orlbook.logs.log import Log
from orlbook.logs.space import Space


def conform(log: Log, states: Space, actions: Space, *, reader: str) -> Log:
    """Columns are matched by name. A label that the spaces lack becomes -1."""
    own = log.states()
    assert log.state_space is not None
    state, next_state = (states.from_space(log.state_space, x, reader=reader) for x in own)
    return replace(
        log,
        state=state,
        next_state=next_state,
        action=actions_in(actions, log.action_space, log.action, reader=reader),
        state_labels=states.labels,
        action_labels=actions.labels,
        state_columns=states.columns,
        action_columns=actions.columns,
    )


def actions_in(ours: Space, theirs: Space, action: Tensor, *, reader: str) -> Tensor:
    """As `Space.from_space`. A lone action column is the action, whatever it is called."""
    if len(ours.columns) == len(theirs.columns) == 1:
        theirs = replace(theirs, columns=(replace(theirs.columns[0], name=ours.names[0]),))
    return ours.from_space(theirs, action, reader=reader)
