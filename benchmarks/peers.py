"""The peers at their defaults, as functions from a PIL image to their own result, and class maps of those."""

import sys

import numpy as np
import torch
import transformers
from bench import COCO, VOID


def libreyolo(bench, size="s", task="panoptic"):
    from libreyolo import LibreYOLO

    return LibreYOLO(bench.file(size, task), device=bench.device)


def transformers_panoptic(bench, size="s", forward=None):
    """Takes one image or a list. `forward` replaces the network."""
    processor, network = transformers.AutoImageProcessor.from_pretrained(bench.weights), forward or bench.network(size)
    stuff = [index for index in range(len(COCO)) if index not in COCO.things]

    @torch.inference_mode()
    def predict(images):
        batch = images if isinstance(images, list) else [images]
        outputs = network(pixel_values=processor(images=batch, return_tensors="pt").pixel_values.to(bench.device))
        sizes = [image.size[::-1] for image in batch]
        results = processor.post_process_panoptic_segmentation(outputs, sizes, stuff_classes=stuff)
        return results if isinstance(images, list) else results[0]

    return predict


def openvino_panoptic(bench):
    """transformers' network on OpenVINO, which takes bf16 where the CPU has it."""
    sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports to its makers
    import openvino
    from transformers.models.eomt.modeling_eomt import EomtForUniversalSegmentationOutput

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = bench.network()

        def forward(self, pixels):
            outputs = self.network(pixel_values=pixels)
            return outputs.class_queries_logits, outputs.masks_queries_logits

    path = str(bench.scratch / "peer.onnx")
    torch.onnx.export(Logits().eval(), (torch.zeros(1, 3, 640, 640),), path, dynamo=False)
    compiled = openvino.Core().compile_model(path, "CPU")

    def forward(pixel_values):
        classes, masks = map(torch.from_numpy, compiled(pixel_values.numpy()).values())
        return EomtForUniversalSegmentationOutput(class_queries_logits=classes, masks_queries_logits=masks)

    return transformers_panoptic(bench, forward=forward)


def class_map(result):
    if isinstance(result, dict):
        ids, segments, key = result["segmentation"], result["segments_info"], "label_id"
    elif result.panoptic is not None:
        ids, segments, key = result.panoptic.data, result.panoptic.segments_info, "category_id"
    else:
        return result.semantic_mask.data.cpu().numpy()
    ids = ids.cpu().numpy()
    classes = np.full(ids.shape, VOID, np.uint8)
    for segment in segments:
        classes[ids == segment["id"]] = segment[key]
    return classes


def class_maps(outputs):
    return {name: [class_map(result) for result in results] for name, results in outputs.items()}
