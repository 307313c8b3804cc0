"""An OpenAI-compatible server on loopback whose answers and faults a test chooses."""

import contextlib
import http.server
import json
import threading


def completion(text, tokens=3, finish_reason="stop"):
    choice = {"message": {"content": text}, "text": text, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"completion_tokens": tokens}}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        if self.server.faults and (fault := self.server.faults.pop(0)):
            fault(self)
        else:
            self.send(200, self.server.answer(body))

    def send(self, status, content, **headers):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content_Length": len(data)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def mock_server():
    """Each of `faults` handles one request in turn; None lets `answer` do so."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.requests, server.faults, server.models = [], [], ["mock"]
        server.answer = lambda body: completion(f"Seed {body['seed']}.\n\nThe answer is 7.")
        thread = threading.Thread(target=server.serve_forever, args=[0.005])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
