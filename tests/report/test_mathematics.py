import html
import json
from xml.etree import ElementTree

import pytest

from prm_jax.report.mathematics import typeset


def parsed(text):
    return ElementTree.fromstring(f"<p>{typeset(text)}</p>")


@pytest.mark.parametrize(
    ("text", "formulas"),
    [
        (r"So $\frac{1}{2}$ and \(x<y\).", ["12", "x<y"]),
        (r"$$a$$ \[b\] \boxed{c^{2}}", ["a", "b", "c2"]),
        (r"\begin{aligned} a &= 1 \\ b &= 2 \end{aligned}", ["a=1b=2"]),
        (r"$xyz = 2$, $ n $, $5$, $\$6$, $\mathbb{R}$", ["xyz=2", "n", "5", "$6", "ℝ"]),
        ("It costs $5 and so $x^2$ is 25", ["x2"]),
    ],
)
def test_formulas(text, formulas):
    assert ["".join(math.itertext()) for math in parsed(text).iter("math")] == formulas


@pytest.mark.parametrize("text", ["$5 and $6", "$5+$6", "5$ and 6$", "$2*3=$<<2*3=6>>6", "<b>$"])
def test_money_is_text(text):
    assert typeset(text) == html.escape(text)


@pytest.mark.parametrize(
    "text",
    [
        r"$\href{other.html}{x}$",
        r"$\style{color:red}{x}$",
        r"$\newcommand{\a}{\a\a}\a$",
        r"$\frac{1}{$",
        r"$\unknown x$",
        r"$x^1^2$",
        "$" + "{" * 900 + "x" + "}" * 900 + "$",
    ],
    ids=lambda text: text[:12],
)
def test_what_is_not_typeset_shows_as_source(text):
    (code,) = parsed(text)
    assert (code.tag, code.text) == ("code", text)


def test_markup_inside_a_formula_is_text():
    (math,) = parsed(r'$\text{<script>x</script>} \color{" id="y}{z}$')
    assert "".join(math.itertext()) == "<script>x</script>z"
    assert {name for element in math.iter() for name in element.attrib} == {"display"}


def test_gsm8k_has_money_and_no_formulas(public_data):
    rows = map(json.loads, (public_data / "gsm8k" / "test.jsonl").read_text().splitlines())
    texts = [row[key] for row in rows for key in ("question", "answer") if "$" in row[key]]
    assert len(texts) == 798 and all(len(parsed(text)) == 0 for text in texts)
