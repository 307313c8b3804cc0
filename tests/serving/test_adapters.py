"""Each adapter is called as its trainer's source calls it. parity/ runs TRL itself."""

import importlib.util
import pickle
import subprocess
import sys

import numpy as np
import pytest

from prm_jax import UserError
from prm_jax.adapters import Reward, openrlhf, token_advantages, token_rewards, verl
from prm_jax.tasks import arithmetic
from tests.model import vocabularies
from tests.served import ByLength

CHATML = "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nP<|im_end|>\n<|im_start|>assistant\n"
LLAMA = "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nP<|eot_id|>"
GEMMA = "<start_of_turn>user\nP<end_of_turn>\n<start_of_turn>model\n"


def problems(scorer):
    return {one.problem for batch in scorer.batches for one in batch}


def test_trl_and_tunix_get_one_reward_a_completion(serving):
    url = serving(scorer := ByLength())
    turns = [("system", "S"), ("user", "An example"), ("assistant", "Its answer"), ("user", "P")]
    chat = [{"role": role, "content": text} for role, text in turns]
    replies = ["a\n\nbbb", [{"role": "assistant", "content": "a"}], "", "a", "a"]
    reward = pickle.loads(pickle.dumps(Reward(url)))  # Tunix sends it to workers.
    prompts = ["P", chat, CHATML, LLAMA, GEMMA]
    assert reward(prompts=prompts, completions=replies, trainer_state=0) == [0.25, 0.5, 0, 0.5, 0.5]
    assert problems(scorer) == {"P"} and reward.__name__ == "prm"
    own = Reward(url, aggregate="mean", split="|", problem_column="question")
    assert own(prompts=["<|user|>"], completions=["a|bbb"], question=np.array(["Q"])) == [0.375]
    with pytest.raises(UserError, match="problem_column"):
        reward(prompts=["<|user|>P<|assistant|>"], completions=["a"])


def test_verl_has_its_problem_in_extra_info(serving):
    given = {"data_source": "gsm8k", "solution_str": "a\nbbb", "ground_truth": "1"}
    given["url"] = serving(ByLength())
    assert verl.compute_score(**given, extra_info={"question": "P", "num_turns": None}) == 0.25
    with pytest.raises(UserError, match="problem_key"):
        verl.compute_score(**given, extra_info={})


def test_openrlhf_loads_the_file_and_gives_whole_queries(serving, monkeypatch):
    monkeypatch.setenv("PRM_JAX_URL", serving(scorer := ByLength()))
    spec = importlib.util.spec_from_file_location("reward_func", openrlhf.__file__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    for begun in (CHATML, CHATML.replace("<|im_end|>", "<|im_end|> ")):
        reply = module.reward_func([f"{begun}<think>a</think><|im_end|>"], [CHATML], ["7"])
        assert reply["rewards"] == reply["scores"] == 1 / 17
    assert problems(scorer) == {"P"}


def test_the_adapters_import_nothing_heavy():
    code = "import sys, prm_jax.adapters.verl, prm_jax.adapters.openrlhf, prm_jax.credit.minimum;"
    code += "print({'jax', 'transformers', 'pyarrow', 'absl', 'sympy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("make", [vocabularies.byte_level, arithmetic.make_tokenizer])
def test_rewards_land_on_the_last_token_of_each_step(make):
    tokenizer, pieces = make(), [" 17 + 5 = 22 é\n\n", "🙂 So far: 22\n\n", "The answer is 22."]
    parts = [tokenizer.encode(piece, add_special_tokens=False) for piece in pieces]
    parts[-1].append(tokenizer.eos_token_id)
    text, ids = "".join(pieces), [token for part in parts for token in part]
    spans = [(at := text.index(x.strip()), at + len(x.strip())) for x in pieces]
    placed = token_rewards(tokenizer, ids, spans, [0.1, 0.2, 0.3])
    ends = np.cumsum([len(part) for part in parts]) - 1
    assert np.flatnonzero(placed).tolist() == ends.tolist()
    assert placed[ends].tolist() == [0.1, 0.2, 0.3]
    with pytest.raises(UserError, match="reach past"):
        token_rewards(tokenizer, parts[0], spans, [0.1, 0.2, 0.3])


def test_a_credit_rule_gives_another_trainer_its_advantages(serving):
    tokenizer = arithmetic.make_tokenizer()
    ids = [tokenizer.encode(text) for text in ("a\nbbb", "a")]
    scored = Reward(serving(ByLength())).of_tokens(tokenizer, ["P", "P"], ids)
    found = token_advantages("sum", scored, 2, algorithm="dr_grpo")
    # The scores are 1/2, 1/4 and 1/2, whose mean is 5/12.
    assert 12 * found == pytest.approx(np.array([[-1, -1, -2, -2, -2], [1, 0, 0, 0, 0]]))
    with pytest.raises(UserError, match="pass `correct`"):
        token_advantages("answer", scored, 2)
