"""How many of a real model's replies pass the prompts that decompose and rephrase.

python -m benchmarks.prompted --data=gsm8k/test.jsonl --model=HuggingFaceTB/SmolLM2-1.7B-Instruct
"""

import argparse

import prm_jax
from prm_jax.data.splits import sample_problems
from prm_jax.teachers import Resources
from prm_jax.teachers.decomposition import decompose
from prm_jax.teachers.rephrasing import rephrase_pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="Problems with worked solutions.")
    parser.add_argument("--model", required=True, help="A hub name, a folder or a server's URL.")
    parser.add_argument("--problems", type=int, default=8)
    parser.add_argument("--max_tokens", type=int, default=320)
    parser.add_argument("--cache", default="runs/prompted", help="Where the replies are kept.")
    flags = parser.parse_args()
    references = sample_problems(prm_jax.read(flags.data), flags.problems, seed=0)
    settings = prm_jax.SampleSettings(max_tokens=flags.max_tokens)
    generator = prm_jax.load_generator(flags.model, settings, cache=flags.cache)
    resources = Resources(generator=lambda: generator)

    subtasks, rejected = decompose(references, resources)
    print(f"{sum(map(len, subtasks))} sub-tasks of {len(references)} tasks.", dict(rejected))
    groups, rejected = rephrase_pairs([[one] for one in references], resources)
    print(f"{sum(map(bool, groups))} of {len(references)} are rephrased.", dict(rejected))
    print(f"The model wrote {generator.generated_tokens:,} tokens.")


if __name__ == "__main__":
    main()
