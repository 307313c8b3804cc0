"""Data sets on the Hugging Face hub, as files in its local cache. No code of theirs is run."""

import fnmatch
import functools
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prm_jax.errors import UserError, unknown_name
from prm_jax.system import files

PREFIX = "hf:"
DATA_SUFFIX = re.compile(r"\.(parquet|(jsonl?|ndjson|csv|tsv)(\.gz)?)$")
_REPOSITORY = r"(?P<name>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?"
_BY_PATH = re.compile(rf"hf://datasets/{_REPOSITORY}/(?P<path>.+)")
_BY_SPLIT = re.compile(rf"hf:{_REPOSITORY}(?:/(?P<config>[^/]+))?/(?P<split>\w+)")
_NOT_DATA = re.compile(r"(.*/)?(\..*|(dataset_infos?|dataset_dict|config)\.json)")
# The hub's words for a split, in a file's or a folder's name.
_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_TIMEOUT = 10  # Seconds.


@functools.cache
def local_files(source: str) -> list[str]:
    """Returns the files of `hf:OWNER/NAME[/CONFIG]/SPLIT` or `hf://datasets/OWNER/NAME/GLOB`.

    If the hub cannot be reached, they are those of the last download that finished.
    """
    import huggingface_hub

    if not (found := _BY_PATH.fullmatch(source) or _BY_SPLIT.fullmatch(source)):
        raise UserError(
            f"{source}: a data set on the hub is hf:OWNER/NAME/SPLIT, hf:OWNER/NAME/CONFIG/SPLIT "
            "or hf://datasets/OWNER/NAME/PATH. NAME@REVISION pins it."
        )
    name, digest = found["name"], hashlib.sha256(source.encode()).hexdigest()[:16]
    record = Path(huggingface_hub.constants.HF_HUB_CACHE, ".prm-jax", f"{digest}.json")
    try:
        api = huggingface_hub.HfApi()
        listing = api.dataset_info(name, revision=found["revision"], timeout=_TIMEOUT)
    except Exception as error:  # Those of the client's HTTP library differ between its versions.
        kept = json.loads(record.read_bytes()) if record.exists() else []
        if kept and all(Path(path).exists() for path in kept):
            return kept
        raise _failure(source, error) from error
    offered = sorted(file.rfilename for file in listing.siblings or ())
    if found.re is _BY_PATH:
        wanted = _matching(offered, [found["path"]])
    else:
        configs = listing.card_data.get("configs") if listing.card_data else None
        wanted = _of_split(offered, configs or [{}], found["config"], found["split"])
    if not wanted:
        data = ", ".join(list(filter(DATA_SUFFIX.search, offered))[:8]) or "none"
        raise UserError(
            f"{source} names no file. Choose some as hf://datasets/{name}/PATH. It has: {data}."
        )
    download = functools.partial(api.hf_hub_download, repo_type="dataset", revision=listing.sha)
    try:
        paths = [str(download(name, file)) for file in wanted]
    except Exception as error:
        raise _failure(source, error) from error
    files.write_text(record, json.dumps(paths))
    return paths


def _of_split(offered: list[str], configs: list[Any], config: str | None, split: str) -> list[str]:
    """Follows the data set's card, and where that lists no files, the files' names."""
    by_name = {str(one.get("config_name", "default")): one for one in configs}
    marked = [name for name, one in by_name.items() if one.get("default") or name == "default"]
    if not (chosen := config or next(iter(by_name if len(by_name) == 1 else marked), "")):
        raise UserError(f"Name one of the configs {', '.join(by_name)}, before the split.")
    if chosen not in by_name:
        raise unknown_name("config of this data set", chosen, by_name)
    folder = str(by_name[chosen].get("data_dir") or "").strip("/")
    prefix = f"{folder}/" if folder else ""
    inside = [path.removeprefix(prefix) for path in offered if path.startswith(prefix)]
    if listed := by_name[chosen].get("data_files"):
        is_by_split = isinstance(listed, list) and isinstance(listed[0], dict)
        splits = {x["split"]: x["path"] for x in listed} if is_by_split else {"train": listed}
        if split not in splits:
            raise unknown_name("split of this data set", split, splits)
        patterns = [splits[split]] if isinstance(splits[split], str) else splits[split]
        return [prefix + path for path in _matching(inside, patterns)]
    data = [path for path in inside if DATA_SUFFIX.search(path) and not _NOT_DATA.fullmatch(path)]

    def called(words: str) -> list[str]:
        return [x for x in data if re.search(rf"(^|[-._ 0-9/])({words})[-._ 0-9/]", x)]

    # Without any such word, all files are the training split.
    is_whole = split == "train" and not called("|".join(_WORDS.values()))
    return [prefix + path for path in (data if is_whole else called(_WORDS.get(split, split)))]


def _matching(paths: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Returns the paths that a glob matches. As in a shell, only `**` crosses folders."""

    def matches(path: list[str], pattern: list[str]) -> bool:
        if pattern[:1] == ["**"]:
            return any(matches(path[skip:], pattern[1:]) for skip in range(len(path) + 1))
        if not path or not pattern:
            return path == pattern
        return fnmatch.fnmatchcase(path[0], pattern[0]) and matches(path[1:], pattern[1:])

    globs = [pattern.removeprefix("./").split("/") for pattern in patterns]
    return [path for path in paths if any(matches(path.split("/"), one) for one in globs)]


def _failure(source: str, error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return UserError(
        f"Cannot fetch {source} from the Hugging Face hub: {cause.rstrip('.')}. Check its name and "
        "the network. For a gated or private data set, run `hf auth login`."
    )
