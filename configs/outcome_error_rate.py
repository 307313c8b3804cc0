"""Hard tasks and sub-tasks against the outcome error rate.

This file also holds the values that the other weak-teacher configs start from, through
`student_config`. `_demo` has every key, and each other scale changes some of them.
"""

from typing import Any

from ml_collections import ConfigDict

from prm_jax import Backbone, RuntimeSettings, SampleSettings, ServerSettings, TrainSettings
from prm_jax.plans import GraderSection, TaskSection, TeacherSection, section, unknown_name

_SAMPLED = {"name": "sampled"}
# A model that is trained from nothing follows no instructions, so it cannot restyle. Under some
# seeds it seldom errs, and with fewer samples it would leave too few tasks with a wrong solution.
_TRAINED = {"name": "sampled", "samples": 16, "restyle": False}


def get_config(scale: str = "demo") -> ConfigDict:
    config = shared_config(scale)
    config.experiment = "outcome_error_rate"
    config.outcome_error_rates = {
        "smoke": (0.0, 0.5, 1.0),
        "demo": (0.0, 0.2, 0.5, 0.8, 1.0),
        "real": (0.0, 0.2, 0.5, 0.8, 1.0),
        "full": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
    }[scale]
    # This experiment compares no teachers.
    config.weak = ConfigDict()
    del config.step_error_rates
    return config


def shared_config(scale: str) -> ConfigDict:
    scales = {"smoke": _smoke, "demo": _demo, "real": _real, "full": _full}
    if scale not in scales:
        raise unknown_name("scale", scale, scales)
    return scales[scale]()


def _demo() -> ConfigDict:
    """Returns the values for a tiny student that learns the built-in task from nothing."""
    config = ConfigDict()
    config.seeds = (0,)
    config.model = section(Backbone(width=64, layers=3, heads=4, mlp_width=128))  # The student.
    config.runtime = section(RuntimeSettings())
    # With a command, such as vLLM's, an inference engine does the sampling. Times are in seconds.
    config.engine = ConfigDict({"command": "", "concurrency": 512})
    config.engine.update(start_timeout=1200.0, timeout=1200.0)
    config.grader = GraderSection({"name": ""})  # If empty, verdicts in files stand.
    # Hard problems need sums that no easy one has. They are no longer, or the tables would measure
    # which lengths a student has seen.
    config.task = TaskSection({"name": "arithmetic", "difficulty_by": "carry"})
    config.task.update(min_operations=4, max_operations=10, lowest=10, highest=49)

    # Stage 1 trains on the easy problems, and stage 2 on a teacher's solutions to the hard ones.
    config.easy = _problems(6000, difficulty=(2, 4))
    config.easy.replayed = 100  # So many are mixed into stage 2, lest it forget them.
    config.hard = _problems(400, difficulty=(5, 9))
    config.hard.paper_filter = False  # Keeps long references without figures, links or parts.
    # A limit on the tasks that are left in the end; 0 is none. Five times as many would teach every
    # sum, and put the students at the ceiling.
    config.hard.max_tasks = 200
    recipe: dict[str, Any] = {
        "batch_size": 4,
        "micro_batch_size": 0,
        "row_length": 160,
        "optimizer": "muon",  # Under AdamW, a new model learns little in so few updates.
        "learning_rate": 1e-2,
        "warmup": 0.05,
        "schedule": "linear",
        "weight_decay": 0.1,
        "evaluations": 1,
        "keep": "last",
    }
    config.stage1 = section(TrainSettings(steps=1000, **recipe))
    config.train = section(TrainSettings(epochs=8.0, **recipe))
    config.match_tokens = False  # Trains every student on as many tokens as right hard tasks give.

    config.teacher = TeacherSection({"name": "simulated", "step_error_rate": 0.12})
    # Teaches if `teacher` samples, and decomposes, rephrases and judges if the task cannot.
    config.generator = _language_model()
    config.generator.sample = section(SampleSettings(max_tokens=80, batch_size=128))
    config.judge_steps = False  # Whether it labels steps where nothing else does.
    config.teacher_training = _problems(6000, difficulty=(2, 9))  # For a model with `train_steps`.

    # Where teachers are compared: `teacher` at each of these rates, and then the weak ones.
    config.step_error_rates = ()
    config.weak = ConfigDict()  # An empty `teacher.name` switches one off.
    config.weak.trained_longer = _weak_teacher(_TRAINED, train_steps=700)
    config.weak.trained_briefly = _weak_teacher(_TRAINED, train_steps=450)

    config.tests = ConfigDict()
    config.tests.sets = ()  # The task's, or NAME=FILE. The first is the main one. If empty, all.
    config.tests.problems = 288  # Of the main set; 0 is all.
    config.tests.further_problems = 48  # Of each other set.
    config.tests.difficulty = (5, 9)
    config.tests.seed = 0
    config.tests.temperatures = (0.0, 0.6)  # The first is the main one.
    config.tests.sample = section(SampleSettings(max_tokens=80, batch_size=128))
    del config.tests.sample.temperature
    config.tests.floor = 0.05  # About what a student earns without stage 2.
    return config


