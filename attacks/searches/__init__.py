"""How an attack moves through the ball, one image and one query at a time."""
