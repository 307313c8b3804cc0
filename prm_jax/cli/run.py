"""Runs an experiment's jobs and writes its report. Finished jobs are not run again.

  prm-jax run --config=outcome_vs_process:demo --workdir=runs/demo --config.seeds='(0,1,2)'
  prm-jax run --config=train --workdir=runs/prm --config.data.train=train.jsonl \\
      --sweep=train.learning_rate=1e-5,3e-5

Set any value with --config.KEY=VALUE. --print_config lists the keys.
"""

import inspect
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from prm_jax import files, plugins
from prm_jax.errors import UserError
from prm_jax.jobs import graph, memory
from prm_jax.jobs.config import load_config, sweep_points
from prm_jax.jobs.workdir import Workdir
from prm_jax.model.folder import copy_model
from prm_jax.report.results import Outcome
from prm_jax.report.sections import file_name
from prm_jax.report.stored import Report, provenance_of
from prm_jax.report.writing import write_report

_OVERRIDE = "--config."


def define_flags(flag_values: flags.FlagValues) -> None:
    into: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_string("config", None, "A shipped name or a file, then :scale.", **into)
    flags.DEFINE_string("workdir", None, "The folder for jobs and the report.", **into)
    flags.DEFINE_multi_string("set", [], "KEY=VALUE; the same as --config.KEY=VALUE.", **into)
    flags.DEFINE_multi_string("sweep", [], "KEY=a,b. Several sweeps are crossed.", **into)
    flags.DEFINE_bool("dry_run", False, "List the jobs, their state and their memory.", **into)
    flags.DEFINE_bool("print_config", False, "Print the config with its overrides.", **into)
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
    overrides = dict(item.partition("=")[::2] for item in flag_values.set)
    points = sweep_points(flag_values.sweep)
    for key in overrides.keys() & points[0].keys():
        raise UserError(f"{key} is both set and swept.")
    configs = [load_config(flag_values.config, overrides | point) for point in points]
    if flag_values.print_config:
        print(*configs, sep="---\n", end="")
        return
    if not flag_values.workdir and not flag_values.dry_run:
        raise flags.Error("Flag --workdir is required.")
    workdir = Workdir(flag_values.workdir or "")
    published = workdir.path / "model"
    for config in configs:
        start = config.get("model", {}).get("pretrained")
        if start and flag_values.workdir and Path(start).resolve() == published.resolve():
            raise UserError(f"This run would replace {start}, its own start. Use another workdir.")
    plans = [plugins.load("experiments", config.experiment).plan(config) for config in configs]
    jobs = graph.in_order(job for plan in plans for job in plan.jobs)
    if flag_values.dry_run:
        _list_jobs(jobs, workdir)
        return
    workdir.run(jobs)
    outcomes = [
        Outcome({key: config[key] for key in point}, plan.findings(workdir))
        for point, config, plan in zip(points, configs, plans, strict=True)
    ]
    provenance = provenance_of(workdir, jobs)
    report = Report(flag_values.config, _command(flag_values), outcomes, provenance)
    print(write_report(workdir.path, _report_name(flag_values.config), report))
    _publish_model(outcomes, published)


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


def _command(flag_values: flags.FlagValues) -> str:
    arguments = [f"--config={flag_values.config}", f"--workdir={flag_values.workdir}"]
    arguments += [_OVERRIDE + item for item in flag_values.set]
    arguments += [f"--sweep={item}" for item in flag_values.sweep]
    return shlex.join(["prm-jax", "run", *arguments])


def _report_name(config: str) -> str:
    """CONFIG-SCALE, whether the config is given by name or path, and with its scale or without."""
    source, _, scale = config.rpartition(":")
    if not source or not scale.replace("_", "").isalnum():
        parameters = inspect.signature(plugins.load("configs", config).get_config).parameters
        source, scale = config, next((str(p.default) for p in parameters.values()), "")
    return file_name(f"{Path(source).stem}-{scale}")


def _publish_model(outcomes: Sequence[Outcome], target: Path) -> None:
    """Copies the best model on validation problems, and replaces no model but a job's."""
    setting, best = max(outcomes, key=lambda outcome: outcome.findings.merit)
    if best.model is None:
        return
    if len(outcomes) > 1 and not best.merit:
        print("Without validation problems no model is chosen:")
        print(*(f"  {point}: {findings.model}" for point, findings in outcomes), sep="\n")
        return
    marker, origin = target / "job.txt", os.path.relpath(best.model, target.parent)
    if target.exists() and not marker.exists():
        raise UserError(f"{target} is not a run's, so it stays. The new model is {best.model}.")
    if not target.exists() or marker.read_text(encoding="utf-8") != origin:
        with files.atomic(target) as scratch:
            copy_model(best.model, scratch)
            (scratch / marker.name).write_text(origin, encoding="utf-8")
    print(f"Model: {target}" + (f", the best on validation: {setting}" if setting else ""))
