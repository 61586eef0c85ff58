"""Every setting comes from a SCIENCEDISCOVERY_ environment variable. docs/server.md lists them."""

import contextlib
import importlib.util
import warnings
import zoneinfo
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import environ

from apps import optional
from apps.errors import Invalid
from apps.version import __version__
from sciencediscovery import home
from sciencediscovery.broker import broker_url

env = environ.Env()


def _setting(name: str, default: str = "") -> str:
    return str(env.str(f"SCIENCEDISCOVERY_{name}", default) or default)


def _number(name: str, default: int, *, least: int, alias: str = "") -> int:
    value = _setting(name, env.str(alias, "") if alias else "").strip() or str(default)
    if not (value.isascii() and value.isdigit() and least <= int(value) < 10**9):
        raise Invalid("bad_setting", f"SCIENCEDISCOVERY_{name} is {value!r}; use a whole number of at least {least}.")
    return int(value)


def _url(name: str, value: str, *schemes: str) -> SplitResult:
    """The message leaves the value out, since it may hold a password."""
    with contextlib.suppress(ValueError):
        if (url := urlsplit(value)).scheme in schemes and url.port != 0:
            return url
    starts = " or ".join(f"{scheme}://" for scheme in schemes)
    raise Invalid("bad_setting", f"{name} must be a URL that starts with {starts}, with a valid host and port.")


HOME = home.data_directory()
BUNDLED = home.BUNDLED
SECRET_KEY = _setting("SECRET_KEY") or home.secret_key(HOME)
DEBUG = env.bool("SCIENCEDISCOVERY_DEBUG", False)

SANDBOX = _setting("SANDBOX", "auto").lower()
if SANDBOX not in ("auto", "required", "off"):
    raise Invalid("bad_setting", f"SCIENCEDISCOVERY_SANDBOX is {SANDBOX!r}; use auto, required or off.")

MICROMAMBA_BASE_URL = _setting("MICROMAMBA_BASE_URL", env.str("SCIENCE_AGENT_MICROMAMBA_BASE_URL", ""))
PROVISIONER_PATH = _setting("PROVISIONER_PATH", env.str("SCIENCE_AGENT_PROVISIONER_PATH", ""))
PROVISIONER_SHA256 = _setting("PROVISIONER_SHA256").strip().lower()

MODEL_SLOTS = _number("MODEL_SLOTS", 4, least=1)
TURN_MINUTES = _number("TURN_MINUTES", 240, least=1)
RESIDENTS = _number("RESIDENTS", 16, least=0)
MCP_CALLS_PER_MINUTE = _number("MCP_CALLS_PER_MINUTE", 3000, least=1)
SII_REFRESH_MS = _number("SII_REFRESH_MS", 30_000, least=1000, alias="SCIENCEEVOLVE_SII_REFRESH_MS")
LOG_DAYS = _number("LOG_DAYS", 365, least=0)
ARTIFACT_DAYS = _number("ARTIFACT_DAYS", 0, least=0)
ARTIFACT_MB = _number("ARTIFACT_MB", 10_000, least=0)
EMBEDDING_MODEL = _setting("EMBEDDING_MODEL", "ibm-granite/granite-embedding-107m-multilingual")
_SERVICES = ("arxiv", "europepmc", "openalex")
LITERATURE_URLS = {name: url for name in _SERVICES if (url := _setting(f"{name.upper()}_URL"))}
LITERATURE_KEYS = {"openalex": _key} if (_key := _setting("OPENALEX_KEY").strip()) else {}
CONTACT_EMAIL = _setting("CONTACT_EMAIL").strip()
INSPIRE_BIN = _setting("INSPIRE_BIN", env.str("SCIENCEEVOLVE_INSPIRE_BIN", ""))
INSPIRE_WORKSPACE_ROOT = _setting("INSPIRE_WORKSPACE_ROOT", env.str("SCIENCEEVOLVE_INSPIRE_WORKSPACE_ROOT", ""))

