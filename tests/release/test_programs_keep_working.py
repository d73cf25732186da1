import pytest

from orlbook.cli import main


@pytest.fixture(scope="module")
def today(pin):
    return pin.surface()


def breaks(old, new):
    """The ways in which a call that suited the parameters `old` could go wrong under `new`."""

    def parts(words):
        positional = words[: words.index("*")] if "*" in words else words
        names = [word.split("=")[0] for word in positional if word != "**"]
        return names, {word.split("=")[0]: word for word in words if word != "*"}

    (old_order, before), (new_order, after) = parts(old), parts(new)
    found = [] if new_order[: len(old_order)] == old_order else ["the order changed"]
    found += [f"{name} is gone" for name in before.keys() - after.keys()]
    for name, word in after.items():
        if name not in before and "=" not in word and not word.startswith("*"):
            found.append(f"{name} is newly required")
        if "=" in before.get(name, "") and word != before[name]:
            found.append(f"the default of {name} changed")
    return found


def test_every_public_name_takes_what_it_took(release, today):
    assert not release.names.keys() - today["names"].keys()
    changes = {
        name: breaks(old, today["names"][name] or [])
        for name, old in release.names.items()
        if old is not None
    }
    assert not {name: found for name, found in changes.items() if found}


@pytest.mark.parametrize(
    "new",
    [
        ["gamma", "log", "*", "seed=0"],
        ["log", "*", "gamma", "seed=0"],
        ["log", "gamma"],
        ["log", "gamma", "*", "seed=1"],
        ["log", "gamma", "*", "seed"],
        ["log", "gamma", "*", "seed=0", "rng"],
    ],
)
def test_a_breaking_signature_is_caught(new):
    old = ["log", "gamma", "*", "seed=0"]
    assert breaks(old, new) and not breaks(old, ["log", "gamma=1", "*", "kinds=None", "seed=0"])


def test_every_command_keeps_its_flags(release, today):
    for command, flags in release.flags.items():
        assert set(flags) <= set(today["flags"][command])


def test_no_abbreviation_has_become_ambiguous(release, capsys):
    for command, flags in release.flags.items():
        for short in {flag[:end] for flag in flags for end in range(3, len(flag))}:
            if sum(flag.startswith(short) for flag in [*flags, "--help"]) == 1:
                with pytest.raises(SystemExit):
                    main([command, short, "--no-such-flag"])
                assert "ambiguous" not in capsys.readouterr().err


def test_every_chapter_keeps_its_parameters(release, today):
    for chapter, parameters in release.chapters.items():
        assert parameters.items() <= today["chapters"][chapter].items()
