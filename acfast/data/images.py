"""Micrographs as arrays of brightness, `u[x, y]` with `y` upward, and `u[x, y, z]` for a stack."""

from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps, ImageSequence

TIFFS = (".tif", ".tiff")
IMAGES = (".png", *TIFFS, ".jpg", ".jpeg", ".bmp")

_LUMA = (0.299, 0.587, 0.114)


def read_image(path: Path) -> np.ndarray:
    try:
        pages = _array_pages(path) if _is_array(path) else _picture_pages(path)
    except Exception as error:  # these readers raise all kinds
        raise ValueError(f"{path} cannot be read as an image: {error}") from error
    if len(sizes := {f"{page.shape[1]} x {page.shape[0]}" for page in pages}) > 1:
        raise ValueError(
            f"{path} has pages of different sizes ({', '.join(sorted(sizes))}); save one, or a stack"
        )
    stack = np.stack(pages)[:, ::-1].T
    return stack[..., 0] if len(pages) == 1 else stack


def _is_array(path: Path) -> bool:
    """Whether this is a TIFF of which Pillow would lose something: the axes of scientific software, or depth."""
    if path.suffix.lower() not in TIFFS:
        return False
    with tifffile.TiffFile(path) as file:
        deep = file.pages.first.dtype not in (bool, np.uint8)
        return bool(deep or file.is_shaped or file.is_imagej or file.is_ome)


def _array_pages(path: Path) -> list[np.ndarray]:
    pages: list[np.ndarray] = []
    with tifffile.TiffFile(path) as file:
        for series in (each for each in file.series if not each.keyframe.is_reduced):
            values, axes, tags = series.asarray(), series.axes, series.keyframe.tags
            if series.keyframe.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype != bool:
                values = values.max() - values.astype(np.float64)  # but a mask's True stays the upper phase
            if axes[-1] == "S" and values.shape[-1] in (3, 4):
                values, axes = values[..., :3] @ _LUMA, axes[:-1]
            channels = values.shape[axes.index("C")] if "C" in axes else 1  # many are an unlabelled stack
            if 1 < channels <= 4 or sum(n > 1 for n in values.shape[:-2]) > 1:
                raise ValueError(
                    f"its axes are {axes}, of sizes {values.shape}; save one channel at one time"
                )
            pages += list(_upright(values.reshape(-1, *values.shape[-2:]), tags.valueof("Orientation", 1)))
    return pages


def _upright(pages: np.ndarray, orientation: int) -> np.ndarray:
    """TIFF's orientations 1 to 4 are the four flips, and 5 to 8 the same after a transposition."""
    flips = [(), (2,), (1, 2), (1,)][(orientation - 1) % 4] if 1 <= orientation <= 8 else ()
    return np.flip(pages.swapaxes(1, 2) if 5 <= orientation <= 8 else pages, flips)


def _picture_pages(path: Path) -> list[np.ndarray]:
    # Given a name, Pillow maps a plain TIFF into memory, and then scrambles it if it is tagged as turned.
    with path.open("rb") as file, Image.open(file) as image:
        if image.format == "PNG" and image.mode[0] != "I" and ";16" in str(image.tile[0].args):
            page = _deep_brightness(imagecodecs.png_decode(path.read_bytes()))
            return list(_upright(page[None], image.getexif().get(ExifTags.Base.Orientation, 1)))
        pages = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        return [_brightness(ImageOps.exif_transpose(page)) for page in pages if not _is_thumbnail(page)]


def _is_thumbnail(page: Image.Image) -> bool:
    return bool(page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1) and page.format == "TIFF"


def _brightness(page: Image.Image) -> np.ndarray:
    """A page as a viewer shows it, on white where it is transparent."""
    if page.mode[0] in "IF":  # more than 8 bits
        return np.asarray(page)
    white = Image.new("RGBA", page.size, "white")
    return np.asarray(Image.alpha_composite(white, page.convert("RGBA")).convert("L"))


def _deep_brightness(samples: np.ndarray) -> np.ndarray:
    """The same for 16 bits of colour or transparency, of which Pillow keeps 8. The levels run to 255 here too."""
    channels = samples.shape[-1]
    grey = samples[..., :3] @ _LUMA if channels > 2 else samples[..., 0]
    opacity = 1 if channels == 3 else samples[..., -1] / 65535
    return opacity * grey / 257 + (1 - opacity) * 255
