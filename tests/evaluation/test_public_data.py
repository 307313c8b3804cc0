"""Metrics on public files. With `-s`, these print the figures in docs/reference/evaluation.md."""

import collections
import dataclasses

import pytest

from prm_jax import evaluation
from prm_jax.data.readers import read
from prm_jax.evaluation.baseline import position_length_baseline
from prm_jax.grading import answer_groups, extract_answer, grade
from prm_jax.records import Solution, by_problem


def explanation(column, samples, theirs):
    """Why search-and-learn's choice among `samples` earns other credit than ours."""
    if column == "naive":
        best = [s for s in samples if s.score == max(t.score for t in samples)]
        if extract_answer("\n".join(best[0].steps)) is None:
            return "their last number of an unmarked solution"
        if len({s.correct for s in best}) == 2 and best[0].correct == theirs.correct:
            return "a tie, which they give to the first"
    if column == "maj":
        groups = answer_groups([s.final_answer for s in samples])
        votes = collections.Counter(group for group in groups if group is not None)
        (_, most), (_, second) = votes.most_common(2)
        if most == second and votes[groups[0]] == most and samples[0].correct == theirs.correct:
            return "a tie, which they give to the first"
    return "unexplained"


@pytest.mark.parametrize(
    ("column", "method", "differences"),
    [
        ("naive", evaluation.best_of_n, 6),
        ("maj", evaluation.majority_vote, 1),
        ("weighted", evaluation.weighted_vote, 0),
    ],
)
def test_agrees_with_search_and_learn(public_data, column, method, differences):
    graded, _ = grade(read(public_data / "pools/math500_100x16_beam_scored.jsonl").solutions)
    pools = [samples for _, samples in sorted(by_problem(graded).items())]
    chosen, counts = grade(
        Solution(s.problem, (s.extra[f"pred_{column}@16"],), s.gold_answer) for s, *_ in pools
    )
    ours = method(graded, [16])[:, 0]
    reasons = collections.Counter(
        explanation(column, samples, theirs)
        for samples, theirs, credit in zip(pools, chosen, ours, strict=True)
        if abs(credit - theirs.correct) > 1e-9
    )
    print(f"{column}: ours {ours.sum():.1f}, theirs {counts['right']}, {dict(reasons)}")
    assert "unexplained" not in reasons
    assert reasons.total() == differences


def test_position_and_length_beat_chance_on_prm800k(public_data):
    train = read(public_data / "prm800k/phase1_train_regrouped.jsonl").solutions
    test = read(public_data / "prm800k/phase1_test.jsonl").solutions
    auroc = evaluation.step_auroc([position_length_baseline(train, test)])
    print(auroc)
    assert auroc.low > 0.5


def test_processbench_labels_as_scores_are_perfect(public_data):
    solutions = read(public_data / "processbench/gsm8k.json").solutions
    perfect = [
        dataclasses.replace(s, step_scores=tuple(label or 0.0 for label in s.labels))
        for s in solutions
    ]
    assert evaluation.first_error_metrics(perfect)["f1"].value == 1
