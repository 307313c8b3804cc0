"""A language model as a scorer, served and local."""

import dataclasses
import itertools
import json
import math

import jax
import numpy as np
import pytest

import prm_jax
from prm_jax import JudgeSettings, SampleSettings, Solution, UserError
from prm_jax.data.packing import pack
from prm_jax.generation import batching, decoding, sampler
from prm_jax.generation.prompts import ChatPrompts
from prm_jax.model import heads
from prm_jax.scoring import judge_prompts
from prm_jax.scoring.judges import _step_scores
from tests.mock_server import completion, mock_server, rejection
from tests.tiny import B, tiny_model, writer

CHATML = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>SWITCH{% endif %}"
)
OTHER = dataclasses.replace(B, steps=(B.steps[0], "12+5 = 17."), labels=(1.0, 1.0))


@pytest.fixture
def server():
    with mock_server() as running:
        yield running


def in_turn(server, *replies):
    """Makes the server give these replies one after the other, and returns its settings."""
    left = iter(replies)
    server.answer = lambda body: x if isinstance(x := next(left), dict) else completion(x, 10)
    return prm_jax.ServerSettings(server.url, concurrency=1, retries=0)


def likeliest(**probabilities):
    top = [{"token": f" {word}", "logprob": math.log(p)} for word, p in probabilities.items()]
    reply = completion("Yes", 1, "length")
    reply["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
    return reply


def with_template(switch):
    model = tiny_model()
    tokenizer = prm_jax.tasks.arithmetic.make_tokenizer()
    tokenizer.chat_template = CHATML.replace("SWITCH", switch)
    renderer = type(model.renderer)(tokenizer, model.renderer.template)
    return dataclasses.replace(model, renderer=renderer)


def test_a_critic_is_greedy_and_its_critique_and_cost_are_kept(server):
    judge = prm_jax.load_judge(in_turn(server, "12+5 is 17.\nFirst wrong step: 2"))
    first, copy, empty = prm_jax.score(judge, [B, B, Solution("P")])
    assert (first.step_scores, first.score) == ((1, 0, 0), 0)
    text = "12+5 is 17.\nFirst wrong step: 2"
    assert first.extra["judge_replies"] == [{"first_wrong_step": 2, "text": text}]
    assert [one.extra["judge_tokens"] for one in (first, copy, empty)] == [10, 0, 0]
    assert copy.step_scores == first.step_scores and "unreadable" not in empty.extra
    assert [body["temperature"] for *_, body in server.requests] == [0]


def test_votes_are_sampled_and_those_that_cannot_be_read_do_not_count(server):
    said = [f"First wrong step: {step}" for step in (0, 0, 1, 3, 3, 3, 9)] + ["Hm."]
    (one,) = prm_jax.load_judge(in_turn(server, *said), JudgeSettings(votes=8)).score([B])
    assert one.step_scores == (3 / 4, 3 / 4, 2 / 5) and one.score == 2 / 6
    assert len(one.extra["judge_replies"]) == 8 and one.extra["judge_tokens"] == 80
    assert {body["temperature"] for *_, body in server.requests} == {1}
    assert len({body["seed"] for *_, body in server.requests}) == 8


def test_the_first_step_below_a_half_is_the_mode_of_any_votes():
    for votes in itertools.combinations_with_replacement([0, 1, 2, -1], 6):
        mode = max([-1, 2, 1, 0], key=votes.count)  # Of a tie, the latest.
        scores = _step_scores(votes, 3)
        assert next((step for step, x in enumerate(scores) if x < 0.5), -1) == mode


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("First wrong step: 2\n\nIt adds 12 and 5, and gets", 2),
        ("First wrong step: 2\nFirst wrong step: 1", 2),  # Its last number may go on.
        ("First wrong step: 2\nWait, 12 + 5\nis", None),
        ("Let me see.\nFirst wrong step: 2\nOr perhaps", None),
    ],
)
def test_a_cut_critique_is_read_if_it_opens_with_its_verdict(server, text, step):
    judge = prm_jax.load_judge(in_turn(server, completion(text, 10, "length")))
    (reply,) = prm_jax.score(judge, [B])[0].extra["judge_replies"]
    assert reply["first_wrong_step"] == step and reply["cut"]


