"""What lasts: the database and the session logs."""
