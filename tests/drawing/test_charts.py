import numpy as np
import pytest
from PIL import Image

from libreseg.drawing import charts
from libreseg.drawing.colors import class_color

pytestmark = pytest.mark.filterwarnings("error")
NAMES = ["$\\frac$", "δρόμος", "猫", "a\nb"]


def test_a_bar_is_as_long_as_its_score_whatever_its_name():
    picture = np.asarray(charts.class_bars("IoU", dict(zip(NAMES, [0.8, 0.4, 0.2, np.nan], strict=True)), NAMES))
    lengths = [(picture == class_color(index, name)).all(2).sum(1).max() for index, name in enumerate(NAMES)]
    assert np.divide(lengths, lengths[0]) == pytest.approx([1, 0.5, 0.25, 0], abs=0.02)


def test_the_other_charts_take_awkward_names_and_a_single_point():
    pictures = [
        charts.confusion_matrix(np.eye(4, 5, dtype=int), range(4), NAMES),
        charts.curves([{"epoch": 0.1, "loss": 0.882}], "epoch", ["loss", "never measured"]),
        charts.sheet([[charts.Panel(name, Image.new("RGB", (560, 9))) for name in NAMES]]),
    ]
    assert all(np.asarray(picture).std() > 5 for picture in pictures)
