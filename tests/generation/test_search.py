import dataclasses

import jax
import numpy as np
import pytest

import prm_jax
from prm_jax.data.packing import Tokens
from prm_jax.data.rendering import Renderer, Template
from prm_jax.errors import UserError
from prm_jax.generation import decoding
from prm_jax.generation.end_tokens import ENDED, step_automaton
from prm_jax.generation.sampler import SampleSettings
from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from prm_jax.records import Problem, Solution
from prm_jax.scoring.scorer import ScoreSettings, score
from prm_jax.searching.search import search
from prm_jax.searching.selection import Beam, SearchSettings, run_rounds
from prm_jax.searching.steps import LocalBeams
from tests.model import vocabularies
from tests.tiny import tiny_model, with_limit, writer


def scripted(children, scores, problems=1, **settings):
    """Steps are letters, and cost a token each. A capital finishes, and `?` is cut short."""
    settings = SearchSettings(**{"n": 4, "width": 2} | settings)
    paths = dict.fromkeys(range(problems * settings.n), "")
    unused = [{path: iter(steps) for path, steps in children.items()} for _ in range(problems)]

    def grow(parents):
        nonlocal paths
        paths = {
            row: paths[parent] + next(unused[parent // settings.n][paths[parent]])
            for row, parent in parents.items()
        }
        return {row: Beam(tuple(path), status(path), len(path), 1) for row, path in paths.items()}

    def status(path):
        return "unfinished" if path[-1] == "?" else "finished" if path[-1].isupper() else "open"

    def score_steps(beams):
        scored = [tuple(scores.get(step, 0.5) for step in one.steps) for one in beams]
        return [dataclasses.replace(x, step_scores=y) for x, y in zip(beams, scored, strict=True)]

    def outcome(one):
        return "".join(one.steps), "unfinished" if "unfinished" in one.extra else "finished"

    groups = run_rounds(grow, score_steps, [Solution("P")] * problems, settings)
    return [(dict(map(outcome, group)), group[0].extra["search_tokens"]) for group in groups]


def finished(*paths):
    return dict.fromkeys(paths, "finished")


TWO_STEPS = {"": "abcd", "a": "EF", "b": "GH", "c": "IJ", "d": "KL"}
FIRST_SCORES = {"a": 0.8, "b": 0.9, "c": 0.1, "d": 0.2}


def test_beam_search_keeps_the_best_of_all_and_dvts_the_best_of_each_tree():
    beam, dvts = (scripted(TWO_STEPS, FIRST_SCORES, 2, method=name) for name in ("beam", "dvts"))
    assert beam == [(finished("bG", "bH", "aE", "aF"), 8)] * 2
    assert dvts == [(finished("bG", "bH", "dK", "dL"), 8)] * 2


@pytest.mark.parametrize(
    ("prefix_score", "kept"),
    [("last", ["be", "bf"]), ("minimum", ["be", "ag"]), ("product", ["ag", "ah"])],
)
def test_the_prefix_score_decides_what_is_kept(prefix_score, kept):
    # Last: be .6, bf .55, ag .52, ah .45. Minimum: be .5, bf .5, ag .52. Product: ag .468, ah .405.
    scores = {"a": 0.9, "b": 0.5, "c": 0.1, "d": 0.1, "e": 0.6, "f": 0.55, "g": 0.52, "h": 0.45}
    children = {"": "abcd", "a": "gh", "b": "ef"} | dict.fromkeys(["ag", "ah", "be", "bf"], "XY")
    expected = finished(*(path + last for path in kept for last in "XY"))
    assert scripted(children, scores, prefix_score=prefix_score) == [(expected, 12)]


def test_a_beam_that_ends_keeps_one_place_and_is_not_copied():
    # Three places are left after Z, two for b and one for a; then two, both for bf.
    children = {"": "abZd", "b": "ef", "a": "?", "bf": "XY"}
    expected = finished("Z", "bfX", "bfY") | {"a?": "unfinished"}
    assert scripted(children, FIRST_SCORES | {"f": 0.6}) == [(expected, 4 + 3 + 2)]


def test_beams_still_open_in_the_last_round_are_unfinished():
    expected = finished("Z") | dict.fromkeys("abd", "unfinished")
    assert scripted({"": "abZd"}, {}, max_steps=1) == [(expected, 4)]


@pytest.mark.parametrize("bad", [{"n": 6}, {"width": 0}, {"method": "mcts"}, {"prefix_score": "x"}])
def test_impossible_settings_are_refused(bad):
    with pytest.raises(UserError, match=next(iter(bad))):
        SearchSettings(**bad)


@pytest.mark.parametrize(
    ("tokenizer", "delimiter", "tokens"),
    [
        (vocabularies.byte_level, "\n\n", ["a", "Ċ", "b", "Ċ", "Ċ"]),
        (vocabularies.byte_level, "\n\n", ["a", ".ĊĊ"]),
        (vocabularies.byte_level, "\n\n", [".Ċ", "ĊĊ"]),
        (vocabularies.byte_level, "\n\n", ["ĊĊ", "Ġ", "ĊĊ", "a", "ĊĊ"]),  # A step needs text.
        (vocabularies.byte_level, "aab", ["x", "a", "a", "a", "b"]),
        (vocabularies.byte_level, "к", ["a", "Ð", "¸", "Ð", "º"]),  # The bytes of и, then of к.
        (vocabularies.sentencepiece, " ки", ["a", "ки", "a", "▁ки"]),
        (vocabularies.sentencepiece, "\n", ["a", "<0x0A>"]),
    ],
)
def test_a_step_ends_at_its_delimiter_however_that_is_tokenised(tokenizer, delimiter, tokens):
    tokenizer = tokenizer()
    renderer = Renderer(tokenizer, Template(delimiter=delimiter))
    automaton, state = step_automaton(renderer, len(tokenizer) + 3), 0
    for token in tokenizer.convert_tokens_to_ids(tokens):
        assert state != ENDED
        state = automaton[state, token]
    assert state == ENDED


SEARCH = SearchSettings(n=4, width=2, max_steps=4, max_step_tokens=8)
SAMPLING = SampleSettings(max_tokens=16, batch_size=12)
EVERY_ROW = {row: row for row in range(12)}
SCORING = ScoreSettings(row_length=64)
PROBLEMS = [Problem("A longer one", "1"), Problem("B", "2"), Problem("C?", "3")]


@pytest.fixture(scope="module")
def guide():
    """A reward model with another tokenizer and delimiter than the generator's."""
    renderer = Renderer(vocabularies.byte_level(), Template(delimiter=" $"))
    return dataclasses.replace(tiny_model(Readout()), renderer=renderer)


def test_branched_caches_give_what_a_fresh_pass_gives():
    model, rng = writer(), np.random.default_rng(0)
    prompts = [model.renderer.prompt(problem.text) for problem in PROBLEMS]
    grower = LocalBeams(model, prompts, range(3), SEARCH, SAMPLING, seed=0)
    parents, ids, hidden, steps = EVERY_ROW, [], [], set()
    compiled = decoding.decode._cache_size()
    for _ in range(4):
        before = {row: len(grower.ids[parent]) for row, parent in parents.items()}
        beams = grower.grow(parents)
        assert all(beam.new_tokens == len(grower.ids[r]) - before[r] for r, beam in beams.items())
        open_rows = [row for row, beam in beams.items() if beam.status == "open"]
        ids += [np.concatenate([prompts[row // 4], grower.ids[row]]) for row in open_rows]
        hidden += list(np.asarray(grower.state.hidden)[open_rows])
        steps |= {len(beams[row].steps) for row in open_rows}
        by_problem = [[row for row in open_rows if row // 4 == p] for p in range(3)]
        parents = {row: rng.choice(rows) for row in range(12) if (rows := by_problem[row // 4])}
    assert steps == {1, 2, 3, 4}
    assert decoding.decode._cache_size() <= compiled + 1
    padded = np.stack([np.pad(one, (0, 32 - len(one))) for one in ids])
    positions = np.broadcast_to(np.arange(32), padded.shape)
    tokens = Tokens(padded, positions, np.full_like(positions, 32))
    fresh = np.asarray(jax.jit(model.decoder.hidden)(model.params, tokens))
    expected = [row[len(one) - 1] for row, one in zip(fresh, ids, strict=True)]
    np.testing.assert_allclose(hidden, expected, atol=1e-5)


def test_a_search_is_scored_as_its_text_is(guide):
    found = search(writer(), guide, PROBLEMS, SEARCH, SAMPLING, SCORING)
    assert [one.gold_answer for one in found] == list("111122223333")
    assert 0 < sum("unfinished" in one.extra for one in found) < len(found)
    for ours, alone in zip(found, score(guide, found, SCORING), strict=True):
        assert ours.step_scores == pytest.approx(alone.step_scores, abs=1e-5)
        assert ours.score == pytest.approx(alone.score * ("unfinished" not in ours.extra), abs=1e-5)
    for first in (0, 4, 8):
        scores = [one.score for one in found[first : first + 4]]
        assert scores == sorted(scores, reverse=True)


def test_a_width_of_one_prunes_nothing_and_so_costs_its_solutions_tokens(guide):
    settings = dataclasses.replace(SEARCH, width=1, method="dvts")
    found = search(writer(), guide, PROBLEMS, settings, SAMPLING, SCORING)
    for first in (0, 4, 8):
        own = [one.extra["generated_tokens"] for one in found[first : first + 4]]
        assert sum(own) == found[first].extra["search_tokens"]
        assert max(own) <= SAMPLING.max_tokens


def test_results_depend_on_the_seed_and_not_on_the_batch_or_the_mesh(guide):
    def found(seed=0, batch_size=12, **mesh):
        sampling = dataclasses.replace(SAMPLING, batch_size=batch_size)
        solutions = search(writer(**mesh), guide, PROBLEMS, SEARCH, sampling, SCORING, seed)
        return [(one.steps, one.extra) for one in solutions]

    assert found(batch_size=4, data=2) == found() != found(seed=1)


def test_ending_after_a_step_has_the_probability_that_sampling_gives_it():
    """A model without context that draws `a`, a newline and the end token equally often."""
    model = writer()
    ids = [*model.renderer.template_ids("a\n"), model.renderer.end_id]
    kernel = np.zeros(model.params["lm_head/kernel"].shape, np.float32)
    kernel[0], kernel[0, ids] = -20, 0
    head = model.decoder.runtime.place({"lm_head/kernel": kernel})
    model = dataclasses.replace(model, params=model.params | head)
    ended, after = [], []
    for seed in range(100):
        grower = LocalBeams(
            model, [model.renderer.prompt("B")] * 3, range(3), SEARCH, SAMPLING, seed
        )
        beams = grower.grow(EVERY_ROW)
        ended += [ids[2] in own for own in grower.ids if own[:2] == (ids[0], ids[1])]
        lengths = {row: beam.tokens for row, beam in beams.items() if beam.status == "open"}
        grower.grow({row: row for row in lengths})
        after += [grower.ids[row][length] for row, length in lengths.items()]
    assert np.mean(ended) == pytest.approx(1 / 3, abs=0.12)
    assert set(after) == set(ids[:2])
    assert after.count(ids[0]) / len(after) == pytest.approx(1 / 2, abs=0.1)


def test_no_beam_grows_past_the_generators_context(guide):
    found = search(with_limit(writer(), max_positions=5), guide, PROBLEMS[1:2], SEARCH, SAMPLING)
    assert max(one.extra["generated_tokens"] for one in found) == 5 - len("B\n")


def test_each_model_must_be_of_its_kind(guide):
    with pytest.raises(UserError, match="cannot generate"):
        search(guide, guide, PROBLEMS, SEARCH)
    with pytest.raises(UserError, match="no reward head"):
        search(tiny_model(), tiny_model(), PROBLEMS, SEARCH)


class Counting:
    """A scorer whose step score is the share of one letter in the step."""

    def __init__(self, letter):
        self.letter = letter

    def score(self, solutions):
        shares = [tuple(x.count(self.letter) / len(x) for x in one.steps) for one in solutions]
        return [
            dataclasses.replace(one, step_scores=scores, score=min(scores, default=0))
            for one, scores in zip(solutions, shares, strict=True)
        ]


def test_any_scorer_steers_the_search():
    def share_of_a(letter):
        found = prm_jax.search(writer(), Counting(letter), list("PQRSTUVWX"), SEARCH, SAMPLING)
        kept = "".join(step for one in found for step in one.steps[:-1])
        return kept.count("a") / len(kept)

    assert share_of_a("a") > share_of_a("b") + 0.15


def test_names_models_and_open_generators_find_the_same(tmp_path):
    save_model(writer(), tmp_path / "writer")
    save_model(scorer := tiny_model(Readout()), tmp_path / "scorer")
    rows = [Solution(one.text, ("An old step.",), one.gold_answer) for one in PROBLEMS] * 2
    expected = prm_jax.search(writer(), scorer, PROBLEMS, SEARCH, SAMPLING, SCORING)
    assert len(expected) == 12 and all(one.correct is False for one in expected)
    opened = prm_jax.load_generator(writer(), SAMPLING)
    assert prm_jax.search(opened, scorer, rows, SEARCH, scoring=SCORING) == expected
    by_name = prm_jax.search(tmp_path / "writer", tmp_path / "scorer", rows, SEARCH, SAMPLING)
    assert {(x.problem, x.steps) for x in by_name} == {(x.problem, x.steps) for x in expected}
    assert prm_jax.search(opened, scorer, []) == []


def test_beams_beyond_the_scorers_length_score_zero_and_are_reported_once(guide, caplog):
    short = dataclasses.replace(SCORING, max_length=8)
    found = search(writer(), guide, PROBLEMS, SEARCH, SAMPLING, short)
    truncated = [one for one in found if "truncated" in one.extra]
    assert truncated and not any(one.score for one in truncated)
    [warning] = [line for line in caplog.messages if "`truncated`" in line]
    assert warning.startswith(f"{len(truncated)} of 12 solutions")


def test_what_a_search_cannot_use_is_refused(guide):
    class WithoutStepScores:
        def score(self, solutions):
            return [dataclasses.replace(one, score=0.5) for one in solutions]

    with pytest.raises(UserError, match="`step_scores` for every step"):
        search(writer(), WithoutStepScores(), PROBLEMS, SEARCH, SAMPLING)
    with_examples = prm_jax.load_generator(writer(), examples=[Solution("Q", ("a",))])
    with pytest.raises(UserError, match="without worked examples"):
        search(with_examples, guide, PROBLEMS)
