"""Decode TIFF files with tifffile: select the main image, check its declared size, and read its samples."""

import math
import struct
from contextlib import suppress
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from .rasters import MAX_PIXEL_COUNT, Raster, check_pixel_count, parse_orientation, read_metadata_orientation
from .tiff_photometry import check_photometric, interpret_samples

MAX_BAND_COUNT = 1024  # hyperspectral cameras record several hundred
MAX_SAMPLE_COUNT = 4 * MAX_PIXEL_COUNT
MAX_THUMBNAIL_SIDE = 256
_BAND_AXES = "CES"  # tifffile's codes for channel, wavelength and sample
_AXIS_NAMES = {"Z": "z slices", "T": "time points"}


def _check_size(width: int, height: int, band_count: int) -> None:
    check_pixel_count(width, height)
    if band_count > MAX_BAND_COUNT:
        raise ValueError(f"band count {band_count} exceeds limit of {MAX_BAND_COUNT}")
    if width * height * band_count > MAX_SAMPLE_COUNT:
        raise ValueError(f"image size {width} x {height} x {band_count} exceeds limit of {MAX_SAMPLE_COUNT} samples")


def _check_page_list(tiff: TiffFile) -> None:
    """Raise ValueError if the list of pages is incomplete, which tifffile only logs."""
    file = tiff.filehandle
    if tiff.pages and (pointer_offset := tiff.pages.next_page_offset) is not None:
        file.seek(pointer_offset)
        (next_offset,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
        if next_offset in (0, tiff.pages.first.offset):  # the list ends, or wraps around
            return
    raise ValueError(f"the TIFF file is truncated or corrupt: page {len(tiff.pages) + 1} is missing")


def _count_ome_planes(xml: str) -> int:
    """Count the planes of the largest image in OME metadata, and check its band count."""
    plane_count = 0
    with suppress(ElementTree.ParseError):
        for element in ElementTree.fromstring(xml).iterfind(".//{*}Pixels"):
            channel_count, depth, length = (int(element.get(f"Size{axis}", 1)) for axis in "CZT")
            _check_size(1, 1, channel_count)
            samples_per_pixel = max([1, *(int(child.get("SamplesPerPixel", 1)) for child in element)])
            plane_count = max(plane_count, channel_count * depth * length // samples_per_pixel)
    return plane_count


def _is_thumbnail(series: TiffPageSeries, main_series: TiffPageSeries) -> bool:
    """Return whether `series` is a thumbnail, pyramid level or mask of `main_series`. Not all writers flag them."""
    page, main_page = series.keyframe, main_series.keyframe
    if page.is_reduced or page.is_mask:
        return True
    is_document_page = page.is_multipage or "PageNumber" in page.tags
    if is_document_page or len(series) > len(main_series):
        return False
    scale = page.imagewidth / main_page.imagewidth
    has_same_aspect = math.isclose(page.imagelength, scale * main_page.imagelength, rel_tol=0.02, abs_tol=1)
    is_small = max(page.imagewidth, page.imagelength) <= MAX_THUMBNAIL_SIDE
    is_at_most_half = (
        2 * page.imagewidth - 1 <= main_page.imagewidth and 2 * page.imagelength - 1 <= main_page.imagelength
    )
    return is_at_most_half and (has_same_aspect or is_small)


def _get_axes(series: TiffPageSeries) -> str:
    """Return the axis codes of `series`."""
    # Given an (H, W, C) array and no axes, tifffile.imwrite and skimage.io.imsave write H pages of W x C pixels.
    if series.kind == "shaped" and series.axes == "QYX" and series.shape[2] <= 16 < min(series.shape[:2]):
        return "YXS"
    return series.axes


def _rank_page(page: TiffPage) -> tuple[bool, int]:
    return not (page.is_reduced or page.is_mask), page.imagewidth * page.imagelength


def _select_main_series(tiff: TiffFile) -> TiffPageSeries:
    """Return the full-resolution image. Raise ValueError if the file holds more than one."""
    # A file cut from a larger OME data set keeps that data set's metadata. tifffile would add the absent planes.
    if tiff.is_ome and _count_ome_planes(tiff.ome_metadata or "") > len(tiff.pages):
        tiff.is_ome = False
    if not tiff.series:
        raise ValueError("the TIFF file holds no image")
    main = max(tiff.series, key=lambda series: _rank_page(series.keyframe))
    check_photometric(main.keyframe)

    stack_sizes = [
        f"{size} {_AXIS_NAMES.get(axis, 'pages')}"
        for axis, size in zip(_get_axes(main), main.shape, strict=True)
        if size > 1 and axis not in "YX" + _BAND_AXES
    ]
    levels = [level for series in tiff.series for level in series.levels]
    if other_count := sum(not _is_thumbnail(level, main) for level in levels if level is not main):
        stack_sizes.append(f"{other_count + 1} image series")
    if stack_sizes:
        raise ValueError(f"it is a stack of several frames ({', '.join(stack_sizes)}); save each frame as its own file")
    return main


def _check_imagej_planes(tiff: TiffFile, series: TiffPageSeries) -> None:
    """Raise ValueError if a stack that ImageJ stored behind one page is incomplete. tifffile returns its first plane."""
    page, plane_count = series.keyframe, (tiff.imagej_metadata or {}).get("images", 1)
    if plane_count > 1 and series.size == page.size and len(tiff.pages) == 1 and page.is_final:
        # A single frame that only kept its stack's description has nothing but padding after its data and tags.
        page_end = max(page.dataoffsets[0] + page.nbytes, *(tag.valueoffset + tag.valuebytecount for tag in page.tags))
        if tiff.filehandle.size > page_end + 16:
            raise ValueError(f"the ImageJ stack of {plane_count} planes is truncated")


def _check_segments(series: TiffPageSeries, file_size: int) -> None:
    """Raise ValueError if a page, strip or tile of `series` is missing, which tifffile would fill with zeros."""
    keyframe = series.keyframe
    if keyframe.is_tiled:
        _check_size(keyframe.tilewidth, keyframe.tilelength * keyframe.tiledepth, keyframe.samplesperpixel)
    if series.dataoffset is not None and series.dataoffset + series.nbytes <= file_size:
        return  # one uncompressed block, whose byte count some writers get wrong
    for page in series:
        if (
            page is None
            or min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(keyframe.chunked)
            or not any(page.databytecounts)
            or max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > file_size
        ):
            raise ValueError("the TIFF file is truncated: some of its pixel data is missing")


def _read_subsampled_ycbcr(tiff: TiffFile, page: TiffPage) -> np.ndarray:
    """Read chroma-subsampled YCbCr (H, W, 3), which tifffile unpacks only from JPEG data (TIFF 6.0, section 21)."""
    if (page.bitspersample, page.samplesperpixel, page.planarconfig, page.predictor) != (8, 3, 1, 1):
        raise ValueError("subsampled YCbCr is supported only with 3 interleaved 8-bit samples and no predictor")
    block_width, block_height = page.subsampling or (2, 2)
    segment_height, segment_width = page.chunks[:2]
    column_count, block_bytes = math.ceil(segment_width / block_width), block_width * block_height + 2
    segment_bytes = math.ceil(segment_height / block_height) * column_count * block_bytes
    samples = np.empty((page.imagelength, page.imagewidth, 3), np.uint8)
    for index, (offset, byte_count) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=True)):
        tiff.filehandle.seek(offset)
        data: Any = tiff.filehandle.read(byte_count)
        if page.compression != COMPRESSION.NONE:
            data = TIFF.DECOMPRESSORS[page.compression](data, out=segment_bytes)
        # A block holds its luma samples in row-major order, then one Cb and one Cr sample.
        blocks = np.frombuffer(data, np.uint8).reshape(-1, column_count, block_bytes)
        luma = blocks[..., :-2].reshape(-1, column_count, block_height, block_width).swapaxes(1, 2)
        chroma = blocks[..., -2:].repeat(block_height, axis=0).repeat(block_width, axis=1)
        row, column = divmod(index, page.chunked[1])
        target = samples[row * segment_height :, column * segment_width :][:segment_height, :segment_width]
        target[:] = np.dstack([luma.reshape(chroma.shape[:2]), chroma])[: target.shape[0], : target.shape[1]]
    return samples


