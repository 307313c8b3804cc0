"""Plans the jobs that choose tasks, collect teachers' solutions, and train and test students."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from prm_jax.data import readers
from prm_jax.errors import UserError, unknown_name
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs import graph
from prm_jax.jobs.graph import Job, Stage
from prm_jax.model.backbone import Backbone
from prm_jax.pipelines.config import PluginSection, from_section
from prm_jax.pipelines.engines import sampling_job
from prm_jax.pipelines.planner import Jobs, distinct, planned_runtime, training_job
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages import data
from prm_jax.pipelines.students import stages, teaching
from prm_jax.tasks import SPLITS, Task
from prm_jax.training.settings import TrainSettings

STEP_RATE = "step_error_rate"  # A teacher with this option can be asked for a rate.
_VALIDATION_PROBLEMS = 16  # Only for the log of stage 1: no checkpoint is chosen by them.


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    """A right and a wrong solution to each task.

    Attributes:
      part: The kind of task: `hard`, `subtask` or `rephrased`.
      name: What the names of later jobs call these pairs.
      jobs: For each seed, the job that holds the pairs with their step labels.
    """

    part: str
    name: str
    jobs: Jobs


@dataclasses.dataclass(frozen=True, eq=False)
class Student:
    """One point of a table.

    Attributes:
      arm: Its name in the tables.
      x: The target rate that the table varies, if this student has one.
      evaluations: For each seed, the job that tests it. That job's `model` is the training job.
    """

    arm: str
    x: float | None
    evaluations: Jobs

    @property
    def label(self) -> str:
        return self.arm if self.x is None else f"{self.arm} at {100 * self.x:g}%"

    def minus(self, other: "Student", along_x: bool = False) -> "Contrast":
        """Returns the paired difference. With `along_x`, it is named by arms and keeps this x."""
        name = f"{self.arm}-{other.arm}" if along_x else f"{self.label} - {other.label}"
        return Contrast(name, self.x if along_x else None, [(1, self), (-1, other)])


@dataclasses.dataclass(frozen=True)
class Contrast:
    """A sum of students' results, taken problem by problem. `terms` are (weight, student)."""

    arm: str
    x: float | None
    terms: Sequence[tuple[float, Student]]


