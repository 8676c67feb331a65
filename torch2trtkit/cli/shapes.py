"""Reads shapes as trtexec writes them."""

from __future__ import annotations

import argparse
import re


def shapes(text: str) -> dict[str, tuple[int, ...]]:
    """`x:1x3x224x224,mask:1x10`. A name ends at its last colon, and may be in single quotes."""
    found = {}
    for item in text.split(","):
        name, _, sizes = item.strip().rpartition(":")
        if not name or not re.fullmatch(r"(scalar|\d+(x\d+)*)?", sizes, re.ASCII):
            raise argparse.ArgumentTypeError(f"{item!r} is not like x:1x3x224x224")
        found[name.strip("'")] = tuple(map(int, re.findall(r"\d+", sizes)))
    return found
