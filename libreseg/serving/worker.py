"""The one thread that runs the model for all requests."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from PIL import Image

from libreseg.errors import DataError
from libreseg.inference.options import Options
from libreseg.inference.segmenter import Segmenter
from libreseg.results.result import Result
from libreseg.sources.frames import Frame


class _Job(NamedTuple):
    frame: Frame
    options: Options
    result: Future[Result]


class Worker:
    """The requests that wait with the same options go through the pipeline together, so a GPU batches them."""

    def __init__(self, make_segmenter: Callable[[Options], Segmenter]) -> None:
        self._make_segmenter = make_segmenter
        self._waiting: deque[_Job] = deque()
        self._has_jobs = threading.Condition()
        threading.Thread(target=self._work, name="libreseg-serve", daemon=True).start()

    def submit(self, frame: Frame, options: Options) -> Future[Result]:
        job = _Job(frame, options, Future())
        with self._has_jobs:
            self._waiting.append(job)
            self._has_jobs.notify()
        return job.result

    def _work(self) -> None:
        while True:
            if jobs := self._take_jobs():
                self._run(jobs)

    def _take_jobs(self) -> list[_Job]:
        """The oldest, and all that are like it, except those that nobody waits for any more."""
        with self._has_jobs:
            self._has_jobs.wait_for(lambda: self._waiting)
            options = self._waiting[0].options
            jobs = [job for job in self._waiting if job.options == options]
            self._waiting = deque(job for job in self._waiting if job.options != options)
        return [job for job in jobs if job.result.set_running_or_notify_cancel()]

    def _run(self, jobs: list[_Job]) -> None:
        """A job is let go as soon as it is answered, so that their results do not pile up."""
        options, unanswered = jobs[0].options, dict(enumerate(jobs))
        jobs.clear()

        def load(index: int) -> Image.Image:
            try:
                return unanswered[index].frame.load()
            except DataError as error:
                unanswered.pop(index).result.set_exception(error)
                raise

        frames = [replace(job.frame, index=index, load=partial(load, index)) for index, job in unanswered.items()]
        try:
            predictions = self._make_segmenter(options).segment(frames, lambda _: None, work_ahead=len(frames) > 1)
            with closing(predictions):
                for frame, result in predictions:
                    assert frame.index is not None
                    unanswered.pop(frame.index).result.set_result(result)
        except Exception as error:
            for job in unanswered.values():
                job.result.set_exception(error)
