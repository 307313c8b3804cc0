"""Compares a frozen backbone's layers and poolings, by cross-validation on training problems.

python -m benchmarks.layers --data=phase1_train.jsonl --problems=100 --workdir=runs/real

One pass stores the states of every layer that is compared. A logistic regression then stands in
for each head, since it takes a fraction of a second. No test problem is read.
"""

import argparse
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn import linear_model, model_selection, pipeline, preprocessing

import prm_jax
from prm_jax import Solution, evaluation, plans
from prm_jax.data import splits
from prm_jax.evaluation.ratings import ratings
from prm_jax.model.readout import POOLINGS, Readout
from prm_jax.model.states import STATES, store_of
from prm_jax.training.frozen import PASS_ROW_LENGTH

_FOLDS = 5


def compare(
    solutions: Sequence[Solution],
    backbone: prm_jax.Backbone,
    workdir: Path,
    layers: Sequence[int],
    penalties: Sequence[float],
) -> dict[tuple[int, str, float], dict[str, float]]:
    """Returns the step AUROC and pair accuracy on held-out folds, by layer, pooling and penalty."""
    prm_jax.store_states(solutions, backbone, workdir, layers)
    whole = backbone.open(prm_jax.Runtime.create(), seed=0, defer=True).with_reward_head(Readout())
    whole = dataclasses.replace(whole, states=workdir / STATES)
    rated = [
        (one.solution.problem, one.solution.steps[: one.step + 1], one.right)
        for one in ratings(solutions)
    ]
    paths = [Solution(problem, steps) for problem, steps, _ in rated]
    rendered = list(map(whole.renderer.render, paths))
    right, problems = [x for *_, x in rated], [one.problem for one in paths]

    def measured(scores: np.ndarray) -> dict[str, float]:
        scored = []
        for path, label, score in zip(paths, right, scores.tolist(), strict=True):
            before = (None,) * (len(path.steps) - 1)
            labels, step_scores = (*before, float(label)), (*before, score)
            scored.append(dataclasses.replace(path, labels=labels, step_scores=step_scores))
        auroc, pairs = evaluation.step_auroc(scored), evaluation.pair_accuracy(scored)
        return {"auroc": auroc.value, "pair_accuracy": pairs.value}

    figures = {}
    for model in map(whole.lowest_layers, layers):
        store = store_of(model)
        numbers = np.array([own[-1] for own in store.find(model, rendered, PASS_ROW_LENGTH)])
        for pooling, penalty in itertools.product(POOLINGS, penalties):
            head = pipeline.make_pipeline(
                preprocessing.StandardScaler(), linear_model.LogisticRegression(C=1 / penalty)
            )
            scores = model_selection.cross_val_predict(
                head,
                store.read(numbers, pooling),
                right,
                groups=problems,
                cv=model_selection.GroupKFold(_FOLDS),
                method="predict_proba",
            )
            figures[store.layers, pooling, penalty] = measured(scores[:, 1])
    return figures


def main() -> None:
    real = plans.reward_config("real")
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True, help="Labelled solutions.")
    parser.add_argument("--problems", type=int, default=100, help="Of those that `real` trains on.")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--model", default=real.model.pretrained)
    parser.add_argument("--layers", type=int, nargs="+", default=[8, 12, 16, 20, 24, 28, 32])
    parser.add_argument("--penalties", type=float, nargs="+", default=[1e3, 1e4])
    flags = parser.parse_args()
    held_out, seed = real.data.validation_fraction, real.data.seed
    rest, _ = splits.split_by_problem(prm_jax.read(flags.data), held_out, seed)
    solutions = splits.sample_problems(rest, flags.problems, seed)
    backbone = prm_jax.Backbone(flags.model)
    figures = compare(solutions, backbone, flags.workdir, flags.layers, flags.penalties)
    print("layer pooling   penalty  AUROC  pairs")
    for (layer, pooling, penalty), one in figures.items():
        print(f"{layer:5} {pooling:9} {penalty:7g} {one['auroc']:6.3f} {one['pair_accuracy']:6.3f}")


if __name__ == "__main__":
    main()
