import os

from celery import Celery

from sciencediscovery.startup import choose_settings

choose_settings()
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # the checks import every view, which no worker needs
app = Celery("sciencediscovery")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(["sciencediscovery"])
app.set_default()
