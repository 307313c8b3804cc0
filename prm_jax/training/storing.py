"""`prm_jax.store_states`: one pass of a backbone, ahead of the heads that will read it."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from prm_jax.errors import UserError
from prm_jax.model.backbone import Backbone
from prm_jax.model.checks import check_type
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.model.states import STATES, store_of
from prm_jax.records import Solution
from prm_jax.training.frozen import PASS_ROW_LENGTH
from prm_jax.training.reward_model import listed, machine_defaults


def store_states(
    solutions: Iterable[Solution],
    model: str | Path | Backbone,
    workdir: str | Path,
    layers: Sequence[int] = (),
    *,
    runtime: Runtime | RuntimeSettings | None = None,
) -> None:
    """Stores the states that heads on these solutions will read, for several depths in one pass.

    Args:
      solutions: As `read` returns them. They need no labels. Steps beyond the context are left out.
      model: A hub name, a folder or a `Backbone`.
      workdir: That of the calls of `train`, or of the experiments, which are to find the states.
      layers: Each `keep_layers` that a head may have. By default the model's own depth.
      runtime: The devices and the precision. By default the `train` config's.
    """
    backbone = Backbone(str(model)) if isinstance(model, str | Path) else model
    check_type("model", backbone, Backbone, "a hub name, a folder or a Backbone")
    check_type("workdir", workdir, str | os.PathLike, "a folder")
    check_type("layers", layers, Sequence, "a list of numbers")
    solutions, shape = listed("solutions", solutions), backbone.architecture()
    if not backbone.pretrained:
        raise UserError("store_states needs a pretrained model.")
    if not all(type(count) is int and 1 <= count <= shape.layers for count in layers):
        raise UserError(f"layers takes whole numbers from 1 to {shape.layers}, not {layers!r}.")
    whole = backbone.open(Runtime.create(runtime or machine_defaults()[1]), seed=0, defer=True)
    whole = whole.with_reward_head(Readout(), new=True)  # Drops the weights that no head has.
    whole = dataclasses.replace(whole, states=Path(os.path.expanduser(workdir), STATES))
    models = [whole.lowest_layers(count) for count in sorted(set(layers) or [shape.layers])]
    *shallower, deepest = map(store_of, models)
    rendered = [whole.renderer.render(one).cut(shape.context) for one in solutions]
    deepest.find(models[-1], rendered, PASS_ROW_LENGTH, shallower=shallower)
