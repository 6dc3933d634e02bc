"""The agent: its loop, the model client, the tools and compaction."""
