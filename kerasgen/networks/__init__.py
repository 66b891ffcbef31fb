"""The U-Net, whose blocks are not tied to one family."""
