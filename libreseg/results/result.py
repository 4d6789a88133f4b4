"""One image's prediction."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack, overload

import numpy as np
from PIL import Image

from libreseg.drawing.overlay import DEFAULT_ALPHA, Style, draw_overlay
from libreseg.errors import UsageError, preview, require_count, require_fraction
from libreseg.files import PathLike, free_name, write_whole
from libreseg.formats.images import encode_image, format_for, from_pil
from libreseg.formats.patches import Patch, union
from libreseg.formats.pixels import BYTES_PER_PIXEL, from_array
from libreseg.formats.text import to_json
from libreseg.habits import advising, no_attribute
from libreseg.labels import Classes, Labels, flattened, ignore_index_for, ordered_names
from libreseg.results.cutout import cut_out
from libreseg.results.instances import InstanceMap
from libreseg.results.maps import Map, PanopticMap, SegmentMap, SemanticMask
from libreseg.results.movable import Convert, Movable
from libreseg.results.objects import Boxes, Masks
from libreseg.results.summary import polygon_rows, summary_rows

ImageLoader = Callable[[], Image.Image]
_NOTEBOOK_SIDE = 1600


class PlotArguments(TypedDict, total=False):
    """`plot`'s keywords, for its overloads."""

    labels: bool
    masks: bool
    boxes: bool | None
    scores: bool | None
    conf: bool | None
    alpha: float
    line_width: int | None
    img: Image.Image | np.ndarray | None
    show: bool
    save: bool
    filename: PathLike | None