def test_an_unreadable_reply_is_a_miss_on_flawed_and_on_clean_solutions(server):
    rows = [dataclasses.replace(x, problem=name) for name in "PQ" for x in (B, OTHER)]
    cut = completion("First wrong step: 0", 10, "length")
    settings = in_turn(server, "First wrong step: 2", "First wrong step: 0", "No idea.", cut)
    scored = prm_jax.score(prm_jax.load_judge(settings), rows)
    figures = prm_jax.evaluate(scored)
    assert [x["value"] for x in figures["first_error"].values()] == [0.5, 0.5, 0.5]
    assert (figures["counts"]["unreadable"], figures["counts"]["judge_tokens"]) == (2, 40)
    assert scored[3].extra["judge_replies"][0]["cut"] and scored[3].score == 0
    again = prm_jax.score(tiny_model(prm_jax.supervision.Readout()), scored)
    assert [one.extra for one in again] == [{}] * 4


@pytest.mark.parametrize(
    "reply, error",
    [
        # SmolLM2-1.7B-Instruct's ways, shortened.
        ("First wrong step: 3\n\nThe calculation in step 3 is incorrect.", 2),
        ("First wrong step: 3.", 2),
        ("First wrong step: $2$, because 12+5 is 17.", 1),
        ("First wrong step: 2 (12+5 is 17)", 1),
        ("First wrong step: 2. But wait", None),
        ("First wrong step: 2.5", None),
        ("First wrong step: 1,200 + 3", None),
        ("First wrong step: 194 ÷ 11 = 17 with a remainder of 9.", None),
        ("First wrong step: Step 2", 1),
        ("First wrong step: 1\nOn reflection:\nFirst wrong step: unclear", None),
        ("First wrong step: 1\r\nIt adds wrongly.", 0),
    ],
)
def test_the_last_verdict_is_read(reply, error):
    assert judge_prompts.critic().first_error(reply, B) == error