def _smoke() -> ConfigDict:
    """Returns the values for a few updates, which only show that everything runs."""
    config = _demo()
    config.model.update(width=32, layers=1, heads=2, mlp_width=32)
    config.easy.problems = config.teacher_training.problems = 100
    config.easy.replayed, config.hard.problems = 10, 60
    # AdamW compiles in half the time.
    config.stage1.update(steps=20, optimizer="adamw")
    config.train.update(epochs=0.5, optimizer="adamw")
    del config.weak.trained_longer
    config.weak.trained_briefly.update(train_steps=100, model=config.model.to_dict())
    config.weak.trained_briefly.teacher.samples = 2
    config.tests.update(problems=16, further_problems=4)
    return config


def _real() -> ConfigDict:
    """Returns the values for SmolLM2 on GSM8K. `task.train` is example_model_solutions.jsonl."""
    config = _demo()
    config.model.pretrained = "HuggingFaceTB/SmolLM2-135M"
    config.task = TaskSection({"name": "gsm8k"})
    config.easy.update(problems=0, difficulty=(1, 2), replayed=0)
    config.hard.update(problems=0, difficulty=(3, 1000), max_tasks=80)
    recipe = TrainSettings(
        epochs=1.0,
        batch_size=1,
        row_length=512,
        learning_rate=3e-4,
        frozen_layers=26,
        evaluations=1,
        keep="last",
    )
    config.stage1, config.train = section(recipe), section(recipe)
    config.stage1.steps = 24
    config.teacher.step_error_rate = 0.2  # One step in five: the least that these solutions allow.
    config.generator.sample = section(SampleSettings(max_tokens=256))
    config.teacher_training = _problems(0, difficulty=())
    config.weak = ConfigDict()
    config.weak.gpt3_6b = _weak_teacher({"name": "files", "written_by": "6b"})
    config.weak.gpt3_175b = _weak_teacher({"name": "files", "written_by": "175b"})
    # Decoding costs more than training here, and so small a student solves next to nothing.
    config.tests.update(problems=32, difficulty=(), temperatures=(0.0,), floor=0.03)
    config.tests.sample.update(max_tokens=160, batch_size=32)
    return config


def _full() -> ConfigDict:
    """Returns the paper's student, recipe and decoding, with open data and open teachers."""
    config = _demo()
    config.model.pretrained = "meta-llama/Meta-Llama-3-8B"
    config.runtime.update(data=1, fsdp=-1, remat=True)
    config.task = TaskSection(
        {"name": "files", "train": "tfds:math/train", "test": "tfds:math/test"}
    )
    config.easy.update(problems=0, difficulty=(1, 3), replayed=0)
    config.hard.update(problems=0, difficulty=(4, 5), max_tasks=0, paper_filter=True)
    recipe = TrainSettings(
        epochs=2.0, batch_size=32, row_length=2048, learning_rate=2e-5, evaluations=1, keep="last"
    )
    config.stage1, config.train = section(recipe), section(recipe)
    config.teacher = TeacherSection(_SAMPLED)
    config.generator.model.pretrained = "Qwen/Qwen2.5-32B-Instruct"
    # This teacher's cache takes 256 KiB a token, so 64 samples would fill half of an 80 GB device.
    config.generator.sample = section(SampleSettings(max_tokens=1680, batch_size=32))
    config.judge_steps = True
    config.teacher_training = _problems(0, difficulty=())
    config.weak = ConfigDict()
    config.weak.medium = _weak_teacher(_SAMPLED, pretrained="Qwen/Qwen2.5-7B-Instruct")
    config.weak.small = _weak_teacher(_SAMPLED, pretrained="Qwen/Qwen2.5-1.5B-Instruct")
    config.tests.update(problems=0, further_problems=0, difficulty=(), floor=0.03)
    config.tests.sample.update(top_p=0.9, top_k=50, max_tokens=1680, batch_size=64)
    return config


def _problems(count: int, difficulty: tuple[int, ...]) -> ConfigDict:
    """Returns a seeded draw of the task's problems (0 is all), between two difficulties."""
    return ConfigDict({"data_split": "train", "problems": count, "difficulty": difficulty})


def _language_model(pretrained: str = "", train_steps: int = 0) -> ConfigDict:
    """Returns a section for a server, or else for `model` after `train_steps` of training."""
    model, server = section(Backbone(pretrained)), section(ServerSettings())
    return ConfigDict({"model": model, "train_steps": train_steps, "server": server})


def _weak_teacher(teacher: dict[str, Any], **model: Any) -> ConfigDict:
    weak = _language_model(**model)
    weak.teacher = TeacherSection(teacher)
    return weak
