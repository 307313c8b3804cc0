import csv
import json
import re

import pytest

from prm_jax import RuntimeSettings, SampleSettings, plugins
from prm_jax.cli.main import main
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.jobs.workdir import Workdir
from prm_jax.pipelines import resources
from prm_jax.pipelines.config import load_config
from prm_jax.pipelines.stages.solutions import load_solutions, save_solutions
from prm_jax.pipelines.students import stages
from prm_jax.plans import StudentPlanner, StudentTables
from prm_jax.records import Solution
from prm_jax.report.results import Outcome, results_csv
from prm_jax.tasks import arithmetic

NAMES = ("outcome_error_rate", "step_error_rate", "combined_supervision")
ONE_DEVICE = {"runtime.data": 1, "runtime.fsdp": 1}
# The shapes of `smoke`, so that the other scales compile next to nothing.
_TRAINING = {"batch_size": 4, "micro_batch_size": 0, "max_length": 160, "weight_decay": 0.1}
SMALL = {
    f"{stage}.{key}": value
    for stage in ("stage1", "train")
    for key, value in (_TRAINING | {"steps": 1, "frozen_layers": 0}).items()
} | {
    "runtime.remat": False,
    "tests.temperatures": 0,
    "tests.sample.max_tokens": 80,
    "tests.sample.batch_size": 32,
    "tests.sample.top_p": 1,
    "tests.sample.top_k": 0,
}


def planned(name, **values):
    config = load_config(name, {key: str(value) for key, value in (ONE_DEVICE | values).items()})
    return plugins.load("experiments", config.experiment).plan(config)


class Run:
    """An experiment without its figures, which take longer than its jobs."""

    def __init__(self, folder, name, **values):
        self.workdir, self.plan = Workdir(folder), planned(name, **values)
        self.workdir.run(self.plan.jobs)
        self.findings = self.plan.findings(self.workdir)
        self.rows = list(csv.DictReader(results_csv([Outcome({}, self.findings)]).splitlines()))
        self.notes = " ".join([*self.findings.notes, *(t.note for t in self.findings.tables)])

    def values(self, table, metric, **setting):
        rows = [
            row
            for row in self.rows
            if (row["table"], row["metric"], row["seed"]) == (table, metric, "all")
            and json.loads(row["setting"]) == setting
        ]
        found = {(row["arm"], row["x"] and float(row["x"])): float(row["value"]) for row in rows}
        assert len(found) == len(rows)
        return found

    def folders(self, pattern):
        jobs = [job for job in self.plan.jobs if re.match(pattern, job.name)]
        return list(map(self.workdir.folder, jobs))


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def recounted(rows):
    rows = [row for row in rows if row["part"] != "easy"]
    wrong = [row for row in rows if not row["correct"]]
    labels = [label for row in wrong for label in row["labels"]]
    return len(wrong) / len(rows), labels.count(0) / len(labels) if labels else None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("students")


@pytest.fixture(scope="module")
def smoke(folder):
    return {name: Run(folder, f"{name}:smoke") for name in NAMES}


def test_the_command_writes_the_report(folder, smoke, capsys):
    before = set((folder / "jobs").iterdir())
    flags = [f"--config.{key}={value}" for key, value in ONE_DEVICE.items()]
    assert main(["--config=outcome_error_rate:smoke", f"--workdir={folder}", *flags]) == 0
    assert set((folder / "jobs").iterdir()) == before
    out = capsys.readouterr().out
    assert "read off the plot" in out and "exact checker" in out
    assert (folder / "outcome_error_rate.png").read_bytes().startswith(b"\x89PNG")


def test_rates_recounted_from_train_jsonl_meet_their_targets(smoke):
    run = smoke["step_error_rate"]
    students = run.folders(r"student-hard-0\.")
    assert len(students) == 5
    for student in students:
        step, outcome = map(
            float, re.search(r"hard-([.\d]+).*outcome([.\d]+)", student.name).groups()
        )
        rows = rows_of(student / "train.jsonl")
        assert recounted(rows) == pytest.approx((outcome, step), abs=0.02)
        for row in (row for row in rows if row["part"] != "easy"):
            assert row["correct"] == (row["steps"][-1] == f"The answer is {row['gold_answer']}.")
            exact = arithmetic.check_steps(Solution(row["problem"], tuple(row["steps"])))
            assert tuple(row["labels"]) == exact
    problems = [{r["problem"] for r in rows_of(s / "train.jsonl")} for s in run.folders("student")]
    assert all(one == problems[0] for one in problems)


