"""The rules of supervision variants."""

import dataclasses
import functools
import operator
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from prm_jax.contract.rules import NotCheckedError, Rules, basic_rule, require, rule
from prm_jax.model import heads
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import load_reward_model, save_model
from prm_jax.model.model import Model
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import NEUTRAL, Solution
from prm_jax.scoring.scorer import score
from prm_jax.supervision import Predictions, Supervision
from prm_jax.training.reward import RewardLoss, as_predictions, reward_examples
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import Updater, named_sums

_STEPS = ("a", "bb", "c", "d")
# Every kind of label that a job can pass on.
_SOLUTIONS = {
    "right steps": Solution("P", _STEPS[:3], labels=(1.0, 1.0, 1.0), correct=True),
    "no labels after the error": Solution(
        "P", _STEPS, labels=(1.0, 0.0, None, None), correct=False
    ),
    "soft and neutral labels": Solution(
        "P", _STEPS[1:], labels=(0.75, NEUTRAL, 0.25), correct=True
    ),
    "one wrong step": Solution("Q", _STEPS[:1], labels=(0.0,), correct=False),
    "no `correct`": Solution("Q", _STEPS[:3], labels=(1.0, 0.0, 1.0), label_weights=(0, 1, 1)),
    "no `labels`": Solution("R", _STEPS[:2], correct=True),
    "neither `labels` nor `correct`": Solution("R", _STEPS[1:]),
}
# Trees to learn from, in which a step is wrong if it says `no`.
_TREES = [
    Solution(problem, steps, labels=tuple(float(x != "no") for x in steps), correct=correct)
    for problem in "PQ"
    for steps, correct in [(("a", "b"), True), (("a", "no"), False), (("no", "b"), False)]
]
_UPDATES, _RATE = 40, 0.03


