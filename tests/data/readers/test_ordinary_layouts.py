"""The layouts of TRL, verl, RLHFlow and OpenRLHF, and what people do with labels and scores."""

import pytest

from prm_jax.errors import UserError
from prm_jax.records import Solution


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def only(dataset):
    (one,) = dataset.solutions
    return one.problem, one.steps, one.labels


SYSTEM = [{"role": "system", "content": "Be brief."}]
STEPS = ("Step 1: 2+3=5", "Step 2: 5*2=11")
LABELLED = ("What is (2+3)*2?", STEPS, (1, 0))
CONVERSATION = chat(f"{LABELLED[0]} {STEPS[0]}", "+", STEPS[1], "-")
TAGGED = "What is (2+3)*2? Step 1: 2+3=5 ки\nStep 2: 5*2=11 ки"


@pytest.mark.parametrize(
    "prompt",
    [
        chat("P"),
        SYSTEM + chat("P"),
        [{"role": "user", "content": [{"type": "text", "text": "P"}]}],
        str(chat("P")),
    ],
)
def test_a_prompt_as_chat_messages(read_rows, prompt):
    row = {"prompt": prompt, "completions": ["a", "b"], "labels": [True, False]}
    assert only(read_rows(row)) == ("P", ("a", "b"), (1, 0))
    assert only(read_rows({"prompt": prompt})) == ("P", (), None)


def test_a_prompt_of_several_turns_loses_none(read_rows):
    assert only(read_rows({"prompt": chat("P", "4", "Sure?")}))[0] == "P\n\n4\n\nSure?"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": SYSTEM + chat("P", "a\n\nb")},
        {"conversations": [{"from": "human", "value": "P"}, {"from": "gpt", "value": "a\nb"}]},
        {"prompt": chat("P"), "completion": [{"role": "assistant", "content": "a\nb"}]},
        {"prompt": "P", "completion": "a\nb"},
    ],
)
def test_a_chat_with_its_reply(read_rows, row):
    assert only(read_rows(row)) == ("P", ("a", "b"), None)


def test_verl(read_rows):
    row = {
        "data_source": "openai/gsm8k",
        "prompt": chat("P"),
        "reward_model": {"style": "rule", "ground_truth": "72"},
        "extra_info": {"answer": "So.\n#### 72", "question": "P"},
    }
    assert [(x.problem, x.gold_answer) for x in read_rows(row).solutions] == [("P", "72")]
    pool = read_rows(row | {"responses": ["71", "72"]}).solutions
    assert [(x.steps, x.gold_answer) for x in pool] == [(("71",), "72"), (("72",), "72")]


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": CONVERSATION},
        {"messages": SYSTEM + chat(LABELLED[0]) + chat(STEPS[0], "+", STEPS[1], " -")},
        {"conversations": [x | {"role": f" {x['role']} ".title()} for x in CONVERSATION]},
        {"input": TAGGED, "value": ["+", "-"]},
        {"input": TAGGED, "label": ["+", "-"]},
        {"input": TAGGED, "label": "['+', '-']"},
        {"text": TAGGED.removesuffix(" ки"), "labels": [1, 0]},
        {"question": LABELLED[0], "input": TAGGED, "label": "+-"},
        {"problem": LABELLED[0], "solution": " ки ".join(STEPS) + " ки", "labels": [1, 0]},
        {"question": LABELLED[0], "steps": STEPS, "label": [1, 0]},
        {"problem": LABELLED[0], "response": "\n".join(STEPS), "step_labels": [1, 0]},
    ],
)
def test_steps_with_their_labels(read_rows, row):
    assert only(read_rows(row)) == LABELLED


@pytest.mark.parametrize("problem", ["Tom has 2. How many?", "Find $x.$", "Add 2.5 and 3"])
def test_a_first_turn_without_a_step_number_is_parted_with_a_note(read_rows, problem):
    gap = " " if problem[-1] in "?$" else "\n"
    dataset = read_rows({"conversations": chat(f"{problem}{gap}Add. Then stop.", "+", "b", "-")})
    assert (dataset.format, only(dataset)) == (
        "rlhflow",
        (problem, ("Add. Then stop.", "b"), (1, 0)),
    )
    assert any("without 'Step 1:'" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("row", "blank"),
    [
        ({"input": TAGGED, "value": ["+", "-"]}, {"input": "", "value": []}),
        ({"conversations": CONVERSATION}, {"conversations": SYSTEM}),
    ],
)
def test_a_row_without_any_text_is_skipped_and_counted(read_rows, row, blank):
    dataset = read_rows(row, blank)
    assert (only(dataset), dataset.skipped) == (LABELLED, {"rows without any text": 1})


def test_math_shepherd_keeps_a_row_without_a_step_number(read_rows):
    row = {"input": "How many? Add. ки\nb ки", "label": "How many? Add. +\nb -"}
    assert only(read_rows(row)) == ("How many?", ("Add.", "b"), (1, 0))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"conversations": chat("P? a", "+", "b", "fine")}, "step 2 is not a user's turn with a"),
        ({"input": TAGGED, "value": ["+"]}, "2 steps but 1 labels"),
    ],
)
def test_labels_that_do_not_line_up(read_rows, row, cause):
    with pytest.raises(UserError, match=f"data.jsonl:1: .*{cause}"):
        read_rows(row)


