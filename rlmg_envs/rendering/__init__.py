"""Drawing primitives, graph layouts and GIF encoding."""
