"""Hotbed as an agent for editors, over the Agent Client Protocol."""
