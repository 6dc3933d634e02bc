"""What crosses a process boundary or goes to disk, typed once."""
