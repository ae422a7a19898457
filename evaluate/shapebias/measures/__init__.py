"""Pure functions of embeddings or probabilities, and labels. They need no model and no files."""
