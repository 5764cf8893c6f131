"""The interface that the four collectors share, and the choice between them."""
