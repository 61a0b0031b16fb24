"""Detectors and classifiers priced on a platform, one design or a whole grid."""
