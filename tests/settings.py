"""The real settings, cut off from any lab that the person running the tests may have."""

import atexit
import os
import shutil
import tempfile

for _name in [
    name
    for name in os.environ
    if name.startswith(("SCIENCEDISCOVERY_", "SCIENCE_AGENT_", "SCIENCEEVOLVE_", "SLURM_", "DATABASE_URL", "REDIS_URL"))
]:
    del os.environ[_name]
os.environ["SCIENCEDISCOVERY_HOME"] = tempfile.mkdtemp(prefix="sciencediscovery-tests-")
os.environ["SCIENCEDISCOVERY_PROVISIONER_PATH"] = os.devnull  # so that connecting a machine downloads nothing
os.environ["SCIENCEDISCOVERY_EMBEDDING_MODEL"] = "off"  # nor does a search
atexit.register(shutil.rmtree, os.environ["SCIENCEDISCOVERY_HOME"], ignore_errors=True)

from sciencediscovery.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