def test_the_main_tables_give_the_realised_rates(smoke):
    run = smoke["outcome_error_rate"]
    points = {(arm, x) for arm in ("hard", "subtask") for x in (0, 0.5, 1)}
    assert set(run.values("outcome_error_rate", "accuracy")) == points | {("stage1", "")}
    for arm, x in points:
        (student,) = run.folders(f"student-{arm}-outcome{x:g}-")
        realised = [run.values("outcome_error_rate", name).get((arm, x)) for name in NAMES[:2]]
        assert tuple(realised) == recounted(rows_of(student / "train.jsonl"))
        assert realised[0] == pytest.approx(x, abs=0.02)
    assert "Whole steps keep some `subtask` sets" in run.notes
    run = smoke["step_error_rate"]
    (student,) = run.folders("student-hard-trained_briefly")
    realised = run.values("step_error_rate", "step_error_rate")
    assert realised["trained_briefly", ""] == recounted(rows_of(student / "train.jsonl"))[1]
    assert set(realised) == {("simulated", 0.12), ("simulated", 0.6), ("trained_briefly", "")}


def test_accuracies_and_differences_follow_from_the_stored_answers(smoke):
    run = smoke["outcome_error_rate"]

    def accuracy(arm, temperature, part, level=None):
        (exam,) = run.folders(f"examine-{arm}-outcome0.5-")
        rows = rows_of(exam / f"answers-temperature{temperature}.jsonl")[part]
        rows = [row for row in rows if level in (None, row["difficulty"])]
        return sum(row["correct"] for row in rows) / len(rows)

    main_set = slice(16)
    assert run.values("outcome_error_rate", "accuracy")["hard", 0.5] == accuracy(
        "hard", 0, main_set
    )
    table = run.values(
        "outcome_error_rate_test_sets", "accuracy", test_set="wider", temperature=0.6
    )
    assert table["hard", 0.5] == accuracy("hard", 0.6, slice(20, 24))
    level = load_solutions(*run.folders("write-test"))[0].extra["difficulty"]
    table = run.values("outcome_error_rate_difficulty", "accuracy", difficulty=level)
    assert table["subtask", 0.5] == accuracy("subtask", 0, main_set, level)
    losses = run.values("outcome_error_rate_test_sets", "held_out_loss", test_set="test")
    gaps = run.values("outcome_error_rate_differences", "held_out_loss", test_set="test")
    assert gaps["hard-subtask", 0.5] == pytest.approx(losses["hard", 0.5] - losses["subtask", 0.5])
    assert losses["hard", 0.5] != losses["stage1", ""]


def test_no_test_problem_is_trained_on(smoke):
    run = smoke["outcome_error_rate"]
    tested = {one.problem for one in load_solutions(*run.folders("write-test"))}
    task = plugins.build("tasks", "arithmetic")
    hard = load_solutions(*run.folders("choose-hard"))
    leaking = task.decompose(hard[0])[0]
    write_solutions(path := run.workdir.path / "leak.jsonl", [leaking])
    plan = planned("outcome_error_rate:smoke", **{"tests.sets": f"test,mine={path}"})
    run.workdir.run([job for job in plan.jobs if not job.needs_devices])
    (job,) = [job for job in plan.jobs if job.name.startswith("decompose")]
    tested.add(leaking.problem)
    every = [one.problem for parent in hard for one in task.decompose(parent)]
    kept = [one.problem for one in load_solutions(run.workdir.folder(job))]
    assert kept == [problem for problem in every if problem not in tested]
    assert run.workdir.metrics(job)["counts"] == {"test problems removed": len(every) - len(kept)}


