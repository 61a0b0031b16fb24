"""Races against peers: the same work, on the same cores, in one run."""
