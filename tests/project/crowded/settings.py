import os

import dj_database_url
from config.settings import *  # noqa: F403
from config.settings import BASE_DIR, DATABASES, HOLDSHORT, INSTALLED_APPS, MIDDLEWARE

INSTALLED_APPS = ["crowded.runs", "crowded.console", "crowded.approvals", *INSTALLED_APPS]
MIDDLEWARE = [*MIDDLEWARE, "crowded.middleware.guard"]
ROOT_URLCONF = "crowded.urls"
DEBUG, ALLOWED_HOSTS = False, ["127.0.0.1"]
USE_TZ = not os.environ.get("SHOP_WITHOUT_ZONES")
LANGUAGE_CODE, USE_THOUSAND_SEPARATOR = "de", True
SESSION_ENGINE = "django.contrib.sessions.backends.file"
SESSION_FILE_PATH, SESSION_COOKIE_NAME, CSRF_COOKIE_HTTPONLY = str(BASE_DIR), "shop", True
STATIC_URL = "https://static.invalid/"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
CHANNEL_LAYERS = {"default": {"BACKEND": "not.to.be.Used"}}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"shop": {"format": "shop: %(message)s"}},
    "handlers": {"terminal": {"class": "logging.StreamHandler", "formatter": "shop"}},
    "root": {"handlers": ["terminal"], "level": "INFO"},
}
DATABASES["default"]["OPTIONS"] = {}
SILENCED_SYSTEM_CHECKS = ["holdshort.W001"]

HOLDSHORT |= {"URL": "https://shop.example.com", "REDIS_URL": os.environ.get("SHOP_REDIS_URL"), "MAX_STEPS": 1234}
if url := os.environ.get("SHOP_OPS_URL"):
    DATABASES["ops"] = dj_database_url.parse(url)
    HOLDSHORT["DATABASE"] = "ops"