_address = home.address_file(HOME)
_served_at = _address.read_text() if _address.exists() else ""  # empty if the disk was full
PUBLIC_URL = _setting("PUBLIC_URL", _served_at or "http://127.0.0.1:8000").rstrip("/")
_public = _url("SCIENCEDISCOVERY_PUBLIC_URL", PUBLIC_URL, "http", "https")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", _public.hostname or ""]
ALLOWED_HOSTS += env.list("SCIENCEDISCOVERY_ALLOWED_HOSTS", default=[])
CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = _public.scheme == "https"
SECURE_SSL_HOST = _public.netloc
SECURE_REDIRECT_EXEMPT = ["^healthz$"]
SECURE_HSTS_SECONDS = 180 * 86400 if SECURE_SSL_REDIRECT else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = True
SILENCED_SYSTEM_CHECKS = ["security.W021"]  # joining the browsers' preload list is for a domain's owner to decide
# Cookies ignore ports, so the stock names would collide with any other Django site on this host.
SESSION_COOKIE_NAME = "sciencediscovery_session"
CSRF_COOKIE_NAME = "sciencediscovery_csrf"

# Only apps that are cheap to import: every CLI command loads them.
INSTALLED_APPS = [
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "apps.accounts",
    "apps.ledger",
    "apps.runners",
    "apps.projects",
    "apps.agents",
    "apps.knowledge",
    "apps.campaigns",
    "apps.experiments",
    "apps.sweeps",
    *(["apps.benchmarks"] if optional.has_benchmarks() else []),
    "apps.methods",
    "apps.dashboard",
]
# How lower apps reach higher ones. The keys are ids' prefixes; see apps/ledger/work.py.
WORK_KINDS = {
    "att": "apps.campaigns.work.Attempts",
    "exp": "apps.experiments.work.Experiments",
    "mjb": "apps.methods.work.Jobs",
    "res": "apps.experiments.work.Experiments",
    "rev": "apps.runners.work.Builds",
    "swp": "apps.sweeps.work.Sweeps",
    "tsk": "apps.agents.work.Tasks",
}
CREDENTIAL_MASK = "apps.agents.setup.credentials.mask_for"
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "apps.accounts.middleware.AgentTokenMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "apps.web.pages.RefusalMiddleware",
    "apps.ledger.middleware.SubmitOnceMiddleware",
]
ROOT_URLCONF = "sciencediscovery.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BUNDLED / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "apps.runners.running.isolation.sandbox_notice",
            ],
            "builtins": ["apps.web.regions"],
        },
    }
]

_database: dict[str, Any]
if _database_url := _setting("DATABASE_URL", env.str("DATABASE_URL", "")):
    _url("DATABASE_URL", _database_url, "postgres", "postgresql")
    _database = env.db_url_config(_database_url)
    _database.setdefault("OPTIONS", {}).setdefault("connect_timeout", 10)
    # libpq has two spellings for a socket's folder, and the sandbox must learn of it from either.
    _database["HOST"] = unquote(_database["OPTIONS"].pop("host", _database["HOST"]))
else:
    _database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": HOME / "db.sqlite3",
        # Several processes write. Taking the lock at BEGIN lets them queue, where an upgrade would fail at once.
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 60, "init_command": "PRAGMA journal_mode=WAL"},
    }
