"""A report's sections, and `report.html`: one file, with no scripts and nothing to fetch."""

import base64
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from prm_jax.evaluation.preparation import LENGTH_MARKS, has_mark
from prm_jax.records import POLICY_REWARD, Label, Solution, label_class
from prm_jax.report import escaping, figures, grids, mathematics, tables, viewer
from prm_jax.report.results import Outcome, Table
from prm_jax.report.stored import Report

# With `viewer.SHOWN`, these bound the page's size. The page says what they cut.
_MOST_STEPS = 100
_MOST_CHARACTERS = 20_000  # Of a solution, shared among its steps.
_MOST_CRITIQUES = 8
_SHADES = 10
_VERDICTS = {
    "right": "✓ right answer",
    "wrong": "✗ wrong answer",
    "answerless": "no answer found",
    "undecided": "answer undecided",
}
_LABELS = {"positive": "right", "neutral": "neutral", "negative": "wrong"}


class Section(NamedTuple):
    """A table of the sweep's point number `outcome`, with its figure's files by format."""

    outcome: int
    name: str
    heading: str
    table: Table
    images: Mapping[str, bytes]


def sections_of(outcomes: Sequence[Outcome]) -> list[Section]:
    """Returns a section for every table, each with a file name of its own."""
    sections: list[Section] = []
    for index, (setting, findings) in enumerate(outcomes):
        for table in findings.tables:
            name = escaping.file_name(f"{table.name}-{index + 1}" if setting else table.name)
            while name.lower() in (section.name.lower() for section in sections):
                name += "_"
            heading = grids.at_setting(table.title, setting)
            sections.append(Section(index, name, heading, table, figures.render(table)))
    return sections


def render(
    report: Report,
    sections: Sequence[Section],
    viewers: Sequence[tuple[str, viewer.Viewer]],
    notes_first: bool = False,
) -> str:
    """Returns the page's HTML. `viewers` pairs each viewer with its heading."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("prm_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "count": "{:,}".format,
        "label": _label,
        "prose": _prose,
        "score": _score,
        "shade": _shade,
        "typeset": _typeset,
    }
    environment.globals |= {"facts_of": _facts, "score_of": viewer.score_of, "steps_of": _steps}
    environment.globals["critiques_of"] = _critiques
    style = environment.get_template("report.css").render()
    notes = {grids.at_setting("Notes", at): x.notes for at, x in report.outcomes if x.notes}
    return environment.get_template("report.html").render(
        grids=grids,
        report=report,
        sections=sections,
        viewers=viewers,
        notes=notes,
        notes_first=notes_first,
        published=tables.PUBLISHED,
        style=Markup(style),
        style_digest=hashlib.sha256(style.encode()).digest(),
    )


def _prose(text: str) -> Markup:
    parts = enumerate(escaping.CODE_SPAN.split(text))
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in parts)


def _typeset(text: str, limit: int = _MOST_CHARACTERS // 4) -> Markup:
    shown = mathematics.typeset(text[:limit].strip())
    more = Markup(' <em class="quiet">[{:,} more characters]</em>').format(len(text) - limit)
    return shown + more if len(text) > limit else shown


def _steps(solution: Solution, marked: int | None) -> list[tuple[int, Markup]]:
    """Returns the steps to show, by index. The `marked` one is always among them."""
    indices = [i for i in range(len(solution.steps)) if i < _MOST_STEPS or i == marked]
    lengths = [len(solution.steps[i]) for i in indices]
    limit = _MOST_CHARACTERS // (1 if sum(lengths) <= _MOST_CHARACTERS else len(indices))
    return [(i, _typeset(solution.steps[i], limit)) for i in indices]


def _critiques(solution: Solution) -> list[tuple[str, Markup]]:
    """Returns a heading and the text of each of the judge's first replies."""
    replies = solution.extra.get("judge_replies")
    replies = [x for x in replies if isinstance(x, dict)] if isinstance(replies, list) else []
    shown = []
    for number, reply in enumerate(first := replies[:_MOST_CRITIQUES], 1):
        if isinstance(score := reply.get("score"), float):
            verdict = f"step {reply.get('step')} scores {_score(score)}"
        elif (step := reply.get("first_wrong_step")) is not None:
            verdict = f"step {step} is the first wrong one" if step else "no error"
        else:
            verdict = "cut off" if reply.get("cut") else "no readable verdict"
        text = _typeset(str(reply.get("text", "")), _MOST_CHARACTERS // len(first))
        shown.append((f"Critique {number} of {len(replies)}: {verdict}", text))
    return shown


def _facts(solution: Solution) -> list[str]:
    """Returns the solution's verdict, the length limits that it met, and any reward."""
    verdict = viewer.verdict_of(solution)
    cuts = [mark for mark in (*LENGTH_MARKS, "unreadable") if has_mark(solution, mark)]
    if isinstance(reward := solution.extra.get(POLICY_REWARD), float):
        cuts.append(f"reward {reward:z.3f}")
    return [_VERDICTS[verdict], *cuts] if verdict else cuts


def _score(score: float | None) -> str:
    if score is None:
        return "none"
    return f"{score:.0e}" if 0 < abs(score) < 0.0005 else f"{score:.3f}"


def _shade(score: float | None) -> str:
    if score is None or math.isnan(score):
        return "unscored"
    return f"s{round(_SHADES * min(max(score, 0), 1))}"


def _label(label: Label) -> str:
    if label is None:
        return ""
    name = _LABELS[label_class(label)]
    return name if isinstance(label, str) or label in (0, 1) else f"{name} ({label:.2f})"
