"""Each rule is broken by a plug-in with one fault, and kept by the shipped ones."""

import json
import textwrap

import pytest

from prm_jax import plugins
from prm_jax.contract import BROKEN, KEPT, KINDS, check_contract
from prm_jax.data.writing import write_solutions

IMPORTS = """\
import itertools, random
from dataclasses import replace
import jax, jax.numpy as jnp, numpy as np
from ml_collections import ConfigDict
from prm_jax.credit import Credit
from prm_jax.jobs.graph import stage
from prm_jax.labelers import Labeler
from prm_jax.pipelines.plan import Plan
from prm_jax.supervision import *
from prm_jax.supervision import process
from prm_jax.tasks import arithmetic
from prm_jax.teachers import Teacher

good, task, calls = process.build(classes=2), arithmetic.build(), itertools.count()

def paying(value, needs="process"):
    return Credit(lambda r: r.on_tokens(value(r)), lambda r: r.score, needs)

class Doubled(Readout):
    def step_scores(self, logits):
        return 2 * super().step_scores(logits)

class Squared(Readout):
    def step_scores(self, logits):
        return super().step_scores(logits) ** 2

@stage(version=1)
def work(folder, x):
    return {}

def get_config():
    return ConfigDict({"experiment": __file__})

def with_value(change):
    return lambda s: Targets(change(good.targets(s).value), good.targets(s).weight)

def ones(solutions):
    return [(1.0,) * len(s.steps) for s in solutions]

def drawing(draw):
    return replace(task, references=lambda *arguments: draw(task.references, *arguments))

def each(change):
    return drawing(lambda draw, *arguments: [change(s) for s in draw(*arguments)])

def unsolved(s):
    return replace(s, steps=(*s.steps[:-1], "The answer is 1000."))
"""

