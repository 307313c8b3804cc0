import dataclasses
import itertools
import signal
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import prm_jax
from prm_jax import LoraSettings, PolicySettings, SampleSettings, Solution, TrainSettings, UserError
from prm_jax.credit import Credit, load_credit
from prm_jax.data.packing import Tokens
from prm_jax.model import heads
from prm_jax.rl import training
from prm_jax.rl.feed import HeldOut, PolicyFeed
from prm_jax.system import stopping
from prm_jax.training.policy import ImplicitLoss, PackedSamples
from tests.tiny import writer

TRAINING = TrainSettings(row_length=64, micro_batch_size=0, learning_rate=0.02, warmup=0)
SAMPLING = SampleSettings(temperature=0.8, max_tokens=3)
PROBLEMS = [Solution(f"Problem {i}", gold_answer="1") for i in range(5)]


class LikesA:
    def score(self, solutions):
        scores = [[step.count("a") / len(step) for step in one.steps] for one in solutions]
        return [x.scored(y, sum(y) / 2) for x, y in zip(solutions, scores, strict=True)]


def log_probability(model, params, prompt, written, temperature):
    """By a plain forward pass, with no tree."""
    ids = np.array([[*prompt, *written]])
    at = np.arange(ids.shape[1])[None]
    hidden = model.decoder.hidden(params, Tokens(ids, at, np.full_like(at, at.size)))
    logits = heads.token_logits(params, hidden[0, len(prompt) - 1 : -1]) / temperature
    return jax.nn.log_softmax(logits)[np.arange(len(written)), np.array(written)].sum()


@pytest.mark.parametrize(("algorithm", "factor"), [("rloo", 1), ("dr_grpo", 1 / 2)])
def test_the_expected_gradient_is_the_exact_policy_gradient(algorithm, factor):
    """The model writes one of four tokens, up to twice. Every pair of samples is weighed."""
    model, sampling = writer(), dataclasses.replace(SAMPLING, max_tokens=2)
    letters, end = model.renderer.template_ids("ab\n"), model.renderer.end_id
    every = [(end,), *itertools.product(letters, [*letters, end])]
    prompt = model.renderer.prompt("P")
    texts = [model.renderer.tokenizer.decode(ids, skip_special_tokens=True) for ids in every]
    scored = LikesA().score([Solution("P", tuple(text.split())) for text in texts])
    rewards = np.array([one.score for one in scored])

    def probabilities(params):
        return jnp.exp(jnp.array([log_probability(model, params, prompt, x, 0.8) for x in every]))

    exact, chances = jax.jit(
        jax.grad(lambda x: (rewards @ (p := probabilities(x)), p), has_aux=True)
    )(model.params)
    assert chances.sum() == pytest.approx(1, abs=1e-5) and chances.min() > 1e-3

    pairs = list(itertools.product(range(len(every)), repeat=2))
    settings = PolicySettings(algorithm, problems=1, samples=2)
    arguments = settings, dataclasses.replace(TRAINING, row_length=8), sampling
    feed = PolicyFeed(model, [Solution("P")], load_credit("outcome"), LikesA(), *arguments, seed=0)
    one_gradient, expected = jax.jit(jax.grad(feed.loss)), 0
    for pair in pairs:
        with pytest.MonkeyPatch.context() as patch:
            drawn = [(0, number, every[index]) for number, index in enumerate(pair)]
            patch.setattr("prm_jax.generation.batching.decode", lambda *_, drawn=drawn: drawn)
            examples, rows, *_ = feed.update_at(0, model.params)
        batch = examples.stack(rows)
        gradient = np.concatenate(
            [*map(np.ravel, jax.tree.leaves(one_gradient(model.params, batch)))]
        )
        expected += np.prod(np.array(chances)[list(pair)]) * gradient / batch.weight.sum()
    # The loss is divided by max_tokens, and Dr. GRPO's mean includes the sample itself.
    exact = np.array(ravel_pytree(exact)[0]) * factor / sampling.max_tokens
    assert (
        np.abs(exact).max() > 1e-3 and np.abs(expected + exact).max() < 1e-4 * np.abs(exact).max()
    )


