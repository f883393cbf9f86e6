"""The functions, the classifier and the commands that take images, on thumbnails and on phone photographs."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from skimage.data import astronaut
from sklearn.cluster import KMeans
from sklearn.datasets import load_files
from sklearn.svm import LinearSVC

from benchmarks import vlfeat
from benchmarks.harness import Row, drain, on_all_cores
from benchmarks.opencv import opencv_sift, peer_pipeline
from benchmarks.survey import against_products, beside, seconds_each
from benchmarks.synthetic import blotches, stripes
from deepvis import BagOfWordsClassifier, assess, dense_sift, load, read_folder, write_report
from deepvis.coding.bag_of_words import lloyd
from deepvis.coding.classification import LinearSVM
from deepvis.toolbox.profiles import Profile
from deepvis.toolbox.streaming import map_images


def write_thumbnails(folder: Path, count: int) -> None:
    for number, (image, label) in enumerate(zip(*stripes(count, 32, 32, n_classes=10), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{number}.png")


def write_photographs(folder: Path, count: int) -> None:
    """JPEGs of 12 megapixels and about 3 MB, with a sensor's noise."""
    noise = np.random.default_rng(0).integers(16, size=(3000, 4000, 1), dtype=np.uint8)
    for number in range(count):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        scene = cv2.resize(astronaut()[3 * number :, 200 * (number % 2) :], (4000, 3000)) // 8 * 7
        cv2.imwrite(str(folder / str(number % 2) / f"{number}.jpg"), scene + noise, [cv2.IMWRITE_JPEG_QUALITY, 90])


