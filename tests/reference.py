"""The authors' recipes, written plainly and slowly: the twins that the fast paths are checked against."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image


def bilinear(planes, size):
    return F.interpolate(planes[None].float(), size, mode="bilinear")[0]


def fitted(shape, side, fit):
    scale = side / (max(shape) if fit == "pad" else min(shape))
    return tuple(max(1, round(length * scale)) for length in shape)


def window_starts(length, side):
    count = math.ceil(length / side)
    if count == 1:
        return [0]
    return [int(j * (side - (count * side - length) / (count - 1)) + 1e-9 * (j == count - 1)) for j in range(count)]


def panoptic(probs, masks, shape, side, things, conf=0.8):
    """Segment ids and each segment's class, from probabilities (Q, C + 1) and mask logits (Q, h, w)."""
    scores, classes = probs.max(1)
    keep = (classes < probs.shape[1] - 1) & (scores > conf)
    ids, categories = torch.zeros(shape, dtype=torch.int32), []
    if not keep.any():
        return ids, categories
    rows, columns = fitted(shape, side, "pad")
    masks = bilinear(bilinear(masks[keep], (side, side))[:, :rows, :columns], shape).sigmoid()
    winners = (scores[keep, None, None] * masks).argmax(0)
    for query, category in enumerate(classes[keep].tolist()):
        own, won = masks[query] >= 0.5, winners == query
        if not (own & won).any() or int(won.sum()) / int(own.sum()) < 0.8:
            continue
        if category not in things and category in categories:
            ids[own & won] = categories.index(category) + 1
        else:
            categories.append(category)
            ids[own & won] = len(categories)
    return ids, categories


def semantic_scores(windows, shape, side, fit):
    """Class scores (C, H, W), from each window's probabilities and mask logits."""
    rows, columns = fitted(shape, side, fit)
    sums = torch.zeros(windows[0][0].shape[1] - 1, max(rows, side), max(columns, side))
    counts = torch.zeros(sums.shape[1:])
    for start, (probs, masks) in zip(window_starts(max(rows, columns), side), windows, strict=True):
        place = (slice(start, start + side), slice(side))[:: 1 if rows > columns else -1]
        sums[:, *place] += torch.einsum("qc,qhw->chw", probs[:, :-1], bilinear(masks, (side, side)).sigmoid())
        counts[place] += 1
    return bilinear((sums / counts)[:, :rows, :columns], shape)


@torch.no_grad()
def transformers_windows(network, image, side, fit):
    """Each window's probabilities and mask logits from transformers' EoMT, with the authors' preprocessing."""
    rows, columns = fitted(image.size[::-1], side, fit)
    pixels = torch.from_numpy(np.array(image.resize((columns, rows), Image.Resampling.BILINEAR))).permute(2, 0, 1)
    pixels = F.pad(pixels, (0, max(0, side - columns), 0, max(0, side - rows))) / 255
    pixels = (pixels - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]
    windows = []
    for start in window_starts(max(rows, columns), side):
        output = network(pixel_values=pixels.narrow(1 if rows > columns else 2, start, side)[None].to(network.device))
        windows.append((output.class_queries_logits[0].softmax(-1).cpu(), output.masks_queries_logits[0].cpu()))
    return windows


def instances(probs, masks, shape, side, things):
    """Each one's class, score and mask, from the likeliest, with no threshold."""
    rows, columns = fitted(shape, side, "pad")
    logits = bilinear(bilinear(masks, (side, side))[:, :rows, :columns], shape)
    likeliest = probs[:, things].flatten().topk(min(100, len(probs) * len(things)))
    found = []
    for prob, pair in zip(*likeliest, strict=True):
        query, column = divmod(int(pair), len(things))
        mask = logits[query] > 0
        if mask.any():
            found.append((things[column], float(prob * logits[query].sigmoid()[mask].mean()), mask))
    return sorted(found, key=lambda instance: -instance[1])
