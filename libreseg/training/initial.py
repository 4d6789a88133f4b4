"""The network that a new run starts from."""

from dataclasses import dataclass

import torch

from libreseg.errors import ModelError, preview
from libreseg.families.network import Network, NetworkState, Weights
from libreseg.families.recipe import Recipe
from libreseg.hub.catalogue import Card
from libreseg.hub.checkpoint import Checkpoint
from libreseg.hub.download import fetch
from libreseg.hub.reading import read_tensors
from libreseg.labels import Labels, find_classes, same_classes
from libreseg.runtimes import Precision
from libreseg.tasks import TASKS, Task


@dataclass(frozen=True)
class InitialModel:
    name: str
    checkpoint: Checkpoint
    card: Card | None
    device: torch.device
    precision: Precision

    @property
    def task(self) -> Task:
        return TASKS[self.checkpoint.task]

    @property
    def recipe_type(self) -> type[Recipe]:
        return self.checkpoint.family.recipe(self.task.finds_objects)


def initial_network(model: InitialModel, labels: Labels, imgsz: int) -> Network:
    """Every weight that still fits is kept, and of the head, the rows of classes that keep their names."""
    checkpoint, family = model.checkpoint, model.checkpoint.family
    start = family.at_size(NetworkState(checkpoint.config, _known_weights(model)), imgsz)
    network = family.build(model.recipe_type.config_for(start.config, len(labels)))
    weights = network.state_dict()
    if not checkpoint.is_trained and (strays := start.weights.keys() - weights.keys()):
        raise ModelError(f"The first weights of {model.name} do not fit it: {preview(sorted(strays))}.")

    old_rows = [*find_classes(labels.names, checkpoint.labels.names), len(checkpoint.labels)]  # last, "no object"
    for key in start.weights.keys() & weights.keys():
        if key.startswith(model.recipe_type.head_prefix):
            for row, old_row in enumerate(old_rows[: len(weights[key])]):
                if old_row is not None:
                    weights[key][row] = start.weights[key][old_row]
        elif start.weights[key].shape == weights[key].shape:
            weights[key] = start.weights[key]
    network.load_state_dict(weights)
    return network


def needs_new_head(model: InitialModel, labels: Labels) -> bool:
    return bool(model.checkpoint.trained_for) or not same_classes(labels.names, model.checkpoint.labels.names)


def _known_weights(model: InitialModel) -> Weights:
    """A trained model's own, or those of the published encoder on its card."""
    if model.checkpoint.is_trained or not model.card or not model.card.repo:
        return model.checkpoint.weights
    published = read_tensors(fetch(model.card.repo, model.card.revision))
    return model.recipe_type.encoder_weights(published)
