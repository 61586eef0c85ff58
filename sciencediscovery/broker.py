"""Spell a Redis URL as Celery's transport wants it. The other clients read REDIS_URL by redis-py's rules."""

from urllib.parse import SplitResult, parse_qsl, quote, urlencode

from apps.errors import Invalid


def broker_url(redis: SplitResult) -> str:
    query = dict(parse_qsl(redis.query))
    database = query.get("db", "" if redis.scheme == "unix" else redis.path.strip("/")) or "0"
    if not (database.isascii() and database.isdigit()):
        raise Invalid("bad_setting", "The database in REDIS_URL must be a number, as in redis://host/3.")
    login, _, address = redis.netloc.rpartition("@")
    if not login and "password" in query:
        login = ":".join(quote(query.get(name, ""), safe="") for name in ("username", "password"))
    login += "@" if login else ""
    if redis.scheme == "unix":
        return f"redis+socket://{login}{redis.path}?virtual_host={database}"
    # Unless it is told to, Celery checks neither the certificate nor the name in it.
    checks = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
    tls = checks | {name: value for name, value in query.items() if name.startswith("ssl_")}
    return f"{redis.scheme}://{login}{address}/{database}" + (f"?{urlencode(tls)}" if redis.scheme == "rediss" else "")
