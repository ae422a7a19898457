"""Packaged TOML: real datasets, dataset recipes and studies."""