def test_the_implicit_loss_sums_each_samples_own_path():
    model = writer()
    a, b = model.renderer.template_ids("ab")
    prompts = [model.renderer.prompt(problem) for problem in "PPPPQ"]
    written, correct = [(a, b, a), (a, b), (a, b), (b, a), (a, b)], [1, 0, 1, 0, 1]
    packed = PackedSamples(prompts, written, TRAINING)
    examples = packed.for_implicit(correct, [np.full(len(ids), -1.0) for ids in written])
    loss = ImplicitLoss(model.decoder, 0.8, 0.5)
    found = jax.jit(loss)(model.params, examples.stack(examples.packing.rows))
    own = packed.log_probabilities(model.decoder, 0.8, model.params)
    assert own[3].sum() == pytest.approx(
        float(log_probability(model, model.params, prompts[3], (b, a), 0.8)), rel=1e-5
    )
    logits = np.array([0.5 * (values + 1).sum() for values in own])
    assert float(found) == pytest.approx(
        (np.logaddexp(0, logits) - correct * logits).sum(), rel=1e-5
    )


def test_a_policy_learns_what_is_rewarded_and_leaves_its_start_alone():
    def mean_score(model):
        pool = prm_jax.sample(model, ["Problem 9"], 64, SAMPLING)
        return np.mean([one.score for one in LikesA().score(pool)])

    model, settings = writer(), PolicySettings(problems=4, samples=8)
    before, steps = mean_score(model), dataclasses.replace(TRAINING, steps=12)
    problems = [one.problem for one in PROBLEMS]
    policy = prm_jax.train_policy(model, problems, "outcome", LikesA(), settings, steps, SAMPLING)
    assert mean_score(policy) > before + 0.2 and mean_score(model) == before
    with pytest.raises(UserError, match="needs a gold answer"):
        prm_jax.train_policy(model, problems, "answer", sampling=SAMPLING)
    unread = SimpleNamespace(score=list)
    with pytest.raises(UserError, match="needs step scores"):
        prm_jax.train_policy(model, problems, "sum", unread, settings, steps, SAMPLING)
    with pytest.raises(UserError, match="needs a reward model"):
        prm_jax.train_policy(model, problems, "sum")
    with pytest.raises(UserError, match="seed must be 0 or more"):
        prm_jax.train_policy(model, problems, seed=-1)
    with pytest.raises(UserError, match="`lora` takes a LoraSettings"):
        prm_jax.train_policy(model, problems, lora=8)


def test_a_policy_that_was_asked_in_chat_is_asked_so_again(tmp_path):
    writer().save(tmp_path / "start")
    (tmp_path / "start/chat_template.jinja").write_text("[{{ messages[0].content }}]")
    chat, settings = (
        dataclasses.replace(SAMPLING, prompt="chat"),
        PolicySettings(samples=2, problems=1),
    )
    policy = prm_jax.train_policy(
        tmp_path / "start", PROBLEMS[:1], settings=settings, sampling=chat
    )
    policy.save(tmp_path / "policy")
    prompts = [prm_jax.load_generator(tmp_path / x).settings.prompt for x in ("start", "policy")]
    assert prompts == ["auto", "chat"]


@pytest.mark.parametrize(("rank", "mesh"), [(0, {}), (2, {"data": 2, "fsdp": 2})])
def test_a_stopped_run_resumes_exactly(tmp_path, rank, mesh):
    """With all that has a state: an implicit model, a reference, and a batch that is reused."""
    prime, batches = load_credit("prime"), itertools.count()
    stop_at = [-1]

    def advantages(rollouts):
        if rollouts.correct.shape == (4, 4) and next(batches) == stop_at[0]:
            signal.raise_signal(signal.SIGTERM)
        return prime.advantages(rollouts) + rollouts.on_tokens(rollouts.relative(rollouts.score))

    def fit(folder):
        credit, measured = Credit(advantages, prime.reward, "outcome", prime.implicit), {}
        held_out = HeldOut(PROBLEMS[:4], lambda update, _, found: measured.update({update: found}))
        settings = PolicySettings(problems=4, samples=4, reuse=2, kl=0.1, evaluation_samples=2)
        steps = dataclasses.replace(TRAINING, steps=6, evaluations=1)
        arguments = settings, steps, SAMPLING, LoraSettings(rank=rank), 0, held_out, folder
        with stopping.on_signals(signal.SIGTERM):
            trained = training.fit(writer(**mesh), PROBLEMS, credit, LikesA(), *arguments)
        return trained.model.params, measured

    whole, measured = fit(None)
    assert not any(measured[0]["divergence"]) and any(measured[6]["reward"])
    stop_at[0] = next(batches) + 2
    with pytest.raises(stopping.Stopped):
        fit(tmp_path)
    assert (tmp_path / "checkpoints" / "4").exists()  # The signal waited for the batch's last use.
    resumed, again = fit(tmp_path)
    assert again == {6: measured[6]}
    assert all(np.array_equal(whole[path], resumed[path]) for path in whole)
