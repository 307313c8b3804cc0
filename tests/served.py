"""`prm-jax serve` in a thread, on a free port of loopback."""

import contextlib
import http.client
import json
import threading

from prm_jax.serving import server
from prm_jax.serving.settings import ServeSettings


class ByLength:
    """Scores a step by its length, and keeps each batch. Clearing `go` holds scoring up."""

    def __init__(self):
        self.batches, self.go, self.has_begun = [], threading.Event(), threading.Event()
        self.go.set()

    def score(self, solutions):
        self.batches.append(solutions)
        self.has_begun.set()
        assert self.go.wait(60)
        if any("fault" in one.steps for one in solutions):
            raise RuntimeError("a secret path")
        scores = [[1 / (1 + len(step)) for step in one.steps] for one in solutions]
        return [x.scored(y, min(y, default=0.0)) for x, y in zip(solutions, scores, strict=True)]


@contextlib.contextmanager
def served(scorer, model="model", **settings):
    settings, stop = ServeSettings(**{"port": 0} | settings), threading.Event()
    with server.listening(settings) as listener:
        thread = threading.Thread(target=server.run, args=(scorer, listener, settings, model, stop))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            assert ask(url, path="/health")[0] == 200
            yield url
        finally:
            stop.set()
            thread.join()


def ask(url, body=None, path="/score", **headers):
    """The status and the JSON of a reply. A list is sent as a request's solutions."""
    if isinstance(body, list):
        body = json.dumps({"solutions": body})
    with contextlib.closing(http.client.HTTPConnection(url.partition("//")[2], timeout=60)) as one:
        one.request("GET" if body is None else "POST", path, body, headers)
        response = one.getresponse()
        return response.status, json.loads(response.read())
