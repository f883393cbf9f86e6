"""Draw the book's diagrams into assets/diagrams: `python -m tools.diagrams`."""

from collections.abc import Callable
from itertools import pairwise

from tools.sheet import ACCENT, Sheet
from tools.sources import ROOT

DIAGRAMS: dict[str, tuple[float, Callable[[Sheet], None]]] = {}
X, Z = r"$\mathbf{x}$", r"$\mathbf{z}$"


def diagram(height: float) -> Callable[[Callable[[Sheet], None]], None]:
    return lambda draw: DIAGRAMS.update({draw.__name__.replace("_", "-"): (height, draw)})


@diagram(1.9)
def roadmap(s: Sheet) -> None:
    places = [(0.85, 0.95), (2.75, 0.95), (4.7, 1.45), (4.7, 0.45), (6.65, 0.45)]
    names = "Shallow\nnetworks|Regularizing\nrepresentations|Deep supervised\nlearning|Visual codes|Pooling\nand beyond"
    parts = [s.box(*place, name, "learned", 1.45, 0.6) for place, name in zip(places, names.split("|"), strict=True)]
    for start, end in ((0, 1), (1, 2), (1, 3), (3, 4)):
        s.arrow(parts[start], parts[end])
    s.arrow(parts[2], parts[3], "two chapters", (0.55, 0), back=True)


@diagram(2.1)
def perceptrons(s: Sheet) -> None:
    s.units(1.5, [(0.6, 4, "data"), (1.8, 1, "learned")])
    s.units(4.9, [(0.6, 4, "data"), (1.2, 5, "learned"), (1.8, 2, "learned")])
    s.text(1.5, 0.18, "A perceptron")
    s.text(4.9, 0.18, "A multilayer perceptron")
    for y, name in ((0.6, f"inputs {X}"), (1.2, f"latent units {Z}"), (1.8, r"outputs $\hat{\mathbf{y}}$")):
        s.text(6.75, y, name)


@diagram(2.4)
def three_coders(s: Sheet) -> None:
    for x, name in ((1.2, "Sparse coding"), (3.7, "Auto-encoder"), (6.25, "Encoder-decoder")):
        s.text(x, 0.15, name)
    x, code = s.box(1.2, 0.7, f"input {X}"), s.box(1.2, 2.0, f"code {Z},\nby search", "target")
    s.arrow(code, x, "decoder", (0.38, 0))
    x, code = s.box(3.7, 0.7, f"input {X}"), s.box(3.7, 2.0, f"code {Z},\nin one pass", "learned")
    s.arrow(x, code, "encoder", (-0.6, 0), bend=-0.35)
    s.arrow(code, x, "decoder", (0.6, 0), bend=-0.35)
    x, guess = s.box(6.25, 0.7, f"input {X}"), s.box(5.55, 2.0, "guess", "learned", 0.7)
    code = s.box(6.9, 2.0, f"code {Z},\nby search", "target", 0.9)
    s.arrow(x, guess, "encoder", (-0.42, 0))
    s.arrow(code, x, "decoder", (0.42, 0))
    s.arrow(guess, code, "near", (-0.05, 0.14), style="<|-|>", back=True)


@diagram(1.9)
def rbm(s: Sheet) -> None:
    s.units(1.25, [(0.55, 5, "data"), (1.55, 4, "learned")])
    s.text(1.25, 0.18, f"Inputs {X}, under latent units {Z}")
    names = [f"{X}, data", f"{Z}, data", f"{X}, recon", f"{Z}, recon"]
    boxes = [
        s.box(3.7 + 1.05 * n, 0.65 + 0.9 * (n % 2), name, "learned" if n % 2 else "data", 0.9, 0.4)
        for n, name in enumerate(names)
    ]
    for start, end in pairwise(boxes):
        s.arrow(start, end)
    s.text(5.3, 0.18, "One round of the Gibbs chain")


@diagram(2.3)
def steering(s: Sheet) -> None:
    x, z = s.box(0.7, 1.15, f"batch {X}"), s.box(2.2, 1.15, f"activations {Z}", "learned", 1.15)
    target, blend = s.box(3.6, 1.95, "targets $p$", "target"), s.box(5.0, 1.15, "blend $s$", "target")
    chain, update = s.box(5.0, 0.35, "reconstruction", width=1.3), s.box(6.8, 0.75, "update", "fixed")
    s.arrow(x, z)
    s.arrow(z, target, "regularizer", (-0.5, 0.12), back=True)
    s.arrow(target, blend, r"$\phi$", (0.15, 0.12), back=True)
    s.arrow(z, blend, r"$1 - \phi$")
    s.arrow(z, chain, "Gibbs chain", (-0.3, -0.2))
    s.arrow(blend, update, "+")
    s.arrow(chain, update, "−", (0.05, -0.14))


