"""The paper's protocol for tasks in which the answer is one of a few options."""

import collections
import random
from collections.abc import Sequence

import numpy as np

from subsa_jax.data.formats.columns import format_names
from subsa_jax.data.labelled import label_key
from subsa_jax.experiments.evaluation.config import ProtocolOptions
from subsa_jax.experiments.evaluation.eval_task import Answer, retrieve
from subsa_jax.prompting.backends import Advance, EndpointModel, LocalModel
from subsa_jax.prompting.retrieval import Candidates
from subsa_jax.runtime.checks import match_choice
from subsa_jax.runtime.digests import short_digest
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.progress import note
from subsa_jax.tasks.definition import SCORINGS, Task
from subsa_jax.tasks.splits import Splits, TaskRow
from subsa_jax.tasks.template import PromptTemplate, one_line

POOL_ROWS = 3000
# These are the paper's limits, in tokens.
_MAX_EXAMPLE = 250
_MAX_EXAMPLES_AND_QUERY = 1000  # Separators are not counted.
_MAX_QUERY_AND_OPTION = 254
_MAX_CONTEXT = 1024


class MultipleChoiceTask:
    """An `EvalTask` in which the prediction is the option with the lowest loss.

    A server cannot score options, so it is asked to write a label word instead.
    """

    metric = "accuracy"

    def __init__(
        self,
        task: Task,
        splits: Splits,
        model: LocalModel | EndpointModel,
        options: ProtocolOptions,
    ) -> None:
        if task.options_column and isinstance(model, EndpointModel):
            raise InputError(
                f"A server cannot score the answers of {task.name}. Name its model "
                "with --server_model, and give a --model that runs here."
            )
        if task.cloze.entity_columns and task.template is None:
            note(f"The prompts of {task.name} do not say which entities are meant.")
        self.model = model
        self._task = task
        self._splits = splits
        self._options = options
        self._is_mean = match_choice("scoring", task.scoring, SCORINGS) == "mean"
        columns = task.text_columns or ("text",)
        self._template = PromptTemplate(task.template, columns)
        self._embedding_template = task.embedded and PromptTemplate(
            task.embedded, columns
        )
        self._words = _label_words(task, splits.classes)
        formats = task.instruction, task.template, task.separator, task.embedded
        rows = [(r.text, r.label, r.options) for r in splits.train + splits.test]
        content = repr([formats, self._is_mean, self._words, len(splits.train), rows])
        self.digest = short_digest(content.encode())

    def sample(self, seed: int) -> tuple[list[TaskRow], list[TaskRow]]:
        rng = random.Random(seed)

        def subsample(rows: list[TaskRow], count: int) -> list[TaskRow]:
            return rng.sample(rows, count) if count < len(rows) else rows

        pool = subsample(self._splits.train, self._options.pool_rows or POOL_ROWS)
        return pool, subsample(self._splits.test, self._options.test_rows)

    def embedding_text(self, row: TaskRow) -> str:
        if template := self._embedding_template:
            return " | ".join([template.question(row.text), *row.options])
        return " | ".join(["\n".join(map(one_line, row.text)), *row.options])

    def follows(self, row: TaskRow, previous: TaskRow) -> bool:
        return False

    def answer(
        self,
        rows: Sequence[TaskRow],
        labelled: Sequence[TaskRow],
        candidates: Sequence[Candidates],
        advance: Advance,
    ) -> list[Answer]:
        count = self.model.count_tokens
        examples = [
            (self._template.question(row.text), self._answers(row)[row.label])
            for row in labelled
        ]
        sizes = [count(question) + count(answer) for question, answer in examples]
        prompts, num_examples = [], []
        for row, row_candidates in zip(rows, candidates, strict=True):
            query = self._template.question(row.text)
            chosen = retrieve(
                row_candidates,
                sizes,
                max_tokens=_MAX_EXAMPLES_AND_QUERY - count(query),
                max_size=_MAX_EXAMPLE,
                max_examples=self._options.max_examples,
            )
            prompts.append(self._segments([examples[i] for i in chosen], query))
            num_examples.append(len(chosen))

        if isinstance(self.model, LocalModel):
            scores = self._score_options(self.model, rows, prompts, advance)
            return [
                Answer(int(row_scores.argmax()), float(row_scores.max()), num)
                for row_scores, num in zip(scores, num_examples, strict=True)
            ]
        replies = self.model.generate_labels(
            prompts,
            self._words,
            template=self._template,
            separator=self._task.separator,
            max_new_tokens=self._options.max_new_tokens,
            advance=advance,
        )
        return [
            Answer(index, self.model.mean_logprob(reply), num)
            for (index, reply), num in zip(replies, num_examples, strict=True)
        ]

    def is_correct(self, row: TaskRow, prediction: int | None) -> bool:
        return row.label == prediction

    def majority_accuracy(self, rows: Sequence[TaskRow]) -> float:
        return max(collections.Counter(row.label for row in rows).values()) / len(rows)

    def _answers(self, row: TaskRow) -> list[str]:
        return [self._template.answer(word) for word in row.options or self._words]

    def _segments(self, examples: list[tuple[str, str]], query: str) -> list[str]:
        separator = self._task.separator
        segments = [self._task.instruction] if self._task.instruction else []
        for question, answer in examples:
            segments += [(separator if segments else "") + question, answer]
        return [*segments, (separator if segments else "") + query]

    def _score_options(
        self,
        model: LocalModel,
        rows: Sequence[TaskRow],
        prompts: list[list[str]],
        advance: Advance,
    ) -> list[np.ndarray]:
        """Scores each row's options. A long query loses its end, a prompt its start."""
        encode = model.tokenizer.encode
        context_length = min(_MAX_CONTEXT, model.max_tokens)
        limit = min(_MAX_QUERY_AND_OPTION, context_length)
        prompt_ids, option_ids = [], []
        for row, (*examples, query) in zip(rows, prompts, strict=True):
            options = [encode(answer)[: limit - 1] for answer in self._answers(row)]
            longest = max(map(len, options))
            ids = [token for segment in examples for token in encode(segment)]
            ids += encode(query)[: limit - longest]
            prompt_ids.append(
                model.tokenizer.start_ids + ids[longest - context_length :]
            )
            option_ids.append(options)
        sums = model.score(prompt_ids, option_ids, advance)
        return [
            row_sums / [len(ids) if self._is_mean else 1 for ids in options]
            for row_sums, options in zip(sums, option_ids, strict=True)
        ]


def _label_words(task: Task, classes: list[str]) -> list[str]:
    """Returns each class's word. The task may list it by the class's name or index."""
    if not task.label_words:
        return classes
    word_by_key = {label_key(label): word for label, word in task.label_words.items()}
    words = [
        word_by_key.get(label_key(name), word_by_key.get(str(index), ""))
        for index, name in enumerate(classes)
    ]
    if "" in words or len(set(words)) < len(words):
        raise InputError(
            f"The task {task.name} needs a different word for each of "
            f"{format_names(classes)}. Complete its label_words."
        )
    return words
