"""Images that Minari stores as one JPEG file for each step."""

import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np


def frame_shape(stored: Any) -> tuple[int, ...] | None:
    """Look at the first row of an array, for the header of a JPEG file.

    Args:
        stored: An episode's array, unread.

    Returns:
        The shape of a decoded frame, or None if these are not JPEG files.

    Raises:
        ValueError: If the header is broken, or claims more pixels than Pillow will decode.
    """
    as_bytes = stored.dtype == np.uint8 and len(stored.shape) == 2
    if not stored.size or not (as_bytes or (stored.dtype == object and len(stored.shape) == 1)):
        return None
    first = b"" if isinstance(stored[0], str) else bytes(stored[0])
    if not (first.startswith(b"\xff\xd8\xff") and first.endswith(b"\xff\xd9")):
        return None
    return _shape(_opened(first))


def decoded(episodes: Iterable[Any], n_frames: int, shape: tuple[int, ...]) -> np.ndarray:
    """Decode frames.

    Args:
        episodes: Each one's JPEG files.
        n_frames: How many there are in all.
        shape: Of each, from `frame_shape`.

    Returns:
        [n_frames, values in a frame], as bytes.

    Raises:
        ValueError: If a frame has another shape.
        OSError: If one cannot be decoded.
    """
    frames = np.empty((n_frames, math.prod(shape)), np.uint8)
    for i, file in enumerate(file for stored in episodes for file in np.asarray(stored)):
        if _shape(image := _opened(bytes(file))) != shape:
            raise ValueError(f"JPEG frame {i} has the shape {_shape(image)}, the first {shape}")
        frames[i] = np.asarray(image).ravel()
    return frames


def _opened(file: bytes) -> Any:
    from PIL import Image

    try:
        return Image.open(io.BytesIO(file), formats=["JPEG"])
    except Image.UnidentifiedImageError as error:
        raise ValueError("a JPEG frame cannot be decoded") from error
    except Image.DecompressionBombError as error:
        raise ValueError(error) from error


def _shape(image: Any) -> tuple[int, ...]:
    return image.height, image.width, len(image.getbands())
