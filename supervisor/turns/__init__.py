"""A turn from its request to its terminal event. Start at turn.py."""
