"""What we know of each library's models."""
