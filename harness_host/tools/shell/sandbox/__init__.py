"""What a command may touch, and the mechanisms of each OS that hold it to that."""
