"""Random per-pixel programs."""
