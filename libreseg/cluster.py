"""Running predict's and val's own code on Ray Data: a segmenter per actor, and a chunk of images per task."""

import os
import pickle
import zlib
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from libreseg.errors import DataError, LibresegError, UsageError, require_extra
from libreseg.evaluation.validation import PartialScores, Validation
from libreseg.formats.depth import PixelRule
from libreseg.inference.segmenter import OnError, RemoteSegmenter, Segmenter
from libreseg.parallel import batched
from libreseg.prediction import segment_and_encode
from libreseg.runs.predictions import Encoded
from libreseg.runs.writers import Writer
from libreseg.sources.source import Item, Source
from libreseg.sources.videos import named_like_video
from libreseg.tasks import Task

_CORES_PER_MODEL = 4
_LARGEST_CHUNK = 128

Work = Callable[[Segmenter, list[Any]], Any]


class ActorPlan(NamedTuple):
    actors: int
    resources: dict[str, int]
    """What each reserves."""


@dataclass(frozen=True)
class Cluster:
    """Workers read the images and encode the outputs; only this process writes."""

    address: bool | str
    segmenter: RemoteSegmenter

    def segment_and_encode(
        self, task: Task, source: Source, writers: Mapping[str, Writer], on_error: OnError | None
    ) -> Generator[Encoded, None, None]:
        """Results come back light: they read their pictures from their paths when asked."""
        items = shareable_items(source)
        item_of_key = {item.key: item for item in items}
        absolute = [replace(item, value=item.value.absolute()) for item in items]
        for outcomes in self._map(partial(_predict_chunk, task, writers, source.rule), absolute):
            for outcome in outcomes:
                if isinstance(outcome, Encoded):
                    outcome.result.path = item_of_key[outcome.frame.item.key].path
                    yield outcome
                elif on_error:
                    on_error(outcome)
                else:
                    raise outcome

    def score(self, validation: Validation, encode: bool) -> Generator[PartialScores, None, None]:
        return self._map(partial(_score_chunk, validation, encode), range(len(validation)))

    def _map(self, work: Work, items: Sequence[Any]) -> Generator[Any, None, None]:
        """`work` on each chunk, in order. Ray Data runs a lost chunk again and delivers each exactly once."""
        ray, ray_data = require_extra("ray", "ray"), require_extra("ray.data", "ray")
        if not items:
            return
        self._connect(ray)
        plan = plan_actors([node["Resources"] for node in ray.nodes() if node["Alive"]], self.segmenter.can_use_gpu)
        chunk_size = max(1, min(_LARGEST_CHUNK, len(items) // (4 * plan.actors)))
        chunks = [{"chunk": _packed(chunk)} for chunk in batched(items, chunk_size)]
        actors = min(plan.actors, len(chunks))

        dataset = ray_data.from_items(chunks, override_num_blocks=len(chunks))
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        answers = dataset.map_batches(
            _Worker,
            fn_constructor_args=([ray.put((self.segmenter, work))],),  # in a list, or Ray would send each a copy
            batch_size=None,
            compute=ray_data.ActorPoolStrategy(min_size=1, initial_size=actors, max_size=actors),
            **plan.resources,
        )
        for row in answers.iter_rows():
            answer = _unpacked(row["answer"])
            if isinstance(answer, LibresegError):
                raise answer
            yield answer

    def _connect(self, ray: Any) -> None:
        if ray.is_initialized():
            return
        if os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0") == "0":
            os.environ.setdefault("RAY_USAGE_STATS_REPORT_URL", "off")  # or Ray would report that it does not report
        try:
            ray.init(None if self.address is True else self.address, include_dashboard=False, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise LibresegError(f"Cannot join the Ray cluster {self.address}: {error}") from error


def shareable_items(source: Source) -> list[Item]:
    items = source.items
    if isinstance(items, list) and all(
        isinstance(item.value, Path) and not named_like_video(item.name) for item in items
    ):
        return items
    raise UsageError("ray= needs image files that every node can reach: a folder, a glob, or a list of paths.")


def plan_actors(nodes: list[dict[str, float]], can_use_gpu: bool) -> ActorPlan:
    """A GPU each where there are any, else a few cores each."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if gpus and can_use_gpu:
        return ActorPlan(gpus, {"num_gpus": 1, "num_cpus": 1})
    cores_by_node = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    cores_each = min(_CORES_PER_MODEL, *cores_by_node)
    return ActorPlan(sum(cores // cores_each for cores in cores_by_node), {"num_cpus": cores_each})


def _predict_chunk(
    task: Task, writers: Mapping[str, Writer], rule: PixelRule, segmenter: Segmenter, items: list[Item]
) -> list[Encoded | DataError]:
    outcomes: list[Encoded | DataError] = []
    for encoded in segment_and_encode(segmenter, task, Source(items, rule=rule), writers, outcomes.append):
        frame = encoded.frame
        assert frame.reload
        encoded.result.lighten(frame.reload)
        outcomes.append(encoded._replace(frame=replace(frame, load=frame.reload)))
    return outcomes


def _score_chunk(validation: Validation, encode: bool, segmenter: Segmenter, indices: list[int]) -> PartialScores:
    return validation.total(validation.score_each(segmenter, indices, encode))


class _Worker:
    def __init__(self, stored: list[Any]) -> None:
        import ray
        import torch

        segmenter, self._work = ray.get(stored[0])
        self._segmenter = segmenter.open("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {"answer": np.array([_packed(self._answer(_unpacked(chunk))) for chunk in batch["chunk"]], object)}

    def _answer(self, chunk: list[Any]) -> Any:
        try:
            return self._work(self._segmenter, chunk)
        except LibresegError as error:  # the driver raises it as it is, without Ray's traceback
            return error


def _packed(value: Any) -> bytes:
    """Only for what our own processes send each other."""
    return zlib.compress(pickle.dumps(value), 1)


def _unpacked(data: bytes) -> Any:
    return pickle.loads(zlib.decompress(data))
