DEBUG = True
SECRET_KEY = "for this example only"
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = ["redquartz.integrations.django", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDQUARTZ = {"NAMESPACE": "shop"}
