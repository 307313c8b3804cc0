"""`prm_jax.train`: from solutions in memory to a trained reward model."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import logging
import numbers
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np

from prm_jax import grading
from prm_jax.data import columns, splits
from prm_jax.data.corpus import PACKED, Corpus
from prm_jax.errors import UserError
from prm_jax.grading.grader import grade_where, needs_verdict
from prm_jax.grading.rules import is_named
from prm_jax.model import heads, seen, states, stored_readout
from prm_jax.model.backbone import SIZES, Backbone
from prm_jax.model.checks import check_seed, check_type
from prm_jax.model.heads import NEW_HEAD, is_reward_head
from prm_jax.model.lora import LoraSettings, is_adapter
from prm_jax.model.model import Model
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import Solution
from prm_jax.supervision import Head, Supervision, load_supervision
from prm_jax.system import dependencies, files, stopping
from prm_jax.training import frozen, loop, rationales
from prm_jax.training.batches import Examples, held_out_examples
from prm_jax.training.checkpoints import Checkpoints, discard_checkpoints, shapes_of
from prm_jax.training.reward import RewardLoss, as_predictions, reward_examples
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import State

_LEFT_OUT = {
    "solutions_without_steps": "solutions without steps",
    "solutions_without_target": "solutions that give the supervision no target",
    "solutions_too_long": "solutions with no step within the length limit",
    "solutions_cut": "ends of solutions beyond the length limit",
    "positive_labels_beyond_max_length": "positive labels beyond the length limit",
    "neutral_labels_beyond_max_length": "neutral labels beyond the length limit",
    "negative_labels_beyond_max_length": "negative labels beyond the length limit",
    "labels_unused_by_supervision": "labels that the supervision leaves out by its own rule",
    "groups_compared_in_parts": "groups' pairs across rows, since no row holds the whole group",
    "labels_without_a_rival": "labels from its comparisons, as no other step follows their prefix",
    "solutions_without_a_rival": "solutions from its comparisons, as their problem has no other",
}
_log = logging.getLogger(__name__)


def train(
    solutions: Iterable[Solution],
    model: str | Path | Backbone | Model,
    supervision: str | Path | Supervision = "process",
    settings: TrainSettings | None = None,
    validation: Iterable[Solution] | float | None = None,
    workdir: str | Path | None = None,
    seed: int = 0,
    *,
    lora: LoraSettings | None = None,
    runtime: Runtime | RuntimeSettings | None = None,
) -> Model:
    """Trains a reward model on labelled or graded solutions.

    Solutions with a gold answer and no verdict are graded first. A warning counts the labels and
    solutions that are not trained on.

    Args:
      solutions: What to train on, as `read` or `label` return it.
      model: A hub name, a folder, a `Backbone`, or a `Model`, which is left as it was.
      supervision: A shipped variant's name, the path of a variant's file, or a `Supervision`.
      settings: By default those of the `train` config on this machine.
      validation: Solutions on which to measure held-out loss, or the share of the problems to hold
        out for it. Their problems are not trained on. By default nothing is held out.
      workdir: Where to keep tokens, metrics and checkpoints, so that the same call resumes. A call
        with other data, model, supervision, settings or seed gets another folder inside it. A
        frozen backbone's states are kept there too, and without it for as long as this process
        runs.
      seed: Seeds the order of the rows, and the weights of a new model or of new adapters.
      lora: Trains adapters and the head only. By default all weights train.
      runtime: The devices and the precision. By default the `Model`'s, or the `train` config's.

    Returns:
      The trained model, ready for `score` and for `model.save(path)`.
    """
    default_settings, default_runtime = machine_defaults()
    settings, lora = settings or default_settings, lora or LoraSettings()
    if isinstance(supervision, str | Path):
        supervision = load_supervision(str(supervision))
    check_type("supervision", supervision, Supervision)
    check_type("settings", settings, TrainSettings)
    check_type("lora", lora, LoraSettings)
    check_type("workdir", workdir, str | os.PathLike | None, "a folder")
    check_seed(seed)
    root = None if workdir is None else Path(os.path.expanduser(workdir))
    store, kept = root and root / PACKED, root and root / states.STATES
    if store:
        files.check_writable(store)
    training, validation = (_graded_once(x, store) for x in _split(solutions, validation))

    model = Backbone(str(model)) if isinstance(model, str | Path) else model
    check_type("model", model, Backbone | Model, "a hub name, a folder, a Backbone or a Model")
    if isinstance(model, Backbone):
        if model.pretrained and any(getattr(model, x) != getattr(Backbone, x) for x in SIZES):
            raise UserError(f"A pretrained model has its own sizes: leave out {', '.join(SIZES)}.")
        start = model.open(Runtime.create(runtime or default_runtime), seed)
    else:
        start = _copy(model, Runtime.create(runtime or model.decoder.runtime))
    start = start.with_reward_head(supervision.readout, getattr(model, "new_head", False))
    sets = Corpus(training, store), Corpus(validation, store) if validation else None
    start, loss, examples, held_out = prepare(start, supervision, lora, *sets, settings, seed, kept)
    for name, some in {"Training": examples, "Validation": held_out}.items():
        counts = some.tally if some else {}
        if lost := [f"{counts[key]:,} {what}" for key, what in _LEFT_OUT.items() if key in counts]:
            _log.warning(f"{name} leaves out: {'; '.join(lost)}.")

    def run(folder: Path | None) -> Model:
        return fit(start, loss, examples, held_out, settings, seed, folder).model

    if root is None:
        return run(None)
    name = _fingerprint(start, loss.supervision, examples, held_out, settings, seed)
    folder = root / f"train-{name}"
    _log.info(f"Metrics and checkpoints are in {folder}.")
    try:
        lock = filelock.FileLock(folder / f"lock-{jax.process_index()}").acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"Another process is training in {folder}. Wait for it.") from error
    with lock, stopping.on_signals(signal.SIGINT):  # Ctrl-C saves the update that is under way.
        return _run_once(run, start, settings, folder)


def _run_once(
    run: Callable[[Path], Model], start: Model, settings: TrainSettings, folder: Path
) -> Model:
    """Returns the run's model. A finished run keeps its trained weights in place of checkpoints."""
    shapes = shapes_of(start.split(settings.frozen_layers)[0])
    with contextlib.closing(Checkpoints(folder / "weights", State(shapes, ()))) as weights:
        if finished := weights.resume()[1]:
            model = dataclasses.replace(start, params=start.params | finished.params)
        else:
            model = run(folder)
            weights.save(0, State({path: model.params[path] for path in shapes}, ()), best=0)
    if not settings.keep_checkpoints:
        discard_checkpoints(folder)
    return model


