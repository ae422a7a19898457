"""The `synthgen` and `shapebias` commands: parse, call one library function, print."""
