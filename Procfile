web: python -P -m uvicorn sciencediscovery.asgi:application --host $HOST --port $PORT --lifespan off --ws-per-message-deflate false --no-access-log --log-level warning --timeout-keep-alive 120 --timeout-graceful-shutdown 3
worker: python -P -m celery --quiet --app sciencediscovery.celery worker --queues default --hostname default@%h --pool threads --concurrency 32 --without-mingle --without-gossip --without-heartbeat
measure: python -P -m celery --quiet --app sciencediscovery.celery worker --queues measure --hostname measure@%h --pool threads --concurrency 4 --without-mingle --without-gossip --without-heartbeat
turns: python -P -m celery --quiet --app sciencediscovery.celery worker --queues turns --hostname turns@%h --pool threads --concurrency 256 --without-mingle --without-gossip --without-heartbeat
beat: python -P -m celery --quiet --app sciencediscovery.celery beat --scheduler sciencediscovery.beat:Scheduler
supervisor: python -P -m sciencediscovery manage supervise
