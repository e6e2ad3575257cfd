"""The colours of categories and of continuous values."""

import numpy as np

CATEGORY_COLOURS = np.array(
    [
        *[(36, 106, 176), (214, 84, 40), (240, 200, 80), (46, 160, 82), (128, 52, 160)],
        *[(90, 200, 210), (235, 140, 190), (120, 80, 50), (160, 160, 160), (30, 30, 40)],
    ],
    np.uint8,
)
_VIRIDIS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
VALUE_COLOURS = np.column_stack(
    [np.interp(np.linspace(0, 4, 48), range(5), channel) for channel in _VIRIDIS.T]
).astype(np.uint8)
"""From the lowest value to the highest. They are few, so that a GIF's palette holds them all."""
