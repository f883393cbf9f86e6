"""Train the topographic colour map on the Kyoto previews and draw the book's cover: `python -m tools.cover`."""

import os

from PIL import Image

from deepvis.regularize.topography import MAP_SHAPE, colour_maps
from deepvis.toolbox.map_plots import filter_mosaic
from deepvis.toolbox.profiles import current_profile
from tools.sources import ROOT


def main() -> None:
    os.environ["DEEPVIS_PROFILE"] = "full"
    model = colour_maps(current_profile(), names=["Topographic"])["Topographic"]
    levels = 5 * (51 * filter_mosaic(model.filters(), MAP_SHAPE[1])).round()  # fewer levels make a smaller file
    Image.fromarray(levels.astype("uint8")).save(ROOT / "assets/colour-map.png", optimize=True)
    print("Wrote assets/colour-map.png")


if __name__ == "__main__":
    main()