def prepare(
    model: Model,
    supervision: Supervision,
    lora: LoraSettings,
    solutions: Corpus,
    validation: Corpus | None,
    settings: TrainSettings,
    seed: int,
    states_folder: Path | None = None,
    variant: object = None,
) -> tuple[Model, RewardLoss, Examples, Examples | None]:
    """Returns what `fit` takes: the model with any adapters, the loss, and both sets of rows.

    `variant` is as for `step_targets`.
    """
    check_settings(supervision, lora, settings)
    model, supervision = _with_pooling(model, supervision, settings)
    if settings.trains_head_only:
        model.check_delimiter_is_trained()
        kept = (states_folder or model.states or Path(states.temporary_folder().name)).absolute()
        model = dataclasses.replace(model.merged(), head_only=True, states=kept)
    else:
        model = dataclasses.replace(model.with_lora(lora, seed), states=None)

    def examples(corpus: Corpus) -> Examples:
        renderer, context = model.renderer, model.decoder.architecture.context
        whole = rationales.with_branches(corpus, supervision)
        packed = reward_examples(whole, renderer, supervision, settings, seed, context, variant)
        if whole is corpus:
            return packed
        return rationales.with_token_weights(packed, corpus.size, renderer)

    kind = rationales.RationaleLoss if supervision.rationales else RewardLoss
    loss, training = kind(model.decoder, supervision), examples(solutions)
    trained_on = model.trained_on.union(seen.hashes(solutions.problems()))
    model = dataclasses.replace(model, trained_on=trained_on)
    return model, loss, training, held_out_examples(examples, validation)


