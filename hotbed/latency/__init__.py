"""The report behind `hotbed ttft`: read `[ttft]` lines, tally them, compare arms and explain slow turns."""
