"""The few-label learner as a scikit-learn estimator."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from hardpt_jax.arguments import (
    Texts,
    parse_classes,
    parse_indicators,
    parse_split,
    warn_if_unreadable,
)
from hardpt_jax.classifier import Classifier
from hardpt_jax.cloze.model import load_backbone
from hardpt_jax.data.dataset import build_dataset
from hardpt_jax.data.examples import parse_examples
from hardpt_jax.data.pool import Unlabelled, sample_pool
from hardpt_jax.fewshot import storage, suggest
from hardpt_jax.fewshot.features import sentence_readers
from hardpt_jax.fewshot.label_kinds import SINGLE_LABEL
from hardpt_jax.fewshot.learner import fit_dataset
from hardpt_jax.fewshot.model import FewShotModel, build_model
from hardpt_jax.model_files import from_bytes
from hardpt_jax.options import DEFAULT_MODEL, AgentOptions, Model, choose_model
from subsa_jax.data.identity import text_digest
from subsa_jax.data.label_sets import set_key
from subsa_jax.data.texts import check_texts, is_blank
from subsa_jax.models.encoders.sentence import load_encoder
from subsa_jax.models.hub import DEFAULT_ENCODER
from subsa_jax.models.reading import ReadingOptions
from subsa_jax.models.servers.server import DEFAULT_KEY_VARIABLE
from subsa_jax.runtime.errors import InputError
from subsa_jax.tasks.definition import Task


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classifies texts from a few labels, or from the names of the classes alone.

    It is the model of `hardpt fit`. The vectors of recent texts are kept for the whole
    process, so refitting and cross-validating run the frozen models on new texts only.

    Args:
        classes: The class names, or a mapping from each name to a description. A class
            needs no labelled text. By default, the classes are the labels that occur.
            Labels that are numbers from 0 stand for these classes in their order.
        multi_label: Whether a text has any number of labels, which may be none. Give
            `fit` a list of labels for each text, or an indicator matrix of 0 and 1,
            and `predict` answers in the same form.
        encoder: A sentence-embedding model, as a name on the Hugging Face Hub or a
            folder.
        model: A masked language model, given in the same way.
        tune: Whether to also prompt-tune `model` with HardPT, which takes minutes.
        seed: The random seed.
        language: An ISO 639-1 code. For any but "en", multilingual models take the
            place of the default ones.
        html: Whether the texts are HTML, of which only the visible text counts.
        windows: Whether `encoder` reads a long text in windows, and not only its start.
        embedding_prefix: What `encoder` gets before each text, as in `embed`.
        compute_dtype: The type in which the models multiply matrices, as in `embed`.
        embeddings_url: The address of an OpenAI-compatible server, which then embeds
            the texts with the model that it calls `encoder`.
        embeddings_key_env: The environment variable that holds that server's key.

    Attributes:
        classes_: The labels in sorted order, as in the columns of `predict_proba`.
            After a fit to an indicator matrix, they are in the order of its columns.
    """

    model_: FewShotModel
    _answers_with_matrix: bool

    def __init__(
        self,
        classes: Sequence[Any] | Mapping[Any, str] | None = None,
        *,
        multi_label: bool = False,
        encoder: Model = DEFAULT_ENCODER,
        model: Model = DEFAULT_MODEL,
        tune: bool = False,
        seed: int = 0,
        language: str = "",
        html: bool = False,
        windows: bool = False,
        embedding_prefix: str | None = None,
        compute_dtype: str = "float32",
        embeddings_url: str = "",
        embeddings_key_env: str = DEFAULT_KEY_VARIABLE,
    ) -> None:
        self.classes = classes
        self.multi_label = multi_label
        self.encoder = encoder
        self.model = model
        self.tune = tune
        self.seed = seed
        self.language = language
        self.html = html
        self.windows = windows
        self.embedding_prefix = embedding_prefix
        self.compute_dtype = compute_dtype
        self.embeddings_url = embeddings_url
        self.embeddings_key_env = embeddings_key_env

    def fit(
        self, texts: Texts, labels: Iterable[Any], unlabelled: Texts | None = None
    ) -> Self:
        """Fits the classifier, discounting the labels that seem wrong.

        Args:
            texts: Strings, or tuples of strings for pairs. With `classes`, there may
                be none.
            labels: A label for each text, or with `multi_label`, its labels.
            unlabelled: More texts of the kind to be classified. Up to 2,048 are read.

        Raises:
            InputError: A `ValueError` that names what is wrong with an argument.
        """
        reading = self._reading()
        encoder_name = reading.choose_encoder(self.encoder)
        model_name = choose_model(self.model, reading)
        options = AgentOptions(encoder=os.fspath(encoder_name), seed=self.seed)
        if self.tune and self.multi_label:
            raise InputError(
                "tune=True runs HardPT, which is a single-label method. Leave it out "
                "to use multi_label=True."
            )
        declared = parse_classes(self.classes)
        matrix = parse_indicators(labels, declared) if self.multi_label else None
        labels, declared = matrix or (labels, declared)
        train = parse_split("labels", texts, labels, None, multi_label=self.multi_label)
        pool = [] if unlabelled is None else check_texts(unlabelled)
        pool = [pool[row] for row in sample_pool(len(pool), self.seed)]
        parts = [example.parts for example in train.examples[:1]] + pool[:1]
        num_parts = len(parts[0]) if parts else 1
        sample = parse_examples([t for t in pool if not is_blank(t)], num_parts)
        task = Task(text_columns=tuple(str(i + 1) for i in range(num_parts)))
        dataset = build_dataset(
            task,
            train,
            declared=declared,
            multi_label=self.multi_label,
            language=reading.language,
        )
        encoder = load_encoder(encoder_name, reading)
        backbone = load_backbone(model_name, reading)
        if not hasattr(self, "model_"):  # A refit spends no time on the same warning.
            examples = [*train.examples, *sample]
            warn_if_unreadable(examples, model_name, encoder_name, reading)
        tuned = None
        if self.tune:
            from hardpt_jax.training.tuning import tune_with_relabelling

            tuned = tune_with_relabelling(dataset, backbone, options)
        result = fit_dataset(dataset, encoder, backbone, Unlabelled(sample))
        self.model_ = build_model(dataset, result, tuned)
        names = dataset.classes.labels
        self._answers_with_matrix = matrix is not None
        self._order = list(range(len(names)))
        if not matrix:
            self._order.sort(key=lambda i: _sort_key(names[i]))
        is_mixed = len({isinstance(name, str) for name in names}) > 1
        self.classes_ = np.array(names, object if is_mixed else None)[self._order]
        self._labelled = {text_digest(example.parts) for example in train.examples}
        self._class_examples = suggest.class_examples(result.data)
        return self

    def predict_proba(self, texts: Texts) -> Float[np.ndarray, "texts classes"]:
        """Returns each text's class probabilities, in the order of `classes_`.

        They are nearly equal for a text unlike any labelled one, and equal for a blank.
        With `multi_label`, each class has its own probability, which is 0 for a blank.
        """
        check_is_fitted(self)
        probs = Classifier(self.model_).predict(texts).probabilities
        if_blank = 1 / len(self.classes_) if self.model_.kind is SINGLE_LABEL else 0
        return np.nan_to_num(probs, nan=if_blank)[:, self._order]

    def predict(self, texts: Texts) -> Any:
        """Returns an array of each text's most likely class.

        With `multi_label`, a text gets every class whose probability is over one half,
        as a list or as a row of an indicator matrix.
        """
        probs = self.predict_proba(texts)
        kind = self.model_.kind
        labels = kind.decide(probs)
        if kind is SINGLE_LABEL:
            return self.classes_[labels]
        if self._answers_with_matrix:
            return labels.astype(int)
        return [self.classes_[row].tolist() for row in labels]

    def score(self, X: Texts, y: Any, sample_weight: Any = None) -> float:
        """Returns the share of texts whose label, or whole set of labels, is right."""
        if not self.multi_label or self._answers_with_matrix:
            return super().score(X, y, sample_weight)
        texts = check_texts(X)
        truths = parse_split("y", texts, y, None, multi_label=True).labels
        pairs = zip(truths, self.predict(texts), strict=True)
        is_right = [set_key(truth) == set_key(labels) for truth, labels in pairs]
        return float(np.average(is_right, weights=sample_weight))

    def suggest(self, texts: Texts, budget: int) -> Int[np.ndarray, " budget"]:
        """Returns the indices of the texts that are best labelled next, best first.

        It uses `cover` among the texts that the model is least sure of, or among all
        of them before there are labels. If a class is rare, up to half of the picks
        are its neighbours. It never picks a text that it was fitted on, a blank one or
        a repeat, and avoids near copies of one template. Of a very large pool,
        it reads 50,000 random texts.

        Raises:
            InputError: If fewer than `budget` texts can be picked.
        """
        model, labelled = getattr(self, "model_", None), getattr(self, "_labelled", ())
        examples = parse_examples(texts, len(model.columns) if model else None)
        rows = suggest.open_rows(examples, labelled, budget, self.seed)
        candidates = [examples[row] for row in rows]
        if model and labelled:
            known = self._class_examples
            return rows[suggest.next_round(model, candidates, known, budget, self.seed)]
        if model:
            readers = model.readers
        else:
            reading = self._reading()
            name = reading.choose_encoder(self.encoder)
            readers = sentence_readers(load_encoder(name, reading))
        return rows[suggest.cover(readers, candidates, budget, self.seed)]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a model folder, for `hardpt predict` and `hardpt_jax.load`.

        Raises:
            InputError: If the folder is not new or empty, or cannot be written.
        """
        check_is_fitted(self)
        Classifier(self.model_).save(folder)

    def _reading(self) -> ReadingOptions:
        names = dataclasses.asdict(ReadingOptions())
        return ReadingOptions(**{name: getattr(self, name) for name in names})

    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds the files of a model folder, so it names no internal class.
        state = dict(vars(self))
        if "model_" in state:
            state["model_"] = storage.to_contents(self.model_).to_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An older pickle lacks the arguments that were added since.
        self.__dict__.update(FewShotClassifier().get_params() | state)
        if "model_" in state:
            contents = from_bytes(state["model_"])
            self.model_ = storage.from_contents(contents, self._reading())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = self.multi_label
        return tags


FewShotClassifier.__module__ = "hardpt_jax"  # Pickles use the class's public name.


def _sort_key(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label
