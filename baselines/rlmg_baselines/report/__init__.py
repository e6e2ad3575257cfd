"""Figures, and the self-contained HTML report that gathers them with verdicts and settings."""
