"""Nova's wire objects and users' files, to and from the model."""