# By kind: the rule, what `build` or `plan` returns, and part of the reason given.
FAULTS = {
    "supervision": [
        ("builds a supervision", "good.targets", "not a Supervision"),
        ("gives one target and", "replace(good, targets=with_value(lambda v: v[:1]))", "3 steps"),
        ("gives one target and", "replace(good, targets=lambda s: s.steps[9])", "own.py:"),
        (
            "gives the same",
            "replace(good, targets=with_value(lambda v: v + next(calls)))",
            "differ",
        ),
        ("has a finite", "replace(good, loss=lambda b: jnp.log(b.logits).sum())", "-inf"),
        ("has a finite", "replace(good, loss=lambda b: jnp.linalg.norm(b.logits))", "gradient"),
        ("takes no loss", "replace(good, loss=lambda b: (b.logits**2).sum())", "other padding"),
        ("has the same", "replace(good, loss=lambda b: cross_entropy(b) ** 2)", "not a mean"),
        ("retargets", "replace(good, retarget=lambda b, _: b.target + b.logits.mean())", "padding"),
        ("lowers", "replace(good, loss=lambda b: cross_entropy(jax.lax.stop_gradient(b)))", "went"),
        ("learns", "replace(good, targets=with_value(lambda v: v[:, ::-1]))", "order"),
        ("scores alike", "replace(good, readout=Doubled())", "run from"),
        ("scores alike", "replace(good, readout=Squared())", "subclass"),
    ],
    "labeler": [
        ("builds", "Labeler(ones, needs='model')", "`needs` is 'model'"),
        ("gives one label", "Labeler(lambda s, r: [x[1:] for x in ones(s)])", "steps but"),
        ("gives one label", "Labeler(lambda s, r: [x.steps for x in s])", "from 0 to 1"),
        ("gives one label", "Labeler(lambda s, r: r.score(s))", "must say `needs`"),
        ("repeats", "Labeler(lambda s, r: [(random.random(), *x[1:]) for x in ones(s)])", "seed"),
        ("leaves", "Labeler(lambda s, r: s.reverse() or ones(s))", "changed"),
        ("takes an empty", "Labeler(lambda s, r: s[0] and ones(s))", "IndexError"),
    ],
    "teacher": [
        ("builds", "Labeler(ones)", "not a Teacher"),
        ("gives a list", "Teacher(lambda s, r: [s])", "1 lists for 8"),
        ("solves", "Teacher(lambda s, r: [[x] for x in s[::-1]])", "it solved"),
        ("repeats", "Teacher(lambda s, r: [[x] * next(calls) for x in s])", "seed"),
        ("labels", "Teacher(lambda s, r: [[unsolved(x)] for x in s])", "the task says 0"),
        ("restyles", "Teacher(lambda s, r: [[]] * 8, lambda s, r: [*map(unsolved, s)])", "1000"),
    ],
    "task": [
        ("builds", "None", "not a Task"),
        ("gives references", "each(lambda s: replace(s, extra={}))", "difficulty"),
        ("repeats", "drawing(lambda f, s, n, _, d: f(s, n, next(calls), d))", "differ"),
        ("keeps its splits", "drawing(lambda f, _, *rest: f('test', *rest))", "train and valid"),
        ("keeps to the", "drawing(lambda f, s, n, seed, _: f(s, n, seed, ()))", "[3, 4, 5]"),
        ("has references", "each(unsolved)", "1000"),
        ("demonstrates", "replace(task, demonstrations=lambda s, _: s[next(calls):])", "differ"),
        ("checks each", "replace(task, check_steps=lambda s: (0.0,) * len(s.steps))", "labelled"),
        ("makes mistakes", "replace(task, with_mistakes=lambda s, m, r: s)", "changed steps []"),
        ("makes mistakes", "replace(task, check_steps=lambda s: ones([s])[0])", "`check_steps`"),
        ("decomposes", "replace(task, decompose=lambda s: [s])", "its own sub-task"),
        ("rephrases", "replace(task, rephrase=lambda s: replace(s, labels=None))", "became None"),
    ],
    "credit": [
        ("builds", "good", "not a Credit"),
        ("gives each token", "Credit(lambda r: r.score, print)", "must give advantages of"),
        ("gives each sample", "replace(paying(lambda r: r.score), reward=lambda r: 1)", "shape"),
        ("copes", "paying(lambda r: r.score / r.score.std(1, keepdims=True))", "not finite"),
        ("repeats", "paying(lambda r: r.score + next(calls))", "resume exactly"),
        ("ignores padding", "paying(lambda r: r.step_scores.mean(-1))", "has_step"),
        ("ignores the order", "paying(lambda r: r.score - r.score[:, :1])", "another order"),
        ("reads only", "paying(lambda r: r.score, needs='')", "`score`"),
        ("prefers", "paying(lambda r: -r.score)", "no lead"),
    ],
    "experiment": [
        ("plans jobs", "[work.job('a', x=1)]", "not a Plan"),
        ("gives jobs", "Plan([work.job('a', x={1})], print)", "set"),
        ("gives each stage", "Plan([work.job('a', y=1)], print)", "'x'"),
        ("gives each stage", "Plan([work.job('a', x=[work.job('b', x=1)])], print)", "tuple"),
        ("plans the same", "Plan([work.job('a', x=next(calls))], print)", "finished: a"),
        ("starts no work", "Plan([work.job('a', x=work.function(None, 1))], print)", "called work"),
    ],
}


def write_plugin(folder, result):
    functions = f"def build():\n    return {result}\n\nplan = lambda config: build()\n"
    (folder / "own.py").write_text(IMPORTS + functions)
    return str(folder / "own.py")


def rule_names(kind):
    return [name for name, method in vars(KINDS[kind]).items() if hasattr(method, "is_basic")]


def up_to(kind, last):
    """The kind's basic rules and `last`: the others would only cost compilations."""
    names = rule_names(kind)
    kept = [x for x in names[: names.index(last)] if getattr(KINDS[kind], x).is_basic] + [last]
    return type("Fewer", (KINDS[kind],), {name: getattr(KINDS[kind], name) for name in kept})


def rule_named(kind, start):
    (name,) = [x for x in rule_names(kind) if x.startswith(start.replace(" ", "_"))]
    return name


@pytest.mark.parametrize(
    ("kind", "rule", "result", "reason"),
    [
        pytest.param(kind, *fault, id=f"{kind}-{fault[0]}")
        for kind, faults in FAULTS.items()
        for fault in faults
    ],
)
def test_a_fault_breaks_its_rule(kind, rule, result, reason, tmp_path):
    rules = up_to(kind, rule_named(kind, rule))
    task = plugins.build("tasks", "arithmetic")
    *earlier, last = rules(write_plugin(tmp_path, result), {}, task).check()
    assert [verdict for verdict in earlier if verdict.state == BROKEN] == []
    assert last.state == BROKEN and reason in last.reason


