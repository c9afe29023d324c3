"""This module writes Open Matrix files."""

import io
from collections.abc import Mapping

import h5py
import numpy as np

from logsum.core.arrays import Array, Floats


def omx_bytes(zones: Array, matrices: Mapping[str, Floats]) -> bytes:
    content = io.BytesIO()
    with h5py.File(content, "w") as omx:
        omx.attrs.update(OMX_VERSION=np.bytes_("0.2"), SHAPE=np.array([len(zones)] * 2, np.int32))
        if zones.dtype.kind != "i":
            omx["lookup/zone"] = np.char.encode(zones.astype(str))
        else:
            omx["lookup/zone"] = zones.astype(np.int32 if np.abs(zones).max() < 2**31 else np.int64)
        for number, (name, matrix) in enumerate(matrices.items(), 1):
            stored = name.replace("/", "%2F")  # HDF5 would read a slash as a folder
            written = omx.create_dataset(f"data/{stored}", data=matrix, compression="gzip", compression_opts=1)
            written.attrs["CUBE_MAT_NUMBER"] = np.int32(number)  # Cube knows a matrix by its number
    return content.getvalue()
