"""facenet-pytorch's MTCNN, the original of the example.

Detection takes one function from torchvision, which must be compiled for the PyTorch at hand. It is supplied here.
"""

import sys
from unittest.mock import MagicMock

import torch


def batched_nms(boxes, scores, images, threshold):
    assert not images.any(), "one picture at a time"
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    waiting, kept = scores.argsort(descending=True, stable=True), []
    while len(waiting) > 0:
        best, rest = waiting[0], waiting[1:]
        sides = torch.minimum(boxes[best, 2:], boxes[rest, 2:]) - torch.maximum(boxes[best, :2], boxes[rest, :2])
        shared = sides.clamp(min=0).prod(1)
        waiting = rest[~(shared / (areas[best] + areas[rest] - shared) > threshold)]
        kept.append(best)
    return torch.tensor(kept, dtype=torch.int64)


def load_mtcnn():
    # requests serves only a download of another model.
    absent = ["requests", "requests.adapters", "torchvision", "torchvision.transforms", "torchvision.ops.boxes"]
    sys.modules.update({name: MagicMock(batched_nms=batched_nms) for name in absent})
    try:
        from facenet_pytorch import MTCNN
    finally:
        for name in absent:
            del sys.modules[name]
    return MTCNN(keep_all=True, select_largest=False).eval()