DATABASES = {"default": _database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDIS_URL = _setting("REDIS_URL", env.str("REDIS_URL", ""))
PRIVATE_REDIS = None if REDIS_URL else home.redis_socket(HOME)
REDIS_URL = REDIS_URL or f"unix://{PRIVATE_REDIS}"
_redis = _url("REDIS_URL", REDIS_URL, "redis", "rediss", "unix")
LOCAL_HOST, LOCAL_RUNNER_URL = _setting("LOCAL_HOST").strip(), _setting("LOCAL_RUNNER_URL").strip()
if LOCAL_HOST or LOCAL_RUNNER_URL:
    _local = _url("SCIENCEDISCOVERY_LOCAL_RUNNER_URL", LOCAL_RUNNER_URL, "http")
    if PRIVATE_REDIS or not all([LOCAL_HOST, _local.hostname, _local.port, _database_url, _setting("PUBLIC_URL")]):
        _needed = "LOCAL_HOST, a LOCAL_RUNNER_URL with a port, PUBLIC_URL, DATABASE_URL and REDIS_URL"
        raise Invalid("bad_setting", f"A lab on several machines needs all of SCIENCEDISCOVERY_{_needed}.")
CHANNEL_PREFIX = "sciencediscovery"
CHANNEL_LAYERS = {
    "default": {
        # Pub/sub keeps nothing in Redis, and has no read time-out to trip over on an idle socket.
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [{"address": REDIS_URL, "socket_timeout": None}], "prefix": CHANNEL_PREFIX},
    }
}
TASK_QUEUE = "sciencediscovery.celery.app"
CELERY_BROKER_URL = broker_url(_redis)
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
# A message is only a hint. With the copy that Redis would keep of each, a worker can crash when Redis dies.
CELERY_BROKER_TRANSPORT_OPTIONS = {"ack_emulation": False}
CELERY_TASK_DEFAULT_QUEUE = "default"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False
CELERY_TASK_ROUTES = {"campaigns.advance": {"queue": "measure"}, "agents.turn": {"queue": "turns"}}
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
# The reconciler's periodic scans: a function, and the seconds between its calls.
SCANS = {
    "apps.agents.running.launch.tidy": 60,
    "apps.agents.lifecycle.reconcile.scan": 2,
    "apps.campaigns.attempts.advance.scan": 5,
    "apps.campaigns.status.scan": 5,
    "apps.experiments.artifacts.keeping.scan": 10,
    "apps.experiments.commands.scan": 2,
    "apps.experiments.lifecycle.follow.scan": 1,
    "apps.experiments.lifecycle.watch.scan": 1,
    "apps.knowledge.embedding.catch_up": 10,
    "apps.methods.retrieval.recall.catch_up": 5,
    "apps.methods.execution.running.scan": 5,
    "apps.projects.storage.sync.scan": 5,
    "apps.projects.webhooks.scan": 5,
    "apps.runners.machines.health.scan": 2,
    "apps.runners.conda.revisions.scan": 2,
    "apps.sweeps.lifecycle.reconciler.scan": 2,
}
CELERY_BEAT_SCHEDULE = {
    scan: {"task": "reconcile", "args": [scan], "schedule": seconds, "options": {"expires": 5}}
    for scan, seconds in SCANS.items()
}

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["apps.accounts.passwords.LimitedBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "overview"
TIME_ZONE = _setting("TIME_ZONE", "UTC")
if TIME_ZONE != "UTC" and TIME_ZONE not in zoneinfo.available_timezones():
    raise Invalid("bad_setting", f"SCIENCEDISCOVERY_TIME_ZONE is {TIME_ZONE!r}; use a name like Europe/Berlin.")
USE_I18N = False
DATA_UPLOAD_MAX_MEMORY_SIZE = 32 * 2**20

EVIDENCE_ROOT = HOME / "evidence"
_plotly = importlib.util.find_spec("plotly")  # finds the wheel's JavaScript without importing the library
assert _plotly is not None
STATIC_URL = "/static/"
STATICFILES_DIRS = [BUNDLED / "static", ("plotly", Path(str(_plotly.origin)).parent / "package_data")]
WHITENOISE_USE_FINDERS = True
# WhiteNoise streams synchronously. Under ASGI Django then reads the file whole, which suits files this small.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "apps.accounts.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["apps.web.rest.BoundedJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "apps.web.rest.render_error",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "ScienceDiscovery",
    "VERSION": __version__,
    "OAS_VERSION": "3.1.0",  # the dialect of pydantic's schemas
    "SCHEMA_PATH_PREFIX": "/api",
    "ENUM_NAME_OVERRIDES": {
        "CampaignStateEnum": ["active", "blocked", "completed"],
        "AttemptKindEnum": ["round", "final", "check", "run"],
        "ProfileRoleEnum": ["worker", "main", "leader"],
        "TokenKindEnum": ["agent", "personal"],
        "MetricClockEnum": ["wall", "cpu"],
        "MetricScaleEnum": ["ratio", "difference"],
        "DispatchStateEnum": ["prepared", "dispatched", "bound"],
    },
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_PERMISSIONS": ["rest_framework.permissions.IsAuthenticated"],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}
DJANGO_MCP_GET_SERVER_INSTRUCTIONS_TOOL = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{levelname} {name}: {message}", "style": "{"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    # A refused request is the caller's news. Its path may also hold a sign-in link.
    "loggers": {"django": {"level": "ERROR"}},
}
