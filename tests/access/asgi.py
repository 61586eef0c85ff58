import asyncio

from asgiref.sync import async_to_sync

from sciencediscovery.asgi import application


@async_to_sync
async def first_answer(scope, headers, *messages):
    """Its queries run in this thread, and so in the test's transaction, which asgiref's communicator would leave."""
    incoming, outgoing = asyncio.Queue(), asyncio.Queue()
    scope = {**scope, "headers": [(name.encode(), value.encode()) for name, value in headers.items()]}
    for message in messages:
        incoming.put_nowait(message)
    running = asyncio.create_task(application(scope, incoming.get, outgoing.put))
    answer = await asyncio.wait_for(outgoing.get(), 60)
    incoming.put_nowait({"type": f"{scope['type']}.disconnect", "code": 1000})
    await running
    return answer
