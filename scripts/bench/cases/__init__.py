"""Each case takes a rig, and yields rows for the scoreboard and notes to print under them."""
