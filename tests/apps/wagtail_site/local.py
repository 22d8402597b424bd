"""All that is added to the settings that `wagtail start` writes."""

import os
from importlib import import_module

_base = import_module("mysite.settings.base")

SECRET_KEY = "only-for-this-test"
ALLOWED_HOSTS = ["127.0.0.1"]

ROOT_URLCONF = "additions"
MIDDLEWARE = ["django.middleware.gzip.GZipMiddleware", "additions.echo_request_id", *_base.MIDDLEWARE]

INSTALLED_APPS = [*_base.INSTALLED_APPS, "wagtail.contrib.frontend_cache"]
WAGTAILFRONTENDCACHE = {
    "stampede": {
        "BACKEND": "wagtail.contrib.frontend_cache.backends.HTTPBackend",
        "LOCATION": f"http://{os.environ['SITE_HOST']}",
    },
}
