"""Reading what users hand in, and writing what commands hand back."""
