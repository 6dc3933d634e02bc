"""Settings, config files and where Hotbed keeps things."""
