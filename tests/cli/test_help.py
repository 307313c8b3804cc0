import collections
import shlex

import pytest

from prm_jax.cli.main import COMMANDS, load_command

# Flags that mean different things in these commands.
OWN_DEFAULTS = {
    ("serve", "host"),
    ("check", "max_length"),  # Of training, and elsewhere of scoring.
    ("export", "dtype"),  # Of the stored weights, and elsewhere of the computation.
    ("search", "n"),  # One N, and elsewhere a list of them.
}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_the_commands_flags_and_examples_that_parse(cli, name):
    status, text, _ = cli(name, "--help")
    assert status == 0 and max(map(len, text.splitlines())) <= 100
    listed = {x.split()[0].partition("=")[0][2:] for x in text.splitlines() if x.startswith("  --")}
    assert listed == set(load_command(name)[1].values) - {"job", "without", "kept"}
    examples = [x for x in text.replace("\\\n", "").splitlines() if x.startswith("  prm-jax ")]
    assert examples
    for example in examples:
        _, command, *arguments = shlex.split(example)
        assert command == name
        load_command(name)[1].parse(arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_is_explained_once(name):
    flag_set = load_command(name)[1]
    for flag in (flag for names in flag_set.shown.values() for flag in names):
        assert 10 < len(flag_set.values[flag].help) < 400, flag


def test_a_flag_has_the_same_default_in_every_command():
    defaults = collections.defaultdict(set)
    for name in COMMANDS:
        values = load_command(name)[1].values
        for flag in values:
            if (name, flag) not in OWN_DEFAULTS:
                defaults[flag].add(repr(values[flag].default))
    assert {flag: found for flag, found in defaults.items() if len(found) > 1} == {}


def test_the_first_help_lists_every_command(cli):
    assert all(f"\n  {name} " in cli()[1] for name in COMMANDS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("score --data=a", "needs --out"),
        ("grade --data=a --out=", "needs --out"),
        ("grade --dta=a", "Did you mean: data"),
        ("grade a", "Unexpected argument 'a'"),
        ("scor", "Did you mean 'score'"),
        ("run --config=train", "needs --workdir"),
        ("run --config=train --dry_run --config.data.train", "--config.data.train needs a value"),
        ("run --config=train --slurm.time", "--slurm.time needs a count"),
        ("search --generator=g --model=m --data=a --out=b --seed=-1", "non-negative"),
        ("contract --supervision=pqm --config.seed=1", "no --config that is given"),
    ],
)
def test_mistakes(cli, arguments, message):
    status, out, err = cli(*arguments.split())
    assert status in (1, 2) and not out and message in err


def test_a_key_takes_its_value_after_a_space_and_a_switch_needs_none(cli):
    flags = ["--config.runtime.remat", "--config.train.steps", "7", "--print_config"]
    out = cli("--config=train", *flags)[1]
    assert "remat: true" in out and "steps: 7" in out


def test_a_device_that_runs_out_of_memory_gets_advice_and_no_traceback(cli, monkeypatch):
    def refuse(flag_values):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr("prm_jax.cli.score.main", refuse)
    status, _, err = cli("score", "--model=m", "--data=a", "--out=b")
    assert status == 1 and "ran out of device memory" in err and "--batch_tokens" in err
