"""The flags of `subsa evaluate`. Nothing here imports JAX, so --help is quick."""

import dataclasses

from subsa_jax.prompting.endpoint.options import EndpointOptions
from subsa_jax.prompting.local_options import LocalOptions
from subsa_jax.prompting.retrieval import RETRIEVALS
from subsa_jax.runtime.checks import check_count, expand_list_flag, match_choice
from subsa_jax.runtime.cluster import HostOptions, default_cache_dir
from subsa_jax.runtime.errors import InputError
from subsa_jax.selection.methods import METHODS
from subsa_jax.tasks.definition import SCORINGS

PAPER_TASKS = ("mrpc", "mnli", "sst2", "rte", "sst5", "hellaswag", "mwoz", "geoquery")
VOTE_K = "vote_k"
# This maps each name in --methods to a selection method and a Sub-SA setting.
SELECTORS: dict[str, tuple[str, str | None]] = {
    **{name: (name, None) for name in METHODS},
    "subsa_paper": ("subsa", "paper"),
    "subsa_mean_matching": ("subsa", "mean_matching"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProtocolOptions:
    """Sampling rows and building prompts.

    Attributes:
        pool_rows: The number of rows to select from. The default is the paper's
            3,000, or for mwoz the turns of 1,000 dialogues.
        test_rows: The number of test rows to score.
        written_test_rows: The number of test rows for mwoz and geoquery, whose
            prompts are long. It defaults to --test_rows.
        encoder: The sentence-embedding model. The default is paraphrase-mpnet-base-v2,
            or all-mpnet-base-v2 for geoquery and if the former is not available.
        retrieval: How examples are chosen for each prompt: similar or random.
        max_examples: The maximum number of examples in a prompt. By default, a prompt
            has as many as fit.
        max_new_tokens: The maximum length of a generated answer. The default is 200
            for mwoz and 512 for geoquery, and grows if a server's model reasons.
    """

    pool_rows: int | None = None
    test_rows: int = 256
    written_test_rows: int | None = None
    encoder: str = ""
    retrieval: str = "similar"
    max_examples: int | None = None
    max_new_tokens: int | None = None

    def __post_init__(self) -> None:
        retrieval = match_choice("--retrieval", self.retrieval, RETRIEVALS)
        object.__setattr__(self, "retrieval", retrieval)
        for name in ("pool_rows", "test_rows", "written_test_rows", "max_new_tokens"):
            if (value := getattr(self, name)) is not None:
                check_count(f"--{name}", value, minimum=1)
        check_count("--max_examples", self.max_examples or 0, minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Choosing the language model.

    Attributes:
        model: The language model's name on the Hugging Face Hub, or its folder. With
            --base_url and no --server_model, this is the server's name for it.
        server_model: The model at --base_url that answers only mwoz and geoquery, as
            in the paper. --model then scores the other tasks on this machine.
        tokenizer: A model whose tokenizer counts the tokens in a server's prompts. By
            default, three bytes count as one token.
    """

    model: str = ""
    server_model: str = ""
    tokenizer: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateConfig:
    """Choosing the experiments.

    Attributes:
        task: The tasks to run: any of mrpc, mnli, sst2, rte, sst5, hellaswag, mwoz
            and geoquery, or all, or your own task files.
        methods: The methods to compare: any method of `subsa select`, vote_k,
            subsa_paper or subsa_mean_matching, or all.
        budgets: The numbers of rows that each method selects for labelling.
        seeds: The random seeds. Each samples a pool and test rows for all methods.
        scoring: Whether a local model's score for an answer is the sum or the mean of
            its tokens' log-probabilities. By default, the task decides. The paper's
            tasks use the mean, which favours long answers.
        data_dir: A folder that holds a subfolder of data for each task. By default,
            the data comes from the Hugging Face Hub.
        written_data_dir: The data folder for mwoz and geoquery, which are not on the
            Hub. It defaults to --data_dir.
        output_dir: The folder for results, tables and plots. A stopped run resumes
            from it.
        cache_dir: The folder for a server's replies and for compiled programs. Leave
            it empty to save nothing. [~/.cache/subsa]
    """

    task: tuple[str, ...] = ()
    methods: tuple[str, ...] = ("random", "subsa", "cover")
    budgets: tuple[int, ...] = (18, 100)
    seeds: tuple[int, ...] = (0, 1, 2)
    scoring: str = ""
    data_dir: str = ""
    written_data_dir: str = ""
    output_dir: str = "evaluation"
    cache_dir: str = dataclasses.field(default_factory=default_cache_dir)
    models: ModelOptions = ModelOptions()
    local: LocalOptions = LocalOptions()
    protocol: ProtocolOptions = ProtocolOptions()
    endpoint: EndpointOptions = EndpointOptions()
    hosts: HostOptions = HostOptions()

    def __post_init__(self) -> None:
        known = [*SELECTORS, VOTE_K]
        methods = expand_list_flag("methods", self.methods, known, "random,subsa")
        normalized: dict[str, object] = {
            "task": expand_list_flag("task", self.task, PAPER_TASKS, "sst2,rte"),
            "methods": tuple(
                dict.fromkeys(match_choice("method", m, known) for m in methods)
            ),
            "budgets": expand_list_flag("budgets", self.budgets, (), "18,100"),
            "seeds": expand_list_flag("seeds", self.seeds, (), "0,1,2"),
        }
        if self.scoring:
            normalized["scoring"] = match_choice("--scoring", self.scoring, SCORINGS)
        for name, value in normalized.items():
            object.__setattr__(self, name, value)
        check_count("--budgets", min(self.budgets), minimum=1)
        check_count("--seeds", min(self.seeds), minimum=0)
        if not self.output_dir:
            raise InputError("--output_dir is empty. Name a folder.")
        models = self.models
        if not (models.model or models.server_model):
            raise InputError(
                "Name a language model, as in --model=EleutherAI/gpt-j-6b, or use "
                "--preset=quick."
            )
        has_server_flags = self.endpoint != EndpointOptions() or models.server_model
        if has_server_flags and not self.endpoint.base_url:
            raise InputError("The server's flags need --base_url. Name the server.")
