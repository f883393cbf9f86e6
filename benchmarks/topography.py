"""The colour map and its Gabor fits. They have no peer, so each is set against the time that it is allowed."""

from benchmarks.harness import Row, race
from deepvis.regularize.gabor import fit_gabors, neighbour_correlation, on_circle, split_colour
from deepvis.regularize.topography import MAP_SHAPE, colour_maps
from deepvis.toolbox.profiles import Profile


def within(job: str, seconds: float, allowed: float, note: str) -> Row:
    """A row for work on the map's 400 filters."""
    return Row(job, "filters", 400 / seconds, f"{allowed:g} s allowed", 400 / allowed, 1, f"{seconds:.1f} s; {note}")


def run(profile: Profile) -> list[Row]:
    training, models = race({"map": lambda: colour_maps(profile, names=["Topographic"])}, rounds=3)
    filters = models["map"]["Topographic"].filters()
    fitting, fits = race({"fit": lambda: fit_gabors(split_colour(filters)[1])}, rounds=3)
    rho = neighbour_correlation(on_circle(fits["fit"].orientation), MAP_SHAPE)
    return [
        within("Colour map, from image files", training["map"], 20, f"neighbours' orientations correlate at {rho:.2f}"),
        within("Gabor fits", fitting["fit"], 5, f"median share explained {fits['fit'].explained.median():.0%}"),
    ]
