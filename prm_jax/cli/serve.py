"""Serves a scorer over HTTP: POST /score and GET /health.

Requests that arrive together share their prefixes. SIGTERM finishes those in hand.

Example:
  prm-jax serve --model=runs/prm/model --port=8400
"""

from absl import flags

from prm_jax.cli import scorer_flags, unused_flags
from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.jobs.graph import digest
from prm_jax.serving import server
from prm_jax.serving.settings import ServeSettings


def define_flags(flag_set: FlagSet) -> None:
    scorer_flags.define_model_flag(flag_set, required=False)
    flag_set.add_settings(ServeSettings, "The server")
    scorer_flags.define_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    unused_flags.check_score(flag_values)
    settings = settings_of(flag_values, ServeSettings)
    with server.listening(settings) as listener:
        model = digest(scorer_flags.identity(flag_values))
        scorer = scorer_flags.open_scorer(flag_values, flag_values.cache or None)
        server.run(scorer, listener, settings, model)