@pytest.mark.parametrize("kind", KINDS)
def test_every_rule_has_a_fault(kind):
    assert {rule_named(kind, fault[0]) for fault in FAULTS[kind]} == set(rule_names(kind))


def assert_passes(verdicts, kept):
    assert [str(verdict) for verdict in verdicts if verdict.state == BROKEN] == []
    assert sum(verdict.state == KEPT for verdict in verdicts) >= kept


@pytest.mark.parametrize("name", plugins.shipped("supervision"))
def test_shipped_variants_pass(name):
    assert_passes(check_contract("supervision", name), kept=9)


@pytest.mark.parametrize("name", plugins.shipped("labelers"))
def test_shipped_labelers_pass(name):
    assert_passes(check_contract("labeler", name), kept=4)


@pytest.mark.parametrize("name", plugins.shipped("teachers"))
def test_shipped_teachers_pass(name, tmp_path):
    task = plugins.build("tasks", "arithmetic")
    write_solutions(tmp_path / "written.jsonl", task.references("train", 8, 0, ()))
    options = {"path": str(tmp_path / "written.jsonl")} if name == "files" else {}
    assert_passes(check_contract("teacher", name, options), kept=4)


def word_problem(n):
    steps = f"He has {n}+2=<<{n}+2={n + 2}>>{n + 2} hats.\n"
    steps += f"They cost {n + 2}*3=<<{n + 2}*3={3 * n + 6}>>{3 * n + 6} dollars.\n#### {3 * n + 6}"
    return {"question": f"Al has {n} hats and gets 2. A hat costs 3. All cost?", "answer": steps}


@pytest.mark.parametrize("name", plugins.shipped("tasks"))
def test_shipped_tasks_pass(name, tmp_path):
    options = {}
    for key, numbers in {"train": range(10, 90), "test": range(90, 99)}.items():
        if name != "arithmetic":
            options[key] = str(tmp_path / f"{key}.jsonl")
            rows = [word_problem(n) | {"ori_id": n} for n in numbers]
            (tmp_path / f"{key}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert_passes(check_contract("task", name, options), kept=11 if name == "arithmetic" else 6)


@pytest.mark.parametrize("name", sorted(set(plugins.shipped("configs")) - {"train", "leaderboard"}))
def test_shipped_experiments_pass(name):
    assert_passes(check_contract("experiment", f"{name}:smoke"), kept=5)


def test_the_command_names_broken_rules_and_exits_with_1(cli, tmp_path):
    file = write_plugin(tmp_path, "Labeler(lambda s, r: s[0] and ones(s))")
    status, out, error = cli("contract", f"--labeler={file}")
    line = IMPORTS.count("\n") + 2
    assert f"BROKEN       takes an empty list: own.py:{line}: IndexError" in out
    assert (status, error) == (1, f"error: {file} breaks 1 of 5 rules.\n")


def test_a_broken_basic_rule_leaves_the_rest_unchecked(cli, tmp_path):
    status, out, _ = cli("contract", f"--task={write_plugin(tmp_path, '(')}")
    assert status == 1 and "SyntaxError" in out and out.count("not checked") == 10


def test_options_and_a_task_reach_the_plug_in(cli, tmp_path):
    (tmp_path / "own.py").write_text(
        textwrap.dedent("""\
            from prm_jax.labelers import Labeler
            def build(steps=1):
                return Labeler(lambda solutions, _: [(1.0,) * steps for _ in solutions])
        """)
    )
    flags = ["contract", f"--labeler={tmp_path}/own.py", "--task=arithmetic", "--labeler.steps=4"]
    assert cli(*flags)[0] == 1
    assert cli(*flags, "--task.max_operations=3")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name one plug-in"),
        (["--supervision=pqm", "--task=arithmetic"], "Name one plug-in"),
        (["--supervision=pqm", "--supervision.zeta"], "needs a value"),
        (["--supervision=pqm", "--supervision.zetta=1"], "Did you mean 'zeta'"),
        (["--supervision=pqm", "--supervision.zeta=big"], "takes a value like 4.0"),
    ],
)
def test_bad_flags_are_explained(cli, flags, message):
    status, _, error = cli("contract", *flags)
    assert status in (1, 2) and message in error
