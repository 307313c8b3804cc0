import re
from pathlib import Path

import numpy as np
import pytest

from prm_jax.supervision import load_supervision
from tests.tiny import B

ROOT = Path(__file__).parents[1]


def test_the_manuals_own_variant_works(tmp_path):
    manual = (ROOT / "docs/reference/training.md").read_text(encoding="utf-8")
    (tmp_path / "smoothed.py").write_text(manual.split("```python\n")[1].partition("```")[0])
    value, weight = load_supervision(str(tmp_path / "smoothed.py"), smoothing=0.2).targets(B)
    np.testing.assert_allclose(value[:2], [[0.1, 0.9], [0.9, 0.1]])
    assert weight.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
