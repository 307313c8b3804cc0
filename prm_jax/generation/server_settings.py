"""Which server to ask, and how. Jobs store these settings, so they can hold no secret."""

import dataclasses
import math
import re
import urllib.parse
from typing import Literal

from prm_jax.client import is_http
from prm_jax.errors import UserError
from prm_jax.model.checks import check_fields


@dataclasses.dataclass(frozen=True)
class ServerSettings:
    """Where an OpenAI-compatible server is, and how to send it requests.

    Attributes:
      url: The URL of an OpenAI-compatible API, such as `http://127.0.0.1:8080/v1`.
      model: The model's name on the server. If empty, the one model that the server lists.
      endpoint: `completions` is for a base model, which only continues text.
      delimiter: The text between steps.
      prefill: In a chat, given steps begin the model's own turn, as vLLM and llama.cpp allow.
        Otherwise the model is shown them and asked to go on.
      key_variable: The name of the environment variable that holds the key, if one is needed.
      concurrency: The most requests that are open at once.
      timeout: Seconds to wait for an answer.
      retries: How often a request is tried again after a fault that may pass.
      backoff: The longest wait before the first retry, in seconds. It doubles with each retry.
    """

    url: str = ""
    model: str = ""
    endpoint: Literal["chat", "completions"] = "chat"
    delimiter: str = "\n\n"
    prefill: bool = True
    key_variable: str = dataclasses.field(default="PRM_JAX_API_KEY", compare=False)
    concurrency: int = dataclasses.field(default=8, compare=False)
    timeout: float = dataclasses.field(default=600.0, compare=False)
    retries: int = dataclasses.field(default=6, compare=False)
    backoff: float = dataclasses.field(default=1.0, compare=False)

    def __post_init__(self) -> None:
        # These two messages repeat nothing that was typed, since that may be the key.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.key_variable):
            raise UserError("key_variable is the NAME of an environment variable, in capitals.")
        if re.search(r"[@?#]", self.url):
            raise UserError(
                "A server's URL may hold no credentials and no query, because it is stored and "
                f"shown. Put the key in ${self.key_variable}."
            )
        if self.url and not is_http(self.url):
            raise UserError("A server's URL must look like http://HOST:PORT/v1, or with https.")
        check_fields(self)
        if not self.delimiter:
            raise UserError("A server's delimiter cannot be empty.")
        if self.concurrency < 1 or not 0 < self.timeout < math.inf:
            raise UserError("A server's concurrency and timeout must be positive.")
        if self.retries < 0 or not 0 <= self.backoff < math.inf:
            raise UserError("A server's retries and backoff must be 0 or more.")

    @property
    def base_url(self) -> str:
        """The URL, with `/v1` added if it has no path."""
        url = self.url.rstrip("/")
        return url if urllib.parse.urlsplit(url).path else f"{url}/v1"
