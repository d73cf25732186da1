"""A claim is worth something only if it fails when its method is broken.

Each control is one run of a chapter, with some lines swapped for stand-ins or its training cut
short. It lists the claims, by their first words, that must then be false.
"""

from dataclasses import dataclass, field
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from orlbook.book import _session
from orlbook.book._chapters import choose_chapters

BOOK = Path(__file__).parents[2]


@dataclass
class Control:
    swaps: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    sizes: dict[str, object] = field(default_factory=dict)
    untrained: list[str] = field(default_factory=list)


CONTROLS = {
    "01": Control(
        {
            ("gamma = 0.9\n", "gamma = 0.89\n"): ["The random policy's 25", "The 25 optimal"],
            ("r + q_table[s_next]", "r + 0.9 * q_table[s_next]"): ["Our Q-learning values"],
            ("mdp.q_learning(cliff", "mdp.sarsa(cliff"): ["On the cliff, over", "On the cliff, SA"],
            ("0.25 * expert + 0.75 * cliff.uniform_policy()", "expert"): ["From the broad log"],
        },
        {"n_runs": 20},
    ),
    "02": Control(
        {
            ("lr=0.01", "lr=0.0"): ["On Graph, our network"],
            ('"wis": ope.weighted_is', '"wis": ope.ordinary_is'): ["Over 30 steps WIS has"],
            ("totals / final.cumsum(-1)", "totals / torch.arange(1, n + 1)"): ["On blackjack WIS"],
            ("small.target, q)", "small.target, 0 * q)"): ["DR is unbiased"],
        },
        {"fqe_steps": 20},
    ),
    "03": Control(
        {("ope.marginal_is(log, target,", "ope.per_decision_wis(weights,"): ["On Graph at hor"]},
        {"ratio_steps": 2},
        ["Our DualDICE", "With tables, each sound", "With tables, each closes"],
    ),
    "04": Control(
        {
            ("tv.actual, tv.limit,", "tv.actual, 0.8 * tv.limit,"): ["The TV bound"],
            ("kl.actual, kl.limit,", "kl.actual, 0.8 * kl.limit,"): ["The KL bound"],
            ('logging_policy(pendulum, "medium")', 'logging_policy(pendulum, "expert")'): [
                "The states detector"
            ],
            ("g=12.0", "g=10.0"): ["The dynamics detector"],
        },
        {"steps": 2},
        ["From random actions"],
    ),
    "05": Control(
        {("(q[logged] - behavior @ q)", "(0 * q[logged])"): ["Advantage-weighted cloning"]},
        {"steps": 2, "n_logged": 4000, "n_test_episodes": 5},
        ["Our TD3+BC", "On the narrow log", "There AWAC", "On the mixed log", "Each end"],
    ),
    "06": Control(
        {
            ("pi_b, alpha=0.2", "pi_b, alpha=0.0"): ["With exact backups", "With mu = pi"],
            ("[*weights, rule]", "[*weights, 0.0]"): ["The rule from counts"],
            ("counted, alpha=weight", "counted, alpha=1.0"): ["On ICU-Sepsis, middling"],
            ("alpha * penalty +", "0 * penalty +"): ["On the expert's cliff log"],
        },
        {"n_logs": 20, "n_stays": 300},
    ),
    "07": Control(
        {("weight = share *", "weight = 0 *"): ["With a good logger"]},
        {"n_problems": 10, "model_steps": 2, "steps": 2, "n_seeds": 1},
        ["Our member's error", "Off the path", "Most walkers of both", "Both beat cloning"],
    ),
    "08": Control(
        sizes={"steps": 4, "n_videos": 200, "n_goals": 10},
        untrained=["Even our short run", "For both objects", "From pictures alone"],
    ),
    "09": Control(
        {("h, **{dial: setting})", "h)"): ["With 90% starred data", "Along the dial"]},
        {"n_repeats": 200},
    ),
    "10": Control(
        {
            ("errors_of(from_pilot(n_pilot),", "errors_of(uniform,"): ["For PDIS, uniform"],
            ('"optimal": optimal', '"optimal": 0 * doses + 1 / 41'): ["The optimal", "For the cub"],
            ('"planned", plan.n_episodes', '"planned", plan.n_without_margin'): ["The planned"],
        }
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("number", CONTROLS)
def test_claims_fail_when_their_methods_are_broken(number, monkeypatch):
    monkeypatch.setattr(_session, "_session", _session.Session())
    control, (chapter,) = CONTROLS[number], choose_chapters(BOOK, [number])
    parameters, *cells = (x.source for x in chapter.read().cells if x.cell_type == "code")
    for old, new in control.swaps:
        first = next(i for i, source in enumerate(cells) if old in source)
        cells[first] = cells[first].replace(old, new, 1)
    wanted = [*control.untrained, *(x for claims in control.swaps.values() for x in claims)]

    variables, held = {}, {}
    exec(parameters, variables)
    variables |= control.sizes
    with plt.rc_context():
        while held.keys() != {*wanted}:
            exec(cells.pop(0), variables)
            claims = _session.current().claims
            held = {x: claims[said] for said in claims for x in wanted if said.startswith(x)}
    assert held == dict.fromkeys(wanted, False)
