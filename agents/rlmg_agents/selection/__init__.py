"""Natural selection: learners that are born, breed and die in a game with births."""
