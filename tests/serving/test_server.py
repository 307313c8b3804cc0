import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import prm_jax
from prm_jax import Solution, UserError
from prm_jax.client import ServedScorer
from prm_jax.data.spans import step_spans
from prm_jax.data.steps import cut_steps
from prm_jax.scoring.scorer import SilentJudgeError
from prm_jax.serving.batches import Batches
from prm_jax.supervision import Readout
from tests.mock_server import completion, mock_server
from tests.served import ByLength, ask, served
from tests.tiny import B, tiny_model, writer

ROW = {"problem": "P", "steps": ["a", "bbb"]}


def wait_for_requests(url, count):
    deadline = time.monotonic() + 30
    while ask(url, path="/health")[1]["requests"] != count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_an_address_scores_as_the_model_does_in_every_command(serving, cli, tmp_path):
    tiny_model(Readout()).save(tmp_path / "prm")
    writer().save(tmp_path / "writer")
    url = serving(prm_jax.load_scorer(tiny_model(Readout())))
    rows = [B, Solution(B.problem, (B.steps[0], "x"), labels=(1.0, 1.0)), Solution("P", ("é",))]
    prm_jax.write_solutions(data := tmp_path / "rows.jsonl", rows)
    commands = {
        "score": [],
        "label": ["--labeler=reward_model", "--labeler.soft=true"],
        "search": [f"--generator={tmp_path / 'writer'}", "--n=4", "--max_tokens=16"],
    }
    for command, flags in commands.items():
        found = []
        for model in (url, tmp_path / "prm"):
            out = tmp_path / f"{command}{len(found)}.jsonl"
            assert (
                cli(command, f"--model={model}", f"--data={data}", f"--out={out}", *flags)[0] == 0
            )
            found.append(prm_jax.read(out))
        for ours, theirs in zip(*found, strict=True):
            assert ours.steps == theirs.steps
            values = [x.labels if command == "label" else x.step_scores for x in (ours, theirs)]
            assert values[0] == pytest.approx(values[1], abs=1e-5)
    status, _, error = cli("score", f"--model={url}", f"--data={data}", "--out=x", "--max_length=9")
    assert status == 2 and "Give it to `serve`" in error


def test_a_leaderboard_takes_an_address(serving, tmp_path, blank_figures):
    rows = [Solution(f"P{i}", ("a" * j,), correct=j == 1) for i in range(4) for j in (1, 5)]
    prm_jax.write_solutions(tmp_path / "pool.jsonl", rows)
    keys = {"benchmarks": tmp_path / "pool.jsonl", "models": f"short={serving(ByLength())}"}
    results = prm_jax.run("leaderboard", tmp_path / "run", keys)
    assert 1.0 in [row["value"] for row in results.rows if row["arm"] == "short"]


@pytest.mark.parametrize(
    ("solution", "steps"),
    [
        ("  One.\r\nTwo.\r\n\r\nThré 🙂.\r\n", ["One.\r\nTwo.", "Thré 🙂."]),
        ('["a", "b"]', ['["a", "b"]']),
        ("a\n\na\n\na", ["a", "a", "a"]),
        ("a\r\r\nb\n\n\rc", ["a\r\r\nb", "c"]),
        ("", []),
    ],
)
def test_a_text_is_cut_and_its_spans_point_into_it(serving, solution, steps):
    row = {"problem": "P", "solution": solution, "id": 7, "truncated": True}
    (found,) = ask(serving(ByLength()), [row])[1]["solutions"]
    assert [solution[start:end] for start, end in found["spans"]] == steps
    assert len(found["step_scores"]) == len(steps)
    assert found["id"] == 7 and "truncated" not in found