def test_a_problem_in_two_test_sets_is_answered_once_and_keeps_each_gold_answer(folder, smoke):
    (exam,) = smoke[NAMES[0]].folders("examine-stage1")
    first = rows_of(exam / "answers-temperature0.jsonl")[0]

    def evaluate(*problems):
        for index, (text, gold) in enumerate(problems):
            save_solutions(folder / f"set{index}", [Solution(text, ("So.",), gold)])
        stages.examine_student.function(
            folder / "evaluation",
            *smoke[NAMES[0]].folders("train-stage1"),
            tests=tuple(folder / f"set{index}" for index in range(len(problems))),
            temperatures=(0.0,),
            settings=SampleSettings(max_tokens=80),
            max_length=0,
            runtime=RuntimeSettings(data=1, fsdp=1),
            seed=0,
        )
        return rows_of(folder / "evaluation" / "answers-temperature0.jsonl")

    a, b = evaluate((first["problem"], "7"), (first["problem"], "1000"))
    assert a["steps"] == b["steps"] == first["steps"]
    assert (a["gold_answer"], b["gold_answer"]) == ("7", "1000")
    with pytest.raises(UserError, match="too long for the student"):
        evaluate(("x" * 50_000, "1"))


def test_the_baselines_of_combined_supervision(smoke):
    run = smoke["combined_supervision"]
    assert run.folders("student-hard-outcome0.5-seed")[0] in smoke[NAMES[0]].folders("student")
    tokens = run.values("combined_supervision_tokens", "tokens")
    rows = rows_of(run.folders("student-hard-outcome0.5-seed")[0] / "train.jsonl")
    # Six tokens a calculation, four for the answer's line, and one to end.
    assert tokens["hard", 0.5] == sum(6 * len(row["steps"]) - 1 for row in rows)
    easy = sum(6 * len(row["steps"]) - 1 for row in rows if row["part"] == "easy")
    assert tokens["hard+rephrased", 0.5] == 2 * tokens["hard", 0.5] - easy
    updates = run.values("combined_supervision_tokens", "updates")
    assert updates["hard_doubled", 0.5] == pytest.approx(2 * updates["hard", 0.5], abs=1)
    (student,) = run.folders("student-hard-outcome0.5-subtask")
    parts = [
        [r for r in rows_of(student / "train.jsonl") if r["part"] == p] for p in ("hard", "subtask")
    ]
    assert [recounted(part)[0] for part in parts] == pytest.approx([0.5, 0.1], abs=0.02)
    assert {row["family"] for row in parts[0]} == {row["family"] for row in parts[1]}


def test_every_student_repeats_the_same_easy_problems_and_is_tested_on_hard_ones(smoke):
    run = smoke["outcome_error_rate"]
    (replayed,) = {
        tuple(row["problem"] for row in rows_of(student / "train.jsonl") if row["part"] == "easy")
        for student in run.folders("student")
    }
    easy = {one.problem for one in load_solutions(*run.folders("choose-easy"))}
    assert len(replayed) == 10 and set(replayed) < easy
    assert "repeats up to 10 easy problems" in run.notes and "difficulties 5 to 9" in run.notes
    assert min(one.extra["difficulty"] for one in load_solutions(*run.folders("write-test"))) >= 5
    jobs = planned("outcome_error_rate:smoke", **{"easy.replayed": 0}).jobs
    assert {job.arguments["replayed"] for job in jobs if job.name.startswith("student")} == {None}


def test_the_caption_gives_no_difficulty_for_a_file_of_test_problems(tmp_path):
    write_solutions(path := tmp_path / "own.jsonl", [Solution("1 + 1?", ("It is 2.",), "2")])
    config = load_config("outcome_error_rate:smoke", ONE_DEVICE | {"tests.sets": f"test={path}"})
    tables = StudentTables(StudentPlanner(config), Workdir(tmp_path), "x")
    assert "Accuracy is on `test`, with greedy" in tables.accuracy("", "Title", []).note


def test_tokens_can_be_matched(folder, smoke):
    values = {"match_tokens": True, "train.epochs": 4, "outcome_error_rates": 0.5}
    run = Run(folder, "outcome_error_rate:smoke", **values)
    tokens, trained = (
        [run.values("outcome_error_rate_tokens", name)[arm, 0.5] for arm in ("hard", "subtask")]
        for name in ("tokens", "trained_tokens")
    )
    assert tokens[1] > 1.1 * tokens[0]
    assert trained == pytest.approx([4 * tokens[0]] * 2, rel=0.03)


