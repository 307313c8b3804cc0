import pytest

from prm_jax import plugins
from prm_jax.errors import UserError

SOURCES = {
    "mine.py": "import json\ndef build():\n    import near\n    from kit.tools import saw\n",
    "near.py": "from far import RATE",
    "far.py": "import near\nRATE = 1",
    "kit/__init__.py": "",
    "kit/tools.py": "from . import metal",
    "kit/metal.py": "",
    "kit/unused.py": "",
    "unused.py": "",
}


def test_a_plug_in_changes_with_the_modules_beside_it_that_it_imports(tmp_path):
    (tmp_path / "kit").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / name).write_text(source)

    def identities():
        """What names a job of the plug-in, and one of a stage that its file defines."""
        arguments = "supervision", str(tmp_path / "mine.py")
        return plugins.source_hashes(*arguments), plugins.load(*arguments).__name__

    for name, source in SOURCES.items():
        before = identities()
        (tmp_path / name).write_text(f"{source}\n# Edited.")
        changed = [old != new for old, new in zip(before, identities(), strict=True)]
        assert changed == ["unused" not in name] * 2, name


def test_a_misspelt_kind_is_named():
    with pytest.raises(UserError, match="Did you mean 'labelers'"):
        plugins.load("labeler", "judge")


@pytest.mark.parametrize("options", [{"answer": "1"}, {"clip": "false"}])
def test_text_is_no_number_or_switch(options):
    with pytest.raises(UserError, match="takes a value like"):
        plugins.build("credit", "clip_delta", **options)
