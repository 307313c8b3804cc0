"""The peers' side: TRL and transformers on PyTorch. It imports nothing of the product."""

import functools
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import transformers

from benchmarks.speed.timing import Figures, Planned, Setup, serve, time_pass, time_runs, timed

_DELIMITER = "\n\n"
_IGNORED = -100
_SCORED_AT_ONCE = 16


class _Row(NamedTuple):
    ids: list[int]
    labels: list[int]


def trl(setup: Setup, frozen: bool = False) -> Figures:
    """`PRMTrainer` with its defaults, but for the batch, the precision and no cutting of rows."""
    import datasets
    from trl.experimental import prm

    rows = [_labelled_part(row) for row in setup.solutions()]
    table = {
        "prompt": [row["problem"] + _DELIMITER for row in rows],
        "completions": [row["steps"] for row in rows],
        "labels": [[label != 0 for label in row["labels"]] for row in rows],
    }
    ends: list[float] = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(_now(setup))

    with tempfile.TemporaryDirectory() as folder:
        config = prm.PRMConfig(
            folder,
            per_device_train_batch_size=setup.rows,
            num_train_epochs=1,
            max_length=None,
            step_separator=_DELIMITER,
            bf16=setup.dtype == "bfloat16",
            use_cpu=not setup.accelerator,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            gradient_checkpointing=not frozen,  # It would force a backward pass through the layers.
        )
        model, tokenizer = _classifier(setup, "float32"), _tokenizer(setup)
        model.base_model.requires_grad_(not frozen)
        trainer, preparing = timed(
            lambda: prm.PRMTrainer(
                model,
                config,
                train_dataset=datasets.Dataset.from_dict(table),
                processing_class=tokenizer,
                callbacks=[Clock()],
            )
        )
        lengths = [len(ids) for ids in trainer.train_dataset["input_ids"]]
        # A shuffle, as the trainer's own order is, but known beforehand and in full batches.
        shuffled = random.Random(0).sample(range(len(rows)), len(rows))
        batches = _in_batches(shuffled + shuffled[: -len(rows) % setup.rows], setup.rows)

        def run(indices: Sequence[int]) -> list[float]:
            trainer._get_train_sampler = lambda *_: [at for i in indices for at in batches[i]]
            trainer.train()
            return ends

        return time_pass(setup, _ratings(rows), preparing, _planned(batches, lengths), run)


def trl_frozen(setup: Setup) -> Figures:
    """The head alone. Each further head is the same work again, so the rate is that of one."""
    return trl(setup, frozen=True)


def tuned(setup: Setup) -> Figures:
    """A bare loop: rows sorted by length, fused AdamW, no recomputation, compiled on a GPU."""
    model, solutions = _classifier(setup, "float32").train(), setup.solutions()
    rows, preparing = timed(_tokenised, _tokenizer(setup), list(map(_labelled_part, solutions)))
    batches: list[list[int]] = []
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index].ids)):
        if not batches or (len(batches[-1]) + 1) * len(rows[index].ids) > setup.tokens:
            batches.append([])
        batches[-1].append(index)
    if setup.accelerator:
        for layer in model.base_model.layers:
            layer.compile(dynamic=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, weight_decay=0, fused=True)
    batch_at = _laid_out(rows, batches, model.device)

    def run(indices: Sequence[int]) -> Iterator[float]:
        for index in indices:
            ids, labels = batch_at(index)
            # Padding is on the right, so no mask is needed, and attention takes its fastest path.
            with torch.autocast(model.device.type, torch.bfloat16, setup.dtype == "bfloat16"):
                loss = model(input_ids=ids, labels=labels, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            yield _now(setup)

    planned = _planned(batches, [len(row.ids) for row in rows])
    return time_pass(setup, _ratings(solutions), preparing, planned, run)


def score(setup: Setup) -> Figures:
    model = _classifier(setup, setup.dtype)
    solutions = [row | {"labels": [1] * len(row["steps"])} for row in setup.solutions()]
    rows, preparing = timed(_tokenised, _tokenizer(setup), solutions)
    batches = _in_batches(range(len(rows)), _SCORED_AT_ONCE)
    batch_at = _laid_out(rows, batches, model.device)

    def run(indices: Sequence[int]) -> Iterator[float]:
        for index in indices:
            ids, labels = batch_at(index)
            with torch.inference_mode():
                logits = model(input_ids=ids, use_cache=False).logits
                logits[labels != _IGNORED].float().softmax(-1).tolist()
            yield _now(setup)

    planned = _planned(batches, [len(row.ids) for row in rows])
    return time_pass(setup, len(rows), preparing, planned, run)


def score_each(setup: Setup) -> Figures:
    """One request at a time, so with no padding. It is spared HTTP."""
    model, tokenizer = _classifier(setup, setup.dtype), _tokenizer(setup)
    solutions = [row | {"labels": [1] * len(row["steps"])} for row in setup.solutions()]

    def run(some: Sequence[dict[str, Any]]) -> int:
        for solution in some:
            ids, labels = _padded(_tokenised(tokenizer, [solution]), model.device)
            with torch.inference_mode():
                logits = model(input_ids=ids, use_cache=False).logits
                logits[labels != _IGNORED].float().softmax(-1).tolist()
        return len(some)

    return time_runs(lambda: run(solutions[:2]), lambda _: run(solutions), setup.runs)


def sample(setup: Setup) -> Figures:
    model = _load(transformers.AutoModelForCausalLM, setup, setup.dtype)
    tokenizer = _tokenizer(setup)
    prompts = _tokenised(tokenizer, [row | {"steps": []} for row in setup.solutions()])

    def generate(prompt: list[int], new_tokens: int) -> int:
        ids = torch.tensor([prompt], device=model.device)
        written = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=True,
            top_k=0,
            max_new_tokens=new_tokens,
            num_return_sequences=setup.samples,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.eos_token_id,
        )[:, len(prompt) :]
        is_end = written == tokenizer.eos_token_id
        return int((is_end.cumsum(-1) == is_end).sum())  # Up to and with the first end token.

    def run(seed: int) -> int:
        torch.manual_seed(seed)
        return sum(generate(prompt.ids, setup.new_tokens) for prompt in prompts)

    return time_runs(lambda: generate(prompts[0].ids[:4], 4), run, setup.runs)


