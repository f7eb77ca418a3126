"""Scans that do not belong with the others of their folder."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from scanbridge.data.checking.findings import Seen
from scanbridge.io.channels import in_words


def masks_among(seen: dict[Path, Seen]) -> list[str]:
    """Only some files are opened to sort a folder. Where all scans look like masks, they may be phantoms."""
    masks = [image for image, scan in seen.items() if scan.is_like_mask]
    text = "holds a few whole values, so it is a mask among the scans. Move it, or name it after its scan, as p1_seg."
    return [f"{image}: {text}" for image in masks if len(masks) < len(seen)]


def mixed_modalities(seen: dict[Path, Seen]) -> list[str]:
    mostly_ct = 2 * sum(any(scan.hounsfield) for scan in seen.values()) > len(seen)
    return [
        f"{image}: is {'not ' * mostly_ct}CT in Hounsfield units, unlike most. Keep one modality in a folder."
        for image, scan in seen.items()
        if any(scan.hounsfield) != mostly_ct
    ]


def mixed_channels(seen: dict[Path, Seen]) -> list[str]:
    """Pictures in grey and in colour may share a folder, since a grey model takes both."""
    volumes = {image: scan.channels for image, scan in seen.items() if not scan.size.is_picture}
    return [
        f"{image}: has {in_words(names)}, where most have {in_words(usual)}. Give every case the same ones."
        for usual, _ in Counter(volumes.values()).most_common(1)
        for image, names in volumes.items()
        if len(names) != len(usual)
    ]
