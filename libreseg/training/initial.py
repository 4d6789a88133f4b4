"""The network that a new run starts from."""

from dataclasses import dataclass

import torch

from libreseg.errors import ModelError, preview
from libreseg.families.network import Network, NetworkState, Weights
from libreseg.hub.catalogue import Card
from libreseg.hub.checkpoint import Checkpoint
from libreseg.hub.download import fetch
from libreseg.hub.reading import read_tensors
from libreseg.labels import Labels, find_classes, same_classes


@dataclass(frozen=True)
class InitialModel:
    name: str
    checkpoint: Checkpoint
    card: Card | None
    device: torch.device
    precision: str


def initial_network(model: InitialModel, labels: Labels, imgsz: int) -> Network:
    """Every weight that the model has is kept, and of its head, the rows of classes that keep their names."""
    checkpoint, family = model.checkpoint, model.checkpoint.family
    start = family.at_size(NetworkState(checkpoint.config, _known_weights(model)), imgsz)
    network = family.build(family.recipe_type.config_for(start.config, len(labels)))
    weights, known = network.state_dict(), dict(start.weights)
    if strays := known.keys() - weights.keys():
        raise ModelError(f"The first weights of {model.name} do not fit it: {preview(sorted(strays))}.")

    old_rows = [*find_classes(labels.names, checkpoint.labels.names), len(checkpoint.labels)]  # last, "no object"
    for key in list(known):
        if key.startswith(family.recipe_type.head_prefix) or known[key].shape != weights[key].shape:
            old_head = known.pop(key)
            for row, old_row in enumerate(old_rows[: len(weights[key])]):
                if old_row is not None:
                    weights[key][row] = old_head[old_row]
    network.load_state_dict(weights | known)
    return network


def needs_new_head(model: InitialModel, labels: Labels) -> bool:
    return not same_classes(labels.names, model.checkpoint.labels.names)


def _known_weights(model: InitialModel) -> Weights:
    """A trained model's own, or those of the published encoder on its card."""
    if model.checkpoint.is_trained or not model.card or not model.card.repo:
        return model.checkpoint.weights
    published = read_tensors(fetch(model.card.repo, model.card.revision))
    return model.checkpoint.family.recipe_type.encoder_weights(published)
