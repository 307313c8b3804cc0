"""TRL's `GRPOTrainer`: its loss against ours, and its training on rewards from `prm-jax serve`."""

import os
import subprocess
from pathlib import Path

import datasets
import jax
import numpy as np
import pytest
import torch
from trl import GRPOConfig, GRPOTrainer

import prm_jax
from examples.trl_step_advantages import StepTrainer
from parity.tiny_torch import one_device, random_model
from prm_jax.adapters import Reward
from prm_jax.credit import Rollouts, load_credit
from prm_jax.data.steps import cut_steps
from prm_jax.model.folder import load_model
from prm_jax.supervision import Readout
from prm_jax.training.policy import PackedSamples, PolicyLoss
from tests.model import vocabularies
from tests.tiny import tiny_model

SAMPLES, MAX_TOKENS = 4, 12
CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "


def policy(folder):
    tokenizer = vocabularies.byte_level()
    tokenizer.pad_token, tokenizer.chat_template = tokenizer.eos_token, CHAT
    model = random_model("llama", vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def config(folder, **options):
    usual = {"per_device_train_batch_size": 2 * SAMPLES, "num_generations": SAMPLES, "max_steps": 3}
    usual |= {"max_completion_length": MAX_TOKENS, "learning_rate": 1e-2, "logging_steps": 1}
    usual |= {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    return GRPOConfig(str(folder / "out"), gradient_checkpointing=False, **usual | options)


@pytest.mark.parametrize("algorithm", ["grpo", "dr_grpo"])
def test_our_loss_and_gradient_are_trls(algorithm, tmp_path, agree):
    """On TRL's own samples, after the weights have moved so far that both clips are at work."""
    options = {"beta": 0.1, "temperature": 0.8, "epsilon_high": 0.28, "num_iterations": 2}
    options |= {"loss_type": algorithm, "scale_rewards": "group" if algorithm == "grpo" else "none"}
    rewards, rows = (
        [1.0, 0.0, 0.3, 0.0, 0.2, 0.9, 0.9, 0.1],
        [{"prompt": "2+2?"}, {"prompt": "Déjà"}],
    )
    trainer = GRPOTrainer(
        policy(tmp_path / "start"),
        lambda completions, **_: rewards,
        config(tmp_path, **options),
        datasets.Dataset.from_list(rows),
    )
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    tokenizer = trainer.processing_class
    generate = trainer._generate_single_turn

    def with_shared_beginnings(*arguments):
        written, *rest = generate(*arguments)
        ends = [tokenizer.eos_token_id]
        return [(written[0][:2] + ids)[: 3 + i] + ends for i, ids in enumerate(written)], *rest

    trainer._generate_single_turn = with_shared_beginnings
    batch = trainer._generate_and_score_completions([dict(x) for x in rows for _ in range(SAMPLES)])
    for weight in trainer.model.parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    trainer.model.save_pretrained(tmp_path / "moved")
    tokenizer.save_pretrained(tmp_path / "moved")
    (theirs := trainer._compute_loss(trainer.model, batch)).backward()
    assert all(trainer._metrics["train"][f"clip_ratio/{x}_mean"][0] for x in ("low", "high"))

    prompts, written = (
        [
            ids[mask.bool()].numpy().astype(np.int32)
            for ids, mask in zip(batch[f"{x}_ids"], batch[f"{x}_mask"], strict=True)
        ]
        for x in ("prompt", "completion")
    )
    start, moved = (load_model(tmp_path / name, one_device()) for name in ("start", "moved"))
    solutions = [prm_jax.Solution(str(i // SAMPLES), score=x) for i, x in enumerate(rewards)]
    rollouts = Rollouts.of(solutions, [[0] * len(ids) for ids in written], SAMPLES, algorithm)
    padded = load_credit("outcome").checked_advantages(rollouts).reshape(len(written), -1)
    advantages = [x[: len(ids)] for x, ids in zip(padded, written, strict=True)]
    packed = PackedSamples(prompts, written, prm_jax.TrainSettings(row_length=64))
    assert packed.packing.packed_tokens < 0.7 * packed.packing.flat_tokens
    first = packed.log_probabilities(start.decoder, 0.8, start.params)
    shares = [1 / (len(ids) if algorithm == "grpo" else MAX_TOKENS) for ids in written]
    ours = packed.for_policy(advantages, shares, first, first).stack(packed.packing.rows)
    loss = PolicyLoss(moved.decoder, 0.8, 0.2, 0.28, 0.1)
    value, gradient = jax.value_and_grad(lambda x: loss(x, ours) / ours.weight.sum())(moved.params)
    agree("loss", [value], [theirs.item()])
    for name, weight in trainer.model.named_parameters():
        path = name.removeprefix("model.").replace("layers.", "layers_").rpartition(".")[0]
        (key,) = (x for x in gradient if x.rpartition("/")[0] == path.replace(".", "/"))
        own = gradient[key].T if key.endswith("kernel") else gradient[key]
        agree("gradient", own.ravel(), weight.grad.ravel())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The real command, in the product's own environment, with another tokenizer than TRL's."""
    (model := tiny_model(Readout(aggregate="mean"))).save(folder := tmp_path_factory.mktemp("prm"))
    root = Path(__file__).parents[1]
    command = [
        root / ".venv/bin/python",
        root / "launch.py",
        "serve",
        f"--model={folder}",
        "--port=0",
    ]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield model, process.stdout.readline().split()[-1]
        finally:
            process.terminate()
        assert process.wait(30) == 0


@pytest.mark.parametrize("by_token", [False, True])
def test_trl_trains_on_a_served_model(served, by_token, tmp_path):
    (model, url), problems = served, ["2+2?", "3*4?"]
    data = datasets.Dataset.from_list(
        [{"prompt": [{"role": "user", "content": x}]} for x in problems]
    )
    given = {"args": config(tmp_path, max_completion_length=48), "train_dataset": data}
    if by_token:
        trainer = StepTrainer(policy(tmp_path), url=url, credit="sum", **given)
        trainer.reward = Reward(url, split="e")  # A random model writes few line breaks.
    else:
        trainer = GRPOTrainer(policy(tmp_path), reward_funcs=Reward(url), **given)
    seen, compute_loss = [], trainer._compute_loss
    trainer._compute_loss = lambda model, batch: seen.append(batch) or compute_loss(model, batch)
    before = trainer.model.lm_head.weight.detach().clone()
    trainer.train()
    assert len(seen) == 3 and not torch.equal(before, trainer.model.lm_head.weight)
    assert all(entry["grad_norm"] > 0 for entry in trainer.state.log_history[:3])
    if by_token:
        steps = sorted(len(one.solution.steps) for one in trainer.scored)
        pairs = zip(seen[-1]["advantages"], seen[-1]["completion_mask"].bool(), strict=True)
        assert sorted(len(x[mask].unique()) for x, mask in pairs) == steps and steps[-1] > 1
        return
    asked = [text.removeprefix("user: ").partition("\n")[0] for text in trainer._logs["prompt"]]
    rows = zip(asked, trainer._logs["completion"], strict=True)
    scored = prm_jax.score(model, [prm_jax.Solution(x, cut_steps(y)) for x, y in rows])
    assert list(trainer._logs["rewards"]["prm"]) == pytest.approx(
        [x.score for x in scored], abs=1e-5
    )
