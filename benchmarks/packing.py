"""Held-out loss after tree-packed and after flat training, on the same labels and updates.

  python benchmarks/packing.py [--seeds=5]
  python benchmarks/packing.py --train=phase1_train.jsonl --test=phase1_test.jsonl \
      --tokenizer=HuggingFaceTB/SmolLM2-135M

A tree keeps a problem's labels in one update, where flat rows spread them over the pass. This shows
whether that costs anything. The model is the demo's, from nothing, and by default so is the task.
"""

import dataclasses
import math
import os
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from absl import app, flags, logging

import prm_jax
from prm_jax import machine
from prm_jax.data import arithmetic, splits
from prm_jax.data.rendering import Renderer, Template
from prm_jax.data.tokenizer import load_tokenizer
from prm_jax.jobs.backbone import Backbone
from prm_jax.model import hub
from prm_jax.model.decoder import Decoder
from prm_jax.model.model import Model
from prm_jax.records import Solution
from prm_jax.supervision import load_supervision
from prm_jax.training import loop, reward
from prm_jax.training.settings import TrainSettings

_PROCESS = load_supervision("process")
_SAMPLES = 8
_MISTAKES = arithmetic.Mistakes(habit=0.45, slip=0.12, restate=0.05)


def _solutions(source: str, split: str, problems: int) -> list[Solution]:
    if source:
        return splits.sample_problems(prm_jax.read(source), problems, seed=0)
    made = arithmetic.make_problems(arithmetic.TaskSettings(), split, problems, 0)
    return list(arithmetic.write_solutions(made * _SAMPLES, _MISTAKES, 0))


def _renderer(tokenizer: str) -> Renderer:
    if tokenizer:
        return Renderer(load_tokenizer(hub.locate(tokenizer, weights=False)), Template())
    return Renderer(arithmetic.make_tokenizer(), arithmetic.TEMPLATE)


def held_out_losses(
    train: Sequence[Solution],
    test: Sequence[Solution],
    renderer: Renderer,
    tree: TrainSettings,
    seed: int,
) -> dict[str, float]:
    """By layout. Flat batches get as many more rows as the same labels need."""
    shape = dataclasses.replace(Backbone().architecture(), vocabulary=len(renderer.tokenizer))
    decoder = Decoder(shape, prm_jax.Runtime.create(prm_jax.RuntimeSettings(data=1)))
    model = Model(decoder, decoder.init(jax.random.key(seed)), renderer)
    model, loss = model.with_reward_head(_PROCESS.readout), reward.RewardLoss(decoder, _PROCESS)
    held_out = reward.reward_examples(test, renderer, _PROCESS, tree)
    losses, steps = {}, 0
    for layout in ("tree", "flat"):
        settings = dataclasses.replace(tree, packing=layout)
        examples = reward.reward_examples(train, renderer, _PROCESS, settings, seed)
        steps = steps or tree.total_steps(len(examples))
        rows = round(tree.epochs * len(examples) / steps)
        settings = dataclasses.replace(settings, steps=steps, batch_size=rows)
        with tempfile.TemporaryDirectory() as folder:
            trained = loop.train(model, loss, examples, held_out, settings, seed, Path(folder))
        losses[layout] = trained.held_out_loss or math.nan
        print(
            f"seed {seed}, {layout}: {losses[layout]:.4f} after {steps} updates of {rows} rows; "
            f"{steps * rows / len(examples):.2f} passes over {examples.counts['labels']} labels",
            flush=True,
        )
    return losses


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    machine.prepare()
    given = flags.FLAGS
    settings = TrainSettings(
        epochs=given.epochs,
        batch_size=given.batch_size,
        max_length=given.max_length,
        drop_tails=True,
        optimizer="muon",
        learning_rate=given.learning_rate,
        evaluations=1,
    )
    train = _solutions(given.train, "train", given.problems)
    test, renderer = _solutions(given.test, "test", 300), _renderer(given.tokenizer)
    runs = [held_out_losses(train, test, renderer, settings, seed) for seed in range(given.seeds)]
    tree, flat = (np.array([run[layout] for run in runs]) for layout in ("tree", "flat"))
    for name, values in {"tree": tree, "flat": flat, "tree-flat": tree - flat}.items():
        print(
            f"{name}: mean {values.mean():.4f}, standard deviation {statistics.stdev(values):.4f}"
        )


if __name__ == "__main__":
    flags.DEFINE_string("train", "", "Labelled solutions. By default, the built-in task's.")
    flags.DEFINE_string("test", "", "The same, held out. At most 300 problems are used.")
    flags.DEFINE_string("tokenizer", "", "A hub name or a folder. By default, the built-in task's.")
    flags.DEFINE_integer("problems", 2000, "A seeded sample of training problems.", lower_bound=1)
    flags.DEFINE_integer("seeds", 5, "Runs of each layout.", lower_bound=2)
    flags.DEFINE_integer("max_length", 256, "Tokens a row.")
    flags.DEFINE_integer("batch_size", 4, "Tree-packed rows an update.")
    flags.DEFINE_float("epochs", 2, "Passes over the labels.")
    flags.DEFINE_float("learning_rate", 1e-2, "Of Muon.")
    app.run(main)
