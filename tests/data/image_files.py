"""Image files of every format, and their rarer variants."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from tests.data.samples import pixels


def saved(mode, kind, **options):
    image = Image.fromarray(pixels(1, 19, 23, 4)[0])
    if mode == "I;16":
        image = Image.fromarray(pixels(1, 19, 23, 2)[0].view(np.uint16)[..., 0])
    elif mode == "CMYK":
        image = Image.frombytes(mode, image.size, image.tobytes())
    else:
        image = (image if mode.endswith("A") else image.convert("RGB")).convert(mode)
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def turned(orientation, kind="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved("RGB", kind, exif=exif)


MODES = {
    "JPEG": ["RGB", "L", "CMYK"],
    "PNG": ["RGB", "RGBA", "L", "LA", "P", "1", "I;16"],
    "BMP": ["RGB", "L", "P", "1"],
    "PPM": ["RGB", "L", "I;16"],
    "TIFF": ["RGB", "RGBA", "L", "P", "I;16", "CMYK"],
}
FILES = {f"{kind} {mode}": saved(mode, kind) for kind, modes in MODES.items() for mode in modes}
FILES |= {f"JPEG turned {n}": turned(n) for n in range(1, 9)}
FILES |= {f"{kind} turned": turned(6, kind) for kind in ("PNG", "TIFF")}
FILES |= {f"PNG clear {mode}": saved(mode, "PNG", transparency=3) for mode in "PL"}


def chunk(kind, content, damage=0):
    checksum = zlib.crc32(kind + content) ^ damage
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)


def with_chunks(data, *chunks):
    """A PNG with more chunks after its header."""
    return data[:33] + b"".join(chunks) + data[33:]


def deep_png(samples):
    height, width, channels = samples.shape
    header = struct.pack(">IIBBxxx", width, height, 16, {2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def deep(channels):
    return pixels(1, 19, 23, 2 * channels)[0].view(np.uint16)


def pnm(magic, most):
    values = deep(3 if magic in "36" else 1).astype(int) % (most + 1)
    text = " ".join(map(str, values.flat)).encode() + b"\n"
    body = text if magic in "23" else values.astype(">u2" if most > 255 else "u1").tobytes()
    return f"P{magic}\n# a comment\n23 19\n{most}\n".encode() + body


def short_bmp(masks=b""):
    header = struct.pack("<IiiHHI20x", 40, 22, 19, 1, 16, 3 if masks else 0)
    body = pixels(1, 19, 22, 2).tobytes()
    return b"BM" + struct.pack("<8xI", 54 + len(masks)) + header + masks + body


def first_of_a_pair(jpeg):
    """With the segment that lists further pictures. Pillow 11.0 cannot write one for CMYK."""
    pair = saved("RGB", "MPO", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    at = pair.index(b"MPF\0") - 4
    return jpeg[:2] + pair[at : at + 2 + int.from_bytes(pair[at + 2 : at + 4], "big")] + jpeg[2:]


def gamma(value):
    return chunk(b"gAMA", struct.pack(">I", value))


COLOUR_PNGS = {mode: FILES[f"PNG {mode}"] for mode in ("RGB", "RGBA", "P", "LA")}
COLOUR_PNGS |= {f"16-bit {channels}": deep_png(deep(channels)) for channels in (2, 3, 4)}
COLOUR_PNGS["16-bit greys"] = deep_png(deep(1).repeat(3, axis=2))
GAMMAS = {str(value): gamma(value) for value in (0, 45455, 95100, 97000, 220000)}
GAMMAS |= {"none": b"", "sRGB": chunk(b"sRGB", b"\0") + gamma(80000)}
GAMMAS["few bits"] = gamma(45455) + chunk(b"sBIT", b"\5\5\5")
NOTES = {
    "damaged text": chunk(b"tEXt", b"a\0b", damage=1),
    "long text": chunk(b"zTXt", b"a\0\0" + zlib.compress(b"a" * 2**21)),
    "short pHYs": chunk(b"pHYs", b"a"),
    "damaged gamma": chunk(b"gAMA", struct.pack(">I", 45455), damage=1),
}
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
MAKER = Image.Exif()
MAKER[0x010F] = "a maker"
EXTRA_SAMPLES = b"\x52\x01\x03\0\x01\0\0\0"  # a TIFF's entry, up to its value

FILES |= {f"PNG {name}": with_chunks(FILES["PNG RGB"], note) for name, note in NOTES.items()}
FILES |= {f"P{n} to {most}": pnm(n, most) for n in "2356" for most in (15, 100, 255, 4095, 65535)}
FILES |= {f"{kind} XMP": saved("RGB", kind, exif=MAKER, xmp=XMP) for kind in ("JPEG", "WEBP")}
FILES |= {
    f"TIFF XMP {n}": saved("RGB", "TIFF", tiffinfo={700: XMP.replace(b"6", b"%d" % n)})
    for n in (3, 5, 6)
}
FILES |= {
    "TIFF 16-bit inverted": saved("I;16", "TIFF", tiffinfo={262: 0}),
    "TIFF multiplied": FILES["TIFF RGBA"].replace(EXTRA_SAMPLES + b"\2", EXTRA_SAMPLES + b"\1"),
    "JPEG damaged EXIF": saved("RGB", "JPEG", exif=b"Exif\0\0nonsense"),
    "JPEG pair": first_of_a_pair(FILES["JPEG CMYK"]),
    "BMP 555": short_bmp(),
    "BMP 565": short_bmp(struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
    "WEBP": saved("RGB", "WEBP", lossless=True),
    "GIF clear": saved("RGBA", "GIF", background=5),
}
