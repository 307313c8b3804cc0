import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from prm_jax.errors import UserError
from prm_jax.grading import answer_groups, grade, pool
from prm_jax.records import Solution

UNEQUAL = [
    ("3^{-40}", "3^{-41}"),
    ("3^{-400}", "3^{-401}"),
    ("(1, 3^{-400})", "(1, 3^{-401})"),
    ("3^{-40}x", "3^{-41}x"),
    (".0000672", ".0000671"),
    ("7", r"7\sqrt(3)"),
    (r"\pm 6", "6"),
    ("4:30", "2:30"),
    ("4:30", "2:15"),
    ("(1,2)", "(2,1)"),
    ("-1 1/2", "-1/2"),
    ("2t", "2"),
    ("east", "seat"),
    ("y = 2x + 3", "y = 2x - 3"),
    ("52_8", "52_9"),
    ("1,2", "1.2"),
    (r"\frac{1}{2}", r"\frac{1}{2} \nonsense{"),
    ("R - r", "r - R"),
    (r"\pi R^2", r"\pi r^2"),
    (r"40 \text{ minutes}", r"40 \text{ hours}"),
    ("5 cm", r"5\,\mathrm{m}"),
    (r"\$5", r"5 \text{ cents}"),
    (r"4:30 \text{ p.m.}", r"\text{4:30 a.m.}"),
    (r"6 \text{ miles per hour}", r"6 \text{ miles per minute}"),
    ("(3,8)", "y=3, x=8"),
    ("(1,2,3)", r"z=1, y=2 \text{ and } x=3"),
    (r"\{0,4\}", "(0,4)"),
    (r"\left\{1,2,3\right\}", "(1,2,3)"),
    ("3", r"3 \text{ million}"),
    ("3", r"3 \text{ hours } 20 \text{ minutes}"),
    ("5", r"5 \text{ or more}"),
    ("0", r"\text{not } 0"),
    ("2", r"2\mathrm{i}"),
    ("2", "2 xy"),
    ("0.4", r"0.\overline{4}"),
    ("(2, 5]", r"2 \le x < 5"),
    (r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}", "(2, 1)"),
    ("B", r"\text{(C) } 14"),
    ("B", r"\text{(B) or (C)}"),
    (r"f(x)=cx \text{ for any real } c", r"f(x)=cx \text{ for any integer } c"),
    (r"12.5\%", r"0.125\%"),
    ("3", r"3 \text{ or } 4"),
]
EQUAL = [
    (r"\text{27}", "27"),
    (r"\dfrac{3}{4}", "0.75"),
    (r"12,\!500", "12500"),
    (r"\sqrt{8}", r"2\sqrt2"),
    ("-1 1/2", "-3/2"),
    ("1/3", "0.333333"),
    ("x=5", "5"),
    (r"90^\circ", "90"),
    (r"50\%", "50"),
    (r"\$18.90", "18.9"),
    ("5 m", "5"),
    ("(x+1)^2", "x^2+2x+1"),
    ("a + b + c", "c + b + a"),
    (r"\text{east}", "East"),
    (r"\text{east}", "east"),
    (r"\text{odd}", "odd"),
    ("y = 2x + 3", "3 + 2x"),
    ("y = 2x", "2x = y"),
    ("x + y = 1", "y = 1 - x"),
    (r"\sin^2 x", r"1 - \cos^2 x"),
    ("1, -2", "-2, 1"),
    (r"(1, \frac{9}{2})", "(1, 4.5)"),
    (r"(2, \infty)", r"\left(2,\infty\right)"),
    ("1 + 2i", "2i + 1"),
    ("4.5e3", r"4.5 \times 10^{3}"),
    ("2.5E-3", "0.0025"),
    ("2e-1", "-1 + 2e"),
    (r"6\pi", "6pi"),
    (r"6\pi", "6π"),
    (r"3\sqrt{13}", "3√13"),
    (r"2\sqrt{3}", "2*sqrt(3)"),
    (r"\frac{4}{9}", r"0.\overline{4}"),
    (r"\frac{7}{6}", r"1.1\overline{6}"),
    (r"\frac{1}{7}", r"0.\dot{1}4285\dot{7}"),
    ("2.25", "2¼"),
    ("x^2", "x²"),
    ("42", "４２"),
    ("-3", "−3"),
    ("3", r"3^{\text{rd}}"),
    ("12", r"12\text{th grade}"),
    ("4", r"\mbox{four}"),
    (r"12.5\%", "12.5"),
    (r"12.5\%", r"\frac{1}{8}"),
    ("(2, 5]", r"2 < x \le 5"),
    (r"[3, \infty)", r"x \geq 3"),
    (r"(-\infty, 1) \cup (2, \infty)", r"x < 1 \text{ or } x > 2"),
    (r"\begin{pmatrix} 1 \\ -2 \\ 3 \end{pmatrix}", "(1, -2, 3)"),
    (r"\begin{bmatrix} \frac{1}{2} \\ 2 \end{bmatrix}", r"\langle 0.5, 2 \rangle"),
    ("B", r"\text{(B) } 14"),
    ("14", r"\textbf{(B)}\ 14"),
    (r"\text{(B)}", "B. 14"),
    (
        r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}",
        r"\begin{pmatrix} 1 & 2 \\[6pt] 3 & 4 \end{pmatrix}",
    ),
    ("g(x)=ax", r"g(x)=ax \text{ for any real } a"),
    ("f(x)=x+c", r"f(x)=x+c, \quad c \in \mathbb{R}"),
    ("(8,3)", "y=3, x=8"),
    ("2R + r", "r + 2R"),
    (r"15 \mbox{ cm}^2", r"15 \text{ square centimeters}"),
    (r"12\pi", r"12\pi \text{ inches/second}"),
    ("30, 150", r"150^\circ, 30^\circ"),
    ("3000000", r"3 \text{ million}"),
    (r"\frac{1}{2}", r"\frac{1}{2} \text{ or } 0.5"),
    ("0, 4", r"\{4, 0\}"),
]


