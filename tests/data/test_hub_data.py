"""Data sets on the hub, through its real client and a stand-in for its server on loopback."""

import functools
import hashlib
import http.server
import json
import threading

import huggingface_hub
import pytest

import prm_jax
from prm_jax import UserError
from prm_jax.data.containers import hub

COMMIT = "a" * 40
CARD = [
    {"config_name": "main", "data_files": [{"split": "test", "path": "main/test-*"}]},
    {"config_name": "hard", "data_dir": "hard"},
]
REPOSITORIES = {
    "lab/carded": (CARD, ["main/test-0.jsonl", "main/test-1.jsonl", "hard/dev.jsonl", "README.md"]),
    "lab/named": (None, ["data/train-0.jsonl", "latest_train.jsonl", "test/0.jsonl", "a.py"]),
    "lab/plain": (None, ["rows.jsonl", "dataset_infos.json", ".gitattributes"]),
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        parts = self.path.partition("?")[0].strip("/").split("/")
        name = "/".join(parts[2:4] if parts[0] == "api" else parts[1:3])
        configs, files = REPOSITORIES.get(name, (None, None))
        listing = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": x} for x in files or ()]}
        listing |= {"cardData": {"configs": configs}} if configs else {}
        row = {"problem": "/".join(parts[5:]), "steps": ["a"]}
        body = json.dumps(listing if parts[0] == "api" else row).encode()
        self.send_response(200 if files and not self.server.is_down else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as running:
        running.is_down, url = False, f"http://127.0.0.1:{running.server_port}"
        monkeypatch.setattr(huggingface_hub, "HfApi", functools.partial(huggingface_hub.HfApi, url))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        thread = threading.Thread(target=running.serve_forever, args=[0.005])
        thread.start()
        yield running
        running.shutdown()
        thread.join()
    hub.local_files.cache_clear()


@pytest.mark.parametrize(
    "source, files",
    [
        ("hf:lab/carded/main/test", ["main/test-0.jsonl", "main/test-1.jsonl"]),
        ("hf:lab/carded@v1/hard/validation", ["hard/dev.jsonl"]),
        ("hf:lab/named/train", ["data/train-0.jsonl", "latest_train.jsonl"]),
        ("hf:lab/named/test", ["test/0.jsonl"]),
        ("hf:lab/plain/train", ["rows.jsonl"]),
        ("hf://datasets/lab/named/*.jsonl", ["latest_train.jsonl"]),
        ("hf://datasets/lab/carded@v1/**/*-1.jsonl", ["main/test-1.jsonl"]),
    ],
)
def test_a_source_names_its_files_and_reads_again_without_the_hub(server, source, files):
    assert [one.problem for one in prm_jax.read(source)] == files
    hub.local_files.cache_clear()
    server.is_down = True
    assert [one.problem for one in prm_jax.read(source)] == files


@pytest.mark.parametrize(
    "source, cause",
    [
        ("hf:lab/carded/test", "Name one of the configs main, hard"),
        ("hf:lab/carded/main/train", "split of this data set"),
        ("hf:lab/plain/test", "names no file.*rows.jsonl"),
        ("hf:lab/missing/test", "Cannot fetch hf:lab/missing/test"),
        ("hf:lab/plain", "is hf:OWNER/NAME/SPLIT"),
    ],
)
def test_a_source_that_names_nothing_says_what_there_is(server, source, cause):
    with pytest.raises(UserError, match=cause):
        prm_jax.read(source)
