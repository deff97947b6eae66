"""scikit-learn's scorers, and the metadata that is routed to them."""

import copy
import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)


def for_classes(scorer: Any, classes: NDArray, **known: Any) -> Any:
    """Give the metric what is `known`, and the last of two classes as the positive one.

    The scorer's own arguments win.
    """
    if not (metric := getattr(scorer, "_score_func", None)):
        return scorer
    parameters = inspect.signature(metric).parameters
    if len(classes) == 2 and scorer._kwargs.get("average", "binary") == "binary":
        known["pos_label"] = classes[-1]
    scorer = copy.copy(scorer)
    scorer._kwargs = {name: known[name] for name in known if name in parameters} | scorer._kwargs
    return scorer


def _leaves_weights_open(scorer: Any) -> bool:
    return get_routing_for_object(scorer).score.requests.get("sample_weight") is None


def router(estimator: Any, scorer: Any) -> MetadataRouter:
    """A scorer that has not said whether it wants weights asks for none, and gets the fit's."""
    requests = get_routing_for_object(scorer)
    if _leaves_weights_open(scorer):
        requests.score.add_request(param="sample_weight", alias=False)
    to_scorer = (
        MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
    )
    return (
        MetadataRouter(owner=type(estimator).__name__)
        .add_self_request(estimator)
        .add(
            splitter=estimator.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        .add(scorer=requests, method_mapping=to_scorer)
    )


def route(estimator: Any, method: str, scorer: Any, **given: Any) -> tuple[dict, dict]:
    """The keywords for the splitter, and for the scorer."""
    given = {name: value for name, value in given.items() if value is not None}
    groups, weights = ({n: given[n]} if n in given else {} for n in ("groups", "sample_weight"))
    if not get_config()["enable_metadata_routing"]:
        if others := sorted(given.keys() - groups.keys() - weights.keys()):
            raise TypeError(f"{method} takes {others} only with enable_metadata_routing=True")
        return groups, weights
    routed = process_routing(estimator, method, **given)
    for_scorer = (weights if _leaves_weights_open(scorer) else {}) | routed["scorer"]["score"]
    return dict(routed["splitter"].get("split") or groups), for_scorer


def of_rows(params: dict[str, Any], n_rows: int, rows: NDArray) -> dict[str, Any]:
    """With whatever has an entry for each row cut down to those."""
    return {
        name: _safe_indexing(value, rows) if np.shape(value)[:1] == (n_rows,) else value
        for name, value in params.items()
    }