def answering(gold, *answers):
    return [Solution("p", (rf"So $\boxed{{{answer}}}$.",), gold) for answer in answers]


def verdicts(gold, *answers):
    return [solution.correct for solution in grade(answering(gold, *answers))[0]]


@pytest.mark.parametrize(("a", "b"), UNEQUAL)
def test_wrong_answers_are_rejected(a, b):
    assert verdicts(a, b) == verdicts(b, a) == [False]
    assert sorted(answer_groups([a, b])) == [0, 1]


@pytest.mark.parametrize(("a", "b"), EQUAL)
def test_right_answers_are_accepted(a, b):
    assert verdicts(a, b) == verdicts(b, a) == [True]
    assert answer_groups([a, b]) == [0, 0]


def test_fills_answers_and_counts_verdicts():
    texts = ["The answer is 1,250.", "The answer is -3.", "1000 + 250 = 1250."]
    graded, counts = grade(Solution("p", (text,), "1250", extra={"id": 1}) for text in texts)
    assert [(s.final_answer, s.correct) for s in graded] == [
        ("1,250", True),
        ("-3", False),
        (None, False),
    ]
    assert counts == {"right": 1, "wrong": 1, "answerless": 1, "undecided": 0}
    assert all(s.extra == {"id": 1} for s in graded)


def test_a_given_answer_stands_and_gold_may_be_a_worked_solution():
    solution = Solution("p", ("The answer is 3.",), "2 + 2 = 4\n#### 4", final_answer=r"\boxed{4}")
    assert grade([solution])[0][0].correct


@pytest.mark.parametrize("gold", [None, " "])
def test_a_missing_gold_answer_is_refused(gold):
    with pytest.raises(UserError, match="pool.jsonl:7: no gold answer"):
        grade([Solution("p", ("The answer is 3.",), gold, origin="pool.jsonl:7")])


def test_plain_numbers_need_no_worker(monkeypatch):
    monkeypatch.setattr(pool, "call", None)
    assert verdicts("18", "18", "018", "18.0", "-18", "1" * 5000) == [True] * 3 + [False] * 2
    assert answer_groups(["7", None, "-7", "07", "1,000", "1000"]) == [0, None, 1, 0, 2, 2]


def test_a_calculation_votes_with_its_result():
    assert answer_groups(["5", "7 - 2 = 5", "x = 2 + 3 = 5", "6"]) == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("named", "bare"),
    [
        (r"x = \pm 2", "2, -2"),
        (r"x \in [-2,7]", "[-2, 7]"),
        ("(a,b) = (-1,-1)", "(-1, -1)"),
        (
            r"A = \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}",
            r"\begin{pmatrix}1&2\\3&4\end{pmatrix}",
        ),
    ],
)
def test_a_named_set_interval_tuple_or_matrix_votes_with_the_bare_one(named, bare, caplog):
    assert answer_groups([named, bare]) == [0, 0]
    assert "undecided" not in caplog.text


def test_equivalent_equations_vote_together():
    assert answer_groups(["y=2x+3", "2x - y + 3 = 0", "y=2x+4"]) == [0, 0, 1]


