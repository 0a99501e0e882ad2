"""Reading text: the CTC losses, their decoder, and their scores."""
