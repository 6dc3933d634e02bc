"""The doctor's checks that need the harness's own code: the way to the model, and the sandbox."""
