"""The minority game: players pick among resources, and those on an uncrowded one win."""