def _load(kind: Any, setup: Setup, dtype: str) -> Any:
    model = kind.from_pretrained(setup.model, dtype=getattr(torch, dtype))
    return model.to("cuda" if setup.accelerator else "cpu")


_classifier = functools.partial(_load, transformers.AutoModelForTokenClassification)


def _tokenizer(setup: Setup) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _labelled_part(row: dict[str, Any]) -> dict[str, Any]:
    """Without the steps after its last rating, which our side leaves out too."""
    last = max(index for index, weight in enumerate(row["label_weights"]) if weight)
    return row | {key: row[key][: last + 1] for key in ("steps", "labels", "label_weights")}


def _ratings(rows: Sequence[dict[str, Any]]) -> int:
    return sum(weight > 0 for row in rows for weight in row["label_weights"])


def _tokenised(tokenizer: Any, solutions: Sequence[dict[str, Any]]) -> list[_Row]:
    encode = functools.cache(functools.partial(tokenizer.encode, add_special_tokens=False))
    rows = []
    for solution in solutions:
        ids = encode(solution["problem"]) + encode(_DELIMITER)
        labels = [_IGNORED] * len(ids)
        for step, label in zip(solution["steps"], solution.get("labels") or (), strict=False):
            ids += encode(step) + encode(_DELIMITER)
            labels += [_IGNORED] * (len(ids) - len(labels) - 1) + [int(label != 0)]
        rows.append(_Row(ids, labels))
    return rows


def _laid_out(
    rows: Sequence[_Row], batches: Sequence[Sequence[int]], device: torch.device
) -> Callable[[int], tuple[torch.Tensor, torch.Tensor]]:
    """Kept from the warm-up, so that a GPU does not wait while a batch is laid out."""
    return functools.cache(lambda index: _padded([rows[at] for at in batches[index]], device))


def _padded(rows: Sequence[_Row], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    length = max(len(row.ids) for row in rows)
    ids = [row.ids + [0] * (length - len(row.ids)) for row in rows]
    labels = [row.labels + [_IGNORED] * (length - len(row.ids)) for row in rows]
    return torch.tensor(ids, device=device), torch.tensor(labels, device=device)


def _in_batches(indices: Sequence[int], size: int) -> list[list[int]]:
    return [list(indices[first : first + size]) for first in range(0, len(indices), size)]


def _planned(batches: Sequence[Sequence[int]], lengths: Sequence[int]) -> list[Planned]:
    by_batch = ([lengths[index] for index in batch] for batch in batches)
    return [Planned(len(own) * max(own), sum(own), max(own) / 2) for own in by_batch]


def _now(setup: Setup) -> float:
    if setup.accelerator:
        torch.cuda.synchronize()
    return time.perf_counter()


def _measured(task: Callable[[Setup], Figures], setup: Setup) -> Figures:
    if setup.accelerator and not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU. Name a Python with a CUDA build as the peer's.")
    figures = task(setup)
    if setup.accelerator:
        figures["peak_bytes"] = torch.cuda.max_memory_allocated()
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    return figures | {"runs_on": versions}


TASKS = {
    x.__name__: functools.partial(_measured, x)
    for x in (trl, trl_frozen, tuned, score, score_each, sample)
}

if __name__ == "__main__":
    serve(TASKS)
