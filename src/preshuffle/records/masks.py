"""The columns by which Hugging Face's trainers know the tokens that bear loss."""

MASKS = ("loss_mask", "completion_mask", "assistant_masks")  # A token bears loss unless it is 0.
LABELS = "labels"  # A token bears loss unless it is NO_LOSS.
NO_LOSS = -100
