"""Running predict's and val's own code on Ray Data: a model per actor, and a chunk of images per task."""

import os
import pickle
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from libreseg.errors import DataError, LibresegError, UsageError, require_extra
from libreseg.evaluation.judges import Judge
from libreseg.evaluation.validate import Tally, tallies, total
from libreseg.hub.checkpoint import Checkpoint
from libreseg.inference.options import Options
from libreseg.inference.pipeline import OnError, Pipeline
from libreseg.inference.predict import Written, predict_and_write
from libreseg.parallel import batched
from libreseg.results.outputs import Outputs
from libreseg.runtimes import choose_device, choose_precision, make_runtime
from libreseg.sources.listing import Item, Source

_CORES_PER_MODEL = 4
_LARGEST_CHUNK = 256

Work = Callable[[Pipeline, list[Any]], Any]


@dataclass(frozen=True)
class Cluster:
    address: bool | str
    checkpoint: Checkpoint
    options: Options
    device: str
    precision: str
    """Both as the user asked, so that "auto" is settled on each worker."""

    def predict(
        self, source: Source, outputs: Outputs | None, on_error: OnError | None
    ) -> Generator[Written, None, None]:
        """Results come back without their pictures, which they read from their paths when asked."""
        items = check_shareable(source)
        shared = outputs and replace(outputs, folder=outputs.folder.absolute())
        typed = {item.key: item.path for item in items}
        absolute = [replace(item, value=item.value.absolute()) for item in items]

        def work(pipeline: Pipeline, chunk: list[Item]) -> list[bytes]:
            done: list[Any] = []
            for frame, result, entry, _ in predict_and_write(pipeline, Source(chunk), shared, done.append):
                done.append(_packed((replace(frame, load=None), result.detached(), entry, None)))  # type: ignore[arg-type]
            return [_packed(one) if isinstance(one, DataError) else one for one in done]

        for chunk in self._map(work, absolute):
            for one in map(_unpacked, chunk):
                if not isinstance(one, DataError):
                    one[1].path = typed[one[0].item.key]
                    yield one
                elif on_error:
                    on_error(one)
                else:
                    raise one

    def tallies(self, judge: Judge, json_folder: Path | None) -> Iterable[Tally]:
        folder = json_folder and json_folder.absolute()
        return self._map(
            lambda pipeline, chunk: total(judge, tallies(judge, folder, pipeline, chunk)), range(len(judge.sizes))
        )

    def _map(self, work: Work, items: Sequence[Any]) -> Generator[Any, None, None]:
        """`work` on each chunk, in order. Ray Data runs a lost chunk again and delivers each exactly once."""
        ray, data = require_extra("ray", "ray"), require_extra("ray.data", "ray")
        if not items:
            return
        if not ray.is_initialized():
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            try:
                ray.init(None if self.address is True else self.address, include_dashboard=False, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise LibresegError(f"Cannot join the Ray cluster {self.address}: {error}") from error
        actors, resources = self._pool([node["Resources"] for node in ray.nodes() if node["Alive"]])
        size = max(1, min(_LARGEST_CHUNK, len(items) // (4 * actors)))
        chunks = [{"chunk": _packed(chunk)} for chunk in batched(items, size)]
        actors = min(actors, len(chunks))
        dataset = data.from_items(chunks, override_num_blocks=len(chunks))
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        answers = dataset.map_batches(
            _Worker,
            fn_constructor_args=([ray.put((self, work))],),
            batch_size=None,
            compute=data.ActorPoolStrategy(min_size=1, initial_size=actors, max_size=actors),
            **resources,
        )
        for row in answers.iter_rows():
            if isinstance(answer := _unpacked(row["answer"]), LibresegError):
                raise answer
            yield answer

    def _pool(self, nodes: list[dict[str, float]]) -> tuple[int, dict[str, int]]:
        """How many actors, and what each reserves: a GPU each where there are any, else a few cores each."""
        if (
            (gpus := int(sum(node.get("GPU", 0) for node in nodes)))
            and self.device != "cpu"
            and not self.checkpoint.graph
        ):
            return gpus, {"num_gpus": 1, "num_cpus": 1}
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
        each = min(_CORES_PER_MODEL, *cores)
        return sum(count // each for count in cores), {"num_cpus": each}


def check_shareable(source: Source) -> list[Item]:
    if isinstance(source.items, list) and all(isinstance(i.value, Path) and not i.is_video for i in source.items):
        return source.items
    raise UsageError("ray= needs image files that every node can reach: a folder, a glob, or a list of paths.")


class _Worker:
    def __init__(self, stored: list[Any]) -> None:
        import ray

        cluster, self._work = ray.get(stored[0])
        device = choose_device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
        runtime = make_runtime(cluster.checkpoint, device, choose_precision(cluster.precision, device))
        self._pipeline = Pipeline(cluster.checkpoint, runtime, cluster.options)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        answers = []
        for chunk in batch["chunk"]:
            try:
                answers.append(_packed(self._work(self._pipeline, _unpacked(chunk))))
            except LibresegError as error:  # the driver raises it as it is, without Ray's traceback
                answers.append(_packed(error))
        return {"answer": np.array(answers, object)}


def _packed(value: Any) -> bytes:
    """Only for what our own processes send each other. Maps shrink about a hundredfold."""
    return zlib.compress(pickle.dumps(value), 1)


def _unpacked(data: bytes) -> Any:
    return pickle.loads(zlib.decompress(data))
