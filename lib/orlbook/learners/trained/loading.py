"""Opening a saved policy."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from orlbook._utils import archive
from orlbook._utils.errors import InputError
from orlbook.learners.algorithms.table import HEADS
from orlbook.learners.networks.heads import Head
from orlbook.learners.trained.folder import POLICY_FILE, member_folders
from orlbook.learners.trained.policy import TrainedPolicy, assemble
from orlbook.learners.trained.units import Units


def load_policy(path: str | PathLike[str], *, heads: Sequence[type[Head]] = ()) -> TrainedPolicy:
    """Open a saved policy. No code is loaded from the file.

    Args:
        path: The folder that `policy.save` or `orlbook train` wrote, or its `policy.npz`.
        heads: The classes of any heads of your own that it is made of.

    Returns:
        The policy, with its columns, its `info` and its `curves`.

    Raises:
        InputError: If the file is missing or damaged, or has a head of an unknown kind.

    Example:
        >>> import orlbook
        >>> import pandas as pd
        >>> table = pd.DataFrame({"action": ["a", "b"] * 20, "reward": [0, 1] * 20})
        >>> orlbook.train("tree", table).save("saved")
        >>> print(orlbook.load_policy("saved").rules())
        action = 'b'  # 40 rows
    """
    path = Path(path)
    if not (path / POLICY_FILE).exists() and (members := member_folders(path)):
        raise InputError(
            f"{path} holds a policy for each seed. Name one, as in {path / members[0]}."
        )
    file = path / POLICY_FILE if path.is_dir() else path
    with archive.reading(file, "policy") as (header, arrays):
        known, parts = {kind.kind: kind for kind in (*HEADS, *heads)}, []
        for i, saved in enumerate(header["heads"]):
            if saved["kind"] not in known:
                raise InputError(
                    f"{file} has a head of the kind {saved['kind']!r}. Give its class, as in "
                    "load_policy(path, heads=[MyHead]), or upgrade orlbook."
                )
            own = archive.section(arrays, f"head_{i}")
            parts.append(known[saved["kind"]].restore(saved["config"], own))
        if not all(x.isfinite().all() for head in parts for x in head.parameters()):
            raise ValueError("weights that are not finite")
        units = Units.restore(header["units"], archive.section(arrays, "units"))
        curves = pd.DataFrame(archive.section(arrays, "curves"))
        policy = assemble(parts, units, header["info"], curves, arrays.get("trained_on"))
        policy.source = f"the policy in {path}"
        return policy.deterministic() if header["greedy"] else policy
