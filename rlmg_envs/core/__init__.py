"""The protocols that all games and policies implement, built-in or not."""
