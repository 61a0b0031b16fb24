"""The offgate commands, and the data sets, classifiers, storage and reports they share."""

__version__ = "0.2.0"