def check_settings(supervision: Supervision, lora: LoraSettings, settings: TrainSettings) -> None:
    """Refuses settings that this supervision or these adapters cannot follow."""
    if supervision.readout.reads_tokens and settings.reads_whole_steps:
        who = "An implicit reward model" if supervision.readout.rewards_tokens else "A verifier"
        raise UserError(
            f"{who} has no head, which frozen_layers=-1 and a mean over a step need. "
            "Leave out that supervision, or those settings."
        )
    if lora.rank and settings.trains_head_only:
        raise UserError("frozen_layers=-1 trains the head alone, so LoRA's rank must be 0.")


def fit(
    model: Model,
    loss: RewardLoss,
    examples: Examples,
    held_out: Examples | None,
    settings: TrainSettings,
    seed: int,
    folder: Path | None,
) -> loop.Trained:
    """Runs the loop on what `prepare` returned: on tokens, or for a lone head on stored states."""
    run = frozen.train_head if settings.trains_head_only else loop.train
    return run(model, loss, examples, held_out, settings, seed, folder)


def _with_pooling(
    model: Model, supervision: Supervision, settings: TrainSettings
) -> tuple[Model, Supervision]:
    """Returns both with the chosen pooling, and trained at steps if only steps have states."""
    assert model.readout is not None
    tokens = model.readout.tokens
    pooling = model.readout.pooling if settings.pooling == "auto" else settings.pooling
    if pooling != model.readout.pooling:
        model = _repooled(model, dataclasses.replace(model.readout, pooling=pooling))
    reads_steps = settings.trains_head_only or pooling != "delimiter"
    if supervision.trains_at == "tokens" and reads_steps:
        _log.info("This head reads whole steps, so it trains at each step and not at each token.")
        supervision = dataclasses.replace(supervision, trains_at="steps")
    readout = dataclasses.replace(supervision.readout, pooling=pooling, tokens=tokens)
    return model, dataclasses.replace(supervision, readout=readout)


def _repooled(model: Model, readout: Readout) -> Model:
    """Returns the model with a readout that differs from its own in the pooling alone."""
    assert model.readout is not None
    old, width = model.readout, model.decoder.architecture.width
    new = heads.new_reward_head(width, old)
    own = model.decoder.runtime.fetch({path: model.params[path] for path in new})
    if all(np.array_equal(own[path], x) for path, x in new.items()):
        return model.with_reward_head(readout, new=True)
    trained = f"The head was trained with pooling={old.pooling}, so under {readout.pooling} it"
    if old.input_width(width) != readout.input_width(width):
        raise UserError(f"{trained} does not fit. Use pooling=auto, or discard it with {NEW_HEAD}.")
    _log.warning(f"{trained} starts with other scores. To discard it, use {NEW_HEAD}.")
    return dataclasses.replace(model, readout=readout)


def machine_defaults() -> tuple[TrainSettings, RuntimeSettings]:
    """Returns the settings that the `train` config has on this machine."""
    if jax.default_backend() == "cpu":  # An update of eight rows would take a laptop minutes.
        return TrainSettings(batch_size=1, learning_rate=5e-5, drop_tails=True), RuntimeSettings()
    settings = TrainSettings(
        batch_size=max(8, jax.device_count()), row_length=4096, drop_tails=True
    )
    return settings, RuntimeSettings(data=1, fsdp=-1, remat=True)


def with_outcomes(solutions: Sequence[Solution]) -> list[Solution]:
    """Returns the solutions, with a verdict for each finished one that has a gold answer."""

    def is_gradable(solution: Solution) -> bool:
        if not needs_verdict(solution) or solution.gold_answer is None:
            return False
        if solution.correct is not None:  # A named grader replaces the verdict.
            return True
        # A labelled path can stop anywhere, so only a marked answer shows that it has finished.
        answer = solution.final_answer or grading.extract_answer("\n".join(solution.steps))
        return solution.labels is None or answer is not None

    return grade_where(solutions, is_gradable)[0]


def _graded_once(solutions: list[Solution], store: Path | None) -> list[Solution]:
    """Does what `with_outcomes` does, and keeps the built-in grader's verdicts in the `store`."""
    if not (store and solutions) or is_named():
        return with_outcomes(solutions)

    def identity() -> object:
        digest = hashlib.sha256()
        for one in solutions:
            digest.update(ascii(one).encode())
        versions = list(map(importlib.metadata.version, ("math-verify", "sympy")))
        return digest.hexdigest(), versions, columns.code_of(_graded_once)

    def build(_: object) -> list[tuple]:
        return [
            (index, one.final_answer, one.correct, one.extra.get("undecided"))
            for index, one in enumerate(with_outcomes(solutions))
            if one is not solutions[index]
        ]

    graded, verdicts = solutions.copy(), columns.stored(store, "verdicts", identity, build).notes
    for index, answer, correct, undecided in verdicts:
        one = solutions[index]
        extra = one.extra if undecided is None else {**one.extra, "undecided": undecided}
        graded[index] = dataclasses.replace(one, final_answer=answer, correct=correct, extra=extra)
    return graded


