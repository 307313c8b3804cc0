"""Heads on the stored states of a frozen backbone."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import prm_jax
from benchmarks import layers as layers_benchmark
from prm_jax.data.corpus import Corpus
from prm_jax.data.packing import Tokens
from prm_jax.errors import UserError
from prm_jax.model import passes, states
from prm_jax.model.export import export_model
from prm_jax.model.weights import Checkpoint, write_weights
from prm_jax.records import Solution
from prm_jax.supervision import load_supervision
from prm_jax.training import loop, reward_model
from tests.tiny import tiny_model

PROCESS = load_supervision("process")
SETTINGS = prm_jax.TrainSettings(
    steps=12, batch_size=2, row_length=64, learning_rate=3e-2, frozen_layers=-1, weight_decay=0.1
)
ONE_DEVICE = prm_jax.RuntimeSettings(data=1)
# Alternatives that begin alike, so that a step's tokens are not neighbours in a row.
SOLUTIONS = [
    Solution(f"P{i}", ("ab", f"c{i}{end}", "#### 1"), "1", labels=(1.0, label, 1.0))
    for i in range(6)
    for end, label in [("x", 1.0), ("yz", 0.0), ("y", "neutral")]
]
# The same tokens, cut into other steps.
SPLITS = [Solution("Q", ("a", "b"), labels=(1.0, 0.0)), Solution("Q", ("a\nb",), labels=(1.0,))]


def train(solutions=SOLUTIONS, model=None, supervision=PROCESS, workdir=None, seed=0, **settings):
    settings = dataclasses.replace(SETTINGS, **settings)
    start = model or tiny_model()
    return prm_jax.train(solutions, start, supervision, settings, workdir=workdir, seed=seed)


def scores(model, solutions=SOLUTIONS):
    return np.concatenate([one.step_scores for one in prm_jax.score(model, solutions)])


def without_states(model):
    return dataclasses.replace(model, states=None)


def with_readout(**changes):
    return dataclasses.replace(PROCESS, readout=dataclasses.replace(PROCESS.readout, **changes))


@pytest.fixture
def batches(monkeypatch):
    """The batches on which a backbone ran, outside the train loop."""
    start, seen = passes._start, []
    monkeypatch.setattr(passes, "_start", lambda *x: seen.append(x[1]) or start(*x))
    return seen


@pytest.mark.parametrize(
    ("supervision", "pooling"),
    [
        (PROCESS, "delimiter"),
        (with_readout(head="mlp"), "mean"),
        ("confidence", "mean"),
        ("ensemble", "both"),
        (PROCESS, "both"),
    ],
)
def test_a_head_equals_one_that_is_trained_with_the_backbone_in_the_loop(supervision, pooling):
    if isinstance(supervision, str):
        small = {"members": 2, "hidden": 4} if supervision == "ensemble" else {}
        supervision = load_supervision(supervision, **small)
    solutions, changes = SOLUTIONS + SPLITS, {"pooling": pooling, "standardise": False}
    stored = train(solutions, supervision=supervision, **changes)
    settings = dataclasses.replace(SETTINGS, **changes)
    start = tiny_model().with_reward_head(supervision.readout)
    prepared = reward_model.prepare(
        start, supervision, prm_jax.LoraSettings(), Corpus(solutions), None, settings, 0
    )
    in_loop = loop.train(*prepared, settings, 0).model
    assert np.ptp(scores(stored, solutions)) > 0.05
    for path, value in stored.params.items():
        np.testing.assert_allclose(value, in_loop.params[path], atol=2e-5)
    expected = scores(without_states(in_loop), solutions)
    np.testing.assert_allclose(scores(stored, solutions), expected, atol=1e-5)


def test_the_mean_is_that_of_the_steps_own_tokens(tmp_path):
    model = dataclasses.replace(tiny_model(PROCESS.readout), states=tmp_path)
    rendered = list(map(model.renderer.render, SOLUTIONS[:3] + SPLITS))
    assert np.array_equal(rendered[-1].ids, rendered[-2].ids)
    store = states.store_of(model)
    for one, numbers in list(zip(rendered, store.find(model, rendered, 64), strict=True))[1:]:
        ids = np.pad(one.ids, (0, 32 - len(one)))[None]
        tokens = Tokens(ids, np.arange(32)[None], np.full((1, 32), 32))
        alone = np.asarray(model.decoder.hidden(model.params, tokens))[0, : len(one)]
        steps = np.split(alone, np.cumsum(list(map(len, one.pieces)))[:-1])[1:]
        means, lasts = [x.mean(0) for x in steps], [x[-1] for x in steps]
        np.testing.assert_allclose(store.read(numbers, "mean"), means, atol=1e-5)
        np.testing.assert_allclose(store.read(numbers, "delimiter"), lasts, atol=1e-5)


def test_standardised_training_ignores_each_features_scale():
    scaled = tiny_model()
    scaled.params["norm/scale"] *= np.geomspace(0.5, 8, 16, dtype=np.float32)
    np.testing.assert_allclose(scores(train(model=scaled)), scores(train()), atol=2e-3)
    plain = [scores(train(model=x, standardise=False)) for x in (scaled, tiny_model())]
    assert np.abs(np.subtract(*plain)).max() > 0.05


def test_a_low_rate_still_learns_how_common_each_class_is():
    # Four fifths of the ratings of every text are right, so the states say nothing.
    ratings = [(1.0,)] * 4 + [(0.0,)]
    solutions = [Solution(f"P{i}", ("ab",), labels=x) for i in range(6) for x in ratings]
    two_classes = load_supervision("process", classes=2)
    model = train(solutions, supervision=two_classes, steps=150, learning_rate=5e-3)
    np.testing.assert_allclose(scores(model, solutions), 0.8, atol=0.03)


def test_training_goes_on_from_a_head_and_its_pooling():
    first = train(pooling="mean")
    second = train(model=first, learning_rate=1e-9)
    assert second.readout.pooling == "mean"
    np.testing.assert_allclose(scores(second), scores(first), atol=1e-5)
    tuned = train(model=first, frozen_layers=0, steps=2)
    assert not (tuned.head_only or tuned.states)
    with pytest.raises(UserError, match="under both it does not fit"):
        train(model=first, pooling="both")


def test_the_backbone_runs_once_for_every_variant_seed_pooling_and_score(tmp_path, batches):
    train(workdir=tmp_path)
    assert batches
    batches.clear()
    relabelled = [dataclasses.replace(one, labels=(1.0, 0.0, 0.0)) for one in SOLUTIONS[::-2]]
    train(relabelled, supervision="outcome_from_steps", workdir=tmp_path, seed=1)
    model = train(workdir=tmp_path, pooling="mean")
    scores(model)
    assert not batches
    scores(model, SOLUTIONS + SPLITS)
    assert {len(batch.packing.rendered) for batch in batches} == {len(SPLITS)}


def test_other_weights_or_another_precision_get_states_of_their_own(tmp_path):
    moved = tiny_model(PROCESS.readout)
    moved.params["layers_0/mlp/up_proj/kernel"] += 1e-3
    same = [tiny_model(), tiny_model(PROCESS.readout), tiny_model(PROCESS.readout, fsdp=2)]
    same[0] = same[0].with_reward_head(with_readout(head="mlp").readout)
    models = [*same, moved, tiny_model(PROCESS.readout, dtype="bfloat16")]
    folders = [states.store_of(dataclasses.replace(x, states=tmp_path)).folder for x in models]
    assert len(set(folders[:3])) == 1 and len(set(folders)) == 3


def test_a_stopped_pass_keeps_its_states(tmp_path, batches, monkeypatch):
    model = dataclasses.replace(tiny_model(PROCESS.readout), states=tmp_path)
    settings, start = prm_jax.ScoreSettings(row_length=32, batch_tokens=32), passes._start

    def stopping(model, batch, *arguments):
        if batch.rows[0] == batch.packing.rows[4]:
            raise KeyboardInterrupt
        return start(model, batch, *arguments)

    monkeypatch.setattr(states, "_SHARD_SECONDS", 0)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(passes, "_start", stopping)
        prm_jax.score(model, SOLUTIONS, settings)
    assert len(list(tmp_path.glob("*/shard-*"))) == 4
    done = sum(map(len, batches[0].packing.rows[:4]))
    batches.clear()
    found = np.concatenate([x.step_scores for x in prm_jax.score(model, SOLUTIONS, settings)])
    assert len(batches[-1].packing.rendered) == len(SOLUTIONS) - done > 0
    np.testing.assert_allclose(found, scores(without_states(model)), atol=1e-5)


def test_a_damaged_shard_is_named(tmp_path):
    model = train(workdir=tmp_path)
    (file,) = tmp_path.glob("states/*/shard-*/delimiter.npy")
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(UserError, match=f"{file.parent.name} is damaged.*Delete it"):
        scores(model)
    shutil.rmtree(file.parent)
    np.testing.assert_allclose(scores(model), scores(without_states(model)), atol=1e-5)


def test_an_edit_to_the_weights_is_seen():
    before = scores(model := train())
    model.params["norm/scale"] *= 2
    np.testing.assert_allclose(scores(model), scores(without_states(model)), atol=1e-5)
    assert np.abs(scores(model) - before).max() > 0.01


def test_compact_weights_find_the_states_of_their_base(tmp_path, batches):
    model = train(model=tiny_model(dtype="bfloat16"), workdir=tmp_path)
    model.save(tmp_path / "model")
    batches.clear()
    options = {"runtime": model.decoder.runtime, "compact": True}
    loaded = prm_jax.load_reward_model(tmp_path / "model", states=model.states, **options)
    np.testing.assert_allclose(scores(loaded.with_aggregate("last")), scores(model))
    assert not batches
    with pytest.raises(UserError, match="not a folder of stored states"):
        prm_jax.load_reward_model(tmp_path / "model", states=tmp_path)


def test_a_head_outlives_the_published_model_that_it_started_from(tmp_path):
    job, published = tmp_path / "run/jobs/first/model", tmp_path / "run/model"
    tiny_model().save(job)
    shutil.copytree(job, published)
    (published / "job.txt").write_text("jobs/first/model")
    model = prm_jax.train(SOLUTIONS, published, PROCESS, SETTINGS, runtime=ONE_DEVICE)
    model.save(tmp_path / "head")
    shutil.rmtree(published)
    loaded = prm_jax.load_reward_model(tmp_path / "head", ONE_DEVICE)
    np.testing.assert_allclose(scores(loaded), scores(model), atol=1e-5)


@pytest.mark.parametrize(
    ("config", "key", "cause"),
    [
        ("supervision_variants", "train.frozen_layers=-1", "implicit reward model has no head"),
        ("outcome_error_rate", "train.frozen_layers=-1", "a language model has none"),
        ("outcome_vs_process", "generator.train.pooling=mean", "a language model has none"),
    ],
)
def test_a_run_that_cannot_end_is_refused_before_any_job(cli, tmp_path, config, key, cause):
    flags = [f"--config={config}:smoke", f"--workdir={tmp_path}", f"--config.{key}"]
    status, _, err = cli("run", *flags)
    assert status == 1 and cause in err and not list(tmp_path.glob("jobs/*"))


def test_a_mesh_trains_the_same_head(tmp_path):
    sharded = train(model=tiny_model(data=2, fsdp=2), workdir=tmp_path)
    np.testing.assert_allclose(scores(sharded), scores(train()), atol=1e-4)


def test_a_run_leaves_an_ordinary_model_and_shares_its_states(cli, tmp_path, batches, caplog):
    tiny_model().save(tmp_path / "backbone")
    prm_jax.write_solutions(data := tmp_path / "data.jsonl", SOLUTIONS)
    keys = {"model.pretrained": tmp_path / "backbone", "model.keep_layers": 1, "runtime.data": 1}
    keys |= {"data.train": data, "data.validation_fraction": 0.3, "train.frozen_layers": -1}
    keys |= {"train.learning_rate": 0.03, "train.row_length": 64, "train.drop_tails": False}
    run = ["run", "--config=train", f"--workdir={tmp_path / 'run'}"]
    run += [f"--config.{key}={value}" for key, value in keys.items()]
    assert cli(*run)[0] == 0
    batches.clear()
    status, _, err = cli(*run, "--config.seed=1")
    assert status == 0, err
    folder, out = tmp_path / "run/model", tmp_path / "scored.jsonl"
    flags = [f"--data={data}", f"--out={out}", f"--states={tmp_path / 'run/states'}"]
    assert cli("score", f"--model={folder}", "--data_parallel=1", *flags)[0] == 0
    assert not batches and "have no place" not in caplog.text

    assert not (folder / "model.safetensors").exists() and not (folder / "base").exists()
    assert json.loads((folder / "config.json").read_text())["num_hidden_layers"] == 1
    expected = np.concatenate([one.step_scores for one in prm_jax.read(out)])
    assert np.ptp(expected) > 0.05
    export_model(prm_jax.load_reward_model(folder), tmp_path / "exported")
    np.testing.assert_allclose(scores(folder), expected, atol=1e-5)
    (tmp_path / "backbone").rename(tmp_path / "gone")
    np.testing.assert_allclose(scores(tmp_path / "exported"), expected, atol=1e-5)


@pytest.mark.parametrize("pooling", ["mean", "both"])
def test_a_saved_head_keeps_its_pooling_and_is_not_exported_as_a_token_classifier(
    tmp_path, pooling
):
    model = train(pooling=pooling)
    model.save(tmp_path / "model")
    loaded = prm_jax.load_reward_model(tmp_path / "model", model.decoder.runtime)
    np.testing.assert_allclose(scores(loaded), scores(model), atol=1e-5)
    with pytest.raises(UserError, match="mean"):
        export_model(loaded, tmp_path / "exported")


def test_what_needs_more_than_a_head_is_refused():
    with pytest.raises(UserError, match="implicit reward model has no head"):
        train(supervision="implicit")
    with pytest.raises(UserError, match="LoRA"):
        prm_jax.train(SOLUTIONS, tiny_model(), PROCESS, SETTINGS, lora=prm_jax.LoraSettings(2))
    with pytest.raises(UserError, match="frozen_layers must be -1 or more"):
        train(frozen_layers=-2)


def test_one_pass_stores_the_states_of_several_depths(tmp_path, batches):
    tiny_model().save(base := tmp_path / "backbone")
    prm_jax.store_states(SOLUTIONS, base, tmp_path / "run", layers=(2, 1), runtime=ONE_DEVICE)
    assert sum(len(row) for batch in batches for row in batch.rows) == len(SOLUTIONS)
    found = []
    for layers in (1, 2):
        batches.clear()
        backbone = prm_jax.Backbone(str(base), keep_layers=layers)
        options = {"workdir": tmp_path / "run", "runtime": ONE_DEVICE}
        model = prm_jax.train(SOLUTIONS, backbone, PROCESS, SETTINGS, **options)
        found.append(scores(model))
        assert not batches
        np.testing.assert_allclose(found[-1], scores(without_states(model)), atol=1e-5)
    assert np.abs(np.subtract(*found)).max() > 0.01
    for layers in [(0,), (3,), (1.0,), 2]:
        with pytest.raises(UserError, match="layers"):
            prm_jax.store_states(SOLUTIONS, base, tmp_path / "run", layers)


def test_jobs_read_no_layer_once_the_states_are_stored(tmp_path, monkeypatch, blank_figures):
    tiny_model().save(tmp_path / "backbone")
    prm_jax.write_solutions(data := tmp_path / "data.jsonl", SOLUTIONS)
    keys = {"model.pretrained": tmp_path / "backbone", "model.keep_layers": 1, "runtime.data": 1}
    keys |= {"data.train": data, "data.test": "", "arms": "process", "train.steps": 2}

    def run(seed):
        results = prm_jax.run("outcome_vs_process:real", tmp_path / "run", keys | {"seeds": seed})
        return results.table("step_auroc")

    run(0)
    weight, read = Checkpoint.weight, []
    monkeypatch.setattr(Checkpoint, "weight", lambda *x: read.append(x[1]) or weight(*x))
    assert run(1) and not any(path.startswith("layers_") for path in read)

    moved = tiny_model()
    moved.params["layers_0/mlp/up_proj/kernel"] += 1e-3
    write_weights(tmp_path / "backbone", moved.params)
    with pytest.raises(UserError, match="has changed"):
        prm_jax.load_reward_model(next(tmp_path.glob("run/jobs/train-process-*/model")))


def test_the_benchmark_finds_what_the_states_give_away(tmp_path):
    tiny_model().save(tmp_path / "backbone")
    backbone = prm_jax.Backbone(str(tmp_path / "backbone"))
    figures = layers_benchmark.compare(SOLUTIONS, backbone, tmp_path, (1, 2), (1.0,))
    assert len(figures) == 2 * 3
    # Only the wrong steps have a `z`.
    assert figures[2, "mean", 1.0]["pair_accuracy"] == 1