def _read_samples(tiff: TiffFile, series: TiffPageSeries) -> np.ndarray:
    """Read all bands of `series` as (H, W, band_count)."""
    page, axes = series.keyframe, _get_axes(series)
    sizes = dict(zip(axes, series.shape, strict=True))
    height, width = sizes.get("Y", 1), sizes.get("X", 1)
    _check_size(width, height, math.prod(sizes.get(axis, 1) for axis in _BAND_AXES))
    _check_segments(series, tiff.filehandle.size)
    if page.photometric == PHOTOMETRIC.YCBCR and page.is_subsampled and page.compression not in TIFF.IMAGE_COMPRESSIONS:
        return _read_subsampled_ycbcr(tiff, page)
    samples = series.asarray(maxworkers=1).reshape(series.shape)  # callers already read files in parallel
    return np.moveaxis(samples, [axes.index(axis) for axis in "YX"], [0, 1]).reshape(height, width, -1)


def decode_tiff(file: BinaryIO) -> Raster:
    """Decode the main image of an open TIFF or BigTIFF `file`."""
    try:
        # Without _multifile=False, tifffile also opens the other files that OME metadata names.
        with TiffFile(file, _multifile=False) as tiff:
            _check_page_list(tiff)
            series = _select_main_series(tiff)
            _check_imagej_planes(tiff, series)
            tags = series.keyframe.tags
            raster = interpret_samples(_read_samples(tiff, series), series.keyframe)
            if "Orientation" in tags:
                return raster._replace(orientation=parse_orientation(tags.valueof("Orientation")))
            return raster._replace(orientation=read_metadata_orientation({"xmp": tags.valueof("XMP")}))
    except (struct.error, IndexError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"the TIFF file is truncated or corrupt ({error})") from error