@pytest.mark.parametrize(
    "name, values, reason",
    [
        (NAMES[0], {"outcome_error_rates": "0,80"}, "from 0 to 1"),
        (NAMES[1], {"step_error_rates": "0,0.5"}, "a wrong answer needs a wrong step"),
        (NAMES[1], {"task.name": "files"}, "with_mistakes"),
        (NAMES[0], {"teacher.name": "sampled"}, "generator.model.pretrained"),
        (NAMES[0], {"tests.sets": "longest"}, "Did you mean 'longer'"),
        (NAMES[0], {"tests.sets": "../up=a.jsonl"}, "NAME=FILE"),
        (NAMES[0], {"hard.max_tasks": -1}, "hard.max_tasks"),
        (NAMES[0], {"easy.replayed": -1}, "easy.replayed"),
        (NAMES[0], {"task.difficulty_by": "carries"}, "Did you mean 'carry'"),
        (NAMES[2], {"hard_rates": "0.2,0.5"}, "as many of each"),
    ],
)
def test_what_cannot_work_is_refused_when_planning(name, values, reason):
    with pytest.raises(UserError, match=reason):
        planned(f"{name}:smoke", **values)


def test_a_student_that_would_get_the_wrong_tasks_is_refused():
    overrides = {key: str(value) for key, value in ONE_DEVICE.items()}
    planner = StudentPlanner(load_config("outcome_error_rate:smoke", overrides))
    hard, subtask = planner.hard_pairs(), planner.subtask_pairs()
    for tasks_of in ([], [subtask, hard]):
        with pytest.raises(UserError, match="must begin with pairs for the hard tasks"):
            planner.student("a", None, {hard: 0.5}, tasks_of)
    for mixture, passes in [({}, 1), ({hard: 0.5}, 0)]:
        with pytest.raises(UserError, match="nothing to train on"):
            planner.student("a", None, mixture, [hard], passes)


def test_a_step_rate_out_of_reach_is_refused_before_any_training(tmp_path):
    with pytest.raises(UserError, match="0.02 cannot be reached.*nearest is 0.12"):
        Run(tmp_path, "step_error_rate:smoke", step_error_rates="0.02")
    assert not list(tmp_path.glob("jobs/train-*"))


@pytest.mark.parametrize("name", NAMES)
def test_a_teacher_and_a_task_of_ones_own(tmp_path, name):
    (tmp_path / "mine.py").write_text(
        "from prm_jax.tasks import arithmetic\n"
        "def build(most=4): return arithmetic.build(max_operations=most)\n"
    )
    (tmp_path / "guess.py").write_text(
        "from prm_jax.records import Solution\nfrom prm_jax.teachers import Teacher\n"
        "def build(answer=0):\n"
        "    steps = (f'The answer is {answer}.',)\n"
        "    return Teacher(lambda tasks, _: [[Solution(t.problem, steps)] for t in tasks])\n"
    )
    own = {"task.name": tmp_path / "mine.py", "teacher.name": tmp_path / "guess.py"}
    jobs = planned(f"{name}:smoke", **own, **{"teacher.answer": 3}).jobs
    workdir = Workdir(tmp_path)
    workdir.run([job for job in jobs if not job.needs_devices])
    (job,) = [job for job in jobs if job.name == "label-hard-seed0"]
    wrong = load_solutions(workdir.folder(job))[1::2]
    assert {(one.steps, one.labels) for one in wrong} == {(("The answer is 3.",), (0.0,))}
    assert any(job.name.startswith("student-hard-outcome") for job in jobs)


def test_a_teachers_record_says_what_it_needs_of_the_task(tmp_path):
    (tmp_path / "picky.py").write_text(
        "from prm_jax import UserError\nfrom prm_jax.teachers import Teacher\n"
        "def check(task):\n"
        "    if not task.check_steps: raise UserError('picky needs a checker')\n"
        "def build(top=0):\n"
        "    return Teacher(print, check_task=check, options_from_task={'top': 'highest'})\n"
    )
    own = {"teacher.name": tmp_path / "picky.py"}
    for values, top in [({"task.highest": 30}, 30), ({"teacher.top": 5}, 5)]:
        jobs = planned("outcome_error_rate:smoke", **own, **values).jobs
        teachers = [job.arguments["teacher"] for job in jobs if job.name.startswith("teach")]
        assert [teacher.options for teacher in teachers] == [{"top": top}] * 2
    with pytest.raises(UserError, match="picky needs a checker"):
        planned("outcome_error_rate:smoke", **own, **{"task.name": "files"})


