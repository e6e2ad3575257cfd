"""Using a saved policy without its environment."""