@diagram(0.9)
def topographic(s: Sheet) -> None:
    ranks = [("rank within\neach example", "fixed"), ("rank within\neach unit", "fixed")]
    s.chain(
        0.45,
        [("activations,\non a grid", "learned"), ("pool with\nneighbours", "fixed"), *ranks, ("targets", "target")],
    )


@diagram(2.9)
def stacking(s: Sheet) -> None:
    for x, depth, name in ((1.2, 2, "Train one layer"), (3.7, 3, "Freeze it; train the next"), (6.2, 4, "And so on")):
        layers = [
            s.box(x, 0.55 + 0.7 * n, rf"$\mathbf{{z}}_{n + 1}$", "learned" if n >= depth - 2 else "fixed", 1.4, 0.3)
            for n in range(depth)
        ]
        for lower, upper in pairwise(layers):
            learning = upper is layers[-1]
            s.arrow(lower, upper, "learning" if learning else "frozen", (0.4, 0), style="<|-|>" if learning else "-|>")
        s.text(x, 0.15, name)


@diagram(3.0)
def belief_net(s: Sheet) -> None:
    names = [r"input $\mathbf{z}_1$", r"$\mathbf{z}_2$", r"$\mathbf{z}_3$"]
    layers = [s.box(4.3, 0.3 + 0.8 * n, name, "learned" if n else "data", 1.8, 0.35) for n, name in enumerate(names)]
    top, label = (
        s.box(3.6, 2.7, "top units", "learned", 3.2, 0.35),
        s.box(2.5, 1.9, r"label $\mathbf{y}$", "target", 1, 0.35),
    )
    for n, (lower, upper) in enumerate(pairwise(layers), 1):
        s.arrow(lower, upper, rf"recognition $\mathbf{{W}}_{n}$", (-0.8, 0), bend=-0.6)
        s.arrow(upper, lower, rf"generative $\mathbf{{V}}_{n}$", (0.8, 0), bend=-0.6, back=True)
    s.arrow(layers[-1], top, style="<|-|>")
    s.arrow(label, top, "one RBM", (0.4, -0.08), style="<|-|>")


@diagram(2.3)
def top_down(s: Sheet) -> None:
    def row(y: float, letter: str, kind: str, numbers: range) -> list:
        return [s.box(0.2 + 1.55 * n, y, rf"$\mathbf{{{letter}}}_{n}$", kind, 0.6, 0.36) for n in numbers]

    up, merged = row(0.3, "z", "learned", range(1, 5)), row(1.15, "s", "target", range(2, 4))
    targets, label = row(2.0, "t", "target", range(2, 4)), s.box(6.4, 1.15, r"label $\mathbf{y}$", "target", 0.9, 0.36)
    for lower, upper in pairwise(up):
        s.arrow(lower, upper)
    for n, (z, blend, target, above) in enumerate(zip(up[1:], merged, targets, [merged[1], label], strict=False), 2):
        s.arrow(z, blend, rf"$1 - \phi_{n}$", (-0.28, 0))
        s.arrow(target, blend, rf"$\phi_{n}$", (-0.16, 0), back=True)
        s.arrow(above, target, "decode", (0.25, 0.17), back=True)
    s.text(0.75, 0.3, "forward pass")
    s.text(1.6, 1.6, "backward pass", ACCENT)


@diagram(2.2)
def spread(s: Sheet) -> None:
    x, label = s.box(0.7, 0.9, f"input {X}"), s.box(6.8, 0.9, r"label $\mathbf{y}$", "target")
    code = s.box(3.75, 0.9, r"code $\mathbf{z}_l$", "learned")
    s.arrow(x, code, "encoding", (0, 0.52), bend=-0.25)
    s.arrow(code, label, "predictive", (0, 0.52), bend=-0.25)
    s.arrow(label, code, "decoding", (0, -0.54), bend=-0.25, back=True)
    s.arrow(code, x, "reconstructive", (0, -0.54), bend=-0.25, back=True)
    s.arrow(s.box(3.75, 1.9, "sparse, selective", "target", 1.45, 0.36), code)


@diagram(1.0)
def three_phases(s: Sheet) -> None:
    names = "Phase 1\nstacking, without labels|Phase 2\nforward-backward, or SPREAD|Phase 3\nbackpropagation"
    s.chain(0.5, [(name, "learned") for name in names.split("|")], 0.7)


