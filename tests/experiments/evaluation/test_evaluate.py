"""Tests `subsa evaluate` from its flags to its output files."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import subsa_jax
from subsa_jax.data.sample import SAMPLE
from subsa_jax.experiments.evaluation.config import PAPER_TASKS, EvaluateConfig
from subsa_jax.experiments.evaluation.run import evaluate
from subsa_jax.prompting.backends import LocalModel
from subsa_jax.runtime import flags
from subsa_jax.runtime.hosts import Hosts
from tests import tables, tiny_decoders
from tests.generation_data import write_geoquery, write_lines, write_mwoz
from tests.mock_server import MockServer, completion, failure
from tests.prompting import tiny_encoder

CONFIGS = Path(__file__).parents[3] / "configs"
PRESETS = {p.stem.partition("_")[2]: p for p in sorted(CONFIGS.glob("evaluate_*"))}
TEXTS = [text[:30] for text in tables.column(SAMPLE, "text")[::11]]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/sst2").mkdir(parents=True)
    rows = [{"sentence": text, "label": i % 4 // 3} for i, text in enumerate(TEXTS)]
    write_lines(Path("data/sst2/train.jsonl.gz"), rows[:24])
    write_lines(Path("data/sst2/validation.jsonl.gz"), rows[24:28])

    def call(arguments=""):
        base = (
            f"--model={tiny_decoders.folder('gpt_neo')} "
            f"--encoder={tiny_encoder.folder()} --data_dir=data --task=sst2 "
            "--methods=subsa --budgets=2 --seeds=0 --output_dir=out --cache_dir=cache "
            f"{arguments}"
        )
        config = flags.parse(EvaluateConfig, base.split(), {})
        return evaluate(config, Hosts(), tasks=CONFIGS / "tasks")

    return call


def cells():
    return json.loads(Path("out/results.json").read_text())["cells"]


@pytest.mark.parametrize(("flag", "lengths"), [("", [9, 6]), ("--scoring=Sum", 1)])
def test_scores_are_those_of_the_protocol_done_by_hand(run, flag, lengths):
    text = run(f"--budgets=3 --methods=random,subsa --seeds=0,1 {flag}")
    (cell,) = [c for c in cells() if (c["method"], c["seed"]) == ("subsa", 1)]
    vectors = subsa_jax.embed(TEXTS[:28], tiny_encoder.folder())
    picks = subsa_jax.select(vectors[:24], 3).indices.tolist()
    unit_vectors = vectors - vectors[:24].mean(axis=0)
    unit_vectors /= np.linalg.norm(unit_vectors, axis=1, keepdims=True)
    encode = tiny_decoders.load_model("gpt_neo").tokenizer.encode
    expected = []
    for row in range(24, 28):
        prompt = "".join(
            f"{TEXTS[i].strip()} It was \n{'great' if i % 4 == 3 else 'terrible'}\n\n\n"
            for i in sorted(
                picks, key=lambda i, row=row: unit_vectors[i] @ unit_vectors[row]
            )
        )
        query = f"{prompt}{TEXTS[row].strip()} It was "
        ids, *options = encode([query, "\nterrible", "\ngreat"])
        sums = tiny_decoders.reference_scores(
            tiny_decoders.reference_model("gpt_neo"), ids, options
        )
        expected.append(int((sums / lengths).argmax()))
    assert cell["details"]["picks"] == picks
    assert cell["details"]["predictions"] == expected
    assert cell["score"] == np.mean(np.equal(expected, [0, 0, 0, 1]))
    assert re.search(r"majority class +\| 75.0/75.0/75.0", text)
    assert "95% interval" in text
    assert Path("out/results.md").read_text() == text + "\n"
    assert Path("out/time_accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_a_rerun_adds_to_the_grid_and_refuses_other_settings(run, monkeypatch):
    text = run()
    with monkeypatch.context() as patch:
        patch.setattr(LocalModel, "score", None)
        assert run() == text
    run("--methods=cover")
    assert [cell["method"] for cell in cells()] == ["subsa", "cover"]
    with pytest.raises(subsa_jax.InputError, match="differs in --retrieval for sst2"):
        run("--retrieval=random")
    with pytest.raises(subsa_jax.InputError, match="differs in data or wording"):
        run("--scoring=sum")
    write_lines(Path("data/sst2/validation.jsonl.gz"), [{"sentence": "a", "label": 0}])
    with pytest.raises(subsa_jax.InputError, match="differs in data or wording"):
        run()


def test_vote_k_reads_the_pool_once_and_each_budget_is_charged_for_it(run, monkeypatch):
    sizes = []
    score = LocalModel.score

    def spy(model, prompts, *arguments):
        sizes.append(len(prompts))
        return score(model, prompts, *arguments)

    monkeypatch.setattr(LocalModel, "score", spy)
    run("--methods=vote_k,fast_vote_k --budgets=12,13 --max_examples=2")
    assert sizes == [24, 4, 4, 4, 4]
    first, second, fast, _ = cells()
    assert first["details"]["picks"][:10] == fast["details"]["picks"][:10]
    passes = [float(np.load(path)["seconds"]) for path in Path("out/work").iterdir()]
    assert min(first["seconds"]["select"], second["seconds"]["select"]) > min(passes)


def oracle(request, *, is_damaged=False):
    """Answers the last question in a prompt correctly, unless `is_damaged`."""
    prompt = request.prompt
    if prompt.endswith("\nSELECT"):
        name = re.search(r"(?:in|of) (.*)\nSELECT\Z", prompt)[1]
        # This is right on the real database by luck, but wrong on its variant.
        luck = " AND population > 99" * is_damaged
        text = f' population FROM state WHERE name = "{name}"{luck}'
    else:
        words = prompt.rpartition("[user] ")[2].split("\n")[0].split()
        text = {
            "hotel": f" hotel WHERE area = {words[-1]}",
            "a": f" taxi WHERE depart_time = {'09:00' if is_damaged else words[-1]}",
        }.get(words[0], f" hotel WHERE book_number_of_days = {words[0]}")
    return completion(request, text, tokens=[(text, -len(prompt) / 1000)])


@pytest.mark.parametrize(
    ("is_damaged", "scores"), [(False, [1, 1]), (True, [2 / 3, 0])]
)
def test_a_server_answers_the_generation_tasks(run, is_damaged, scores):
    write_mwoz(Path("data/mwoz"))
    write_geoquery(Path("data/geoquery"))
    with MockServer(lambda r: oracle(r, is_damaged=is_damaged)) as server:
        run(
            f"--task=sst2,MultiWOZ,geoquery --base_url={server.url} --server_model=big "
            "--methods=vote_k --budgets=11"
        )
    local, *generated = cells()
    assert [cell["score"] for cell in generated] == pytest.approx(scores)
    assert {request.body["model"] for request in server.requests} == {"big"}
    assert local["details"]["model"] == str(tiny_decoders.folder("gpt_neo"))


def test_a_server_alone_writes_the_labels(run):
    with MockServer(lambda _: "Terrible.") as server:
        run(f"--base_url={server.url} --model=big")
        assert cells()[0]["score"] == 0.75
        with pytest.raises(subsa_jax.InputError, match="needs log-probabilities"):
            run(f"--base_url={server.url} --model=big --methods=vote_k --budgets=11")


def test_a_server_that_reasons_writes_sql_and_its_errors_name_our_flags(run):
    def reply(request):
        if request.body["max_tokens"] < 1000:
            return completion(request, None, finish_reason="length")
        return oracle(request)

    write_geoquery(Path("data/geoquery"))
    with MockServer(lambda _: failure(400, code="context_length_exceeded")) as server:
        arguments = f"--task=geoquery --base_url={server.url} --server_model=big"
        with pytest.raises(subsa_jax.InputError, match="Lower --max_examples"):
            run(arguments)
        server.reply = reply
        run(arguments)
        assert cells()[0]["score"] == 1
        with pytest.raises(subsa_jax.InputError, match="--model"):
            run(f"{arguments} --reasoning_effort=low")


def test_a_damaged_step_is_computed_again(run):
    with MockServer(lambda _: "Terrible.") as server:
        run(f"--base_url={server.url} --model=big --methods=random")
        (path,) = Path("out/work").iterdir()
        vectors = np.load(path)["values"]
        path.write_bytes(path.read_bytes()[:200])
        run(f"--base_url={server.url} --model=big --methods=random --budgets=5")
    np.testing.assert_array_equal(np.load(path)["values"], vectors)


def test_a_local_model_writes_sql(run):
    write_geoquery(Path("other/geoquery"))
    arguments = "--task=geoquery --max_new_tokens=3 --written_test_rows=2"
    run(f"{arguments} --written_data_dir=other")
    (cell,) = cells()
    assert cell["details"]["is_right"] == [0, 0]
    assert cell["details"]["mean_examples"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--budgets=25", "pool of sst2 has 24 rows"),
        ("--task=sst2,geo", "one of .*sst5.*mwoz, geoquery"),
        ("--task=sst2,SST-2", "two tasks named sst2"),
        ("--task=mwoz --data_dir=", "not on the Hub"),
        ("--task=", "--task=sst2,rte"),
        ("--methods=best", "no method 'best'"),
        ("--scoring=max", "--scoring"),
        ("--seeds=-1", "--seeds must be"),
        ("--test_rows=0", "--test_rows must be"),
        ("--model=", "Name a language model"),
        ("--server_model=big", "need --base_url"),
        ("--output_dir=data/sst2/train.jsonl.gz", "Cannot make the folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(run, arguments, message):
    with pytest.raises(subsa_jax.InputError, match=message):
        run(arguments)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_is_a_complete_command(name):
    config = flags.parse(EvaluateConfig, [f"--preset={name}"], PRESETS)
    assert set(config.task) <= set(PAPER_TASKS)
    assert {"random", "subsa"} <= set(config.methods)
