from celery import Celery

from sciencediscovery.startup import choose_settings

choose_settings()
app = Celery("sciencediscovery")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
app.set_default()
