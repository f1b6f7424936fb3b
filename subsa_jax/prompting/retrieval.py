"""Finds the labelled examples that may go into a text's prompt."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from subsa_jax.data.texts import Text, digest


class Candidates(NamedTuple):
    """The examples for one text.

    Attributes:
        order: Those to try, first to last. The text itself is never among them.
        cosines: Every example's cosine to the text.
    """

    order: Int[np.ndarray, " candidates"]
    cosines: Float[np.ndarray, " examples"]


class Retriever:
    """Ranks examples for a text. No other text in the run changes the ranking."""

    def __init__(
        self,
        texts: Sequence[Text],
        vectors: Float[np.ndarray, "examples dim"],
        *,
        retrieval: str,
        seed: int,
    ) -> None:
        self._units = _unit(vectors)
        self._is_random, self._seed = retrieval == "random", seed
        self._twins: dict[bytes, list[int]] = collections.defaultdict(list)
        for index, text in enumerate(texts):
            self._twins[_identity(text)].append(index)

    def knows(self, text: Text) -> bool:
        """Tells whether a text is an example, letter case and spacing aside."""
        return _identity(text) in self._twins

    def candidates(self, text: Text, vector: Float[np.ndarray, " dim"]) -> Candidates:
        """Orders the examples by falling cosine, or by a shuffle of the text's own."""
        identity = _identity(text)
        # Not BLAS, whose threads would spin on the cores that the model needs.
        cosines = np.einsum("ij,j->i", self._units, _unit(vector))
        if self._is_random:
            generator = np.random.default_rng([self._seed, int.from_bytes(identity)])
            order = generator.permutation(len(cosines))
        else:
            order = np.argsort(-cosines, kind="stable")
        return Candidates(
            order[~np.isin(order, self._twins.get(identity, []))], cosines
        )


def _identity(text: Text) -> bytes:
    parts = (text,) if isinstance(text, str) else text
    return digest(tuple(part.casefold() for part in parts))


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors.astype(np.float64), axis=-1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)