def pillow_thumbnail(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        image.thumbnail((300, 300))
        return np.asarray(ImageOps.exif_transpose(image))


def function_rows(thumbnails: Path, photographs: Path) -> Iterator[Row]:
    for name, grey in (
        ("a thumbnail", astronaut()[:32, :32, 1].copy()),
        ("12 megapixels", cv2.resize(astronaut()[..., 1], (4000, 3000))),
    ):
        peers = {"OpenCV": partial(opencv_sift, grey, 8)}
        peers |= {"VLFeat": partial(vlfeat.dense_sift, grey.astype(np.float32), 8)} if vlfeat.LIBRARY else {}
        yield beside(f"`dense_sift`, {name}", grey.size, "pixels", partial(dense_sift, grey), peers)
    for name, folder in (("thumbnails", thumbnails), ("phone photographs", photographs)):
        paths = read_folder(folder).paths
        peers = {"Pillow": partial(on_all_cores, pillow_thumbnail, paths)}
        read = partial(map_images, torch.clone, paths, 300, colour=True)
        yield beside(f"Reading {name}", len(paths), "images", lambda read=read: drain(read()), peers)
    peers = {"`load_files`": partial(load_files, thumbnails, load_content=False)}
    yield beside("`read_folder`", len(read_folder(thumbnails).paths), "files", partial(read_folder, thumbnails), peers)


def solver_rows() -> Iterator[Row]:
    for count, width in ((2000, 20), (20_000, 200), (1000, 20_000)):
        x, y = blotches(count, width)
        x += np.random.default_rng(0).normal(size=x.shape).astype(np.float32)
        ours = partial(LinearSVM(width, 10).fit, torch.from_numpy(x), torch.from_numpy(y))
        standard = ours().standardise(torch.from_numpy(x)).double().numpy()
        peers = {"`LinearSVC`": partial(LinearSVC(C=10, intercept_scaling=0.25).fit, standard, y)}
        yield beside(f"`LinearSVM`, {count:,} rows of {width:,}", count, "rows", ours, peers)
    x = blotches(50_000, 128)[0]
    peers = {"`KMeans`": partial(KMeans(1024, init=x[:1024], n_init=1, max_iter=5, tol=0).fit, x)}
    yield beside(
        "k-means, 1,024 words",
        len(x),
        "rows",
        partial(lloyd, torch.from_numpy(x), torch.from_numpy(x[:1024]), 5),
        peers,
    )


def fit_and_predict(paths: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    return (
        BagOfWordsClassifier("fast", device="cpu", random_state=0).fit(paths[train], labels[train]).predict(paths[test])
    )


def allowed(job: str, limit: float, run: Any) -> Row:
    seconds = seconds_each({job: run})[job]
    return Row(job, "calls", 1 / seconds, f"{limit:g} s allowed", 1 / limit, 1, f"{seconds:.2g} s")


def products_in_coding(model: BagOfWordsClassifier, image: torch.Tensor) -> float:
    """The multiplications that whiten and code one colour `image` (3, H, W)."""
    total, many = 0, model.bag_
    for bag, seen in zip(many, many.inputs(image[None]), strict=True):
        axes, coder = bag.coder.inputs.n_outputs, bag.coder
        width = 4 * coder.n_centres if bag.pooling == "root" else coder.n_words
        total += bag.extractor(seen)[..., 0].numel() * axes * (bag.extractor.width + width)
    return total * (1 + many.mirror)


def classifier_rows(thumbnails: Path, photographs: Path, scratch: Path) -> Iterator[Row]:
    for name, folder in (("thumbnails", thumbnails), ("phone photographs", photographs)):
        paths, labels, _ = read_folder(folder)
        job = (np.array(paths).astype(str), labels, np.arange(0, len(paths), 2), np.arange(1, len(paths), 2))
        peers = {"OpenCV, scikit-learn": partial(peer_pipeline, *job)}
        yield beside(f"`fast`, files to a score, {name}", len(paths), "images", partial(fit_and_predict, *job), peers)
    model, saved = BagOfWordsClassifier(device="cpu", random_state=0).fit(paths, labels), scratch / "model"
    each = products_in_coding(model, torch.rand(3, 225, 300))
    yield against_products("Default `predict`, phone photographs", each * len(paths), partial(model.predict, paths))
    yield against_products("Default `predict`, one of them", each, partial(model.predict, paths[:1]))
    yield against_products("`explain`", each, partial(model.explain, paths[0]))
    wrong = [labels[-1], *labels[1:]]
    report = lambda: write_report(assess(model, paths, wrong, mistakes=1), scratch / "report.html")  # noqa: E731
    yield against_products("`assess` and `write_report`", each * (len(paths) + 2), report)
    peers = {"pickle": lambda: (saved.write_bytes(pickle.dumps(model)), pickle.loads(saved.read_bytes()))}
    yield beside("`save` and `load`", 1, "models", lambda: (model.save(saved), load(saved)), peers)

    def python(*arguments: Any) -> Any:
        return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)

    command = partial(python, "-c", "from deepvis.cli import app; app()")
    model.save(saved)
    yield allowed("`deepvis --help`", 0.5, command("--help"))
    floor = {"Importing PyTorch and scikit-learn": python("-c", "import torch, sklearn")}
    for verb, what, given in (("predict", "one photograph", paths[0]), ("evaluate", "40 of them", folder)):
        yield beside(f"`deepvis {verb}`, {what}", 1, "calls", command(verb, saved, given), floor)._replace(target=None)
    peers = {"OpenCV, scikit-learn": python("-m", "benchmarks.opencv", thumbnails)}
    yield beside(
        "`deepvis fit --preset fast`, thumbnails",
        3000,
        "images",
        command("fit", thumbnails, "-o", saved, "--preset", "fast"),
        peers,
    )


def run(profile: Profile) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        thumbnails, photographs = Path(scratch, "thumbnails"), Path(scratch, "photographs")
        write_thumbnails(thumbnails, 3000)
        write_photographs(photographs, 40)
        return [
            *function_rows(thumbnails, photographs),
            *solver_rows(),
            *classifier_rows(thumbnails, photographs, Path(scratch)),
        ]
