"""Result folders, users' tables, stored tensors and the cache."""
