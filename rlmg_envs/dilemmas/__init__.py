"""Social dilemmas: matrix games and public goods, and their scripted players."""
