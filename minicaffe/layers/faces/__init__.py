"""The layers that train face embeddings: margins on the true class, and class centres."""
