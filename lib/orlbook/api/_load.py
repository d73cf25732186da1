"""Opening a saved policy."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from orlbook import trees  # noqa: F401 (it enters its head in the table)
from orlbook._errors import InputError
from orlbook.learners import POLICY_FILE, Head, TrainedPolicy, load, member_folders


def load_policy(path: str | PathLike[str], *, heads: Sequence[type[Head]] = ()) -> TrainedPolicy:
    """Open a saved policy. No code is loaded from the file.

    Args:
        path: The folder that `policy.save` or `orlbook train` wrote, or its `policy.npz`.
        heads: The classes of any heads of your own that it is made of.

    Returns:
        The policy, with its columns, its `info` and its `curves`.

    Raises:
        InputError: If the file is missing or damaged, or has a head of an unknown kind.
    """
    path = Path(path)
    if not (path / POLICY_FILE).exists() and (members := member_folders(path)):
        raise InputError(
            f"{path} holds a policy for each seed. Name one, as in {path / members[0]}."
        )
    return load(path, heads)