def test_an_own_prompt_keeps_its_braces_and_may_ask_for_a_box(server, tmp_path):
    prompt = tmp_path / "prompt.txt"
    prompt.write_bytes("\ufeff{problem}\r\n{steps}\r\nPut the index in \\boxed{}.\r\n".encode())
    settings = in_turn(server, r"\boxed{17}, so \boxed{0}", r"\boxed{-1}")
    rows = [Solution("Is {steps} a set?", ("{0}", "{count}")), OTHER]
    scored = prm_jax.load_judge(settings, JudgeSettings(prompt=str(prompt))).score(rows)
    assert [one.step_scores for one in scored] == [(0, 0), (1, 1)]
    assert server.requests[0][2]["messages"][0]["content"] == (
        "Is {steps} a set?\n<paragraph_0>\n{0}\n</paragraph_0>\n\n"
        "<paragraph_1>\n{count}\n</paragraph_1>\nPut the index in \\boxed{}."
    )


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"prompt": "{problem} First wrong step: N"}, "lacks {steps}"),
        ({"prompt": "{problem} {steps}"}, "must ask for a last line"),
        ({"prompt": "missing.txt"}, "neither a file"),
        ({"kind": "yes_no", "votes": 2}, "would be the same"),
        ({"rationale": True}, "always reasons first"),
        ({"votes": 0}, "1 or more"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        JudgeSettings(**settings)


def test_yes_against_no_on_a_server_asks_once_for_a_shared_step(server):
    replies = likeliest(Yes=0.4, yes=0.2, No=0.2), likeliest(No=0.9, Yes=0.1), likeliest(The=1.0)
    settings = in_turn(server, *replies, likeliest(Yes=0.5))
    first, second = prm_jax.load_judge(settings, JudgeSettings("yes_no")).score([B, OTHER])
    assert first.step_scores == (pytest.approx(0.75), pytest.approx(0.1), None)
    assert first.extra["unreadable"] and first.score == 0
    assert second.score == pytest.approx(0.75) and len(server.requests) == 4
    body = server.requests[1][2]
    assert B.steps[1] in (asked := body["messages"][0]["content"]) and B.steps[2] not in asked
    assert body["chat_template_kwargs"]["enable_thinking"] is False and body["temperature"] == 1


def test_a_rationale_comes_before_each_verdict_and_votes_are_averaged(server):
    said = "<think>Hm.</think>It is 12.", "It is 13.", likeliest(Yes=0.9, No=0.1), likeliest(No=1)
    judge = prm_jax.load_judge(in_turn(server, *said), JudgeSettings("yes_no", 2, True))
    (one,) = judge.score([Solution("P", ("3*4 = 12",))])
    assert one.step_scores == (pytest.approx(0.45),) and one.extra["judge_tokens"] == 22
    assert [reply["score"] for reply in one.extra["judge_replies"]] == pytest.approx([0.9, 0])
    turns = [turn["content"] for turn in server.requests[2][2]["messages"]]
    assert turns[1:] == ["It is 12.", "Is step 1 right? Answer Yes or No."]


def test_steps_may_be_a_list_as_for_a_reward_model(server):
    judge = prm_jax.load_judge(in_turn(server, "First wrong step: 2"))
    assert prm_jax.score(judge, [Solution("P", ["a", "b"])])[0].step_scores == (1, 0)


def test_a_server_that_comes_back_without_probabilities_is_named(server):
    server.faults = [lambda handler: handler.send(500, b"down")]
    judge = prm_jax.load_judge(in_turn(server, "Yes", "Yes"), JudgeSettings("yes_no"))
    with pytest.raises(UserError, match="Use the kind `critic`"):
        judge.score([OTHER])


def test_a_server_without_probabilities_is_named_and_one_without_a_switch_works(server):
    judge = prm_jax.load_judge(in_turn(server, "Yes"), JudgeSettings("yes_no"))
    with pytest.raises(UserError, match="Use the kind `critic`"):
        judge.score([OTHER])
    refusal = rejection("Unknown parameter: chat_template_kwargs")
    server.answer = lambda body: refusal if "chat_template_kwargs" in body else likeliest(Yes=1)
    assert judge.score([OTHER])[0].score == 1
    with pytest.raises(UserError, match="no switch for thinking"):
        prm_jax.sample(server.url, ["P"], 1, SampleSettings(thinking="off"))


def test_local_verdicts_on_a_tree_equal_those_of_each_prompt_alone():
    model = tiny_model()
    judge = prm_jax.load_judge(model, JudgeSettings("yes_no", prompt="{problem} {steps} OK?"))
    no, yes = heads.verdict_tokens(model.renderer.tokenizer)
    for one in judge.score([B, OTHER]):
        for step, score in enumerate(one.step_scores):
            prefix = Solution(one.problem, one.steps[: step + 1])
            asked = judge_prompts.filled("{problem} {steps} OK?", prefix)
            rendered = model.renderer.render(Solution(asked))
            packing = pack([rendered], 128)
            tokens = jax.tree.map(lambda x: x[None], packing.lay_out(packing.rows[0])[0])
            logits = last_logits(model.decoder, model.params, tokens, len(rendered) - 1)
            assert score == pytest.approx(1 / (1 + math.exp(logits[no] - logits[yes])), abs=1e-5)


@jax.jit(static_argnums=0)
def last_logits(decoder, params, tokens, at):
    return heads.token_logits(params, decoder.hidden(params, tokens))[0, at]


@pytest.mark.parametrize(
    "switch, thinking, ending",
    [
        ("{% if enable_thinking is false %}<think></think>{% endif %}", "off", "<think></think>"),
        ("{% if enable_thinking is false %}<think></think>{% endif %}", "on", "<assistant>"),
        ("{% if thinking %}<think>{% endif %}", "on", "<think>"),
        ("{% if thinking %}<think>{% endif %}", "auto", "<assistant>"),
        ("<think>\n", "off", "<think>\n\n</think>\n\n"),
        ("<think>\n", "on", "<think>\n"),
    ],
)
def test_thinking_is_switched_in_the_chat_template(switch, thinking, ending):
    renderer = with_template(switch).renderer
    prompts = ChatPrompts(renderer, thinking=thinking)
    for ids in (prompts.to_reply("Hi"), prompts.to_solve(Solution("Hi"))):
        assert renderer.tokenizer.decode(ids).endswith(ending)
    decided = renderer.tokenizer.decode(prompts.to_decide(["A", "B<|end|>", "C"]))
    assert decided.startswith("<user>A<|end|><assistant>B<|end|><|end|><user>C<|end|>")
    assert decided.count("<think>") == decided.count("</think>")
    assert list(prompts.to_decide(["A", "B<|end|>", "C"])).count(renderer.end_id) == 3


def test_thinking_reaches_a_server_and_is_refused_where_there_is_no_switch(server):
    prm_jax.sample(server.url, ["P"], 1, SampleSettings(thinking="on"))
    assert server.requests[0][2]["chat_template_kwargs"]["enable_thinking"] is True
    with pytest.raises(UserError, match="no switch for thinking"):
        prm_jax.load_generator(with_template(""), SampleSettings(thinking="on"))


def test_a_large_cache_on_a_cpu_gets_fewer_rows(monkeypatch):
    model, token = tiny_model(), 2 * 2 * 2 * 4 * 4  # Bytes of keys and values.
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 4 * 11, "SC_PAGE_SIZE": 100 * token}.get)
    assert [batching._fitting_rows(model, 64, x) for x in (10, 100, 5000)] == [64, 8, 1]