def listed(name: str, solutions: Iterable[Solution]) -> list[Solution]:
    """Returns the argument `name` as a list of solutions, or refuses it."""
    items = list(solutions) if isinstance(solutions, Iterable) else [solutions]
    if not items:
        raise UserError(f"`{name}` is empty.")
    if not all(isinstance(one, Solution) for one in items):
        raise UserError(f"`{name}` takes a list of solutions. `prm_jax.read` makes one.")
    return items


def _split(
    solutions: Iterable[Solution], validation: Iterable[Solution] | float | None
) -> Sequence[list[Solution]]:
    """Returns the solutions to train on and the held-out ones, which share no problem."""
    solutions = listed("solutions", solutions)
    if validation is None or isinstance(validation, float | numbers.Real):
        return splits.split_by_problem(solutions, float(validation or 0), seed=0)
    held_out = listed("validation", validation)
    keys = {splits.problem_key(one.problem) for one in held_out}
    rest = [one for one in solutions if splits.problem_key(one.problem) not in keys]
    if not rest:
        raise UserError("Every problem is also in `validation`, and those are never trained on.")
    if shared := len(solutions) - len(rest):
        _log.warning(f"Training leaves out {shared:,} solutions of problems in `validation`.")
    return rest, held_out


def _copy(model: Model, runtime: Runtime) -> Model:
    """Returns the model on the runtime's devices, with its own dict of weights to be emptied."""
    # A model that was loaded to score may hold bfloat16, which is too coarse to add updates to.
    params = runtime.place({path: x.astype(jnp.float32) for path, x in model.params.items()})
    decoder = dataclasses.replace(model.decoder, runtime=runtime)
    return dataclasses.replace(model, decoder=decoder, params=params)


def _fingerprint(
    model: Model,
    supervision: Supervision,
    examples: Examples,
    held_out: Examples | None,
    settings: TrainSettings,
    seed: int,
) -> str:
    """Returns a hash of all that decides the trained weights. The mesh does not."""
    digest = hashlib.sha256()

    def add(*values: object) -> None:
        for x in values:
            digest.update(x.tobytes() if isinstance(x, np.ndarray) else ascii(x).encode())

    decoder = model.decoder
    add(sorted(dependencies.of(train)), seed)
    add(*(getattr(settings, field.name) for field in dataclasses.fields(settings) if field.compare))
    width, readout = decoder.architecture.width, supervision.readout
    assert model.readout is not None
    described = stored_readout.as_json(model.readout, width) | {"variant": None}
    add(decoder.architecture, decoder.lora, decoder.runtime.dtype, described)
    add(model.backbone_digest())
    for path in sorted(x for x in model.params if is_adapter(x) or is_reward_head(x)):
        add(path, decoder.runtime.fetch(model.params[path]))
    add(supervision.trains_at, supervision.averages_over, supervision.compares)
    for some in filter(None, [examples, held_out]):
        add(some.digest, some.packing.rows)
    # A function has no lasting name, but its traced program shows all that it computes.
    empty = examples.arrays(())
    logits = jnp.zeros((*empty.weight.shape, len(readout.classes)))
    batch = as_predictions(logits, empty.target, empty.weight, empty.ends_step, empty.group)
    add(jax.jit(lambda x: supervision.loss(x)).lower(batch).as_text())
    if isinstance(head := readout.head, Head):
        own, state = heads.own_weights(model.params), jnp.zeros((1, readout.input_width(width)))
        own = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in own.items()}
        both = jax.jit(lambda x: (head.apply(x, state), head.penalty and head.penalty(x)))
        add(both.lower(own).as_text())
    if retarget := supervision.retarget:
        add(jax.jit(lambda *x: retarget(*x)).lower(batch, 0.0).as_text())
    return digest.hexdigest()[:12]