def test_a_task_that_takes_no_habit_is_left_out_for_every_student(tmp_path):
    (tmp_path / "fussy.py").write_text(
        "import dataclasses\nfrom prm_jax.tasks import arithmetic\n"
        "def build():\n"
        "    task = arithmetic.build()\n"
        "    def place(one, mistakes, rng):\n"
        "        if 'slip' in mistakes.values() or 'with 1' in one.problem:\n"
        "            return task.with_mistakes(one, mistakes, rng)\n"
        "    return dataclasses.replace(task, with_mistakes=place)\n"
    )
    values = {"task.name": tmp_path / "fussy.py", "weak.trained_briefly.teacher.name": ""}
    jobs = [job for job in planned("step_error_rate:smoke", **values).jobs if not job.needs_devices]
    (workdir := Workdir(tmp_path)).run(jobs)
    mixes = [load_solutions(workdir.folder(job)) for job in jobs if job.name.startswith("mix")]
    (problems,) = {tuple(one.problem for one in mix) for mix in mixes}
    assert len(mixes) == 5 and all("with 1" in problem for problem in problems)


def test_the_step_rate_holds_on_the_few_tasks_that_another_teacher_leaves(tmp_path):
    # At 2.5 wrong steps a task, counts alternate between 2 and 3. This teacher keeps every other.
    (tmp_path / "half.py").write_text(
        "from prm_jax.records import Solution\nfrom prm_jax.teachers import Teacher\n"
        "def build():\n"
        "    def solve(tasks, _):\n"
        "        return [[Solution(t.problem, ('0',))] * (i % 2) for i, t in enumerate(tasks)]\n"
        "    return Teacher(solve)\n"
    )
    values = {"weak.trained_briefly.teacher.name": tmp_path / "half.py", "hard.difficulty": "7,7"}
    plan = planned("step_error_rate:smoke", step_error_rates=2.5 / 8, **values)
    Workdir(tmp_path).run([job for job in plan.jobs if not job.needs_devices])
    (mix,) = tmp_path.glob("jobs/mix-hard-0.3125-*/solutions.jsonl")
    assert recounted(rows_of(mix)) == pytest.approx((0.8, 2.5 / 8), abs=0.005)


@pytest.fixture
def tiny(smoke):
    return SMALL | {"model.pretrained": smoke[NAMES[0]].folders("train-stage1")[0] / "model"}


