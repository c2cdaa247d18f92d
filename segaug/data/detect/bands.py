"""Whether the images are ordinary pictures and, if not, the range of each band."""

import numpy as np

from segaug.config import DataConfig
from segaug.data.bands import Bands, as_floats, read_bands
from segaug.data.facts import ImageFacts, image_facts
from segaug.data.raster import Raster
from segaug.data.sample import Sample
from segaug.data.splits import evenly_spaced
from segaug.formatting import counted, some
from segaug.threads import in_threads

IMAGES_MEASURED, _PIXELS_EACH = 48, 16_384
_PERCENTILES = (0.5, 99.5)  # Hot pixels and glints lie beyond.


def measure_bands(data: DataConfig, training: list[Sample], notes: list[str]) -> Bands:
    """Measure on some of the training images. The check names any other that does not fit."""
    if data.bands not in (None, "all"):
        return Bands.from_config(data)
    chosen = evenly_spaced(training, IMAGES_MEASURED)
    kinds: dict[tuple[int, str, bool], list[Sample]] = {}
    for sample, facts in zip(chosen, image_facts(chosen), strict=True):
        if isinstance(facts, ImageFacts):
            kinds.setdefault((facts.bands, facts.dtype, facts.is_picture), []).append(sample)
    if not kinds:
        return Bands()
    (count, dtype, _), chosen = max(kinds.items(), key=lambda kind: len(kind[1]))
    if data.bands is None and any(is_picture and count <= 4 for *_, is_picture in kinds):
        if all(bands in (1, 3) for bands, *_ in kinds) or _last_band_is_alpha(chosen):
            return Bands()
        notes.append("The alpha channel holds data, not transparency (data.bands=rgb drops it).")

    rasters = list(in_threads(_some_pixels, chosen))
    declared = [data.nodata, *(raster.nodata for raster in rasters)]
    # What float32 cannot hold becomes infinite, and so is missing in any case.
    finite = (it for it in declared if it is not None and np.isfinite(as_floats(np.array([it]))))
    nodata = next(finite, None)
    values = np.concatenate([as_floats(it.pixels, nodata, it.nodata) for it in rasters])
    ranges = band_ranges(values)
    notes.append(
        f"Images: {counted(count, 'band')} of {dtype}, scaled from "
        f"{some([f'{low:g} to {high:g}' for low, high in ranges], limit=6)} (data.bands)"
        + ("." if nodata is None else f"; {nodata:g} is no data.")
    )
    return Bands(ranges, nodata, dtype)


def band_ranges(values: np.ndarray) -> list[tuple[float, float]]:
    """For floats (P, K), with NaN where there is no data."""
    return [robust_range(band[~np.isnan(band)]) for band in values.T]


def sample_pixels(image: np.ndarray) -> np.ndarray:
    """(P, K) of an image (H, W, K)."""
    pixels = image.reshape(-1, image.shape[2])
    if len(pixels) > _PIXELS_EACH:  # At random, since a stride can fall in step with a border.
        pixels = pixels[np.random.default_rng(0).integers(len(pixels), size=_PIXELS_EACH)]
    return pixels


def _some_pixels(sample: Sample) -> Raster:
    raster = read_bands(sample.images, sample.page)
    return raster._replace(pixels=sample_pixels(raster.pixels))


def _last_band_is_alpha(samples: list[Sample]) -> bool:
    """Transparency is mostly opaque wherever anything shows. Infrared saved as RGBA is not."""
    rasters = [raster for raster in in_threads(_some_pixels, samples[:8]) if raster.has_alpha]
    alpha = np.concatenate([[0], *(raster.pixels[:, -1] for raster in rasters)])
    shown = alpha[alpha > 0]
    return not shown.size or shown.min() == shown.max() or np.median(shown) >= 250


def robust_range(values: np.ndarray) -> tuple[float, float]:
    if not values.size:
        return 0.0, 1.0
    least, most = values.min(), values.max()
    # An undeclared fill such as −9999, or saturation, can cover any share of the pixels.
    inner = values[(least < values) & (values < most)]
    spans = [tuple(np.percentile(inner, _PERCENTILES))] if inner.size else []
    for low, high in [*spans, (least, most)]:
        if low < high:
            return float(str(np.float32(low))), float(str(np.float32(high)))  # Shortest digits.
    return float(least), float(least) + max(1.0, abs(float(least)))
