"""What a job needs, worked out from its arguments with no weights and no compilation."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from prm_jax.data.packing import doubled_to_fit
from prm_jax.generation.sampler import SampleSettings
from prm_jax.jobs.graph import Job
from prm_jax.model.architecture import Architecture
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import read_description
from prm_jax.model.passes import batches_at_once, usual_batch_tokens
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.memory import devices, footprint
from prm_jax.pipelines.memory.devices import Device
from prm_jax.pipelines.memory.footprint import PlannedModel
from prm_jax.pipelines.memory.sizes import Sizes, sampled
from prm_jax.pipelines.memory.sources import CHARACTERS_A_TOKEN, Size
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.system import machine
from prm_jax.training.frozen import PASS_ROW_LENGTH
from prm_jax.training.settings import TrainSettings

_BYTES_A_ROW, _BYTES_A_STEP = 150, 20  # Of a solutions file, beside the text.
# Stages whose steps are among those of their `data`, and so have the same stored states.
_SAME_TEXT = {"label_solutions", "derive_outcomes", "choose_solutions", "split_ratings"}
_SAME_TEXT |= {"take_half", "score_solutions"}


class Estimate(NamedTuple):
    """What a job or a part of it needs. NaN stands for what cannot be told.

    Attributes:
      memory: Bytes on each device.
      disk: Bytes that stay once it has finished.
      checkpoints: Further bytes on disk while it runs.
      trained, scored, sampled: Tokens.
    """

    memory: float = 0
    disk: float = 0
    checkpoints: float = 0
    trained: float = 0
    scored: float = 0
    sampled: float = 0
    samples: float = 0
    seconds: float = 0


@dataclasses.dataclass
class Estimator:
    """Estimates jobs in the order of running. `gib` is a device's memory, if the user knows it."""

    sizes: Sizes
    gib: float = 0
    _stored: set[tuple[Architecture, str]] = dataclasses.field(default_factory=set)

    def __call__(self, job: Job) -> Estimate:
        return Estimate(*map(sum, zip(Estimate(), *self._parts(job), strict=True)))

    def device(self, job: Job) -> Device:
        runtime = job.arguments["runtime"]
        platform, count = runtime.meant_for(*machine.devices())
        return devices.assumed(platform, math.prod(runtime.mesh_shape(count)), self.gib)

    def _parts(self, job: Job) -> Iterator[Estimate]:
        """Yields the job's file, and the work of each model that it holds."""
        given, settings = job.arguments, job.arguments.get("settings")
        if out := self.sizes.written_by(job):
            text = CHARACTERS_A_TOKEN * (out.prompt + out.length)
            yield Estimate(disk=out.solutions * (_BYTES_A_ROW + _BYTES_A_STEP * out.steps + text))
        if "judging" in given:  # A language model as the scorer.
            sampling = given.get("judge_settings") or given["settings"]
            judge = _model(given["judge"], given["runtime"]) if "judge" in given else None
            yield self._sampling(job, judge, sampling, self._judged(job, sampling))
            if "search_settings" not in given:
                return
        if not job.uses_devices:
            return
        model = _model(given.get("model"), given["runtime"])
        if model and "credit" in given:
            yield from self._policy(job, dataclasses.replace(model, lora=given["lora"]))
        elif model and isinstance(settings, TrainSettings):
            yield self._training(job, _after(job, model), settings)
        elif model and isinstance(settings, ScoreSettings):
            yield self._scoring(job, model, settings, self.sizes(given.get("data")))
        elif isinstance(settings, SampleSettings):
            solving, judging = self._samples(job, settings)
            judge = _model(given.get("judge"), given["runtime"])
            if model or given.get("server"):
                yield self._sampling(job, model, settings, solving)
            if (judge or given.get("judge_server")) and "judging" not in given:
                yield self._sampling(job, judge, given.get("judge_settings") or settings, judging)
            if guide := _model(given.get("reward_model"), given["runtime"]):
                yield self._scoring(job, guide, given.get("scoring") or ScoreSettings(), solving)

    def _training(self, job: Job, model: PlannedModel, settings: TrainSettings) -> Estimate:
        parts = [self.sizes(x) for x in job.arguments.get("parts") or [job.arguments.get("data")]]
        if replayed := job.arguments.get("replayed"):
            parts.append(self.sizes(replayed))
        if model.head_only:  # The pass that stores the states is the most that it does.
            reading = ScoreSettings(settings.max_length, max(settings.row_length, PASS_ROW_LENGTH))
            return self._scoring(job, model, reading, parts[0])
        trained = model.trained_weights(settings.frozen_layers)
        row, longest = settings.tokens_a_row, max(part.longest for part in parts)
        once = sum(part.tokens(settings.packing) for part in parts)
        tokens = settings.steps * settings.batch_size * row or settings.epochs * once
        length = row if settings.max_length else _row_length(model, row, longest)
        remat = job.arguments["runtime"].remat
        # Forward, again under remat, backward, and for the weights' gradients unless under LoRA.
        above = 1 - min(1, settings.frozen_layers / model.architecture.layers)
        passes = model.forward_passes + above * (remat + 1 + (not model.lora.rank))
        stored = 4 * (trained if model.lora.rank else model.weights + model.reference)
        return Estimate(
            footprint.training(model, settings, length, remat),
            disk=stored + settings.keep_checkpoints * 2 * 12 * trained,  # The best and the last.
            checkpoints=4 * 12 * trained,  # Three and one being written, with AdamW's moments.
            trained=tokens,
            seconds=self._seconds(job, model, passes * tokens),
        )

    def _policy(self, job: Job, model: PlannedModel) -> Iterator[Estimate]:
        """Yields a policy's training, its sampling, and its reward model's scoring."""
        given = job.arguments
        policy, settings, sampling = given["policy"], given["settings"], given["sampling"]
        batches = settings.steps // policy.reuse
        problems = self.sizes(given["data"])._replace(problems=batches * policy.problems)
        drawn, tests = sampled(problems, policy.samples, sampling), self.sizes(job)
        tokens = policy.reuse * drawn.tokens(settings.packing)
        rows = math.ceil(tokens / (settings.steps * settings.tokens_a_row)) if tokens > 0 else 1
        settings = dataclasses.replace(settings, batch_size=rows)
        trains = self._training(job, model, settings)
        learners = 2 if given["credit"].build().implicit else 1
        trained = model.trained_weights(settings.frozen_layers) / model.shards
        # The first weights stay as the reference, and an implicit model has an optimiser's state.
        kept = (4 + 12 * (learners - 1)) * trained
        yield trains._replace(memory=trains.memory + kept)
        if learners > 1:
            yield trains._replace(memory=0, disk=0)
        tests = tests.times(settings.evaluations + 1)
        both = drawn._replace(
            problems=drawn.problems + tests.problems, solutions=drawn.solutions + tests.solutions
        )
        yield self._sampling(job, model, sampling, both)
        if reward_model := _model(given.get("reward_model"), given["runtime"]):
            yield self._scoring(job, reward_model, given["scoring"], both)

    def _scoring(
        self, job: Job, model: PlannedModel, settings: ScoreSettings, size: Size
    ) -> Estimate:
        longest = size.longest or settings.max_length
        length = _row_length(model, settings.row_length, longest, settings.max_length)
        usual = usual_batch_tokens() if model.platform == "cpu" else footprint.BATCH_TOKENS
        rows = max(1, (settings.batch_tokens or usual) // length)
        rows *= batches_at_once(model.platform == "cpu", math.prod(model.mesh), length)
        memory = footprint.scoring(model, rows, length)
        disk = 0.0
        if model.head_only and isinstance(data := job.arguments.get("data"), Job):
            while data.stage.function.__name__ in _SAME_TEXT:
                data = data.arguments["data"]
            size = self.sizes(data)
            if (states := (model.architecture, data.folder_name)) in self._stored:
                return Estimate(memory)
            self._stored.add(states)
            steps = size.solutions * size.steps * size.own / (size.length or 1)
            disk = 2 * 4 * model.architecture.width * steps  # For either pooling.
        tokens = size.tokens(settings.packing)
        seconds = self._seconds(job, model, model.forward_passes * tokens)
        return Estimate(memory, disk, scored=tokens, seconds=seconds)

    def _sampling(
        self, job: Job, model: PlannedModel | None, settings: SampleSettings, size: Size
    ) -> Estimate:
        tokens = size.solutions * size.length
        keeps_answers = "labeler" in job.arguments or "teacher" in job.arguments
        disk = CHARACTERS_A_TOKEN * tokens if keeps_answers else 0
        if model is None:  # A server does the work.
            return Estimate(disk=disk, sampled=tokens, samples=size.solutions, seconds=math.nan)
        device, search = self.device(job), job.arguments.get("search_settings")
        prompt = min(8 * size.prompt, size.prompt + 1000)  # A guess at the longest.
        if search:  # Choosing beams copies them.
            rows = max(1, settings.batch_size // search.n) * search.n
            slots = 2 * rows * (settings.max_tokens + prompt / search.n)
        else:
            rows, each = settings.batch_size, max(1, size.solutions / (size.problems or 1))
            slots = footprint.cache_slots(rows, settings.max_tokens, prompt, each)
        held = footprint.decoding(model, rows, slots, device.memory)
        # Each step reads a device's weights and its cache, and writes a token in each of its rows.
        steps = tokens / (rows * math.prod(model.mesh[:2]))
        products = self._seconds(job, model, size.tokens("tree"))
        seconds = steps * held.read / device.bandwidth + products
        return Estimate(held.memory, disk, sampled=tokens, samples=size.solutions, seconds=seconds)

    def _samples(self, job: Job, settings: SampleSettings) -> tuple[Size, Size]:
        """Returns what the job asks of its generator, and of its judge."""
        given = job.arguments
        data = self.sizes(given.get("data"))
        # As prompts, each solution counts for itself.
        each = data._replace(problems=data.solutions, prompt=data.prompt + data.length)
        if "samples" in given or "search_settings" in given:
            asked = self.sizes(job)
        elif "temperatures" in given:
            tests = [self.sizes(test) for test in given["tests"]]
            problems = Size(sum(test.problems for test in tests))
            asked = sampled(problems, len(given["temperatures"]), settings)
        elif "teacher" in given:
            asked = sampled(data, given["teacher"].options.get("samples", 1), settings)
        elif "labeler" in given:
            rollouts = given["labeler"].options.get("rollouts")
            asked = sampled(each, rollouts * data.steps if rollouts else 1, settings)
        else:  # One reply a solution, as in rephrasing.
            asked = sampled(each, 1, settings)
        return asked, sampled(each, 1, given.get("judge_settings") or settings)

    def _judged(self, job: Job, settings: SampleSettings) -> Size:
        """Returns what the job asks of a judge that scores. A search asks it after each step."""
        judging, is_search = job.arguments["judging"], "search_settings" in job.arguments
        data = self.sizes(job if is_search else job.arguments["data"])
        each = data._replace(problems=data.solutions, prompt=data.prompt + data.length)
        replies = judging.votes * (data.steps if judging.kind == "yes_no" or is_search else 1)
        return sampled(each, replies, settings if judging.writes else SampleSettings(max_tokens=2))

    def _seconds(self, job: Job, model: PlannedModel, tokens: float) -> float:
        """Returns the time that the matrix products of a forward pass over `tokens` take."""
        return 2 * model.multiplied * tokens / (self.device(job).flops * math.prod(model.mesh))


def _row_length(model: PlannedModel, usual: int, longest: float, limit: int = 0) -> int:
    """Returns the length of the row that holds the longest solution."""
    limit = limit or model.architecture.context
    return doubled_to_fit(usual, max(1, math.ceil(min(longest, limit))))


def _model(source: Any, runtime: RuntimeSettings) -> PlannedModel | None:
    """Returns a backbone's model, or the one that a job leaves."""
    if isinstance(source, Backbone):
        architecture, head = _described(source, source.pretrained)
        platform, count = runtime.meant_for(*machine.devices())
        runtime.attention_on(platform)  # Refuses a kernel that cannot run there.
        mesh, dtype = runtime.mesh_shape(count), runtime.dtype_on(platform)
        return PlannedModel(architecture, mesh, platform, dtype, head)
    if not isinstance(source, Job):
        return None
    origin = source.arguments.get("model") or source.arguments.get("models", [None])[0]
    start = _model(origin, runtime)
    return start and _after(source, start)


def _after(job: Job, start: PlannedModel) -> PlannedModel:
    """Returns `start` with the head and the adapters that a training job adds."""
    if not (variant := job.arguments.get("variant")):
        return start
    head, lora = variant.build().readout.kind, job.arguments.get("lora", start.lora)
    head_only = getattr(job.arguments.get("settings"), "trains_head_only", False)
    return dataclasses.replace(start, head=head, lora=lora, head_only=head_only)


@functools.cache
def _described(backbone: Backbone, name: str) -> tuple[Architecture, str]:
    """`name` is for the cache, since backbones compare equal whatever their names."""
    readout = read_description(name)[1] if name else None
    return backbone.architecture(), readout.kind if readout else ""