class SupervisionRules(Rules):
    FOLDER = "supervision"

    @functools.cached_property
    def batch(self) -> Predictions:
        """`_SOLUTIONS` as a loss gets them, and then an empty slot, with random logits."""
        solutions, supervision = list(_SOLUTIONS.values()), self.supervision
        solutions += _TREES if supervision.compares else []
        examples = reward_examples(solutions, _backbone().renderer, supervision, TrainSettings())
        alone = sorted((one._replace(shared=0),) for row in examples.packing.rows for one in row)
        rows = examples.stack([*alone, ()])
        target, weight, ends_step = (x[:, 0] for x in (rows.target, rows.weight, rows.ends_step))
        group = rows.group[:, 0] if supervision.compares else None
        shape = (*weight.shape, len(supervision.readout.classes))
        logits = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        return as_predictions(logits, target, weight, ends_step, group)

    def sums(self, batch: Predictions) -> dict[str, jax.Array]:
        """Returns the variant's loss under `loss`, and any metrics under their names."""
        return named_sums(self.supervision.loss(batch))

    def loss_and_gradient(self, batch: Predictions) -> tuple[np.ndarray, np.ndarray]:
        loss, gradient = self.compiled(batch.logits, batch)
        return np.asarray(loss), np.asarray(gradient)

    def with_other_padding(self) -> tuple[Predictions, np.ndarray]:
        """Returns the batch with more padding, which has other logits, and that padding's mask."""
        batch = jax.tree.map(
            lambda x: np.pad(x, [(0, int(axis < 2)) for axis in range(x.ndim)]), self.batch
        )
        padding = np.asarray(batch.ends_step)[:, ::-1].cumsum(1)[:, ::-1] == 0
        other = np.random.default_rng(1).normal(0, 3, batch.logits.shape).astype(np.float32)
        return batch._replace(logits=jnp.where(padding[..., None], other, batch.logits)), padding

    @basic_rule
    def builds_a_supervision(self) -> None:
        self.supervision: Supervision = self.build(Supervision)
        self.compiled = jax.jit(
            jax.value_and_grad(lambda x, batch: self.sums(batch._replace(logits=x))["loss"])
        )

    @basic_rule
    def gives_one_target_and_weight_a_step(self) -> None:
        shapes = set()
        for case, solution in _SOLUTIONS.items():
            targets, steps = self.supervision.targets(solution), len(solution.steps)
            value, weight = targets.value, targets.weight
            require(isinstance(value, np.ndarray), "`value` must be a NumPy array")
            require(isinstance(weight, np.ndarray), "`weight` must be a NumPy array")
            found = f"with {case}, {steps} steps gave shapes {value.shape} and {weight.shape}"
            require(value.shape[:1] == weight.shape == (steps,), found)
            finite = all(np.isfinite(x.astype(np.float32)).all() for x in targets)
            require(finite, f"with {case}, a target or a weight is not a finite number")
            require((weight >= 0).all(), f"with {case}, a weight is negative")
            shapes.add(value.shape[1:])
        require(len(shapes) == 1, f"a step's target has several shapes: {sorted(shapes)}")

    @rule
    def gives_the_same_targets_again(self) -> None:
        for case, solution in _SOLUTIONS.items():
            first, second = (self.supervision.targets(solution) for _ in range(2))
            same = all(map(np.array_equal, first, second))
            require(same, f"with {case}, two calls differ, so a resumed run would too")

    @basic_rule
    def has_a_finite_loss_and_gradient(self) -> None:
        for scale in (0, 1, 100):  # A new head gives zeros, and a trained one can be very sure.
            batch = self.batch._replace(logits=scale * self.batch.logits)
            loss, gradient = self.loss_and_gradient(batch)
            require(np.isfinite(loss), f"with logits around {scale}, the loss is {loss}")
            require(np.isfinite(gradient).all(), f"with logits around {scale}, a gradient is not")

    @rule
    def takes_no_loss_from_padding(self) -> None:
        padded, padding = self.with_other_padding()
        (loss, gradient), (before, _) = map(self.loss_and_gradient, (padded, self.batch))
        advice = "Multiply by `batch.weight`, and mask what is summed over positions"
        require(_close(loss, before), f"other padding took it from {before} to {loss}. {advice}")
        require(_close(gradient[padding], 0), f"padding has a gradient. {advice}")

    @rule
    def has_the_same_loss_packed_as_alone(self) -> None:
        """Packing leaves a solution's logits alone, and changes only what shares its batch."""
        count = len(self.batch.weight) - 1
        groups = getattr(self.batch, "group", np.arange(count))[:count]
        slots = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        apart = [jax.tree.map(operator.itemgetter(some), self.batch) for some in slots]
        alone = list(map(self.loss_and_gradient, apart))
        loss, gradient = self.loss_and_gradient(self.batch)
        total = sum(loss for loss, _ in alone)
        gradients = gradient[np.concatenate(slots)], np.concatenate([x for _, x in alone])
        require(
            _close(loss, total) and _close(*gradients),
            f"a batch gives {loss}, and its solutions one by one {total}, or other gradients. "
            "Return a sum over solutions, not a mean. To compare them, set `compares` and pair "
            "only those of one `batch.group`, or use `retarget`",
        )
        sums = jax.jit(self.sums)
        parts = list(map(sums, apart))
        for name, whole in sums(self.with_other_padding()[0]).items():
            advice = "A metric is a weighted sum too, which the loop divides as it does the loss"
            same = name == "loss" or _close(np.asarray(whole), sum(float(x[name]) for x in parts))
            require(same, f"metric `{name}` changes with packing or padding. {advice}")

    @rule
    def retargets_to_finite_values_whatever_the_padding(self) -> None:
        if self.supervision.retarget is None:
            raise NotCheckedError("it has no `retarget`")
        retarget, (padded, padding) = jax.jit(self.supervision.retarget), self.with_other_padding()
        for progress in map(jnp.float32, (0, 0.5, 1)):
            target, other = (np.asarray(retarget(x, progress)) for x in (self.batch, padded))
            shape = self.batch.target.shape
            require(target.shape == shape, f"its result has shape {target.shape}, not {shape}")
            require(np.isfinite(target).all(), f"at progress {progress}, a target is not finite")
            same = _close(target[~padding[:-1, :-1]], other[~padding])
            require(same, "padding changes the targets. Leave out the positions of weight 0")

    @basic_rule
    def lowers_its_loss_in_a_few_updates(self) -> None:
        """Trains the head of a random model, which the rules below then score with."""
        model = _backbone().with_reward_head(self.supervision.readout)
        readout = model.readout or self.supervision.readout
        examples = reward_examples(_TREES, model.renderer, self.supervision, TrainSettings())
        loss = RewardLoss(model.decoder, dataclasses.replace(self.supervision, readout=readout))
        updater = Updater(loss, model.decoder.runtime, "adamw", 0.0, 1.0, 0)
        frozen = dict(model.params)
        head = [x for x in frozen if heads.is_reward_head(x) or x.startswith("lm_head/")]
        state = updater.init({path: frozen.pop(path) for path in head})
        batch = updater.feed(examples, examples.packing.rows, len(examples))
        losses = []
        # One more update at progress 0 measures the last loss against the first one's targets.
        for progress in (*(step / _UPDATES for step in range(_UPDATES)), 0.0):
            state, metrics = updater.update(state, frozen, batch, _RATE, progress)
            losses.append(float(metrics["loss"]))
        self.trained = dataclasses.replace(model, params=frozen | state.params)
        require(losses[-1] < losses[0], f"it went from {losses[0]:.4g} to {losses[-1]:.4g}")

    @rule
    def learns_to_score_right_solutions_above_wrong_ones(self) -> None:
        scored = score(self.trained, _TREES)
        right, wrong = (
            np.mean([one.score or 0 for one in scored if one.correct is kind])
            for kind in (True, False)
        )
        found = f"right ones average {right:.3g} and wrong ones {wrong:.3g}"
        require(right > wrong, f"{found}. Are the classes in the order of `readout.classes`?")

    @rule
    def scores_alike_from_0_to_1_once_saved_and_loaded(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            save_model(self.trained, Path(folder, "model"))
            runtime = self.trained.decoder.runtime
            code = self.supervision if self.supervision.readout.code else None
            loaded = load_reward_model(Path(folder, "model"), runtime, supervision=code)
        before, after = (
            np.array([x for one in score(model, _TREES) for x in one.step_scores or ()])
            for model in (self.trained, loaded)
        )
        found = f"step scores run from {before.min():.3g} to {before.max():.3g}"
        require(((before >= 0) & (before <= 1)).all(), found)
        require(_close(before, after), "they differ. A folder does not store a readout's subclass")


@functools.cache
def _backbone() -> Model:
    runtime = Runtime.create(RuntimeSettings(data=1, dtype="float32"))
    return Backbone(width=32, layers=1, heads=2, mlp_width=32).open(runtime, 0)


def _close(a: np.ndarray, b: np.ndarray | float) -> bool:
    return bool(np.allclose(a, b, rtol=1e-4, atol=1e-5))
