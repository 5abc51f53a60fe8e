"""Segmenting an image with atlases: each is registered to it, and their labels are fused."""