def model_solutions(path):
    """In the layout of GSM8K's. The larger model is right on every fifth problem."""
    rows = []
    for n in range(100):
        totals = [n // 2 + 20]
        for change in (3, 5, 7)[: 3 if n % 2 else 1]:
            totals.append(totals[-1] + change)
        pairs = list(zip(totals, totals[1:], strict=False))
        lines = [f"We go on to {a}+{b - a}=<<{a}+{b - a}={b}>>{b}" for a, b in pairs]
        truth = "\n".join([*lines, f"A: {totals[-1]}"])
        wrong = {"is_correct": False, "solution": "No idea.\nA: 1"}
        right = {"is_correct": True, "solution": truth}
        question = f"Add to {totals[0]}: {', '.join(str(b - a) for a, b in pairs)}. How many?"
        rows.append(
            {"question": question, "ground_truth": truth, "6b_finetuning": wrong}
            | {"175b_finetuning": wrong if n % 5 else right}
        )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


FEW = {
    NAMES[0]: {"outcome_error_rates": 0.5},
    NAMES[1]: {},
    NAMES[2]: {"hard_rates": 0.5, "subtask_rates": 0.1, "by_teacher.hard_rates": ""},
}


def test_real_scale(folder, tiny):
    values = tiny | {"task.train": model_solutions(folder / "gsm8k.jsonl")}
    run = Run(folder, "step_error_rate:real", **values)
    rates = run.values("step_error_rate", "step_error_rate")
    assert rates == {("simulated", 0.2): 1 / 4, ("simulated", 0.5): 2 / 4}  # Of four steps.
    assert len(run.values("step_error_rate", "outcome_error_rate")) == 4
    assert "of `gpt3_175b`, `gpt3_6b` are not measured" in run.notes
    assert "All accuracies are at the floor, and uninformative" in run.notes
    assert "want of a wrong sample" in run.notes
    tested = {one.problem for one in load_solutions(*run.folders("write-test"))}
    for student in run.folders("student"):
        assert not tested & {row["problem"] for row in rows_of(student / "train.jsonl")}
    run = Run(folder, f"{NAMES[0]}:real", **values, **FEW[NAMES[0]])
    assert ("subtask", 0.5) in run.values(NAMES[0], "accuracy")


class Scripted:
    """Stands in for an instruct model, which no tiny one can."""

    def __init__(self, *_, **__):
        pass

    def solve(self, starts, samples, seed):
        def answering(start, answer):
            return Solution(start.problem, ("So.", f"The answer is {answer}."))

        return [[answering(one, one.gold_answer), answering(one, 0)] for one in starts]

    def reply(self, prompts, seed, greedy=False):
        return list(map(self._reply, prompts))

    def _reply(self, prompt):
        problem = re.search(r"roblem:\n(.*)", prompt)[1]
        if "easier problems" in prompt:
            part = "<problem>{} {}</problem><solution>\\boxed{{5}}</solution>"
            return part.format("A", problem) + part.format("B", problem)
        if "<count>" in prompt:
            return f"<count>{2 if problem[:2] in ('A ', 'B ') else 5}</count>"
        if "<verdicts>" in prompt:
            return "<verdicts>1: right\n2: wrong</verdicts>"
        if "<verdict>" in prompt:
            return f"<verdict>{'no' if 'copy' in prompt else 'yes'}</verdict>"
        if "<step>" in prompt:
            return "".join(f"<step>{x}</step>" for x in re.findall(r"Step \d: (.*)", prompt))
        return f"<problem>Now: {problem}</problem>"


@pytest.mark.parametrize("name", NAMES)
def test_full_scale(folder, tiny, monkeypatch, name):
    monkeypatch.setattr(resources, "load_generator", Scripted)
    files = {}
    for split, count in [("train", 24), ("test", 20)]:
        made = arithmetic.make_problems(arithmetic.TaskSettings(2, 9), split, count, 0)
        rows = [
            Solution(
                one.text,
                ("x" * (420 if i % 2 else 9),),
                one.gold_answer,
                extra={"level": 1 + 3 * (i % 2)},
            )
            for i, one in enumerate(made)
        ]
        write_solutions(path := folder / f"math-{split}.jsonl", rows)
        files[f"task.{split}"] = path
    models = ["generator"] + ["weak.medium", "weak.small"] * (name != NAMES[0])
    files |= {f"{key}.model.pretrained": tiny["model.pretrained"] for key in models}
    run = Run(folder, f"{name}:full", **tiny, **files, **FEW[name])
    arms = {
        NAMES[0]: {"hard", "subtask"},
        NAMES[1]: {"sampled", "medium", "small"},
        NAMES[2]: {"hard", "hard+subtask10"},
    }
    rates = run.values(name, "step_error_rate")
    assert {arm for arm, _ in rates} == arms[name] and set(rates.values()) == {0.5}
    assert "model-labelled" in run.notes


def test_real_scale_rephrases_with_a_language_model(folder, tiny, monkeypatch):
    monkeypatch.setattr(resources, "load_generator", Scripted)
    values = {"task.train": model_solutions(folder / "gsm8k.jsonl")}
    values["generator.model.pretrained"] = tiny["model.pretrained"]
    run = Run(folder, f"{NAMES[2]}:real", **tiny, **values, **FEW[NAMES[2]])
    (student,) = run.folders("student-hard-outcome0.5-rephrased")
    rows = rows_of(student / "train.jsonl")
    old, new = ([row for row in rows if row["part"] == part] for part in ("hard", "rephrased"))
    assert [(f"Now: {r['problem']}", r["correct"], r["labels"]) for r in old] == [
        (r["problem"], r["correct"], r["labels"]) for r in new
    ]
