"""Remake the bundled data: ICU-Sepsis, the Open Bandit Dataset, NHEFS and the simulated offers.

pip download --no-deps -d PACKAGES icu-sepsis==2.0.1 obp==0.4.1 causaldata==0.1.5
python scripts/make_bundled_data.py PACKAGES
"""

import hashlib
import io
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from orlbook.tasks import data_folder

DYNAMICS_SHA256 = "36498f924c693c6be7ae18f3ce9e1a8e48d41f80f2cc553b3993b1373c8a9109"
# The number of draws and the seed behind the figure in the Open Bandit Pipeline's README.
BTS_DRAWS, BTS_SEED = 100_000, 12345
NHEFS_SHA256 = "b4e01608bd920f9b967567f241875dcb70dce6a37711ff3e43a0f751b595e12d"
NHEFS_COLUMNS = (
    "seqn sex race age education smokeintensity smokeyrs exercise active wt71 "
    "ht income marital cholesterol asthma qsmk wt82_71 death"
)


def icu_sepsis(wheel: zipfile.ZipFile, out: Path) -> None:
    packed = wheel.read("icu_sepsis/envs/assets/dynamics.npz")
    if hashlib.sha256(packed).hexdigest() != DYNAMICS_SHA256:
        sys.exit("dynamics.npz is not the file of icu-sepsis 2.0.1")
    dynamics = np.load(io.BytesIO(packed))
    transitions = dynamics["tx_mat"]
    # The inadmissible actions of a state share one row, so few rows are distinct.
    rows, index = np.unique(transitions.reshape(-1, len(transitions)), axis=0, return_inverse=True)
    admissible = np.zeros(transitions.shape[:2], bool)
    lines = wheel.read("icu_sepsis/envs/assets/admissible_actions.txt").decode().splitlines()
    for state, line in enumerate(lines[1:]):
        admissible[state, [int(action) for action in line.split()]] = True
    np.savez_compressed(
        out / "icu_sepsis.npz",
        distinct_rows=rows,
        row_of_pair=index.reshape(admissible.shape).astype(np.int16),
        start=dynamics["d_0"],
        clinicians=dynamics["expert_policy"],
        admissible=admissible,
        features=dynamics["state_cluster_centers"].astype(np.float32),
        sofa=dynamics["sofa_scores"],
    )
    terms = wheel.read("icu_sepsis-2.0.1.dist-info/licenses/LICENSE.txt")
    (out / "LICENSE-icu-sepsis.txt").write_bytes(terms)


def open_bandit(wheel: zipfile.ZipFile, out: Path) -> None:
    for logger in "random", "bts":
        log = pd.read_csv(wheel.open(f"obp/dataset/obd/{logger}/all/all.csv"), dtype=str)
        log[["position", "item_id", "click", "propensity_score"]].to_csv(
            out / f"open_bandit_{logger}.csv.gz",
            index=False,
            compression={"method": "gzip", "mtime": 0},
        )
    prior = yaml.safe_load(wheel.read("obp/policy/conf/prior_bts.yaml"))["all"]
    n_items = len(prior["alpha"])
    draws = np.random.RandomState(BTS_SEED).beta(
        prior["alpha"], prior["beta"], (BTS_DRAWS, n_items)
    )
    ranking = np.argsort(-draws)
    rows = [
        (position, item, count / BTS_DRAWS)
        for position in (1, 2, 3)
        for item, count in enumerate(np.bincount(ranking[:, position - 1], minlength=n_items))
    ]
    policy = pd.DataFrame(rows, columns=["state", "action", "prob"])
    policy.to_csv(out / "open_bandit_bts_policy.csv", index=False)
    (out / "LICENSE-open-bandit.txt").write_bytes(wheel.read("obp-0.4.1.dist-info/LICENSE"))


def nhefs(source: tarfile.TarFile, out: Path) -> None:
    """The package declares its licence but holds no text of it, so none is copied."""
    packed = source.extractfile("causaldata-0.1.5/causaldata/nhefs/nhefs.dta").read()
    if hashlib.sha256(packed).hexdigest() != NHEFS_SHA256:
        sys.exit("nhefs.dta is not the file of causaldata 0.1.5")
    # Stata holds each category as a number whose label is the digit that the codebook gives.
    people = pd.read_stata(io.BytesIO(packed))[NHEFS_COLUMNS.split()].astype(float)
    people.to_csv(out / "nhefs.csv", index=False, float_format="%.10g", lineterminator="\n")


def offers(out: Path) -> None:
    """A simulated campaign. `data/README.md` states its truth."""
    rng, n = np.random.default_rng(0), 4000
    age, plan = rng.integers(18, 80, n), rng.choice(["basic", "gold", "trial"], n)
    nps, has_phone = rng.integers(11, size=n), rng.random(n) < 0.8
    choices = np.where(has_phone, 3, 2)
    offer = np.array(["none", "mail", "call"])[rng.integers(choices)]
    best = np.where(plan == "gold", "mail", np.where(age < 45, "call", "none"))
    spend = rng.normal(30 + nps + 10 * (plan == "gold") + 6 * (offer == best), 8)
    columns = {
        "age": age,
        "plan": plan,
        "nps": pd.Series(nps, dtype="Int64").mask(rng.random(n) < 0.15),
    }
    columns |= {"has_phone": np.where(has_phone, "yes", "no"), "offer": offer}
    columns |= {"behavior_prob": (1 / choices).round(6), "spend": spend.round(2)}
    pd.DataFrame(columns).to_csv(out / "offers.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    offers(data_folder())
    packages = Path(sys.argv[1])
    icu_sepsis(zipfile.ZipFile(packages / "icu_sepsis-2.0.1-py3-none-any.whl"), data_folder())
    open_bandit(zipfile.ZipFile(packages / "obp-0.4.1-py3-none-any.whl"), data_folder())
    with tarfile.open(packages / "causaldata-0.1.5.tar.gz") as source:
        nhefs(source, data_folder())
