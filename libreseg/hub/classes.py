"""Settling a model's classes from its file, the catalogue and the user's arguments."""

from dataclasses import replace

from libreseg.errors import ModelError, UsageError
from libreseg.hub.catalogue import Card, cards, label_set
from libreseg.hub.checkpoint import Checkpoint
from libreseg.labels import Classes, Labels, Names, ordered_names, same_classes
from libreseg.progress import note


def settle_labels(
    model: str, checkpoint: Checkpoint, card: Card | None, names: Names | None, things: Classes | None
) -> Labels:
    """`names` renames the classes; they stay the things, and keep the category ids, that they were."""
    class_count = checkpoint.config["classes"]
    labels = checkpoint.labels
    if card and card.labels and len(label_set(card.labels)) == class_count:
        labels = label_set(card.labels)
    if names is not None:
        given = _checked_names(model, names, class_count)
        labels = replace(_completed(labels), names=given)
    labels = _completed(labels)

    is_incomplete = not labels.names or (labels.things is None and things is None)
    if is_incomplete and checkpoint.is_bare and (twin := _card_of_same_shape(checkpoint)) and twin.labels:
        known = label_set(twin.labels)
        taken = "which classes are countable" if labels.names else "class names"
        note(f"{model} does not give {taken}. It has the shapes of {twin.name}, so it takes those of {twin.labels}.")
        labels = replace(known, names=labels.names or known.names)
    if not labels.names:
        raise missing_names_error(model, class_count)
    return labels if things is None else replace(labels, things=labels.indices(things, "things"))


def missing_names_error(model: str, class_count: int) -> ModelError:
    return ModelError(
        f"{model} has no class names. Pass names=[...] with {class_count} of them, and things= if panoptic."
    )


def _checked_names(model: str, names: Names, class_count: int) -> tuple[str, ...]:
    try:
        ordered = ordered_names(names)
    except (ValueError, TypeError) as error:
        raise UsageError(f"names=: {error}.") from error
    if len(ordered) != class_count:
        raise UsageError(f"names= has {len(ordered)} names, but {model} has {class_count} classes.")
    return ordered


def _completed(labels: Labels) -> Labels:
    """With the things and ids of the catalogue's label set of the same names, if there is one."""
    for name in {card.labels for card in cards() if card.labels}:
        known = label_set(name)
        if len(known) == len(labels) and same_classes(labels.names, known.names):
            return Labels(
                labels.names, known.things if labels.things is None else labels.things, labels.ids or known.ids
            )
    return labels


def _card_of_same_shape(checkpoint: Checkpoint) -> Card | None:
    shape = (checkpoint.config["classes"], checkpoint.config.get("queries"))
    return next(
        (card for card in cards() if card.labels and (len(label_set(card.labels)), card.queries) == shape), None
    )
