"""Draw the README's picture: train on one labelled photo, and predict it.

    python scripts/draw_readme.py

The outlines are model-labelled. It downloads DINOv2, and takes a few minutes on a CPU.
"""

import json
import shutil
import tempfile
from pathlib import Path

from PIL import Image

from libreseg import SAMPLE_IMAGE, LibreYOLO

PICTURE = Path(__file__).parents[1] / "docs" / "overlay.jpg"
OUTLINES = {
    "table": "0,101 54,69 103,33 151,0 600,0 600,400 0,400",
    "saucer": "181,68 138,92 105,127 84,167 76,210 82,254 102,298 136,337 183,366 237,385 290,391 348,382 397,359 "
    "440,325 468,281 480,228 473,179 451,136 417,102 290,54",
    "cup": "286,17 243,24 205,45 181,72 173,103 175,147 182,187 199,219 215,239 200,259 196,286 202,302 221,308 "
    "239,301 258,282 286,284 317,278 329,263 357,243 377,214 397,172 407,134 408,105 397,74 371,44 330,24",
    "coffee": "202,142 209,123 228,106 254,97 290,95 326,102 355,123 367,145 370,164 353,181 326,190 295,193 "
    "259,188 228,175 209,157",
    "spoon": "397,72 404,67 417,68 425,77 416,109 406,147 394,190 384,219 384,239 401,257 407,275 401,299 384,318 "
    "362,326 342,321 328,304 326,279 333,261 353,248 370,236 376,217 391,187 402,152 408,121 406,96",
}
GAP = 12


def write_dataset(folder: Path) -> None:
    """As LabelMe would save it."""
    shapes = [
        {"label": name, "points": [list(map(int, point.split(","))) for point in outline.split()]}
        for name, outline in OUTLINES.items()
    ]
    shutil.copy(SAMPLE_IMAGE, folder / "coffee.png")
    (folder / "coffee.json").write_text(json.dumps({"imagePath": "coffee.png", "shapes": shapes}))
    (folder / "data.yaml").write_text("train: .\nval: .\n")


def main() -> None:
    model = LibreYOLO("LibreEoMTs-semantic")
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as runs:
        write_dataset(Path(data))
        model.train(data, time=2 / 60, project=runs)
    result = model(SAMPLE_IMAGE)
    photo, cutout = result.image, result.cutout("cup", "coffee", "spoon", smooth=True)

    sheet = Image.new("RGB", (2 * (photo.width + GAP) + cutout.width + GAP, photo.height), "white")
    sheet.paste(photo)
    sheet.paste(result.plot(pil=True), (photo.width + GAP, 0))
    sheet.paste(cutout, (2 * (photo.width + GAP) + GAP // 2, (photo.height - cutout.height) // 2), cutout)
    sheet.save(PICTURE, quality=85)


if __name__ == "__main__":
    main()
