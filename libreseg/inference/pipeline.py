"""A query network as a Segmenter: the one path that predict, val, exported models and Ray share.

    frames ─► read_ahead ─► PreparedImage ─► batching ─► list[Answer] ─► decoding ─► DecodedImage ─► Result

Each part takes an iterator and gives one, and they share nothing else. The contract between them:

- Order is kept throughout. An image's windows follow each other, in the order of its geometry's origins.
- A PreparedImage has at least one window, and each window gets exactly one Answer.
- A part takes its next input only when its own output is asked for, apart from the work ahead that it is told to do.
  That is bounded in count, and in bytes by `parallel.AHEAD_BYTES`.
"""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass

from libreseg.inference.batching import Batcher
from libreseg.inference.decoding import DecodedImage, Decoder, decoded_images
from libreseg.inference.framing import Framing
from libreseg.inference.read_ahead import prepared_images
from libreseg.inference.segmenter import OnError, Prediction
from libreseg.labels import Labels
from libreseg.results.result import Result
from libreseg.runtimes.base import Runtime
from libreseg.runtimes.memory import explaining_out_of_memory
from libreseg.sources.frames import Frame


@dataclass(frozen=True)
class Pipeline:
    labels: Labels
    runtime: Runtime
    decoder: Decoder
    framing: Framing
    batch: int | None = None

    def segment(
        self, frames: Iterable[Frame], on_error: OnError | None = None, work_ahead: bool = True
    ) -> Generator[Prediction, None, None]:
        batch = self.batch or (self.runtime.default_batch(self.framing.side) if work_ahead else 1)
        images = prepared_images(frames, self.framing, max(2, batch) if work_ahead else 0, on_error)
        batcher = Batcher(self.runtime, batch, self.decoder.least_score)
        passes = batcher.passes(images, self.runtime.passes_ahead if work_ahead else 0)
        advice = (
            f"The model has {len(self.labels)} classes and imgsz={self.framing.side}: lower imgsz, or shrink the image."
        )
        with closing(images), closing(passes), explaining_out_of_memory(advice):
            yield from map(self._prediction, decoded_images(passes, self.decoder, self.runtime.decoding))

    def _prediction(self, decoded: DecodedImage) -> Prediction:
        frame = decoded.image.frame
        speed = {
            "preprocess": 1000 * decoded.image.seconds,
            "inference": 1000 * decoded.inference_seconds,
            "postprocess": 1000 * decoded.decoding_seconds,
        }
        result = Result(decoded.image.image, decoded.map, self.labels.by_index, frame.item.path, frame.index, speed)
        result.tiled = decoded.image.geometry.is_tiled
        return Prediction(frame, result)
