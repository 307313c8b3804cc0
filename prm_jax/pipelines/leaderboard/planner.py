"""Plans the jobs in which each scorer meets each benchmark, and reads them as tables."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from prm_jax import plugins
from prm_jax.aggregates import AGGREGATES
from prm_jax.client import ServedScorer, is_address
from prm_jax.data.containers.hub import DATA_SUFFIX
from prm_jax.data.readers import ReadOptions
from prm_jax.errors import UserError, unknown_name
from prm_jax.evaluation.leaderboard import Figure
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs import graph
from prm_jax.jobs.graph import Job
from prm_jax.jobs.workdir import Workdir
from prm_jax.model import hub, public
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import is_ours, read_description
from prm_jax.pipelines.config import from_section
from prm_jax.pipelines.leaderboard import stages
from prm_jax.pipelines.notes import job_notes, with_omissions
from prm_jax.pipelines.plan import Plan
from prm_jax.pipelines.planner import planned_runtime
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.rewards.scorers import PlannedJudge
from prm_jax.pipelines.stages import inference
from prm_jax.pipelines.stages.data import Source, Subset
from prm_jax.pipelines.stages.solutions import solutions_file
from prm_jax.report import leaderboard
from prm_jax.report.escaping import file_name
from prm_jax.report.results import Findings
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.scoring.verifier import is_verifier


class Scores(NamedTuple):
    """A job that holds a scorer's scores on a benchmark."""

    scorer: str
    benchmark: str
    job: Job


class LeaderboardPlanner:
    """Plans from a config such as `configs/leaderboard.py`. An entry is `VALUE` or `NAME=VALUE`."""

    def __init__(self, config: ConfigDict) -> None:
        self.config = config
        if config.ties not in ("shared", "first"):
            raise unknown_name("rule for ties", config.ties, ["shared", "first"])
        if config.aggregate and config.aggregate not in AGGREGATES:
            raise unknown_name("aggregate", config.aggregate, AGGREGATES)
        if min(config.n, config.problems) < 0:
            raise UserError("n and problems must be 0 or more.")

    def benchmarks(self) -> dict[str, Job]:
        """Returns the jobs that read the config's `benchmarks`, by name."""
        found = [(name or _stem(path), path) for name, path in _files(self.config.benchmarks)]
        _check_distinct("benchmarks", [name for name, _ in found])
        return {name: self._read(name, path, is_scored=False) for name, path in found}

    def scored_files(self) -> list[Scores]:
        """Returns the files under `scored`. A name is that of the scorer of their `step_scores`."""
        return [
            Scores(name or _stem(path), _stem(path), self._read(_stem(path), path, is_scored=True))
            for name, path in _files(self.config.scored)
        ]

    def by_models(self, benchmarks: dict[str, Job]) -> list[Scores]:
        """Returns the jobs in which the config's `models` score the benchmarks."""
        found = []
        for name, path in _named(self.config.models):
            if is_address(path):
                stage, arguments = inference.score_served, {"scorer": ServedScorer(path)}
            else:
                stage, arguments = inference.score_solutions, self._model_arguments(path)
            for benchmark, data in benchmarks.items():
                job = stage.job(_job_name(benchmark, name), data=data, **arguments)
                found.append(Scores(name, benchmark, job))
        return found

    def by_judges(self, benchmarks: dict[str, Job]) -> list[Scores]:
        """Returns the jobs in which the config's `judges` score them, as each of `judge.kinds`."""
        section, found = self.config.judge, []
        sampling = from_section(SampleSettings, section.sample)
        if section.votes > 1 and "critic" not in section.kinds and not section.rationale:
            raise UserError("Without judge.rationale, every vote of a yes_no judge is the same.")
        for name, value in _named(self.config.judges):
            model: Backbone | ServerSettings = Backbone(value)
            if "://" in value:
                model = from_section(ServerSettings, section.server, url=value, model=name)
            if is_verifier(model) and set(section.kinds) != {"yes_no"}:
                raise UserError(f"{value} is a trained verifier: set judge.kinds=yes_no.")
            for kind in section.kinds:
                reasons = section.rationale and kind == "yes_no"
                votes = section.votes if reasons or kind == "critic" else 1
                judging = JudgeSettings(kind, votes, reasons, section.get(f"{kind}_prompt", ""))
                scorer = f"{name}, {kind}" if len(section.kinds) > 1 else name
                judge = PlannedJudge(scorer, model, judging, sampling, self.config.seed)
                for benchmark, data in benchmarks.items():
                    job = judge.job(self.config, _job_name(benchmark, f"{name}-{kind}"), data)
                    found.append(Scores(scorer, benchmark, job))
        return found

    def plan(self, scores: list[Scores]) -> Plan:
        """Returns the plan that compares these scores, and reports the tables."""
        config = self.config
        are_files = [one.job.stage is stages.read_benchmark for one in scores]
        computed = [one for one, is_file in zip(scores, are_files, strict=True) if not is_file]
        _check_distinct("scorers", [f"{x.scorer} on {x.benchmark}" for x in computed])
        compared = stages.compare_scorers.job(
            "compare-scorers",
            runs=tuple(one.job for one in scores),
            names=tuple((*one[:2], x) for one, x in zip(scores, are_files, strict=True)),
            n=config.n,
            aggregate=config.aggregate,
            first_wins_ties=config.ties == "first",
            tunes=config.tune_threshold,
        )
        jobs = graph.in_order([compared])

        def findings(workdir: Workdir) -> Findings:
            found = workdir.metrics(compared)
            finished = [one for one in computed if workdir.has(one.job)]
            figures = [Figure(*figure) for figure in found["figures"]]
            tables = list(leaderboard.tables(figures, _costs(workdir, finished)))
            if not tables:
                raise UserError(f"The leaderboard has no figure. {' '.join(found['notes'])}")
            first = [one for one in finished if one.benchmark == finished[0].benchmark]
            viewed = {one.scorer: solutions_file(workdir.folder(one.job)) for one in first}
            notes = [*found["notes"], *job_notes(workdir, jobs)]
            tables[:1] = with_omissions(workdir, jobs, tables[:1])
            return Findings(tables, notes, scored=viewed)

        return Plan(jobs, findings)

    def _model_arguments(self, path: str) -> dict[str, Any]:
        """Returns the arguments with which `score_solutions` opens a reward model."""
        config, folder = self.config, hub.locate(path, weights=False)
        is_trl = not is_ours(folder) and public.detect(path, folder) == "trl"
        arguments = {
            "model": Backbone(path, config.separator if is_trl else ""),
            "settings": from_section(ScoreSettings, config.score),
            "runtime": planned_runtime(config),
        }
        readout = read_description(path)[1]
        if not (readout and readout.code) or readout.origin.name in plugins.shipped("supervision"):
            return arguments
        if not config.supervision:
            raise UserError(
                f"{path} scores by the code of a variant, and loading a model runs no code "
                "unasked. If you trust that code, name its file as --config.supervision."
            )
        return arguments | {"code_from": Plugin.named("supervision", config.supervision)}

    def _read(self, name: str, path: str, is_scored: bool) -> Job:
        source = Source(path, from_section(ReadOptions, self.config.read), "read")
        subset = Subset(problems=self.config.problems, seed=self.config.seed)
        title = f"read-{file_name(name)}"
        return stages.read_benchmark.job(title, source=source, subset=subset, is_scored=is_scored)