@diagram(0.9)
def sift(s: Sheet) -> None:
    steps = ["gradients", "8 orientation\nbins", "4×4 cells", "normalise"]
    s.chain(0.45, [("patch", "data"), *((step, "fixed") for step in steps), ("128\nnumbers", "data")])


@diagram(1.35)
def bag_of_words(s: Sheet) -> None:
    steps = [("SIFT", "fixed"), ("coding by\nthe words", "learned"), ("pooling", "fixed"), ("classifier", "learned")]
    s.chain(0.95, [("image", "data"), *steps])
    results = [
        "pixels",
        "a descriptor\nfor each patch",
        "a code\nfor each patch",
        "one signature",
        "a score\nfor each class",
    ]
    for n, result in enumerate(results):
        s.text(0.75 + 1.5 * n, 0.33, result)


@diagram(0.9)
def dictionary(s: Sheet) -> None:
    steps = ["square\nroot", "centre; whiten\nhalf-way", "scale to\none length"]
    s.chain(0.45, [("descriptor", "data"), *((step, "fixed") for step in steps), ("RBM with\nrank targets", "learned")])


@diagram(1.9)
def hierarchy(s: Sheet) -> None:
    lower = [("descriptors", "data"), ("lower RBM", "learned"), ("join 2×2\ncodes", "fixed")]
    boxes = s.chain(0.45, [*lower, ("upper RBM", "learned"), ("pooling", "fixed"), ("SVM", "learned")])
    patches = s.box(4.375, 1.5, "patch classifier", "learned", 1.35)
    s.arrow(boxes[3], patches, "in training only", (-0.65, 0), style="<|-|>", back=True)
    s.arrow(s.box(6.4, 1.5, "the image's label", "target", 1.45), patches, back=True)


@diagram(2.2)
def many_bags(s: Sheet) -> None:
    image, join = s.box(0.65, 1.1, "image, and\nits mirror", height=0.6), s.box(5.6, 1.1, "join", "fixed", 0.6)
    for n, name in enumerate(("Fisher vectors, two scales", "words on colour", "words on SIFT, two scales")):
        bag, gain = (
            s.box(2.75, 0.35 + 0.75 * n, name, "learned", 2.15),
            s.box(4.5, 0.35 + 0.75 * n, "gains", "learned", 0.65),
        )
        for start, end in pairwise((image, bag, gain, join)):
            s.arrow(start, end)
    s.arrow(join, s.box(6.8, 1.1, "SVM", "learned"))


@diagram(1.9)
def pooling(s: Sheet) -> None:
    codes, total = s.box(0.8, 0.4, "codes $z_n$", width=1.2), s.box(5.1, 0.4, "weighted sum", "fixed", 1.25)
    weights = s.box(2.9, 1.05, r"weights $\theta_n$", "fixed", 1.2)
    s.arrow(s.box(0.8, 1.55, r"sharpness $\beta$", "learned", 1.2), weights)
    s.arrow(s.box(5.1, 1.55, r"mask $\alpha_n$", "learned", 1.25), weights)
    for start, end in ((codes, weights), (weights, total), (codes, total), (total, s.box(6.8, 0.4, "pooled $v$"))):
        s.arrow(start, end)


@diagram(1.35)
def end_to_end(s: Sheet) -> None:
    steps = [("SIFT", "learned"), ("words", "learned"), ("soft\npyramid", "learned"), ("held-out\nloss", "target")]
    boxes = s.chain(0.95, [("crops of\nimages", "data"), *steps])
    for lower, upper in pairwise(boxes[1:]):
        s.arrow(upper, lower, "gradient", (0, -0.7), bend=-0.7, back=True)


@diagram(1.0)
def convolutional(s: Sheet) -> None:
    lower = [("pixels", "data"), ("even out\ncontrast", "fixed"), ("16 filters,\nan RBM", "learned")]
    s.chain(0.5, [*lower, ("average\nin cells", "fixed"), ("words,\nan RBM", "learned"), ("pyramid", "fixed")])


def main() -> None:
    (folder := ROOT / "assets/diagrams").mkdir(exist_ok=True)
    for name, (height, draw) in DIAGRAMS.items():
        draw(sheet := Sheet(height))
        sheet.save(folder / f"{name}.svg")
    print(f"Wrote {len(DIAGRAMS)} diagrams to assets/diagrams")


if __name__ == "__main__":
    main()
