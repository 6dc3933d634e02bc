"""The long-lived daemon: API, queue, session store, standby pool, watchdogs and telemetry."""
