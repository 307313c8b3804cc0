"""The published files behind our builders: where they are, and what they must hash to."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class PublishedFile:
    split: str
    url: str
    size: int
    sha256: str

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]


_PRM800K = "https://github.com/openai/prm800k/raw/main/prm800k"
_PROCESSBENCH = (
    "https://huggingface.co/datasets/Qwen/ProcessBench/resolve/"
    "3bdcd5371ed567559a78f559c01c13a6deee7604"
)

# Each file is a TFDS config of its own, so reading a small test file does not fetch 456 MB.
FILES: dict[str, dict[str, PublishedFile]] = {
    "prm800k": {
        "phase1_train": PublishedFile(
            "train",
            f"{_PRM800K}/data/phase1_train.jsonl",
            7_900_236,
            "e9da6a73f827ffb9a8c0dc644c541d34ed76b3d4d1e4896ff5f7b37ddf5ae34d",
        ),
        "phase1_test": PublishedFile(
            "test",
            f"{_PRM800K}/data/phase1_test.jsonl",
            829_105,
            "f4b3bc5b095e45c816453dc4d748b755c680d61d55f9895d929a335b487c727d",
        ),
        "phase2_train": PublishedFile(
            "train",
            f"{_PRM800K}/data/phase2_train.jsonl",
            456_135_365,
            "1110237feeb51d1bc200cb37b8f965cfdc1036eac7d506094049366fe7dc1089",
        ),
        "phase2_test": PublishedFile(
            "test",
            f"{_PRM800K}/data/phase2_test.jsonl",
            12_240_719,
            "6b172efa884ac8341a946dd82e06947c135b7254109fb3f7aa907c715d98aaad",
        ),
    },
    "math": {
        "train": PublishedFile(
            "train",
            f"{_PRM800K}/math_splits/train.jsonl",
            10_896_985,
            "90d96daeac3fe343ebb1e22ce93dd99690f75983e957f88de42f87cffe1e8076",
        ),
        "test": PublishedFile(
            "test",
            f"{_PRM800K}/math_splits/test.jsonl",
            446_564,
            "35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132",
        ),
    },
    "processbench": {
        "gsm8k": PublishedFile(
            "test",
            f"{_PROCESSBENCH}/gsm8k.json",
            574_343,
            "fb1c59dfd1e83e1c5a48dbe598db27e4bc0b8bc524a09445f2d4b69178f61349",
        ),
        "math": PublishedFile(
            "test",
            f"{_PROCESSBENCH}/math.json",
            1_938_778,
            "60cb0d7a69cbec98d43cf50855b9b7e7294599c3c9a24bdd031abd18c3b6b136",
        ),
        "olympiadbench": PublishedFile(
            "test",
            f"{_PROCESSBENCH}/olympiadbench.json",
            2_808_955,
            "e9d801c9f3c03f949adbfa08e90cb21ad85c0b9224bc5e98326f8215c218aa55",
        ),
        "omnimath": PublishedFile(
            "test",
            f"{_PROCESSBENCH}/omnimath.json",
            2_842_872,
            "e8d7cf4512c82168dae2fe48b1718069a3002e7910af1d180a27ee0d9948ba47",
        ),
    },
}
