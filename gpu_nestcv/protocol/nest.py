"""The whole question, checked: the data, the families, the splits of both loops and the metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn.dummy import DummyClassifier, DummyRegressor

from gpu_nestcv.backend import Backend
from gpu_nestcv.protocol.candidates import Candidate, CandidateFactory
from gpu_nestcv.protocol.checks import check_candidates, check_metric_suits_labels, check_splits
from gpu_nestcv.protocol.data import Dataset, read_dataset
from gpu_nestcv.protocol.features import awkward_columns, check_features
from gpu_nestcv.protocol.metrics import Metric, read_metrics
from gpu_nestcv.protocol.requests import Request
from gpu_nestcv.protocol.searches import Family, is_classification, read_candidates, read_family
from gpu_nestcv.protocol.splits import Split
from gpu_nestcv.protocol.splitting import Splitting
from gpu_nestcv.protocol.tuning import Tuning


@dataclass(frozen=True)
class Question:
    """The arguments of `nested_cv` that decide the answer, as the caller gave them."""

    search: Any
    X: Any
    y: Any
    cv: Any
    scoring: Any
    groups: Any
    sample_weight: Any
    pos_label: Any
    time: Any
    refit: bool
    random_state: int


@dataclass(frozen=True, eq=False)
class Nest:
    data: Dataset
    families: tuple[Family, ...]
    compares_families: bool
    metrics: tuple[Metric, ...]  # those to report, the headline first
    outer: tuple[Split, ...]
    inner: tuple[tuple[Split, ...], ...]  # for each outer split; empty if nothing is tuned
    flat: tuple[Split, ...]  # the inner splitter on all rows; empty without a final search
    refit: bool
    is_time_ordered: bool
    seed: int

    def tunings(self, family: Family) -> list[Tuning]:
        """A fresh search for each outer split."""
        if not family.is_search:
            return []
        return [
            Tuning(family, _inner(family, "inner", splits, family.metrics), f"outer split {number}")
            for number, splits in enumerate(self.inner)
        ]

    def flat_tuning(self, family: Family) -> Tuning | None:
        """The search on all rows. Its last metric is the headline one."""
        if not (family.is_search and self.flat):
            return None
        metrics = family.metrics
        if not metrics[-1].same_as(self.metrics[0]):
            metrics += self.metrics[:1]
        return Tuning(family, _inner(family, "flat", self.flat, metrics), "all rows")

    def outer_request(self, family: Family, winner: Candidate, split: Split) -> Request:
        return Request(
            family.name,
            "outer",
            (winner,),
            (split,),
            self.metrics,
            keep_predictions=True,
            as_given=not family.is_search,
        )

    def baseline_request(self) -> Request:
        dummy = DummyRegressor() if self.data.classes is None else DummyClassifier()
        candidate = CandidateFactory(dummy, self.seed)({})
        return Request("baseline", "baseline", (candidate,), self.outer, self.metrics[:1])


def _inner(
    family: Family, purpose: str, splits: tuple[Split, ...], metrics: tuple[Metric, ...]
) -> Request:
    return Request(
        family.name,
        purpose,
        family.candidates,
        splits,
        metrics,
        score_training_rows=family.score_training_rows,
    )


def build_nest(question: Question, backend: Backend) -> Nest:
    """Everything that can be refused without a fit is refused here. `backend` makes the folds."""
    seed = question.random_state
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise ValueError(f"random_state must be an integer from 0 to 2**32 - 1, not {seed!r}.")
    searches = _by_name(question.search)
    candidates = {name: read_candidates(search, seed) for name, search in searches.items()}
    classification = is_classification([one for some in candidates.values() for one in some])
    data = read_dataset(
        question.X,
        question.y,
        classification=classification,
        sample_weight=question.sample_weight,
        groups=question.groups,
        time=question.time,
    )
    scoring, pos_label = question.scoring, question.pos_label
    if pos_label is not None and (data.classes is None or pos_label not in data.classes.tolist()):
        raise ValueError(f"pos_label={pos_label!r} is not a class of y.")
    families = tuple(
        read_family(name, search, candidates[name], data, reported=scoring, pos_label=pos_label)
        for name, search in searches.items()
    )
    metrics = families[0].metrics[:1] if scoring is None else read_metrics(scoring, data, pos_label)
    _check_families(families, metrics, data)

    splitting = Splitting(
        data, question.cv, stratify=bool(classification), seed=seed, backend=backend
    )
    check_splits(splitting.outer, metrics, data, "outer")
    inner, flat = [], ()
    if families[0].is_search:
        inner = [_inner_splits(families, splitting, split, (), data) for split in splitting.outer]
        if question.refit:
            flat = _inner_splits(families, splitting, None, metrics[:1], data)
    return Nest(
        data=data,
        families=families,
        compares_families=isinstance(question.search, Mapping),
        metrics=metrics,
        outer=splitting.outer,
        inner=tuple(inner),
        flat=flat,
        refit=question.refit,
        is_time_ordered=splitting.is_time_ordered,
        seed=seed,
    )


def _by_name(search: Any) -> dict[str, Any]:
    if not isinstance(search, Mapping):
        model = getattr(search, "estimator", search) if hasattr(search, "refit") else search
        while getattr(model, "steps", None):
            model = model.steps[-1][1]
        return {type(model).__name__ if hasattr(model, "fit") else "model": search}
    if not search or not all(isinstance(name, str) for name in search):
        raise ValueError("A dict of searches needs at least one entry, and text for its keys.")
    return dict(search)


def _check_families(families: Sequence[Family], reported: Sequence[Metric], data: Dataset) -> None:
    first, awkward = families[0], awkward_columns(data)
    for metric in {*reported, *(metric for family in families for metric in family.metrics)}:
        check_metric_suits_labels(metric, data)
    for family in families:
        if len(families) > 1 and not family.is_search:
            raise TypeError(
                f"{family.name!r} is no search, so it has no inner score to be compared by. "
                "Wrap it as GridSearchCV(estimator, {})."
            )
        if not family.metrics[0].same_as(first.metrics[0]):
            raise ValueError(
                f"Families must tune on the same metric, but {first.name!r} uses "
                f"{first.metrics[0].name} and {family.name!r} uses {family.metrics[0].name}."
            )
        try:
            check_candidates(family.candidates, [*family.metrics, *reported], data)
            check_features(awkward, family.candidates)
        except (TypeError, ValueError) as error:
            if len(families) == 1:
                raise
            raise type(error)(f"In the family {family.name!r}: {error}") from error


def _inner_splits(
    families: Sequence[Family],
    splitting: Splitting,
    within: Split | None,
    also_scored: Sequence[Metric],
    data: Dataset,
) -> tuple[Split, ...]:
    first, *others = families
    splits = splitting.inner(first.cv, within)
    for other in others:
        if other.cv is not first.cv and not _same_rows(splits, splitting.inner(other.cv, within)):
            raise ValueError(
                f"Families must share their inner splits, but {first.name!r} has cv={first.cv!r} "
                f"and {other.name!r} has cv={other.cv!r}."
            )
    tuned = [metric for family in families for metric in family.metrics]
    check_splits(splits, [*tuned, *also_scored], data, "inner")
    return splits


def _same_rows(ours: Sequence[Split], theirs: Sequence[Split]) -> bool:
    return [split.key for split in ours] == [split.key for split in theirs]