def test_chats_are_read_and_given_steps_are_kept(serving):
    scorer = ByLength()
    prompt = [{"role": "system", "content": "Be good."}, {"role": "user", "content": "P"}]
    chat = {"problem": prompt, "solution": [{"role": "assistant", "content": "a\nb"}]}
    chat["solution"].append({"role": "tool", "content": "3"})
    first, second = ask(serving(scorer), [chat, ROW])[1]["solutions"]
    assert first["steps"] == ["a", "b"] and scorer.batches[0][0].problem == "P"
    assert second == ROW | {"spans": [[0, 1], [3, 6]], "step_scores": [0.5, 0.25], "score": 0.25}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not JSON"),
        (b"\xff\xff\xff", 400, "not JSON"),
        (b"[" * 1900, 400, "not JSON"),
        (b'{"rows": []}', 400, "must be"),
        ([ROW, {"problem": "P"}], 400, "solutions[1]: `solution`"),
        ([{"problem": " ", "steps": []}], 400, "blank"),
        ([{"problem": "P", "steps": "text"}], 400, "list of texts"),
        ([{"problem": "P", "steps": ["\ud800"]}], 400, "half of a character"),
        ([ROW] * 4, 413, "3 solutions"),
        (b" " * 2001, 413, "2,000 bytes"),
        ([{"problem": "P", "steps": ["fault"]}], 500, "RuntimeError"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_its_cause(serving, body, status, cause):
    url = serving(ByLength(), max_solutions=3, max_bytes=2000)
    found, reply = ask(url, body)
    assert found == status and cause in reply["error"] and "secret" not in reply["error"]
    assert ask(url, [ROW])[0] == 200


@given(st.text("ab1. \r\n$", max_size=30), st.sampled_from(["", "\n", "a", "\r"]))
def test_every_step_of_a_text_has_a_span(text, split):
    steps = cut_steps(text, split)
    found = [text[start:end].replace("\r", "") for start, end in step_spans(text, steps)]
    assert found == [step.replace("\r", "") for step in steps]


def test_a_judge_that_answers_nothing_is_an_error(serving):
    with mock_server(answer=lambda body: completion("")) as server:
        judge = prm_jax.load_judge(prm_jax.ServerSettings(server.url, retries=0))
        status, reply = ask(serving(judge), [ROW])
    assert status == 500 and "answered none" in reply["error"]


def test_a_silent_judge_is_asked_once_for_a_batch():
    asked = []

    class Silent:
        def score(self, solutions):
            asked.append(len(solutions))
            raise SilentJudgeError("It answered none.")

    async def ask_together():
        batches = Batches(Silent(), gather=0.01, characters=1000)
        running = asyncio.create_task(batches.run())
        requests = (batches.score([Solution("P", (step,))]) for step in "abcd")
        replies = await asyncio.gather(*requests, return_exceptions=True)
        running.cancel()
        return replies

    assert [type(x) for x in asyncio.run(ask_together())] == [SilentJudgeError] * 4
    assert asked == [4]


def test_a_body_of_unstated_length_meets_the_limit_too(serving):
    assert ask(serving(ByLength(), max_bytes=2000), iter([b" " * 1500] * 2))[0] == 413


def test_requests_that_wait_share_a_batch_and_a_failing_one_harms_no_other(serving):
    (scorer := ByLength()).go.clear()
    url = serving(scorer)
    with ThreadPoolExecutor(6) as pool:
        replies = [pool.submit(ask, url, [ROW])]
        assert scorer.has_begun.wait(30)
        for steps in ("a", "bb", "fault", "cccc", "ddddddd"):
            replies.append(pool.submit(ask, url, [{"problem": "P", "steps": [steps]}]))
        wait_for_requests(url, 6)
        time.sleep(0.05)  # They are counted before their bodies are read.
        scorer.go.set()
    scores = [x.result()[1].get("solutions", [{}])[0].get("score") for x in replies]
    assert scores == [1 / 4, 1 / 2, 1 / 3, None, 1 / 5, 1 / 8] and len(scorer.batches[1]) == 5


def test_a_large_request_takes_turns_with_a_small_one(serving):
    (scorer := ByLength()).go.clear()
    url = serving(scorer, batch_characters=30)
    large = [{"problem": f"P{i}", "steps": ["a" * (1 + i % 9)]} for i in range(40)]
    with ThreadPoolExecutor(2) as pool:
        reply = pool.submit(ask, url, large)
        assert scorer.has_begun.wait(30)
        pool.submit(ask, url, [ROW])
        wait_for_requests(url, 2)
        time.sleep(0.05)
        scorer.go.set()
    assert "P" in [one.problem for one in scorer.batches[1]] and len(scorer.batches) > 5
    expected = [1 / (2 + i % 9) for i in range(40)]
    assert [row["score"] for row in reply.result()[1]["solutions"]] == expected


def test_a_full_server_refuses_at_once_and_its_client_loses_nothing(serving):
    (scorer := ByLength()).go.clear()
    url = serving(scorer, max_requests=8)
    client = ServedScorer(url)
    with ThreadPoolExecutor(40) as pool:
        replies = [pool.submit(client.score, [Solution("P", ("a" * i,))]) for i in range(40)]
        wait_for_requests(url, 8)
        status, reply = ask(url, [ROW])
        assert status == 503 and "8 requests in hand" in reply["error"]
        scorer.go.set()
    assert [reply.result()[0].score for reply in replies] == [1 / (1 + i) for i in range(40)]
    assert max(map(len, scorer.batches)) <= 8


def test_the_client_keeps_to_the_limits(serving):
    client = ServedScorer(serving(scorer := ByLength(), max_solutions=5, max_bytes=300))
    solutions = [Solution("P", ("é" * i,), extra={"id": i}) for i in range(30)]
    assert client.score(solutions) == scorer.score(solutions)
    with pytest.raises(UserError, match="--max_bytes"):
        client.score([Solution("P", ("a" * 300,))])


def test_the_client_notices_another_model_and_another_kind_of_server():
    with served(ByLength(), "first") as url:
        (client := ServedScorer(url)).score([B])
    with (
        served(ByLength(), "second", port=int(url.rpartition(":")[2])),
        pytest.raises(UserError, match="another model"),
    ):
        client.score([B])
    with mock_server() as server, pytest.raises(UserError, match="not the address"):
        prm_jax.score(server.url, [B])
    with pytest.raises(UserError, match="no credentials") as refusal:
        ServedScorer("http://me:secret@127.0.0.1:1")
    assert "secret" not in str(refusal.value)


def test_a_token_is_checked(serving, monkeypatch):
    monkeypatch.setenv("PRM_JAX_TOKEN", "right")
    url = serving(ByLength())
    assert ask(url, [ROW])[0] == ask(url, [ROW], Authorization="Bearer wróng")[0] == 401
    assert "model" not in ask(url, path="/health")[1]
    assert prm_jax.score(url, [B])[0].score
    monkeypatch.delenv("PRM_JAX_TOKEN")
    with pytest.raises(UserError, match="PRM_JAX_TOKEN"):
        prm_jax.score(url, [B])


def test_no_other_address_is_opened_without_a_token(cli, monkeypatch):
    monkeypatch.delenv("PRM_JAX_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("It would listen."))
    status, _, error = cli("serve", "--model=none", "--host=0.0.0.0")
    assert status == 1 and "needs a token" in error


_SLOW = """
import sys, prm_jax
from tests.served import ByLength

class Slow(ByLength):
    def score(self, solutions):
        print("scoring", flush=True)
        sys.stdin.readline()
        return super().score(solutions)

prm_jax.serve(Slow(), prm_jax.ServeSettings(port=0))
"""


def test_sigterm_finishes_the_requests_in_hand():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PRM_JAX_TOKEN": ""}
    with subprocess.Popen([sys.executable, "-c", _SLOW], env=environment, **pipes) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with ThreadPoolExecutor(1) as pool:
                reply = pool.submit(ask, url, [ROW])
                assert process.stdout.readline() == "scoring\n"
                process.send_signal(signal.SIGTERM)
                while ask(url, path="/health")[0] == 200:
                    time.sleep(0.01)
                assert ask(url, json.dumps({"solutions": [ROW]}))[0] == 503
                process.stdin.close()
            assert reply.result()[1]["solutions"][0]["score"] == 0.25 and process.wait(30) == 0
        finally:
            process.kill()
