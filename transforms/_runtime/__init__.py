"""What the transforms are made of. Nothing here is public."""
