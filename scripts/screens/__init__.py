"""Pictures of the chat, taken from a real terminal emulator. `python -m scripts.screens` makes the README's."""
