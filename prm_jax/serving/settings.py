"""Where a server listens, and how much it takes."""

import dataclasses
import math

from prm_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class ServeSettings:
    """Where a server listens, and its limits.

    Attributes:
      host: The address to listen on. Any but this machine's own needs a token in $PRM_JAX_TOKEN.
      port: 0 takes a free one.
      max_bytes: The largest request. A larger one gets HTTP 413.
      max_solutions: The most solutions in a request. More get HTTP 413.
      max_requests: The most requests in hand. A further one gets HTTP 503, and can come again.
      gather: Seconds to wait for further requests, so that they share a batch.
      batch_characters: About the most text that is scored together. 0 suits this machine.
    """

    host: str = "127.0.0.1"
    port: int = 8400
    max_bytes: int = 4_000_000
    max_solutions: int = 1024
    max_requests: int = 256
    gather: float = 0.01
    batch_characters: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise UserError(f"port must be from 0 to 65535, not {self.port}.")
        if min(self.max_bytes, self.max_solutions, self.max_requests) < 1:
            raise UserError("max_bytes, max_solutions and max_requests must be 1 or more.")
        if not 0 <= self.gather < math.inf or self.batch_characters < 0:
            raise UserError("gather and batch_characters must be 0 or more.")
