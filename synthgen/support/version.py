"""The program's version. It stands here, and not in the metadata, so that a checkout runs without being installed."""

VERSION = "0.3.0"
