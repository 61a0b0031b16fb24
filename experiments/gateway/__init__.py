"""Admission control before a real model server, and drills on one. It needs the extra `serve`."""

import importlib.util

_LIBRARIES = ("aiohttp", "httptools", "prometheus_client", "uvicorn", "uvloop", "yarl")


def check_installed() -> None:
    """Names the extra, if one of its libraries is missing."""
    for name in _LIBRARIES:
        if importlib.util.find_spec(name) is None:
            raise ValueError(f"this needs {name}: pip install '.[serve]' in offgate's folder")