def test_a_slow_models_answers_are_kept_before_its_batch_is_full(monkeypatch):
    model, settings = writer(), SampleSettings(max_tokens=4)
    requests = [batching.Request(model.renderer.prompt("P"), 0, range(3))]
    assert list(map(len, sampler.draw(model, requests, settings, 0))) == [3]
    monkeypatch.setattr(sampler, "_UNSAVED_SECONDS", -1)
    assert list(map(len, sampler.draw(model, requests, settings, 0))) == [1, 1, 1]


def test_a_long_prompt_gets_the_same_answer_at_a_size_between_two_powers(monkeypatch):
    def answer():
        return prm_jax.sample(writer(), ["ab " * 200], 2, SampleSettings(max_tokens=8))

    assert list(map(decoding.padded_length, (300, 513, 769))) == [512, 768, 1024]
    between = answer()
    monkeypatch.setattr(decoding, "_LONG_PROMPT", 4096)
    assert answer() == between


@pytest.fixture
def files(tmp_path):
    prm_jax.write_solutions(tmp_path / "in.jsonl", [B, OTHER])
    return f"--data={tmp_path / 'in.jsonl'}", f"--out={tmp_path / 'out.jsonl'}"


def by_text(body):
    is_wrong = "18" in body["messages"][0]["content"]
    return completion(f"<b>Checked</b>.\nFirst wrong step: {2 * is_wrong}", 10)


def test_the_score_command_with_a_server_and_its_report(cli, server, files, tmp_path):
    server.answer = by_text
    status, out, _ = cli("score", *files, f"--judge_server={server.url}", "--votes=3")
    assert status == 0 and "The judge wrote 60 tokens. Of its 6 answers, 0 were cut" in out
    assert [one.score for one in prm_jax.read(tmp_path / "out.jsonl")] == [0, 1]
    page = tmp_path / "report.html"
    assert cli("report", f"--data={tmp_path / 'out.jsonl'}", f"--out={page}")[0] == 0
    html = page.read_text(encoding="utf-8")
    assert "Critique 3 of 3: step 2 is the first wrong one" in html
    assert "&lt;b&gt;Checked" in html and "<b>Checked" not in html


def test_a_judge_that_answers_nothing_writes_no_file(cli, server, files, tmp_path):
    server.answer = lambda body: completion("")
    flags = f"--judge_server={server.url}", "--judge_server.retries=0"
    status, _, error = cli("score", *files, *flags)
    assert status and "answered none of 2" in error and not (tmp_path / "out.jsonl").exists()


def test_a_judge_labels_as_a_reward_model_does(cli, server, files, tmp_path):
    server.answer = by_text
    flags = "--labeler=reward_model", f"--judge_server={server.url}", "--votes=2"
    figures = json.loads(cli("label", *files, *flags, "--json")[1])
    assert (figures["generated_tokens"], figures["answers"]) == (40, 4)
    assert [one.labels for one in prm_jax.read(tmp_path / "out.jsonl")] == [(1, 0, None), (1, 1)]


def test_a_judge_guides_a_search(cli, server, files, tmp_path):
    def answer(body):
        steps = body["messages"][0]["content"].split("Step 1:")[1].split("\n\nIs step")[0]
        return likeliest(Yes=1 / (2 + steps.count("b")), No=0.5)

    server.answer = answer
    writer().save(tmp_path / "writer")
    flags = f"--generator={tmp_path / 'writer'}", f"--judge_server={server.url}"
    flags += "--judge_kind=yes_no", "--n=4", "--width=2", "--max_tokens=12", "--data_parallel=1"
    status, out, _ = cli("search", *files, *flags, "--json")
    assert status == 0 and json.loads(out)["judge_tokens"] == len(server.requests) > 0
    found = [one for one in prm_jax.read(tmp_path / "out.jsonl") if one.steps]
    for one in found:
        yes = 1 / (2 + np.cumsum([step.count("b") for step in one.steps]))
        assert one.step_scores == pytest.approx(yes / (yes + 0.5))
    assert found


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("", "needs one scorer"),
        ("--model=a --judge=b", "needs one scorer"),
        ("--model=a --votes=2", "--votes would have no effect"),
        ("--judge=a --family=qwen", "--family would have no effect"),
        ("--judge=a --judge_kind=yes_no --max_tokens=9", "writes nothing"),
        ("--judge=./a --votes=2 --temperature=0", "every vote would be the same"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(cli, files, flags, cause):
    status, _, error = cli("score", *files, *flags.split())
    assert status and cause in error
