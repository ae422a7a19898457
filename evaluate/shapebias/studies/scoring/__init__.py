"""`shapebias score`: how good datasets are to pre-train on. It is a small study underneath."""
