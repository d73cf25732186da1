"""Older policies.

Version 1 held an actor and perhaps a chooser, and its columns had no names, so they are still
matched by position. Version 2 read every column of its log.
"""

from typing import Any

import numpy as np

from orlbook._utils.migrations.logs import upgrade_columns

VERSION = 3


def upgrade(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    if header["format_version"] < 2:
        header["heads"], header["units"] = _first_heads(header, arrays), _first_units(arrays)
    if header["format_version"] < 3:
        units = header["units"]
        states = units["states"] or {"names": []}
        units["columns_used"] = [True] * len(states.get("columns") or states["names"])
        for space in states, units["actions"]:
            upgrade_columns(space.get("columns"))


def _first_heads(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    def sizes(network: str) -> list[int]:
        depth = sum(name.startswith(f"{network}.weights.") for name in arrays)
        shapes = [arrays[f"{network}.weights.{i}"].shape for i in range(depth)]
        return [shapes[0][-2], *(shape[-1] for shape in shapes)]

    heads = [{"kind": "actor", "config": {"sizes": sizes("actor/net"), "family": header["family"]}}]
    if any(name.startswith("chooser/") for name in arrays):
        copies, draws = len(arrays["chooser/critic.net.biases.0"]), arrays["chooser/draws"].shape
        config = {"sizes": sizes("chooser/critic.net"), "copies": copies, "draws": list(draws)}
        heads.append({"kind": "best_draw", "config": config})
    for i, part in enumerate(("actor", "chooser")):
        for name in [name for name in arrays if name.startswith(f"{part}/")]:
            arrays[f"head_{i}/{name.replace('/', '.', 1)}"] = arrays.pop(name)
    return heads


def _first_units(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    def numbered(role: str, like: np.ndarray) -> dict[str, Any]:
        names = (f"{role}_{i}" for i in range(len(like)))
        return {"columns": [{"name": name, "kind": "number", "labels": None} for name in names]}

    states: dict[str, Any] | None = None
    encoder = dict.fromkeys(("numbers", "center", "scale", "gappy"), np.zeros(0, np.int64))
    if "units/known_states" in arrays:
        states, encoder["levels_0"] = {"names": ["state"]}, arrays["units/known_states"]
    elif arrays.keys() & {"units/state_center", "units/state_scale"}:
        center, scale = arrays["units/state_center"], arrays["units/state_scale"]
        states = numbered("state", center)
        encoder |= {"numbers": np.arange(len(center)), "center": center, "scale": scale}
    arrays |= {f"units/encoder/{name}": x for name, x in encoder.items()}
    if "units/action_labels" in arrays:
        return {"states": states, "actions": {"names": ["action"]}, "masks": []}
    return {
        "states": states,
        "actions": numbered("action", arrays["units/action_low"]),
        "masks": [],
    }
