"""Runner processes: starting them, keeping them primed, and ending what they leave."""