def test_rlhflows_test_sets(read_rows):
    dataset = read_rows({"prompt": "P", "answers": ["a ки\nb ки", "c"], "label": [0, 1]})
    assert dataset.solutions == [
        Solution("P", ("a", "b"), correct=False),
        Solution("P", ("c",), correct=True),
    ]


@pytest.mark.parametrize("nothing", [None, "N/A", "none", "", float("nan")])
@pytest.mark.parametrize("key", ["first_error", "label"])
def test_nothing_for_no_first_error(read_rows, key, nothing):
    row = {"problem": "P", "steps": ["a", "b", "c"]}
    dataset = read_rows(row | {key: 2}, row | {key: nothing})
    assert [one.labels for one in dataset.solutions] == [(1, 1, 0), (1, 1, 1)]


def test_blank_first_errors_can_come_first(read_rows):
    row = {"problem": "P", "steps": ["a", "b", "c"]}
    blanks = [row | {"label": None}, row | {"label": "N/A"}]
    dataset = read_rows(*blanks, row | {"label": 2})
    assert [one.labels for one in dataset.solutions] == [(1, 1, 1), (1, 1, 1), (1, 1, 0)]
    assert [one.labels for one in read_rows(*blanks).solutions] == [None, None]


@pytest.mark.parametrize(
    "keys",
    [
        {"solution": "a\nb", "label": ["algebra", "easy"]},
        {"steps": ["a"], "label": "[2, 5]"},
        {"completions": ["a", "b"], "label": [1, 0]},
    ],
)
def test_other_lists_called_label_are_no_step_labels(read_rows, keys):
    solution = read_rows({"problem": "P"} | keys).solutions[0]
    assert (solution.labels, solution.extra) == (None, {"label": keys["label"]})


def test_lm_evals_repeats_are_samples(read_rows):
    row = {"doc": {"question": "P"}, "target": "3", "resps": [["a\nb", "c"]]}
    dataset = read_rows(row, columns="problem=doc.question")
    assert [one.steps for one in dataset.solutions] == [("a", "b"), ("c",)]


def test_an_index_into_a_text_counts_its_paragraphs_or_its_numbered_steps(read_rows):
    row = {"problem": "P", "solution": "We have\n\n\\[ x \\]\n\nSo\n\nDone", "first_error": 2}
    dataset = read_rows(row, row | {"first_error": -1})
    assert [one.labels for one in dataset.solutions] == [(1, 1, 0, None), (1, 1, 1, 1)]
    unclear = row | {"solution": "Go.\n\nStep 1: a\nStep 2: b\n\nDone"}
    with pytest.raises(UserError, match="data.jsonl:1: which step `first_error` means .*--split"):
        read_rows(unclear)
    assert read_rows(unclear, split="\n\n").solutions[0].labels == (1, 1, 0)
    numbered = row | {"solution": "Step 1: a\nStep 2: b\n\nDone", "first_error": 1}
    assert read_rows(numbered).solutions[0].labels == (1, 0, None)


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("We have\n\n\\[ x \\]\n\nSo", ("We have", "\\[ x \\]", "So")),
        ("We have\n\n\\[ x \\]\n\nSo", ("We have\n\n\\[ x \\]", "So")),
        ("Step 1: a\nStep 2: b\n\nSo", ("Step 1: a", "Step 2: b", "So")),
    ],
)
@pytest.mark.parametrize("key", ["labels", "step_scores"])
def test_a_text_is_cut_as_it_was_labelled_or_scored(read_rows, key, text, steps):
    assert only(read_rows({"problem": "P", "solution": text, key: [1] * len(steps)}))[1] == steps


def test_step_rewards_are_kept_as_they_are(read_rows):
    row = {"problem": "P", "steps": ["a", "b"]}
    dataset = read_rows(row | {"step_rewards": [0.5, 1]}, row | {"step_rewards": [-2.5, 7]})
    assert [one.step_scores for one in dataset.solutions] == [(0.5, 1), (-2.5, 7)]
    pool = read_rows({"problem": "P", "completions": ["a\nb"], "scores": [[3, -100]]})
    assert pool.solutions[0].step_scores == (3, None)


@pytest.mark.parametrize(
    "keys",
    [
        {"labels": [1, 0, 0], "step_scores": [0.75, 0.5]},
        {"first_error": 1, "step_scores": [0.25, 0.75]},
        {"step_scores": [0.75, 0.25]},
        {"step_scores": [0.25, -3]},
    ],
)
def test_scores_that_stop_at_the_first_error(read_rows, keys):
    (solution,) = read_rows({"problem": "P", "steps": ["a", "b", "c"]} | keys).solutions
    assert solution.step_scores == (*keys["step_scores"], None)


@pytest.mark.parametrize("keys", [{"labels": [1, 1, 0]}, {"first_error": -1}, {}])
def test_scores_that_stop_anywhere_else_are_refused(read_rows, keys):
    with pytest.raises(UserError, match="data.jsonl:1: 3 steps but 2 step_scores"):
        read_rows({"problem": "P", "steps": ["a", "b", "c"], "step_scores": [1, 0.75]} | keys)


def test_gsm8k_has_a_step_a_line_even_with_a_blank_line(read_rows):
    assert only(read_rows({"question": "P", "answer": "a\n\nb\n#### 1"}))[1] == ("a", "b", "#### 1")