@pytest.mark.parametrize(
    "form",
    [r"(-\infty, {0}] \cup [{1}, \infty)", "y = {0}x + {1}", "{0} < t < {1}", r"\text{{plan {0}}}"]
    + ["a^2 > {0}b + {1}", "f({0}) + g({1})", r"\sin({0}) + {1}"],
)
def test_a_vote_compares_few_pairs_of_distinct_answers(form, monkeypatch):
    calls, call = [], pool.call
    monkeypatch.setattr(
        pool, "call", lambda *given, **more: calls.append(1) or call(*given, **more)
    )
    answers = [form.format(j, j + 5) for j in range(2, 34)]
    assert sorted(answer_groups(answers)) == list(range(32))
    assert len(calls) <= 2 * len(answers)


def test_an_answer_whose_comparison_times_out_is_tried_once(monkeypatch):
    compared = []
    monkeypatch.setattr(
        pool, "call", lambda name, *pair, **_: [0.0] if len(pair) < 2 else compared.append(pair)
    )
    answers = [rf"\Gamma({j})" for j in range(10, 20)]
    assert len(set(answer_groups(answers))) == 10
    assert sorted(second for _, second in compared) == answers[1:]


@pytest.mark.parametrize("form", ["{}", r"\frac{{1}}{{{}000000}}", r"10^{{200}}\cdot10^{{{}}}"])
def test_equal_answers_vote_together_among_many_that_are_close(form):
    answers = [form.format(10**6 + j if "^" not in form else 200 + j) for j in range(40)]
    groups = answer_groups([*answers, "{" + answers[-1] + "}"])
    assert len(set(groups)) == 40 and groups[-1] == groups[-2]


def test_groups_ignore_row_order():
    answers = ["x=1", "1", "y=1", r"\frac12", "0.5", None, "2"]
    assert answer_groups(answers) == answer_groups(answers[::-1])[::-1] == [0, 0, 0, 2, 2, None, 1]


def test_answers_that_hang_are_undecided_even_from_a_thread(caplog):
    answers = ["7^{7^{7^{7}}}", "(10^{8})!", "{" * 3000 + "5" + "}" * 3000, "4", r"\frac{8}{2}"]
    with ThreadPoolExecutor() as executor:
        graded, counts = executor.submit(grade, answering("4", *answers), 0.5).result()
    assert [s.correct for s in graded] == [False, False, False, True, True]
    assert [s.extra for s in graded[:2]] == [{"undecided": True}] * 2
    assert counts["undecided"] == caplog.text.count("undecided whether") >= 2
    assert sum(counts.values()) == 5


def test_answers_may_come_from_an_iterator():
    assert answer_groups(iter(["2", None, "2.0"])) == [0, None, 0]


def test_a_gold_answer_that_is_not_text_is_refused():
    with pytest.raises(UserError, match="must be text, not 42"):
        grade([Solution("p", ("The answer is 42.",), 42)])


def test_an_answer_that_hangs_votes_alone(caplog):
    assert answer_groups(["4", "7^{7^{7^{7}}}", r"\frac82", "x"]) == [0, 2, 0, 1]
    assert caplog.text.count("undecided") == 1


def test_a_starved_worker_changes_no_verdict():
    assert pool.call("equal", "2", "4/2")
    worker = pool._idle[-1].process.pid
    os.kill(worker, signal.SIGSTOP)
    threading.Timer(1.0, os.kill, (worker, signal.SIGCONT)).start()
    assert grade(answering("2", "6/3"), cpu_seconds=0.5)[1]["right"] == 1


def test_results_are_cached(monkeypatch):
    assert verdicts("2", "8/4") == [True]
    monkeypatch.setattr(pool, "_take_worker", None)
    assert verdicts("2", "8/4") == [True]


def test_model_text_is_never_run(tmp_path):
    """Run as a script with no `__main__` guard, which a worker must not run again."""
    (tmp_path / "script.py").write_text(
        """
import sys
from prm_jax import evaluation, grading, records
texts = ['len("abc")', 'open("canary.txt","w")', '6/2']
solutions = [records.Solution("p", (), "3", final_answer=text) for text in texts]
print([s.correct for s in grading.grade(solutions)[0]], grading.answer_groups(texts))
print({"jax", "math_verify", "sympy"} & set(sys.modules))
"""
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    output = subprocess.check_output(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, text=True
    )
    assert output == "[False, False, True] [1, 2, 0]\nset()\n"
    assert os.listdir(tmp_path) == ["script.py"]


def test_a_worker_that_cannot_start_is_an_error_and_no_verdict(tmp_path, monkeypatch):
    (tmp_path / "math_verify.py").write_text("raise ImportError('not installed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(pool, "_idle", [])
    with pytest.raises(UserError, match="needs math-verify.*not installed"):
        verdicts("1", r"\sqrt{17/17}")
