"""Timings against stated baselines. Run them with `make bench`."""
