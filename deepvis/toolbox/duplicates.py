"""Find copies of an image: identical, or recompressed, resized or converted."""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional as F

from .images import luma

THUMBNAIL_SIDE = 48
FINGERPRINT_SIZE = THUMBNAIL_SIDE**2 + 2 * 4 * 4
CANDIDATE_COUNT = 8
MIN_STATIC_SCENE_SIZE = 10
MIN_GRADIENT_CORRELATION = 0.98
MAX_LOCAL_DIFFERENCE = 0.45  # in standard deviations of the thumbnail
MIN_DETAIL_RMS = 0.04  # less than this may be compression artifacts


def compute_fingerprints(images: Tensor) -> Tensor:
    """A standardized thumbnail and coarse chroma, (N, FINGERPRINT_SIZE), of images (N, H, W) or (N, 3, H, W)."""
    channels = images if images.ndim == 4 else images[:, None]
    channels = channels - channels.amin((1, 2, 3), keepdim=True)  # a constant image stays exactly constant
    thumbnails = F.interpolate(channels, (THUMBNAIL_SIDE,) * 2, mode="bilinear", antialias=True).expand(-1, 3, -1, -1)
    grayscale = luma(thumbnails)[:, None]
    chroma = F.avg_pool2d(thumbnails[:, ::2] - grayscale, THUMBNAIL_SIDE // 4)
    deviation, mean = torch.std_mean(grayscale, (1, 2, 3), keepdim=True)
    scale = deviation.maximum(1e-3 * thumbnails.amax((1, 2, 3), keepdim=True)).clamp(min=1e-30)
    return torch.cat([((grayscale - mean) / scale).flatten(1), (chroma / scale).flatten(1)], 1).half()


def _get_thumbnails(fingerprints: Tensor, side: int) -> Tensor:
    thumbnails = fingerprints[:, : THUMBNAIL_SIDE**2].float().view(-1, 1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return F.avg_pool2d(thumbnails, THUMBNAIL_SIDE // side)


def _compute_unit_gradients(thumbnails: Tensor) -> Tensor:
    return F.normalize(torch.cat([thumbnails.diff(dim=axis).flatten(1) for axis in (2, 3)], 1))


def _compute_detail(fingerprints: Tensor) -> Tensor:
    """What a 16 by 16 thumbnail lacks, (N, THUMBNAIL_SIDE ** 2), clipped so that edges do not outweigh texture."""
    smooth = F.interpolate(_get_thumbnails(fingerprints, 16), (THUMBNAIL_SIDE,) * 2, mode="bicubic")
    return (_get_thumbnails(fingerprints, THUMBNAIL_SIDE) - smooth).flatten(1).clamp(-0.15, 0.15)


def match_fingerprints(first: Tensor, second: Tensor) -> Tensor:
    """Whether each pair of rows of `first` and `second` (N, FINGERPRINT_SIZE) shows one image, (N,).

    Gradients are compared, since distinct images of a class often share their large areas. A local difference in
    brightness or color, or different fine detail, also makes them distinct.
    """
    thumbnails = [_get_thumbnails(each, 16) for each in (first, second)]
    correlation = torch.linalg.vecdot(*map(_compute_unit_gradients, thumbnails))
    chroma_difference = (first - second)[:, THUMBNAIL_SIDE**2 :].float()
    difference = torch.cat([(thumbnails[0] - thumbnails[1]).flatten(1), chroma_difference], 1).abs().amax(1)
    details = [_compute_detail(each) for each in (first, second)]
    energies = [detail.square().mean(1) for detail in details]
    unshared_energy = torch.minimum(*energies) - (details[0] * details[1]).mean(1)
    has_other_detail = unshared_energy > (0.25 * torch.minimum(*energies)).clamp(min=MIN_DETAIL_RMS**2)
    return (correlation > MIN_GRADIENT_CORRELATION) & (difference < MAX_LOCAL_DIFFERENCE) & ~has_other_detail


def find_identical_rows(rows: Iterable[Tensor]) -> Tensor:
    """For each of N contiguous `rows`, the index (N,) of the first row that equals it."""
    first_indices: dict[bytes, int] = {}
    digests = (hashlib.sha1(row.numpy(force=True).data, usedforsecurity=False).digest() for row in rows)
    return torch.tensor([first_indices.setdefault(digest, index) for index, digest in enumerate(digests)], device="cpu")


def _find_components(count: int, edges: np.ndarray) -> Tensor:
    """The lowest index (count,) in each node's connected component, for `edges` (2, n_edges)."""
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(count, count))
    components = connected_components(graph, directed=False)[1]
    return torch.from_numpy(np.unique(components, return_index=True)[1][components])


def merge_groups(first: Tensor, second: Tensor) -> Tensor:
    """Join two groupings (N,), each of which gives every row the index of its group's first row."""
    return _find_components(len(first), np.stack([first.numpy(), second.numpy()]))[first]


def find_duplicates(fingerprints: Tensor, class_indices: Tensor) -> Tensor:
    """For each of `fingerprints` (N, FINGERPRINT_SIZE), the index (N,) of the first copy of its image.

    Each image is matched against the earlier ones that are nearest at 8 by 8 pixels. Memory is linear in N.
    Many similar images that make up most of a class, by `class_indices` (N,), are taken for the frames of a fixed
    camera, and not for copies.
    """
    fingerprints, count = fingerprints.cpu(), len(fingerprints)
    indices = torch.arange(count, device="cpu")
    keys = torch.cat([_compute_unit_gradients(_get_thumbnails(block, 8)) for block in fingerprints.split(1024)])
    identical = find_identical_rows(fingerprints)
    edges = [torch.stack([indices, identical])]
    for rows in indices.split(256):
        start, end = int(rows[0]), int(rows[-1]) + 1
        similarities = keys[start:end] @ keys[:end].T
        similarities[:, start:].tril_(-1)
        has_candidates = similarities.amax(1) > 0.9
        nearest = similarities[has_candidates].topk(min(CANDIDATE_COUNT, end))
        pairs = torch.stack([rows[has_candidates, None].expand_as(nearest.indices), nearest.indices])
        pairs = pairs[:, nearest.values > 0.9]
        if pairs.numel():
            edges.append(pairs[:, match_fingerprints(fingerprints[pairs[0]], fingerprints[pairs[1]])])
    components = _find_components(count, torch.cat(edges, 1).numpy())
    pairs, sizes = torch.stack([components, class_indices])[:, identical == indices].unique(dim=1, return_counts=True)
    class_sizes = class_indices[identical == indices].bincount()
    is_static_scene = (sizes >= MIN_STATIC_SCENE_SIZE) & (2 * sizes > class_sizes[pairs[1]])
    return identical.where(torch.isin(components, pairs[0, is_static_scene]), components)


def select_distinct(duplicates: Tensor, class_indices: Tensor) -> Tensor:
    """The sorted indices of the first row for each pair of values of `duplicates` (N,) and `class_indices` (N,)."""
    pairs = np.stack([duplicates.numpy(), class_indices.numpy(force=True)], 1)
    return torch.from_numpy(np.sort(np.unique(pairs, axis=0, return_index=True)[1]))
