"""Dense SIFT beside VLFeat, kornia and OpenCV, on decoded images of their real sizes."""

import torch
from kornia.feature import DenseSIFTDescriptor

from benchmarks import vlfeat
from benchmarks.harness import Row, drain, on_all_cores, race
from benchmarks.opencv import opencv_sift
from deepvis import dense_sift
from deepvis.coding.bag_of_words import Extractor
from deepvis.toolbox.images import read_image
from deepvis.toolbox.parallel import parallel_map
from deepvis.toolbox.profiles import Profile, scenes
from deepvis.toolbox.streaming import map_images


def compare(greys: list[torch.Tensor], step: int) -> list[Row]:
    arrays = [grey.contiguous().numpy() for grey in greys]
    levels = [(grey * (255 / grey.max())).clamp(min=0).byte().numpy() for grey in greys]
    kornia = DenseSIFTDescriptor(stride=step, rootsift=False)
    peers = {
        "OpenCV": lambda: on_all_cores(lambda grey: len(opencv_sift(grey, step)), levels),
        "kornia": lambda: drain(parallel_map(lambda grey: kornia(grey[None, None]), greys)),
    }
    if vlfeat.LIBRARY:
        peers["VLFeat"] = lambda: on_all_cores(lambda grey: len(vlfeat.dense_sift(grey, step)), arrays)
    ours = {
        "streamed": lambda: drain(map_images(Extractor(step), greys, max_side=300)),
        "one call an image": lambda: drain(dense_sift(grey, step) for grey in greys),
    }
    rate = {name: len(greys) / time for name, time in race(peers | ours, rounds=5)[0].items()}
    best = max(peers, key=rate.__getitem__)
    others = ", ".join(f"{name} {rate[name]:,.0f}" for name in peers if name != best)
    note = others if vlfeat.LIBRARY else f"{others}; VLFeat, usually the fastest, is not installed"
    return [
        Row(f"Dense SIFT, step {step}, streamed", "images", rate["streamed"], best, rate[best], 3, note),
        Row(f"Dense SIFT, step {step}, one call an image", "images", rate["one call an image"], best, rate[best]),
    ]


def run(profile: Profile) -> list[Row]:
    greys = [read_image(image) for image in scenes(profile).images[::5]]
    return compare(greys, 8) + compare(greys, 4)
