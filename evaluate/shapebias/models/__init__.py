"""Encoders: building them, loading them and running them."""
