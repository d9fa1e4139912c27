"""Say what a file is when it holds data but no feeds, and how to make feeds of it."""

import re
from pathlib import Path

_SAVE = 'np.savez("inputs.npz", name=array)'
_IMAGE = (
    "is an image. Load it, for example with Pillow, resize and scale it as the model was trained, "
    f"and save the array with {_SAVE}."
)
_COLUMNS = f"pick the model's columns, and save them with {_SAVE}."
_TABLE = f"is a table of text, such as CSV. Read it with pandas.read_csv, {_COLUMNS}"
_SHEET = f"is a spreadsheet. Read it with pandas.read_excel, {_COLUMNS}"
_SOUND = f"is a recording. Load it at the model's sampling rate, and save the samples with {_SAVE}."

_SIGNATURES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\x00|MM\x00\*|BM....\x00{4}": _IMAGE,
    rb"RIFF....WAVE|fLaC|OggS|ID3[\x02-\x04]": _SOUND,
    rb"PK.*(\[Content_Types\]\.xml|xl/|docProps/|_rels/|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0": _SHEET,
}


def described(path: Path, head: bytes) -> str | None:
    """From a file's first bytes; None if it may hold feeds."""
    for signature, description in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return description
    return (
        _TABLE if path.suffix.lower() in (".csv", ".tsv") and not head.startswith((b"PK", b"\x93")) else None
    )
