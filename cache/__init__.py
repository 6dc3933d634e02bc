"""The zstd session log and its resident reader."""
