"""Learned pooling beside the literal form of its equation, and its training against the time that it is allowed."""

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.harness import Row, first_split, race
from deepvis.coding.bag_of_words import Extractor
from deepvis.coding.channels import Channel, Words
from deepvis.pooling.learned import LearnedPooling, pyramid_boxes
from deepvis.pooling.training import JointSoftmax, one_of_each, train_on_images
from deepvis.toolbox.profiles import Profile, scenes
from deepvis.toolbox.streaming import map_images
from deepvis.toolbox.training import make_generator

EPOCHS = 2  # as in table-6.1


def literal(pooling: LearnedPooling, codes: torch.Tensor) -> torch.Tensor:
    """Thesis 6.6 as printed, for one image's `codes` (1, R, C, J)."""
    masks = torch.zeros(len(pooling.boxes), *codes.shape[1:3])
    for at, (box, mask) in enumerate(zip(pooling.boxes, pooling.masks, strict=True)):
        window = box.window(*codes.shape[1:3])
        masks[at, *window] = F.interpolate(mask[None, None], masks[at, *window].shape, mode="bilinear")[0, 0]
    z = codes.flatten(0, 2)
    weights = masks.flatten(1)[:, :, None] * torch.exp(pooling.betas[:, None] * z)
    return ((weights * z).sum(1) / weights.sum(1))[None]


def run(profile: Profile) -> list[Row]:
    task = scenes(profile)
    train = first_split(task)[0]
    images = [task.images[at] for at in train]
    classes = torch.from_numpy(np.unique(task.labels[train], return_inverse=True)[1])
    bag = Channel(Extractor(floor=1.0), Words(profile.words)).learn(images)
    codes = list(map_images(lambda batch: bag.coder(bag.extractor(batch)).half(), images, 300))
    some = [each[None].float().requires_grad_() for each in codes[:: len(codes) // 10]]
    pooling = LearnedPooling(pyramid_boxes(), profile.words, beta=5)
    torch.testing.assert_close(pooling(some[0]), literal(pooling, some[0]))

    def both_passes(pool):
        return lambda: [pool(each).sum().backward() for each in some]

    def learn():
        fresh, batches = LearnedPooling(pyramid_boxes(), profile.words), one_of_each(classes, EPOCHS, make_generator(0))
        loss, rates = JointSoftmax(bag.width, len(classes.unique())), {fresh.betas: 0.1, fresh.raw_masks: 0.03}
        train_on_images(fresh, codes, classes, loss, batches, rates)

    seconds, _ = race({"ours": both_passes(pooling), "peer": both_passes(lambda x: literal(pooling, x))}, rounds=3)
    training = race({"training": learn}, rounds=1)[0]["training"]
    ours, peer = (len(some) / seconds[side] for side in ("ours", "peer"))
    note = f"{training:.0f} s; the codes take {sum(each.nbytes for each in codes) / 1e9:.1f} GB"
    return [
        Row("Learned pooling, both passes", "images", ours, "Literal autograd", peer, 3),
        Row("Learned pooling, training", "images", len(codes) / training, "1,500 in 300 s", 1500 / 300, 1, note),
    ]
