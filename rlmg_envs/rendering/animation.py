"""GIF encoding."""

import io
from collections.abc import Iterable
from itertools import chain, product

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.rendering.palette import CATEGORY_COLOURS, VALUE_COLOURS

FRAMES_PER_SECOND = 25


def gif(frames: Iterable[Array], fps: int = FRAMES_PER_SECOND) -> bytes:
    """Return ``frames`` as a looping GIF. A shared palette avoids flicker and keeps it small."""
    from PIL import Image

    images = map(Image.fromarray, frames)
    start = next(images)
    adaptive = start.quantize(96, Image.Quantize.FASTOCTREE).getpalette() or []
    # The fixed colours are for those that first appear in a later frame.
    fixed = np.vstack([CATEGORY_COLOURS, VALUE_COLOURS, [*product((0, 85, 170, 255), repeat=3)]])
    palette = Image.new("P", (1, 1))
    palette.putpalette(adaptive[: 3 * 96] + fixed.ravel().tolist())
    rest = (
        image.quantize(palette=palette, dither=Image.Dither.NONE)
        for image in chain([start], images)
    )
    first = next(rest)
    file = io.BytesIO()
    first.save(
        file,
        "GIF",
        save_all=True,
        append_images=rest,
        duration=1000 // fps,
        loop=0,
        optimize=True,
    )
    return file.getvalue()
