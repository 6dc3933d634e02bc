import asyncio
import contextlib

from hotbed.batch.concurrency import Concurrency


def test_a_burst_of_refusals_halves_the_limit_once_and_clean_tasks_restore_it():
    async def scenario():
        concurrency, limits = Concurrency(8), []
        async with contextlib.AsyncExitStack() as running:
            for _ in range(8):
                await running.enter_async_context(concurrency.slot())
            for _ in range(8):
                concurrency.rate_limited(5)
        for _ in range(6):
            limits.append(concurrency.limit)
            async with concurrency.slot():
                pass
        return limits

    assert asyncio.run(scenario()) == [4, 5, 6, 7, 8, 8]
