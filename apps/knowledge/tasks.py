from celery import shared_task

from apps.knowledge import embedding


@shared_task(name="knowledge.embed")
def embed(document_id: str) -> None:
    embedding.catch_up()
