"""Answers inputs with a trained model, in this process."""

import dataclasses
import os
from collections.abc import Iterable
from typing import NamedTuple, overload

from congru import _core
from congru._program import UsageError


class Choice(NamedTuple):
    """A label or an item."""

    name: str
    probability: float


class Span(NamedTuple):
    """Where a reader's answer is: it is passage[start:end]. `score` is the probability that the model gives to that."""

    start: int
    end: int
    score: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The answer to one input."""

    text: str  # The line that `congru predict` prints.
    top: list[Choice]  # A classifier's labels or a recommender's items, the likeliest first.
    tokens: int
    unknown_tokens: int
    log_probability: float | None  # Of a continuation or a translation: the mean over its tokens.
    cut: bool  # That text had not ended at the limit on its length.
    popular: bool  # The model knows no item of the session, so `top` has the most popular ones.
    span: Span | None = None


class Predictor:
    """A trained model, loaded once. Any number of threads may call it at once."""

    def __init__(self, run: str | os.PathLike[str], *, device: str = "auto", threads: int = 1) -> None:
        """`device` is "cpu", "cuda" or "auto". `threads` is for each call, and 0 means all cores."""
        try:
            self._core = _core.Predictor(os.fspath(run), device, threads)
        except RuntimeError as error:
            raise UsageError(str(error)) from None
        self.kind = self._core.kind

    @overload
    def predict(  # type: ignore[overload-overlap]
        self,
        inputs: str,
        *,
        top: int | None = ...,
        beam: int | None = ...,
        length: int | None = ...,
        temperature: float | None = ...,
        seed: int = ...,
        exclude_seen: bool = ...,
    ) -> Prediction: ...
    @overload
    def predict(
        self,
        inputs: Iterable[str | Iterable[object]],
        *,
        top: int | None = ...,
        beam: int | None = ...,
        length: int | None = ...,
        temperature: float | None = ...,
        seed: int = ...,
        exclude_seen: bool = ...,
    ) -> list[Prediction]: ...
    def predict(
        self,
        inputs: str | Iterable[str | Iterable[object]],
        *,
        top: int | None = None,
        beam: int | None = None,
        length: int | None = None,
        temperature: float | None = None,
        seed: int = 1,
        exclude_seen: bool = False,
    ) -> Prediction | list[Prediction]:
        """A prediction for each input, or one for a single text.

        A recommender's input may be a list of items, and a reader's a pair of a passage and a question.

        The options are the flags of `congru predict`.
        """
        if hasattr(inputs, "columns"):
            raise TypeError('inputs is a whole DataFrame; give its column of texts, as in frame["text"]')
        lines = [inputs] if isinstance(inputs, str) else [self._line(one, place) for place, one in enumerate(inputs)]
        answers = self._core.predict(Choice, lines, temperature, top, beam, length, seed, exclude_seen)
        predictions = [Prediction(*answer[:7], answer[7] and Span(*answer[7])) for answer in answers]
        return predictions[0] if isinstance(inputs, str) else predictions

    def _line(self, given: object, place: int) -> str:
        if isinstance(given, str):
            return given
        if self.kind == "recommender" and isinstance(given, Iterable):
            return "".join(f"{item}\t" for item in given)
        match given:
            case (str(passage), str(question)) if self.kind == "reader":
                return passage + "\t" + question.replace("\t", " ")
        raise TypeError(f"inputs[{place}] is {given!r}, but must be a text")
