"""The flags of the experiments. Imports no JAX, so that help comes at once."""

import dataclasses
from typing import Any

from hardpt_jax.options import AgentOptions, ClozeOptions, TuningOptions
from subsa_jax.runtime.checks import check_count, choice, listed
from subsa_jax.runtime.cluster import HostOptions, default_cache_dir
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.flags import without

# What each method changes in the tuning options.
METHODS: dict[str, dict[str, Any]] = {
    "prompt_tuning": {"method": "prompt_tuning"},
    "hardpt": {},
    "hardpt_no_contrast": {"contrastive": "off"},
}
SUITES = "audit", "step", "train", "rewards"


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateConfig:
    """The flags of `hardpt evaluate`.

    Attributes:
        task: Shipped tasks' names, or task files of your own.
        methods: Any of prompt_tuning, hardpt and hardpt_no_contrast, or all.
        shots: The training rows in each class, and as many validation rows.
        seeds: Each draws its own rows, which all methods share.
        wrong_labels: The share of training labels that are changed to another class.
        test_rows: The most rows that are scored; by default, all.
        spare_rows: Score unused training rows and not the test split, as for tuning.
        data_dir: A folder with a folder for each task. Without it, the Hub.
        output_dir: Where results and tables go, and whence a run resumes.
        cache_dir: Where compiled programs are kept; empty to keep none.
            [~/.cache/subsa]
    """

    task: tuple[str, ...] = ()
    methods: tuple[str, ...] = ("prompt_tuning", "hardpt")
    shots: tuple[int, ...] = (16,)
    seeds: tuple[int, ...] = (13, 21, 42, 87, 100)
    wrong_labels: float = 0.0
    test_rows: int | None = None
    spare_rows: bool = False
    data_dir: str = ""
    output_dir: str = "evaluation/hardpt"
    cache_dir: str = dataclasses.field(default_factory=default_cache_dir)
    cloze: ClozeOptions = ClozeOptions()
    tuning: TuningOptions = dataclasses.field(
        default=TuningOptions(), metadata=without("method")
    )
    agent: AgentOptions = dataclasses.field(
        default=AgentOptions(), metadata=without("seed")
    )
    hosts: HostOptions = HostOptions()

    def __post_init__(self) -> None:
        methods = listed("methods", self.methods, list(METHODS), "hardpt")
        settled = {
            "task": listed("task", self.task, (), "sst2"),
            "methods": tuple(
                dict.fromkeys(choice("method", m, METHODS) for m in methods)
            ),
            "shots": listed("shots", self.shots, (), "16"),
            "seeds": listed("seeds", self.seeds, (), "13,21"),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        check_count("--shots", min(self.shots), least=1)
        check_count("--seeds", min(self.seeds), least=0)
        if self.test_rows is not None:
            check_count("--test_rows", self.test_rows, least=1)
        if not 0 <= self.wrong_labels < 0.5:
            raise InputError(
                "--wrong_labels is a share from 0 to under 0.5, as in 0.25."
            )
        if self.tuning.triplets == "back_translation":
            raise InputError("Only `hardpt train` has --triplets=back_translation.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchmarkConfig:
    """The flags of `hardpt benchmark`.

    Attributes:
        suites: audit, against cleanlab; step, against PyTorch; train, the whole
            command's time and memory; and rewards, the proxy against fine-tuning.
        sets: The audit's tasks, or folders of tables with `text` and `label`.
        seeds: The audit's draws, and the others' repeats.
        steps: Those of a training run.
        episodes: The sortings that both rewards score.
        data_dir: A folder with a folder for each set. Without it, the Hub.
        output_dir: Where results and tables go, and whence a run resumes.
        model: The masked language model.
    """

    suites: tuple[str, ...] = SUITES
    sets: tuple[str, ...] = ("sst2", "sst5", "semeval")
    seeds: int = 3
    steps: int = 100
    episodes: int = 16
    data_dir: str = ""
    output_dir: str = "benchmark/hardpt"
    model: str = ClozeOptions.model

    def __post_init__(self) -> None:
        names = listed("suites", self.suites, SUITES, "audit,step")
        object.__setattr__(
            self, "suites", tuple(choice("suite", n, SUITES) for n in names)
        )
        check_count("--seeds", self.seeds, least=1)
        check_count("--steps", self.steps, least=1)
        check_count("--episodes", self.episodes, least=3)
