"""Files: JSON Lines as a source or a sink, and a folder as a store."""
