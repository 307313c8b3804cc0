"""Runs an experiment's jobs and writes its report. Finished jobs are not run again.

  prm-jax run --config=outcome_vs_process:demo --workdir=runs/demo --config.seeds='(0,1,2)'
  prm-jax run --config=train --workdir=runs/prm --config.data.train=train.jsonl \\
      --sweep=train.learning_rate=1e-5,3e-5

Set any value with --config.KEY=VALUE. --print_config lists the keys.
"""

import inspect
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from prm_jax import hosts, machine, plugins
from prm_jax.cli import cluster, joining
from prm_jax.cli.cluster import Cluster
from prm_jax.errors import UserError
from prm_jax.jobs import graph, memory
from prm_jax.jobs.config import load_config, sweep_points
from prm_jax.jobs.workdir import Workdir
from prm_jax.report import gaps, publishing
from prm_jax.report.results import Outcome, Plan
from prm_jax.report.sections import file_name
from prm_jax.report.stored import Report, provenance_of
from prm_jax.report.writing import write_report

_OVERRIDE = "--config."
_log = logging.getLogger(__name__)

# Each point of a sweep, with its plan.
Points = list[tuple[dict[str, Any], Plan]]


def define_flags(flag_values: flags.FlagValues) -> None:
    into: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_string("config", None, "A shipped name or a file, then :scale.", **into)
    flags.DEFINE_string("workdir", None, "The folder for jobs and the report.", **into)
    flags.DEFINE_multi_string("set", [], "KEY=VALUE; the same as --config.KEY=VALUE.", **into)
    flags.DEFINE_multi_string("sweep", [], "KEY=a,b. Several sweeps are crossed.", **into)
    flags.DEFINE_bool("dry_run", False, "List the jobs, their state and their memory.", **into)
    flags.DEFINE_bool("print_config", False, "Print the config with its overrides.", **into)
    joining.define_flags(flag_values)
    cluster.define_flags(flag_values)
    flags.mark_flag_as_required("config", **into)


def rewrite_arguments(arguments: Sequence[str]) -> list[str]:
    """absl needs flags declared beforehand, and a config's keys depend on the config."""
    rewritten: list[str] = []
    for argument in arguments:
        if argument.startswith(_OVERRIDE):
            rewritten.append(f"--set={argument.removeprefix(_OVERRIDE)}")
        elif rewritten and _lacks_value(rewritten[-1]) and not argument.startswith("--"):
            rewritten[-1] += f"={argument}"
        else:
            rewritten.append(argument)
    return [f"{argument}=true" if _lacks_value(argument) else argument for argument in rewritten]


def main(flag_values: flags.FlagValues) -> None:
    elsewhere = Cluster.from_flags(flag_values)
    workdir = Workdir(flag_values.workdir or "")
    with joining.joined(flag_values):
        if elsewhere and hosts.count() > 1:
            raise UserError("Jobs go to a cluster from one process. Ask for --slurm=nodes=N there.")
        with machine.planning_for(elsewhere.devices if elsewhere else None):
            points = _plan(flag_values, workdir)
        if not points:
            return
        jobs = graph.in_order(job for _, plan in points for job in plan.jobs)
        if flag_values.dry_run:
            _list_jobs(jobs, workdir)
            return
        joining.check_agreement(workdir.path, jobs)
        if flag_values.job:
            _run_one(workdir, jobs, flag_values.job, flag_values.without)
        else:
            _run_all(workdir, points, jobs, elsewhere, flag_values)
            hosts.on_first("the report", lambda: _report(workdir, points, jobs, flag_values))
    if causes := list(workdir.failures.causes.items()):
        listed = "".join(f"\n  {name}: {cause}" for name, cause in causes)
        raise UserError(f"{len(causes)} of {len(jobs)} jobs failed:{listed}")


