"""Sources, preprocessing and batches."""
