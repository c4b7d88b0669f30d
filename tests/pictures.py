"""Image files as people have them, for the Python and C++ runtimes alike."""

import io
import struct
import zlib

import cv2
import numpy as np
from PIL import Image, ImageOps

from tests.helpers import photo

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"]


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def as_pillow_reads(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def readable_files():
    """By name: the bytes, and the upright RGB pixels that they hold."""
    picture = photo(40, 64)
    faded = picture.convert("RGBA")
    faded.putalpha(Image.linear_gradient("L").resize(picture.size).point(lambda a: 64 + a // 2))
    files = {f"plain.{kind.lower()}": encoded(picture, kind) for kind in FORMATS}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        for kind in ("JPEG", "PNG", "TIFF"):
            files[f"turned {orientation}.{kind.lower()}"] = encoded(picture, kind, exif=exif)
    files |= {f"alpha.{kind.lower()}": encoded(faded, kind) for kind in ("PNG", "WEBP")}
    files |= {f"mode {m}.png": encoded(picture.convert(m), "PNG") for m in ("1", "L", "LA", "P")}
    files |= {
        "cmyk.jpg": encoded(picture.convert("CMYK"), "JPEG"),
        "grey.jpg": encoded(picture.convert("L"), "JPEG"),
        "progressive.jpg": encoded(picture, "JPEG", progressive=True),
        "with a trailer.jpg": encoded(picture, "JPEG") + b"a phone's motion video",
        "UPPER.JPG": encoded(picture, "JPEG"),
        "really a png.jpg": encoded(picture, "PNG"),
        "fotó 写真.png": encoded(picture, "PNG"),
        "one pixel.png": encoded(photo(1, 1), "PNG"),
        "wide.png": encoded(photo(1, 5000), "PNG"),
        "tall.png": encoded(photo(5000, 2), "PNG"),
    }
    known = {name: (data, as_pillow_reads(data)) for name, data in files.items()}
    deep = np.asarray(picture).astype(np.uint16) * 257  # Pillow clips these
    for suffix in (".png", ".tiff"):
        data = cv2.imencode(suffix, deep[..., ::-1])[1].tobytes()
        known[f"16 bits{suffix}"] = data, np.asarray(picture)
    return known


def unreadable_files():
    """By name: the bytes, and what the error must say."""
    picture = photo(200, 300)
    whole = {f"{kind.lower()}.{kind.lower()}": encoded(picture, kind) for kind in FORMATS}
    whole["progressive.jpg"] = encoded(picture, "JPEG", progressive=True)
    thumbnail = b"Exif\0\0" + encoded(photo(8, 8), "JPEG")
    segment = b"\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail
    whole["thumbnail.jpg"] = b"\xff\xd8" + segment + whole["jpeg.jpeg"][2:]
    cut = {
        f"{share} of {name}": (data[: int(len(data) * share)], "cut short")
        for name, data in whole.items()
        for share in (0.3, 0.9)
    }
    floats = encoded(picture.convert("F"), "TIFF")
    return cut | {
        "empty.jpg": (b"", "is empty"),
        "text.jpg": (b"<html>Not found</html>", "cannot be decoded"),
        "floats.tiff": (floats, "cannot be decoded"),
        "bomb.png": (_png_that_claims(40_000, 40_000), "past the limit"),
    }


def write_files(folder, files):
    folder.mkdir(exist_ok=True)
    for name, (data, _) in files.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in files]


def _png_that_claims(width, height):
    png = encoded(photo(4, 4), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