class StudentPlanner:
    """Plans students under each of a config's seeds. All of them get the same test problems.

    Attributes:
      config: A config that starts from `student_config`.
      task: The task's record.
      teacher_options: The options of the main teacher.
      stage1: The student that is trained on the easy problems alone. The others start from it.
      students: The other students planned so far.
    """

    def __init__(self, config: ConfigDict) -> None:
        self.config, self._runtime = config, planned_runtime(config)
        self._backbone = from_section(Backbone, config.model)
        seeds = distinct(self.config, "seeds")
        self._temperatures = tuple(map(float, distinct(self.config, "tests.temperatures")))
        for key in ("hard.max_tasks", "easy.replayed"):
            if config[key] < 0:
                raise UserError(f"{key} must be 0 or more, not {config[key]}.")
        self._task = Plugin.from_section(config.task)
        self.task: Task = self._task.build()
        self.teacher_options = self._teacher(config.teacher).options
        self._tests = self._test_jobs()
        self._hard, self._stage1, self._replayed = {}, {}, {}
        for seed in seeds:
            self._hard[seed] = self._tasks(seed, "hard", config.hard, config.hard.paper_filter)
            easy = self._tasks(seed, "easy", config.easy)
            self._stage1[seed] = self._fine_tune(seed, "stage1", self._backbone, easy)
            if count := config.easy.replayed:
                self._replayed[seed] = teaching.choose_replay.job(
                    f"choose-replay-seed{seed}", data=easy, problems=count, seed=seed
                )
        evaluations = {seed: self._evaluate(seed, "stage1", x) for seed, x in self._stage1.items()}
        self.stage1 = Student("stage1", None, evaluations)
        self.students: list[Student] = []

    @property
    def test_sets(self) -> list[str]:
        """The names of the test sets. The first is the main one."""
        return list(self._tests)

    @property
    def test_difficulty(self) -> tuple[int, ...]:
        """The least and the most difficulty of the main test set, if it is narrowed to a range."""
        return self._tests[self.test_sets[0]].arguments["difficulty"]

    def rates(self, key: str) -> list[float]:
        """Returns the config's list at `key` in rising order. A repeated value is refused."""
        return sorted(distinct(self.config, key, required=False))

    def hard_pairs(self, **options: Any) -> Pairs:
        """Returns the main teacher's pairs for the hard tasks. `options` replace the teacher's."""
        teacher = self._teacher(self.config.teacher, **options)
        # An option at its usual value stays out of the name, or equal students would train twice.
        named = [
            x for key, x in options.items() if key == STEP_RATE or x != self.config.teacher[key]
        ]
        return self._teach("hard", "-".join(["hard", *map(str, named)]), self._hard, teacher)

    def subtask_pairs(self) -> Pairs:
        """Returns the main teacher's pairs for the sub-tasks of the hard tasks."""
        tests, model = tuple(self._tests.values()), "" if self.task.decompose else "generator"
        subtasks = self._each_seed(
            teaching.decompose_tasks, "decompose", self._hard, model, tests=tests
        )
        return self._teach("subtask", "subtask", subtasks, self._teacher(self.config.teacher))

    def rephrased_pairs(self) -> Pairs:
        """Returns the pairs of `hard_pairs()` in other words."""
        pairs, model = self.hard_pairs().jobs, "" if self.task.rephrase else "generator"
        rephrased = self._each_seed(teaching.rephrase_tasks, "rephrase", pairs, model)
        return self._label("rephrased", "rephrased", rephrased, target=None)

    def teachers(self) -> list[tuple[str, float | None, Pairs]]:
        """Returns each teacher's name, target step error rate and pairs for the hard tasks.

        The main teacher comes first: once for each of `step_error_rates` if it has that option,
        and otherwise once with no target. Those under `weak` follow, with no target.
        """
        main, rates = self._teacher(self.config.teacher).label, self.rates("step_error_rates")
        teachers: list[tuple[str, float | None, Pairs]] = [(main, None, self.hard_pairs())]
        if rates and STEP_RATE in self.teacher_options:
            teachers = [(main, x, self.hard_pairs(step_error_rate=x)) for x in rates]
        for name, weak in self.config.weak.items():
            if not weak.teacher.name:
                continue
            if name == main:
                raise UserError(f"The teacher and weak.{name} need different names.")
            teacher = self._teacher(weak.teacher)
            pairs = self._teach("hard", f"hard-{name}", self._hard, teacher, f"weak.{name}")
            teachers.append((name, None, pairs))
        return teachers

    def student(
        self,
        arm: str,
        x: float | None,
        mixture: Mapping[Pairs, float],
        tasks_of: Sequence[Pairs],
        passes: int = 1,
    ) -> Student:
        """Plans a student's stage 2 and its tests, and returns it.

        Args:
          arm: Its name in the tables.
          x: Its place on their x axis, if it has one.
          mixture: The pairs that it is trained on, each with its outcome error rate.
          tasks_of: It gets only the hard tasks that all of these cover, so students with the same
            list have the same tasks. The first must be pairs for the hard tasks.
          passes: Multiplies the length of its training.
        """
        if not mixture or passes < 1:
            raise UserError(f"{arm} has nothing to train on: check `mixture` and `passes`.")
        if not tasks_of or tasks_of[0].part != "hard":
            raise UserError(f"`tasks_of` of {arm} must begin with pairs for the hard tasks.")
        passes = 1 if self.config.match_tokens else passes
        name = "-".join(f"{pairs.name}-outcome{rate:g}" for pairs, rate in mixture.items())
        name += f"-x{passes}" if passes > 1 else ""
        train = self.config.train
        length = {"steps": passes * train.steps, "epochs": passes * train.epochs}
        evaluations = {}
        for seed, start in self._stage1.items():
            sets = {one.jobs[seed].folder_name: one.jobs[seed] for one in tasks_of}
            tasks = teaching.fix_families.job(
                f"fix-tasks-seed{seed}",
                sets=tuple(sets.values()),
                max_tasks=self.config.hard.max_tasks,
            )
            trained = stages.train_student.job(
                f"student-{name}-seed{seed}",
                model=start,
                parts=tuple(self._mix(seed, tasks, *part) for part in mixture.items()),
                replayed=self._replayed.get(seed),
                match=self._mix(seed, tasks, tasks_of[0], 0) if self.config.match_tokens else None,
                settings=from_section(TrainSettings, train, **length).for_language_model(),
                runtime=self._runtime,
                seed=seed,
            )
            evaluations[seed] = self._evaluate(seed, name, trained)
        self.students.append(Student(arm, x, evaluations))
        return self.students[-1]

    def jobs(self) -> list[Job]:
        """Returns every job that the students planned so far need, in the order of running."""
        students = [*self.students, self.stage1]
        return graph.in_order(job for one in students for job in one.evaluations.values())

    def _each_seed(self, stage: Stage, name: str, inputs: Jobs, model: str, **more: Any) -> Jobs:
        """Plans a stage on each seed's input. `model` is the key of its language model, if any."""
        return {
            seed: sampling_job(
                self.config,
                stage,
                f"{name}-seed{seed}",
                data=job,
                task=self._task,
                seed=seed,
                **(self._language_model(seed, model) if model else {}),
                **more,
            )
            for seed, job in inputs.items()
        }

    def _teacher(self, section: PluginSection, **options: Any) -> Plugin:
        """Returns the teacher, with the task's values for those empty options that it asks for."""
        teacher = Plugin.from_section(section, **options)
        for own, of_task in teacher.build().options_from_task.items():
            options[own] = teacher.options[own] or self._task.options.get(of_task, "")
        return Plugin.from_section(section, **options)

    def _teach(
        self, part: str, name: str, tasks: Jobs, teacher: Plugin, key: str = "generator"
    ) -> Pairs:
        record = teacher.build()
        if record.check_task:
            record.check_task(self.task)
        model = key if record.needs else ""
        taught = self._each_seed(teaching.teach, f"teach-{name}", tasks, model, teacher=teacher)
        # Sub-tasks are short, so one wrong step can be more than the target. The report says so.
        target = teacher.options.get(STEP_RATE) if part == "hard" else None
        return self._label(part, name, taught, target)

    def _label(self, part: str, name: str, pairs: Jobs, target: float | None) -> Pairs:
        judged = self.config.judge_steps and not self.task.check_steps
        jobs = {}
        for seed, job in pairs.items():
            judge = self._language_model(seed, "generator") | {"seed": seed} if judged else {}
            arguments = {"data": job, "task": self._task, "target": target, **judge}
            jobs[seed] = sampling_job(
                self.config, teaching.label_steps, f"label-{name}-seed{seed}", **arguments
            )
        return Pairs(part, name, jobs)

    def _mix(self, seed: int, tasks: Job, pairs: Pairs, rate: float) -> Job:
        if not 0 <= rate <= 1:
            raise UserError(f"An outcome error rate is a share, from 0 to 1, and not {rate:g}.")
        labelled = pairs.jobs[seed]
        target, taught = labelled.arguments["target"], labelled.arguments["data"].arguments
        again = {}
        if target is not None and not taught["teacher"].build().needs:
            again["taught"] = (taught["data"], taught["teacher"], self._task, seed, target)
        return teaching.mix_pairs.job(
            f"mix-{pairs.name}-outcome{rate:g}-seed{seed}",
            data=labelled,
            families=tasks,
            rate=float(rate),
            part=pairs.part,
            **again,
        )

    def _evaluate(self, seed: int, name: str, model: Job) -> Job:
        return sampling_job(
            self.config,
            stages.examine_student,
            f"examine-{name}-seed{seed}",
            model=model,
            tests=tuple(self._tests.values()),
            temperatures=self._temperatures,
            settings=from_section(SampleSettings, self.config.tests.sample),
            max_length=self.config.train.max_length,
            runtime=self._runtime,
            seed=seed,
        )

    def _language_model(self, seed: int, key: str) -> dict[str, Any]:
        """Returns the job arguments for the language model at `key`: `generator` or `weak.NAME`."""
        section = self.config[key]
        settings = from_section(SampleSettings, self.config.generator.sample)
        server = from_section(ServerSettings, section.server)
        arguments = {"runtime": self._runtime, "settings": settings, "server": server}
        if server.url:
            return arguments
        model = from_section(Backbone, section.model)
        if steps := section.train_steps:
            # Another draw than the problems that it will solve.
            tasks = self._tasks(seed, "teachers", self.config.teacher_training, draw=-1 - seed)
            name = f"teacher-{key.partition('.')[2] or 'main'}"
            return arguments | {"model": self._fine_tune(seed, name, model, tasks, steps=steps)}
        if not model.pretrained:
            raise UserError(
                f"The teacher or the task needs a language model: set {key}.model.pretrained, "
                f"{key}.server.url, or {key}.train_steps to train one."
            )
        return arguments | {"model": model}

    def _fine_tune(self, seed: int, name: str, model: Backbone, tasks: Job, **replaced: int) -> Job:
        validation = self._references("validation", "validation", _VALIDATION_PROBLEMS, 0, ())
        settings = from_section(TrainSettings, self.config.stage1, **replaced)
        return training_job(
            self.config, f"{name}-seed{seed}", model, (tasks, validation), settings, seed
        )

    def _tasks(
        self, seed: int, name: str, section: ConfigDict, paper_filter: bool = False, draw: int = 0
    ) -> Job:
        references = self._references(
            name, section.data_split, section.problems, draw or seed, section.difficulty
        )
        return teaching.choose_tasks.job(
            f"choose-{name}-seed{seed}",
            data=references,
            tests=tuple(self._tests.values()),
            filter_with=self._backbone if paper_filter else None,
        )

    def _test_jobs(self) -> dict[str, Job]:
        tests = self.config.tests
        jobs: dict[str, Job] = {}
        for entry in tests.sets or ("test", *self.task.test_sets):
            name, is_file, path = str(entry).partition("=")
            if name in jobs or not re.fullmatch(r"[\w-]+", name):
                raise UserError(f"tests.sets takes NAME or NAME=FILE, each name once: {entry!r}.")
            count = tests.further_problems if jobs else tests.problems
            if is_file:
                readers.fingerprint(path)  # Refuses a missing file.
                task = Plugin.named("tasks", "files", test=path)
                jobs[name] = self._references(name, "test", count, tests.seed, (), task)
            else:
                difficulty = tests.difficulty if name in SPLITS else ()  # Others have their own.
                jobs[name] = self._references(name, name, count, tests.seed, difficulty)
        return jobs

    def _references(
        self,
        name: str,
        split: str,
        count: int,
        seed: int,
        difficulty: Sequence[int],
        task: Plugin | None = None,
    ) -> Job:
        if split not in (known := (*SPLITS, *self.task.test_sets)):
            raise unknown_name(f"set of the task {self._task.label}", split, known)
        if count < 0 or len(difficulty) not in (0, 2):
            raise UserError(
                f"The {name} problems need a count of 0 or more, and a difficulty of (least,most) "
                f"or (), not {count} and {difficulty}."
            )
        return data.write_references.job(
            f"write-{name}-problems",
            task=task or self._task,
            split=split,
            problems=count,
            seed=seed,
            difficulty=tuple(difficulty),
        )