def _plan(flag_values: flags.FlagValues, workdir: Workdir) -> Points:
    overrides = dict(item.partition("=")[::2] for item in flag_values.set)
    points = sweep_points(flag_values.sweep)
    for key in overrides.keys() & points[0].keys():
        raise UserError(f"{key} is both set and swept.")
    configs = [load_config(flag_values.config, overrides | point) for point in points]
    if flag_values.print_config:
        print(*configs, sep="---\n", end="")
        return []
    if not flag_values.workdir and not flag_values.dry_run:
        raise flags.Error("Flag --workdir is required.")
    published = (workdir.path / publishing.MODEL).resolve()
    for config in configs:
        start = config.get("model", {}).get("pretrained")
        if start and flag_values.workdir and Path(start).resolve() == published:
            raise UserError(f"This run would replace {start}, its own start. Use another workdir.")
    return [
        (
            {key: config[key] for key in point},
            plugins.load("experiments", config.experiment).plan(config),
        )
        for point, config in zip(points, configs, strict=True)
    ]


def _run_all(
    workdir: Workdir,
    points: Points,
    jobs: Sequence[graph.Job],
    elsewhere: Cluster | None,
    flag_values: flags.FlagValues,
) -> None:
    finished = hosts.on_first("a count", lambda: sum(map(workdir.is_finished, jobs)))
    _log.info(f"{finished} of {len(jobs)} jobs are finished already.")
    # Bad input is refused before anything is trained, unless a sweep has points without it.
    inputs = [job for job in jobs if not job.depth and not job.runs_model]
    workdir.run(jobs, keep_going=len(points) > 1, only=inputs)
    causes = workdir.failures.causes
    if all(causes.keys() & {job.folder_name for job in plan.jobs} for _, plan in points):
        raise UserError(next(iter(causes.values())))
    if elsewhere:
        elsewhere.run(workdir, jobs, _arguments(flag_values))
    else:
        workdir.run(jobs, keep_going=True)


def _run_one(workdir: Workdir, jobs: Sequence[graph.Job], name: str, lost: Sequence[str]) -> None:
    planned = {job.folder_name: job for job in jobs}
    platform, devices = machine.devices()
    for missing in {name, *lost} - planned.keys():
        raise UserError(
            f"This machine, with {devices} {platform} devices, plans no job "
            f"{missing}. Its files, or values that follow the devices, differ from the launch's."
        )
    for one in lost:
        workdir.failures.add(planned[one], "It failed earlier.")
    job = workdir.failures.actual(planned[name])
    if job is None or not all(map(workdir.is_finished, job.inputs())):
        raise UserError(f"{name} needs jobs that are not finished.")
    workdir.run([planned[name]], keep_going=True)
    for one in lost:
        del workdir.failures.causes[one]


def _report(
    workdir: Workdir, points: Points, jobs: Sequence[graph.Job], flag_values: flags.FlagValues
) -> None:
    outcomes = [Outcome(setting, gaps.findings(plan, workdir)) for setting, plan in points]
    command = shlex.join(["prm-jax", *_arguments(flag_values)])
    report = Report(flag_values.config, command, outcomes, provenance_of(workdir, jobs))
    print(write_report(workdir.path, _report_name(flag_values.config), report))
    if said := publishing.publish_best(outcomes, workdir.path):
        print(said)


def _lacks_value(argument: str) -> bool:
    return argument.startswith("--set=") and argument.count("=") == 1


def _list_jobs(jobs: Sequence[graph.Job], workdir: Workdir) -> None:
    width = max(len(job.folder_name) for job in jobs)
    print(f"{'job':{width}}  {'state':8}  estimated memory a device")
    for job in jobs:
        size = memory.bytes_a_device(job)
        state = "finished" if workdir.is_finished(job) else "to do"
        needs = "no model" if size is None else f"{size / 2**30:.2f} GiB"
        print(f"{job.folder_name:{width}}  {state:8}  {needs}")


def _arguments(flag_values: flags.FlagValues) -> list[str]:
    """Those that say what to run, and not where."""
    arguments = ["run", f"--config={flag_values.config}", f"--workdir={flag_values.workdir}"]
    arguments += [_OVERRIDE + item for item in flag_values.set]
    return arguments + [f"--sweep={item}" for item in flag_values.sweep]


def _report_name(config: str) -> str:
    """CONFIG-SCALE, whether the config is given by name or path, and with its scale or without."""
    source, _, scale = config.rpartition(":")
    if not source or not scale.replace("_", "").isalnum():
        parameters = inspect.signature(plugins.load("configs", config).get_config).parameters
        source, scale = config, next((str(p.default) for p in parameters.values()), "")
    return file_name(f"{Path(source).stem}-{scale}")
