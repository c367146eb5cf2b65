"""Text wires and pretrained models."""
