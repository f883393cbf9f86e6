"""VLFeat's dense SIFT through ctypes. On Debian and Ubuntu: `apt-get install libvlfeat1`."""

import ctypes
from ctypes.util import find_library
from functools import cache

import numpy as np

LIBRARY = find_library("vl")


class Filter(ctypes.Structure):
    """The start of `VlDsiftFilter` in dsift.h, whose accessors are inline and so absent from the library."""

    _fields_ = (
        ("size_steps_and_bounds", ctypes.c_int * 8),
        ("geometry", ctypes.c_int * 5),
        ("flat_window", ctypes.c_int),
        ("window_size", ctypes.c_double),
        ("n_frames", ctypes.c_int),
        ("descriptor_size", ctypes.c_int),
        ("frames", ctypes.c_void_p),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(LIBRARY)
    library.vl_dsift_new_basic.restype = ctypes.POINTER(Filter)
    return library


def dense_sift(grey: np.ndarray, step: int) -> np.ndarray:
    """Descriptors (N, 128) with 4-pixel cells and the fast flat window, for a contiguous float32 (H, W) image."""
    library = _library()
    handle = library.vl_dsift_new_basic(grey.shape[1], grey.shape[0], step, 4)
    state = handle.contents
    state.flat_window = 1
    library.vl_dsift_process(handle, grey.ctypes.data_as(ctypes.c_void_p))
    descriptors = np.ctypeslib.as_array(state.descriptors, (state.n_frames, state.descriptor_size)).copy()
    library.vl_dsift_delete(handle)
    return descriptors