class Result(Movable):
    """An image, and the map that a model made of it."""

    probs = keypoints = obb = None
    """What the YOLO libraries' other tasks give."""

    def __init__(
        self,
        image: Image.Image,
        map: Map,
        names: dict[int, str],
        path: str | None = None,
        frame_idx: int | None = None,
        speed: dict[str, float] | None = None,
    ) -> None:
        self._image: Image.Image | ImageLoader = image
        self.map = map
        """The task's map, whichever the task is."""
        self.names = names
        """Class names by index."""
        self.path = path
        """The source, if it was a file, an address or a camera."""
        self.frame_idx = frame_idx
        """The frame's number in a video or an iterator."""
        self.speed = speed or {}
        """Milliseconds in each stage."""
        self.saved_path: Path | None = None
        """Where `save=True` put the overlay, or the video that holds it."""
        self.tiled: bool | None = None
        """Whether the image was tiled or fitted whole. None for one of the model's usual size, unless `tile` said."""

    @property
    def panoptic(self) -> PanopticMap | None:
        """The map of a panoptic model."""
        return self.map if isinstance(self.map, PanopticMap) else None

    @property
    def semantic_mask(self) -> SemanticMask | None:
        """The map of a semantic model."""
        return self.map if isinstance(self.map, SemanticMask) else None

    @property
    def instances(self) -> InstanceMap | None:
        """The map of an instance model."""
        return self.map if isinstance(self.map, InstanceMap) else None

    @cached_property
    def masks(self) -> Masks | None:
        """Of the instances, or of a panoptic map's things."""
        return Masks(self.map, self.map.objects) if isinstance(self.map, SegmentMap) else None

    @property
    def boxes(self) -> Boxes | None:
        """In the order of `masks`."""
        return Boxes(self.map, self.map.objects) if isinstance(self.map, SegmentMap) else None

    @property
    def track_id(self) -> Any:
        """`boxes.id`, or None."""
        return self.boxes.id if self.boxes else None

    @property
    def image(self) -> Image.Image:
        """The upright RGB picture."""
        return self._image if isinstance(self._image, Image.Image) else self._image()

    @cached_property
    def orig_img(self) -> np.ndarray:
        """The same as a uint8 BGR array (H, W, 3)."""
        return _as_bgr(self.image)

    @property
    def orig_shape(self) -> tuple[int, int]:
        """The upright picture's height and width."""
        return self.map.shape

    @property
    def nbytes(self) -> int:
        """About the memory that the picture and the map take until `lighten` is called."""
        height, width = self.orig_shape
        return 2 * BYTES_PER_PIXEL * height * width

    def class_map(self) -> SemanticMask:
        """Each pixel's class, for any task."""
        return self.map.class_map(ignore_index_for(len(self.names)))

    def mask(self, *classes: Classes) -> np.ndarray:
        """Boolean (H, W): the pixels of those classes, as a NumPy array.

        Args:
            classes: Names or indices. With none, all that were found.
        """
        regions = self.map.regions()
        ids = self._regions_of(classes, "mask") if classes else [region.value for region in regions]
        return self._union(ids).on_image(self.orig_shape)

    def cutout(self, id: Classes, *more: Classes, smooth: bool = False) -> Image.Image:
        """Some regions as one RGBA image, cropped to their box.

        Args:
            id: A segment's id, or for a semantic result, a class index; or a class's name; or a list of these.
            more: Further ones.
            smooth: Fade the edges.
        """
        chosen = flattened([id, *more])
        named = self._regions_of([one for one in chosen if isinstance(one, str)], "cutout")
        patch = self._union([*named, *(one for one in chosen if not isinstance(one, str))])
        if not patch.area:
            raise UsageError(f"Class {preview(chosen)} does not occur in this result.")
        return cut_out(self.image, patch, smooth)

    def polygons(self, simplify: float = 0) -> list[dict[str, Any]]:
        """A dict per region: `name`, `category_id`, `id` and `parts`, each an outline followed by its holes.

        An outline is (K, 2) of x and y, where (0, 0) is the image's corner.

        Args:
            simplify: How many pixels an outline may move by, for fewer points. 1 suits editing.
        """
        if not (isinstance(simplify, Real) and simplify >= 0):
            raise UsageError(f"simplify={simplify!r}: pass a number of pixels, 0 or more.")
        return polygon_rows(self.map, self.names, simplify)

    def summary(self, normalize: bool = False, decimals: int = 5, *, masks: str | None = None) -> list[dict[str, Any]]:
        """A dict per segment, or per class that occurs, under our keys and LibreYOLO's.

        Args:
            normalize: Give `box` as fractions of the image.
            decimals: Of the values under LibreYOLO's keys.
            masks: "rle" or "polygons": add each mask in that form, under that key.
        """
        return summary_rows(self.map, self.names, normalize, decimals, masks)

    def to_json(self, indent: int | None = None, **options: Any) -> str:
        """`summary()` as JSON.

        Args:
            indent: Spaces per level. By default, all is on one line.
            options: As in `summary`.
        """
        return to_json(self.summary(**options), indent)

    @overload
    def plot(self, *, pil: Literal[True], **arguments: Unpack[PlotArguments]) -> Image.Image: ...

    @overload
    def plot(self, *, pil: Literal[False] = False, **arguments: Unpack[PlotArguments]) -> np.ndarray: ...

    @advising
    def plot(
        self,
        *,
        pil: bool = False,
        labels: bool = True,
        masks: bool = True,
        boxes: bool | None = None,
        scores: bool | None = None,
        conf: bool | None = None,
        alpha: float = DEFAULT_ALPHA,
        line_width: int | None = None,
        img: Image.Image | np.ndarray | None = None,
        show: bool = False,
        save: bool = False,
        filename: PathLike | None = None,
    ) -> Image.Image | np.ndarray:
        """The overlay.

        Args:
            pil: Give an RGB PIL image, in place of a uint8 BGR array (H, W, 3).
            labels: Write each region's class in it, and in a video its track's number.
            masks: Tint the regions.
            boxes: Draw the countable objects' boxes. By default, only for instances.
            scores: Add the scores to the labels. By default, only for instances.
            conf: The YOLO libraries' name for `scores`.
            alpha: The tint's opacity, from 0 to 1.
            line_width: Of the outlines, in pixels. By default, it follows the image's size.
            img: Another picture of the same size to draw on: a PIL image or a BGR array.
            show: Also open it in the system's image viewer.
            save: Also write it, to `filename` or else to a new `results_NAME.jpg`.
            filename: As `path` in `save`.
        """
        require_fraction("alpha", alpha)
        if line_width is not None:
            require_count("line_width", line_width)
        by_default = self.instances is not None
        scores = next(choice for choice in (scores, conf, by_default) if choice is not None)
        style = Style(alpha, masks, labels, by_default if boxes is None else boxes, scores, line_width)

        picture = draw_overlay(self._canvas(img), np.asarray(self.map), self.map.regions(), self.names, style)
        if save or filename:
            self._write(picture, filename or free_name(f"results_{Path(self.path or 'image').stem}", ".jpg"))
        if show:
            picture.show()
        return picture if pil else _as_bgr(picture)

    def show(self) -> None:
        """Open the overlay in the system's image viewer."""
        self.plot(pil=True).show()

    def save(self, path: PathLike | None = None, *, filename: PathLike | None = None) -> Path:
        """Write the overlay, and return its path.

        Args:
            path: The file. Its extension names the format.
            filename: Ultralytics' name for `path`.
        """
        if not (path := path or filename):
            raise UsageError("save needs the file's name, such as 'overlay.jpg'.")
        return self._write(self.plot(pil=True), path)

    def lighten(self, load_image: ImageLoader | None) -> None:
        """Pack the map, and let go of the picture if it can be had again.

        Args:
            load_image: Gives the picture whenever it is needed from now on.
        """
        self.map.pack()
        self._image = load_image or self._image

    def converted(self, convert: Convert) -> Self:
        """A copy with `convert` applied to each of its map's arrays."""
        result = copy.copy(self)
        vars(result).pop("masks", None)
        result.map = self.map.converted(convert)
        return result

    def _regions_of(self, classes: Iterable[Classes], argument: str) -> list[int]:
        wanted = Labels(ordered_names(self.names)).indices(flattened(classes), argument)
        return [region.value for region in self.map.regions() if region.category_id in wanted]

    def _union(self, ids: list[int]) -> Patch:
        return union(list(self.map.patches(ids)))

    def _canvas(self, picture: Image.Image | np.ndarray | None) -> Image.Image:
        if picture is None:
            return self.image
        canvas = from_pil(picture, "img") if isinstance(picture, Image.Image) else from_array(picture, "bgr", "img")
        if canvas.size[::-1] != self.orig_shape:
            raise UsageError(f"img has the height and width {canvas.size[::-1]}, not {self.orig_shape}.")
        return canvas

    def _write(self, picture: Image.Image, path: PathLike) -> Path:
        path = Path(path).expanduser()
        if not (format := format_for(path.suffix)):
            raise UsageError(f"Cannot tell an image format from {path}. End the name in .jpg or .png.")
        if self.path and path.resolve() == Path(self.path).resolve():
            raise UsageError(f"{path} is this result's own source. Save the overlay under another name.")
        write_whole(path, encode_image(picture, format))
        return path

    if not TYPE_CHECKING:  # or a checker would let any attribute pass

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, name)

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> "Result":
        """A result acts as a list of itself, so that code written for `model(source)[0]` works."""
        return [self][index]

    def __iter__(self) -> Iterator["Result"]:
        yield self

    def __str__(self) -> str:
        rows = sorted(self.summary(), key=lambda row: (not row.get("isthing"), -row["area"]))
        counts = Counter(row["name"] for row in rows)
        phrases = {
            row["name"]: f"{counts[row['name']]} {row['name']}"
            if row.get("isthing")
            else f"{row['name']} {row['fraction']:.1%}"
            for row in rows
        }
        frame = "" if self.frame_idx is None else f" frame {self.frame_idx}"
        height, width = self.orig_shape
        return f"{self.path or 'image'}{frame} ({width}x{height}): {', '.join(phrases.values()) or 'nothing found'}"

    def __repr__(self) -> str:
        return f"<Result {self}>"

    def _repr_png_(self) -> bytes:
        picture = self.plot(pil=True)
        picture.thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        return encode_image(picture, "PNG")


def _as_bgr(picture: Image.Image) -> np.ndarray:
    return np.frombuffer(bytearray(picture.tobytes("raw", "BGR")), np.uint8).reshape(picture.height, picture.width, 3)