def _costs(workdir: Workdir, scores: list[Scores]) -> dict[str, dict[str, float]]:
    """Returns what a solution cost each scorer. The seconds include loading the model."""
    sums: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for scorer, _, job in scores:
        metrics = workdir.metrics(job)
        sums[scorer].update({key: metrics.get(key, 0) for key in ("solutions", "judge_tokens")})
        sums[scorer].update(seconds=workdir.record(job)["seconds"])
    return {
        scorer: {
            "tokens written": round(own["judge_tokens"] / own["solutions"]),
            "seconds": own["seconds"] / own["solutions"],
        }
        for scorer, own in sums.items()
    }


def _entries(values: tuple) -> Iterator[tuple[str, str]]:
    """Yields each name, which may be empty, and its value. A path may hold `=` too."""
    for entry in map(str, values):
        name, _, value = entry.partition("=")
        is_named = value and "://" not in name and not Path(entry).exists()
        yield (name, value) if is_named else ("", entry)


def _named(values: tuple) -> Iterator[tuple[str, str]]:
    """Yields models with their names. A run's `WORKDIR/model` is called after WORKDIR."""
    for name, value in _entries(values):
        if "://" in value and not name:
            raise UserError("Give a server as MODEL=URL. For a judge, MODEL is its name there.")
        path = Path(value).absolute()
        yield name or (path.parent if path.name == "model" else path).name, value


def _files(values: tuple) -> Iterator[tuple[str, str]]:
    """Yields sources with their names. A folder stands for each data file in it."""
    for name, value in _entries(values):
        if not (folder := Path(value).expanduser()).is_dir():
            yield name, value
            continue
        paths = [path for path in sorted(folder.glob("[!.]*")) if DATA_SUFFIX.search(path.name)]
        if not paths:
            raise UserError(f"{value} holds no data file.")
        yield from ((name, str(path)) for path in paths)


def _stem(source: str) -> str:
    """Returns a file's name without its suffix, or for a glob the part before the first `*`."""
    path = Path(source)
    return re.split(r"[*?\[]", DATA_SUFFIX.sub("", path.name))[0].strip("-_.") or path.parent.name


def _job_name(benchmark: str, scorer: str) -> str:
    return f"score-{file_name(benchmark)}-by-{file_name(scorer)}"


def _check_distinct(what: str, names: list[str]) -> None:
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise UserError(f"Two {what} are called {name!r}. Name them apart, as NAME=VALUE.")
