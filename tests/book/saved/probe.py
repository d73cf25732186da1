# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A probe
#
# Release 3f83026 wrote `sweep_3f83026` from this code, with the seeds 0 and 1. `action` is run
# first.

# %% tags=["parameters"]
seed: int = 0
log_file: str = ""
extra_files: list[str] = []
action: str = ""

# %%
from pathlib import Path

from IPython.display import display

exec(action)

# %%
log = Path(log_file, "data/part") if Path(log_file).is_dir() else Path(log_file)
results = {"read": float(log.read_text()) if log_file else 0.0, "seed": seed}
display({"text/plain": "done"}, metadata={"orlbook": {"results": results}}, raw=True)
